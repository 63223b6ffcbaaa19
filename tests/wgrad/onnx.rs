//! Export to ONNX, and weight files. The scripts in `tests/interop` hand both to the real tools.

mod cases;
mod pytorch;
mod refusals;
mod weight_files;

use std::path::PathBuf;

use wgrad::prelude::*;
use wgrad::train::export_onnx;

use crate::common::*;

/// A function as a layer without state.
struct Function<F>(F);

impl<F> Module for Function<F> {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl<F: Fn(&Tensor) -> Tensor> Layer for Function<F> {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0(x)
    }
}

/// Tensors by name, to save or load as a module.
#[derive(Default)]
struct Named(Vec<(String, Buffer)>);

impl Named {
    fn add(&mut self, name: impl ToString, value: &Tensor) {
        self.0.push((name.to_string(), Buffer::new(value)));
    }
}

impl Module for Named {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.iter().for_each(|(name, buffer)| visitor.child(name, buffer));
    }
}

/// The folder that a script in `tests/interop` shares with the tests that it runs.
fn script_folder() -> Option<PathBuf> {
    std::env::var_os("WGRAD_INTEROP_DIR").map(PathBuf::from)
}

/// Moves batch norm's state off its start, where a mix-up of its tensors would not show.
fn scramble_norms(model: &impl Module, device: &Device) {
    let around = |x: Tensor| &x + Tensor::uniform(x.shape(), -0.3, 0.3, device);
    for param in model.parameters().iter().filter(|param| param.value().ndim() == 1) {
        param.set(&around(param.value()));
    }
    model.named_buffers().iter().for_each(|(_, buffer)| buffer.set(&around(buffer.value())));
}

fn exported(model: &impl Layer, example: &Tensor) -> wgrad::Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let result = export_onnx(model, example, &path);
    assert_eq!(folder.path().read_dir().unwrap().count(), usize::from(result.is_ok()));
    result.map(|()| std::fs::read(path).unwrap())
}

fn count(file: &[u8], text: &str) -> usize {
    file.windows(text.len()).filter(|window| *window == text.as_bytes()).count()
}

fn small_cnn(device: &Device) -> Sequential {
    device.seed(0);
    Sequential::new()
        .append(Conv2d::new(1, 2, 3, device))
        .append(BatchNorm2d::new(2, device))
        .append(Dropout::new(0.5))
        .append(Flatten)
        .append(Linear::new(8, 3, device))
}

#[test]
fn the_file_does_not_depend_on_device_mode_freezing_or_example() {
    let device = cpu();
    let expected = exported(&small_cnn(&device), &Tensor::zeros([1, 1, 4, 4], &device)).unwrap();
    for name in ["0.weight", "0.bias", "1.running_mean", "1.running_var", "4.weight"] {
        // Once for the initializer, and once for its use.
        assert_eq!(count(&expected, name), 2, "{name}");
    }
    for device in backends() {
        let model = small_cnn(&device);
        model.eval();
        model.set_frozen(true);
        let example = Tensor::rand([8, 1, 4, 4], &device);
        assert!(no_grad(|| exported(&model, &example)).unwrap() == expected, "on {device}");
    }
}

#[test]
fn exporting_leaves_modes_state_and_the_generator_alone() {
    let outputs = [false, true].map(|exports| {
        let device = cpu();
        let model = small_cnn(&device);
        let x = Tensor::rand([4, 1, 4, 4], &device);
        model.layers()[1].eval();
        if exports {
            exported(&model, &x).unwrap();
        }
        bits(&model.forward(&x))
    });
    assert_eq!(outputs[0], outputs[1]);
}

#[test]
fn a_graph_past_the_budget_of_pending_work_is_exported_whole_and_not_run() {
    let device = cpu();
    let chain = Function(|x: &Tensor| (0..20_000).fold(x.clone(), |x, _| x.sin()));
    let example = vector(&[1.0, 2.0], &device);
    let file = exported(&chain, &example).unwrap();
    // Field 4 of a node, three bytes long: its operator.
    assert_eq!(count(&file, "\x22\x03Sin"), 20_000);
    assert_eq!(device.stats().runs, 0);
}

#[test]
fn realizing_and_printing_in_the_model_compute_nothing() {
    let device = cpu();
    let chatty = Function(|x: &Tensor| {
        let hidden = Buffer::new(&x.sin()).value();
        hidden.realize().unwrap();
        assert_mentions(&hidden, &["not computed"]);
        hidden.cos()
    });
    let example = vector(&[1.0, 2.0], &device);
    let quiet = exported(&Function(|x: &Tensor| x.sin().cos()), &example).unwrap();
    assert_eq!(exported(&chatty, &example).unwrap(), quiet);
    assert_eq!(device.stats().runs, 0);
}

#[test]
fn state_may_have_the_names_of_the_input_and_the_output() {
    #[derive(Module)]
    struct Affine {
        input: Param,
        output: Param,
    }
    impl Layer for Affine {
        fn forward(&self, x: &Tensor) -> Tensor {
            x * self.input.value() + self.output.value()
        }
    }
    let x = vector(&[1.0], &cpu());
    let file = exported(&Affine { input: Param::new(&x), output: Param::new(&x) }, &x).unwrap();
    assert_eq!([count(&file, "input_"), count(&file, "output_")], [2, 2]);
}

#[test]
fn a_tied_weight_is_stored_once() {
    let device = cpu();
    let first = Linear::new(64, 64, &device).without_bias();
    let mut second = Linear::new(64, 64, &device).without_bias();
    second.weight = first.weight.clone();
    let model = Sequential::new().append(first).append(second);
    let file = exported(&model, &Tensor::zeros([1, 64], &device)).unwrap();
    assert_eq!([count(&file, "0.weight"), count(&file, "1.weight")], [3, 0]);
    assert!(file.len() < 64 * 64 * 4 + 500);
}
