// A product without workgroup memory, for shallow ones such as a first convolution's few channels.
// Each thread computes four neighbouring results.
{% include "common.wgsl" %}
{% include "operands.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(group) * {{ threads }}u + thread;
    let quads = (p.columns + 3u) / 4u;
    let block = block_at(index / quads / p.rows, index / quads % p.rows, index % quads * 4u);
    if block.start >= p.depth { return; }
    var sums = vec4f();
    for (var k = block.start; k < block.end; k++) {
        let right = vec4({% for lane in range(4) %}right_element(block, {{ lane }}u, k), {% endfor %});
        sums = fma(vec4(left_element(block, 0u, k)), right, sums);
    }
    finish(block, 0u, 0u, sums);
}
