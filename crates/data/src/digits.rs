//! The embedded digits.

use std::io::Read;

use wgrad_core::{Device, Result};

use crate::{Array, Example, TensorDataset};

const SIDE: usize = 8;

/// 1,797 handwritten digits of shape `[1, 8, 8]`, as a training and a test set.
///
/// Every fourth is a test example, and both sets are standardised as the training set. The digits
/// are by Alpaydin and Kaynak (1998), doi:10.24432/C50P49, under CC BY 4.0.
pub fn digits(device: &Device) -> Result<(TensorDataset, TensorDataset)> {
    let [train, test] = sets().map(|set| set.into_dataset(device));
    let statistics = train.standardization()?;
    Ok((train.standardized(&statistics), test.standardized(&statistics)))
}

/// The training and the test set, with pixels from 0 to 16.
pub(crate) fn sets() -> [Example; 2] {
    let mut text = String::new();
    let packed = &include_bytes!("../digits/digits.csv.gz")[..];
    flate2::read::GzDecoder::new(packed)
        .read_to_string(&mut text)
        .expect("the embedded file is whole");
    let mut sets = [(Vec::new(), Vec::new()), (Vec::new(), Vec::new())];
    for (number, line) in (1..).zip(text.lines()) {
        let (pixels, labels) = &mut sets[usize::from(number % 4 == 0)];
        pixels.extend(
            line.split(',').map(|cell| cell.parse::<u8>().expect("the embedded file holds bytes")),
        );
        labels.extend(pixels.pop().map(i32::from));
    }
    sets.map(|(pixels, labels)| {
        let count = labels.len();
        Example::new(Array::new(pixels, [count, 1, SIDE, SIDE]), Array::new(labels, [count]))
    })
}
