//! Draws from the gamma distribution.

use wgrad_core::Tensor;

use super::Draws;

/// Each try succeeds at least 95 times in 100, so all of these fail less than twice in 10⁸.
const TRIES: usize = 6;

impl Draws {
    #[track_caller]
    fn log_uniform(&mut self, shape: &[usize]) -> Tensor {
        (-Tensor::rand(shape, self.source())).log1p()
    }

    /// The logarithms of gamma draws, since for a small `concentration` the draws would underflow.
    ///
    /// It is Marsaglia and Tsang's rejection method for `concentration + 1`, with all tries made at
    /// once, times a uniform draw to the power `1 / concentration`.
    #[track_caller]
    pub(super) fn log_gamma(&mut self, concentration: &Tensor) -> Tensor {
        let shape = [&[TRIES], concentration.shape()].concat();
        let d = concentration + 2.0 / 3.0;
        let normal = Tensor::randn(&shape, self.source());
        // The proposal is `d (1 + t)³`. At the limit it is 0, and never accepted.
        let t = (&normal * (&d * 9).rsqrt()).clamp_min(-1);
        let log_cube = t.log1p() * 3;
        // `1 - cube + log(cube)`, in a form that keeps its digits for a small `t`.
        let shortfall = (&log_cube - &t * 3) - t.square() * (&t + 3);
        let accepted = self.log_uniform(&shape).lt(normal.square() * 0.5 + &d * shortfall);
        let first = accepted.float().argmax(0).unsqueeze(0);
        let chosen = accepted.if_else(log_cube, 0).gather(0, &first).squeeze(0);
        d.log() + chosen + self.log_uniform(concentration.shape()) / concentration
    }
}
