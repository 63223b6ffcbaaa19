//! What is recorded, and what the planner may make of it.

use smallvec::smallvec;

use super::Record;
use crate::context::called_from;
use crate::operation::Operation;
use crate::origin::ForeignLocation;
use crate::plan::{Code, FastKernels, Limits, Plan, Primitive, Unary};
use crate::runtime::walk::Walk;
use crate::testing::*;
use crate::{ConvOptions, DType, Device, Tensor};

fn functions(plan: &Plan) -> Vec<Unary> {
    let instructions = plan.kernels.iter().flat_map(|kernel| &kernel.program);
    let functions = instructions.filter_map(|instruction| match instruction.code {
        Code::Unary(function, _) => Some(function),
        _ => None,
    });
    functions.collect()
}

/// Its two forms compute different things, so that a plan shows which was taken.
static TWO_FORMS: Operation =
    Operation::composite("two forms", |c| c.inputs[0].exp()).fast_kernel(|builder, step| {
        let sine = Primitive::Unary(Unary::Sin);
        let fits = step.shape[0].is_multiple_of(2);
        fits.then(|| smallvec![builder.map(sine, step.inputs, step.shape, step.kind)])
    });

#[test]
fn a_fast_kernel_is_taken_only_where_it_fits_and_the_backend_wants_it() {
    let taken = |size: usize, fast_kernels: FastKernels| {
        let x = stored(&[size], &idle_with(Limits { fast_kernels, ..LIMITS }));
        functions(&plan_of(&[&Record::new(&TWO_FORMS, &[size]).of(&[&x])]))
    };
    assert_eq!(taken(4, FastKernels::WhereTheyFit), [Unary::Sin]);
    assert_eq!(taken(4, FastKernels::BesideExpansions), [Unary::Sin]);
    assert_eq!(taken(5, FastKernels::WhereTheyFit), [Unary::Exp]);
    assert_eq!(taken(4, FastKernels::Never), [Unary::Exp]);
}

static SHARES: Operation = Operation::several("shares", |c| {
    let weights = c.inputs[0].exp();
    vec![weights.sum(..), weights.sin()]
});

fn shares(x: &Tensor) -> [Tensor; 2] {
    Record::several(&SHARES, ()).outputs([(&[], DType::F32), (x.shape(), DType::F32)], &[x])
}

#[test]
fn all_outputs_are_computed_in_one_run_whichever_is_read() {
    for read in 0..2 {
        let outputs = shares(&stored(&[64], &idle()));
        let plan = plan_of(&[&outputs[read]]);
        assert_eq!(plan.outputs.len(), 2);
        assert_eq!(functions(&plan), [Unary::Exp, Unary::Sin]);
        assert!(has_run(&outputs[1 - read]));
    }
}

#[test]
fn an_output_that_nobody_holds_is_not_computed() {
    let x = stored(&[64], &idle());
    let [total, _] = shares(&x);
    assert_eq!(functions(&plan_of(&[&total])), [Unary::Exp]);
    let [_, sines] = shares(&x);
    let works: Vec<_> = plan_of(&[&sines]).kernels.iter().map(|x| x.work.to_string()).collect();
    assert!(works.len() == 1 && works[0].starts_with("map"), "{works:?}");
}

#[test]
fn what_is_recorded_does_not_depend_on_the_backend() {
    let key_and_product = |device: Device| {
        let images = stored(&[4, 1, 34, 34], &device);
        let filters = stored(&[2, 1, 3, 3], &device);
        let maps = device.autocast(|| images.conv2d(&filters, ConvOptions::default()));
        let mut walk = Walk::default();
        walk.add(&maps);
        walk.spell_key();
        let product = plan_of(&[&maps]).values.into_iter().find_map(|x| match x.primitive {
            Primitive::Product(product) => Some(product),
            _ => None,
        });
        (walk.key, product.unwrap())
    };
    let (key, plain) = key_and_product(idle());
    let (other_key, tuned) =
        key_and_product(idle_with(Limits { lanes: 16, mixed_precision: true, ..LIMITS }));
    assert_eq!(key, other_key);
    assert!(tuned.mixed_precision && !plain.mixed_precision);
    assert!(tuned.sizes()[2] > plain.sizes()[2], "neighbouring results have become channels");
}

#[test]
fn another_language_supplies_the_line_of_an_operation_and_of_its_gradient() {
    let x = stored(&[], &idle()).requires_grad();
    let y = {
        let _line = called_from(ForeignLocation::new("train.py:12"));
        x.sin()
    };
    assert_eq!(y.origin().to_string(), "sin at train.py:12");
    let slope = crate::grad(&y, &[&x]).remove(0);
    assert_eq!(slope.origin().to_string(), "the gradient of sin at train.py:12");
    assert!(x.sin().origin().to_string().contains(file!()));
}
