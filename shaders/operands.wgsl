// What the product kernels share: which block of the result a workgroup has, and how it loads the
// operands. An operand's outer index is its row or column of the result, and its inner index is k.

const TILE_ROWS = {{ tile.rows }}u;
const TILE_COLUMNS = {{ tile.columns }}u;
const TILE_DEPTH = {{ tile.depth }}u;
const THREADS = {{ threads }}u;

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
{% macro checked_load(side, load, type) %}
    let address = origin.address + {{ side.inner }};
    var is_inside = inner < block.end;
    {% for bound in side.bounds %}
    is_inside &= origin.coordinates[{{ loop.index0 }}] + {{ bound.inner }} < {{ bound.limit }};
    {% endfor %}
    var value = {{ type }}();
    if is_inside { value = bitcast<{{ type }}>({{ side.buffer }}_{{ load }}(address)); }
    return value;
{% endmacro %}
{% for side in [left, right] %}

// For `count` outer indices in a row. Those past the end repeat the last, and go unused.
fn {{ side.name }}_origin(block: Block, outer_in_block: u32, count: u32) -> Origin {
    let batch = block.batch;
    let outer = min(block.{{ side.corner }} + outer_in_block, {{ side.extent }} - count);
    var coordinates = vec2u();
    {% for bound in side.bounds %}
    coordinates[{{ loop.index0 }}] = {{ bound.outer }};
    {% endfor %}
    return Origin({{ side.origin }}, coordinates);
}

// Convolution patches come straight from the images. Padding and the depth past the end are zero.
// No loaded value is used here, so nothing waits.
fn {{ side.name }}_element(block: Block, origin: Origin, inner: u32) -> f32 {
{{ checked_load(side, "load", "f32") -}}
}

// Four elements along whichever axis is contiguous in memory.
fn {{ side.name }}_vector(block: Block, place: vec2u) -> vec4f {
    {% if side.aligned %}
    let origin = {{ side.name }}_origin(block, place.x, {{ 1 if side.along_inner else 4 }}u);
    let inner = place.y;
{{ checked_load(side, "load4", "vec4f") -}}
    {% else %}
    return vec4(
        {% for lane in range(4) %}
        {{ side.name }}_element(block, {{ side.name }}_origin(block, place.x + {{ 0 if side.along_inner else lane }}u, 1u), place.y + {{ lane if side.along_inner else 0 }}u),
        {% endfor %}
    );
    {% endif %}
}

// The outer and inner index, within the tile, of one of the vectors that a thread loads.
fn {{ side.name }}_place(thread: u32, part: u32) -> vec2u {
    let vector = (thread + part * THREADS){% if side.vectors % threads != 0 %} % {{ side.vectors }}u{% endif %};
    {% if side.along_inner %}
    return vec2(vector / (TILE_DEPTH / 4u), vector % (TILE_DEPTH / 4u) * 4u);
    {% else %}
    return vec2(vector % {{ side.size // 4 }}u * 4u, vector / {{ side.size // 4 }}u);
    {% endif %}
}

var<private> next_{{ side.name }}: array<vec4f, {{ side.parts }}>;
{% endfor %}

// Starts loading the tiles at depth `k` into registers.
fn prefetch(block: Block, thread: u32, k: u32) {
    {% for part in range(left.parts) %}
    next_left[{{ part }}] = left_vector(block, left_place(thread, {{ part }}u) + vec2(0u, k));
    {% endfor %}
    {% for part in range(right.parts) %}
    next_right[{{ part }}] = right_vector(block, right_place(thread, {{ part }}u) + vec2(0u, k));
    {% endfor %}
}
{% if tile_buffers > 0 %}

// Moves the prefetched tiles to workgroup memory, whose layout is the including kernel's.
fn store_tiles(buffer: u32, thread: u32) {
    {% for part in range(left.parts) %}
    store_left(buffer, thread, {{ part }}u, next_left[{{ part }}]);
    {% endfor %}
    {% for part in range(right.parts) %}
    store_right(buffer, thread, {{ part }}u, next_right[{{ part }}]);
    {% endfor %}
}
{% endif %}

