//! State by name: what a checkpoint holds, and the strict comparison that guards every load.

use std::collections::{BTreeMap, btree_map};
use std::fmt;

use wgrad_core::internal::{StateInternals, TensorInternals};
use wgrad_core::{Error, Result, Tensor, realize};

use crate::nn::Module;

/// How many names of one kind an error spells out.
const MOST_LISTED: usize = 20;

/// An entry of a [`StateDict`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StateValue {
    /// A tensor, on any device.
    Tensor(Tensor),
    /// A count.
    Int(i64),
    /// A rate or a score. It may be infinite.
    Float(f64),
}

impl StateValue {
    /// What must agree for one value to replace another.
    fn form(&self) -> String {
        match self {
            Self::Tensor(x) => format!("{:?} of {}", x.shape(), x.dtype()),
            Self::Int(_) => "an integer".into(),
            Self::Float(_) => "a float".into(),
        }
    }
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for StateValue {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(Tensor => Tensor, i32 => Int, i64 => Int, f32 => Float, f64 => Float);

/// Tensors and plain numbers by dotted name, in the order of their names.
///
/// It is a snapshot: later steps do not change it.
#[derive(Clone, Debug, Default)]
pub struct StateDict(BTreeMap<String, StateValue>);

impl StateDict {
    /// No entries yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an entry, and returns the one that it replaces.
    pub fn insert(
        &mut self,
        name: impl Into<String>,
        value: impl Into<StateValue>,
    ) -> Option<StateValue> {
        self.0.insert(name.into(), value.into())
    }

    /// Takes out an entry.
    pub fn remove(&mut self, name: &str) -> Option<StateValue> {
        self.0.remove(name)
    }

    /// The entry of this name.
    pub fn get(&self, name: &str) -> Option<&StateValue> {
        self.0.get(name)
    }

    /// The tensor of this name, or an error that there is none.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let Some(StateValue::Tensor(x)) = self.get(name) else { return lacks("a tensor", name) };
        Ok(x)
    }

    /// The integer of this name, or an error that there is none.
    pub fn int(&self, name: &str) -> Result<i64> {
        let Some(&StateValue::Int(x)) = self.get(name) else { return lacks("an integer", name) };
        Ok(x)
    }

    /// The integer of this name, which must not be negative.
    pub fn count(&self, name: &str) -> Result<usize> {
        self.int(name)?.try_into().or_else(|_| lacks("a count of at least 0", name))
    }

    /// The float of this name, or an error that there is none.
    pub fn float(&self, name: &str) -> Result<f64> {
        let Some(&StateValue::Float(x)) = self.get(name) else { return lacks("a float", name) };
        Ok(x)
    }

    /// Every name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &StateValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Every tensor with its name.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.iter().filter_map(|(name, _)| Some((name, self.tensor(name).ok()?)))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the entries of `inner`, each as `prefix.name`.
    pub fn insert_nested(&mut self, prefix: &str, inner: Self) {
        self.0.extend(inner.into_iter().map(|(name, value)| (format!("{prefix}.{name}"), value)));
    }

    /// The entries called `prefix.name`, each as `name`.
    pub fn nested(&self, prefix: &str) -> Self {
        let prefix = format!("{prefix}.");
        let within =
            self.iter().filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?, value)));
        within.map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }

    /// An error that lists the differences, unless this has the names, shapes and types of `expected`.
    pub fn expect_like(&self, expected: &Self) -> Result<()> {
        self.compare(expected).refuse()
    }

    fn compare(&self, expected: &Self) -> Mismatch {
        let mut mismatch = Mismatch::default();
        for (name, needed) in expected.iter() {
            match self.get(name).map(StateValue::form) {
                None => mismatch.missing.push(name.to_owned()),
                Some(found) if found == needed.form() => {}
                Some(found) => {
                    mismatch.misshapen.push(name.to_owned());
                    mismatch.forms.push(format!("{name} is {found} but must be {}", needed.form()));
                }
            }
        }
        mismatch.extra.extend(self.0.keys().filter(|name| expected.get(name).is_none()).cloned());
        mismatch
    }
}

fn lacks<T>(what: &str, name: &str) -> Result<T> {
    Err(Error::invalid(format!("the state lacks {what} called {name}")))
}

impl<V: Into<StateValue>> FromIterator<(String, V)> for StateDict {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(name, value)| (name, value.into())).collect())
    }
}

impl IntoIterator for StateDict {
    type Item = (String, StateValue);
    type IntoIter = btree_map::IntoIter<String, StateValue>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The names in which a [`StateDict`] differs from what it is loaded into. It prints as one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mismatch {
    /// Needed, but not in the dictionary.
    pub missing: Vec<String>,
    /// In the dictionary, but not needed.
    pub extra: Vec<String>,
    /// In both, but with another shape or type.
    pub misshapen: Vec<String>,
    /// Both shapes of each misshapen entry, in words.
    forms: Vec<String>,
}

impl Mismatch {
    /// Whether everything fits.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn refuse(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("the state does not fit: {self}")))
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kinds =
            [("missing", &self.missing), ("extra", &self.extra), ("misshapen", &self.forms)];
        let mut separator = "";
        for (kind, all) in kinds.into_iter().filter(|(_, all)| !all.is_empty()) {
            let (listed, rest) = all.split_at(all.len().min(MOST_LISTED));
            write!(f, "{separator}{kind}: {}", listed.join(", "))?;
            if !rest.is_empty() {
                write!(f, " and {} more", rest.len())?;
            }
            separator = "; ";
        }
        if self.is_empty() { f.write_str("everything fits") } else { Ok(()) }
    }
}

/// What a checkpoint can save and restore: every module, optimizer and scheduler, the loss scaler
/// and the moving average.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let (online, mut target) = (Linear::new(4, 2, &device), Linear::new(4, 2, &device));
/// target.load_state_dict(&online.state_dict())?;
/// assert_eq!(target.weight.value().to_vec::<f32>()?, online.weight.value().to_vec::<f32>()?);
/// # Ok::<(), wgrad::Error>(())
/// ```
pub trait Stateful {
    /// All that is needed to go on as if nothing had stopped. An optimizer or an average may wait for
    /// the device, to learn which of its last steps took effect.
    fn state_dict(&self) -> StateDict;

    /// Takes the values of `state`, from any device. It is strict: a missing, extra or misshapen
    /// entry is an error that lists them all, and after an error nothing has changed.
    ///
    /// An implementation begins with `state.expect_like(&self.state_dict())?`.
    fn load_state_dict(&mut self, state: &StateDict) -> Result<()>;

    /// The entries that are parameters, which are never saved with an infinite value.
    #[doc(hidden)]
    fn parameter_names(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The parameters and buffers. PyTorch's `num_batches_tracked` is ignored in loading.
impl<M: Module + ?Sized> Stateful for M {
    fn state_dict(&self) -> StateDict {
        let params =
            self.named_parameters().into_iter().map(|(name, x)| (name, x.value().detach()));
        let buffers = self.named_buffers().into_iter().map(|(name, x)| (name, x.value()));
        let mut state = StateDict::new();
        for (name, value) in params.chain(buffers) {
            let is_new = state.insert(&name, value).is_none();
            assert!(is_new, "state_dict: two of the module's tensors are called {name}");
        }
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        load_module(self, state, true).map(drop)
    }

    fn parameter_names(&self) -> Vec<String> {
        self.named_parameters().into_iter().map(|(name, _)| name).collect()
    }
}

pub(crate) fn load_module(
    module: &(impl Module + ?Sized),
    state: &StateDict,
    strict: bool,
) -> Result<Mismatch> {
    let mut mismatch = state.compare(&module.state_dict());
    mismatch.extra.retain(|name| name.rsplit('.').next() != Some("num_batches_tracked"));
    if strict {
        mismatch.refuse()?;
    }
    // Those names are sorted.
    let is_misshapen = |name: &String| mismatch.misshapen.binary_search(name).is_ok();
    let fitting = |name: &String| state.tensor(name).ok().filter(|_| !is_misshapen(name));
    let params: Vec<_> = (module.named_parameters().into_iter())
        .filter_map(|(name, param)| Some((param.conform(fitting(&name)?), param)))
        .collect();
    let buffers: Vec<_> = (module.named_buffers().into_iter())
        .filter_map(|(name, buffer)| Some((buffer.conform(fitting(&name)?), buffer)))
        .collect();
    // Whatever can fail comes before the first write.
    let values = params.iter().map(|(x, _)| x).chain(buffers.iter().map(|(x, _)| x));
    let values: Vec<_> = values.collect();
    realize(&values)?;
    // A bad label in an earlier step is heard of now, and cannot call these writes off.
    values.iter().try_for_each(|value| value.wait_for_checks())?;
    realize(&values)?;
    params.iter().for_each(|(value, param)| param.load(value));
    buffers.iter().for_each(|(value, buffer)| buffer.load(value));
    Ok(mismatch)
}
