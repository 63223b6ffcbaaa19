//! What most programs need: `use wgrad::prelude::*`.

// Each name is listed, since a new one can clash with another glob import in a user's program.

pub use crate::datasets::{self, BatchSource, DataLoader, Dataset, TensorDataset};
#[doc(hidden)]
pub use crate::nn::__skipped;
pub use crate::nn::{
    Activation, AttentionMasks, AttentionOptions, AvgPool2d, BCEWithLogitsLoss, BatchNorm,
    BatchNorm1d, BatchNorm2d, Conv1d, Conv2d, ConvTranspose2d, Copier, CrossEntropyLoss, Dropout,
    DropoutRegression, ELU, Embedding, Ensemble, Evaluating, Flatten, GELU, GRU, GaussianDropout,
    GlobalAvgPool2d, GraphNetwork, GroupNorm, HistogramDensity, HuberLoss, ImageTangents,
    KLDivLoss, L1Loss, LSTM, Lambda, Layer, LayerNorm, LayerSpec, LeakyReLU, Linear, Link,
    LocallyConnected2d, LogisticLoss, MSELoss, MaxPool2d, Mismatch, MixtureDensity, Mode,
    ModelSpec, Module, MonteCarloPrediction, MultiheadAttention, NormOptions, Part, Pruner, RBM,
    RMSNorm, ReLU, Reduction, ResNet, ResNet9, Residual, Sequential, SiLU, Sigmoid,
    SoftWeightSharing, Softplus, StateDict, StateValue, Stateful, Subsampling2d, Summary, Tanh,
    Topology, Unflatten, Unit, UnitBias, Visitor, batch_norm, batch_norm_eval,
    binary_cross_entropy_with_logits, cosine_similarity, cross_entropy, embedding,
    fourier_magnitudes, gauss_newton_diagonal, group_norm, hessian_diagonal, huber_loss, init,
    kl_div, l1_loss, layer_norm, logistic_loss, monte_carlo_dropout, mse_loss, normalize,
    reinforce_loss, scaled_dot_product_attention, tangent_penalty, weight_decay_penalty,
    weight_elimination_penalty,
};
pub use crate::optim::{
    Adam, AdamW, AveragedModel, ConjugateGradient, CosineAnnealingLR, FiniteDifference, GradScaler,
    LBFGS, LambdaLR, LinearLR, MaxTotalNorm, MissingGradient, OneCycleLR, Optimizer, ParamGroup,
    Position, RMSprop, ReduceLROnPlateau, Rule, RuleOptimizer, SGD, SGDDiffusion, Schedule,
    ScheduleMove, Scheduler, StepLR, Update, best_of_restarts, grow_while_improving,
};
pub use crate::train::{Trainer, evaluate, load_weights, save_weights};
pub use crate::{
    Buffer, ConvOptions, DType, Device, Gradients, Param, PoolOptions, SampleOptions, Tensor, grad,
    keepdim, no_grad,
};
