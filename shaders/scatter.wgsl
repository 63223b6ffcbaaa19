// Adds values at their indices without atomics, so that the sums have a fixed order.
//
// Each place of the result belongs to one thread, which reads all of its row's indices and takes
// its own. A long row takes several dispatches, and the first clears the result.
{% include "common.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let id = group_index(group) * {{ threads }}u + thread;
    let row = id % p.rows;
    let owner = id / p.rows;
    if owner >= p.owners { return; }
    let source = row / p.inner * p.length * p.inner + row % p.inner;
    let result = row / p.inner * p.size * p.inner + row % p.inner;
    if p.start == 0u {
        for (var place = owner; place < p.size; place += p.owners) {
            {{ output }}_store(result + place * p.inner, 0u);
        }
    }
    for (var k = p.start; k < p.end; k++) {
        let i = source + k * p.inner;
        let place = {{ index }}_load({{ "k" if shared_index else "i" }});
        if (place & (p.owners - 1u)) == owner && place < p.size {
            let at = result + place * p.inner;
            let sum = bitcast<{{ type }}>({{ output }}_load(at)) + bitcast<{{ type }}>({{ values }}_load(i));
            {{ output }}_store(at, bitcast<u32>(sum));
        }
    }
}
