// Runs the fused program on {{ epilogue_rows }} row(s) of four results. With split-K, that program only stores
// partial sums. Returns what these rows add to a fused sum down the columns, if there is one.
fn epilogue(block: Block, row_in_block: u32, column_in_block: u32, sums: array<vec4f, {{ epilogue_rows }}>) -> vec4f {
    {# The program has a copy for each row, or if it takes scalars, for each column. #}
    {% for n in range(epilogue_rows * 4 // lanes) %}
    let row{{ n }} = block.row + row_in_block + {{ n if lanes == 4 else 0 }}u;
    let column{{ n }} = block.column + column_in_block + {{ 0 if lanes == 4 else n }}u;
    let live{{ n }} = row{{ n }} < p.rows && column{{ n }} < p.columns;
    {% if loop.first %}
    if !live0 { return vec4f(); }
    {% endif %}
    let i{{ n }} = (block.batch * p.rows + min(row{{ n }}, p.rows - 1u)) * p.columns + min(column{{ n }}, p.columns - 1u);
    let product_{{ n }} = sums{{ "" if lanes == 4 else "[0]" }}[{{ n }}];
    {% endfor %}
    {{ body }}
    var column_sums = vec4f();
    {% for result in summed_results %}
    column_sums += select(vec4f(), {{ result }}, live{{ loop.index0 }});
    {% endfor %}
    return column_sums;
}
