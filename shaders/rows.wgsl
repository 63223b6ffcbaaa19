// Reduces rows and maps them again, any number of times, as softmax and the norms do.
//
// A segment of the workgroup keeps a row in registers: each thread holds {{ parts }} part(s), and the
// program is written out once for each. Spare threads repeat a real element, and store nothing.
{% include "common.wgsl" %}
{% include "fold.wgsl" %}

@compute @workgroup_size({{ segment.threads }})
fn main(ids: Thread) {
    let thread = thread_index(ids);
    let first_row = group_index(ids.group) * segments_in_group();
    if first_row >= p.rows { return; }
    let member = member_of(thread);
    let has_row = first_row + segment_of(thread) < p.rows;
    let row = min(first_row + segment_of(thread), p.rows - 1u);
    let leads = has_row && member == 0u;
    {% for part in range(parts) %}
    let column{{ part }} = (member + {{ part }}u * segment_size()) * {{ lanes }}u;
    let live{{ part }} = has_row && column{{ part }} < p.length;
    let i{{ part }} = row * p.length + min(column{{ part }}, p.length - {{ lanes }}u);
    {% endfor %}
    {{ body }}
}
