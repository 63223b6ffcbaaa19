// What the product kernels share: which block of the result a workgroup has, and how it loads the
// operands. An operand's outer index is its row or column of the result, and its inner index is k.

const TILE_ROWS = 32u;
const TILE_COLUMNS = 32u;
const TILE_DEPTH = 64u;
const THREADS = 256u;

// With split-K, a block sums over `start..end` alone.
struct Block { batch: u32, row: u32, column: u32, split: u32, start: u32, end: u32 }

// `matrix` counts the batches, and then the splits.
fn block_at(matrix: u32, row: u32, column: u32) -> Block {
    let split = matrix / p.batches;
    let start = split * p.split_depth;
    return Block(matrix % p.batches, row, column, split, start, min(p.depth, start + p.split_depth));
}

fn block_of(group: u32) -> Block {
    let across = (p.columns + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    let down = (p.rows + TILE_ROWS - 1u) / TILE_ROWS;
    let matrix = group / (across * down);
    let place = group % (across * down);
    // Blocks run in bands of eight rows, so that those in flight share operands in the cache.
    let band = place / (8u * across) * 8u;
    let height = min(8u, down - band);
    let in_band = place - band * across;
    return block_at(matrix, (band + in_band % height) * TILE_ROWS, in_band / height * TILE_COLUMNS);
}

// An outer index's share of an element's address, and of its coordinates in an image.
struct Origin { address: u32, coordinates: vec2u }

// For `count` outer indices in a row. Those past the end repeat the last, and go unused.
fn left_origin(block: Block, outer_in_block: u32, count: u32) -> Origin {
    let batch = block.batch;
    let outer = min(block.row + outer_in_block, p.rows - count);
    var coordinates = vec2u();
    return Origin(size0() + (batch * size1() + quotient(batch, size2(), size3()) * size4()) + (outer * size5() + quotient(outer, size6(), size7()) * size8()), coordinates);
}

// Convolution patches come straight from the images. Padding and the depth past the end are zero.
// No loaded value is used here, so nothing waits.
fn left_element(block: Block, origin: Origin, inner: u32) -> f32 {
    let address = origin.address + (inner * 1u);
    var is_inside = inner < block.end;
    var value = f32();
    if is_inside { value = bitcast<f32>(b0_load(address)); }
    return value;
}

// Four elements along whichever axis is contiguous in memory.
fn left_vector(block: Block, place: vec2u) -> vec4f {
    let origin = left_origin(block, place.x, 1u);
    let inner = place.y;
    let address = origin.address + (inner * 1u);
    var is_inside = inner < block.end;
    var value = vec4f();
    if is_inside { value = bitcast<vec4f>(b0_load4(address)); }
    return value;
}

// The outer and inner index, within the tile, of one of the vectors that a thread loads.
fn left_place(thread: u32, part: u32) -> vec2u {
    let vector = (thread + part * THREADS);
    return vec2(vector / (TILE_DEPTH / 4u), vector % (TILE_DEPTH / 4u) * 4u);
}

var<private> next_left: array<vec4f, 2>;

// For `count` outer indices in a row. Those past the end repeat the last, and go unused.
fn right_origin(block: Block, outer_in_block: u32, count: u32) -> Origin {
    let batch = block.batch;
    let outer = min(block.column + outer_in_block, p.columns - count);
    var coordinates = vec2u();
    return Origin(size9() + (batch * size10() + quotient(batch, size11(), size12()) * size13()) + (outer * size14() + quotient(outer, size15(), size16()) * size17()), coordinates);
}

// Convolution patches come straight from the images. Padding and the depth past the end are zero.
// No loaded value is used here, so nothing waits.
fn right_element(block: Block, origin: Origin, inner: u32) -> f32 {
    let address = origin.address + (inner * size18());
    var is_inside = inner < block.end;
    var value = f32();
    if is_inside { value = bitcast<f32>(b1_load(address)); }
    return value;
}

// Four elements along whichever axis is contiguous in memory.
fn right_vector(block: Block, place: vec2u) -> vec4f {
    let origin = right_origin(block, place.x, 4u);
    let inner = place.y;
    let address = origin.address + (inner * size18());
    var is_inside = inner < block.end;
    var value = vec4f();
    if is_inside { value = bitcast<vec4f>(b1_load4(address)); }
    return value;
}

// The outer and inner index, within the tile, of one of the vectors that a thread loads.
fn right_place(thread: u32, part: u32) -> vec2u {
    let vector = (thread + part * THREADS);
    return vec2(vector % 8u * 4u, vector / 8u);
}

var<private> next_right: array<vec4f, 2>;

// Starts loading the tiles at depth `k` into registers.
fn prefetch(block: Block, thread: u32, k: u32) {
    next_left[0] = left_vector(block, left_place(thread, 0u) + vec2(0u, k));
    next_left[1] = left_vector(block, left_place(thread, 1u) + vec2(0u, k));
    next_right[0] = right_vector(block, right_place(thread, 0u) + vec2(0u, k));
    next_right[1] = right_vector(block, right_place(thread, 1u) + vec2(0u, k));
}

// Moves the prefetched tiles to workgroup memory, whose layout is the including kernel's.
fn store_tiles(buffer: u32, thread: u32) {
    store_left(buffer, thread, 0u, next_left[0]);
    store_left(buffer, thread, 1u, next_left[1]);
    store_right(buffer, thread, 0u, next_right[0]);
    store_right(buffer, thread, 1u, next_right[1]);
}

// Runs the fused program on 1 row(s) of four results. With split-K, that program only stores
// partial sums. Returns what these rows add to a fused sum down the columns, if there is one.
fn epilogue(block: Block, row_in_block: u32, column_in_block: u32, sums: array<vec4f, 1>) -> vec4f {
    let row0 = block.row + row_in_block + 0u;
    let column0 = block.column + column_in_block + 0u;
    let live0 = row0 < p.rows && column0 < p.columns;
    if !live0 { return vec4f(); }
    let i0 = (block.batch * p.rows + min(row0, p.rows - 1u)) * p.columns + min(column0, p.columns - 1u);
    let product_0 = sums[0];
    let r0_0 = product_0;
    let r1_0 = tanh_f(r0_0);
    if live0 { b2_store4(i0, bitcast<U>(r1_0)); }
    var column_sums = vec4f();
    return column_sums;
}

const THREADS_DOWN = 8u;
const THREADS_ACROSS = 8u;
const VECTORS_ACROSS = TILE_COLUMNS / 4u;
const RESULT_VECTORS = TILE_ROWS * VECTORS_ACROSS;

var<workgroup> tiles: array<vec4f, 1056>;

fn store_left(buffer: u32, thread: u32, part: u32, value: vec4f) {
    if thread + part * THREADS < 512u {
        let place = left_place(thread, part);
        let first = buffer + 0u;
        // Rows are dealt out by fours, so that neighbouring threads read different banks.
        tiles[first + (place.x % 4u * 8u + place.x / 4u) * 17u + place.y / 4u] = value;
    }
}

// Vector `n` of one of a thread's fragments, where `inner` counts in fours. The constants are added
// last, so that they fit in the load instruction.
fn left_fragment(buffer: u32, own: u32, slice: u32, block: u32, inner: u32, n: u32) -> vec4f {
    let first = buffer + own * 17u + slice;
    return tiles[first + (0u + (block * 8u + n * 8u) * 17u + inner)];
}

fn store_right(buffer: u32, thread: u32, part: u32, value: vec4f) {
    if thread + part * THREADS < 512u {
        let place = right_place(thread, part);
        let first = buffer + 544u;
        tiles[first + place.y * 8u + place.x / 4u] = value;
    }
}

// Vector `n` of one of a thread's fragments, where `inner` counts in fours. The constants are added
// last, so that they fit in the load instruction.
fn right_fragment(buffer: u32, own: u32, slice: u32, block: u32, inner: u32, n: u32) -> vec4f {
    let first = buffer + slice * 32u + own;
    return tiles[first + (544u + (inner * 4u + n) * 8u + block * 8u)];
}

// Where one of a thread's rows lies in the tile. They come in blocks of four.
fn row_in_tile(own: vec2u, row: u32) -> u32 { return (own.x + row / 4u * THREADS_DOWN) * 4u + row % 4u; }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let block = block_of(group_index(group));
    if block.start >= p.depth { return; }
    // This thread's place down and across the tile.
    let own = vec2(((thread >> 1u) & 1u) * 1u + ((thread >> 4u) & 1u) * 2u + ((thread >> 5u) & 1u) * 4u, ((thread >> 0u) & 1u) * 1u + ((thread >> 2u) & 1u) * 2u + ((thread >> 3u) & 1u) * 4u);
    let slice = thread / (THREADS_DOWN * THREADS_ACROSS);
    var sums: array<array<vec4f, 1>, 4>;
    // Fragments of both tiles: blocks of four outer indices by four of the depth.
    var left: array<array<vec4f, 4>, 1>;
    var right: array<array<vec4f, 4>, 1>;

    prefetch(block, thread, block.start);
    var buffer = 0u;
    for (var k = block.start; k < block.end; k += TILE_DEPTH) {
        store_tiles(buffer, thread);
        workgroupBarrier();
        prefetch(block, thread, k + TILE_DEPTH);
        left[0][0] = left_fragment(buffer, own.x, slice, 0u, 0u, 0u);
        right[0][0] = right_fragment(buffer, own.y, slice, 0u, 0u, 0u);
        left[0][1] = left_fragment(buffer, own.x, slice, 0u, 0u, 1u);
        right[0][1] = right_fragment(buffer, own.y, slice, 0u, 0u, 1u);
        left[0][2] = left_fragment(buffer, own.x, slice, 0u, 0u, 2u);
        right[0][2] = right_fragment(buffer, own.y, slice, 0u, 0u, 2u);
        left[0][3] = left_fragment(buffer, own.x, slice, 0u, 0u, 3u);
        right[0][3] = right_fragment(buffer, own.y, slice, 0u, 0u, 3u);

        sums[0][0] = fma(vec4(left[0][0][0]), right[0][0], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][0]), right[0][0], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][0]), right[0][0], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][0]), right[0][0], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][1]), right[0][1], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][1]), right[0][1], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][1]), right[0][1], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][1]), right[0][1], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][2]), right[0][2], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][2]), right[0][2], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][2]), right[0][2], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][2]), right[0][2], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][3]), right[0][3], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][3]), right[0][3], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][3]), right[0][3], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][3]), right[0][3], sums[3][0]);

        left[0][0] = left_fragment(buffer, own.x, slice, 0u, 4u, 0u);
        right[0][0] = right_fragment(buffer, own.y, slice, 0u, 4u, 0u);
        left[0][1] = left_fragment(buffer, own.x, slice, 0u, 4u, 1u);
        right[0][1] = right_fragment(buffer, own.y, slice, 0u, 4u, 1u);
        left[0][2] = left_fragment(buffer, own.x, slice, 0u, 4u, 2u);
        right[0][2] = right_fragment(buffer, own.y, slice, 0u, 4u, 2u);
        left[0][3] = left_fragment(buffer, own.x, slice, 0u, 4u, 3u);
        right[0][3] = right_fragment(buffer, own.y, slice, 0u, 4u, 3u);

        sums[0][0] = fma(vec4(left[0][0][0]), right[0][0], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][0]), right[0][0], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][0]), right[0][0], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][0]), right[0][0], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][1]), right[0][1], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][1]), right[0][1], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][1]), right[0][1], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][1]), right[0][1], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][2]), right[0][2], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][2]), right[0][2], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][2]), right[0][2], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][2]), right[0][2], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][3]), right[0][3], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][3]), right[0][3], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][3]), right[0][3], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][3]), right[0][3], sums[3][0]);

        left[0][0] = left_fragment(buffer, own.x, slice, 0u, 8u, 0u);
        right[0][0] = right_fragment(buffer, own.y, slice, 0u, 8u, 0u);
        left[0][1] = left_fragment(buffer, own.x, slice, 0u, 8u, 1u);
        right[0][1] = right_fragment(buffer, own.y, slice, 0u, 8u, 1u);
        left[0][2] = left_fragment(buffer, own.x, slice, 0u, 8u, 2u);
        right[0][2] = right_fragment(buffer, own.y, slice, 0u, 8u, 2u);
        left[0][3] = left_fragment(buffer, own.x, slice, 0u, 8u, 3u);
        right[0][3] = right_fragment(buffer, own.y, slice, 0u, 8u, 3u);

        sums[0][0] = fma(vec4(left[0][0][0]), right[0][0], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][0]), right[0][0], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][0]), right[0][0], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][0]), right[0][0], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][1]), right[0][1], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][1]), right[0][1], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][1]), right[0][1], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][1]), right[0][1], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][2]), right[0][2], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][2]), right[0][2], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][2]), right[0][2], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][2]), right[0][2], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][3]), right[0][3], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][3]), right[0][3], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][3]), right[0][3], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][3]), right[0][3], sums[3][0]);

        left[0][0] = left_fragment(buffer, own.x, slice, 0u, 12u, 0u);
        right[0][0] = right_fragment(buffer, own.y, slice, 0u, 12u, 0u);
        left[0][1] = left_fragment(buffer, own.x, slice, 0u, 12u, 1u);
        right[0][1] = right_fragment(buffer, own.y, slice, 0u, 12u, 1u);
        left[0][2] = left_fragment(buffer, own.x, slice, 0u, 12u, 2u);
        right[0][2] = right_fragment(buffer, own.y, slice, 0u, 12u, 2u);
        left[0][3] = left_fragment(buffer, own.x, slice, 0u, 12u, 3u);
        right[0][3] = right_fragment(buffer, own.y, slice, 0u, 12u, 3u);

        sums[0][0] = fma(vec4(left[0][0][0]), right[0][0], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][0]), right[0][0], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][0]), right[0][0], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][0]), right[0][0], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][1]), right[0][1], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][1]), right[0][1], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][1]), right[0][1], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][1]), right[0][1], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][2]), right[0][2], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][2]), right[0][2], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][2]), right[0][2], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][2]), right[0][2], sums[3][0]);

        sums[0][0] = fma(vec4(left[0][0][3]), right[0][3], sums[0][0]);
        sums[1][0] = fma(vec4(left[0][1][3]), right[0][3], sums[1][0]);
        sums[2][0] = fma(vec4(left[0][2][3]), right[0][3], sums[2][0]);
        sums[3][0] = fma(vec4(left[0][3][3]), right[0][3], sums[3][0]);

        workgroupBarrier();
    }

    // The slices' sums meet in workgroup memory, and are added in order.
    tiles[slice * RESULT_VECTORS + row_in_tile(own, 0u) * VECTORS_ACROSS + own.y + 0u * THREADS_ACROSS] = sums[0][0];
    tiles[slice * RESULT_VECTORS + row_in_tile(own, 1u) * VECTORS_ACROSS + own.y + 0u * THREADS_ACROSS] = sums[1][0];
    tiles[slice * RESULT_VECTORS + row_in_tile(own, 2u) * VECTORS_ACROSS + own.y + 0u * THREADS_ACROSS] = sums[2][0];
    tiles[slice * RESULT_VECTORS + row_in_tile(own, 3u) * VECTORS_ACROSS + own.y + 0u * THREADS_ACROSS] = sums[3][0];
    workgroupBarrier();
    for (var vector = thread; vector < RESULT_VECTORS; vector += THREADS) {
        var total = tiles[vector];
        total += tiles[vector + 1u * RESULT_VECTORS];
        total += tiles[vector + 2u * RESULT_VECTORS];
        total += tiles[vector + 3u * RESULT_VECTORS];
        _ = epilogue(block, vector / VECTORS_ACROSS, vector % VECTORS_ACROSS * 4u, array(total));
    }

}
