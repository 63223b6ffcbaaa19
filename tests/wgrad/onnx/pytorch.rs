//! The Rust halves of `tests/interop/pytorch.py` and `resnet18.py`, which judge what these write.

use wgrad::train::read_weights;

use super::*;

/// The file of this name in the script's folder.
fn shared(name: &str) -> PathBuf {
    script_folder().expect("a script sets WGRAD_INTEROP_DIR").join(format!("{name}.safetensors"))
}

fn both_backends() -> [(&'static str, Device); 2] {
    [("cpu", cpu()), ("gpu", gpu().expect("the comparison needs a GPU adapter"))]
}

fn cnn(device: &Device) -> Sequential {
    Sequential::new()
        .append(Conv2d::new(3, 8, 3, device).padding(1))
        .append(BatchNorm2d::new(8, device))
        .append(ReLU)
        .append(MaxPool2d::new(2))
        .append(Conv2d::new(8, 16, 3, device).without_bias())
        .append(BatchNorm2d::new(16, device))
        .append(ReLU)
        .append(Flatten)
        .append(Linear::new(16 * 4 * 4, 10, device))
}

#[test]
#[ignore = "tests/interop/pytorch.py runs it"]
fn both_ways_training() {
    for (name, device) in both_backends() {
        let data = read_weights(shared("data"), &device).unwrap();
        let [images, labels] = ["images", "labels"].map(|name| data.tensor(name).unwrap());
        let model = cnn(&device);
        load_weights(&model, shared("start")).unwrap();
        let mut sgd = SGD::new(&model, 0.02).momentum(0.9);
        let mut losses = Vec::new();
        for step in 0..images.size(0) {
            let logits = model.forward(&images.select(0, step));
            losses.push(cross_entropy(&logits, &labels.select(0, step)));
            sgd.step(losses[step].backward()).unwrap();
        }
        save_weights(&model, shared(&format!("trained-{name}"))).unwrap();
        model.eval();
        let mut results = Named::default();
        results.add("losses", &Tensor::stack(&losses, 0));
        results.add("logits", &model.forward(&images.select(0, 0)));
        save_weights(&results, shared(&format!("results-{name}"))).unwrap();
    }
}

#[test]
#[ignore = "tests/interop/pytorch.py runs it"]
fn both_ways_conversions() {
    let device = cpu();
    let mut layers = [Linear::new(3, 3, &device), Linear::new(3, 3, &device)];
    layers[1].weight = layers[0].weight.clone();
    for dtype in ["float16", "bfloat16", "float64"] {
        load_weights(&layers, shared(dtype)).unwrap();
        save_weights(&layers, shared(&format!("{dtype}-back"))).unwrap();
    }
}

#[test]
#[ignore = "tests/interop/resnet18.py runs it"]
fn pretrained_resnet18() {
    for (name, device) in both_backends() {
        let model = ResNet::resnet18(1000, &device);
        load_weights(&model, shared("resnet18")).unwrap();
        model.eval();
        let data = read_weights(shared("data"), &device).unwrap();
        let images = data.tensor("images").unwrap();
        let mut results = Named::default();
        results.add("logits", &no_grad(|| model.forward(images)));
        save_weights(&results, shared(&format!("results-{name}"))).unwrap();
        export_onnx(&model, images, shared("resnet18").with_extension("onnx")).unwrap();
    }
}
