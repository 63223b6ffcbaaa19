// The mixed-precision product: f16 cooperative matrices with f32 sums, and a fused epilogue.
//
// Operands are f32 in memory, and are rounded on their way into workgroup memory. Each subgroup
// keeps {{ tile.thread_rows }}×{{ tile.thread_columns }} sums. If the driver makes subgroups narrower than it might, the extra ones
// repeat the work of the first.
enable f16;
enable wgpu_cooperative_matrix;
{% include "common.wgsl" %}
{% include "operands.wgsl" %}
{% include "epilogue.wgsl" %}

{% set matrices_down = tile.thread_rows // matrix %}
{% set matrices_across = tile.thread_columns // matrix %}
{% set square = "coop_mat" ~ matrix ~ "x" ~ matrix %}
const SIDE = {{ matrix }}u;
const MATRIX_VECTORS = SIDE * SIDE / 4u;
const SUBGROUPS_ACROSS = {{ right.threads }}u;
const SUBGROUPS = {{ left.threads }}u * SUBGROUPS_ACROSS;

var<workgroup> tiles: array<vec4<f16>, {{ shared_vectors }}>;
// A matrix cannot be indexed, so each goes through here to the epilogue.
var<workgroup> results: array<vec4f, SUBGROUPS * MATRIX_VECTORS>;

// Some GPUs convert whatever is too large to the largest f16, which would hide an overflow from the
// gradient scaler. So it becomes infinite while it is still f32.
fn to_half(x: vec4f) -> vec4<f16> {
    let infinite = (bitcast<vec4u>(x) & vec4(0x80000000u)) + (0x7f800000u + p.zero);
    let size = bitcast<vec4u>(x) & vec4(0x7fffffffu);
    let overflows = (size > vec4(bitcast<u32>(65504f))) & (size < vec4(0x7f800000u));
    return vec4<f16>(select(x, bitcast<vec4f>(infinite), overflows));
}

{% for side in [left, right] %}
// The vector of `tiles` that holds an element of this operand.
fn {{ side.name }}_address(buffer: u32, outer: u32, inner: u32) -> u32 {
    {% if side.along_inner %}
    return buffer + {{ side.start }}u + outer * {{ side.pitch }}u + inner / 4u;
    {% else %}
    return buffer + {{ side.start }}u + inner * {{ side.pitch }}u + outer / 4u;
    {% endif %}
}

fn store_{{ side.name }}(buffer: u32, thread: u32, part: u32, value: vec4f) {
    if thread + part * THREADS < {{ side.vectors }}u {
        let place = {{ side.name }}_place(thread, part);
        tiles[{{ side.name }}_address(buffer, place.x, place.y)] = to_half(value);
    }
}

{% endfor %}
// The first row and column of a subgroup's sums, within the tile.
fn corner_of(subgroup: u32) -> vec2u {
    return vec2(subgroup / SUBGROUPS_ACROSS * {{ tile.thread_rows }}u, subgroup % SUBGROUPS_ACROSS * {{ tile.thread_columns }}u);
}

// Runs the epilogue on one matrix of each subgroup, at this place among its own.
fn finish(block: Block, thread: u32, row: u32, column: u32) {
    workgroupBarrier();
    // Spare workgroups get this far, since matrix operations may not follow a return.
    for (var vector = thread; vector < SUBGROUPS * MATRIX_VECTORS && block.start < p.depth; vector += THREADS) {
        let corner = corner_of(vector / MATRIX_VECTORS);
        let down = corner.x + vector % MATRIX_VECTORS / (SIDE / 4u);
        let across = corner.y + vector % (SIDE / 4u) * 4u;
        epilogue(block, row + down, column + across, array(results[vector]));
    }
    workgroupBarrier();
}

{% macro load_matrices(side, role, row_major, k) %}
    {% for n in range(side.per_thread // matrix) %}
            let {{ side.name }}_at{{ n }} = {{ side.name }}_address(buffer, own_{{ side.name }} + {{ n }}u * SIDE, {{ k }}u);
            let {{ side.name }}{{ n }} = {{ "coopLoadT" if row_major else "coopLoad" }}<{{ square }}<f16, {{ role }}>>(&tiles[{{ side.name }}_at{{ n }}], {{ side.pitch }}u);
    {% endfor %}
{% endmacro %}
{% macro multiply_matrices() %}
    {% for row in range(matrices_down) %}
    {% for column in range(matrices_across) %}
            sum{{ row }}_{{ column }} = coopMultiplyAdd(left{{ row }}, right{{ column }}, sum{{ row }}_{{ column }});
    {% endfor %}
    {% endfor %}
{% endmacro %}
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup_id: u32) {
    let block = block_of(group_index(group));
    let subgroup = subgroup_id % SUBGROUPS;
    let own_left = corner_of(subgroup).x;
    let own_right = corner_of(subgroup).y;
    {% for row in range(matrices_down) %}
    {% for column in range(matrices_across) %}
    var sum{{ row }}_{{ column }}: {{ square }}<f32, C>;
    {% endfor %}
    {% endfor %}

    prefetch(block, thread, block.start);
    var buffer = 0u;
    for (var k = block.start; k < block.end; k += TILE_DEPTH) {
        store_tiles(buffer, thread);
        workgroupBarrier();
        prefetch(block, thread, k + TILE_DEPTH);
        {% for k in range(0, tile.depth, matrix) %}
        {
{{ load_matrices(left, "A", left.along_inner, k) -}}
{{ load_matrices(right, "B", not right.along_inner, k) -}}
{{ multiply_matrices() }}        }
        {% endfor %}
        {% if tile_buffers == 2 %}
        buffer = {{ buffer_vectors }}u - buffer;
        {% else %}
        workgroupBarrier();
        {% endif %}
    }

    {% for row in range(matrices_down) %}
    {% for column in range(matrices_across) %}
    coopStoreT(sum{{ row }}_{{ column }}, &results[subgroup * {{ matrix * matrix // 4 }}u], {{ matrix // 4 }}u);
    finish(block, thread, {{ row }}u * SIDE, {{ column }}u * SIDE);
    {% endfor %}
    {% endfor %}
}
