//! The kernels that nothing fuses into: scan, sort, scatter, Winograd's transforms and the user's own.

use minijinja::context;
use wgrad_core::backend::CustomKernel;
use wgrad_core::plan::{Id, Opaque, Rows, TILE_STEP, TileRole, TileTransform};

use super::{GROUPS_PER_UNIT, Hardware, Lowered, Placement};
use crate::program::type_name;
use crate::shader::{Access, Dispatch, Shader, THREADS};

/// The runs that the first pass of a sort orders by counting.
const FIRST_RUN: usize = 64;
/// The most iterations of each loop of a scatter, which keeps dispatches short.
const SCATTER_ITERATIONS: usize = 16384;

pub(super) fn lower(
    work: &Opaque,
    inputs: &[Id],
    output: Id,
    placement: &Placement,
    hardware: &Hardware,
) -> Lowered {
    let inputs: Vec<_> = inputs.iter().map(|&input| placement.slot(input)).collect();
    let kind = type_name(placement.kind(output));
    let output = placement.slot(output);
    match *work {
        Opaque::Scan(rows) => {
            let mut shader = over(rows, hardware);
            let holes = context! {
                input => shader.buffer(inputs[0], Access::Read),
                output => shader.buffer(output, Access::Write),
                type => kind,
                threads => THREADS,
            };
            shader.finish("scan.wgsl", holes, rows.count().div_ceil(THREADS)).into()
        }
        Opaque::Sort(rows) => sort(rows, inputs[0], [output, placement.scratch], hardware),
        Opaque::Scatter { rows, size, shared_index } => {
            let wanted_threads = GROUPS_PER_UNIT * hardware.units * THREADS;
            let filling = (wanted_threads / rows.count()).min(size).min(rows.length);
            let owners = filling.max(size.div_ceil(SCATTER_ITERATIONS)).next_power_of_two();
            let pass = |start: usize| {
                let mut shader = over(rows, hardware);
                let end = rows.length.min(start + SCATTER_ITERATIONS);
                shader.params([("size", size), ("owners", owners), ("start", start), ("end", end)]);
                let holes = context! {
                    index => shader.buffer(inputs[0], Access::Read),
                    values => shader.buffer(inputs[1], Access::Read),
                    output => shader.buffer(output, Access::Write),
                    type => kind,
                    threads => THREADS,
                    shared_index,
                };
                shader.finish("scatter.wgsl", holes, (owners * rows.count()).div_ceil(THREADS))
            };
            Lowered {
                dispatches: (0..rows.length).step_by(SCATTER_ITERATIONS).map(pass).collect(),
                scratch_bytes: 0,
            }
        }
        Opaque::Tiles(transform) => winograd(transform, inputs[0], output, hardware).into(),
        Opaque::Custom(ref kernel) => custom(kernel, &inputs, output, hardware).into(),
    }
}

fn over(rows: Rows, hardware: &Hardware) -> Shader {
    let mut shader = Shader::new(1, hardware);
    shader.params([("rows", rows.count()), ("length", rows.length), ("inner", rows.inner)]);
    shader
}

/// The passes alternate between the two `buffers`, and the last writes the first of them.
fn sort(rows: Rows, keys: usize, buffers: [usize; 2], hardware: &Hardware) -> Lowered {
    let count = rows.outer * rows.length;
    let merges = rows.length.div_ceil(FIRST_RUN).next_power_of_two().ilog2() as usize;
    let pass = |pass: usize| {
        let mut shader = Shader::new(1, hardware);
        let width = FIRST_RUN << pass.saturating_sub(1);
        shader.params([("count", count), ("length", rows.length), ("width", width)]);
        let keys = shader.buffer(keys, Access::Read);
        let input =
            (pass > 0).then(|| shader.buffer(buffers[(merges - pass + 1) % 2], Access::Read));
        let output = shader.buffer(buffers[(merges - pass) % 2], Access::Write);
        let holes = context! { keys, input, output, threads => THREADS };
        shader.finish("sort.wgsl", holes, count.div_ceil(THREADS))
    };
    Lowered {
        dispatches: (0..=merges).map(pass).collect(),
        scratch_bytes: if merges > 0 { 4 * count } else { 0 },
    }
}

fn winograd(
    transform: TileTransform,
    input: usize,
    output: usize,
    hardware: &Hardware,
) -> Dispatch {
    let TileTransform { role, to_tiles, size, channels, padding, tiles, .. } = transform;
    let rows = role.matrix();
    let matrix = if to_tiles {
        rows.map(Vec::from).to_vec()
    } else {
        (0..rows[0].len()).map(|i| rows.map(|row| row[i]).to_vec()).collect()
    };
    let mut shader = Shader::new(1, hardware);
    shader.params([("plane", transform.plane())]);
    // A filter is one tile of a fixed size, and an image may have any.
    let mut pass = |size: usize| match role {
        TileRole::Filter => format!("{size}u"),
        _ => shader.sizes.unshared(size as u32),
    };
    let [height, width] = size.map(&mut pass);
    let [tiles_down, tiles_across] = tiles.map(&mut pass);
    let holes = context! {
        input => shader.buffer(input, Access::Read),
        output => shader.buffer(output, Access::Write),
        tile_row => shader.sizes.unshared_quotient("number", tiles[1]),
        image => shader.sizes.unshared_quotient("number", tiles[0] * tiles[1]),
        padding => padding.to_vec(),
        step => TILE_STEP,
        threads => THREADS,
        height, width, tiles_down, tiles_across, matrix, to_tiles, channels,
    };
    shader.finish("winograd.wgsl", holes, transform.plane().div_ceil(THREADS))
}

fn custom(kernel: &CustomKernel, inputs: &[usize], output: usize, hardware: &Hardware) -> Dispatch {
    let mut shader = Shader::new(1, hardware);
    for &input in inputs {
        shader.bind_again(input);
    }
    shader.buffer(output, Access::Write);
    let count: usize = kernel.shapes[inputs.len()].iter().product();
    shader.params([("count", count)]);
    let shapes: Vec<_> = kernel.shapes.iter().map(|shape| shape.to_vec()).collect();
    let holes = context! { source => kernel.wgsl(), shapes, threads => THREADS };
    let mut dispatch = shader.finish("custom.wgsl", holes, count.div_ceil(THREADS));
    dispatch.source.from_user = Some(kernel.name().to_owned());
    dispatch
}
