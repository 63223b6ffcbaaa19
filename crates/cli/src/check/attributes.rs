//! The settings of one step of a case.

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use wgrad::nn::Reduction;
use wgrad::{Axes, keepdim};

/// Each is taken out as it is used, so that none can be ignored.
pub struct Attributes(pub Map<String, Value>);

impl Attributes {
    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .with_context(|| format!("the attribute {name}"))
    }

    pub fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.with_context(|| format!("the attribute {name} is missing"))
    }

    pub fn or<T: DeserializeOwned>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or(default))
    }

    pub fn axis(&mut self) -> Result<i64> {
        self.get("axis")
    }

    /// A list, of which one number is the short form.
    pub fn list<T: DeserializeOwned>(&mut self, name: &str) -> Result<Vec<T>> {
        self.0.entry(name).and_modify(|value| {
            if value.is_number() {
                *value = Value::Array(vec![value.take()])
            }
        });
        self.or(name, Vec::new())
    }

    /// As in PyTorch, no axes means all.
    pub fn axes(&mut self) -> Result<Axes> {
        let listed = self.list::<i64>("axes")?;
        let axes = if listed.is_empty() { Axes::from(..) } else { listed[..].into() };
        Ok(if self.or("keepdim", false)? { keepdim(axes) } else { axes })
    }

    pub fn pair(&mut self, name: &str, default: Option<[usize; 2]>) -> Result<[usize; 2]> {
        match self.list(name)?[..] {
            [] => default.with_context(|| format!("the attribute {name} is missing")),
            [both] => Ok([both; 2]),
            [height, width] => Ok([height, width]),
            _ => bail!("the attribute {name} has more than two numbers"),
        }
    }

    pub fn reduction(&mut self) -> Result<Reduction> {
        let name = self.or("reduction", "mean".to_owned())?;
        let known = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
        known
            .into_iter()
            .find(|known| known.0 == name)
            .map(|known| known.1)
            .with_context(|| format!("unknown reduction {name}"))
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(self.0.is_empty(), "unknown attributes: {}", Value::Object(self.0.clone()));
        Ok(())
    }
}
