// What the product kernels share: a workgroup's block, fetching its operands, and the epilogue.

struct Block { batch: u32, row: u32, column: u32, split: u32, start: u32, end: u32 }

// `matrix` counts the batches, and then the splits of the depth.
fn block_at(matrix: u32, row: u32, column: u32) -> Block {
    let split = matrix / p.batches;
    let start = split * p.split_depth;
    return Block(matrix % p.batches, row, column, split, start, min(p.depth, start + p.split_depth));
}

fn block_of(group: u32) -> Block {
    let across = (p.columns + {{ tile.columns - 1 }}u) / {{ tile.columns }}u;
    let down = (p.rows + {{ tile.rows - 1 }}u) / {{ tile.rows }}u;
    let matrix = group / (across * down);
    let place = group % (across * down);
    // Blocks run in bands of eight rows, so that those in flight share operands in the cache.
    let band = place / (8u * across) * 8u;
    let height = min(8u, down - band);
    let in_band = place - band * across;
    return block_at(matrix, (band + in_band % height) * {{ tile.rows }}u, in_band / height * {{ tile.columns }}u);
}

{% for side in sides %}
// Convolution patches come straight from the images. Padding and the depth past the end are zero;
// rows past the end repeat the last, and go unused. No loaded value is used here, so nothing waits.
{% for name, reader, type in [["element", "word", "f32"], ["vector", "four", "vec4f"]] %}
fn {{ side.name }}_{{ name }}(block: Block, outer_in_block: u32, inner: u32) -> {{ type }} {
    let batch = block.batch;
    let outer = min(block.{{ side.corner }} + outer_in_block, {{ side.extent }} - {{ 4 if loop.last and not side.along_inner else 1 }}u);
    let address = {{ side.batch }} + {{ side.outer }} + {{ side.inner }};
    var value = {{ type }}();
    if (inner < block.end){% for bound in side.bounds %} & ({{ bound.coordinate }} < {{ bound.limit }}u){% endfor %} {
        value = bitcast<{{ type }}>({{ side.buffer }}_{{ reader }}(address));
    }
    return value;
}
{% endfor %}

// Four elements along whichever axis is a run in memory.
fn read_{{ side.name }}(block: Block, place: vec2u) -> vec4f {
    {% if side.aligned %}
    return {{ side.name }}_vector(block, place.x, place.y);
    {% else %}
    return vec4({% for lane in range(4) %}{{ side.name }}_element(block, place.x + {{ 0 if side.along_inner else lane }}u, place.y + {{ lane if side.along_inner else 0 }}u), {% endfor %});
    {% endif %}
}

// The outer and inner index, within the tile, of a thread's part.
fn {{ side.name }}_place(thread: u32, part: u32) -> vec2u {
    {% set cells = side.size * tile.depth // 4 %}
    {% set width = (tile.depth if side.along_inner else side.size) // 4 %}
    let cell = (thread + part * {{ threads }}u){% if cells % threads != 0 %} % {{ cells }}u{% endif %};
    return vec2(cell / {{ width }}u, cell % {{ width }}u * 4u).{{ "xy" if side.along_inner else "yx" }};
}

{% for part in range(side.parts) %}
var<private> next_{{ side.name }}{{ part }}: vec4f;
{% endfor %}
{% endfor %}

// Starts loading the tiles at depth `k` into registers.
fn fetch(block: Block, thread: u32, k: u32) {
    {% for side in sides %}{% for part in range(side.parts) %}
    next_{{ side.name }}{{ part }} = read_{{ side.name }}(block, {{ side.name }}_place(thread, {{ part }}u) + vec2(0u, k));
    {% endfor %}{% endfor %}
}

// Hands {{ finished_rows }} row(s) of four results to the fused program, and returns a rider's terms.
fn finish(block: Block, row_in_block: u32, column_in_block: u32, {% for row in range(finished_rows) %}sums{{ row }}: vec4f, {% endfor %}) -> vec4f {
    {% for n in range(finished_rows * 4 // lanes) %}
    let row{{ n }} = block.row + row_in_block + {{ n if lanes == 4 else 0 }}u;
    let column{{ n }} = block.column + column_in_block + {{ 0 if lanes == 4 else n }}u;
    let live{{ n }} = row{{ n }} < p.rows && column{{ n }} < p.columns;
    {% if n == 0 %}if !live0 { return vec4f(); }{% endif %}
    let i{{ n }} = (block.batch * p.rows + min(row{{ n }}, p.rows - 1u)) * p.columns + min(column{{ n }}, p.columns - 1u);
    let product_{{ n }} = {% if lanes == 4 %}sums{{ n }}{% else %}sums0[{{ n }}]{% endif %};
    {% endfor %}
    {{ body }}
    return vec4f(){% for n in range(finished_rows) if sums_results %} + select(vec4f(), r{{ summed_register }}_{{ n }}, live{{ n }}){% endfor %};
}
