// A matrix product with a fused epilogue: matmul, and all three forms of convolution.
//
// A workgroup computes {{ tile.rows }}×{{ tile.columns }} results, {{ tile.depth }} deep at a time, through workgroup memory.
// Each thread keeps {{ tile.thread_rows }}×{{ tile.thread_columns }} sums in registers, and fetches the next tiles while it works.
// A small product spreads its depth over {{ tile.slices }} slice(s) of threads, to have enough of them.
{% include "common.wgsl" %}
{% include "operands.wgsl" %}

{% set quads = tile.depth // 4 %}
{% set across = tile.columns // tile.thread_columns %}
{% set down = tile.rows // tile.thread_rows %}
{% set sums_across = tile.thread_columns // 4 %}

// A tile keeps the orientation in which it was read. One that runs along the depth has a spare
// vector in each row, and its rows dealt out by fours, so that neighbours use different banks.
var<workgroup> tiles: array<vec4f, {{ shared_vectors }}>;

{% macro fetch(start) %}
    {% for side in sides %}{% for part in range(side.parts) %}
    {
        let cell = min(thread + {{ part * threads }}u, {{ side.size * quads - 1 }}u);
        {% if side.along_inner %}
        let place = cell / {{ quads }}u;
        let outer = place % {{ side.size // 4 }}u * 4u + place / {{ side.size // 4 }}u;
        let inner = cell % {{ quads }}u * 4u;
        {% else %}
        let outer = cell % {{ side.size // 4 }}u * 4u;
        let inner = cell / {{ side.size // 4 }}u;
        {% endif %}
        next_{{ side.name }}{{ part }} = read_{{ side.name }}(block.batch, block.{{ side.corner }} + outer, {{ start }} + inner, end);
    }
    {% endfor %}{% endfor %}
{% endmacro %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let block = block_of(group_index(group));
    let start = block.split * p.split_depth;
    if start >= p.depth { return; }
    let end = min(p.depth, start + p.split_depth);
    let right_place = thread % {{ across }}u;
    let left_place = thread / {{ across }}u % {{ down }}u;
    let slice = {% if tile.slices > 1 %}thread / {{ across * down }}u{% else %}0u{% endif %};

    {% for row in range(tile.thread_rows) %}{% for column in range(sums_across) %}
    var sum{{ row }}_{{ column }} = vec4f();
    {% endfor %}{% endfor %}
    {% for side in sides %}{% for part in range(side.parts) %}
    var next_{{ side.name }}{{ part }}: vec4f;
    {% endfor %}{% endfor %}
    {{ fetch("start") }}
    var page = 0u;
    for (var k = start; k < end; k += {{ tile.depth }}u) {
        {% for side in sides %}{% for part in range(side.parts) %}
        {
            let cell = thread + {{ part * threads }}u;
            if {{ "true" if (part + 1) * threads <= side.size * quads else "cell < " ~ side.size * quads ~ "u" }} {
                tiles[page + {{ side.start }}u + cell{% if side.along_inner %} + cell / {{ quads }}u{% endif %}] = next_{{ side.name }}{{ part }};
            }
        }
        {% endfor %}{% endfor %}
        workgroupBarrier();
        if k + {{ tile.depth }}u < end {
            {{ fetch("k + " ~ tile.depth ~ "u") }}
        }

        {% for quad in range(0, quads, tile.slices) %}
        {
            // Four outer indices by four of the depth, as `name<group>_<vector>`.
            let quad = {{ quad }}u + slice;
            {% for side in sides %}{% for group in range(side.per_thread // 4) %}{% for vector in range(4) %}
            {% set place = side.name ~ "_place + " ~ group * (side.size // side.per_thread) ~ "u" %}
            let {{ side.name }}{{ group }}_{{ vector }} = tiles[page + {{ side.start }}u +
                {%- if side.along_inner %} ({{ place }} + {{ vector * side.size // 4 }}u) * {{ quads + 1 }}u + quad];
                {% else %} (quad * 4u + {{ vector }}u) * {{ side.size // 4 }}u + {{ place }}];
                {% endif %}
            {% endfor %}{% endfor %}{% endfor %}
            {% for step in range(4) %}{% for row in range(tile.thread_rows) %}{% for column in range(sums_across) %}
            sum{{ row }}_{{ column }} = fma(
                {%- if sides[0].along_inner %}vec4(left{{ row // 4 }}_{{ row % 4 }}[{{ step }}]){% else %}vec4(left{{ row // 4 }}_{{ step }}[{{ row % 4 }}]){% endif %},
                {%- if sides[1].along_inner %} vec4({% for lane in range(4) %}right{{ column }}_{{ lane }}[{{ step }}], {% endfor %}){% else %} right{{ column }}_{{ step }}{% endif %}, sum{{ row }}_{{ column }});
            {% endfor %}{% endfor %}{% endfor %}
        }
        {% endfor %}
        {% if tile.pages == 2 %}
        page = {{ page_vectors }}u - page;
        {% else %}
        workgroupBarrier();
        {% endif %}
    }

    {% set vectors = tile.rows * tile.columns // 4 %}
    {% if tile.slices > 1 and tile.pages == 2 %}
    workgroupBarrier();
    {% endif %}
    {% for row in range(tile.thread_rows) %}{% for column in range(sums_across) %}
    {
        let row = (left_place + {{ row // 4 * down }}u) * 4u + {{ row % 4 }}u;
        let quad = right_place + {{ column * across }}u;
        {% if tile.slices > 1 %}
        tiles[slice * {{ vectors }}u + row * {{ tile.columns // 4 }}u + quad] = sum{{ row }}_{{ column }};
        {% else %}
        finish(block.batch, block.split, block.row + row, block.column + quad * 4u, sum{{ row }}_{{ column }});
        {% endif %}
    }
    {% endfor %}{% endfor %}
    {% if tile.slices > 1 %}
    workgroupBarrier();
    for (var cell = thread; cell < {{ vectors }}u; cell += {{ threads }}u) {
        let total = tiles[cell]{% for slice in range(1, tile.slices) %} + tiles[cell + {{ slice * vectors }}u]{% endfor %};
        finish(block.batch, block.split, block.row + cell / {{ tile.columns // 4 }}u, block.column + cell % {{ tile.columns // 4 }}u * 4u, total);
    }
    {% endif %}
}
