//! The LSTM and the GRU.

use wgrad_core::internal::{TensorInternals, attributed, cut, named};
use wgrad_core::{Device, Param, Result, Tensor};

use super::{Dropout, initial};
use crate::nn::{Copier, Layer, Module, Visitor};

/// One step. From the gates' sums over the input and over the hidden state, and the states so far,
/// to the next states. The first of those is the hidden one.
type Cell<const N: usize> = fn(&Tensor, Tensor, [Tensor; N]) -> [Tensor; N];

fn lstm_cell(from_input: &Tensor, from_hidden: Tensor, [_, memory]: [Tensor; 2]) -> [Tensor; 2] {
    let [input, forget, candidate, output] = (from_hidden + from_input).chunk(1);
    let memory = forget.sigmoid() * memory + input.sigmoid() * candidate.tanh();
    [output.sigmoid() * memory.tanh(), memory]
}

fn gru_cell(from_input: &Tensor, from_hidden: Tensor, [hidden]: [Tensor; 1]) -> [Tensor; 1] {
    let ([reset, update, new], recurrent) = (from_input.chunk(1), from_hidden.chunk::<3>(1));
    let new = (new + (reset + &recurrent[0]).sigmoid() * &recurrent[2]).tanh();
    [(hidden - &new) * (update + &recurrent[1]).sigmoid() + new]
}

/// A longer sequence runs in stretches of this many steps, so that all lengths share a few plans.
const STRETCH: usize = 16;

/// One layer in one direction, on its way through a sequence.
struct Pass<const N: usize> {
    cell: Cell<N>,
    is_reverse: bool,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    /// Only a GRU has a gate between the two biases. An LSTM's is part of the other.
    bias_hh: Option<Tensor>,
    states: [Tensor; N],
}

impl<const N: usize> Pass<N> {
    fn new(cell: Cell<N>, params: &[Param; 4], states: [Tensor; N], is_reverse: bool) -> Self {
        let [weight_ih, weight_hh, bias_ih, bias_hh] = params.each_ref().map(Param::value);
        let (bias_ih, bias_hh) =
            if N == 1 { (bias_ih, Some(bias_hh)) } else { (bias_ih + bias_hh, None) };
        Self { cell, is_reverse, weight_ih, weight_hh, bias_ih, bias_hh, states }
    }

    fn in_order(&self, count: usize) -> impl Iterator<Item = usize> + use<N> {
        let is_reverse = self.is_reverse;
        (0..count).map(move |done| if is_reverse { count - 1 - done } else { done })
    }

    /// The hidden state after each step of `x`.
    fn over(&mut self, x: &Tensor) -> Tensor {
        if x.size(0) <= STRETCH {
            return self.unrolled(x);
        }
        // Each stretch of the input becomes its output.
        let mut stretches = x.split(STRETCH, 0);
        cut(&mut stretches);
        for now in self.in_order(stretches.len()) {
            let stretch = &mut stretches[now];
            // The weights cross the cuts too, so that their gradients are summed stretch by stretch.
            let inputs =
                [&mut *stretch, &mut self.weight_ih, &mut self.weight_hh, &mut self.bias_ih];
            cut(inputs.into_iter().chain(&mut self.bias_hh).chain(&mut self.states));
            *stretch = self.unrolled(stretch);
            cut(self.states.iter_mut().chain([stretch]));
        }
        cut(&mut stretches);
        Tensor::cat(&stretches, 0)
    }

    fn unrolled(&mut self, x: &Tensor) -> Tensor {
        // What the inputs add is one product for all steps. Each then becomes its output.
        let mut steps = (x.linear(&self.weight_ih) + &self.bias_ih).unbind(0);
        for now in self.in_order(steps.len()) {
            let mut from_hidden = self.states[0].linear(&self.weight_hh);
            if let Some(bias) = &self.bias_hh {
                from_hidden += bias;
            }
            self.states = (self.cell)(&steps[now], from_hidden, self.states.clone());
            steps[now] = self.states[0].clone();
        }
        Tensor::stack(&steps, 0)
    }
}

const NAMES: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

#[derive(Clone, Copy, Debug)]
struct Settings {
    name: &'static str,
    gates: usize,
    inputs: usize,
    hidden: usize,
    layers: usize,
    directions: usize,
    batch_first: bool,
}

/// Layers of cells.
#[derive(Debug)]
struct Stack {
    /// Those of [`NAMES`], for each layer and each of its directions.
    params: Vec<[Param; 4]>,
    dropout: Dropout,
    settings: Settings,
}

impl Module for Stack {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (number, params) in self.params.iter().enumerate() {
            let directions = self.settings.directions;
            let layer = number / directions;
            let suffix = ["", "_reverse"][number % directions];
            for (name, param) in NAMES.iter().zip(params) {
                visitor.child(&format!("{name}_l{layer}{suffix}"), param);
            }
        }
        visitor.child("dropout", &self.dropout);
    }

    fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
        let params = self.params.copy_with(copier)?;
        let dropout = self.dropout.copy_with(copier)?;
        Ok(Self { params, dropout, ..*self })
    }
}

impl Stack {
    #[track_caller]
    fn draw(settings: Settings, dropout: Dropout, device: &Device) -> Self {
        let Settings { name, gates, inputs, hidden, layers, directions, .. } = settings;
        assert!(hidden > 0 && layers > 0, "{name}: it needs a layer and a hidden unit");
        let _name = named("the weight of a recurrent layer");
        let draw = |number: usize| {
            let rows = gates * hidden;
            let inputs = if number < directions { inputs } else { directions * hidden };
            let shapes: [&[usize]; 4] = [&[rows, inputs], &[rows, hidden], &[rows], &[rows]];
            shapes.map(|shape| Param::new(&initial(shape, hidden, device)))
        };
        Self { params: (0..layers * directions).map(draw).collect(), dropout, settings }
    }

    #[track_caller]
    fn redrawn(self, settings: Settings) -> Self {
        Self::draw(settings, self.dropout, self.params[0][0].value().device())
    }

    /// `x` with time first, and the shape of each state.
    #[track_caller]
    fn checked(&self, x: &Tensor, states: &[Tensor]) -> (Tensor, [usize; 3]) {
        let Settings { name, inputs, hidden, batch_first, .. } = self.settings;
        let axes = if batch_first { "batch, length" } else { "length, batch" };
        x.expect_float(name);
        assert!(
            x.ndim() == 3 && x.size(2) == inputs && x.size(usize::from(batch_first)) > 0,
            "{name}: the input has shape {:?}, but must be [{axes}, {inputs}], with at least one step",
            x.shape()
        );
        let x = if batch_first { x.transpose(0, 1) } else { x.clone() };
        let shape = [self.params.len(), x.size(1), hidden];
        if let Some(state) = states.iter().find(|state| state.shape() != shape) {
            panic!("{name}: a state has shape {:?}, but must have {shape:?}", state.shape());
        }
        for state in states {
            state.expect_float(name);
        }
        (x, shape)
    }

    #[track_caller]
    fn run<const N: usize>(
        &self,
        cell: Cell<N>,
        x: &Tensor,
        states: Option<[Tensor; N]>,
    ) -> (Tensor, [Tensor; N]) {
        let (mut x, shape) = self.checked(x, states.as_slice().as_flattened());
        let _line = attributed(self.settings.name, std::panic::Location::caller());
        let firsts =
            states.unwrap_or_else(|| std::array::from_fn(|_| Tensor::zeros(shape, x.device())));
        let mut lasts: Vec<[Tensor; N]> = Vec::new();
        for layer in self.params.chunks(self.settings.directions) {
            if !lasts.is_empty() {
                x = self.dropout.forward(&x);
            }
            let mut outputs = Vec::new();
            for (direction, params) in layer.iter().enumerate() {
                let states = firsts.each_ref().map(|first| first.select(0, lasts.len()));
                let mut pass = Pass::new(cell, params, states, direction == 1);
                outputs.push(pass.over(&x));
                lasts.push(pass.states);
            }
            x = Tensor::cat(&outputs, 2);
        }
        let last =
            |state: usize| Tensor::stack(&Vec::from_iter(lasts.iter().map(|last| &last[state])), 0);
        (if self.settings.batch_first { x.transpose(0, 1) } else { x }, std::array::from_fn(last))
    }
}

macro_rules! recurrent {
    ($(#[$doc:meta])* $name:ident, gates: $gates:literal) => {
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name(#[module(rename = "")] Stack);

        impl $name {
            /// One layer in one direction, with PyTorch's initial weights and their names.
            #[track_caller]
            pub fn new(inputs: usize, hidden: usize, device: &Device) -> Self {
                let settings = Settings {
                    name: stringify!($name),
                    gates: $gates,
                    inputs,
                    hidden,
                    layers: 1,
                    directions: 1,
                    batch_first: false,
                };
                Self(Stack::draw(settings, Dropout::new(0.0), device))
            }

            /// Stacks this many layers. Default: 1. The parameters are drawn again.
            #[track_caller]
            pub fn num_layers(self, layers: usize) -> Self {
                let settings = Settings { layers, ..self.0.settings };
                Self(self.0.redrawn(settings))
            }

            /// Whether each layer also runs backward in time, which doubles its outputs. Default: no.
            /// The parameters are drawn again.
            #[track_caller]
            pub fn bidirectional(self, bidirectional: bool) -> Self {
                let settings = Settings { directions: 1 + usize::from(bidirectional), ..self.0.settings };
                Self(self.0.redrawn(settings))
            }

            /// Whether inputs and outputs are `[batch, length, width]`, as an export needs. Default: no.
            pub fn batch_first(mut self, batch_first: bool) -> Self {
                self.0.settings.batch_first = batch_first;
                self
            }

            /// The probability of dropping each value between two layers in training. Default: 0.
            #[track_caller]
            pub fn dropout(self, p: f32) -> Self {
                Self(Stack { dropout: Dropout::new(p), ..self.0 })
            }
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                self.run(x, None).0
            }
        }
    };
}

recurrent! {
    /// Long short-term memory over `[length, batch, inputs]`. As a [`Layer`] it starts from zeros.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let lstm = LSTM::new(8, 16, &device).num_layers(2);
    /// let mut state = None;
    /// for part in Tensor::randn([20, 4, 8], &device).split(5, 0) {
    ///     let (outputs, (h, c)) = lstm.run(&part, state);
    ///     assert_eq!(outputs.shape(), [5, 4, 16]);
    ///     // Gradients go back five steps at most.
    ///     state = Some((h.detach(), c.detach()));
    /// }
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    LSTM, gates: 4
}

impl LSTM {
    /// The last layer's output at each step, and the final hidden state and memory.
    ///
    /// Those are `[layers * directions, batch, hidden]`, and so are the first ones. None means zeros.
    #[track_caller]
    pub fn run(&self, x: &Tensor, state: Option<(Tensor, Tensor)>) -> (Tensor, (Tensor, Tensor)) {
        let (outputs, state) = self.0.run(lstm_cell, x, state.map(Into::into));
        (outputs, state.into())
    }
}

recurrent! {
    /// Gated recurrent units over `[length, batch, inputs]`. As a [`Layer`] it starts from zeros.
    GRU, gates: 3
}

impl GRU {
    /// As [`LSTM::run`], with the hidden state alone.
    #[track_caller]
    pub fn run(&self, x: &Tensor, hidden: Option<Tensor>) -> (Tensor, Tensor) {
        let (outputs, [hidden]) = self.0.run(gru_cell, x, hidden.map(|hidden| [hidden]));
        (outputs, hidden)
    }
}
