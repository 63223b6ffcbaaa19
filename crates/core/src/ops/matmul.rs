//! Matrix products.

use crate::context;
use crate::dtype::Kind;
use crate::operation::{Action, Operation, Reads};
use crate::plan::Product;
use crate::record::Record;
use crate::record::TensorInternals;
use crate::shape::{self, Shape};
use crate::tensor::Tensor;

struct Matmul {
    /// With the transposes inside, a weight's gradient comes out in the weight's own layout.
    transposed: [bool; 2],
    mixed_precision: bool,
}
crate::settings!(Matmul { transposed, mixed_precision });

static MATMUL: Operation<Matmul> = Operation::primitive("matmul", |builder, step| {
    let Matmul { transposed, mixed_precision } = step.settings;
    if step.inputs[0].shape.contains(&0) {
        return builder.zeros(step.shape, Kind::Float);
    }
    let batch = &step.shape[..step.shape.len() - 2];
    let operands = [0, 1].map(|side| {
        let x = &step.inputs[side];
        let mut order: Shape = (0..x.shape.len()).collect();
        // An operand's summed axis is last, which the right one's is only when transposed.
        if transposed[side] != (side == 1) {
            order.swap(x.shape.len() - 2, x.shape.len() - 1);
        }
        let matrix = [2, 1].map(|from_end| x.shape[order[order.len() - from_end]]);
        builder.operand(x, matrix, |builder, x| {
            let x = builder.permute(x, &order);
            builder.broadcast(&x, &[batch, &matrix].concat())
        })
    });
    builder.product(
        Product::new(operands, mixed_precision && builder.limits.mixed_precision),
        step.shape,
    )
})
.gradient(Reads::Inputs, |b, input| {
    let left = &b.inputs[0];
    let right = &b.inputs[1];
    let g = b.grad;
    let Matmul { transposed: [left_flipped, right_flipped], mixed_precision: precision } =
        b.settings;
    match (input, left_flipped, right_flipped) {
        (0, false, _) => multiply([g, right], [false, !right_flipped], precision),
        (0, true, _) => multiply([right, g], [right_flipped, true], precision),
        (_, _, false) => multiply([left, g], [!left_flipped, false], precision),
        (_, _, true) => multiply([g, left], [true, left_flipped], precision),
    }
})
.action(|Matmul { transposed, .. }| Action::Matmul { transposed });

/// The product of two batches of matrices whose shapes are known to fit.
#[track_caller]
fn multiply([left, right]: [&Tensor; 2], transposed: [bool; 2], mixed_precision: bool) -> Tensor {
    let a = left.shape().split_at(left.ndim() - 2);
    let b = right.shape().split_at(right.ndim() - 2);
    let mut shape = shape::broadcast(a.0, b.0).expect("the batches were checked");
    shape.extend([a.1[usize::from(transposed[0])], b.1[usize::from(!transposed[1])]]);
    Record::with(&MATMUL, Matmul { transposed, mixed_precision }, &shape).of(&[left, right])
}

/// The gradients of both factors of [`Tensor::matmul`], neither of them a vector, given `grad`.
pub(super) fn matmul_gradients(
    [left, right]: [&Tensor; 2],
    grad: &Tensor,
    mixed_precision: bool,
) -> [Tensor; 2] {
    if left.ndim() > 2 && right.ndim() == 2 {
        let [of_rows, of_right] =
            matmul_gradients([&left.rows(), right], &grad.rows(), mixed_precision);
        return [of_rows.reshape(left.shape()), of_right];
    }
    [
        multiply([grad, right], [false, true], mixed_precision).fitted_to(left.shape()),
        multiply([left, grad], [true, false], mixed_precision).fitted_to(right.shape()),
    ]
}

impl Tensor {
    /// The matrix product, by NumPy's rules: leading axes broadcast, and a vector gains an axis.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        self.expect_float("matmul");
        other.expect_float("matmul");
        let a = self.shape();
        let b = other.shape();
        let a_batch = &a[..a.len().saturating_sub(2)];
        let b_batch = &b[..b.len().saturating_sub(2)];
        let fits = !a.is_empty()
            && a.last() == b.get(b_batch.len())
            && shape::broadcast(a_batch, b_batch).is_some();
        assert!(
            fits,
            "matmul: shapes {a:?} and {b:?} do not fit: the left's last extent must be the right's second last, and leading axes must broadcast"
        );
        match (a.len(), b.len()) {
            (_, 1) => self.times_matrix(&other.unsqueeze(0), true).squeeze(-1),
            (_, 2) => self.times_matrix(other, false),
            (1, _) => self.unsqueeze(0).matmul(other).squeeze(-2),
            _ => multiply([self, other], [false; 2], context::current().mixed_precision),
        }
    }

    /// `self` times the transpose of `weight`, whose shape is `[out, in]`.
    #[track_caller]
    pub fn linear(&self, weight: &Self) -> Self {
        self.expect_float("linear");
        weight.expect_float("linear");
        let x = self.shape();
        let w = weight.shape();
        assert!(
            w.len() == 2 && x.last() == w.last(),
            "linear: an input of shape {x:?} does not fit a weight of shape {w:?}: the input's last extent must be the weight's second"
        );
        self.times_matrix(weight, true)
    }

    /// A matrix with a row for each position along the leading axes.
    #[track_caller]
    fn rows(&self) -> Self {
        let (leading, depth) = self.shape().split_at(self.ndim() - 1);
        self.reshape([shape::count(leading), depth[0]])
    }

    /// Leading axes become rows, so that the matrix's gradient is one product.
    #[track_caller]
    fn times_matrix(&self, matrix: &Self, transposed: bool) -> Self {
        let leading = &self.shape()[..self.ndim() - 1];
        let precision = context::current().mixed_precision;
        if leading.len() == 1 {
            return multiply([self, matrix], [false, transposed], precision);
        }
        let rows = multiply([&self.rows(), matrix], [false, transposed], precision);
        rows.reshape([leading, &rows.shape()[1..]].concat())
    }
}
