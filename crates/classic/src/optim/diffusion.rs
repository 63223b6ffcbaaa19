//! SGD as a random process (Mandt, Hoffman and Blei 2017).

use wgrad_core::{Error, Result, Tensor, grad_or_zeros, realize, vjp};
use wgrad_nn::internal::Variables;
use wgrad_nn::nn::Module;

use crate::eigen::{self, Eigen};

/// The gradient noise of a small model, and how far plain SGD wanders about a minimum because of it.
///
/// Vectors and matrices run over the trainable parameters, flattened and joined in the order of
/// [`Module::parameters`]. The predictions hold at a minimum, where the loss is near enough to
/// quadratic and the noise to constant, for batches that are drawn afresh at each step.
#[derive(Clone, Debug)]
pub struct SGDDiffusion {
    gradient: Tensor,
    noise: Tensor,
    hessian: Tensor,
    axes: Eigen,
    cases: usize,
    replacement: bool,
}

impl SGDDiffusion {
    /// Measures `model` where it stands. `losses` is on the tape, with one loss for each case.
    ///
    /// It waits for the device, and takes up to 512 weights. Each costs a backward pass, and memory
    /// for a number for each case.
    #[track_caller]
    pub fn new(model: &(impl Module + ?Sized), losses: &Tensor) -> Result<Self> {
        assert!(
            losses.ndim() == 1,
            "SGDDiffusion: the losses have shape {:?}, but must be [cases]: use `Reduction::None`",
            losses.shape()
        );
        let weights = Variables::of("SGDDiffusion", model).values();
        let size = weights.iter().map(Tensor::numel).sum();
        assert!(size > 0, "SGDDiffusion: the model has no trainable weights");
        eigen::check_size("SGDDiffusion", size, "weights")?;
        let cases = losses.numel();
        if cases == 0 {
            return Err(Error::invalid("SGDDiffusion: there are no cases"));
        }

        // An entry of the mean gradient is linear in the cases' shares. Its derivative by them is
        // that entry of every case's gradient, and by the weights a row of the Hessian.
        let shares = Tensor::full([cases], 1.0 / cases as f32, losses.device()).requires_grad();
        let mut leaves: Vec<_> = weights.iter().collect();
        let gradient = joined(&vjp(losses, &leaves, &shares));
        leaves.push(&shares);
        let mut rows = Vec::with_capacity(size);
        for entry in 0..size {
            let row = joined(&grad_or_zeros(&gradient.select(0, entry), &leaves)).detach();
            row.realize()?;
            rows.push(row);
        }
        let rows = Tensor::stack(&rows, 0);
        let hessian = rows.narrow(1, 0, size).contiguous();
        let gradient = gradient.detach();
        let deviations = rows.narrow(1, size, cases) - gradient.unsqueeze(1);
        let noise = deviations.linear(&deviations) / cases as f32;
        realize(&[&gradient, &noise, &hessian])?;
        if !noise.to_vec::<f32>()?.iter().all(|entry| entry.is_finite()) {
            return Err(Error::invalid("SGDDiffusion: a case's gradient is NaN or infinite"));
        }
        let axes = Eigen::of("SGDDiffusion", &hessian)?;
        Ok(Self { gradient, noise, hessian, axes, cases, replacement: false })
    }

    /// Whether a batch may hold a case twice. Default: no, a batch is a uniformly drawn subset.
    pub fn replacement(self, replacement: bool) -> Self {
        Self { replacement, ..self }
    }

    /// The gradient of the mean loss, which is zero at a minimum.
    pub fn gradient(&self) -> &Tensor {
        &self.gradient
    }

    /// `A`, the Hessian of the mean loss.
    pub fn hessian(&self) -> &Tensor {
        &self.hessian
    }

    /// The covariance of a batch's mean gradient: `(C / s) (N - s) / (N - 1)`, or `C / s` with
    /// replacement. For a batch size of 1 it is `C`, that of the cases' gradients.
    #[track_caller]
    pub fn gradient_covariance(&self, batch_size: usize) -> Result<Tensor> {
        self.check_batch_size(batch_size)?;
        let correction = if self.replacement || batch_size == 1 {
            1.0
        } else {
            (self.cases - batch_size) as f32 / (self.cases - 1) as f32
        };
        Ok(&self.noise * (correction / batch_size as f32))
    }

    /// The covariance `Σ` of the weights in the long run: `Σ = (I - εA) Σ (I - εA) + ε² Cov(ĝ)`.
    ///
    /// It is an error if the Hessian is not positive definite, or if SGD diverges at `lr`.
    #[track_caller]
    pub fn stationary_covariance(&self, lr: f32, batch_size: usize) -> Result<Tensor> {
        self.check_stable(lr)?;
        Ok(self.solve(lr, &(self.gradient_covariance(batch_size)? * lr)))
    }

    /// The same in the Ornstein-Uhlenbeck limit of small steps and batches: `AΣ + ΣA = (ε / s) C`.
    #[track_caller]
    pub fn continuous_covariance(&self, lr: f32, batch_size: usize) -> Result<Tensor> {
        self.check_stable(lr)?;
        self.check_batch_size(batch_size)?;
        Ok(self.solve(0.0, &(&self.noise * (lr / batch_size as f32))))
    }

    /// Solves `AΣ + ΣA - step · AΣA = source`, which along the Hessian's axes is a division.
    fn solve(&self, step: f32, source: &Tensor) -> Tensor {
        let Eigen { values, vectors, .. } = &self.axes;
        let column = values.unsqueeze(1);
        let pull = &column + values - &column * values * step;
        let along_axes = vectors.matmul(source).linear(vectors) / pull;
        vectors.t().matmul(&along_axes).matmul(vectors)
    }

    #[track_caller]
    fn check_batch_size(&self, batch_size: usize) -> Result<()> {
        assert!(batch_size > 0, "SGDDiffusion: the batch size must be at least 1");
        if batch_size > self.cases && !self.replacement {
            return Err(Error::invalid(format!(
                "SGDDiffusion: a batch of {batch_size} cannot be drawn from {} cases without replacement",
                self.cases
            )));
        }
        Ok(())
    }

    #[track_caller]
    fn check_stable(&self, lr: f32) -> Result<()> {
        assert!(lr > 0.0, "SGDDiffusion: the learning rate is {lr}, but must be above 0");
        let Eigen { least, greatest, .. } = self.axes;
        if !self.axes.is_positive_definite() {
            return Err(Error::invalid(format!(
                "SGDDiffusion: the Hessian's eigenvalues run from {least:e} to {greatest:e}, so this \
                 is no strict minimum: train further, or add weight decay to the losses"
            )));
        }
        if lr * greatest >= 2.0 {
            return Err(Error::invalid(format!(
                "SGDDiffusion: SGD diverges at the learning rate {lr}, which must be below {}",
                2.0 / greatest
            )));
        }
        Ok(())
    }
}

fn joined(parts: &[Tensor]) -> Tensor {
    let flat: Vec<_> = parts.iter().map(|part| part.flatten(0)).collect();
    Tensor::cat(&flat, 0)
}
