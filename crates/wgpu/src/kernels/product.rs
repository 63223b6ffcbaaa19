//! Matrix products.

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Kernel, Level, Operand, Product};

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

pub(crate) fn lower(
    kernel: &Kernel,
    product: &Product,
    placement: &Placement,
    hardware: &Hardware,
    choice: Choice,
) -> Lowered {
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

    let readings = [&product.left, &product.right].map(Reading::of);
    let (layouts, threads) = (tile.layouts(readings, hardware), tile.threads(hardware));
    let vectors = layouts.map(|layout| layout.vectors);
    let sides = [0, 1].map(|side| {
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
            start: side * vectors[0],
        }
    });

    let template = match tile {
        Tile::DIRECT => "direct.wgsl",
        Tile { cooperative: true, .. } => "cooperative.wgsl",
        _ => "product.wgsl",
    };
    // One call of `finish` takes four rows of four results, or one row as a vector or as scalars.
    let finished_rows =
        if shader.lanes == 4 && tile.slices == 1 && template == "product.wgsl" { 4 } else { 1 };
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
    let holes = context! {
        tile => Serde(tile),
        sides => Serde(&sides),
        threads,
        places => tile.thread_places().to_vec(),
        matrix => hardware.matrices.map(|[side, _]| side),
        page_vectors => vectors[0] + vectors[1],
        shared_vectors => tile.shared_vectors(readings, hardware),
        finished_rows,
        body,
    };
    let main = shader.finish(template, holes, splits * tile.blocks(product));
    if splits == 1 {
        return main.into();
    }
    let second = gather_partials(
        kernel,
        placement,
        hardware,
        [splits, count],
        &[(Binary::Add, Kind::Float)],
        Level::Element,
    );
    Lowered { dispatches: vec![main, second], scratch_bytes: 4 * splits * count }
}
