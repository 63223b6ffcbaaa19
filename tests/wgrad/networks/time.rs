//! Delays, parameters that vary with time, and ranges.

use super::*;

/// `y(t) = w x(t) + v y(t - 1)`, where both weights start at 1.
fn accumulator(unit: Unit) -> Topology {
    let links = [Link::new("x", "y"), Link::new("y", "y").delay(1)];
    Topology::new(&["x"], &["y"]).units([unit.bias(0.0)]).links(links.map(|link| link.weight(1.0)))
}

fn sequence(values: &[f32], device: &Device) -> Tensor {
    vector(values, device).reshape([1, -1, 1])
}

#[test]
fn a_range_bounds_the_activity_that_later_steps_see() {
    for device in backends() {
        let net = accumulator(Unit::new("y", A::Identity).range(f32::NEG_INFINITY, 2.5));
        let y = net.build(&device).unwrap().forward(&sequence(&[1.0, 1.0, 1.0, -9.0], &device));
        assert_eq!(values(&y), [1.0, 2.0, 2.5, -6.5]);
    }
}

#[test]
fn a_cycle_is_trained_through_time() {
    for device in backends() {
        let net = accumulator(Unit::new("y", A::Identity)).build(&device).unwrap();
        let impulse = sequence(&[1.0, 0.0, 0.0], &device);
        let response = sequence(&[2.0, 1.0, 0.5], &device);
        net.bias.set_frozen(true);
        descend(&net, 0.1, 150, || mse_loss(&net.forward(&impulse), &response));
        assert_close(&net.weights(), &[2.0, 0.5], 0.01);
    }
}

#[test]
fn a_delay_may_be_longer_than_the_sequence() {
    let device = cpu();
    let late = Link::new("x", "y").delay(usize::MAX);
    let net = accumulator(Unit::new("y", A::Identity)).links([late]).build(&device).unwrap();
    assert_eq!(values(&net.forward(&sequence(&[1.0, 2.0], &device))), [1.0, 3.0]);
}

#[test]
fn constant_parameters_give_the_static_network() {
    for device in backends() {
        let topology = layered(&[2, 3, 2], A::Tanh);
        let [fixed, varying] = [topology.clone(), topology.time_varying(3)].map(|topology| {
            device.seed(0);
            topology.build(&device).unwrap()
        });
        let x = Tensor::randn([4, 2, 2], &device);
        assert_near(&varying.forward(&x), &fixed.forward(&x), 1e-6);
        assert_near(&weight_gradient(&varying, &x).sum(0), &weight_gradient(&fixed, &x), 1e-5);
    }
}

#[test]
fn each_time_uses_its_own_parameters() {
    for device in backends() {
        let net = accumulator(Unit::new("y", A::Identity)).time_varying(3).build(&device).unwrap();
        net.weight.set(&vector(&[1.0, 9.0, 2.0, 3.0, 4.0, 5.0], &device).reshape([3, 2]));
        net.bias.set(&vector(&[0.0, 10.0, 100.0], &device).reshape([3, 1]));
        assert_eq!(values(&net.forward(&sequence(&[1.0; 3], &device))), [1.0, 15.0, 179.0]);
    }
}
