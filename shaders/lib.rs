//! wgrad's kernel skeletons: WGSL with Jinja holes for tile sizes and the fused program.
//!
//! This crate is not public API. Depend on `wgrad`.

macro_rules! templates {
    ($($name:literal),*) => {
        /// Each template's file name and source.
        pub const TEMPLATES: &[(&str, &str)] = &[$(($name, include_str!($name))),*];
    };
}

templates!(
    "common.wgsl",
    "divide.wgsl",
    "math.wgsl",
    "exact.wgsl",
    "fold.wgsl",
    "map.wgsl",
    "reduce.wgsl",
    "rows.wgsl",
    "operands.wgsl",
    "epilogue.wgsl",
    "product.wgsl",
    "cooperative.wgsl",
    "direct.wgsl",
    "winograd.wgsl",
    "scan.wgsl",
    "sort.wgsl",
    "scatter.wgsl",
    "custom.wgsl",
    "receipt.wgsl"
);
