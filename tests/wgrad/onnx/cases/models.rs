//! Whole models, made of the built-in layers.

use super::*;

#[test]
fn workloads() {
    let device = cpu();
    for name in ["mlp-dropout", "lenet", "resnet9"] {
        let (spec, shape) = workload(name);
        let model = spec.build(&shape, &device).unwrap();
        scramble_norms(&model, &device);
        export(&format!("models.{name}"), &model, |batch| normal(&shape)(batch, &device));
    }
}

#[test]
fn standardized_bytes() {
    let device = cpu();
    let model = Sequential::new()
        .append(Function(|x: &Tensor| (x.float() / 255 - 0.5) * 3))
        .append(Linear::new(6, 6, &device))
        .append(BatchNorm1d::new(6, &device).eps(0.1));
    scramble_norms(&model, &device);
    export("models.bytes", &model, |batch| (digits(batch, &device) * 25).cast(DType::U8));
}

#[test]
fn sequences() {
    let device = cpu();
    let attention = MultiheadAttention::new(8, 2, &device).batch_first(true).causal(true);
    let model = Sequential::new()
        .append(Embedding::new(10, 8, &device).padding_idx(0))
        .append(Residual::new(attention.dropout(0.5)))
        .append(LayerNorm::new([8], &device))
        .append(Conv1d::new(6, 4, 3, &device).padding(1))
        .append(GroupNorm::new(2, 4, &device))
        .append(GELU)
        .append(Linear::new(8, 3, &device));
    scramble_norms(&model, &device);
    export("models.sequences", &model, |batch| digits(batch, &device));
}

#[test]
fn recurrent() {
    let device = cpu();
    let model = Sequential::new()
        .append(LSTM::new(3, 4, &device).batch_first(true).bidirectional(true))
        .append(GRU::new(8, 2, &device).batch_first(true));
    export("models.recurrent", &model, |batch| normal(&[19, 3])(batch, &device));
}

#[test]
fn decoder() {
    let device = cpu();
    let model = ConvTranspose2d::new(4, 2, 3, &device).stride(2).padding(1).output_padding(1);
    export("models.decoder", &model, |batch| normal(&[4, 3, 3])(batch, &device));
}
