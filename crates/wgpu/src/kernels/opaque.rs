//! The kernels that nothing fuses into: scan, sort, scatter, Winograd's transforms and the user's own.

use minijinja::context;
use wgrad_core::backend::CustomKernel;
use wgrad_core::plan::{Id, Lines, Opaque, TILE_STEP, TileTransform};

use super::{Hardware, Lowered, Placement};
use crate::program::type_name;
use crate::shader::{Access, Dispatch, Shader, THREADS};

/// The runs that the first pass of a sort orders by counting.
const FIRST_RUN: usize = 64;
/// The most turns of each loop of a scatter, which keeps dispatches short.
const SCATTER_TURNS: usize = 16384;

pub(super) fn lower(
    work: &Opaque,
    inputs: &[Id],
    output: Id,
    placement: &Placement,
    hardware: &Hardware,
) -> Lowered {
    let slots: Vec<_> = inputs.iter().map(|&input| placement.slot(input)).collect();
    let (kind, output) = (type_name(placement.kind(output)), placement.slot(output));
    match *work {
        Opaque::Scan(lines) => {
            let mut shader = over(lines);
            let (input, output) =
                (shader.buffer(slots[0], Access::Read), shader.buffer(output, Access::Write));
            shader
                .finish(
                    "scan.wgsl",
                    context! { input, output, type => kind, threads => THREADS },
                    lines.count().div_ceil(THREADS),
                )
                .into()
        }
        Opaque::Sort(rows) => sort(rows, slots[0], [output, placement.scratch]),
        Opaque::Scatter { lines, size, shared_index } => {
            let filling =
                (4 * hardware.units * THREADS / lines.count()).min(size).min(lines.length);
            let owners = filling.max(size.div_ceil(SCATTER_TURNS)).next_power_of_two();
            let pass = |start: usize| {
                let mut shader = over(lines);
                shader.sizes([
                    ("size", size),
                    ("owners", owners),
                    ("start", start),
                    ("end", lines.length.min(start + SCATTER_TURNS)),
                ]);
                let [index, values] = [0, 1].map(|input| shader.buffer(slots[input], Access::Read));
                let holes = context! { index, values, output => shader.buffer(output, Access::Write), shared_index, type => kind, threads => THREADS };
                shader.finish("scatter.wgsl", holes, (owners * lines.count()).div_ceil(THREADS))
            };
            Lowered {
                dispatches: (0..lines.length).step_by(SCATTER_TURNS).map(pass).collect(),
                scratch_bytes: 0,
            }
        }
        Opaque::Tiles(transform) => tiles(transform, slots[0], output).into(),
        Opaque::Custom(ref kernel) => custom(kernel, &slots, output).into(),
    }
}

fn over(lines: Lines) -> Shader {
    let mut shader = Shader::new(1);
    shader.sizes([("lines", lines.count()), ("length", lines.length), ("inner", lines.inner)]);
    shader
}

/// The passes take turns with the two `buffers`, and the last writes the first of them.
fn sort(rows: Lines, keys: usize, buffers: [usize; 2]) -> Lowered {
    let (count, merges) = (
        rows.outer * rows.length,
        rows.length.div_ceil(FIRST_RUN).next_power_of_two().ilog2() as usize,
    );
    let pass = |pass: usize| {
        let mut shader = Shader::new(1);
        shader.sizes([
            ("count", count),
            ("length", rows.length),
            ("width", FIRST_RUN << pass.saturating_sub(1)),
        ]);
        let keys = shader.buffer(keys, Access::Read);
        let input =
            (pass > 0).then(|| shader.buffer(buffers[(merges - pass + 1) % 2], Access::Read));
        let output = shader.buffer(buffers[(merges - pass) % 2], Access::Write);
        shader.finish(
            "sort.wgsl",
            context! { keys, input, output, threads => THREADS },
            count.div_ceil(THREADS),
        )
    };
    Lowered {
        dispatches: (0..=merges).map(pass).collect(),
        scratch_bytes: if merges > 0 { 4 * count } else { 0 },
    }
}

fn tiles(transform: TileTransform, input: usize, output: usize) -> Dispatch {
    let (TileTransform { to_tiles, size, channels, padding, tiles, .. }, rows) =
        (transform, transform.role.matrix());
    let matrix = if to_tiles {
        rows.map(Vec::from).to_vec()
    } else {
        (0..rows[0].len()).map(|i| rows.map(|row| row[i]).to_vec()).collect()
    };
    let mut shader = Shader::new(1);
    shader.sizes([("plane", transform.plane())]);
    let (input, output) =
        (shader.buffer(input, Access::Read), shader.buffer(output, Access::Write));
    let (size, padding, tiles) = (size.to_vec(), padding.to_vec(), tiles.to_vec());
    let holes = context! { input, output, matrix, to_tiles, size, channels, padding, tiles, step => TILE_STEP, threads => THREADS };
    shader.finish("winograd.wgsl", holes, transform.plane().div_ceil(THREADS))
}

fn custom(kernel: &CustomKernel, inputs: &[usize], output: usize) -> Dispatch {
    let mut shader = Shader::new(1);
    for &input in inputs {
        shader.bind_again(input);
    }
    shader.buffer(output, Access::Write);
    let count: usize = kernel.shapes[inputs.len()].iter().product();
    shader.sizes([("count", count)]);
    let shapes: Vec<_> = kernel.shapes.iter().map(|shape| shape.to_vec()).collect();
    let holes = context! { source => kernel.wgsl(), shapes, threads => THREADS };
    let mut dispatch = shader.finish("custom.wgsl", holes, count.div_ceil(THREADS));
    dispatch.source.from_user = Some(kernel.name().to_owned());
    dispatch
}
