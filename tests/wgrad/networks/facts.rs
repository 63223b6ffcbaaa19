//! Facts about activations, outputs and depth.

use super::*;

#[test]
fn sigmoid_and_tanh_are_one_curve_that_sharpens_into_a_step() {
    for device in backends() {
        let x = vector(&[-1000.0, -2.0, -0.1, 0.1, 0.7, 1000.0], &device);
        let (sigmoid, tanh) = (x.sigmoid(), x.tanh());
        assert_near(&slope(&x, Tensor::sigmoid), &(&sigmoid * (1 - &sigmoid)), 1e-6);
        assert_near(&slope(&x, Tensor::tanh), &(1 - tanh.square()), 1e-6);
        assert_near(&tanh, &((&x * 2).sigmoid() * 2 - 1), 1e-6);
        for (smooth, step) in [(A::Sigmoid, A::Step), (A::Tanh, A::Sign)] {
            let [smooth, step] = [smooth, step].map(|activation| {
                let unit = Topology::new(&["x"], &["y"])
                    .units([Unit::new("y", activation).bias(0.0)])
                    .links([Link::new("x", "y").weight(200.0)]);
                unit.build(&device).unwrap().forward(&x.unsqueeze(1))
            });
            assert_near(&smooth, &step, 1e-6);
        }
    }
}

#[test]
fn softmax_sums_to_one_and_ignores_a_shift() {
    for device in backends() {
        let x = Tensor::randn([3, 5], &device);
        assert_close(&x.softmax(1).sum(1), &[1.0; 3], 1e-6);
        assert_near(&(&x + 100).softmax(1), &x.softmax(1), 1e-5);
    }
}

#[test]
fn with_no_hidden_layer_the_fit_is_linear_or_logistic_regression() {
    // One of four cases at 0 is a 1, and three of four at 1.
    let (x, y) = ([0., 0., 0., 0., 1., 1., 1., 1.], [0., 0., 0., 1., 0., 1., 1., 1.]);
    let log_odds = 3f32.ln();
    for device in backends() {
        let [x, y] = [x, y].map(|column| vector(&column, &device).unsqueeze(1));
        let fit = |loss: fn(&Tensor, &Tensor) -> Tensor| {
            let net = layered(&[1, 1], A::Identity).build(&device).unwrap();
            descend(&net, 0.2, 200, || loss(&net.forward(&x), &y));
            Tensor::cat(&[net.bias.value(), net.weights()], 0)
        };
        assert_close(&fit(mse_loss), &[0.25, 0.5], 1e-3);
        assert_close(&fit(binary_cross_entropy_with_logits), &[-log_odds, 2.0 * log_odds], 1e-3);
    }
}

/// Adds a step unit that fires within `x > left`, `y > 0` and `x + y < left + 1`.
fn with_triangle(topology: Topology, name: &str, left: f32) -> Topology {
    let sides = [[1.0, 0.0, -left], [0.0, 1.0, 0.0], [-1.0, -1.0, left + 1.0]];
    let topology = topology.units([Unit::new(name, A::Step).bias(-2.5)]);
    sides.into_iter().zip(names(name, 3)).fold(topology, |topology, ([x, y, bias], side)| {
        topology
            .units([Unit::new(&side, A::Step).bias(bias)])
            .links([Link::new("x", &side).weight(x), Link::new("y", &side).weight(y)])
            .links([Link::new(&side, name).weight(1.0)])
    })
}

#[test]
fn two_layers_of_steps_mark_a_triangle_and_three_mark_two() {
    let one = with_triangle(Topology::new(&["x", "y"], &["first"]), "first", 0.0);
    let either = Topology::new(&["x", "y"], &["either"])
        .units([Unit::new("either", A::Step).bias(-0.5)])
        .links(Link::all(&["first", "second"], &["either"]).map(|link| link.weight(1.0)));
    let two = with_triangle(with_triangle(either, "first", 0.0), "second", 1.5);
    let place = |n: u16| [f32::from(n % 30) * 0.1 - 0.27, f32::from(n / 30) * 0.1 - 0.26];
    let points: Vec<_> = (0..450).map(place).collect();
    for device in backends() {
        let x = Tensor::from_slice(points.as_flattened(), [points.len(), 2], &device);
        for (topology, corners) in [(&one, &[0.0][..]), (&two, &[0.0, 1.5])] {
            let inside = |&[x, y]: &[f32; 2]| {
                f32::from(corners.iter().any(|&left| x > left && y > 0.0 && x + y < left + 1.0))
            };
            let expected: Vec<_> = points.iter().map(inside).collect();
            assert_eq!(expected.iter().sum::<f32>(), 55.0 * corners.len() as f32);
            assert_eq!(values(&topology.build(&device).unwrap().forward(&x)), expected);
        }
    }
}

#[test]
fn xor_fails_without_a_hidden_layer_and_succeeds_with_one() {
    for device in backends() {
        let x = vector(&[0., 0., 0., 1., 1., 0., 1., 1.], &device).reshape([4, 2]);
        let y = vector(&[0., 1., 1., 0.], &device).unsqueeze(1);
        let fit = |sizes: &[usize]| {
            let net = layered(sizes, A::Tanh).build(&device).unwrap();
            descend(&net, 0.1, 150, || binary_cross_entropy_with_logits(&net.forward(&x), &y));
            net.forward(&x).sigmoid()
        };
        assert_close(&fit(&[2, 1]), &[0.5; 4], 0.01);
        assert_near(&fit(&[2, 8, 1]), &y, 0.01);
    }
}
