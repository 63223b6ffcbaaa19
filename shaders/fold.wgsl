// Combines one value from each thread that shares a row. All of them get the result, in an order
// that depends on their number and spacing alone.
//
// Those threads are a segment of the workgroup. Both of its measures are powers of two, and
// run-time data, so every branch here is taken by the whole workgroup or by none of it.
fn segment_size() -> u32 { return {{ segment.size }}; }
fn segment_stride() -> u32 { return {{ segment.stride }}; }

var<workgroup> exchange: array<U, {{ segment.threads }}>;

{% macro add_partners(fold, combine, start, end) %}
    {% for partner in range(start, end) %}
    total = {{ combine }}(total, bitcast<{{ fold.type }}>(exchange[first + {{ partner }}u * reach]));
    {% endfor %}
{% endmacro %}

{% for fold in folds %}
{% set combine = "combine" ~ loop.index0 %}
fn {{ combine }}(a: {{ fold.type }}, b: {{ fold.type }}) -> {{ fold.type }} { return {{ fold.combine }}; }

fn fold{{ loop.index0 }}(own: {{ fold.type }}, thread: u32) -> {{ fold.type }} {
    var total = own;
    {% if lanes_share_row %}
    total = {{ combine }}(total, total.yxwz);
    total = {{ combine }}(total, total.zwxy);
    {% endif %}
    let span = segment_size() * segment_stride();
    {% for mask in segment.shuffles %}
    if segment_stride() <= {{ mask }}u && {{ mask }}u < span { total = {{ combine }}(total, subgroupShuffleXor(total, {{ mask }}u)); }
    {% endfor %}
    // Past the subgroup, a thread reads up to eight partners between two barriers.
    for (var reach = max(segment_stride(), {{ segment.subgroup_lanes }}u); reach < span; reach *= 8u) {
        exchange[thread] = bitcast<U>(total);
        workgroupBarrier();
        let first = thread & ~(min(span, 8u * reach) - reach);
        total = bitcast<{{ fold.type }}>(exchange[first]);
        {{ add_partners(fold, combine, 1, 2) }}
        if span > 2u * reach { {{ add_partners(fold, combine, 2, 4) }} }
        if span > 4u * reach { {{ add_partners(fold, combine, 4, 8) }} }
        workgroupBarrier();
    }
    return total;
}
{% endfor %}

// Shuffles pair lanes, so threads that use them are numbered by lane.
struct Thread {
    @builtin(workgroup_id) group: vec3u,
    {% if segment.shuffles %}
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    {% else %}
    @builtin(local_invocation_index) index: u32,
    {% endif %}
}

fn thread_index(ids: Thread) -> u32 {
    return {% if segment.shuffles %}ids.subgroup * ids.subgroup_size + ids.lane{% else %}ids.index{% endif %};
}

// Which of the workgroup's segments a thread is in, and its place there.
fn segment_of(thread: u32) -> u32 {
    return {% if segment.adjacent %}thread >> firstTrailingBit(segment_size()){% else %}thread & (segment_stride() - 1u){% endif %};
}
fn member_of(thread: u32) -> u32 {
    return {% if segment.adjacent %}thread & (segment_size() - 1u){% else %}thread >> firstTrailingBit(segment_stride()){% endif %};
}
fn segments_in_group() -> u32 { return {{ segment.threads }}u >> firstTrailingBit(segment_size()); }
