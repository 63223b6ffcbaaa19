// A fused elementwise program.
{% include "common.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let i = (group_index(group) * {{ threads }}u + thread) * {{ lanes }}u;
    if i >= p.count { return; }
    {{ body }}
}
