//! Le Cun's five networks for ZIP-code digits (The Elements of Statistical Learning, section 11.7).
//!
//! `cargo run --release --example zip_codes DIR`, where DIR holds `zip.train.gz` and `zip.test.gz`.

use std::error::Error;
use std::fs::File;
use std::path::Path;

use wgrad::prelude::*;
use wgrad::train::Chart;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LINKS: [usize; 5] = [2570, 3214, 1226, 2266, 5194];
const WEIGHTS: [usize; 5] = [2570, 3214, 1226, 1132, 1060];
/// Percent correct: in the book, and in PyTorch with this recipe on all rows and on 320.
const BOOK: [f32; 5] = [80.0, 87.0, 88.5, 94.0, 98.4];
const PYTORCH: [[f32; 5]; 2] = [[91.8, 91.7, 92.3, 91.9, 92.9], [87.1, 85.7, 84.1, 85.2, 85.9]];

/// The digits of a file with pixels from 0 to 1, and at most `per_class` of each kind.
fn read(path: &Path, per_class: usize, device: &Device) -> Result<TensorDataset> {
    let text = File::open(path)
        .and_then(|file| std::io::read_to_string(flate2::read::GzDecoder::new(file)))
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let (mut pixels, mut labels, mut seen) = (Vec::new(), Vec::new(), [0; 10]);
    for (line, number) in text.lines().zip(1..) {
        let row: Vec<f32> = line.split_whitespace().map_while(|cell| cell.parse().ok()).collect();
        if row.len() != 257 || !(0.0..=9.0).contains(&row[0]) {
            Err(format!("{}:{number}: expected a digit and 256 pixels", path.display()))?;
        }
        seen[row[0] as usize] += 1;
        if seen[row[0] as usize] <= per_class {
            labels.push(row[0] as i32);
            pixels.extend(row[1..].iter().map(|grey| (grey + 1.0) / 2.0));
        }
    }
    let x = Tensor::from_slice(&pixels, [labels.len(), 256], device);
    Ok(TensorDataset::new(&x, &Tensor::from_slice(&labels, [labels.len()], device)))
}

/// A unit has a link for its bias, and one for each weight in its row of the layer's weight.
fn count_links(net: &Sequential, device: &Device) -> usize {
    let (mut x, mut links) = (Tensor::zeros([1, 256], device), 0);
    for layer in net.layers() {
        x = layer.forward(&x);
        for (name, param) in layer.named_parameters() {
            let per_unit = if name == "bias" { 1 } else { param.value().select(0, 0).numel() };
            links += x.numel() * per_unit;
        }
    }
    links
}

fn train(spec: &ModelSpec, data: &TensorDataset, epochs: usize) -> Result<Sequential> {
    let net = spec.build(&[256], data.device())?;
    for (name, param) in net.named_parameters() {
        if name.ends_with("bias") {
            init::constant(&param, 0.0);
        } else {
            init::kaiming_uniform(&param, init::Fan::In, init::gain::LINEAR);
        }
    }
    let mut adam = Adam::new(&net, 0.01).weight_decay(1e-4);
    let ramp = LinearLR::new(epochs * data.len().div_ceil(32)).start_factor(1.0).end_factor(0.0);
    let mut scheduler = Scheduler::new(ramp, &mut adam);
    for _ in 0..epochs {
        for (x, y) in data.shuffled_batches(32) {
            let loss = cross_entropy(&net.forward(&x), &y);
            adam.step(loss.backward())?;
            scheduler.step(&mut adam);
        }
    }
    Ok(net)
}

fn run(folder: &Path) -> Result<()> {
    let device = wgrad::device("auto")?;
    let all = read(&folder.join("zip.train.gz"), usize::MAX, &device)?;
    let few = read(&folder.join("zip.train.gz"), 32, &device)?;
    let test = read(&folder.join("zip.test.gz"), usize::MAX, &device)?;
    let mean_score = |spec: &ModelSpec, data: &TensorDataset, epochs: usize| -> Result<f32> {
        let score = |seed| {
            device.seed(seed);
            Ok(100.0 * evaluate(&train(spec, data, epochs)?, &test)?.accuracy)
        };
        Ok((0..3).map(score).sum::<Result<f32>>()? / 3.0)
    };

    println!("Percent correct on zip.test: means of three runs, with PyTorch's in brackets.\n");
    println!("net  links  weights     all rows     320 rows  book");
    let (mut scores, mut holds) = ([[0.0; 5]; 2], true);
    for n in 0..5 {
        let spec = ModelSpec::zip_net(n + 1, &[256], 10)?;
        let net = spec.build(&[256], &device)?;
        let (links, weights) = (count_links(&net, &device), net.summary().trainable);
        holds &= links == LINKS[n] && weights == WEIGHTS[n];
        print!("{:3}  {links:5}  {weights:7}", n + 1);
        for (row, (data, epochs, allowed)) in [(&all, 30, 1.0), (&few, 200, 2.0)].iter().enumerate()
        {
            scores[row][n] = mean_score(&spec, data, *epochs)?;
            holds &= (scores[row][n] - PYTORCH[row][n]).abs() <= *allowed;
            print!("  {:.1} ({:.1})", scores[row][n], PYTORCH[row][n]);
        }
        println!("  {:.1}", BOOK[n]);
    }
    println!(
        "\nThe book's figures are not zip.test scores. They are the best during training, on 160\n\
         shifted copies of the few hand-drawn digits that also made its 320 training images."
    );

    let by_net = |scores: [f32; 5]| (1..=5u8).map(f32::from).zip(scores);
    Chart::new("The five ZIP-code networks", "net", "% correct")
        .line("all rows", by_net(scores[0]))
        .line("320 rows", by_net(scores[1]))
        .line("the book, on other data", by_net(BOOK))
        .save("zip_codes.svg")?;
    if !holds {
        Err("a count is wrong, or a mean is off by over 1 point (2 on 320 rows)")?;
    }
    Ok(())
}

fn main() {
    let folder = std::env::args_os().nth(1).ok_or("usage: zip_codes DIR".into());
    if let Err(error) = folder.and_then(|folder| run(folder.as_ref())) {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
