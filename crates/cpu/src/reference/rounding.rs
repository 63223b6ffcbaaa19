//! How far from the reference rounding alone can take a kernel's f32 result.

use wgrad_core::Result;
use wgrad_core::backend::Kind;
use wgrad_core::internal::try_large_vec;
use wgrad_core::plan::{Binary, Id, Opaque, Primitive, Unary};

use super::evaluate::{self, Evaluator, binary, filled, row, unary};

const ULP: f64 = f32::EPSILON as f64;
const F16_ULP: f64 = 1.0 / 1024.0;
/// Devices may flush anything smaller to zero.
const TINY: f64 = f32::MIN_POSITIVE as f64;

/// A value's elements, and a bound on the error of each. An infinite bound allows anything.
pub(super) struct Bounded {
    pub values: Vec<f64>,
    pub errors: Vec<f64>,
}

impl Bounded {
    pub fn exact(values: Vec<f64>) -> Result<Self> {
        Ok(Self { errors: filled(0.0, values.len())?, values })
    }

    pub fn try_clone(&self) -> Result<Self> {
        let values = try_large_vec(self.values.iter().copied())?;
        Ok(Self { values, errors: try_large_vec(self.errors.iter().copied())? })
    }

    /// Whether a device may give `actual` for element `i`.
    pub fn allows(&self, i: usize, actual: f64) -> bool {
        let expected = self.values[i];
        let error = self.errors[i];
        // An infinity times a number that was flushed to zero is NaN, so the two pass for each other.
        error == f64::INFINITY
            || (actual - expected).abs() <= error
            || actual == expected
            || (expected.is_nan() && !actual.is_finite())
            || (actual.is_nan() && !expected.is_finite())
    }

    fn ends(&self, i: usize) -> [f64; 2] {
        [self.values[i] - self.errors[i], self.values[i] + self.errors[i]]
    }

    fn sizes(&self) -> Result<Vec<f64>> {
        try_large_vec(self.values.iter().map(|x| x.abs()))
    }
}

/// The relative error of a sum of `terms`, against the sum of their sizes. Kernels add in blocks.
fn sum_error(terms: usize) -> f64 {
    ULP * (4.0 + terms.min(1024) as f64 / 4.0)
}

/// How far `results` stray from `exact`. A NaN among them means that anything may happen.
fn spread(exact: f64, results: impl IntoIterator<Item = f64>) -> f64 {
    let distance =
        |x: f64| if x == exact || (x.is_nan() && exact.is_nan()) { 0.0 } else { (x - exact).abs() };
    results
        .into_iter()
        .map(distance)
        .fold(0.0, |most, d| if d.is_nan() { f64::INFINITY } else { most.max(d) })
}

fn unary_error(op: Unary, kind: Kind, x: &Bounded, i: usize, y: f64) -> f64 {
    let carried = match op {
        Unary::Sin | Unary::Cos | Unary::Abs | Unary::Neg => x.errors[i],
        _ => spread(y, x.ends(i).map(|end| unary(op, kind, end))),
    };
    let own = match op {
        Unary::Exp | Unary::Expm1 => (16.0 + 2.0 * x.values[i].abs().min(100.0)) * y.abs(),
        Unary::Sin | Unary::Cos => 8.0,
        Unary::Log | Unary::Log1p | Unary::Tanh | Unary::Erf => 16.0 * y.abs(),
        Unary::Sqrt | Unary::ToFloat => y.abs(),
        _ => 0.0,
    };
    carried + ULP * own
}

fn binary_error(op: Binary, kind: Kind, [a, b]: [&Bounded; 2], i: usize, y: f64) -> f64 {
    let x = a.values[i];
    let z = b.values[i];
    let slack = a.errors[i] + b.errors[i];
    let carried = match op {
        _ if slack == 0.0 => 0.0,
        // At a kink, either side is right.
        Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le => {
            f64::from((x - z).abs() <= slack || slack == f64::INFINITY)
        }
        Binary::Div if z.abs() <= b.errors[i] => f64::INFINITY,
        _ if kind == Kind::Int => f64::INFINITY,
        _ => {
            spread(y, a.ends(i).into_iter().flat_map(|x| b.ends(i).map(|z| binary(op, kind, x, z))))
        }
    };
    let own = match op {
        _ if kind == Kind::Int => 0.0,
        // A compiler may regroup a sum.
        Binary::Add | Binary::Sub => x.abs() + z.abs(),
        Binary::Mul | Binary::Div | Binary::Pow => y.abs(),
        _ => 0.0,
    };
    carried + ULP * own
}

/// Value `id` with its bounds, from those of its inputs.
pub(super) fn bounded(evaluator: &mut Evaluator, id: Id, inputs: &[&Bounded]) -> Result<Bounded> {
    let plan = evaluator.plan;
    let scalars = evaluator.scalars;
    let values =
        evaluator.evaluate(id, &inputs.iter().map(|x| &x.values[..]).collect::<Vec<_>>())?;
    let value = &plan.values[id];
    let each = |error: &dyn Fn(usize) -> f64| try_large_vec((0..value.count).map(error));
    let scaled = |sizes: Vec<f64>, share: f64| {
        each(&|i| if value.kind == Kind::Float { sizes[i] * share } else { 0.0 })
    };
    let mut errors = match &value.primitive {
        Primitive::View(_) | Primitive::Copy { .. } => {
            return Ok(Bounded { values, errors: evaluator.evaluate(id, &[&inputs[0].errors])? });
        }
        Primitive::Trap(_) => each(&|i| inputs[1].errors[i]),
        Primitive::Unary(op) => each(&|i| unary_error(*op, value.kind, inputs[0], i, values[i])),
        Primitive::Binary(op) => {
            let kind = plan.values[value.inputs[0]].kind.loaded();
            each(&|i| binary_error(*op, kind, [inputs[0], inputs[1]], i, values[i]))
        }
        Primitive::Select => each(&|i| match (inputs[0].errors[i], inputs[0].values[i]) {
            (0.0, 0.0) => inputs[2].errors[i],
            (0.0, _) => inputs[1].errors[i],
            _ => spread(values[i], inputs[1].ends(i).into_iter().chain(inputs[2].ends(i))),
        }),
        Primitive::Take => each(&|i| if inputs[1].errors[i] > 0.0 { f64::INFINITY } else { 0.0 }),
        Primitive::Reduce(op, rows) => each(&|number| {
            let x = inputs[0];
            let terms = row(*rows, number);
            match (op, value.kind) {
                (Binary::Add, Kind::Float) => {
                    terms.map(|i| x.errors[i] + x.values[i].abs() * sum_error(rows.length)).sum()
                }
                (Binary::Add, _) => terms.map(|i| x.errors[i]).sum(),
                _ => terms.map(|i| x.errors[i]).fold(0.0, f64::max),
            }
        }),
        // The inputs of these are stored, and so exact.
        Primitive::Product(product) if product.tiled => {
            // Winograd's method mixes neighbours, so any term may lend its rounding to any sum.
            let [left, right] = [0, 1].map(|side| spread(0.0, inputs[side].values.iter().copied()));
            let depth = product.sizes()[3];
            let largest = left * right;
            let error = largest * depth as f64 * sum_error(depth);
            filled(if largest.is_finite() { error } else { f64::INFINITY }, value.count)
        }
        Primitive::Product(product) => {
            let share = sum_error(product.sizes()[3])
                + if product.mixed_precision { 2.0 * F16_ULP } else { 0.0 };
            // Below f16's normal range, its error is absolute.
            let floor = if product.mixed_precision { 2f64.powi(-4) } else { 0.0 };
            let [left, right] = [0, 1]
                .map(|side| try_large_vec(inputs[side].values.iter().map(|x| x.abs().max(floor))));
            scaled(evaluate::product(product, [&left?, &right?], scalars)?, share)
        }
        Primitive::Opaque(opaque) => match &**opaque {
            Opaque::Scan(rows) => {
                scaled(evaluator.evaluate(id, &[&inputs[0].sizes()?])?, sum_error(rows.length))
            }
            Opaque::Scatter { rows, .. } => scaled(
                evaluator.evaluate(id, &[&inputs[0].values, &inputs[1].sizes()?])?,
                ULP * rows.length as f64,
            ),
            Opaque::Tiles(transform) => scaled(
                evaluate::tiles(*transform, value.count, &inputs[0].sizes()?, f64::abs)?,
                sum_error(36),
            ),
            // Nothing is known of a user's arithmetic, so it is judged against its largest result.
            Opaque::Custom(kernel) if kernel.require_twin().is_ok() => {
                let finite = values.iter().filter(|x| x.is_finite());
                filled(1e-4 * finite.fold(0.0, |most, x| x.abs().max(most)), value.count)
            }
            Opaque::Custom(_) => filled(f64::INFINITY, value.count),
            Opaque::Sort(_) => return Bounded::exact(values),
        },
        _ => return Bounded::exact(values),
    }?;
    if value.kind == Kind::Float {
        let unbounded_input = |i: usize| {
            inputs.iter().any(|x| x.errors.len() != value.count || x.errors[i] == f64::INFINITY)
        };
        for (i, (error, x)) in errors.iter_mut().zip(&values).enumerate() {
            *error = match x.is_finite() {
                true if x.abs() + *error < f64::from(f32::MAX) => {
                    *error + if *error > 0.0 || x.abs() < TINY && *x != 0.0 { TINY } else { 0.0 }
                }
                false if !unbounded_input(i) => 0.0,
                _ => f64::INFINITY,
            };
        }
    }
    Ok(Bounded { values, errors })
}

#[test]
fn an_infinity_passes_for_nan_but_not_for_its_negative() {
    let bounded = Bounded::exact(vec![f64::INFINITY, f64::NAN]).unwrap();
    let allowed =
        |i| [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.0].map(|x| bounded.allows(i, x));
    assert_eq!([allowed(0), allowed(1)], [[true, false, true, false], [true, true, true, false]]);
}
