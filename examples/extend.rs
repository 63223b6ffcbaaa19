//! An activation, a WGSL kernel and an optimizer of your own, checked and then trained with.

use wgrad::prelude::*;
use wgrad::{Kernel, gradcheck};

/// `x + sin²(ax) / a`, with a frequency that is learnt. Made of tensor operations, it fuses with
/// its neighbours and needs no gradient rule.
#[derive(Module)]
struct Snake {
    frequency: Param,
}

impl Layer for Snake {
    fn forward(&self, x: &Tensor) -> Tensor {
        let frequency = self.frequency.value();
        x + (x * &frequency).sin().square() / frequency
    }
}

/// `x / (1 + |x|)` in WGSL, with its gradient rule and its twin for the CPU.
fn softsign() -> Kernel {
    Kernel::new("softsign", "fn element(i: u32) -> f32 { return in0[i] / (1.0 + abs(in0[i])); }")
        .gradient(|grad, inputs, _| vec![grad / (inputs[0].abs() + 1).square()])
        .cpu(|inputs, _, output| {
            for (y, x) in output.iter_mut().zip(inputs[0]) {
                *y = x / (1.0 + x.abs());
            }
        })
}

/// Steps by the sign of an average gradient.
struct Lion;

impl Rule for Lion {
    fn state_names(&self) -> &[&str] {
        &["exp_avg"]
    }

    fn next(&self, update: &mut Update) -> Tensor {
        let direction = update.state[0].lerp(&update.gradient, 0.1).sign();
        update.state[0] = update.state[0].lerp(&update.gradient, 0.01);
        &update.value - direction * update.lr
    }
}

fn main() -> wgrad::Result<()> {
    let device = wgrad::device("auto")?;
    let kernel = softsign();
    gradcheck(|inputs| kernel.apply(&[&inputs[0]]), &[&Tensor::randn([8], &device)])?;

    let net = Sequential::new()
        .append(Flatten)
        .append(Linear::new(64, 64, &device))
        .append(Snake { frequency: Param::new(&Tensor::ones([64], &device)) })
        .append(Linear::new(64, 64, &device))
        .append(Lambda::new(move |x| kernel.apply(&[x])))
        .append(Linear::new(64, 10, &device));
    let (train, test) = datasets::digits(&device)?;
    let mut lion = RuleOptimizer::with_rule(&net, 2e-3, Lion);
    Trainer::new(10).schedule(CosineAnnealingLR::new).fit(&net, &mut lion, &train, &test)?;
    let accuracy = evaluate(&net, &test)?.accuracy;
    println!("accuracy {accuracy:.3}");
    assert!(accuracy > 0.95);
    Ok(())
}
