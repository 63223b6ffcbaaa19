//! Every family of operations exports. `tests/interop/onnx_runtime.py` runs the files.

use super::*;

const EXAMPLE_BATCH: usize = 4;
const OTHER_BATCHES: [usize; 3] = [1, 5, 12];

/// Exports `model`. For the script, it also saves inputs and outputs at other batch sizes.
fn export(name: &str, model: &impl Layer, input: impl Fn(usize) -> Tensor) {
    let file = exported(model, &input(EXAMPLE_BATCH)).unwrap_or_else(|e| panic!("{name}: {e}"));
    let Some(folder) = script_folder() else { return };
    let mut samples = Named::default();
    model.eval();
    for batch in OTHER_BATCHES {
        let x = input(batch);
        samples.add(format!("input.{batch}"), &x);
        samples.add(format!("output.{batch}"), &model.forward(&x));
    }
    std::fs::write(folder.join(format!("{name}.onnx")), file).unwrap();
    save_weights(&samples, folder.join(format!("{name}.safetensors"))).unwrap();
}

/// Exports each function of `x`, which is `input(batch size, device)`.
macro_rules! family {
    ($family:ident, $x:ident = $input:expr; $($name:ident: $body:expr,)*) => {
        #[test]
        fn $family() {
            let device = cpu();
            $(export(
                concat!(stringify!($family), ".", stringify!($name)),
                &Function(|$x: &Tensor| $body),
                |batch| $input(batch, &device),
            );)*
        }
    };
}

fn normal(shape: &[usize]) -> impl Fn(usize, &Device) -> Tensor {
    move |batch, device| Tensor::randn([&[batch], shape].concat(), device)
}

fn digits(batch: usize, device: &Device) -> Tensor {
    Tensor::randint([batch, 6], 0, 10, device)
}

/// Weights that are the same in each call.
fn weights<const N: usize>(shape: [usize; N], x: &Tensor) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(|i: usize| (i as f32).sin()).collect();
    Tensor::from_slice(&values, shape, x.device())
}

fn flags(x: &Tensor) -> Tensor {
    x.gt(4)
}

fn conv() -> ConvOptions {
    ConvOptions::default()
}

fn pool(kernel: usize, stride: usize) -> PoolOptions {
    PoolOptions::new(kernel).stride(stride)
}

fn attend(x: &Tensor, options: AttentionOptions) -> Tensor {
    let heads = x.linear(&weights([6, 6], x)).reshape([-1, 5, 2, 3]).transpose(1, 2);
    scaled_dot_product_attention(&heads, &heads.cos(), &heads.sin(), options)
}

fn slope(x: &Tensor, function: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let x = x.requires_grad();
    grad(&function(&x).square().sum(..), &[&x]).remove(0)
}

#[test]
fn models() {
    let device = cpu();
    for name in ["mlp-dropout", "lenet", "resnet9"] {
        let (spec, shape) = workload(name);
        let model = spec.build(&shape, &device).unwrap();
        scramble_norms(&model, &device);
        export(&format!("models.{name}"), &model, |batch| normal(&shape)(batch, &device));
    }
    let model = Sequential::new()
        .append(Function(|x: &Tensor| (x.float() / 255 - 0.5) * 3))
        .append(Linear::new(6, 6, &device))
        .append(BatchNorm1d::new(6, &device).eps(0.1));
    scramble_norms(&model, &device);
    export("models.bytes", &model, |batch| (digits(batch, &device) * 25).cast(DType::U8));
}

family! { elementwise, x = normal(&[5, 6]);
    identity: x.clone(),
    constant: weights([2], x),
    arithmetic: (x + 1) * x - 2.0 / (x.abs() + 1) - weights([6], x),
    powers: x.abs().pow(1.5) + x.pow(2) + x.abs().sqrt() + (x.square() + 1).rsqrt(),
    exponentials: x.exp() + x.abs().log() + (x.abs() + 1).reciprocal(),
    near_one: x.expm1() + x.abs().log1p(),
    near_zero: ((x * 1e-6).expm1() + (x * 1e-6).log1p()) * 1e6 + (x * 4e-3).log1p() * 1e2,
    curves: x.sin() + x.cos() + x.tanh() + x.erf(),
    rounding: x.floor() + x.ceil() * 10 + (x * 2).floor().lerp(0, 0.5).round() * 100 + x.sign(),
    limits: x.clamp(-0.5, 0.5) + x.maximum(x.sin()) + x.minimum(0.1),
    activations: x.relu() + x.sigmoid() + x.softplus() + x.logsigmoid() + x.silu(),
    more_activations: x.gelu() + x.gelu_tanh() + x.leaky_relu(0.1) + x.elu(0.7),
    saturated: (x * 100).sigmoid() + (x * 100).softplus() + (x * 100).elu(1.0),
    finite: x.log().isnan() + (1.0 / x.relu()).isfinite() * 2,
    masks: x.tril(1) + x.triu(-1).masked_fill(&x.lt(0), 3),
    casts: (x * 9).cast(DType::I32),
    ramps: x * Tensor::linspace(0.0, 1.0, 6, x.device()).matmul(&Tensor::eye(6, x.device())),
    read_constant: x * weights([3], x).sum(0).item().unwrap(),
    own_gradient: x.exp().with_gradient(&[x], |g, _, y| vec![g * y]).detach().contiguous(),
    checkpointed: wgrad::checkpoint(&x.requires_grad(), |x| x.sin() * 2),
}

family! { integers, x = digits;
    arithmetic: (-x * 3 + 7).abs().relu().floor().ceil().round() + (x - 4).sign(),
    power: x.pow(3) + (x - 4).square(),
    comparisons: x.eq(1) + x.ne(2) * 2 + x.lt(3) * 4 + x.le(4) * 8 + x.ge(6) * 16,
    logic: flags(x).logical_and(x.lt(8)).logical_or(x.eq(0)).logical_xor(x.eq(5)).logical_not(),
    flags: flags(x).if_else(x.eq(5), x.eq(1)).maximum(x.eq(9)).lt(flags(x)),
    moved_flags: flags(x).pad(&[[1, 2]], 1).flip(1).t().amax(0),
    bytes: (x * 70 - 100).cast(DType::U8).pad(&[[1, 0]], 7).minimum(flags(x).amax(..)),
    wrapped: (x * 70 - 100).cast(DType::U8),
    reductions: x.sum(1) + x.amax(1) + x.amin(1) + flags(x).sum(1) + flags(x).any(1) + x.all(1),
    positions: x.argmax(1) + x.argmin(1) * 10 + flags(x).argmax(1) * 100,
    sorted: x.argsort(1) + x.cumsum(1) * 10 + flags(x).argsort(1) * 1000,
    tied_top: x.topk(4, 1).1,
    embedding: embedding(x, &weights([10, 3], x)),
    byte_embedding: embedding(&x.cast(DType::U8), &weights([10, 3], x)),
    one_hot: x.one_hot(10),
    gather: weights([1, 10], x).expand([x.size(0), 10]).gather(1, x),
    scatter: x.one_hot(10).sum(1).scatter_add(1, x, &x.sin()),
    counts: Tensor::full([10], 0, x.device()).scatter_add(0, &x.flatten(0), &x.flatten(0)),
    loss: cross_entropy(&embedding(x, &weights([10, 10], x)).mean(1), &x.select(1, 0)),
}

family! { reductions, x = normal(&[5, 6]);
    sums: x.sum(1) + x.sum([0, 1]) + x.sum(..) + x.mean(keepdim([1, 2])).squeeze(2),
    extremes: x.amax(-1) + x.amin(keepdim(0)).mean(2),
    spreads: x.var(2) + x.std(2) + x.logsumexp(2) + x.norm(2.0, 2) + x.norm(3.0, 2),
    over_the_batch: x - x.mean(0) + x.var(..) + x.var([0, 1]) + x.cumsum(0),
    softmax: x.softmax(1) + x.log_softmax(-1) + x.softmax(0),
    positions: x.argmax(0) + x.argmin(1).sum(0),
    scalars: x.sum(..).softmax(0) + x.sum(..).argmax(0) + x.mean(..).amax(..).cumsum(0),
    sort: x.sort(1).0 + x.argsort(-1) + x.sort(0).0,
    top: x.topk(2, 1).0 + x.topk(2, 1).1,
}

family! { views, x = normal(&[5, 6]);
    merged: x.reshape([-1, 6]).softmax(1).reshape([-1, 3]).flatten(0),
    batch_inside: x.permute([1, 0, 2]).flatten(1).sin().reshape([5, x.size(0), 2, 3]),
    same_shape_at_one_size: x.sum([1, 2]).unsqueeze(1).expand([-1, 3]).reshape([3, x.size(0)]),
    pairs: (x.sum([1, 2]).unsqueeze(1) - x.mean([1, 2])).reshape([x.size(0), 1, x.size(0)]),
    flat_pairs: x.flatten(1).matmul(&x.flatten(1).t()).flatten(0),
    token: Tensor::cat(&[&weights([1, 1, 6], x).expand([x.size(0), 1, 6]), x], 1),
    batch_numbers: x.select(2, 0) * x.size(0) as f32 + Tensor::arange(x.size(0), x.device()).unsqueeze(1),
    flips: x.flip([0, 2]) + x.zeros_like() + x.ones_like(),
    slices: x.slice_step(2, 1.., 2).slice(1, 1..-1) + x.narrow(1, 2, 3).split(3, 2).remove(1),
    batch_slices: x.slice(0, 1..) - x.slice(0, ..-1) + x.select(0, -1),
    halves: Tensor::cat(&[x, &x.sin()], 0).narrow(0, x.size(0), x.size(0)),
    stack: Tensor::stack(&x.split(1, 2), 0),
    pads: x.pad(&[[1, 0], [0, 2], [3, 1]], -1.5),
    reflect: x.pad_reflect(&[[0, 2], [3, 1]]),
    unfold: x.unfold(1, 3, 2).unfold(2, 2, 1),
    index_select: x.index_select(1, &labels(&[4, 0, 0], x.device())),
}

family! { layers, x = normal(&[5, 6]);
    linear: x.linear(&weights([3, 6], x)) + weights([3], x),
    shared_product: {
        let product = x.flatten(1).matmul(&weights([30, 2], x));
        (&product + 1) * &product
    },
    products: x.matmul(&x.transpose(1, 2)).matmul(&weights([5], x)) + weights([6], x).matmul(&x.transpose(1, 2)),
    conv1d: x.conv1d(&weights([2, 5, 3], x), conv().stride(2).padding(1)),
    layer_norm: layer_norm(x, &weights([6], x), &weights([6], x).cos(), NormOptions::default().eps(0.1)),
    group_norm: group_norm(&x.transpose(1, 2), 3, &weights([6], x), &weights([6], x), NormOptions::default()),
    batch_statistics: batch_norm(x, &weights([5], x), &weights([5], x), NormOptions::default()),
    attention: attend(x, AttentionOptions::default().causal(true)),
    masked_attention: attend(x, AttentionOptions::default().mask(&weights([5, 5], x).gt(0).tril(-1))),
    losses: mse_loss(x, &x.sin()) + huber_loss(x, &x.cos()) + binary_cross_entropy_with_logits(x, &x.sigmoid()),
    slope: slope(x, |x| x.linear(&weights([4, 6], x)).relu().slice(1, 1..).matmul(&x.narrow(1, 0, 4)).mean(1)),
}

family! { images, x = normal(&[4, 9, 8]);
    conv: x.conv2d(&weights([3, 4, 3, 2], x), conv().stride([2, 1]).padding([1, 2]).dilation([1, 2])),
    grouped: x.conv2d(&weights([6, 2, 3, 3], x), conv().groups(2)) + weights([6], x).reshape([6, 1, 1]),
    depthwise: x.conv2d(&weights([8, 1, 3, 3], x), conv().groups(4).padding(1)),
    not_a_bias: x.conv2d(&weights([8, 4, 1, 1], x), conv()) + weights([8], x).reshape([1, 1, 8]),
    transposed: x.conv_transpose2d(&weights([4, 3, 3, 2], x), conv().stride([2, 3]).padding([1, 0]).output_padding([1, 2])),
    grouped_transposed: x.conv_transpose2d(&weights([4, 1, 2, 3], x), conv().groups(2).dilation(2)) + weights([2], x).reshape([2, 1, 1]),
    max_pool: x.max_pool2d(2),
    avg_pool: x.avg_pool2d(pool(3, 2).padding(1)),
    adaptive: x.adaptive_avg_pool2d([3, 2]).sum(2) + x.adaptive_avg_pool2d([4, 2]).sum(2),
    nearest: x.upsample_nearest2d([2, 3]),
    bilinear: x.resize_bilinear([5, 13], SampleOptions::default()),
    corners: x.resize_bilinear([12, 3], SampleOptions::default().align_corners(true)),
    warp: {
        let maps = x.flatten(1).narrow(1, 0, 6).reshape([-1, 2, 3]);
        x.grid_sample(&maps.affine_grid(5, SampleOptions::default()), SampleOptions::default())
    },
    slope: slope(x, |x| x.conv2d(&weights([2, 4, 2, 2], x), conv().stride(2)).max_pool2d(2)),
}

#[test]
fn pools_with_every_option() {
    let device = cpu();
    let mut all = Vec::new();
    for (kernel, stride, dilation) in [(2, 2, 1), (3, 2, 1), (3, 4, 1), (2, 3, 3), (3, 1, 2)] {
        for padding in 0..=usize::div_ceil((kernel - 1) * dilation, 2) {
            let options = pool(kernel, stride).dilation(dilation).padding([padding, padding / 2]);
            all.extend([false, true].map(|ceil_mode| options.ceil_mode(ceil_mode)));
        }
    }
    let model = Function(|x: &Tensor| {
        let pooled = all.iter().flat_map(|&options| {
            let without_padding = x.avg_pool2d(options.count_include_pad(false));
            [x.max_pool2d(options), x.avg_pool2d(options), without_padding].map(|y| y.flatten(1))
        });
        Tensor::cat(&pooled.collect::<Vec<_>>(), 1)
    });
    export("images.pools", &model, |batch| normal(&[2, 9, 8])(batch, &device));
}
