// Counts the pass that it ends.
@group(0) @binding(0) var<storage, read_write> passes_ended: u32;

@compute @workgroup_size(1)
fn main() { passes_ended += 1u; }
