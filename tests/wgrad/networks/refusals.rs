//! Faulty topologies, and inputs that do not fit.

use super::*;

fn chain() -> Topology {
    Topology::new(&["x"], &["y"])
        .units([Unit::new("h", A::Tanh), Unit::new("y", A::Identity)])
        .links([Link::new("x", "h"), Link::new("h", "y")])
}

#[test]
fn a_faulty_topology_is_refused_with_the_unit() {
    let unit = || Unit::new("u", A::Tanh);
    let with_links =
        |ends: &[(&str, &str)]| chain().links(ends.iter().map(|(a, b)| Link::new(a, b)));
    let with_unit = |ends: &[(&str, &str)]| with_links(ends).units([unit()]);
    let skip = || Link::new("x", "y");
    let none: [&str; 0] = [];
    let direct = |inputs: &[&str], outputs: &[&str]| {
        Topology::new(inputs, outputs).units([Unit::new("y", A::Tanh)]).links([skip()])
    };
    let cases = [
        (with_unit(&[]), r#""u" is isolated"#),
        (direct(&["x", "z"], &["y"]), r#""z" is isolated"#),
        (with_unit(&[("h", "u")]), r#""u" is a dead end"#),
        (with_unit(&[("h", "u")]).links([Link::new("u", "u").delay(1)]), r#""u" is a dead end"#),
        (with_unit(&[("u", "h")]), r#""u" has no link in"#),
        (with_unit(&[("h", "u"), ("u", "h")]), r#""h" is on a cycle"#),
        (with_unit(&[("u", "u"), ("u", "h")]), r#""u" is on a cycle"#),
        (with_links(&[("h", "x")]), r#"input "x" has a link in"#),
        (with_links(&[("y", "h")]), r#"output "y" has a link out"#),
        (with_links(&[("h", "v")]), r#"no unit "v""#),
        (with_links(&[("x", "h")]), r#"from "x" to "h" is given twice"#),
        (chain().units([Unit::new("x", A::Tanh)]), r#"unit "x" is given twice"#),
        (direct(&["x"], &["y", "y"]), r#"output "y" is given twice"#),
        (direct(&["x"], &["y", "x"]), r#""x" is both"#),
        (direct(&["x"], &["z"]), r#"no unit "z""#),
        (direct(&none, &["y"]), "no inputs"),
        (direct(&["x"], &none), "no outputs"),
        (chain().units([unit().range(1.0, 0.0)]), r#""u" has the empty range"#),
        (chain().units([unit().bias(f32::NAN)]), r#""u" has a bias that is not finite"#),
        (chain().links([skip().weight(f32::INFINITY)]), r#""y" has a weight that is not finite"#),
        (chain().links([skip().weight(-1.0).non_negative()]), r#""y" is non-negative"#),
        (
            chain().links([skip().weight(1.0).tied(0), skip().delay(1).weight(2.0).tied(0)]),
            r#""y" starts at 2, but is tied to one that starts at 1"#,
        ),
    ];
    let device = cpu();
    for (topology, message) in cases {
        assert_mentions(topology.build(&device).expect_err(message), &[message]);
    }
}

#[test]
fn an_input_that_does_not_fit_panics_at_the_caller() {
    let device = cpu();
    let zeros = |shape: &[usize]| Tensor::zeros(shape, &device);
    let build = |topology: Topology| Box::new(topology.build(&device).unwrap());
    let local = || LocallyConnected2d::new([1, 4, 4], 1, 5, &device);
    let cases: [(Box<dyn Layer>, &[usize], &str); 8] = [
        (build(chain()), &[3, 2], "must be [batch, 1]"),
        (build(chain().links([Link::new("h", "h").delay(1)])), &[3, 1], "runs in time"),
        (build(chain().time_varying(2)), &[1, 3, 1], "more steps than the 2"),
        (Box::new(local()), &[1, 1, 4, 4], "does not fit"),
        (Box::new(local().padding(1)), &[1, 1, 4, 5], "a batch of [1, 4, 4]"),
        (Box::new(UnitBias::new([2, 1], &device)), &[3, 2, 2], "a batch of [2, 1]"),
        (Box::new(Subsampling2d::new(1, 2, &device)), &[1, 3, 4, 4], "[images, 1,"),
        (Box::new(Unflatten::new(1, [2, 2])), &[1, 5], "cannot become [2, 2]"),
    ];
    for (layer, shape, message) in cases {
        let panic = panic_of(|| layer.forward(&zeros(shape)));
        assert_mentions(panic, &[message, &here(1)]);
    }
}

#[test]
fn a_target_that_would_broadcast_is_refused() {
    let device = cpu();
    let [outputs, column] = [[4, 6], [4, 1]].map(|shape| Tensor::zeros(shape, &device));
    let row = column.squeeze(1);
    let panics = [
        panic_of(|| logistic_loss(&column, &row)),
        panic_of(|| reinforce_loss(&row, &column, 0.0)),
        panic_of(|| MixtureDensity::normal(&outputs, 2).loss(&row)),
        panic_of(|| HistogramDensity::new(&outputs, 0.0, 1.0).loss(&row)),
    ];
    panics.iter().for_each(|panic| assert_mentions(panic, &["[4, 1]", "[4]", file!()]));
    assert_mentions(panic_of(|| reinforce_loss(&row, &row, &column)), &["baseline", "[4, 4]"]);
    for components in [0, 1, 3, 4, 6] {
        assert_mentions(panic_of(|| MixtureDensity::beta(&outputs, components)), &["do not fit"]);
    }
}

#[test]
fn a_model_file_with_a_misfit_layer_is_refused() {
    let cases: [(&str, &[usize], &str); 6] = [
        (r#"{"op": "local", "out": 1, "kernel": 5}"#, &[1, 4, 4], "does not fit"),
        (r#"{"op": "local", "out": 1, "kernel": 3, "stride": 0}"#, &[1, 4, 4], "at least 1"),
        (r#"{"op": "local", "out": 1, "kernel": 3}"#, &[16], "[channels, height, width]"),
        (r#"{"op": "subsample", "k": 0}"#, &[1, 4, 4], "from 1 to"),
        (r#"{"op": "unflatten", "shape": [1, 4, 5]}"#, &[16], "elements of [1, 4, 5]"),
        (r#"{"op": "unflatten", "shape": []}"#, &[1], "in 1 to 4 axes"),
    ];
    for (layer, input, message) in cases {
        let spec: ModelSpec = serde_json::from_str(&format!("[{layer}]")).unwrap();
        assert_mentions(spec.output_shape(input).unwrap_err(), &["layer 1", message]);
    }
    assert_mentions(ModelSpec::zip_net(6, &[256], 10).unwrap_err(), &["Net-6"]);
    assert_mentions(ModelSpec::zip_net(3, &[30], 10).unwrap_err(), &["30 features"]);
}
