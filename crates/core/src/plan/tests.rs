//! Each pass of the planner, on the smallest program that shows its job.

use super::*;
use crate::testing::*;
use crate::{Buffer, Tensor, keepdim};

fn count(plan: &Plan, test: impl Fn(&Code) -> bool) -> usize {
    plan.kernels.iter().flat_map(Kernel::codes).filter(|code| test(code)).count()
}

fn exps(plan: &Plan) -> usize {
    count(plan, |code| matches!(code, Code::Unary(Unary::Exp, _)))
}

fn kernels(result: Tensor) -> Vec<String> {
    plan_of(&[&result]).kernels.iter().map(|kernel| kernel.work.to_string()).collect()
}

#[test]
fn lowering_shares_repeated_work_and_folds_views() {
    let x = stored(&[8, 6], &idle());
    let result = x.exp() + x.t().t().exp();
    let plan = plan_of(&[&result]);
    let primitives: Vec<_> = plan.values.iter().map(|value| &value.primitive).collect();
    let computed = primitives.iter().filter(|x| matches!(x, Primitive::Unary(Unary::Exp)));
    assert_eq!(computed.count(), 1, "{primitives:?}");
}

#[test]
fn a_result_takes_the_layout_of_its_input() {
    let x = stored(&[8, 6], &idle());
    let result = x.t().exp();
    let plan = plan_of(&[&result]);
    assert_eq!(count(&plan, |code| matches!(code, Code::Load(_, at) if at.is_identity())), 1);
    assert_eq!(*plan.outputs[0].layout, Pattern::permutation(&[8, 6], &[1, 0]));
}

#[test]
fn dear_work_is_a_root_and_cheap_work_is_repeated() {
    let x = stored(&[64], &idle());
    let both_ways = |y: Tensor| [y.flip(0).narrow(0, 0, 40).sum(..), y.narrow(0, 3, 50).sum(..)];
    let dear = both_ways(x.exp());
    assert_eq!(exps(&plan_of(&dear.each_ref())), 1);
    let cheap = both_ways(-&x);
    let plan = plan_of(&cheap.each_ref());
    assert_eq!(count(&plan, |code| matches!(code, Code::Unary(Unary::Neg, _))), 2);
    assert_eq!(plan.kernels.len(), 2);
}

#[test]
fn inlining_turns_views_into_the_patterns_of_loads() {
    let x = stored(&[10], &idle());
    let result = x.exp().flip(0).slice_step(0, 0.., 2).sin();
    let plan = plan_of(&[&result]);
    assert_eq!((plan.kernels.len(), exps(&plan)), (1, 1));
    let is_backwards = |at: &Pattern| at.last() == Dim { extent: 5, stride: -2 };
    assert_eq!(count(&plan, |code| matches!(code, Code::Load(_, at) if is_backwards(at))), 1);
}

#[test]
fn fusing_gives_products_epilogues_and_keeps_rows_in_one_kernel() {
    let x = stored(&[8, 8], &idle());
    let dense = (x.matmul(&x) + 1).relu();
    assert_eq!(kernels(dense), ["matmul 8×(8)×8"]);
    let shares = &x / x.exp().sum(keepdim(1));
    assert_eq!(kernels(shares), ["reduce 8×(8)×1"]);
}

#[test]
fn no_kernel_has_more_buffers_than_the_backend_allows() {
    let device = idle();
    let sum = (0..30).map(|_| stored(&[16], &device)).reduce(|sum, x| sum + x).unwrap();
    let plan = plan_of(&[&sum]);
    assert!(plan.kernels.len() >= 5);
    assert!(plan.kernels.iter().all(|kernel| kernel.sources().len() + kernel.stores.len() <= 8));
}

#[test]
fn memory_is_overwritten_in_place_and_reused_by_lifetime() {
    let device = idle();
    let in_place = stored(&[64], &device).exp();
    assert_eq!(plan_of(&[&in_place]).slots.len(), 1);
    let flipped = stored(&[64], &device).flip(0).exp();
    assert_eq!(plan_of(&[&flipped]).slots.len(), 2, "an element would be read after its write");
    let x = stored(&[8, 8], &device);
    let power = (0..10).fold(x.clone(), |power, _| power.matmul(&x));
    assert_eq!(plan_of(&[&power]).slots.len(), 4, "the input, two in turn, and the result");
}

#[test]
fn a_single_write_comes_before_the_checks_that_it_has_no_part_in() {
    let device = idle();
    let buffer = Buffer::new(&stored(&[3], &device));
    let checked = looked_up(&device);
    buffer.set(&buffer.value().exp());
    let plan = plan_of(&[&checked]);
    let roles: Vec<_> = plan.kernels.iter().map(|x| [x.reads_fault(), x.traps()]).collect();
    assert_eq!(roles, [[true, false], [false, true]]);
    assert_eq!(plan.guards, Some(0));
}

#[test]
fn an_address_outside_its_buffer_is_refused() {
    let x = stored(&[8, 8], &idle());
    let result = x.matmul(&x) + x.flip(1);
    let sound = plan_of(&[&result]);
    ranges::verify(&sound).unwrap();
    let damages: [fn(&mut Plan); 4] = [
        |plan| plan.slots[0].bytes -= 4,
        |plan| plan.values[plan.kernels[0].stores[0].value].count -= 1,
        |plan| {
            let Work::Product(product) = &mut plan.kernels[0].work else { unreachable!() };
            product.right.batch.offset += 1;
        },
        |plan| {
            for instruction in plan.kernels.iter_mut().flat_map(|kernel| &mut kernel.program) {
                if let Code::Load(_, pattern) = &mut instruction.code {
                    pattern.offset -= 1;
                }
            }
        },
    ];
    for damage in damages {
        let mut plan = sound.clone();
        damage(&mut plan);
        assert!(ranges::verify(&plan).is_err());
    }
}
