// Reads the two operands of a product, four elements at a time along whichever axis is a run in
// memory. A matrix of convolution patches is read straight from the images. The depth past the end
// and a convolution's padding read as zero; rows past the end repeat the last, and go unused.

{% for side in sides %}
fn read_{{ side.name }}(batch: u32, first_outer: u32, first_inner: u32, end: u32) -> vec4f {
    {% if side.aligned %}
    let outer = min(first_outer, {{ side.extent }} - {{ 1 if side.along_inner else 4 }}u);
    let inner = first_inner;
    let inside = inner < end{% for bound in side.bounds %} && {{ bound.coordinate }} < {{ bound.limit }}u{% endfor %};
    let address = {{ side.batch }} + {{ side.outer }} + {{ side.inner }};
    return select(vec4f(), bitcast<vec4f>({{ side.buffer }}_four(select(0u, address, inside))), inside);
    {% else %}
    let outer = min(first_outer + {{ "vec4u()" if side.along_inner else "vec4u(0, 1, 2, 3)" }}, vec4({{ side.extent }} - 1u));
    let inner = first_inner + {{ "vec4u(0, 1, 2, 3)" if side.along_inner else "vec4u()" }};
    let inside = (inner < vec4(end)){% for bound in side.bounds %} & (vec4u({{ bound.coordinate }}) < vec4({{ bound.limit }}u)){% endfor %};
    let address = vec4u({{ side.batch }} + {{ side.outer }} + {{ side.inner }});
    return select(vec4f(), bitcast<vec4f>({{ side.buffer }}_words_at(select(vec4u(), address, inside))), inside);
    {% endif %}
}
{% endfor %}

// Hands four neighbouring results to the fused program.
fn finish(batch: u32, split: u32, row: u32, column: u32, values: vec4f) {
    if row >= p.rows || column >= p.columns { return; }
    let first = (batch * p.rows + row) * p.columns + column;
    {% if lanes == 4 %}
    let i = first;
    let product = values;
    {{ body }}
    {% else %}
    for (var lane = 0u; lane < min(4u, p.columns - column); lane++) {
        let i = first + lane;
        let product = values[lane];
        {{ body }}
    }
    {% endif %}
}

// A workgroup's share of the product.
struct Block { batch: u32, split: u32, row: u32, column: u32 }

fn block_of(group: u32) -> Block {
    let across = (p.columns + {{ tile.columns - 1 }}u) / {{ tile.columns }}u;
    let down = (p.rows + {{ tile.rows - 1 }}u) / {{ tile.rows }}u;
    let matrix = group / (across * down);
    let place = group % (across * down);
    // Blocks run in bands of eight rows, so that those in flight share operands in the cache.
    let band = place / (8u * across) * 8u;
    let height = min(8u, down - band);
    let in_band = place - band * across;
    let row = (band + in_band % height) * {{ tile.rows }}u;
    return Block(matrix % p.batches, matrix / p.batches, row, in_band / height * {{ tile.columns }}u);
}
