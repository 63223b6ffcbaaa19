// What every kernel starts with: its lane types, parameters, buffers and fault record.

// A fused program works on {{ lanes }} neighbouring element(s) at a time. Booleans are 0 or 1.
{% if lanes == 4 %}
alias F = vec4f;
alias I = vec4i;
alias U = vec4u;
alias Mask = vec4<bool>;
{% else %}
alias F = f32;
alias I = i32;
alias U = u32;
alias Mask = bool;
{% endif %}

// Sizes, and the user's scalar arguments. `zero` hides constants from the compiler, which would
// refuse an infinity. It is always added: after an `|`, FXC folds `%` wrongly.
struct Params {
    zero: u32,
    {% for name in params %}
    {{ name }}: u32,
    {% endfor %}
    {% for n in range(immediate_sizes) %}
    size{{ n }}: u32,
    {% endfor %}
}
var<immediate> p: Params;
{% for n in range(immediate_sizes) %}
fn size{{ n }}() -> u32 { return p.size{{ n }}; }
{% endfor %}
{% if uniform_sizes %}

// The sizes that did not fit there.
@group(0) @binding({{ buffers | length + (0 if fault == "None" else 1) }})
var<uniform> more_sizes: array<vec4u, {{ (uniform_sizes + 3) // 4 }}>;
{% for n in range(uniform_sizes) %}
fn size{{ immediate_sizes + n }}() -> u32 { return more_sizes[{{ n // 4 }}][{{ n % 4 }}]; }
{% endfor %}
{% endif %}

// Buffers hold raw bits, and are addressed by element.
{% for buffer in buffers %}
{% set b = "b" ~ loop.index0 %}
@group(0) @binding({{ loop.index0 }})
var<storage, {{ "read_write" if buffer.written else "read" }}> {{ b }}: array<{{ "vec4u" if buffer.vectors else "u32" }}>;
{% if buffer.vectors %}
fn {{ b }}_length() -> u32 { return arrayLength(&{{ b }}) * 4u; }
fn {{ b }}_load(i: u32) -> u32 { return {{ b }}[i / 4u][i % 4u]; }
fn {{ b }}_load4(i: u32) -> vec4u { return {{ b }}[i / 4u]; }
{% else %}
fn {{ b }}_length() -> u32 { return arrayLength(&{{ b }}); }
fn {{ b }}_load(i: u32) -> u32 { return {{ b }}[i]; }
fn {{ b }}_load4(i: u32) -> vec4u { return vec4({{ b }}[i], {{ b }}[i + 1u], {{ b }}[i + 2u], {{ b }}[i + 3u]); }
{% endif %}
fn {{ b }}_load_byte(i: u32) -> u32 { return ({{ b }}_load(i / 4u) >> (i % 4u * 8u)) & 255u; }
fn {{ b }}_gather(i: vec4u) -> vec4u { return vec4({{ b }}_load(i.x), {{ b }}_load(i.y), {{ b }}_load(i.z), {{ b }}_load(i.w)); }
fn {{ b }}_gather_byte(i: vec4u) -> vec4u { return vec4({{ b }}_load_byte(i.x), {{ b }}_load_byte(i.y), {{ b }}_load_byte(i.z), {{ b }}_load_byte(i.w)); }
{% if buffer.written and buffer.vectors %}
fn {{ b }}_store4(i: u32, v: vec4u) { {{ b }}[i / 4u] = v; }
{% elif buffer.written %}
fn {{ b }}_store(i: u32, v: u32) { {{ b }}[i] = v; }
fn {{ b }}_store4(i: u32, v: vec4u) { {{ b }}[i] = v.x; {{ b }}[i + 1u] = v.y; {{ b }}[i + 2u] = v.z; {{ b }}[i + 3u] = v.w; }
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

{% include "divide.wgsl" %}
{% include "math.wgsl" %}
{% include "exact.wgsl" %}
