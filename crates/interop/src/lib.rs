//! The exchange of wgrad's models with other frameworks: export to ONNX.
//!
//! This crate is not public API. Depend on `wgrad`.

mod onnx;

pub use onnx::export_onnx;
