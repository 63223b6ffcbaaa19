// Reduces rows and maps them again, any number of times, as softmax and the norms do.
//
// A team of threads keeps its row in registers: each holds {{ parts }} part(s), and the program is
// written out once for each. Spare threads repeat a real element, and store nothing.
{% include "common.wgsl" %}
{% include "fold.wgsl" %}

@compute @workgroup_size({{ team.threads }})
fn main(ids: Thread) {
    let thread = thread_index(ids);
    let first_row = group_index(ids.group) * {{ team.threads // team.size }}u;
    if first_row >= p.lines { return; }
    let member = thread % {{ team.size }}u;
    let row = first_row + thread / {{ team.size }}u;
    let line = min(row, p.lines - 1u);
    let leads = row < p.lines && member == 0u;
    {% for part in range(parts) %}
    let column{{ part }} = (member + {{ part * team.size }}u) * {{ lanes }}u;
    let live{{ part }} = row < p.lines && column{{ part }} < {{ length }}u;
    let i{{ part }} = line * {{ length }}u + min(column{{ part }}, {{ length - lanes }}u);
    {% endfor %}
    {{ body }}
}
