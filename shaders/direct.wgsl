// A product without workgroup memory, for shallow ones such as a first convolution's few channels.
// Each thread computes four neighbouring results.
{% include "common.wgsl" %}
{% include "operands.wgsl" %}
{% include "epilogue.wgsl" %}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let index = group_index(group) * THREADS + thread;
    let vectors = (p.columns + 3u) / 4u;
    let block = block_at(index / vectors / p.rows, index / vectors % p.rows, index % vectors * 4u);
    if block.start >= p.depth { return; }
    let row = left_origin(block, 0u, 1u);
    let columns = array(right_origin(block, 0u, 1u), right_origin(block, 1u, 1u), right_origin(block, 2u, 1u), right_origin(block, 3u, 1u));
    var sums = vec4f();
    for (var k = block.start; k < block.end; k++) {
        let right = vec4(
            right_element(block, columns[0], k),
            right_element(block, columns[1], k),
            right_element(block, columns[2], k),
            right_element(block, columns[3], k),
        );
        sums = fma(vec4(left_element(block, row, k)), right, sums);
    }
    epilogue(block, 0u, 0u, array(sums));
}
