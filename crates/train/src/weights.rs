//! Weight files: safetensors with PyTorch's names and layouts.

use std::io::Write;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use wgrad_core::{DType, Element, Error, Result, Tensor};
use wgrad_nn::nn::Module;

fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I32 => Dtype::I32,
        _ => Dtype::F32,
    }
}

fn bytes_of(x: &Tensor) -> Result<Vec<u8>> {
    Ok(match x.dtype() {
        DType::F32 => x.to_vec::<f32>()?.into_iter().flat_map(f32::to_le_bytes).collect(),
        DType::I32 => x.to_vec::<i32>()?.into_iter().flat_map(i32::to_le_bytes).collect(),
        _ => x.cast(DType::U8).to_vec()?,
    })
}

/// A tensor like `old` with these bytes.
fn like(old: &Tensor, bytes: &[u8]) -> Tensor {
    fn tensor<T: Element>(old: &Tensor, values: impl Iterator<Item = T>) -> Tensor {
        Tensor::from_slice(&values.collect::<Vec<_>>(), old.shape(), old.device())
    }
    let words = bytes.as_chunks().0.iter().copied();
    match old.dtype() {
        DType::F32 => tensor(old, words.map(f32::from_le_bytes)),
        DType::I32 => tensor(old, words.map(i32::from_le_bytes)),
        dtype => tensor(old, bytes.iter().copied()).cast(dtype),
    }
}

/// The parameters and then the buffers, by name.
fn state(module: &(impl Module + ?Sized)) -> Vec<(String, Tensor)> {
    let params = module.named_parameters().into_iter().map(|(name, param)| (name, param.value()));
    params
        .chain(module.named_buffers().into_iter().map(|(name, buffer)| (name, buffer.value())))
        .collect()
}

/// Writes the parameters and buffers of `module`. An earlier file is replaced whole or not at all.
pub fn save_weights(module: &(impl Module + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    let (path, state) = (path.as_ref(), state(module));
    let mut names = std::collections::HashSet::new();
    if let Some((name, _)) = state.iter().find(|(name, _)| !names.insert(name)) {
        return Err(Error::file(path, format!("two of the module's tensors are called {name}")));
    }
    let bytes = state.iter().map(|(_, x)| bytes_of(x)).collect::<Result<Vec<_>>>()?;
    let write = || -> std::result::Result<(), Box<dyn std::error::Error>> {
        let views = state.iter().zip(&bytes).map(|((name, x), bytes)| {
            Ok((name, TensorView::new(stored_type(x.dtype()), x.shape().to_vec(), bytes)?))
        });
        let contents = safetensors::serialize(
            views.collect::<std::result::Result<Vec<_>, safetensors::SafeTensorError>>()?,
            None,
        )?;
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        // A plain `File` has the usual permissions, which a temporary one would not.
        let mut file =
            tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
        file.write_all(&contents)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().map_err(|error| Error::file(path, error))
}

/// Sets the parameters and buffers of `module` from a file. After an error none has changed.
///
/// The file must hold exactly the module's tensors. PyTorch's `num_batches_tracked` is ignored.
pub fn load_weights(module: &(impl Module + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    let (path, state) = (path.as_ref(), state(module));
    let contents = std::fs::read(path).map_err(|error| Error::file(path, error))?;
    let file = SafeTensors::deserialize(&contents).map_err(|error| {
        Error::file(path, format!("it is not a whole safetensors file: {error}"))
    })?;
    let known: std::collections::HashSet<_> = state.iter().map(|(name, _)| name.as_str()).collect();
    if let Some(name) = file
        .names()
        .into_iter()
        .filter(|name| !known.contains(name) && !name.ends_with("num_batches_tracked"))
        .min()
    {
        return Err(Error::file(path, format!("it holds {name}, which the module lacks")));
    }
    let mut values = Vec::new();
    for (name, old) in &state {
        let view = file.tensor(name).map_err(|_| Error::file(path, format!("it lacks {name}")))?;
        let (found, needed) =
            ((view.shape(), view.dtype()), (old.shape(), stored_type(old.dtype())));
        if found != needed {
            return Err(Error::file(
                path,
                format!("it holds {name} as {found:?}, but the module needs {needed:?}"),
            ));
        }
        values.push(like(old, view.data()));
    }
    wgrad_core::realize(&values.iter().collect::<Vec<_>>())?;
    let mut values = values.iter();
    module
        .named_parameters()
        .iter()
        .zip(&mut values)
        .for_each(|((_, param), value)| param.set(value));
    module
        .named_buffers()
        .iter()
        .zip(&mut values)
        .for_each(|((_, buffer), value)| buffer.set(value));
    Ok(())
}
