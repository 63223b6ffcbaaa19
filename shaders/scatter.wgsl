// Adds values at their indices without atomics, so that the sums have a fixed order.
//
// Each place of the result belongs to one thread, which reads all of its line's indices and takes
// its own. A long line takes several dispatches, and the first clears the result.
{% include "common.wgsl" %}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let id = group_index(group) * {{ threads }}u + thread;
    let line = id % p.lines;
    let owner = id / p.lines;
    if owner >= p.owners { return; }
    let source = line / p.inner * p.length * p.inner + line % p.inner;
    let result = line / p.inner * p.size * p.inner + line % p.inner;
    if p.start == 0u {
        for (var place = owner; place < p.size; place += p.owners) {
            {{ output }}_set_word(result + place * p.inner, 0u);
        }
    }
    for (var k = p.start; k < p.end; k++) {
        let i = source + k * p.inner;
        let place = {{ index }}_word({{ "k" if shared_index else "i" }});
        if (place & (p.owners - 1u)) == owner && place < p.size {
            let at = result + place * p.inner;
            let sum = bitcast<{{ type }}>({{ output }}_word(at)) + bitcast<{{ type }}>({{ values }}_word(i));
            {{ output }}_set_word(at, bitcast<u32>(sum));
        }
    }
}
