// Folds the lines of an [outer, length, inner] array, between two fused programs.
//
// A team of threads strides along each line. A long line is cut into chunks, whose results a
// second dispatch of this kernel folds in turn.
{% include "common.wgsl" %}
{% include "fold.wgsl" %}

@compute @workgroup_size({{ team.threads }})
fn main(ids: Thread) {
    let thread = thread_index(ids);
    let group = group_index(ids.group);
    let chunk = group / p.line_groups;
    if chunk * p.chunk_length >= p.length { return; }
    let member = thread / {{ team.stride }}u % {{ team.size }}u;
    let team = {% if team.stride == 1 %}thread / {{ team.size }}u{% else %}thread % {{ team.stride }}u{% endif %};
    let line = (group % p.line_groups * {{ team.threads // team.size }}u + team) * {{ 1 if lanes_share_line else lanes }}u;

    {% for fold in folds %}
    var sum{{ loop.index0 }} = {{ fold.identity }};
    {% endfor %}
    if line < p.lines {
        {% set step = lanes if lanes_share_line else 1 %}
        let first = line / {{ inner }} * p.length * {{ inner }} + line % {{ inner }};
        let end = min(p.length, (chunk + 1u) * p.chunk_length);
        for (var k = chunk * p.chunk_length + member * {{ step }}u; k < end; k += {{ team.size * step }}u) {
            let i = first + k * {{ inner }};
            {{ element_body }}
            {% for fold in folds %}
            sum{{ loop.index0 }} = combine{{ loop.index0 }}(sum{{ loop.index0 }}, {{ fold.term }});
            {% endfor %}
        }
    }
    {% for fold in folds %}
    let total{{ loop.index0 }} = fold{{ loop.index0 }}(sum{{ loop.index0 }}, thread);
    {% endfor %}
    if line < p.lines && member == 0u {
        {{ line_body }}
    }
}
