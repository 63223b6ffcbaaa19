// Running sums. Rows are short, since longer ones arrive cut into blocks, so each has one thread.
{% include "common.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group_index(group) * {{ threads }}u + thread;
    if row >= p.rows { return; }
    let first = row / p.inner * p.length * p.inner + row % p.inner;
    var sum = {{ type }}();
    for (var k = 0u; k < p.length; k++) {
        let i = first + k * p.inner;
        sum += bitcast<{{ type }}>({{ input }}_load(i));
        {{ output }}_store(i, bitcast<u32>(sum));
    }
}
