//! The strong Wolfe line search (Nocedal and Wright, algorithms 3.5 and 3.6), with PyTorch's safeguards.

use wgrad_core::{Result, Tensor};

use super::{Objective, add_scaled, dot, read};

/// The share of the promised decrease that a step must deliver.
const SUFFICIENT_DECREASE: f64 = 1e-4;
// The safeguards, as in PyTorch's `_strong_wolfe`.
/// A further trial goes at least this share of the last advance further.
const LEAST_ADVANCE: f64 = 0.01;
/// It is at most this many times as far from the start.
const MOST_GROWTH: f64 = 10.0;
/// A trial within this share of a stretch from its end is near that end.
const EDGE: f64 = 0.1;

/// What is known at one distance along the line.
#[derive(Clone, Debug)]
pub struct Trial {
    /// From the start, in multiples of the direction.
    pub distance: f64,
    /// The loss there.
    pub loss: f64,
    /// Its derivative along the line.
    pub slope: f64,
    /// Its gradient.
    pub gradient: Tensor,
}

impl Trial {
    /// Evaluates `objective` at `point + distance · direction`.
    pub fn at(
        distance: f64,
        point: &Tensor,
        direction: &Tensor,
        objective: &mut Objective,
    ) -> Result<Self> {
        let (loss, gradient) = objective(&add_scaled(point, direction, distance as f32))?;
        Ok(Self { distance, loss, slope: read(dot(&gradient, direction))?, gradient })
    }
}

/// The lowest point of the cubic through two trials, within `[low, high]`, or else their middle.
fn interpolate(a: &Trial, b: &Trial, [low, high]: [f64; 2]) -> f64 {
    let (left, right) = if a.distance <= b.distance { (a, b) } else { (b, a) };
    let span = right.distance - left.distance;
    let bend = left.slope + right.slope - 3.0 * (right.loss - left.loss) / span;
    let root = (bend * bend - left.slope * right.slope).sqrt();
    let lowest = right.distance
        - span * (right.slope + root - bend) / (right.slope - left.slope + 2.0 * root);
    if lowest.is_nan() { (low + high) / 2.0 } else { lowest.max(low).min(high) }
}

/// A search along one line for a point where the loss is lower and flatter.
#[derive(Debug)]
pub struct LineSearch<F> {
    /// The trial at distance zero.
    pub start: Trial,
    /// Makes the trial at a distance.
    pub evaluate: F,
    /// How many more trials it may make after the first.
    pub budget: usize,
    /// The smallest difference of distances that matters.
    pub resolution: f64,
    /// The share of the first slope that may be left.
    pub curvature: f64,
}

impl<F: FnMut(f64) -> Result<Trial>> LineSearch<F> {
    /// A loss that is NaN fails this, so the search backs away from it.
    fn falls_enough(&self, trial: &Trial) -> bool {
        trial.loss <= self.start.loss + SUFFICIENT_DECREASE * trial.distance * self.start.slope
    }

    fn is_flat_enough(&self, trial: &Trial) -> bool {
        trial.slope.abs() <= -self.curvature * self.start.slope
    }

    fn retry(&mut self, distance: f64) -> Result<Trial> {
        self.budget -= 1;
        (self.evaluate)(distance)
    }

    /// Goes further until a minimum is enclosed. The result is never worse than the start.
    pub fn run(mut self, first_distance: f64) -> Result<Trial> {
        let mut last = self.start.clone();
        let mut trial = (self.evaluate)(first_distance)?;
        loop {
            let has_risen =
                !self.falls_enough(&trial) || (last.distance > 0.0 && trial.loss >= last.loss);
            if !has_risen && self.is_flat_enough(&trial) {
                return Ok(trial);
            }
            if has_risen || trial.slope >= 0.0 || self.budget == 0 {
                return self.zoom(last, trial);
            }
            let nearest = trial.distance + LEAST_ADVANCE * (trial.distance - last.distance);
            let range = [nearest, MOST_GROWTH * trial.distance];
            let next = self.retry(interpolate(&last, &trial, range))?;
            last = std::mem::replace(&mut trial, next);
        }
    }

    /// Narrows the stretch between two trials.
    fn zoom(mut self, mut best: Trial, mut other: Trial) -> Result<Trial> {
        let mut was_at_edge = false;
        loop {
            if other.loss < best.loss {
                std::mem::swap(&mut best, &mut other);
            }
            let low = best.distance.min(other.distance);
            let high = best.distance.max(other.distance);
            if self.budget == 0 || high - low < self.resolution {
                return Ok(best);
            }
            // A trial near an end narrows little, so that is allowed only once in a row.
            let wanted = interpolate(&best, &other, [low, high]);
            let margin = EDGE * (high - low);
            let inward = wanted.max(low + margin).min(high - margin);
            was_at_edge = inward != wanted && !was_at_edge && low < wanted && wanted < high;
            let trial = self.retry(if was_at_edge { wanted } else { inward })?;
            if !self.falls_enough(&trial) || trial.loss >= best.loss {
                other = trial;
            } else if self.is_flat_enough(&trial) {
                return Ok(trial);
            } else if trial.slope * (other.distance - best.distance) >= 0.0 {
                other = std::mem::replace(&mut best, trial);
            } else {
                best = trial;
            }
        }
    }
}
