//! The threads that share one row of a reduction, and how they pool their results.

use minijinja::{Value, context};
use serde::Serialize;
use wgrad_core::backend::Kind;
use wgrad_core::plan::Binary;

use super::Hardware;
use crate::program::{binary, type_name};
use crate::shader::{Shader, THREADS};

/// The `size` threads of a workgroup that share a row. It is a power of two.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub size: usize,
    /// Whether they are neighbours. Otherwise the segments interleave.
    pub adjacent: bool,
}

impl Segment {
    /// The smallest of at least `threads`, or else the whole workgroup.
    pub fn new(threads: usize, adjacent: bool) -> Self {
        Self { size: threads.next_power_of_two().min(THREADS), adjacent }
    }

    /// The segments in a workgroup.
    pub fn per_group(self) -> usize {
        THREADS / self.size
    }

    /// What `fold.wgsl` asks for. The size is run-time data, since it follows a row's length.
    pub fn holes(self, shader: &mut Shader, hardware: &Hardware) -> Value {
        let stride = if self.adjacent {
            "1u".to_owned()
        } else {
            shader.sizes.unshared(self.per_group() as u32)
        };
        let shuffles: Vec<usize> =
            (0..hardware.subgroup_lanes.ilog2()).map(|bit| 1 << bit).collect();
        context! {
            threads => THREADS,
            size => shader.sizes.unshared(self.size as u32),
            adjacent => self.adjacent,
            subgroup_lanes => hardware.subgroup_lanes,
            stride,
            shuffles,
        }
    }
}

/// One reduction, as the templates see it.
#[derive(Serialize)]
pub(super) struct Fold {
    #[serde(rename = "type")]
    type_name: &'static str,
    combine: String,
    pub identity: &'static str,
    /// The expression that it folds.
    term: String,
}

impl Fold {
    pub fn new(op: Binary, kind: Kind, term: String) -> Self {
        let identity = match (op, kind) {
            (Binary::Max, Kind::Float) => "-infinity()",
            (Binary::Min, Kind::Float) => "infinity()",
            (Binary::Max, _) => "I(-2147483648)",
            (Binary::Min, _) => "I(2147483647)",
            (_, Kind::Float) => "F()",
            _ => "I()",
        };
        Self { type_name: type_name(kind), combine: binary(op, kind, "a", "b"), identity, term }
    }
}
