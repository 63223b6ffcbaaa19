// The mixed-precision product: f16 cooperative matrices with f32 sums, and a fused epilogue.
//
// Operands are f32 in memory, and are rounded on their way into workgroup memory. Each subgroup
// keeps {{ tile.thread_rows }}×{{ tile.thread_columns }} sums. If the driver makes subgroups narrower than it might, the extra ones
// repeat the work of the first.
enable f16;
enable wgpu_cooperative_matrix;
{% include "common.wgsl" %}
{% include "operands.wgsl" %}

{% set across = tile.columns // tile.thread_columns %}
{% set subgroups = across * (tile.rows // tile.thread_rows) %}
{% set rows, columns = tile.thread_rows // matrix, tile.thread_columns // matrix %}
{% set square = "coop_mat" ~ matrix ~ "x" ~ matrix %}
{% set vectors = matrix * matrix // 4 %}

var<workgroup> tiles: array<vec4<f16>, {{ shared_vectors }}>;
// A matrix cannot be indexed, so each goes through here to the epilogue.
var<workgroup> results: array<vec4f, {{ subgroups * vectors }}>;

// Some GPUs convert whatever is too large to the largest f16, which would hide an overflow from the
// gradient scaler. So it becomes infinite while it is still f32.
fn to_half(x: vec4f) -> vec4<f16> {
    let infinite = (bitcast<vec4u>(x) & vec4(0x80000000u)) + (0x7f800000u + p.zero);
    let size = bitcast<vec4u>(x) & vec4(0x7fffffffu);
    let overflows = (size > vec4(bitcast<u32>(65504f))) & (size < vec4(0x7f800000u));
    return vec4<f16>(select(x, bitcast<vec4f>(infinite), overflows));
}

fn stash(page: u32, thread: u32) {
    {% for side in sides %}{% for part in range(side.parts) %}
    if thread + {{ part * threads }}u < {{ side.size * tile.depth // 4 }}u {
        let place = {{ side.name }}_place(thread, {{ part }}u).{{ "xy" if side.along_inner else "yx" }};
        tiles[page + {{ side.start }}u + place.x * {{ side.pitch }}u + place.y / 4u] = to_half(next_{{ side.name }}{{ part }});
    }
    {% endfor %}{% endfor %}
}

// Finishes one matrix of each subgroup, at this place among its own.
fn finish_results(block: Block, thread: u32, row: u32, column: u32) {
    workgroupBarrier();
    // Spare workgroups get this far, since matrix operations may not follow a return.
    for (var cell = thread; cell < {{ subgroups * vectors }}u && block.start < p.depth; cell += {{ threads }}u) {
        let owner = cell / {{ vectors }}u;
        let down = owner / {{ across }}u * {{ tile.thread_rows }}u + cell % {{ vectors }}u / {{ matrix // 4 }}u;
        let along = owner % {{ across }}u * {{ tile.thread_columns }}u + cell % {{ matrix // 4 }}u * 4u;
        finish(block, row + down, column + along, results[cell]);
    }
    workgroupBarrier();
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32, @builtin(subgroup_id) subgroup_id: u32) {
    let block = block_of(group_index(group));
    let subgroup = subgroup_id % {{ subgroups }}u;
    let own_left = subgroup / {{ across }}u * {{ tile.thread_rows }}u;
    let own_right = subgroup % {{ across }}u * {{ tile.thread_columns }}u;

    {% for row in range(rows) %}{% for column in range(columns) %}
    var sum{{ row }}_{{ column }}: {{ square }}<f32, C>;
    {% endfor %}{% endfor %}
    fetch(block, thread, block.start);
    var page = 0u;
    for (var k = block.start; k < block.end; k += {{ tile.depth }}u) {
        stash(page, thread);
        workgroupBarrier();
        fetch(block, thread, k + {{ tile.depth }}u);

        {% for step in range(0, tile.depth, matrix) %}
        {
            {% for side in sides %}{% set is_left = loop.first %}{% for n in range(side.per_thread // matrix) %}
            {% set outer = "(own_" ~ side.name ~ " + " ~ n * matrix ~ "u)" %}
            let {{ side.name }}{{ n }} = coopLoad{{ "T" if side.along_inner == is_left else "" }}<{{ square }}<f16, {{ "A" if is_left else "B" }}>>(
                &tiles[page + {{ side.start }}u + {% if side.along_inner %}{{ outer }} * {{ side.pitch }}u + {{ step // 4 }}u{% else %}{{ step * side.pitch }}u + {{ outer }} / 4u{% endif %}], {{ side.pitch }}u);
            {% endfor %}{% endfor %}
            {% for row in range(rows) %}{% for column in range(columns) %}
            sum{{ row }}_{{ column }} = coopMultiplyAdd(left{{ row }}, right{{ column }}, sum{{ row }}_{{ column }});
            {% endfor %}{% endfor %}
        }
        {% endfor %}
        {% if tile.pages == 2 %}
        page = {{ page_vectors }}u - page;
        {% else %}
        workgroupBarrier();
        {% endif %}
    }

    {% for row in range(rows) %}{% for column in range(columns) %}
    coopStoreT(sum{{ row }}_{{ column }}, &results[subgroup * {{ vectors }}u], {{ matrix // 4 }}u);
    finish_results(block, thread, {{ row * matrix }}u, {{ column * matrix }}u);
    {% endfor %}{% endfor %}
}
