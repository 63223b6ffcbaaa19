//! Weight files: safetensors with PyTorch's names and layouts.

use std::collections::BTreeMap;
use std::path::Path;

use wgrad_core::{Device, Error, Result};
use wgrad_nn::nn::{Module, StateDict, Stateful};

use crate::checkpoint::is_checkpoint;
use crate::finite::FiniteCheck;
use crate::tensor_file::{TensorFile, bytes_of, write_tensors};

/// Writes the parameters and buffers of `module`. An earlier file is replaced whole or not at all.
///
/// A NaN, or an infinite parameter, is an error that names the tensor, and nothing is written.
/// A tied weight is stored under each of its names, as PyTorch's `load_state_dict` expects.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("net.safetensors");
/// save_weights(&Linear::new(4, 2, &device), &path)?;
/// load_weights(&Linear::new(4, 2, &device), &path)?;
/// assert!(load_weights(&Linear::new(4, 3, &device), &path).is_err());
/// # Ok::<(), wgrad::Error>(())
/// ```
pub fn save_weights(module: &(impl Module + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    // Hugging Face's loaders take this to mean PyTorch's layouts.
    let metadata = BTreeMap::from([("format".into(), "pt".into())]);
    write_tensors(path.as_ref(), module.state_dict().tensors(), metadata, &FiniteCheck::of(module))
}

/// Sets the parameters and buffers of `module` from a file. After an error none has changed.
///
/// The file must hold exactly the module's tensors, and an error lists those that are missing,
/// extra or misshapen. A tied weight needs only one of its names, and PyTorch's
/// `num_batches_tracked` is ignored. To skip or rename entries, use [`read_weights`].
pub fn load_weights(mut module: &(impl Module + ?Sized), path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let file = TensorFile::open(path)?;
    if is_checkpoint(&file) {
        let problem = "it is a checkpoint: use `load_checkpoint`, or take the model's part of what `read_checkpoint` gives, as in `.nested(\"model\")`";
        return Err(Error::file(path, problem));
    }
    let own = module.state_dict();
    let mut state = StateDict::new();
    for name in file.names() {
        match own.tensor(&name).ok() {
            Some(old) => state.insert(&name, file.read(&name, old.device())?),
            // An extra entry is only named, so it need not be read.
            None => state.insert(name, 0),
        };
    }
    let loaded = tie(module, &mut state).and_then(|()| (&mut module).load_state_dict(&state));
    loaded.map_err(|error| match error {
        Error::Invalid { message } => Error::file(path, message),
        other => other,
    })
}

/// Gives each name of a tied weight the value that `state` has under any of them.
fn tie(module: &(impl Module + ?Sized), state: &mut StateDict) -> Result<()> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for (name, param) in module.named_parameters() {
        names.entry(param.id()).or_default().push(name);
    }
    for names in names.values().filter(|names| names.len() > 1) {
        let given = |name| state.tensor(name).ok().map(|x| (name, x.clone()));
        let Some((first, value)) = names.iter().map(String::as_str).find_map(given) else {
            continue;
        };
        for name in names.iter().filter(|&name| name != first) {
            match state.tensor(name) {
                Ok(other) if bytes_of(other)? == bytes_of(&value)? => {}
                Ok(_) => {
                    let problem = format!("{first} and {name} differ, but the module ties them");
                    return Err(Error::invalid(problem));
                }
                Err(_) => drop(state.insert(name, value.clone())),
            }
        }
    }
    Ok(())
}

/// Every tensor of a safetensors file. Floats become f32, and integers i32; u8 and bool are kept.
pub fn read_weights(path: impl AsRef<Path>, device: &Device) -> Result<StateDict> {
    let file = TensorFile::open(path.as_ref())?;
    file.names().into_iter().map(|name| file.read(&name, device).map(|x| (name, x))).collect()
}
