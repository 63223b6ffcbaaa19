//! Checkpoints: the state of every part of a run, in one safetensors file.

use std::collections::BTreeMap;
use std::path::Path;

use wgrad_core::{Device, Error, Generator, Result};
use wgrad_nn::nn::{StateDict, StateValue, Stateful};

use crate::finite::FiniteCheck;
use crate::tensor_file::{TensorFile, byte_count, write_tensors};

const VERSION: &str = "1";
/// The header's entries: the version, and JSON objects of the plain numbers, each written as text.
const KEYS: [&str; 3] = ["wgrad_checkpoint", "ints", "floats"];
/// The part that holds the device's generator.
const GENERATOR: &str = "generator";

pub(crate) fn is_checkpoint(file: &TensorFile) -> bool {
    file.metadata(KEYS[0]).is_some()
}

pub(crate) fn generator_state(generator: Generator) -> StateDict {
    let words = generator.state().map(u64::cast_signed);
    ["seed", "draws"].map(String::from).into_iter().zip(words).collect()
}

pub(crate) fn generator_from(state: &StateDict) -> Result<Generator> {
    Ok(Generator::from_state([state.int("seed")?, state.int("draws")?].map(i64::cast_unsigned)))
}

#[track_caller]
fn expect_names<'a>(names: impl Iterator<Item = &'a str>) {
    let mut seen = vec![GENERATOR];
    for name in names {
        assert!(
            !name.is_empty() && !name.contains('.') && !seen.contains(&name),
            "checkpoint: a part cannot be called {name:?}: each needs a name of its own, with no dot, other than {GENERATOR:?}"
        );
        seen.push(name);
    }
}

/// Writes the named `parts` and the generator of `device`, and waits until they are on the disk.
///
/// An earlier file is replaced whole or not at all, and never by a state that holds a NaN or an
/// infinite parameter.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("checkpoint.safetensors");
/// use wgrad::train::{load_checkpoint, save_checkpoint};
///
/// let mut net = Linear::new(4, 2, &device);
/// let mut adam = Adam::new(&net, 1e-3);
/// save_checkpoint(&path, &device, &[("model", &net), ("optimizer", &adam)])?;
/// load_checkpoint(&path, &device, &mut [("model", &mut net), ("optimizer", &mut adam)])?;
/// # Ok::<(), wgrad::Error>(())
/// ```
#[track_caller]
pub fn save_checkpoint(
    path: impl AsRef<Path>,
    device: &Device,
    parts: &[(&str, &dyn Stateful)],
) -> Result<()> {
    Snapshot::of(device, parts).write(path.as_ref())
}

/// What a checkpoint will hold. Its tensors stay on the device, as they are now, until it is written.
pub(crate) struct Snapshot {
    state: StateDict,
    finite: FiniteCheck,
}

impl Snapshot {
    #[track_caller]
    pub fn of(device: &Device, parts: &[(&str, &dyn Stateful)]) -> Self {
        expect_names(parts.iter().map(|(name, _)| *name));
        let mut state = StateDict::new();
        let mut finite = FiniteCheck::default();
        state.insert_nested(GENERATOR, generator_state(device.generator()));
        for (name, part) in parts {
            finite.add_nested(name, *part);
            let own = part.state_dict();
            assert!(
                !own.is_empty(),
                "save_checkpoint: {name:?} has no state: keep a number in a `Buffer`, or implement `Stateful`"
            );
            state.insert_nested(name, own);
        }
        Self { state, finite }
    }

    /// The size of its tensors.
    pub fn bytes(&self) -> usize {
        let sizes = self.state.iter().map(|(_, value)| match value {
            StateValue::Tensor(x) => byte_count(x),
            _ => 0,
        });
        sizes.fold(0, usize::saturating_add)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut tensors = Vec::new();
        let mut ints = BTreeMap::new();
        let mut floats = BTreeMap::new();
        for (name, value) in self.state.iter() {
            match value {
                StateValue::Tensor(x) => tensors.push((name, x)),
                StateValue::Int(x) => drop(ints.insert(name, x.to_string())),
                StateValue::Float(x) => drop(floats.insert(name, format!("{x:?}"))),
                _ => {
                    return Err(Error::file(
                        path,
                        format!("{name} is of a kind that it cannot hold"),
                    ));
                }
            }
        }
        let texts = [
            VERSION.into(),
            serde_json::json!(ints).to_string(),
            serde_json::json!(floats).to_string(),
        ];
        let metadata = KEYS.map(String::from).into_iter().zip(texts).collect();
        write_tensors(path, tensors, metadata, &self.finite)
    }
}

/// Everything in a checkpoint, under `part.name`. Its `nested("model")` gives the weights alone.
///
/// A file that does not match its checksum is an error.
pub fn read_checkpoint(path: impl AsRef<Path>, device: &Device) -> Result<StateDict> {
    let path = path.as_ref();
    let file = TensorFile::open_unchecked(path)?;
    // First, since a later format may take its checksum in another way.
    if let Some(other) = file.metadata(KEYS[0]).filter(|&version| version != VERSION) {
        let problem = format!(
            "it has format {other:?}, but this release reads {VERSION}: upgrade wgrad, unless the file is damaged"
        );
        return Err(Error::file(path, problem));
    }
    file.check_sum()?;
    if !is_checkpoint(&file) {
        return Err(Error::file(path, "it is no checkpoint: `load_weights` reads plain weights"));
    }
    let mut state = StateDict::new();
    for name in file.names() {
        state.insert(&name, file.read(&name, device)?);
    }
    for key in &KEYS[1..] {
        let damaged = || Error::file(path, format!("its {key} are damaged"));
        let numbers: BTreeMap<String, String> = file
            .metadata(key)
            .and_then(|text| serde_json::from_str(text).ok())
            .ok_or_else(damaged)?;
        for (name, text) in numbers {
            let value = if *key == KEYS[1] {
                text.parse().ok().map(StateValue::Int)
            } else {
                text.parse().ok().map(StateValue::Float)
            };
            state.insert(name, value.ok_or_else(damaged)?);
        }
    }
    Ok(state)
}

/// Restores the named `parts` and the generator of `device`, which need not be the one that saved.
///
/// The file must hold exactly these parts. After an error, nothing has changed.
#[track_caller]
pub fn load_checkpoint(
    path: impl AsRef<Path>,
    device: &Device,
    parts: &mut [(&str, &mut dyn Stateful)],
) -> Result<()> {
    expect_names(parts.iter().map(|(name, _)| *name));
    let path = path.as_ref();
    let state = read_checkpoint(path, device)?;
    let is_wanted = |part: &&str| *part == GENERATOR || parts.iter().any(|(name, _)| name == part);
    let mut saved_parts = state.iter().filter_map(|(name, _)| name.split('.').next());
    if let Some(part) = saved_parts.find(|part| !is_wanted(part)) {
        return Err(Error::file(
            path,
            format!("it holds the part {part:?}, which was not asked for"),
        ));
    }
    let in_part = |name: &str, error: Error| match error {
        Error::Invalid { message } => Error::file(path, format!("{name}: {message}")),
        other => other,
    };
    let generator =
        generator_from(&state.nested(GENERATOR)).map_err(|error| in_part(GENERATOR, error))?;
    let earlier: Vec<_> = parts.iter().map(|(_, part)| part.state_dict()).collect();
    for number in 0..parts.len() {
        let (name, part) = &mut parts[number];
        if let Err(error) = part.load_state_dict(&state.nested(name)) {
            let error = in_part(name, error);
            for ((_, part), earlier) in parts.iter_mut().zip(&earlier).take(number) {
                part.load_state_dict(earlier)?;
            }
            return Err(error);
        }
    }
    device.set_generator(generator);
    Ok(())
}
