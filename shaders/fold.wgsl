// Combines one value from each thread that shares a line. All of them get the result, in an order
// that depends on the shape of the workgroup alone.

{% if team.rounds %}
var<workgroup> exchange: array<U, {{ team.threads }}>;
{% endif %}

{% for fold in folds %}
fn combine{{ loop.index0 }}(a: {{ fold.type }}, b: {{ fold.type }}) -> {{ fold.type }} { return {{ fold.combine }}; }

fn fold{{ loop.index0 }}(own: {{ fold.type }}, thread: u32) -> {{ fold.type }} {
    {% set combine = "combine" ~ loop.index0 %}
    var total = own;
    {% if lanes_share_line %}
    total = {{ combine }}(total, total.yxwz);
    total = {{ combine }}(total, total.zwxy);
    {% endif %}
    {% for mask in team.shuffles %}
    total = {{ combine }}(total, subgroupShuffleXor(total, {{ mask }}u));
    {% endfor %}
    {% for round in team.rounds %}
    {
        exchange[thread] = bitcast<U>(total);
        workgroupBarrier();
        let first = thread & ~{{ (round.partners - 1) * round.stride }}u;
        total = bitcast<{{ fold.type }}>(exchange[first]);
        {% for partner in range(1, round.partners) %}
        total = {{ combine }}(total, bitcast<{{ fold.type }}>(exchange[first + {{ partner * round.stride }}u]));
        {% endfor %}
        workgroupBarrier();
    }
    {% endfor %}
    return total;
}
{% endfor %}

// Shuffles pair lanes, so threads that use them are numbered by lane.
struct Thread {
    @builtin(workgroup_id) group: vec3u,
    {% if team.shuffles %}
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_size) subgroup_size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    {% else %}
    @builtin(local_invocation_index) index: u32,
    {% endif %}
}

fn thread_index(ids: Thread) -> u32 {
    return {% if team.shuffles %}ids.subgroup * ids.subgroup_size + ids.lane{% else %}ids.index{% endif %};
}
