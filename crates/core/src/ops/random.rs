//! Random draws. A draw takes its key when it is recorded; an element hashes that and its index.

use std::f32::consts::TAU;

use super::elementwise::binary;
use crate::device::Device;
use crate::dtype::DType;
use crate::generator::Generator;
use crate::operation::{Call, Operation, Reads};
use crate::plan::ScalarArg;
use crate::plan::{Binary, Check};
use crate::record::Record;
use crate::shape::keepdim;
use crate::tensor::Tensor;

/// Where a draw comes from: `&device` for its own generator, or `(&device, &mut generator)`.
pub trait RandomSource {
    #[doc(hidden)]
    fn draw(&mut self) -> (&Device, u64);
}

impl RandomSource for &Device {
    fn draw(&mut self) -> (&Device, u64) {
        (self, self.next_key())
    }
}

impl RandomSource for (&Device, &mut Generator) {
    fn draw(&mut self) -> (&Device, u64) {
        (self.0, self.1.next_u64())
    }
}

static MIX: Operation = Operation::binary("random", Binary::Mix);
static SHR: Operation = Operation::binary("random", Binary::Shr);

/// The top `count` bits of each element's hash. The first two scalars are the key.
fn bits(c: &Call, stream: i32, count: i32) -> Tensor {
    let mix = |x: Tensor, key: Tensor| binary(&MIX, x, key, DType::I32, c.device);
    let second_key =
        if stream == 0 { c.int(1) } else { mix(c.int(1), Tensor::scalar(stream, c.device)) };
    let hash = mix(mix(Tensor::iota(c.shape, c.device), c.int(0)), second_key);
    if count == 32 { hash } else { binary(&SHR, hash, 32 - count, DType::I32, c.device) }
}

/// Uniform on the open interval from -1 to 1. It is exact, so all devices agree to the bit.
fn symmetric(c: &Call, stream: i32) -> Tensor {
    (bits(c, stream, 23) * 2 - ((1 << 23) - 1)) * 2f32.powi(-23)
}

fn open_unit(c: &Call, stream: i32) -> Tensor {
    (symmetric(c, stream) + 1) * 0.5
}

const PROBABILITY_BITS: i32 = 24;

#[track_caller]
fn threshold(operation: &str, p: f32) -> ScalarArg {
    assert!(
        (0.0..=1.0).contains(&p),
        "{operation}: the probability is {p}, but must be from 0 to 1"
    );
    ScalarArg::Value((p * 2f32.powi(PROBABILITY_BITS)).round() as u32)
}

static RAND: Operation = Operation::composite("rand", |c| bits(c, 0, 24) * 2f32.powi(-24));
static UNIFORM: Operation =
    Operation::composite("uniform", |c| symmetric(c, 0) * c.float(2) + c.float(3));
static RANDN: Operation = Operation::composite("randn", |c| {
    (open_unit(c, 0).log() * -2).sqrt() * (symmetric(c, 1) * (TAU / 2.0)).cos()
});
static GUMBEL: Operation = Operation::composite("categorical", |c| -(-open_unit(c, 0).log()).log());
static REFUSE_NAN: Operation = Operation::primitive("categorical", |builder, step| {
    builder.trap(&step.inputs[0], &step.inputs[0], Check::Nan)
});
static BERNOULLI: Operation =
    Operation::composite("bernoulli", |c| bits(c, 0, PROBABILITY_BITS).lt(c.int(2)));
/// The hash is a bijection of the index, so these keys have no ties.
static SHUFFLE_KEYS: Operation = Operation::composite("randperm", |c| bits(c, 0, 32));

/// Scalars: the key, the lowest value and the range.
static RANDINT: Operation = Operation::composite("randint", |c| {
    // One remainder favours low values when the range is huge. A sum of four all but does not.
    let range = c.int(3);
    let remainders =
        (0..4).map(|stream| bits(c, stream, 31)).map(|x| &x - x.quotient(&range) * &range);
    let wrapping_sum = |a: Tensor, b: Tensor| {
        let excess = a - (&range - b);
        excess.lt(0).if_else(&excess + &range, &excess)
    };
    remainders.reduce(wrapping_sum).expect("there are four") + c.int(2)
});

/// Scalars: the key, the threshold and the scale. The gradient makes the mask again from the key.
static DROPOUT: Operation = Operation::composite("dropout", |c| {
    &c.inputs[0] * bits(c, 0, PROBABILITY_BITS).lt(c.int(2)).if_else(0, c.float(3))
})
.gradient(Reads::Nothing, |b, _| {
    Record::new(&DROPOUT, b.shape).scalars(b.scalars.iter().copied()).of(&[b.grad])
});

fn keyed(operation: &'static Operation, shape: &[usize], key: u64) -> Record {
    Record::new(operation, shape).scalars([key as u32, (key >> 32) as u32].map(ScalarArg::Value))
}

#[track_caller]
fn draw(
    operation: &'static Operation,
    shape: &[usize],
    dtype: DType,
    scalars: &[ScalarArg],
    mut source: impl RandomSource,
) -> Tensor {
    let (device, key) = source.draw();
    keyed(operation, shape, key).scalars(scalars.iter().copied()).dtype(dtype).source(device)
}

impl Tensor {
    /// Uniform draws from `0.0..1.0`.
    #[track_caller]
    pub fn rand(shape: impl AsRef<[usize]>, source: impl RandomSource) -> Self {
        draw(&RAND, shape.as_ref(), DType::F32, &[], source)
    }

    /// Uniform draws between `low` and `high`.
    #[track_caller]
    pub fn uniform(
        shape: impl AsRef<[usize]>,
        low: f32,
        high: f32,
        source: impl RandomSource,
    ) -> Self {
        assert!(low <= high, "uniform: the lower end {low} must not be above the upper end {high}");
        assert!(
            low.is_finite() && high.is_finite(),
            "uniform: the ends {low} and {high} must be finite"
        );
        let radius = high / 2.0 - low / 2.0;
        let centre = high / 2.0 + low / 2.0;
        draw(&UNIFORM, shape.as_ref(), DType::F32, &[radius.into(), centre.into()], source)
    }

    /// Standard normal draws.
    #[track_caller]
    pub fn randn(shape: impl AsRef<[usize]>, source: impl RandomSource) -> Self {
        draw(&RANDN, shape.as_ref(), DType::F32, &[], source)
    }

    /// [`Self::rand`] in this shape, on this device.
    #[track_caller]
    pub fn rand_like(&self) -> Self {
        Self::rand(self.shape(), self.device())
    }

    /// [`Self::randn`] in this shape, on this device.
    #[track_caller]
    pub fn randn_like(&self) -> Self {
        Self::randn(self.shape(), self.device())
    }

    /// Booleans that are true with probability `p`.
    #[track_caller]
    pub fn bernoulli(shape: impl AsRef<[usize]>, p: f32, source: impl RandomSource) -> Self {
        draw(&BERNOULLI, shape.as_ref(), DType::Bool, &[threshold("bernoulli", p)], source)
    }

    /// Uniform i32 draws from `low..high`.
    #[track_caller]
    pub fn randint(
        shape: impl AsRef<[usize]>,
        low: i32,
        high: i32,
        source: impl RandomSource,
    ) -> Self {
        let Some(range) = high.checked_sub(low).filter(|&range| range > 0) else {
            panic!("randint: {low}..{high} must hold from 1 to {} values", i32::MAX);
        };
        draw(
            &RANDINT,
            shape.as_ref(),
            DType::I32,
            &[low, range].map(|n| ScalarArg::Value(n.cast_unsigned())),
            source,
        )
    }

    /// The i32 values `0..count` in random order.
    #[track_caller]
    pub fn randperm(count: usize, source: impl RandomSource) -> Self {
        draw(&SHUFFLE_KEYS, &[count], DType::I32, &[], source).argsort(0)
    }

    /// For each row of `logits`, an i32 class drawn with the probabilities of its softmax.
    ///
    /// A row with a NaN, or with -∞ alone, is an error from the next read or step.
    #[track_caller]
    pub fn categorical(logits: &Self, source: impl RandomSource) -> Self {
        let logits = logits.detach().float().pinned();
        let largest = logits.amax(keepdim(-1));
        // Added to large logits, the noise would be rounded away. Infinite ones are ties too.
        let gaps = logits.eq(&largest).if_else(0, &logits - &largest);
        let scores = gaps + draw(&GUMBEL, logits.shape(), DType::F32, &[], source);
        let is_sound =
            largest.gt(f32::NEG_INFINITY).reshape(&scores.shape()[..scores.ndim().max(1) - 1]);
        let zeros = is_sound.if_else(0.0, f32::NAN).map(&REFUSE_NAN, DType::F32);
        scores.argmax(-1) + zeros.cast(DType::I32)
    }

    /// Zeroes each element with probability `p`, and scales the rest by `1 / (1 - p)`.
    #[track_caller]
    pub fn dropout(&self, p: f32) -> Self {
        let scalars = [threshold("dropout", p), if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 }.into()];
        keyed(&DROPOUT, self.shape(), self.device().next_key())
            .scalars(scalars)
            .of(&[&self.float()])
    }
}
