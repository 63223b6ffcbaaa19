// A matrix product with a fused epilogue: matmul, and all three forms of convolution.
//
// A workgroup computes {{ tile.rows }}×{{ tile.columns }} results, {{ tile.depth }} deep at a time, through workgroup memory.
// Each thread keeps {{ tile.thread_rows }}×{{ tile.thread_columns }} sums in registers, and loads the next tiles while it works.
// A small product spreads its depth over {{ tile.slices }} slice(s) of threads (sliced-K), to have enough of them.
// Loops over registers are unrolled here, since not every driver would do it.
{% include "common.wgsl" %}
{% include "operands.wgsl" %}
{% include "epilogue.wgsl" %}

const THREADS_DOWN = {{ left.threads }}u;
const THREADS_ACROSS = {{ right.threads }}u;
const VECTORS_ACROSS = TILE_COLUMNS / 4u;
const RESULT_VECTORS = TILE_ROWS * VECTORS_ACROSS;

var<workgroup> tiles: array<vec4f, {{ shared_vectors }}>;
{% for side in [left, right] %}

fn store_{{ side.name }}(buffer: u32, thread: u32, part: u32, value: vec4f) {
    if thread + part * THREADS < {{ side.vectors }}u {
        let place = {{ side.name }}_place(thread, part);
        let first = buffer + {{ side.start }}u;
        {% if side.kept_along_inner %}
        // Rows are dealt out by fours, so that neighbouring threads read different banks.
        tiles[first + (place.x % 4u * {{ side.size // 4 }}u + place.x / 4u) * {{ side.pitch }}u + place.y / 4u] = value;
        {% elif side.along_inner %}
        // Transposed.
        {% for lane in range(4) %}
        tiles[first + (place.y + {{ lane }}u) * {{ side.pitch }}u + place.x / 4u][place.x % 4u] = value[{{ lane }}];
        {% endfor %}
        {% else %}
        tiles[first + place.y * {{ side.pitch }}u + place.x / 4u] = value;
        {% endif %}
    }
}

// Vector `n` of one of a thread's fragments, where `inner` counts in fours. The constants are added
// last, so that they fit in the load instruction.
fn {{ side.name }}_fragment(buffer: u32, own: u32, slice: u32, block: u32, inner: u32, n: u32) -> vec4f {
    {% if side.kept_along_inner %}
    let first = buffer + own * {{ side.pitch }}u + slice;
    return tiles[first + ({{ side.start }}u + (block * {{ side.threads }}u + n * {{ side.size // 4 }}u) * {{ side.pitch }}u + inner)];
    {% else %}
    let first = buffer + slice * {{ 4 * side.pitch }}u + own;
    return tiles[first + ({{ side.start }}u + (inner * 4u + n) * {{ side.pitch }}u + block * {{ side.threads }}u)];
    {% endif %}
}
{% endfor %}

// Where one of a thread's rows lies in the tile. They come in blocks of four.
fn row_in_tile(own: vec2u, row: u32) -> u32 { return (own.x + row / 4u * THREADS_DOWN) * 4u + row % 4u; }
{% if sums_left or sums_results %}

// Ends a fused sum: adds up `count` rows of workgroup memory, which are `pitch` vectors apart.
// Each of `width` threads makes four results, counted from `first` and below `end`.
fn finish_sum(thread: u32, width: u32, count: u32, pitch: u32, first: u32, end: u32, first_partial: u32) {
    workgroupBarrier();
    let row = first + thread * 4u;
    if thread >= width || row >= end { return; }
    var total0 = vec4f();
    for (var n = 0u; n < count; n++) { total0 += tiles[n * pitch + thread]; }
    let partial = first_partial + row;
    {{ sum_body }}
}
{% endif %}

{# These are macros, not functions, so that the sums stay in registers whatever a driver inlines. #}
{% macro load_fragments(inner) %}
    {% for n in range(4) %}
    {% for block in range(left.per_thread // 4) %}
        left[{{ block }}][{{ n }}] = left_fragment(buffer, own.x, slice, {{ block }}u, {{ inner }}u, {{ n }}u);
    {% endfor %}
    {% for block in range(right.per_thread // 4) %}
        right[{{ block }}][{{ n }}] = right_fragment(buffer, own.y, slice, {{ block }}u, {{ inner }}u, {{ n }}u);
    {% endfor %}
    {% endfor %}
{% endmacro %}
{% macro left_scalar(row, k) -%}
    {% if left.kept_along_inner -%}
    left[{{ row // 4 }}][{{ row % 4 }}][{{ k }}]
    {%- else -%}
    left[{{ row // 4 }}][{{ k }}][{{ row % 4 }}]
    {%- endif %}
{%- endmacro %}
{% macro right_four(block, k) -%}
    {% if right.kept_along_inner -%}
    vec4(right[{{ block }}][0][{{ k }}], right[{{ block }}][1][{{ k }}], right[{{ block }}][2][{{ k }}], right[{{ block }}][3][{{ k }}])
    {%- else -%}
    right[{{ block }}][{{ k }}]
    {%- endif %}
{%- endmacro %}
{% macro add_outer_product(k) %}
    {% for row in range(tile.thread_rows) %}
    {% for column in range(tile.thread_columns // 4) %}
        sums[{{ row }}][{{ column }}] = fma(vec4({{ left_scalar(row, k) }}), {{ right_four(column, k) }}, sums[{{ row }}][{{ column }}]);
    {% endfor %}
    {% endfor %}
{% endmacro %}
{% macro epilogue_sums(first, column) -%}
    array({% for row in range(first, first + epilogue_rows) %}sums[{{ row }}][{{ column }}], {% endfor %})
{%- endmacro %}
{% macro finish_own_sums() %}
    {% for column in range(tile.thread_columns // 4) %}
    {
        let vector = own.y + {{ column }}u * THREADS_ACROSS;
        var column_sums = vec4f();
        {% for row in range(0, tile.thread_rows, epilogue_rows) %}
        column_sums += epilogue(block, row_in_tile(own, {{ row }}u), vector * 4u, {{ epilogue_sums(row, column) }});
        {% endfor %}
        {% if sums_results %}
        tiles[own.x * VECTORS_ACROSS + vector] = column_sums;
        {% endif %}
    }
    {% endfor %}
{% endmacro %}
{% macro finish_slices() %}
    // The slices' sums meet in workgroup memory, and are added in order.
    {% for column in range(tile.thread_columns // 4) %}
    {% for row in range(tile.thread_rows) %}
    tiles[slice * RESULT_VECTORS + row_in_tile(own, {{ row }}u) * VECTORS_ACROSS + own.y + {{ column }}u * THREADS_ACROSS] = sums[{{ row }}][{{ column }}];
    {% endfor %}
    {% endfor %}
    workgroupBarrier();
    for (var vector = thread; vector < RESULT_VECTORS; vector += THREADS) {
        var total = tiles[vector];
        {% for slice in range(1, tile.slices) %}
        total += tiles[vector + {{ slice }}u * RESULT_VECTORS];
        {% endfor %}
        {{ "tiles[vector]" if sums_results else "_" }} = epilogue(block, vector / VECTORS_ACROSS, vector % VECTORS_ACROSS * 4u, array(total));
    }
{% endmacro %}
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let block = block_of(group_index(group));
    if block.start >= p.depth { return; }
    // This thread's place down and across the tile.
    let own = vec2({{ places[0] }}, {{ places[1] }});
    let slice = {{ "thread / (THREADS_DOWN * THREADS_ACROSS)" if tile.slices > 1 else "0u" }};
    var sums: array<array<vec4f, {{ tile.thread_columns // 4 }}>, {{ tile.thread_rows }}>;
    // Fragments of both tiles: blocks of four outer indices by four of the depth.
    var left: array<array<vec4f, 4>, {{ left.per_thread // 4 }}>;
    var right: array<array<vec4f, 4>, {{ right.per_thread // 4 }}>;
    {% if sums_left %}
    var left_sums: array<vec4f, {{ left.parts }}>;
    {% endif %}

    prefetch(block, thread, block.start);
    var buffer = 0u;
    for (var k = block.start; k < block.end; k += TILE_DEPTH) {
        store_tiles(buffer, thread);
        {% for part in range(left.parts) if sums_left %}
        left_sums[{{ part }}] += next_left[{{ part }}];
        {% endfor %}
        workgroupBarrier();
        prefetch(block, thread, k + TILE_DEPTH);
        {% for inner in range(0, tile.depth // 4, tile.slices) %}
{{ load_fragments(inner) }}
        {% for k in range(4) %}
{{ add_outer_product(k) }}
        {% endfor %}
        {% endfor %}
        {% if tile_buffers == 2 %}
        // With double buffering, the next tiles can be stored while others still read these.
        buffer = {{ buffer_vectors }}u - buffer;
        {% else %}
        workgroupBarrier();
        {% endif %}
    }

    {% if sums_results %}
    workgroupBarrier();
    {% endif %}
{{ finish_slices() if tile.slices > 1 else finish_own_sums() }}
    {% if sums_results %}
    let count = {{ "TILE_ROWS" if tile.slices > 1 else "THREADS_DOWN" }};
    finish_sum(thread, VECTORS_ACROSS, count, VECTORS_ACROSS, block.column, p.columns, block.row / TILE_ROWS * p.columns);
    {% elif sums_left %}
    if block.column == 0u {
        workgroupBarrier();
        {% for part in range(left.parts) %}
        store_left(0u, thread, {{ part }}u, left_sums[{{ part }}]);
        {% endfor %}
        let splits = (p.depth + p.split_depth - 1u) / p.split_depth;
        finish_sum(thread, TILE_ROWS / 4u, TILE_DEPTH, {{ left.pitch }}u, block.row, p.rows, (splits * p.columns + block.split) * p.rows);
    }
    {% endif %}
}
