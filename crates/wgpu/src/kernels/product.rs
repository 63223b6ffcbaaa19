//! Matrix products.

use minijinja::context;
use minijinja::value::Serde;
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Kernel, Level, Product};

use super::fused_sum::FusedSum;
use super::operand::{Reading, sides};
use super::reduce::Partials;
use super::{Hardware, Lowered, Placement, lanes_for};
use crate::choice::Choice;
use crate::program::{Place, Printer};
use crate::shader::Shader;
use crate::tiles::Tile;

/// The product, and then what is left of `sum` if this variant can take that over.
pub(crate) fn lower(
    kernel: &Kernel,
    product: &Product,
    sum: Option<FusedSum>,
    placement: &Placement,
    hardware: &Hardware,
    choice: Choice,
) -> Vec<Lowered> {
    let [batches, rows, columns, depth] = product.sizes();
    let tile = choice.tile;
    let split_depth = depth.div_ceil(choice.splits).next_multiple_of(tile.depth);
    let splits = depth.div_ceil(split_depth);
    let readings = Reading::of_both(product);
    let template = match tile {
        Tile::DIRECT => "direct.wgsl",
        Tile { cooperative: true, .. } => "cooperative.wgsl",
        _ => "product.wgsl",
    };

    let mut shader = Shader::new(lanes_for(columns), hardware);
    shader.params([
        ("batches", batches),
        ("rows", rows),
        ("columns", columns),
        ("depth", depth),
        ("split_depth", split_depth),
    ]);
    let [left, right] = sides(&mut shader, product, tile, placement, hardware);

    let is_tiled_in_vectors = template == "product.wgsl" && shader.lanes == 4;
    // One call of the epilogue takes four rows of four results, or one row as a vector or as scalars.
    let epilogue_rows = if is_tiled_in_vectors && tile.slices == 1 { 4 } else { 1 };
    let places = Place::parts(epilogue_rows * 4 / shader.lanes);
    let partials = Partials { start: 0, parts: splits, count: batches * rows * columns };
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

    let sum = sum.filter(|sum| match sum {
        _ if !is_tiled_in_vectors => false,
        FusedSum::OfResults(..) => splits == 1,
        FusedSum::OfLeft(_) => readings[0] == Reading { along_inner: false, aligned: true },
    });
    let summed_results: Vec<_> = match sum {
        Some(FusedSum::OfResults(_, register)) => {
            places.iter().map(|place| printer.name(register, place)).collect()
        }
        _ => Vec::new(),
    };
    // Where the fused sum is left in parts, if it is not whole after this dispatch.
    let sum_partials = match sum {
        Some(FusedSum::OfResults(..)) => {
            Some(Partials { start: 0, parts: rows.div_ceil(tile.rows), count: columns })
        }
        Some(FusedSum::OfLeft(_)) if splits > 1 => {
            Some(Partials { start: partials.end(), parts: splits, count: rows })
        }
        _ => None,
    };
    let sum_body = sum.map(|sum| {
        let mut printer = Printer::new(&mut shader, sum.kernel(), placement);
        let row = Place::new("row", true);
        if sum_partials.is_none() {
            return printer.whole_level(Level::Row, &[row]);
        }
        printer.store(placement.scratch, "partial", "total0", &row);
        printer.take()
    });

    let holes = context! {
        tile => Serde(tile),
        left => Serde(left),
        right => Serde(right),
        threads => tile.threads(hardware),
        places => tile.thread_places().to_vec(),
        matrix => hardware.matrices.map(|[side, _]| side),
        tile_buffers => tile.buffers,
        buffer_vectors => tile.buffer_vectors(readings, hardware),
        shared_vectors => tile.shared_vectors(readings, hardware),
        sums_results => !summed_results.is_empty(),
        sums_left => matches!(sum, Some(FusedSum::OfLeft(_))),
        epilogue_rows,
        summed_results,
        sum_body,
        body,
    };
    let add_up = |partials: Partials, kernel: &Kernel, level: Level| {
        partials.reduce(kernel, placement, hardware, &[(Binary::Add, Kind::Float)], level)
    };
    let mut own =
        if splits > 1 { add_up(partials, kernel, Level::Element) } else { Lowered::default() };
    own.dispatches.insert(0, shader.finish(template, holes, splits * tile.blocks(product)));
    let rest_of_sum = sum.map(|sum| match sum_partials {
        Some(partials) => add_up(partials, sum.kernel(), Level::Row),
        None => Lowered::default(),
    });
    [own].into_iter().chain(rest_of_sum).collect()
}
