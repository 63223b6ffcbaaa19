// One pass of a stable merge sort of positions. Each element finds its own place by counting.
//
// The first pass sorts runs of `width`; each later one merges pairs of sorted runs.
{% include "common.wgsl" %}

// Whether the element at `other` goes before the one at `own`.
fn precedes(row: u32, other: u32, own: u32) -> bool {
    let a = bitcast<i32>({{ keys }}_load(row + other));
    let b = bitcast<i32>({{ keys }}_load(row + own));
    return a < b || (a == b && other < own);
}

@compute @workgroup_size({{ threads }})
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let i = group_index(group) * {{ threads }}u + thread;
    if i >= p.count { return; }
    let place = i % p.length;
    let row = i - place;
    let run = place / p.width * p.width;
    {% if input %}
    let own = {{ input }}_load(i);
    let sibling = run ^ p.width;
    var low = sibling;
    var high = min(sibling + p.width, p.length);
    while low < high {
        let middle = low + (high - low) / 2u;
        if precedes(row, {{ input }}_load(row + middle), own) { low = middle + 1u; } else { high = middle; }
    }
    {{ output }}_store(row + min(run, sibling) + (place - run) + (low - sibling), own);
    {% else %}
    var rank = run;
    for (var other = run; other < min(run + p.width, p.length); other++) {
        rank += u32(precedes(row, other, place));
    }
    {{ output }}_store(row + rank, place);
    {% endif %}
}
