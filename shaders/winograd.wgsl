// One of the transforms of Winograd's convolution. A thread takes one channel of one tile, and
// applies the matrix down its columns and then along its rows.
{% include "common.wgsl" %}

{% set inputs = matrix[0] | length %}
{% set outputs = matrix | length %}
const CHANNELS = {{ channels }}u;

// Coordinates before the image wrap, and so lie past its end.
struct Tile { index: u32, y: u32, x: u32, corner: u32 }

fn is_inside(tile: Tile, i: u32, j: u32) -> bool { return tile.y + i < {{ height }} && tile.x + j < {{ width }}; }
fn pixel(tile: Tile, i: u32, j: u32) -> u32 { return tile.corner + i * ({{ width }} * CHANNELS) + j * CHANNELS; }

{% if to_tiles %}
fn load(tile: Tile, i: u32, j: u32) -> f32 {
    var value = 0.0;
    if is_inside(tile, i, j) { value = bitcast<f32>({{ input }}_load(pixel(tile, i, j))); }
    return value;
}

fn store(tile: Tile, i: u32, j: u32, value: f32) {
    {{ output }}_store((i * {{ outputs }}u + j) * p.plane + tile.index, bitcast<u32>(value));
}
{% else %}
fn load(tile: Tile, i: u32, j: u32) -> f32 {
    return bitcast<f32>({{ input }}_load((i * {{ inputs }}u + j) * p.plane + tile.index));
}

fn store(tile: Tile, i: u32, j: u32, value: f32) {
    if is_inside(tile, i, j) { {{ output }}_store(pixel(tile, i, j), bitcast<u32>(value)); }
}
{% endif %}

{# The zeros of the matrix are left out. #}
{% macro down_column(weights, j) -%}
0.0{% for weight in weights %}{% if weight %} + {{ weight }} * given[{{ loop.index0 }}][{{ j }}]{% endif %}{% endfor %}
{%- endmacro %}
{% macro along_row(weights) -%}
0.0{% for weight in weights %}{% if weight %} + {{ weight }} * row[{{ loop.index0 }}]{% endif %}{% endfor %}
{%- endmacro %}
@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(group) * {{ threads }}u + thread;
    if index >= p.plane { return; }
    let number = index / CHANNELS;
    let tile_row = {{ tile_row }};
    let image = {{ image }};
    let y = (tile_row - image * {{ tiles_down }}) * {{ step }}u - bitcast<u32>({{ padding[0] }}i);
    let x = (number - tile_row * {{ tiles_across }}) * {{ step }}u - bitcast<u32>({{ padding[1] }}i);
    let tile = Tile(index, y, x, ((image * {{ height }} + y) * {{ width }} + x) * CHANNELS + index % CHANNELS);

    var given: array<array<f32, {{ inputs }}>, {{ inputs }}>;
    {% for i in range(inputs) %}
    {% for j in range(inputs) %}
    given[{{ i }}][{{ j }}] = load(tile, {{ i }}u, {{ j }}u);
    {% endfor %}
    {% endfor %}

    var row: array<f32, {{ inputs }}>;
    {% for i in range(outputs) %}
    {% for j in range(inputs) %}
    row[{{ j }}] = {{ down_column(matrix[i], j) }};
    {% endfor %}
    {% for j in range(outputs) %}
    store(tile, {{ i }}u, {{ j }}u, {{ along_row(matrix[j]) }});
    {% endfor %}
    {% endfor %}
}
