//! Matrix products and convolutions, all on one microkernel.

mod blocking;
mod gemm;
mod micro;
mod operand;
mod padding;
mod winograd;

pub(super) use gemm::Tables;
use wgrad_core::plan::{Kernel, Level, Plan, Product};

use super::Runnable;
use super::simd::Registers;
use super::steps::Routine;
use super::tasks::BLOCK;

pub(super) fn prepare(
    plan: &Plan,
    kernel: &Kernel,
    product: &Product,
    registers: Registers,
) -> Box<dyn Runnable> {
    let epilogue = Routine::new(plan, kernel, Some(Level::Element), BLOCK);
    match (product.left.patches, product.right.patches) {
        (Some(patches), _) if product.tiled => {
            Box::new(winograd::Forward::new(plan, product, patches, registers, epilogue))
        }
        (_, Some(patches)) if product.tiled => {
            Box::new(winograd::WeightGradient::new(plan, product, patches, registers, epilogue))
        }
        _ => Box::new(gemm::Gemm::new(plan, product, registers, epilogue)),
    }
}
