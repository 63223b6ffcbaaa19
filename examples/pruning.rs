//! Accuracy against the weights left, for three ways of pruning one trained network.
//!
//! Each round halves the weights and trains again. Optimal brain damage beats random pruning.

use std::process::ExitCode;

use wgrad::prelude::*;
use wgrad::train::Chart;

const ROUNDS: usize = 6;
const METHODS: [&str; 3] = ["brain damage", "magnitude", "random"];

/// The test accuracy in % with this many weights, straight after pruning and after training again.
struct Score {
    weights: usize,
    pruned: f32,
    retrained: f32,
}

fn pruner(net: &Sequential) -> Pruner {
    Pruner::new(&net.matching(&|name| name.ends_with("weight")))
}

fn fit(net: &Sequential, pruner: &Pruner, data: &TensorDataset) -> wgrad::Result<()> {
    const EPOCHS: usize = 40;
    let mut adam = Adam::new(net, 0.0).weight_decay(1e-4).keep_pruned(pruner);
    for epoch in 0..EPOCHS {
        adam.set_lr(0.01 * (1.0 - epoch as f32 / EPOCHS as f32));
        for (x, y) in data.shuffled_batches(64) {
            adam.step(cross_entropy(&net.forward(&x), &y).backward())?;
        }
    }
    Ok(())
}

fn main() -> wgrad::Result<ExitCode> {
    let seed = std::env::args().nth(1).map_or(0, |text| text.parse().expect("a seed is a number"));
    let device = wgrad::device("auto")?;
    device.seed(seed);
    let (train, test) = datasets::digits(&device)?;
    let accuracy = |net: &Sequential| evaluate(net, &test).map(|scores| 100.0 * scores.accuracy);
    let whole = Sequential::new()
        .append(Flatten)
        .append(Linear::new(64, 128, &device))
        .append(ReLU)
        .append(Linear::new(128, 10, &device));
    fit(&whole, &pruner(&whole), &train)?;
    let (all, unpruned) = (pruner(&whole).remaining()?, accuracy(&whole)?);

    let mut chart = Chart::new("Pruning and training again", "weights left", "test accuracy in %");
    let mut results = Vec::new();
    for method in METHODS {
        let net = whole.deep_copy();
        let pruner = pruner(&net);
        let mut scores = vec![Score { weights: all, pruned: unpruned, retrained: unpruned }];
        for weights in (1..=ROUNDS).map(|round| all >> round) {
            match method {
                "brain damage" => {
                    let diagonal = gauss_newton_diagonal(&net, train.batches(256), cross_entropy)?;
                    pruner.by_saliency(&diagonal, weights)?;
                }
                "magnitude" => pruner.by_magnitude(weights)?,
                _ => pruner.at_random(weights)?,
            }
            let pruned = accuracy(&net)?;
            fit(&net, &pruner, &train)?;
            scores.push(Score { weights, pruned, retrained: accuracy(&net)? });
        }
        chart = chart.line(method, scores.iter().map(|s| (s.weights as f32, s.retrained)));
        results.push(scores);
    }
    chart.log_x().save("pruning.svg")?;

    println!("Test accuracy in % after training again (and before)");
    println!("weights{}", METHODS.map(|name| format!("{name:>15}")).concat());
    for round in 0..=ROUNDS {
        let cell = |score: &Score| format!("{:8.1} ({:4.1})", score.retrained, score.pruned);
        let cells: String = results.iter().map(|scores| cell(&scores[round])).collect();
        println!("{:7}{cells}", results[0][round].weights);
    }

    // With many weights left, training again repairs any choice.
    let (damage, random) = (&results[0], &results[2]);
    let wins_before = (1..=ROUNDS).all(|round| damage[round].pruned > random[round].pruned);
    if wins_before && damage[ROUNDS].retrained > random[ROUNDS].retrained {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("optimal brain damage does not beat random pruning");
    Ok(ExitCode::FAILURE)
}
