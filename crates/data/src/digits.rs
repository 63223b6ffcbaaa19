//! The embedded digits.

use std::io::Read;

use wgrad_core::{Device, Result, Tensor};

use crate::TensorDataset;

const SIDE: usize = 8;

/// 1,797 handwritten digits of shape `[1, 8, 8]`, as a training and a test set.
///
/// Every fourth is a test example, and both sets are standardised as the training set. The digits
/// are by Alpaydin and Kaynak (1998), doi:10.24432/C50P49, under CC BY 4.0.
pub fn digits(device: &Device) -> Result<(TensorDataset, TensorDataset)> {
    let (mut text, packed) = (String::new(), &include_bytes!("../digits/digits.csv.gz")[..]);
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
    let [train, test] = sets.map(|(pixels, labels)| {
        let images = Tensor::from_slice(&pixels, [labels.len(), 1, SIDE, SIDE], device);
        TensorDataset::new(&images, &Tensor::from_slice(&labels, [labels.len()], device))
    });
    let statistics = train.standardization()?;
    Ok((train.standardized(&statistics), test.standardized(&statistics)))
}
