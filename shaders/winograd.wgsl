// One of the transforms of Winograd's convolution. A thread takes one channel of one tile, and
// applies the matrix down its columns and then along its rows.
{% include "common.wgsl" %}

{% set ins, outs = matrix[0] | length, matrix | length %}
{% macro pixel(i, j) %}((image * {{ size[0] }}u + y + {{ i }}u) * {{ size[1] }}u + x + {{ j }}u) * {{ channels }}u + channel{% endmacro %}
{% macro inside(i, j) %}y + {{ i }}u < {{ size[0] }}u && x + {{ j }}u < {{ size[1] }}u{% endmacro %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(group) * {{ threads }}u + thread;
    if index >= p.plane { return; }
    let channel = index % {{ channels }}u;
    let tile = index / {{ channels }}u;
    let image = tile / {{ tiles[0] * tiles[1] }}u;
    // Coordinates before the image wrap, and so lie past its end.
    let y = tile / {{ tiles[1] }}u % {{ tiles[0] }}u * {{ step }}u - bitcast<u32>({{ padding[0] }}i);
    let x = tile % {{ tiles[1] }}u * {{ step }}u - bitcast<u32>({{ padding[1] }}i);

    {% for i in range(ins) %}{% for j in range(ins) %}
    var given{{ i }}{{ j }} = 0.0;
    {% if to_tiles %}
    if {{ inside(i, j) }} { given{{ i }}{{ j }} = bitcast<f32>({{ input }}_word({{ pixel(i, j) }})); }
    {% else %}
    given{{ i }}{{ j }} = bitcast<f32>({{ input }}_word({{ i * ins + j }}u * p.plane + index));
    {% endif %}
    {% endfor %}{% endfor %}

    {% for a in range(outs) %}
    {% for j in range(ins) %}
    let half{{ a }}{{ j }} = 0.0{% for i in range(ins) if matrix[a][i] %} + {{ matrix[a][i] }} * given{{ i }}{{ j }}{% endfor %};
    {% endfor %}
    {% for b in range(outs) %}
    let made{{ a }}{{ b }} = bitcast<u32>(0.0{% for j in range(ins) if matrix[b][j] %} + {{ matrix[b][j] }} * half{{ a }}{{ j }}{% endfor %});
    {% if to_tiles %}
    {{ output }}_set_word({{ a * outs + b }}u * p.plane + index, made{{ a }}{{ b }});
    {% else %}
    if {{ inside(a, b) }} { {{ output }}_set_word({{ pixel(a, b) }}, made{{ a }}{{ b }}); }
    {% endif %}
    {% endfor %}
    {% endfor %}
}
