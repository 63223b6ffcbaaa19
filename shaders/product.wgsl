// A matrix product with a fused epilogue: matmul, and all three forms of convolution.
//
// A workgroup computes {{ tile.rows }}×{{ tile.columns }} results, {{ tile.depth }} deep at a time, through workgroup memory.
// Each thread keeps {{ tile.thread_rows }}×{{ tile.thread_columns }} sums in registers, and fetches the next tiles while it works.
// A small product spreads its depth over {{ tile.slices }} slice(s) of threads, to have enough of them.
{% include "common.wgsl" %}
{% include "operands.wgsl" %}

{% set across = tile.columns // tile.thread_columns %}
{% set down = tile.rows // tile.thread_rows %}
{% set sums_across = tile.thread_columns // 4 %}

// A tile that is kept along the depth has its rows dealt out by fours, so that neighbouring
// threads read different banks.
var<workgroup> tiles: array<vec4f, {{ shared_vectors }}>;

fn stash(page: u32, thread: u32) {
    {% for side in sides %}{% for part in range(side.parts) %}
    if thread + {{ part * threads }}u < {{ side.size * tile.depth // 4 }}u {
        let place = {{ side.name }}_place(thread, {{ part }}u);
        let first = page + {{ side.start }}u;
        {% set next = "next_" ~ side.name ~ part %}
        {% if side.kept_along_inner %}
        tiles[first + (place.x % 4u * {{ side.size // 4 }}u + place.x / 4u) * {{ side.pitch }}u + place.y / 4u] = {{ next }};
        {% elif side.along_inner %}
        {% for lane in range(4) %}
        tiles[first + (place.y + {{ lane }}u) * {{ side.pitch }}u + place.x / 4u][place.x % 4u] = {{ next }}[{{ lane }}];
        {% endfor %}
        {% else %}
        tiles[first + place.y * {{ side.pitch }}u + place.x / 4u] = {{ next }};
        {% endif %}
    }
    {% endfor %}{% endfor %}
}

{% if sums_left or sums_results %}
// Adds up `count` rows of workgroup memory for the sum that rides on this product, four lines to a thread.
fn finish_sums(thread: u32, quads: u32, count: u32, pitch: u32, first_line: u32, lines: u32, first_partial: u32) {
    workgroupBarrier();
    let line = first_line + thread * 4u;
    if thread >= quads || line >= lines { return; }
    var total0 = vec4f();
    for (var row = 0u; row < count; row++) { total0 += tiles[row * pitch + thread]; }
    let partial = first_partial + line;
    {{ sum_body }}
}
{% endif %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let block = block_of(group_index(group));
    if block.start >= p.depth { return; }
    let own_left = {{ places[0] }};
    let own_right = {{ places[1] }};
    let slice = {% if tile.slices > 1 %}thread / {{ across * down }}u{% else %}0u{% endif %};

    {% for row in range(tile.thread_rows) %}{% for column in range(sums_across) %}
    var sum{{ row }}_{{ column }} = vec4f();
    {% endfor %}{% endfor %}
    {% for part in range(sides[0].parts) if sums_left %}
    var left_sum{{ part }} = vec4f();
    {% endfor %}
    fetch(block, thread, block.start);
    var page = 0u;
    for (var k = block.start; k < block.end; k += {{ tile.depth }}u) {
        stash(page, thread);
        {% for part in range(sides[0].parts) if sums_left %}
        left_sum{{ part }} += next_left{{ part }};
        {% endfor %}
        workgroupBarrier();
        fetch(block, thread, k + {{ tile.depth }}u);

        {% for quad in range(0, tile.depth // 4, tile.slices) %}
        {
            // Four outer indices by four of the depth, as `name<group>_<vector>`.
            let quad = {{ quad }}u + slice;
            {% for vector in range(4) %}{% for side in sides %}{% for group in range(side.per_thread // 4) %}
            {% set place = "own_" ~ side.name ~ " + " ~ group * (side.size // side.per_thread) ~ "u" %}
            let {{ side.name }}{{ group }}_{{ vector }} = tiles[page + {{ side.start }}u +
                {%- if side.kept_along_inner %} ({{ place }} + {{ vector * side.size // 4 }}u) * {{ side.pitch }}u + quad];
                {% else %} (quad * 4u + {{ vector }}u) * {{ side.pitch }}u + {{ place }}];
                {% endif %}
            {% endfor %}{% endfor %}{% endfor %}
            {% for step in range(4) %}{% for row in range(tile.thread_rows) %}{% for column in range(sums_across) %}
            sum{{ row }}_{{ column }} = fma(
                {%- if sides[0].kept_along_inner %}vec4(left{{ row // 4 }}_{{ row % 4 }}[{{ step }}]){% else %}vec4(left{{ row // 4 }}_{{ step }}[{{ row % 4 }}]){% endif %},
                {%- if sides[1].kept_along_inner %} vec4({% for lane in range(4) %}right{{ column }}_{{ lane }}[{{ step }}], {% endfor %}){% else %} right{{ column }}_{{ step }}{% endif %}, sum{{ row }}_{{ column }});
            {% endfor %}{% endfor %}{% endfor %}
        }
        {% endfor %}
        {% if tile.pages == 2 %}
        page = {{ page_vectors }}u - page;
        {% else %}
        workgroupBarrier();
        {% endif %}
    }

    {% set quads = tile.columns // 4 %}
    {% set vectors = tile.rows * quads %}
    {% if sums_results %}
    workgroupBarrier();
    {% endif %}
    {% for column in range(sums_across) %}
    {
        let quad = own_right + {{ column * across }}u;
        var terms = vec4f();
        {% for row in range(0, tile.thread_rows, finished_rows) %}
        let row{{ row }} = (own_left + {{ row // 4 * down }}u) * 4u + {{ row % 4 }}u;
        {% if tile.slices > 1 %}
        tiles[slice * {{ vectors }}u + row{{ row }} * {{ quads }}u + quad] = sum{{ row }}_{{ column }};
        {% else %}
        terms += finish(block, row{{ row }}, quad * 4u, {% for below in range(finished_rows) %}sum{{ row + below }}_{{ column }}, {% endfor %});
        {% endif %}
        {% endfor %}
        {% if sums_results and tile.slices == 1 %}
        tiles[own_left * {{ quads }}u + quad] = terms;
        {% endif %}
    }
    {% endfor %}
    {% if tile.slices > 1 %}
    workgroupBarrier();
    for (var cell = thread; cell < {{ vectors }}u; cell += {{ threads }}u) {
        let total = tiles[cell]{% for slice in range(1, tile.slices) %} + tiles[cell + {{ slice * vectors }}u]{% endfor %};
        {{ "tiles[cell]" if sums_results else "_" }} = finish(block, cell / {{ quads }}u, cell % {{ quads }}u * 4u, total);
    }
    {% endif %}

    {% if sums_results %}
    finish_sums(thread, {{ quads }}u, {{ tile.rows if tile.slices > 1 else down }}u, {{ quads }}u, block.column, p.columns, block.row / {{ tile.rows }}u * p.columns);
    {% elif sums_left %}
    if block.column == 0u {
        workgroupBarrier();
        {% for part in range(sides[0].parts) %}
        next_left{{ part }} = left_sum{{ part }};
        {% endfor %}
        stash(0u, thread);
        let splits = (p.depth + p.split_depth - 1u) / p.split_depth;
        finish_sums(thread, {{ tile.rows // 4 }}u, {{ tile.depth }}u, {{ sides[0].pitch }}u, block.row, p.rows, (splits * p.columns + block.split) * p.rows);
    }
    {% endif %}
}
