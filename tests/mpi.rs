//! What ranks do together. `tests/interop/ranks.py` runs this under `mpirun`; alone, it is one rank.

use wgrad::prelude::*;
use wgrad::train::World;

/// Two labels in twelve count, so some shares have none. The step must be that of one process.
fn shares_weigh_as_much_as_their_labels(world: &World, device: &Device) {
    let mut labels = [-100; 12];
    labels[..2].copy_from_slice(&[0, 1]);
    let x = Tensor::arange(12, device).float().unsqueeze(1);
    let data = TensorDataset::new(&x, &Tensor::from_slice(&labels, [12], device));
    let [alone, shared] = [&World::default(), world].map(|world| {
        device.seed(0);
        let model = Linear::new(1, 2, device);
        let trainer = Trainer::new(3).batch_size(12).world(world);
        trainer.fit(&model, &mut SGD::new(&model, 0.5), &data, &data).unwrap();
        world.evaluate(&model, &data).unwrap().loss
    });
    assert!((alone - shared).abs() < 1e-5, "{shared} is not {alone}");
}

/// One test, since a process joins the world once.
#[test]
fn ranks_share_batches_and_statistics_but_not_masks() {
    let (world, device) = (World::join().unwrap(), wgrad::device("auto").unwrap());
    let (rank, size) = (world.rank() as f64, world.size() as f64);
    let x = Tensor::arange(12, &device).float().unsqueeze(1);
    let data = TensorDataset::new(&x, &x);
    let (norm, constant) =
        (BatchNorm::new(1, &device).momentum(1.0), Buffer::new(&Tensor::full([1], 0.1, &device)));
    let module: [&dyn Module; 2] = [&norm, &constant];
    // 7 do not divide evenly, and 5 leave a third rank without a share.
    for (batch, mean) in world.share(data.epoch(7, None)).zip([3.0, 9.0]) {
        let (x, _) = batch.unwrap();
        let draw = f64::from(Tensor::rand([], &device).item().unwrap());
        let [sum, squares] = world.sum([draw, draw * draw]).unwrap();
        assert_eq!(squares - sum * sum / size > 1e-9, size > 1.0, "the ranks' draws are alike");

        let loss = norm.forward(&x).mean(..) * x.mean(..);
        let gradients = world.average(&module, loss.backward()).unwrap();
        for averaged in [gradients.get(&norm.bias).unwrap(), &norm.running_mean.value()] {
            assert!((averaged.item().unwrap() - mean).abs() < 1e-5);
        }
        assert_eq!(constant.value().item().unwrap(), 0.1);
        world.expect_same(&module).unwrap();
    }

    shares_weigh_as_much_as_their_labels(&world, &device);

    norm.bias.set(&Tensor::full([1], rank as f32, &device));
    assert_eq!(world.expect_same(&module).is_err(), size > 1.0);
    // The last rank leaves early, as after an error. The others must not wait for it.
    if rank + 1.0 < size {
        assert!(matches!(world.sum([0.0]), Err(wgrad::Error::RankStopped)));
    }
}
