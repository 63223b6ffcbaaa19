//! wgrad's side of `features.py`, which writes the files that this reads.
//!
//! `cargo bench --bench features -- SCALE FOLDER [NAME...]` prints each case's milliseconds.

use std::path::PathBuf;
use std::time::Instant;

use wgrad::Result;
use wgrad::datasets::{Augmentation, LoadOptions, load};
use wgrad::prelude::*;
use wgrad::train::{export_onnx, load_checkpoint, save_checkpoint};

struct Bench {
    scale: usize,
    folder: PathBuf,
    only: Vec<String>,
    device: Device,
}

impl Bench {
    /// Prints the median of half a second's calls, after one that warms up.
    fn time(&self, name: &str, mut call: impl FnMut() -> Result<()>) -> Result<()> {
        if !self.only.is_empty() && !self.only.iter().any(|part| name.contains(part)) {
            return Ok(());
        }
        call()?;
        let mut times = Vec::new();
        while times.iter().sum::<f64>() < 0.5 {
            let start = Instant::now();
            call().and_then(|()| self.device.synchronize())?;
            times.push(start.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        println!("{name}: {}", times[times.len() / 2] * 1e3);
        Ok(())
    }

    fn batch(&self, count: usize, example: &[usize]) -> Result<Tensor> {
        let x = Tensor::rand([&[count * self.scale], example].concat(), &self.device);
        x.realize().map(|()| x)
    }

    fn mlp(&self, hidden: usize) -> Sequential {
        let first =
            Sequential::new().append(Flatten).append(Linear::new(784, hidden, &self.device));
        first.append(Tanh).append(Linear::new(hidden, 10, &self.device))
    }

    fn inference(&self) -> Result<()> {
        let (mlp, resnet) = (self.mlp(256), ResNet9::new(10, &self.device).width(8));
        let nets: [(_, &dyn Layer, &[usize]); 2] =
            [("mlp", &mlp, &[784]), ("resnet9", &resnet, &[3, 16, 16])];
        for (name, net, example) in nets {
            let _modes = net.evaluating();
            for count in [1, 1000] {
                let x = self.batch(count, example)?;
                let predict = || no_grad(|| net.forward(&x)).to_vec::<f32>().map(drop);
                self.time(&format!("inference, {name}, batch {count}"), predict)?;
            }
        }
        Ok(())
    }

    fn methods(&self) -> Result<()> {
        let (net, images) = (self.mlp(256), self.batch(64, &[1, 28, 28])?);
        let mut sgd = SGD::new(&net, 1e-4);
        self.time("tangent propagation", || {
            let ImageTangents { right, down, .. } = ImageTangents::new(&images);
            let x = images.requires_grad();
            let y = net.forward(&x);
            let loss = y.square().mean(..) + tangent_penalty(&y, &x, &[&right, &down]);
            drop((y, right, down));
            sgd.step(loss.backward())
        })?;

        let (rbm, x) = (RBM::new(784, 256, &self.device), self.batch(64, &[784])?);
        let mut sgd = SGD::new(&rbm, 1e-2);
        self.time("rbm", || {
            let loss = rbm.contrastive_divergence(&x, 1);
            sgd.step(loss.backward())
        })?;

        let local = LocallyConnected2d::new([8, 16, 16], 8, 3, &self.device);
        let (mut sgd, x) = (SGD::new(&local, 1e-2), self.batch(64, &[8, 16, 16])?);
        self.time("locally connected", || {
            let loss = local.forward(&x).square().mean(..);
            sgd.step(loss.backward())
        })?;

        let x = self.batch(32, &[50, 64])?;
        let recurrent: [(_, &dyn Layer); 2] = [
            ("lstm", &LSTM::new(64, 128, &self.device).batch_first(true)),
            ("gru", &GRU::new(64, 128, &self.device).batch_first(true)),
        ];
        for (name, net) in recurrent {
            let mut sgd = SGD::new(net, 1e-2);
            self.time(name, || {
                let loss = net.forward(&x).square().mean(..);
                sgd.step(loss.backward())
            })?;
        }

        let x = self.batch(128, &[3, 32, 32])?;
        for list in ["crop,flip", "shift,scale,rotation"] {
            let augmentation: Augmentation = list.parse()?;
            self.time(&format!("augment {list}"), || augmentation.apply(&x).realize())?;
        }
        Ok(())
    }

    fn files(&self) -> Result<()> {
        let device = &self.device;
        for name in ["table.csv", "data.npz", "data.safetensors", "idx", "cifar.bin", "png", "jpeg"]
        {
            let read = || load(self.folder.join(name), LoadOptions::default(), device).map(drop);
            self.time(&format!("read {name}"), read)?;
        }
        let mut net = self.mlp(1024 * self.scale);
        let mut adam = Adam::new(&net, 1e-3);
        let x = Tensor::rand([2, 784], device);
        adam.step(net.forward(&x).sum(..).backward())?;
        let path = self.folder.join("checkpoint.safetensors");
        let save = || save_checkpoint(&path, device, &[("net", &net), ("adam", &adam)]);
        self.time("save checkpoint", save)?;
        self.time("load checkpoint", || {
            load_checkpoint(&path, device, &mut [("net", &mut net), ("adam", &mut adam)])
        })?;
        let resnet = ResNet9::new(10, device).width(24 * self.scale.isqrt());
        let example = Tensor::zeros([1, 3, 32, 32], device);
        self.time("export", || export_onnx(&resnet, &example, self.folder.join("model.onnx")))
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [scale, folder, only @ ..] = &arguments[..] else {
        println!("run this one through benches/features.py");
        return Ok(());
    };
    let (scale, device) = (scale.parse()?, wgrad::device("cpu")?);
    let bench = Bench { scale, folder: folder.into(), only: only.to_vec(), device };
    Ok(bench.inference().and_then(|()| bench.methods()).and_then(|()| bench.files())?)
}
