//! Where numbers lie: an offset that f32 cannot hold, and the range that training saw.

/// With a mean of more deviations than this, f32 keeps under three digits of what varies.
const MOST_DEVIATIONS: f64 = 1e4;
/// Values that are this few roundings apart may be one value, computed in different ways.
const ROUNDINGS: f64 = 4.0;

/// What to count `values` from before they become f32: their least, if they lie far from zero for
/// their spread, as Unix times do, and otherwise zero. `epsilon` is that of their stored type.
pub(super) fn origin(
    values: impl Iterator<Item = f64>,
    (mean, variance): (f64, f64),
    epsilon: f64,
) -> f64 {
    if mean.abs() <= MOST_DEVIATIONS * variance.sqrt() {
        return 0.0;
    }
    let [least, greatest] = range(values);
    let is_only_rounding = greatest - least <= ROUNDINGS * epsilon * mean.abs();
    if is_only_rounding { 0.0 } else { least }
}

/// The least and the greatest of `values`.
pub(super) fn range(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold(NO_RANGE, widened)
}

pub(super) const NO_RANGE: [f64; 2] = [f64::INFINITY, f64::NEG_INFINITY];

pub(super) fn widened([low, high]: [f64; 2], x: f64) -> [f64; 2] {
    [if x < low { x } else { low }, if x > high { x } else { high }]
}

/// Whether `value` is outside the training `range` by over half its length.
pub(super) fn is_far(value: f32, [low, high]: [f32; 2]) -> bool {
    let margin = (high - low) / 2.0;
    value < low - margin || value > high + margin
}

/// `origin + value`, with no more digits than `value` has.
pub(super) fn shown(origin: f64, value: f32) -> String {
    if origin == 0.0 {
        return value.to_string();
    }
    (origin + value.to_string().parse().unwrap_or(f64::from(value))).to_string()
}

/// Stores an origin as text, since JSON readers may get the last bit of an f64 wrong.
pub(super) mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(origin: &f64, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(origin)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
        let origin = String::deserialize(from)?.parse().ok().filter(|x: &f64| x.is_finite());
        origin.ok_or_else(|| Error::custom("an origin of the preparation is damaged"))
    }
}

/// [`as_text`] for several origins.
pub(super) mod as_texts {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Text(#[serde(with = "super::as_text")] f64);

    pub fn serialize<S: Serializer>(origins: &[f64], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(origins.iter().copied().map(Text))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<f64>, D::Error> {
        Ok(Vec::<Text>::deserialize(from)?.into_iter().map(|text| text.0).collect())
    }
}
