//! Matrix products.

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Kernel, Level, Operand, Product};

use super::beside::Rider;
use super::reduce::gather_partials;
use super::{Hardware, Lowered, Placement, lanes_for};
use crate::program::{Place, Printer};
use crate::shader::{Access, Shader, is_aligned, keeps_fours};
use crate::tiles::{Choice, Tile};

/// How an operand is read, four elements at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// Whether the four follow the summed index.
    pub along_inner: bool,
    /// Whether they are one aligned vector in memory.
    pub aligned: bool,
}

impl Reading {
    pub fn of(operand: &Operand) -> Self {
        let Operand { batch, outer, inner, patches, .. } = operand;
        // The four must also be inside or outside the image together.
        let whole = is_aligned(batch, 0)
            && patches.is_none_or(|p| (p.channels / p.groups).is_multiple_of(4));
        let along_inner = whole && keeps_fours(inner) && is_aligned(outer, 0);
        let aligned = along_inner || (whole && keeps_fours(outer) && is_aligned(inner, 0));
        let is_run = |stride: i64| stride == 1;
        let nearer = if aligned {
            along_inner
        } else {
            is_run(inner.last().stride)
                && (!is_run(outer.last().stride) || inner.last().extent >= outer.last().extent)
        };
        Self { along_inner: nearer, aligned }
    }
}

#[derive(Serialize)]
struct Bound {
    coordinate: String,
    limit: usize,
}

/// An operand, as the templates see it.
#[derive(Serialize)]
struct Side {
    name: &'static str,
    corner: &'static str,
    extent: &'static str,
    buffer: String,
    along_inner: bool,
    aligned: bool,
    batch: String,
    outer: String,
    inner: String,
    bounds: Vec<Bound>,
    /// The tile's extent along the outer index, and one thread's share of it.
    size: usize,
    per_thread: usize,
    /// Whether the tile lies along the depth in workgroup memory too.
    kept_along_inner: bool,
    /// The vectors from one row of that tile to the next.
    pitch: usize,
    /// The vectors that each thread fetches for one tile.
    parts: usize,
    /// Where the tile begins in workgroup memory.
    start: usize,
}

fn sides(
    shader: &mut Shader,
    product: &Product,
    tile: Tile,
    placement: &Placement,
    hardware: &Hardware,
) -> [Side; 2] {
    let readings = [&product.left, &product.right].map(Reading::of);
    let (layouts, threads) = (tile.layouts(readings, hardware), tile.threads(hardware));
    [0, 1].map(|side| {
        let (operand, Reading { along_inner, aligned }) =
            ([&product.left, &product.right][side], readings[side]);
        let size = [tile.rows, tile.columns][side];
        let bound = |bound: &wgrad_core::plan::Bound| Bound {
            coordinate: format!(
                "({} + {})",
                shader.address(&bound.outer, "outer"),
                shader.address(&bound.inner, "inner")
            ),
            limit: bound.limit,
        };
        Side {
            name: ["left", "right"][side],
            corner: ["row", "column"][side],
            extent: ["p.rows", "p.columns"][side],
            bounds: operand.bounds().iter().map(bound).collect(),
            buffer: shader.buffer(
                placement.slot(operand.source),
                if aligned { Access::ReadFour } else { Access::Read },
            ),
            along_inner,
            aligned,
            batch: shader.address(&operand.batch, "batch"),
            outer: shader.address(&operand.outer, "outer"),
            inner: shader.address(&operand.inner, "inner"),
            size,
            per_thread: [tile.thread_rows, tile.thread_columns][side],
            kept_along_inner: layouts[side].along_inner,
            pitch: layouts[side].pitch,
            parts: (size * tile.depth / 4).div_ceil(threads),
            start: side * layouts[0].vectors,
        }
    })
}

/// The product, and then its rider if this variant can carry it.
pub(crate) fn lower(
    kernel: &Kernel,
    product: &Product,
    rider: Option<Rider>,
    placement: &Placement,
    hardware: &Hardware,
    choice: Choice,
) -> Vec<Lowered> {
    let ([batches, rows, columns, depth], tile) = (product.sizes(), choice.tile);
    let split_depth = depth.div_ceil(choice.splits).next_multiple_of(tile.depth);
    let (splits, count) = (depth.div_ceil(split_depth), batches * rows * columns);
    let mut shader = Shader::new(lanes_for(columns));
    shader.sizes([
        ("batches", batches),
        ("rows", rows),
        ("columns", columns),
        ("depth", depth),
        ("split_depth", split_depth),
    ]);
    let (sides, readings) = (
        sides(&mut shader, product, tile, placement, hardware),
        [&product.left, &product.right].map(Reading::of),
    );

    let template = match tile {
        Tile::DIRECT => "direct.wgsl",
        Tile { cooperative: true, .. } => "cooperative.wgsl",
        _ => "product.wgsl",
    };
    let is_tiled_in_fours = template == "product.wgsl" && shader.lanes == 4;
    let rider = rider.filter(|rider| match rider {
        Rider::OfResults(..) => is_tiled_in_fours && splits == 1,
        Rider::OfLeft(_) => {
            is_tiled_in_fours && readings[0] == Reading { along_inner: false, aligned: true }
        }
    });
    // One call of `finish` takes four rows of four results, or one row as a vector or as scalars.
    let finished_rows = if is_tiled_in_fours && tile.slices == 1 { 4 } else { 1 };
    let places = Place::parts(finished_rows * 4 / shader.lanes);
    let mut printer = Printer::new(&mut shader, kernel, placement);
    let body = if splits == 1 {
        printer.whole_level(Level::Element, &places)
    } else {
        for place in &places {
            let address = format!("block.split * p.batches * p.rows * p.columns + {}", place.index);
            printer.store(placement.scratch, &address, &format!("product{}", place.suffix), place);
        }
        printer.take()
    };

    // A rider's sums are whole here, or else are `[start, parts, count]` of scratch memory.
    let (line, partials) = (Place::new("line", true), if splits > 1 { splits * count } else { 0 });
    let (sum, summed_register, sum_partials) = match rider {
        Some(Rider::OfResults(sum, register)) => {
            (Some(sum), Some(register), Some([0, rows.div_ceil(tile.rows), columns]))
        }
        Some(Rider::OfLeft(sum)) => {
            (Some(sum), None, (splits > 1).then_some([partials, splits, rows]))
        }
        None => (None, None, None),
    };
    let sum_body = sum.map(|sum| {
        let mut printer = Printer::new(&mut shader, sum, placement);
        if sum_partials.is_none() {
            return printer.whole_level(Level::Line, &[line]);
        }
        printer.store(placement.scratch, "partial", "total0", &line);
        printer.take()
    });

    let holes = context! {
        tile => Serde(tile),
        sides => Serde(&sides),
        threads => tile.threads(hardware),
        places => tile.thread_places().to_vec(),
        matrix => hardware.matrices.map(|[side, _]| side),
        page_vectors => tile.layouts(readings, hardware).iter().map(|layout| layout.vectors).sum::<usize>(),
        shared_vectors => tile.shared_vectors(readings, hardware),
        sums_results => summed_register.is_some(),
        sums_left => matches!(rider, Some(Rider::OfLeft(_))),
        finished_rows,
        summed_register,
        sum_body,
        body,
    };
    let gather = |kernel, area: [usize; 3], level| Lowered {
        dispatches: vec![gather_partials(
            kernel,
            placement,
            hardware,
            area,
            &[(Binary::Add, Kind::Float)],
            level,
        )],
        scratch_bytes: 4 * (area[0] + area[1] * area[2]),
    };
    let mut own = if splits > 1 {
        gather(kernel, [0, splits, count], Level::Element)
    } else {
        Lowered::default()
    };
    own.dispatches.insert(0, shader.finish(template, holes, splits * tile.blocks(product)));
    let rest_of_sum =
        sum.map(|sum| sum_partials.map(|area| gather(sum, area, Level::Line)).unwrap_or_default());
    [own].into_iter().chain(rest_of_sum).collect()
}
