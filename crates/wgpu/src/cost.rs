//! A model of a product's time, which picks its variant where `wgrad tune` has not measured.
//!
//! Times are in cycles of one compute unit. All the constants but the last two are one fit to the
//! times that `wgrad tune` measured on an H100.

use wgrad_core::plan::Product;

use crate::choice::Choice;
use crate::kernels::Hardware;
use crate::kernels::operand::Reading;
use crate::tiles::Tile;

const LAUNCH: f64 = 2800.0;
/// The second dispatch of split-K, which cannot start until the first has drained.
const SECOND_LAUNCH: f64 = 7500.0;
/// Storing one partial sum of split-K, and loading it again.
const PARTIAL_SUM: f64 = 0.48;

/// One multiply-add, in registers and in a cooperative matrix.
const MULTIPLY_ADD: f64 = 0.0056;
const MATRIX_MULTIPLY_ADD: f64 = 0.0006;
/// Loading one factor from workgroup memory, likewise.
const SHARED_LOAD: f64 = 0.0024;
const MATRIX_SHARED_LOAD: f64 = 0.0012;
/// Bringing one element of an operand to workgroup memory: as a scalar, in a vector along the
/// depth, and in a vector across it.
const SCALAR_LOAD: f64 = 0.256;
const INNER_VECTOR_LOAD: f64 = 0.21;
const OUTER_VECTOR_LOAD: f64 = 0.064;
/// One step of the depth, for a workgroup of the direct kernel.
const DIRECT_STEP: f64 = 130.0;

/// What an iteration of the main loop waits for memory, and the share of its work that adds to that.
const LATENCY: f64 = 443.0;
const SERIAL_SHARE: f64 = 0.07;
/// The epilogue, for each sum of each slice, and what a result costs besides if stores are scalar.
const EPILOGUE: f64 = 0.11;
const SCALAR_STORE: f64 = 0.28;

/// The registers of an NVIDIA compute unit, and about how many a thread needs besides its sums.
const UNIT_REGISTERS: usize = 65536;
const SPARE_REGISTERS: usize = 80;

pub(crate) fn cycles(choice: Choice, product: &Product, hardware: &Hardware) -> f64 {
    let [batches, rows, columns, depth] = product.sizes();
    let tile = choice.tile;
    let iterations = depth.div_ceil(choice.splits).div_ceil(tile.depth);
    let splits = depth.div_ceil(iterations * tile.depth);
    let results = tile.rows * tile.columns;

    let iteration = tile.depth as f64 * step_cycles(tile, product);
    let store = if columns.is_multiple_of(4) { 0.0 } else { SCALAR_STORE };
    let epilogue = results as f64 * (EPILOGUE * tile.slices as f64 + store);
    // Workgroups that fit a unit's registers together run as a wave, and hide each other's latency.
    let wave = |groups: usize| {
        let busy = groups as f64 * iteration;
        let waiting = LATENCY + SERIAL_SHARE * iteration;
        iterations as f64 * busy.hypot(waiting) + groups as f64 * epilogue
    };
    let registers = results * tile.slices + SPARE_REGISTERS * tile.threads(hardware);
    let resident = (UNIT_REGISTERS / registers).max(1);
    let groups = (splits * tile.blocks(product)).div_ceil(hardware.units);
    let last_wave = if groups.is_multiple_of(resident) { 0.0 } else { wave(groups % resident) };
    let first_dispatch = LAUNCH + (groups / resident) as f64 * wave(resident) + last_wave;
    if splits == 1 {
        return first_dispatch;
    }
    let partial_sums = (splits * batches * rows * columns) as f64;
    first_dispatch + SECOND_LAUNCH + PARTIAL_SUM * partial_sums / hardware.units as f64
}

/// A workgroup's work for one step of the depth.
fn step_cycles(tile: Tile, product: &Product) -> f64 {
    if tile == Tile::DIRECT {
        return DIRECT_STEP;
    }
    let shared_loads = 1.0 / tile.thread_rows as f64 + 1.0 / tile.thread_columns as f64;
    let per_result = if tile.cooperative {
        MATRIX_MULTIPLY_ADD + MATRIX_SHARED_LOAD * shared_loads
    } else {
        MULTIPLY_ADD + SHARED_LOAD * shared_loads
    };
    let [left, right] = Reading::of_both(product).map(|reading| match reading {
        Reading { aligned: false, .. } => SCALAR_LOAD,
        Reading { along_inner: true, .. } => INNER_VECTOR_LOAD,
        _ => OUTER_VECTOR_LOAD,
    });
    (tile.rows * tile.columns) as f64 * per_result
        + left * tile.rows as f64
        + right * tile.columns as f64
}
