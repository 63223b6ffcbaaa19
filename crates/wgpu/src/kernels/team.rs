//! The threads that share one line of a reduction, and how they pool their results.

use serde::Serialize;
use wgrad_core::backend::Kind;
use wgrad_core::plan::Binary;

use super::Hardware;
use crate::program::{binary, type_name};

/// The most partners that a thread reads from workgroup memory between two barriers.
const MAX_PARTNERS: usize = 8;

#[derive(Serialize)]
struct Round {
    stride: usize,
    partners: usize,
}

/// `size` threads, `stride` apart, in a workgroup of `threads`. All three are powers of two.
#[derive(Serialize)]
pub(super) struct Team {
    pub threads: usize,
    pub size: usize,
    stride: usize,
    /// The lane masks of the exchanges within a subgroup.
    shuffles: Vec<usize>,
    /// The exchanges through workgroup memory.
    rounds: Vec<Round>,
}

impl Team {
    /// With `adjacent`, a team's threads are neighbours; otherwise the teams interleave.
    pub fn new(threads: usize, size: usize, adjacent: bool, hardware: &Hardware) -> Self {
        let stride = if adjacent { 1 } else { threads / size };
        let mut team = Self { threads, size, stride, shuffles: Vec::new(), rounds: Vec::new() };
        let mut reach = stride;
        while reach < stride * size {
            if reach < hardware.subgroup_lanes {
                team.shuffles.push(reach);
                reach *= 2;
            } else {
                let partners = (stride * size / reach).min(MAX_PARTNERS);
                team.rounds.push(Round { stride: reach, partners });
                reach *= partners;
            }
        }
        team
    }

    /// The teams in a workgroup.
    pub fn per_group(&self) -> usize {
        self.threads / self.size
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
