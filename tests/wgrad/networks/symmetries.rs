//! Sign flips, swaps and the canonical form.

use std::collections::HashSet;

use rand::prelude::*;

use super::*;

#[test]
fn three_tanh_units_give_48_vectors_with_one_output_and_one_canonical_form() {
    for device in backends() {
        let net = layered(&[2, 3, 1], A::Tanh).build(&device).unwrap();
        assert_eq!(net.symmetry_count(), 48.0);
        let x = Tensor::randn([5, 2], &device);
        let y = net.forward(&x);
        let (mut vectors, mut canonical) = (HashSet::new(), HashSet::new());
        // Alternate swaps visit all 6 orders, and these flips all 8 signs.
        for swap in [["b0", "b1"], ["b1", "b2"]].repeat(3) {
            net.swap_units(swap[0], swap[1]).unwrap();
            for unit in ["b0", "b1", "b0", "b2"].repeat(2) {
                net.flip_sign(unit).unwrap();
                vectors.insert(weight_bits(&net));
                let copy = net.deep_copy();
                copy.canonicalize().unwrap();
                canonical.insert(weight_bits(&copy));
                [&net, &copy].iter().for_each(|net| assert_near(&net.forward(&x), &y, 1e-6));
            }
        }
        assert_eq!([vectors.len(), canonical.len()], [48, 1]);
    }
}

#[test]
fn deep_and_recurrent_networks_have_one_canonical_form_even_with_zero_biases() {
    let (device, b, c) = (cpu(), names("b", 3), names("c", 4));
    let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(0);
    let deep = layered(&[2, 3, 4, 2], A::Tanh).links(Link::all(&["a0"], &c));
    let recurrent = deep.clone().links(Link::all(&c, &c).map(|link| link.delay(1)));
    for topology in [deep, recurrent.clone(), recurrent.time_varying(3)] {
        let net = topology.build(&device).unwrap();
        assert_eq!(net.symmetry_count(), 48.0 * 384.0);
        init::normal(&net.weight, 0.0, 0.5);
        init::constant(&net.bias, 0.0);
        let x = Tensor::randn([2, 3, 2], &device);
        let y = net.forward(&x);
        net.canonicalize().unwrap();
        let canonical = net.weights();
        for _ in 0..10 {
            for layer in [&b, &c] {
                let mut any = || layer.choose(&mut random).unwrap();
                net.flip_sign(any()).unwrap();
                net.swap_units(any(), any()).unwrap();
            }
            assert_near(&net.forward(&x), &y, 1e-5);
            net.canonicalize().unwrap();
            assert_near(&net.weights(), &canonical, 0.0);
        }
    }
}

#[test]
fn what_would_change_the_outputs_is_no_symmetry() {
    let device = cpu();
    let sigmoids = layered(&[2, 3, 1], A::Sigmoid).build(&device).unwrap();
    assert_eq!(sigmoids.symmetry_count(), 6.0);
    let hidden = ["plain", "ranged", "signed", "tied", "twin"];
    let mixed = Topology::new(&["x"], &["y"])
        .units(["plain", "signed", "tied", "twin", "y"].map(|name| Unit::new(name, A::Tanh)))
        .units([Unit::new("ranged", A::Tanh).range(0.0, 1.0)])
        .links(Link::all(&["x"], &["plain", "ranged", "signed"]))
        .links(Link::all(&["x"], &["tied", "twin"]).map(|link| link.tied("w")))
        .links(Link::all(&["plain", "ranged", "tied", "twin"], &["y"]))
        .links([Link::new("signed", "y").non_negative()]);
    let mixed = mixed.build(&device).unwrap();
    assert_eq!(mixed.symmetry_count(), 2.0);
    assert_mentions(sigmoids.flip_sign("b0").unwrap_err(), &["b0", "odd"]);
    for unit in hidden[1..].iter().chain(&["x", "y"]) {
        assert_mentions(mixed.flip_sign(unit).unwrap_err(), &[unit]);
        assert_mentions(mixed.swap_units("plain", unit).unwrap_err(), &["plain", unit]);
    }
    for (net, inputs) in [(sigmoids, 2), (mixed, 1)] {
        let x = Tensor::randn([5, inputs], &device);
        let y = net.forward(&x);
        net.canonicalize().unwrap();
        assert_near(&net.forward(&x), &y, 1e-6);
    }
}
