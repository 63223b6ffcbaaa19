{{ source }}

// The frame around a user's `element` function. It comes last, so that the compiler's line
// numbers are the user's.
struct WgradParams { zero: u32, count: u32 }
var<immediate> wgrad_params: WgradParams;

{% for shape in shapes %}
{% set name = "out" if loop.last else "in" ~ loop.index0 %}
@group(0) @binding({{ loop.index0 }}) var<storage, {{ "read_write" if loop.last else "read" }}> {{ name }}: array<f32>;
{# A kernel that asks for no shape has one shader for all of them. #}
{% if name ~ "_shape" in source %}
const {{ name }}_shape = array({% for extent in shape or [1] %}{{ extent }}u, {% endfor %});
{% endif %}
{% endfor %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let i = (group.x + group.y * {{ grid_width }}u) * {{ threads }}u + thread;
    if i < wgrad_params.count { out[i] = element(i); }
}
