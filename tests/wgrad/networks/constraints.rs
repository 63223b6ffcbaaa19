//! Tied, non-negative and masked weights.

use super::*;

/// `y = w₀ x₀ + w₁ x₁ + w₂ x₂` with a frozen bias, where `link` gives each weight its settings.
fn linear(link: impl Fn(usize, Link) -> Link, device: &Device) -> GraphNetwork {
    let links = (0..3).map(|n| link(n, Link::new(n, "y")));
    let unit = Unit::new("y", A::Identity).bias(0.0);
    let net = Topology::new(&[0, 1, 2], &["y"]).units([unit]).links(links).build(device).unwrap();
    net.bias.set_frozen(true);
    net
}

#[test]
fn a_tied_weight_gets_the_sum_of_an_untied_copy() {
    for device in backends() {
        let [tied, untied] = [true, false].map(|is_tied| {
            let shared = |link: Link| if is_tied { link.tied("w") } else { link }.weight(0.8);
            Topology::new(&["x"], &["y"])
                .units(["h", "y"].map(|name| Unit::new(name, A::Tanh).bias(0.1)))
                .links([Link::new("x", "h"), Link::new("h", "y")].map(shared))
                .links([Link::new("x", "y").weight(-0.4)])
                .build(&device)
                .unwrap()
        });
        assert_eq!([&tied, &untied].map(|net| net.weights().numel()), [2, 3]);
        let x = Tensor::randn([4, 1], &device);
        let (joint, apart) = (weight_gradient(&tied, &x), weight_gradient(&untied, &x));
        let sum = at(&apart, &untied, "x", "h") + at(&apart, &untied, "h", "y");
        assert_near(&at(&joint, &tied, "x", "h"), &sum, 1e-5);
        assert_near(&at(&joint, &tied, "x", "y"), &at(&apart, &untied, "x", "y"), 1e-5);
    }
}

#[test]
fn a_plain_optimizer_takes_projected_steps() {
    let settings = |n, link: Link| match n {
        0 => link.weight(0.3).non_negative(),
        1 => link.weight(0.3).masked(),
        _ => link.weight(0.3),
    };
    for device in backends() {
        let (net, x) = (linear(settings, &device), Tensor::eye(3, &device));
        let mut sgd = SGD::new(&net, 0.25);
        let mut expected = [0.3, 0.0, 0.3];
        // The weight is pressed against its limit, and must then leave it at once.
        for goal in [-1.0, -1.0, -1.0, 1.0, 1.0] {
            let loss = (net.forward(&x) - goal).square().sum(..);
            sgd.step(loss.backward()).unwrap();
            expected = expected.map(|w: f32| w - 0.5 * (w - goal));
            expected = [expected[0].max(0.0), 0.0, expected[2]];
            assert_close(&net.weights(), &expected, 1e-6);
            assert_close(&no_grad(|| net.forward(&x)), &expected, 1e-6);
        }
        descend(&net, 0.1, 6, || net.forward(&x).sum(..) + net.forward(&x).square().sum(..));
    }
}

#[test]
fn constraints_hold_from_the_start_and_after_loading_or_copying() {
    let device = cpu();
    let mut net =
        linear(|n, link| if n == 0 { link.masked() } else { link.non_negative() }, &device);
    let start = values(&net.weight.value());
    assert!(start[0] == 0.0 && start[1] > 0.0 && start[2] > 0.0, "{start:?}");
    let free = linear(|n, link| link.weight([1.0, -2.0, 3.0][n]), &device);
    net.load_state_dict(&free.state_dict()).unwrap();
    let x = Tensor::eye(3, &device);
    assert_eq!(values(&net.deep_copy().forward(&x)), [0.0, 0.0, 3.0]);
    assert_eq!(values(&weight_gradient(&net, &x)), [0.0, 0.0, 6.0]);
}

#[test]
fn a_constraint_on_one_tied_link_binds_them_all() {
    let tied = |n, link: Link| if n == 2 { link.non_negative() } else { link }.tied("w");
    let device = cpu();
    let net = linear(tied, &device);
    init::constant(&net.weight, -1.0);
    assert_eq!(values(&net.forward(&Tensor::eye(3, &device))), [0.0; 3]);
}
