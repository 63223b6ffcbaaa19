//! The counter-based source of random keys.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// A seed and a count of draws. An element's random bits are a hash of these and of its index.
///
/// It is plain data: copy it to save it, and [`Device::set_generator`](crate::Device::set_generator)
/// to restore it.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let mut generator = wgrad::Generator::new(7);
/// let mut copy = generator;
/// let first = Tensor::rand([3], (&device, &mut generator));
/// let again = Tensor::rand([3], (&device, &mut copy));
/// assert_eq!(first.to_vec::<f32>()?, again.to_vec::<f32>()?);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    draws: u64,
}

impl Generator {
    /// A generator that has not been drawn from.
    pub fn new(seed: u64) -> Self {
        Self { seed, draws: 0 }
    }

    /// The two numbers that make it up, for a file.
    pub fn state(&self) -> [u64; 2] {
        [self.seed, self.draws]
    }

    /// The generator whose [`Self::state`] this is.
    pub fn from_state([seed, draws]: [u64; 2]) -> Self {
        Self { seed, draws }
    }

    /// An independent generator. This one advances by a draw.
    pub fn split(&mut self) -> Self {
        Self::new(self.next_u64())
    }

    /// A uniform draw from `0.0..1.0`, on the host.
    pub fn next_f32(&mut self) -> f32 {
        (self.next_u64() >> 40) as f32 / (1 << 24) as f32
    }

    /// 64 random bits, on the host. They count as one draw.
    pub fn next_u64(&mut self) -> u64 {
        // Hashing twice keeps the streams of neighbouring seeds apart.
        let hash = |number| Xoshiro256PlusPlus::seed_from_u64(number).next_u64();
        self.draws = self.draws.wrapping_add(1);
        hash(hash(self.seed).wrapping_add(self.draws))
    }
}
