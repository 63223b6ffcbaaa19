// What every kernel starts with: its lane types, parameters, buffers and fault record.

// A fused program works on {{ lanes }} neighbouring element(s) at a time. Booleans are 0 or 1.
{% for name, element in [["F", "f32"], ["I", "i32"], ["U", "u32"]] %}
alias {{ name }} = {% if lanes == 4 %}vec4<{{ element }}>{% else %}{{ element }}{% endif %};
{% endfor %}
alias Mask = {% if lanes == 4 %}vec4<bool>{% else %}bool{% endif %};

// Sizes that change with the batch, and the user's scalars. `zero` hides constants from the
// compiler, which would refuse an infinity. It is always added: after an `|`, FXC folds `%` wrongly.
struct Params { zero: u32, {% for name in params %}{{ name }}: u32, {% endfor %}}
var<immediate> p: Params;

// Buffers hold raw words, and are addressed by element.
{% for buffer in buffers %}
{% set b = "b" ~ loop.index0 %}
@group(0) @binding({{ loop.index0 }})
var<storage, {{ "read_write" if buffer.written else "read" }}> {{ b }}: array<{{ "vec4u" if buffer.vectors else "u32" }}>;
{% if buffer.vectors %}
fn {{ b }}_words() -> u32 { return arrayLength(&{{ b }}) * 4u; }
fn {{ b }}_word(i: u32) -> u32 { return {{ b }}[i / 4u][i % 4u]; }
fn {{ b }}_four(i: u32) -> vec4u { return {{ b }}[i / 4u]; }
{% else %}
fn {{ b }}_words() -> u32 { return arrayLength(&{{ b }}); }
fn {{ b }}_word(i: u32) -> u32 { return {{ b }}[i]; }
fn {{ b }}_four(i: u32) -> vec4u { return vec4({{ b }}[i], {{ b }}[i + 1u], {{ b }}[i + 2u], {{ b }}[i + 3u]); }
{% endif %}
fn {{ b }}_byte(i: u32) -> u32 { return ({{ b }}_word(i / 4u) >> (i % 4u * 8u)) & 255u; }
{% for unit in ["word", "byte"] %}
fn {{ b }}_{{ unit }}s_at(i: vec4u) -> vec4u {
    return vec4({% for lane in "xyzw" %}{{ b }}_{{ unit }}(i.{{ lane }}), {% endfor %});
}
{% endfor %}
{% if buffer.written and buffer.vectors %}
fn {{ b }}_set_four(i: u32, v: vec4u) { {{ b }}[i / 4u] = v; }
{% elif buffer.written %}
fn {{ b }}_set_word(i: u32, v: u32) { {{ b }}[i] = v; }
fn {{ b }}_set_four(i: u32, v: vec4u) { {% for lane in "xyzw" %}{{ b }}[i + {{ loop.index0 }}u] = v.{{ lane }}; {% endfor %}}
{% endif %}
{% endfor %}

{% if fault == "Raised" %}
struct Fault { claims: atomic<u32>, site: u32, value: u32 }
struct Faults { raised: atomic<u32>, slots: array<Fault> }
@group(0) @binding({{ buffers | length }}) var<storage, read_write> faults: Faults;

fn faulted() -> bool { return atomicLoad(&faults.raised) != 0u; }

// The first thread to meet an invalid value records it in its site's slot.
fn trap(site: u32, invalid: Mask, value: U) {
    let slot = site % {{ fault_slots }}u;
    if any(invalid) && atomicOr(&faults.slots[slot].claims, 1u) == 0u {
        atomicStore(&faults.raised, 1u);
        faults.slots[slot].site = site;
        {% if lanes == 4 %}
        faults.slots[slot].value = select(select(select(value.w, value.z, invalid.z), value.y, invalid.y), value.x, invalid.x);
        {% else %}
        faults.slots[slot].value = value;
        {% endif %}
    }
}
{% elif fault == "Read" %}
@group(0) @binding({{ buffers | length }}) var<storage, read> fault_raised: u32;

fn faulted() -> bool { return fault_raised != 0u; }
{% endif %}

// One axis of a dispatch holds too few workgroups, so long ones are folded into two.
fn group_index(id: vec3u) -> u32 { return id.x + id.y * {{ grid_width }}u; }

{% include "math.wgsl" %}
{% include "exact.wgsl" %}
