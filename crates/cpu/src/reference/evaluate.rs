//! The definition of each primitive. Every element is an f64, which holds any i32 exactly.

use std::ops::Range;

use wgrad_core::Result;
use wgrad_core::backend::{Fault, Kind};
use wgrad_core::internal::{try_large_vec, try_vec_with_room};
use wgrad_core::plan::{
    Binary, Id, MIX_FACTORS, MIX_SHIFTS, Opaque, Operand, Plan, Primitive, Product, Rows, Scalar,
    TILE_SIDE, TILE_STEP, TileTransform, Unary,
};

/// `vec![value; count]`, with an error where that would abort the process.
pub(super) fn filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    try_large_vec(std::iter::repeat_n(value, count))
}

pub(super) fn decode(word: u32, kind: Kind) -> f64 {
    if kind == Kind::Float { f32::from_bits(word).into() } else { word.cast_signed().into() }
}

pub(super) fn encode(x: f64, kind: Kind) -> u32 {
    if kind == Kind::Float { (x as f32).to_bits() } else { (x as i32).cast_unsigned() }
}

pub(super) fn unary(op: Unary, kind: Kind, x: f64) -> f64 {
    match op {
        Unary::Neg if kind == Kind::Int => (x as i32).wrapping_neg().into(),
        Unary::Abs if kind == Kind::Int => (x as i32).wrapping_abs().into(),
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Sqrt => x.sqrt(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => libm::erf(x),
        Unary::Floor => x.floor(),
        Unary::Round => x.round_ties_even(),
        Unary::IsNan => x.is_nan().into(),
        Unary::ToFloat => x,
        Unary::ToInt => (x as i32).into(),
        Unary::SortKey if x.is_nan() => i32::MAX.into(),
        Unary::SortKey => f64::from((x.abs() as f32).to_bits()) * x.signum(),
    }
}

/// `kind` is that of the operands.
pub(super) fn binary(op: Binary, kind: Kind, a: f64, b: f64) -> f64 {
    let i = a as i32;
    let j = b as i32;
    let float = kind == Kind::Float;
    match op {
        Binary::Add if float => a + b,
        Binary::Sub if float => a - b,
        Binary::Mul if float => a * b,
        Binary::Div if float => a / b,
        Binary::Add => i.wrapping_add(j).into(),
        Binary::Sub => i.wrapping_sub(j).into(),
        Binary::Mul => i.wrapping_mul(j).into(),
        Binary::Div => (a / b).trunc(),
        Binary::Pow => a.powf(b),
        Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Eq => (a == b).into(),
        Binary::Ne => (a != b).into(),
        Binary::Lt => (a < b).into(),
        Binary::Le => (a <= b).into(),
        Binary::And => (i & j).into(),
        Binary::Or => (i | j).into(),
        Binary::Xor => (i ^ j).into(),
        Binary::Shr => (i.cast_unsigned() >> j).cast_signed().into(),
        Binary::Mix => {
            let rounds = MIX_SHIFTS.into_iter().zip(MIX_FACTORS.into_iter().chain([1]));
            rounds
                .fold((i ^ j).cast_unsigned(), |x, (shift, factor)| {
                    (x ^ x >> shift).wrapping_mul(factor)
                })
                .cast_signed()
                .into()
        }
    }
}

/// The flat indices of one row.
pub(super) fn row(rows: Rows, number: usize) -> impl Iterator<Item = usize> + Clone {
    let first = number / rows.inner * rows.length * rows.inner + number % rows.inner;
    (0..rows.length).map(move |k| first + k * rows.inner)
}

pub(super) fn product(
    product: &Product,
    [left, right]: [&[f64]; 2],
    scalars: &[u32],
) -> Result<Vec<f64>> {
    let [batches, rows, columns, depth] = product.sizes();
    let vectors = |operand: &Operand, data: &[f64], batch: usize, outers: Range<usize>| {
        let mut elements = try_vec_with_room(outers.len() * depth)?;
        for outer in outers {
            let addresses = operand.addresses(batch, outer, operand.batch.start(scalars));
            elements.extend(addresses.map(|at| at.map_or(0.0, |at| data[at])));
        }
        Result::<Vec<f64>>::Ok(elements)
    };
    let mut result = try_vec_with_room(batches * rows * columns)?;
    for batch in 0..batches {
        let right = vectors(&product.right, right, batch, 0..columns)?;
        for row in 0..rows {
            let left = vectors(&product.left, left, batch, row..row + 1)?;
            let dot = |column: &[f64]| left.iter().zip(column).map(|(a, b)| a * b).sum::<f64>();
            result.extend(right.chunks(depth).map(dot));
        }
    }
    Ok(result)
}

/// A tile transform, with `weigh` applied to each of its coefficients.
pub(super) fn tiles(
    transform: TileTransform,
    count: usize,
    input: &[f64],
    weigh: fn(f64) -> f64,
) -> Result<Vec<f64>> {
    let TileTransform { size, channels, padding, tiles, .. } = transform;
    let matrix = transform.role.matrix();
    let pairs = |side: usize| (0..side * side).map(move |number| [number / side, number % side]);
    let mut result = filled(0.0, count)?;
    for index in 0..transform.plane() {
        let tile = [index / channels / tiles[1] % tiles[0], index / channels % tiles[1]];
        let image = index / channels / (tiles[0] * tiles[1]);
        for within in pairs(matrix[0].len()) {
            let coordinate = |axis: usize| {
                usize::try_from((tile[axis] * TILE_STEP + within[axis]) as i64 - padding[axis])
                    .ok()
                    .filter(|&at| at < size[axis])
            };
            let (Some(y), Some(x)) = (coordinate(0), coordinate(1)) else { continue };
            let pixel = ((image * size[0] + y) * size[1] + x) * channels + index % channels;
            for [a, b] in pairs(TILE_SIDE) {
                let entry = (a * TILE_SIDE + b) * transform.plane() + index;
                let weight = matrix[a][within[0]] * matrix[b][within[1]];
                let (from, to) = if transform.to_tiles { (pixel, entry) } else { (entry, pixel) };
                result[to] += if weight == 0.0 { 0.0 } else { weigh(weight) * input[from] };
            }
        }
    }
    Ok(result)
}

fn opaque(work: &Opaque, kind: Kind, count: usize, inputs: &[&[f64]]) -> Result<Vec<f64>> {
    let mut result = filled(0.0, count)?;
    match *work {
        Opaque::Scan(rows) => {
            for number in 0..rows.count() {
                let mut sum = 0.0;
                for i in row(rows, number) {
                    sum = binary(Binary::Add, kind, sum, inputs[0][i]);
                    result[i] = sum;
                }
            }
        }
        Opaque::Sort(rows) => {
            for (keys, positions) in
                inputs[0].chunks(rows.length).zip(result.chunks_mut(rows.length))
            {
                positions.iter_mut().enumerate().for_each(|(i, position)| *position = i as f64);
                // A stable sort would allocate.
                positions.sort_unstable_by_key(|&at| (keys[at as usize] as i32, at as usize));
            }
        }
        Opaque::Scatter { rows, size, shared_index } => {
            for number in 0..rows.count() {
                let first = number / rows.inner * size * rows.inner + number % rows.inner;
                for (k, i) in row(rows, number).enumerate() {
                    let at =
                        first + inputs[0][if shared_index { k } else { i }] as usize * rows.inner;
                    result[at] = binary(Binary::Add, kind, result[at], inputs[1][i]);
                }
            }
        }
        Opaque::Tiles(transform) => result = tiles(transform, count, inputs[0], |weight| weight)?,
        Opaque::Custom(ref kernel) => {
            let narrow = |input: &&[f64]| try_large_vec(input.iter().map(|&x| x as f32));
            let narrowed = inputs.iter().map(narrow).collect::<Result<Vec<_>>>()?;
            let mut output = filled(0.0, count)?;
            kernel.run_twin(&narrowed.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut output);
            result = try_large_vec(output.into_iter().map(f64::from))?;
        }
    }
    Ok(result)
}

pub(super) struct Evaluator<'a> {
    pub plan: &'a Plan,
    pub scalars: &'a [u32],
    pub faults: &'a mut Vec<Fault>,
}

impl Evaluator<'_> {
    /// The elements of value `id`, from those of its inputs.
    pub fn evaluate(&mut self, id: Id, inputs: &[&[f64]]) -> Result<Vec<f64>> {
        let value = &self.plan.values[id];
        let kind = value.kind;
        let count = value.count;
        let each = |element: &dyn Fn(usize) -> f64| try_large_vec((0..count).map(element));
        match &value.primitive {
            Primitive::Input(_) => unreachable!("inputs are given"),
            Primitive::Fill(Scalar::Constant(bits)) => filled(decode(*bits, kind), count),
            Primitive::Fill(Scalar::Argument(scalar)) => {
                filled(decode(self.scalars[*scalar], kind), count)
            }
            Primitive::Iota => each(&|i| i as f64),
            Primitive::View(pattern) => {
                let start = pattern.start(self.scalars);
                each(&|i| inputs[0][(start + pattern.digits_at(i)) as usize])
            }
            Primitive::Copy { .. } => each(&|i| inputs[0][i]),
            Primitive::Unary(op) => each(&|i| unary(*op, kind, inputs[0][i])),
            Primitive::Binary(op) => {
                let operands = self.plan.values[value.inputs[0]].kind.loaded();
                each(&|i| binary(*op, operands, inputs[0][i], inputs[1][i]))
            }
            Primitive::Select => each(&|i| inputs[if inputs[0][i] != 0.0 { 1 } else { 2 }][i]),
            Primitive::Take => each(&|i| inputs[0][inputs[1][i] as usize]),
            Primitive::Trap(scalar) => {
                if let Some(i) = (0..count).find(|&i| inputs[0][i] != inputs[1][i]) {
                    let value = encode(inputs[0][i], kind);
                    Fault { site: self.scalars[*scalar], value }.record(self.faults);
                }
                each(&|i| inputs[1][i])
            }
            Primitive::Faulted(_) => filled((!self.faults.is_empty()).into(), count),
            Primitive::Reduce(op, rows) => each(&|number| {
                row(*rows, number)
                    .map(|i| inputs[0][i])
                    .reduce(|a, b| binary(*op, kind, a, b))
                    .unwrap_or_default()
            }),
            Primitive::Product(matrices) => product(matrices, [inputs[0], inputs[1]], self.scalars),
            Primitive::Opaque(work) => opaque(work, kind, count, inputs),
        }
    }
}
