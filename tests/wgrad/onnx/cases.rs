//! Every family of operations exports. `tests/interop/onnx_runtime.py` runs the files.

mod models;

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

/// Gives what exports one function of `input(batch size, device)`, by its name.
fn family(
    family: &str,
    input: impl Fn(usize, &Device) -> Tensor,
) -> impl Fn(&str, fn(&Tensor) -> Tensor) {
    let device = cpu();
    move |name, function| {
        export(&format!("{family}.{name}"), &Function(function), |batch| input(batch, &device));
    }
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
fn elementwise() {
    let case = family("elementwise", normal(&[5, 6]));
    case("identity", |x| x.clone());
    case("constant", |x| weights([2], x));
    case("arithmetic", |x| (x + 1) * x - 2.0 / (x.abs() + 1) - weights([6], x));
    case("powers", |x| x.abs().pow(1.5) + x.pow(2) + x.abs().sqrt() + (x.square() + 1).rsqrt());
    case("exponentials", |x| x.exp() + x.abs().log() + (x.abs() + 1).reciprocal());
    case("near_one", |x| x.expm1() + x.abs().log1p());
    case("near_zero", |x| {
        ((x * 1e-6).expm1() + (x * 1e-6).log1p()) * 1e6 + (x * 4e-3).log1p() * 1e2
    });
    case("curves", |x| x.sin() + x.cos() + x.tanh() + x.erf());
    case("rounding", |x| {
        x.floor() + x.ceil() * 10 + (x * 2).floor().lerp(0, 0.5).round() * 100 + x.sign()
    });
    case("lerp", |x| x.lerp(x.cos(), x.sigmoid()) + x.pow(3.0));
    case("limits", |x| x.clamp(-0.5, 0.5) + x.maximum(x.sin()) + x.minimum(0.1));
    case("activations", |x| x.relu() + x.sigmoid() + x.softplus() + x.logsigmoid() + x.silu());
    case("more_activations", |x| x.gelu() + x.gelu_tanh() + x.leaky_relu(0.1) + x.elu(0.7));
    case("saturated", |x| (x * 100).sigmoid() + (x * 100).softplus() + (x * 100).elu(1.0));
    case("finite", |x| x.log().isnan() + (1.0 / x.relu()).isfinite() * 2);
    case("masks", |x| x.tril(1) + x.triu(-1).masked_fill(&x.lt(0), 3));
    case("casts", |x| (x * 9).cast(DType::I32));
    case("ramps", |x| {
        x * Tensor::linspace(0.0, 1.0, 6, x.device()).matmul(&Tensor::eye(6, x.device()))
    });
    case("read_constant", |x| x * weights([3], x).sum(0).item().unwrap());
    case("own_gradient", |x| {
        x.exp().with_gradient(&[x], |g, _, y| vec![g * y]).detach().contiguous()
    });
    case("checkpointed", |x| wgrad::checkpoint(&x.requires_grad(), |x| x.sin() * 2));
}

#[test]
fn integers() {
    let case = family("integers", digits);
    case("arithmetic", |x| (-x * 3 + 7).abs().relu().floor().ceil().round() + (x - 4).sign());
    case("power", |x| x.pow(3) + (x - 4).square());
    case("comparisons", |x| x.eq(1) + x.ne(2) * 2 + x.lt(3) * 4 + x.le(4) * 8 + x.ge(6) * 16);
    case("logic", |x| {
        flags(x).logical_and(x.lt(8)).logical_or(x.eq(0)).logical_xor(x.eq(5)).logical_not()
    });
    case("flags", |x| flags(x).if_else(x.eq(5), x.eq(1)).maximum(x.eq(9)).lt(flags(x)));
    case("moved_flags", |x| flags(x).pad(&[[1, 2]], 1).flip(1).t().amax(0));
    case("bytes", |x| (x * 70 - 100).cast(DType::U8).pad(&[[1, 0]], 7).minimum(flags(x).amax(..)));
    case("wrapped", |x| (x * 70 - 100).cast(DType::U8));
    case("reductions", |x| {
        x.sum(1) + x.amax(1) + x.amin(1) + flags(x).sum(1) + flags(x).any(1) + x.all(1)
    });
    case("positions", |x| x.argmax(1) + x.argmin(1) * 10 + flags(x).argmax(1) * 100);
    case("sorted", |x| x.argsort(1) + x.cumsum(1) * 10 + flags(x).argsort(1) * 1000);
    case("narrow_sums", |x| x.cast(DType::U8).cumsum(1) + flags(x).cumsum(0) + x.sum(0));
    case("tied_top", |x| x.topk(4, 1).1);
    case("embedding", |x| embedding(x, &weights([10, 3], x)));
    case("byte_embedding", |x| embedding(&x.cast(DType::U8), &weights([10, 3], x)));
    case("one_hot", |x| x.one_hot(10));
    case("gather", |x| weights([1, 10], x).expand([x.size(0), 10]).gather(1, x));
    case("scatter", |x| x.one_hot(10).sum(1).scatter_add(1, x, &x.sin()));
    case("counts", |x| {
        Tensor::full([10], 0, x.device()).scatter_add(0, &x.flatten(0), &x.flatten(0))
    });
    case("loss", |x| cross_entropy(&embedding(x, &weights([10, 10], x)).mean(1), &x.select(1, 0)));
}

#[test]
fn reductions() {
    let case = family("reductions", normal(&[5, 6]));
    case("sums", |x| x.sum(1) + x.sum([0, 1]) + x.sum(..) + x.mean(keepdim([1, 2])).squeeze(2));
    case("extremes", |x| x.amax(-1) + x.amin(keepdim(0)).mean(2));
    case("spreads", |x| x.var(2) + x.std(2) + x.logsumexp(2) + x.norm(2.0, 2) + x.norm(3.0, 2));
    case("spread_slope", |x| slope(x, |x| x.var(2)));
    case("over_the_batch", |x| x - x.mean(0) + x.var(..) + x.var([0, 1]) + x.cumsum(0));
    case("softmax", |x| x.softmax(1) + x.log_softmax(-1) + x.softmax(0));
    case("positions", |x| x.argmax(0) + x.argmin(1).sum(0));
    case("scalars", |x| x.sum(..).softmax(0) + x.sum(..).argmax(0) + x.mean(..).amax(..).cumsum(0));
    case("sort", |x| x.sort(1).0 + x.argsort(-1) + x.sort(0).0);
    case("top", |x| x.topk(2, 1).0 + x.topk(2, 1).1);
}

#[test]
fn views() {
    let case = family("views", normal(&[5, 6]));
    case("merged", |x| x.reshape([-1, 6]).softmax(1).reshape([-1, 3]).flatten(0));
    case("batch_inside", |x| x.permute([1, 0, 2]).flatten(1).sin().reshape([5, x.size(0), 2, 3]));
    case("same_shape_at_one_size", |x| {
        x.sum([1, 2]).unsqueeze(1).expand([-1, 3]).reshape([3, x.size(0)])
    });
    case("pairs", |x| {
        (x.sum([1, 2]).unsqueeze(1) - x.mean([1, 2])).reshape([x.size(0), 1, x.size(0)])
    });
    case("flat_pairs", |x| x.flatten(1).matmul(&x.flatten(1).t()).flatten(0));
    case("token", |x| Tensor::cat(&[&weights([1, 1, 6], x).expand([x.size(0), 1, 6]), x], 1));
    case("batch_numbers", |x| {
        x.select(2, 0) * x.size(0) as f32 + Tensor::arange(x.size(0), x.device()).unsqueeze(1)
    });
    case("flips", |x| x.flip([0, 2]) + x.zeros_like() + x.ones_like());
    case("slices", |x| {
        x.slice_step(2, 1.., 2).slice(1, 1..4) + x.narrow(1, 2, 3).split(3, 2).remove(1)
    });
    case("batch_slices", |x| x.slice(0, 1..) - x.slice(0, ..-1) + x.select(0, -1));
    case("halves", |x| Tensor::cat(&[x, &x.sin()], 0).narrow(0, x.size(0), x.size(0)));
    case("stack", |x| Tensor::stack(&x.split(1, 2), 0));
    case("pads", |x| x.pad(&[[1, 0], [0, 2], [3, 1]], -1.5));
    case("reflect", |x| x.pad_reflect(&[[0, 2], [3, 1]]));
    case("unfold", |x| x.unfold(1, 3, 2).unfold(2, 2, 1));
    case("index_select", |x| x.index_select(1, &labels(&[4, 0, 0], x.device())));
}

#[test]
fn layers() {
    let case = family("layers", normal(&[5, 6]));
    case("linear", |x| x.linear(&weights([3, 6], x)) + weights([3], x));
    case("shared_product", |x| {
        let product = x.flatten(1).matmul(&weights([30, 2], x));
        (&product + 1) * &product
    });
    case("products", |x| {
        x.matmul(&x.transpose(1, 2)).matmul(&weights([5], x))
            + weights([6], x).matmul(&x.transpose(1, 2))
    });
    case("conv1d", |x| x.conv1d(&weights([2, 5, 3], x), conv().stride(2).padding(1)));
    case("layer_norm", |x| {
        layer_norm(x, &weights([6], x), &weights([6], x).cos(), NormOptions::default().eps(0.1))
    });
    case("group_norm", |x| {
        group_norm(
            &x.transpose(1, 2),
            3,
            &weights([6], x),
            &weights([6], x),
            NormOptions::default(),
        )
    });
    case("batch_statistics", |x| {
        batch_norm(x, &weights([5], x), &weights([5], x), NormOptions::default())
    });
    case("attention", |x| attend(x, AttentionOptions::default().causal(true)));
    case("masked_attention", |x| {
        attend(x, AttentionOptions::default().mask(&weights([5, 5], x).gt(0).tril(-1)))
    });
    case("losses", |x| {
        mse_loss(x, &x.sin())
            + huber_loss(x, &x.cos())
            + binary_cross_entropy_with_logits(x, &x.sigmoid())
    });
    case("slope", |x| {
        slope(x, |x| {
            x.linear(&weights([4, 6], x)).relu().slice(1, 1..).matmul(&x.narrow(1, 0, 4)).mean(1)
        })
    });
}

#[test]
fn images() {
    let case = family("images", normal(&[4, 9, 8]));
    case("conv", |x| {
        x.conv2d(&weights([3, 4, 3, 2], x), conv().stride([2, 1]).padding([1, 2]).dilation([1, 2]))
    });
    case("grouped", |x| {
        x.conv2d(&weights([6, 2, 3, 3], x), conv().groups(2)) + weights([6], x).reshape([6, 1, 1])
    });
    case("depthwise", |x| x.conv2d(&weights([8, 1, 3, 3], x), conv().groups(4).padding(1)));
    case("not_a_bias", |x| {
        x.conv2d(&weights([8, 4, 1, 1], x), conv()) + weights([8], x).reshape([1, 1, 8])
    });
    case("transposed", |x| {
        x.conv_transpose2d(
            &weights([4, 3, 3, 2], x),
            conv().stride([2, 3]).padding([1, 0]).output_padding([1, 2]),
        )
    });
    case("grouped_transposed", |x| {
        x.conv_transpose2d(&weights([4, 1, 2, 3], x), conv().groups(2).dilation(2))
            + weights([2], x).reshape([2, 1, 1])
    });
    case("dilated_transposed", |x| {
        x.conv_transpose2d(
            &weights([4, 1, 2, 2], x),
            conv().dilation(4).stride([1, 2]).output_padding(3),
        )
    });
    case("max_pool", |x| x.max_pool2d(2));
    case("padded_slope", |x| slope(x, |x| x.max_pool2d(pool(3, 2).padding(1))));
    case("avg_pool", |x| x.avg_pool2d(pool(3, 2).padding(1)));
    case("adaptive", |x| {
        x.adaptive_avg_pool2d([3, 2]).sum(2) + x.adaptive_avg_pool2d([4, 2]).sum(2)
    });
    case("nearest", |x| x.upsample_nearest2d([2, 3]));
    case("bilinear", |x| x.resize_bilinear([5, 13], SampleOptions::default()));
    case("corners", |x| x.resize_bilinear([12, 3], SampleOptions::default().align_corners(true)));
    case("warp", |x| {
        let maps = x.flatten(1).narrow(1, 0, 6).reshape([-1, 2, 3]);
        x.grid_sample(&maps.affine_grid(5, SampleOptions::default()), SampleOptions::default())
    });
    case("slope", |x| {
        slope(x, |x| x.conv2d(&weights([2, 4, 2, 2], x), conv().stride(2)).max_pool2d(2))
    });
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
