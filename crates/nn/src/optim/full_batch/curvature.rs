//! What L-BFGS remembers: recent steps, and how each changed the gradient. All vectors are flat.

use std::collections::VecDeque;

use wgrad_core::{Result, Tensor};

use super::{dot, load_vector};
use crate::nn::StateDict;

/// A pair with less curvature than this would spoil the estimate.
const LEAST_CURVATURE: f32 = 1e-10;

struct Pair {
    step: Tensor,
    change: Tensor,
    /// The dot product of the two.
    curvature: f32,
}

#[derive(Default)]
pub(super) struct History {
    pub iterations: usize,
    /// The last step and the gradient before it, until the gradient after it is known.
    pub open: Option<[Tensor; 2]>,
    pairs: VecDeque<Pair>,
}

impl History {
    /// Completes the open pair with the `gradient` after its step, and keeps the last `size` pairs.
    pub fn observe(&mut self, gradient: &Tensor, size: usize) -> Result<()> {
        if let Some([step, before]) = self.open.take() {
            let change = gradient - before;
            let curvature = dot(&change, &step).item()?;
            if curvature > LEAST_CURVATURE {
                self.pairs.push_back(Pair { step, change, curvature });
            }
        }
        self.pairs.drain(..self.pairs.len().saturating_sub(size));
        Ok(())
    }

    /// The inverse Hessian's estimate times `-gradient`, by the two-loop recursion.
    ///
    /// Each pair is a run of its own without a wait, so a few plans serve a history of any length.
    pub fn direction(&self, gradient: &Tensor) -> Result<Tensor> {
        let mut direction = -gradient;
        let mut shares = Vec::new();
        for pair in self.pairs.iter().rev() {
            let share = dot(&pair.step, &direction) / pair.curvature;
            direction -= &pair.change * &share;
            direction.realize()?;
            shares.push(share);
        }
        if let Some(last) = self.pairs.back() {
            direction *= last.curvature / dot(&last.change, &last.change);
        }
        for (pair, share) in self.pairs.iter().zip(shares.iter().rev()) {
            direction += &pair.step * (share - dot(&pair.change, &direction) / pair.curvature);
            direction.realize()?;
        }
        Ok(direction)
    }

    pub fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert("iterations", self.iterations as i64);
        state.insert("history_length", self.pairs.len() as i64);
        for (name, vector) in
            ["last_step", "last_gradient"].into_iter().zip(self.open.iter().flatten())
        {
            state.insert(name, vector.clone());
        }
        for (number, pair) in self.pairs.iter().enumerate() {
            state.insert(format!("history.{number}.step"), pair.step.clone());
            state.insert(format!("history.{number}.change"), pair.change.clone());
            state.insert(format!("history.{number}.curvature"), pair.curvature);
        }
        state
    }

    /// The history in `state`, whose vectors must be like `like`.
    pub fn load(state: &StateDict, like: &Tensor) -> Result<Self> {
        // A false length is refused below, and must not claim memory before that.
        let length = state.count("history_length").unwrap_or(0).min(state.len());
        let blank = || Pair { step: like.clone(), change: like.clone(), curvature: 0.0 };
        let expected = Self {
            iterations: 0,
            open: state.get("last_step").map(|_| [like.clone(), like.clone()]),
            pairs: std::iter::repeat_with(blank).take(length).collect(),
        };
        state.expect_like(&expected.state_dict())?;
        let vector = |name: &str| load_vector(state, name, like.device());
        let pair = |number| {
            Ok(Pair {
                step: vector(&format!("history.{number}.step"))?,
                change: vector(&format!("history.{number}.change"))?,
                curvature: state.float(&format!("history.{number}.curvature"))? as f32,
            })
        };
        Ok(Self {
            iterations: state.count("iterations")?,
            open: match expected.open {
                Some(_) => Some([vector("last_step")?, vector("last_gradient")?]),
                None => None,
            },
            pairs: (0..state.count("history_length")?).map(pair).collect::<Result<_>>()?,
        })
    }
}
