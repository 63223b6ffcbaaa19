//! What cannot be exported is an error with the user's line, and writes nothing.

use wgrad::Kernel;

use super::*;

fn refusal(forward: impl Fn(&Tensor) -> Tensor) -> String {
    let example = Tensor::ones([4, 3], &cpu());
    exported(&Function(forward), &example).map(drop).unwrap_err().to_string()
}

#[test]
fn random_draws_and_kernels_are_named() {
    assert_mentions(refusal(|x| x.dropout(0.5)), &["dropout", "random", &here(0)]);
    let noisy = refusal(|x| x + Tensor::randn([3], x.device()));
    assert_mentions(noisy, &["cannot export", "randn", &here(1)]);
    let kernel = Kernel::new("twice", "fn element(i: u32) -> f32 { return 2 * in0[i]; }");
    assert_mentions(refusal(|x| kernel.apply(&[x]) + 1), &["kernel twice", &here(0)]);
}

#[test]
fn the_example_is_never_baked_in() {
    let scaled = refusal(|x| x / x.amax(..).item().unwrap());
    assert_mentions(scaled, &["reads a value", &here(1)]);
    let copied = refusal(|x| vector(&x.sum(0).to_vec().unwrap(), x.device()));
    assert_mentions(copied, &["reads a value", &here(1)]);
    assert_mentions(refusal(|x| x.to(&cpu())), &["reads a value", &here(0)]);
    let threaded = refusal(|x| std::thread::scope(|s| s.spawn(|| x.sum(0)).join().unwrap()));
    assert_mentions(threaded, &["thread", &here(1)]);
}

#[test]
fn the_gradient_of_a_convolution_s_weight_does_not_pass_for_a_convolution() {
    let error = refusal(|x| {
        let weight = Tensor::ones([1, 1, 2, 1], x.device()).requires_grad();
        let y = x.reshape([-1, 1, 3, 1]).conv2d(&weight, ConvOptions::default());
        grad(&y.sum(..), &[&weight]).remove(0)
    });
    assert_mentions(error, &["no operator for the gradient of conv2d", &here(3)]);
}

#[test]
fn a_write_is_refused() {
    let device = cpu();
    let calls = Buffer::new(&Tensor::zeros([], &device));
    let counting = Function(|x: &Tensor| {
        calls.set(&(calls.value() + 1));
        x.relu()
    });
    let error = exported(&counting, &Tensor::ones([2], &device)).unwrap_err();
    assert_mentions(error, &["writes a parameter or buffer", &here(4)]);
}

#[test]
fn a_batch_axis_that_is_not_free_is_refused() {
    let looped = refusal(|x| Tensor::cat(&x.split(1, 0), 0));
    assert_mentions(looped, &["differs between batch sizes 1 and 2", &here(1)]);
    let branched = refusal(|x| if x.size(0) > 1 { x.sin() } else { x.cos() });
    assert_mentions(branched, &["sin", "differs", &here(1)]);
    let longer = refusal(|x| if x.size(0) == 4 { x.sin() } else { x.clone() });
    assert_mentions(longer, &["sin", "batch sizes 1 and 4", &here(1)]);
    assert_mentions(refusal(|x| x.squeeze(0)), &["reshape", "differs", &here(0)]);
    assert_mentions(refusal(|x| x.slice(0, ..100)), &["slice", "batch size", &here(0)]);
    let rooted = refusal(|x| x / (x.size(0) as f32).sqrt());
    assert_mentions(rooted, &["depends on the batch size", &here(1)]);
    let uploaded = refusal(|x| x * vector(&[x.size(0) as f32], x.device()));
    assert_mentions(uploaded, &["upload", "differs"]);
    let fixed = refusal(|x| x.reshape([2, 6]));
    assert_mentions(fixed, &["does not run at batch size 1", "[2, 6]"]);
}

#[test]
fn a_model_past_two_gibibytes_is_refused_before_it_is_read() {
    let device = cpu();
    let table = Tensor::zeros([1 << 29, 1], &device);
    let model = Function(|x: &Tensor| embedding(x, &table));
    let error = exported(&model, &labels(&[0], &device)).unwrap_err();
    assert_mentions(error, &["2147483648 bytes", "2 GiB"]);
    assert_eq!(device.stats().runs, 0);
}

#[test]
fn a_failed_export_keeps_the_earlier_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let example = Tensor::ones([2], &cpu());
    std::fs::write(&path, "earlier").unwrap();
    export_onnx(&Function(|x: &Tensor| x.dropout(0.5)), &example, &path).unwrap_err();
    assert_eq!(std::fs::read(&path).unwrap(), b"earlier");
    let nowhere = export_onnx(&ReLU, &example, folder.path().join("absent/model.onnx"));
    assert_mentions(nowhere.unwrap_err(), &["absent/model.onnx"]);
    let scalar = panic_of(|| export_onnx(&ReLU, &example.sum(0), &path));
    assert_mentions(scalar, &["batch axis", &here(1)]);
}
