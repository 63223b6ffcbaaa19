//! `Module` for plain settings, and for the standard types that hold modules.

use std::collections::BTreeMap;
use std::sync::Arc;

use wgrad_core::{Device, Result, Tensor};

use crate::module::copy::copy_to_box;
use crate::nn::{Copier, Layer, Module, Visitor};

macro_rules! settings {
    ($($type:ty),*) => {$(
        impl Module for $type {
            fn visit(&self, _: &mut Visitor<'_>) {}

            fn copy_with(&self, _: &mut Copier) -> Result<Self> {
                Ok(self.clone())
            }
        }
    )*};
}

settings!(bool, i32, i64, u32, u64, usize, f32, f64, String, Device);

macro_rules! pointers {
    ($($type:ty $(=> $from_box:path)?),*) => {$(
        impl<T: Module + ?Sized> Module for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                T::visit(self, visitor);
            }

            $(fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
                copy_to_box::<T>(self, copier).map($from_box)
            })?
        }

        impl<T: Layer + ?Sized> Layer for $type {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                T::forward_for_caller(self, x)
            }
        }
    )*};
}

pointers!(&T, Box<T> => Box::from, Arc<T> => Arc::from);

impl<T: Module> Module for Option<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if let Some(module) = self {
            module.visit(visitor);
        }
    }

    fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
        self.as_ref().map(|module| module.copy_with(copier)).transpose()
    }
}

impl<T: Module> Module for [T] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (position, module) in self.iter().enumerate() {
            visitor.child(&position.to_string(), module);
        }
    }
}

impl<T: Module> Module for Vec<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }

    fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
        copier.each(self)
    }
}

impl<T: Module, const N: usize> Module for [T; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }

    fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
        Ok(copier.each(self)?.try_into().ok().expect("the copy is as long"))
    }
}

/// Each under its key, as PyTorch's `ModuleDict`.
impl<T: Module> Module for BTreeMap<String, T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(name, module)| visitor.child(name, module));
    }

    fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
        self.iter().map(|(name, module)| Ok((name.clone(), module.copy_with(copier)?))).collect()
    }
}

macro_rules! tuples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Module),*> Module for ($($type),*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.child(stringify!($field), &self.$field);)*
            }

            fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
                Ok(($(self.$field.copy_with(copier)?),*))
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
