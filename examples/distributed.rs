//! A hand-written loop that trains in any number of processes, and prints the loss of each step.
//!
//! ```sh
//! cargo build --release --features mpi --example distributed
//! mpirun -n 2 target/release/examples/distributed
//! ```

use wgrad::prelude::*;
use wgrad::train::World;

fn main() -> wgrad::Result<()> {
    let world = World::join()?;
    let device = wgrad::device("auto")?;
    let (train, test) = datasets::digits(&device)?;
    let net = Sequential::new()
        .append(Conv2d::new(1, 8, 3, &device))
        .append(Tanh)
        .append(Flatten)
        .append(Linear::new(8 * 6 * 6, 10, &device));
    let mut sgd = SGD::new(&net, 0.05).momentum(0.9);
    for _ in 0..2 {
        for batch in world.share(train.epoch(56, Some(device.split_generator()))) {
            let (x, y) = batch?;
            let loss = cross_entropy(&net.forward(&x), &y);
            sgd.step(world.average(&net, loss.backward())?)?;
            let loss = world.mean(&loss)?;
            if world.rank() == 0 {
                println!("loss {loss}");
            }
        }
    }
    world.expect_same(&net)?;
    let accuracy = world.evaluate(&net, &test)?.accuracy;
    if world.rank() == 0 {
        println!("accuracy {accuracy:.3}");
    }
    Ok(())
}
