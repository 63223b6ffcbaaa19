//! Graphs against matrices, and against their definition a unit at a time.

use rand::prelude::*;

use super::*;

#[test]
fn a_layered_graph_is_the_matrix_form() {
    for device in backends() {
        let net = layered(&[3, 4, 2], A::Tanh).build(&device).unwrap();
        let (weights, biases) = (values(&net.weights()), values(&net.bias.value()));
        let dense = |x: &Tensor, from: Vec<String>, to: Vec<String>| {
            let matrix =
                Link::all(&from, &to).map(|link| weights[net.weight_index(&link).unwrap()]);
            let matrix = vector(&matrix.collect::<Vec<_>>(), &device);
            let bias: Vec<_> =
                to.iter().map(|unit| biases[net.bias_index(unit).unwrap()]).collect();
            x.matmul(&matrix.reshape([from.len(), to.len()])) + vector(&bias, &device)
        };
        let x = Tensor::randn([5, 3], &device);
        let hidden = dense(&x, names("a", 3), names("b", 4)).tanh();
        assert_near(&net.forward(&x), &dense(&hidden, names("b", 4), names("c", 2)), 1e-5);
        assert_eq!(net.summary().trainable, 4 * 4 + 5 * 2);
        assert_eq!(net.forward(&x.narrow(0, 0, 0)).shape(), [0, 2]);
    }
}

#[test]
fn a_bias_is_a_weight_from_a_constant_one() {
    for device in backends() {
        let link = Link::new("x", "y").weight(0.7);
        let biased = Topology::new(&["x"], &["y"])
            .units([Unit::new("y", A::Sigmoid).bias(-0.3)])
            .links([link.clone()]);
        let linked = Topology::new(&["x", "one"], &["y"])
            .units([Unit::new("y", A::Sigmoid).bias(0.0)])
            .links([link, Link::new("one", "y").weight(-0.3)]);
        let x = Tensor::randn([4, 1], &device);
        let expected = linked.build(&device).unwrap().forward(&x.pad(&[[0, 1]], 1.0));
        assert_near(&biased.build(&device).unwrap().forward(&x), &expected, 1e-6);
    }
}

#[test]
fn gradients_add_at_a_fan_out_and_a_zero_skip_changes_nothing() {
    for device in backends() {
        let plain = Topology::new(&["x"], &["y"])
            .units([Unit::new("h", A::Tanh).bias(0.1), Unit::new("y", A::Identity).bias(0.2)])
            .links([Link::new("x", "h").weight(2.0), Link::new("h", "y").weight(3.0)]);
        let with_skip = |weight| plain.clone().links([Link::new("x", "y").weight(weight)]);
        let [zero, half] = [0.0, 0.5].map(|weight| with_skip(weight).build(&device).unwrap());
        let (plain, x) = (plain.build(&device).unwrap(), Tensor::randn([4, 1], &device));
        assert_near(&zero.forward(&x), &plain.forward(&x), 0.0);
        let through_hidden = slope(&x, |x| plain.forward(x));
        assert_near(&slope(&x, |x| half.forward(x)), &(through_hidden + 0.5), 1e-5);
    }
}

type Function = fn(&Tensor) -> Tensor;

const ACTIVATIONS: [(Activation, Function); 5] = [
    (A::Identity, Tensor::clone),
    (A::Sigmoid, Tensor::sigmoid),
    (A::Tanh, Tensor::tanh),
    (A::ReLU, Tensor::relu),
    (A::Softplus, Tensor::softplus),
];
const RANGE: [f32; 2] = [-0.2, 0.6];

/// Units are numbered so that links with no delay go up. The first `inputs` have no links in.
struct RandomGraph {
    inputs: usize,
    /// For each unit, the source and the delay of its links.
    sources: Vec<Vec<(usize, usize)>>,
    outputs: Vec<usize>,
}

impl RandomGraph {
    /// Each of `tiers` rows of `width` units reads from any rows below, and with a delay from all.
    fn new(tiers: usize, width: usize, longest_delay: usize, random: &mut impl Rng) -> Self {
        let count = (tiers + 1) * width;
        let mut sources = vec![Vec::new(); count];
        for (unit, links) in sources.iter_mut().enumerate().skip(width) {
            links.push((unit - width, 0));
            for _ in 0..random.random_range(0..3) {
                let delay = random.random_range(0..=longest_delay);
                let end = if delay == 0 { unit / width * width } else { count };
                links.push((random.random_range(0..end), delay));
            }
            links.sort_unstable();
            links.dedup();
        }
        let mut outputs: Vec<_> = (count - width..count).collect();
        outputs.shuffle(random);
        Self { inputs: width, sources, outputs }
    }

    fn topology(&self, random: &mut impl Rng) -> Topology {
        let (mut units, mut links) = (Vec::new(), Vec::new());
        for (number, sources) in self.sources.iter().enumerate().skip(self.inputs) {
            let unit = Unit::new(number, ACTIVATIONS[number % 5].0);
            units.push(if number % 7 == 0 { unit.range(RANGE[0], RANGE[1]) } else { unit });
            for &(from, delay) in sources {
                let link = Link::new(from, number).delay(delay);
                links.push(if (from + number) % 9 == 0 { link.tied(from % 2) } else { link });
            }
        }
        units.shuffle(random);
        links.shuffle(random);
        Topology::new(&(0..self.inputs).collect::<Vec<_>>(), &self.outputs)
            .units(units)
            .links(links)
    }

    /// The definition, on the reference: one unit and one link at a time.
    fn outputs(&self, net: &GraphNetwork, x: &Tensor) -> Tensor {
        let device = reference();
        let [x, weights, biases] = [x, &net.weights(), &net.bias.value()].map(|x| x.to(&device));
        let mut times: Vec<Vec<Tensor>> = Vec::new();
        for now in 0..x.size(1) {
            times.push((0..self.inputs).map(|unit| x.select(1, now).select(1, unit)).collect());
            for (unit, sources) in self.sources.iter().enumerate().skip(self.inputs) {
                let mut sum = biases.select(0, net.bias_index(unit).unwrap());
                for &(from, delay) in sources.iter().filter(|&&(_, delay)| delay <= now) {
                    let index = net.weight_index(&Link::new(from, unit).delay(delay)).unwrap();
                    sum += weights.select(0, index) * &times[now - delay][from];
                }
                let y = ACTIVATIONS[unit % 5].1(&sum);
                times[now].push(if unit % 7 == 0 { y.clamp(RANGE[0], RANGE[1]) } else { y });
            }
        }
        let outputs = |units: &Vec<Tensor>| {
            Tensor::stack(&self.outputs.iter().map(|&unit| &units[unit]).collect::<Vec<_>>(), 1)
        };
        Tensor::stack(&times.iter().map(outputs).collect::<Vec<_>>(), 1)
    }
}

#[test]
fn random_graphs_and_their_gradients_follow_the_definition() {
    let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(0);
    // Narrow levels are matrix products, and wide ones gather their sources.
    let small = [(3, 3, 0), (1, 140, 0), (1, 3, 2)];
    let large = [(12, 2, 0), (2, 40, 0), (1, 400, 0), (4, 4, 3), (1, 140, 1)];
    let everywhere = backends().into_iter().flat_map(|device| small.map(|n| (device.clone(), n)));
    for (device, (tiers, width, delay)) in everywhere.chain(large.map(|sizes| (cpu(), sizes))) {
        let graph = RandomGraph::new(tiers, width, delay, &mut random);
        let net = graph.topology(&mut random).build(&device).unwrap();
        let x = Tensor::randn([3, delay + 2, width], &device).requires_grad();
        let results = [net.forward(&x), graph.outputs(&net, &x)].map(|y| {
            let mut gradients = y.sin().sum(..).backward();
            let weight = gradients.remove(&net.weight).unwrap();
            [y, weight, gradients.remove(&net.bias).unwrap(), gradients.remove(&x).unwrap()]
        });
        for (actual, expected) in results[0].iter().zip(&results[1]) {
            assert_near(actual, expected, 2e-5);
        }
    }
}

#[test]
fn declaration_order_changes_nothing() {
    let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(1);
    let graph = RandomGraph::new(2, 4, 0, &mut random);
    for device in backends() {
        let x = Tensor::randn([3, 4], &device);
        let [first, second] = [(); 2].map(|()| {
            device.seed(5);
            let net = graph.topology(&mut random).build(&device).unwrap();
            (weight_bits(&net), bits(&net.forward(&x)))
        });
        assert_eq!(first, second);
    }
}

/// The bytes that one forward and backward pass moves, for each link.
fn traffic_per_link(topology: &Topology, inputs: usize) -> f64 {
    let device = cpu();
    let net = topology.build(&device).unwrap();
    let x = Tensor::randn([4, inputs], &device).requires_grad();
    let gradients = net.forward(&x).sum(..).backward();
    wgrad::realize(&gradients.iter().collect::<Vec<_>>()).unwrap();
    device.stats().bytes_moved as f64 / net.weights().numel() as f64
}

#[test]
fn the_work_of_wide_and_of_deep_graphs_grows_with_their_links() {
    let wide = |width: usize| {
        let mut random = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(2);
        traffic_per_link(&RandomGraph::new(2, width, 0, &mut random).topology(&mut random), width)
    };
    // Each unit of a chain also reads an input of its own, so all levels read one wide level.
    let deep = |depth: usize| {
        let comb = Topology::new(&names("x", depth), &[depth - 1])
            .units((0..depth).map(|n| Unit::new(n, A::Tanh)))
            .links((0..depth).map(|n| Link::new(format!("x{n}"), n)))
            .links((1..depth).map(|n| Link::new(n - 1, n)));
        traffic_per_link(&comb, depth)
    };
    // Quadratic work would be 8 times as much for each link.
    for [small, large] in [[500, 4000].map(wide), [200, 1600].map(deep)] {
        assert!(large < 2.0 * small, "{small} and then {large} bytes for each link");
    }
}

#[test]
fn a_very_deep_chain_needs_no_deep_stack() {
    const DEPTH: usize = 10_000;
    let run = || {
        let device = cpu();
        let chain = Topology::new(&[0], &[DEPTH])
            .units((1..=DEPTH).map(|n| Unit::new(n, A::Identity).bias(1.0)))
            .links((1..=DEPTH).map(|n| Link::new(n - 1, n).weight(1.0)));
        let net = chain.build(&device).unwrap();
        let y = net.forward(&Tensor::zeros([1, 1], &device));
        assert_eq!(values(&y), [DEPTH as f32]);
        let sources: Vec<_> = (0..DEPTH).map(|n| n as f32).collect();
        assert_eq!(values(y.backward().get(&net.weight).unwrap()), sources);
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}
