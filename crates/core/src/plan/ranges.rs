//! Holds every address in a plan to its buffer, once. Kernels then run without bounds checks.
//!
//! An address that is computed at run time is clamped by the kernel itself.

use super::{Code, Id, Kernel, Opaque, Operand, Pattern, Plan, TILE_SIDE, Work};
use crate::error::{Result, failure};

/// The least and the greatest result of `pattern`, for any value of its run-time offsets.
fn range(pattern: &Pattern) -> [i64; 2] {
    let dims = pattern.dims.iter().chain(pattern.shifts.iter().map(|shift| &shift.dim));
    dims.fold([pattern.offset; 2], |[least, greatest], dim| {
        let reach = (dim.extent as i64 - 1) * dim.stride;
        [least + reach.min(0), greatest + reach.max(0)]
    })
}

/// The same for the elements of a product's operand that are not padding.
fn operand_range(operand: &Operand) -> [i64; 2] {
    let Some(patches) = &operand.patches else {
        let parts = [&operand.batch, &operand.outer, &operand.inner].map(range);
        return [0, 1].map(|end| parts.iter().map(|part| part[end]).sum());
    };
    let start = Pattern { dims: Default::default(), ..operand.batch.clone() };
    let [least, greatest] = range(&start.moved(patches.lead()));
    let elements = patches.images * patches.size[0] * patches.size[1] * patches.channels;
    [least, greatest + elements as i64 - 1]
}

/// The elements that an opaque kernel touches in each of its inputs, and then in its result.
fn opaque_counts(opaque: &Opaque) -> Vec<usize> {
    match *opaque {
        Opaque::Scan(rows) | Opaque::Sort(rows) => vec![rows.count() * rows.length; 2],
        Opaque::Scatter { rows, size, shared_index } => {
            let values = rows.count() * rows.length;
            vec![if shared_index { rows.length } else { values }, values, rows.count() * size]
        }
        Opaque::Tiles(transform) => {
            let [height, width] = transform.size;
            let pixels = transform.images * height * width * transform.channels;
            let tiles = TILE_SIDE * TILE_SIDE * transform.plane();
            if transform.to_tiles { vec![pixels, tiles] } else { vec![tiles, pixels] }
        }
        // A user's kernel keeps its bounds checks.
        Opaque::Custom(_) => Vec::new(),
    }
}

/// Each value that `kernel` touches, with the least and the greatest address.
fn accesses(kernel: &Kernel) -> Vec<(Id, [i64; 2])> {
    let first = |count: usize| [0, count as i64 - 1];
    if let Work::Opaque(opaque, inputs) = &kernel.work {
        let values = inputs.iter().copied().chain([kernel.stores[0].value]);
        return values.zip(opaque_counts(opaque).into_iter().map(first)).collect();
    }
    let mut accesses = Vec::new();
    if let Work::Product(product) = &kernel.work {
        accesses.extend([&product.left, &product.right].map(|x| (x.source, operand_range(x))));
    }
    for instruction in &kernel.program {
        if let Code::Load(source, pattern) = &instruction.code {
            let covers_kernel = pattern.count() == kernel.count(instruction.level);
            accesses
                .push((*source, if covers_kernel { range(pattern) } else { [i64::MIN, i64::MAX] }));
        }
    }
    for store in &kernel.stores {
        accesses.push((store.value, first(kernel.count(kernel.program[store.register].level))));
    }
    accesses
}

pub(super) fn verify(plan: &Plan) -> Result<()> {
    for kernel in &plan.kernels {
        for (id, [least, greatest]) in accesses(kernel) {
            let value = &plan.values[id];
            let slot = plan.slots.get(plan.slot_of[id]);
            let has_room = slot.is_some_and(|slot| slot.bytes >= value.bytes());
            if !has_room || least < 0 || greatest >= value.count as i64 {
                return Err(failure(format!(
                    "a fault in wgrad, which has run nothing: its kernel \"{}\" would reach from {least} to {greatest} in an array of {}",
                    kernel.work, value.count
                )));
            }
        }
    }
    Ok(())
}
