// Reduces the middle axis of an [outer, length, inner] array, between two fused programs.
//
// A row is the elements that give one result, and a segment of the workgroup strides along each. A
// long row is cut into chunks, whose results a second dispatch of this kernel reduces in turn.
{% include "common.wgsl" %}
{% include "fold.wgsl" %}

// A vector holds either neighbours in one row, or one element of neighbouring rows.
const ELEMENTS_PER_STEP = {{ lanes if lanes_share_row else 1 }}u;
const ROWS_PER_SEGMENT = {{ 1 if lanes_share_row else lanes }}u;

@compute @workgroup_size({{ segment.threads }})
fn main(ids: Thread) {
    let thread = thread_index(ids);
    let group = group_index(ids.group);
    let chunk = group / p.row_groups;
    if chunk * p.chunk_length >= p.length { return; }
    let member = member_of(thread);
    let row = (group % p.row_groups * segments_in_group() + segment_of(thread)) * ROWS_PER_SEGMENT;

    {% for fold in folds %}
    var sum{{ loop.index0 }} = {{ fold.identity }};
    {% endfor %}
    if row < p.rows {
        let first = row + {{ outer }} * (p.length - 1u) * {{ inner }};
        let end = min(p.length, (chunk + 1u) * p.chunk_length);
        for (var k = chunk * p.chunk_length + member * ELEMENTS_PER_STEP; k < end; k += segment_size() * ELEMENTS_PER_STEP) {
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
    if row < p.rows && member == 0u {
        {{ row_body }}
    }
}
