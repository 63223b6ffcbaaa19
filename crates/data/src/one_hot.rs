//! Categories that are stored as codes, and become one-hot a batch at a time.

use wgrad_core::Tensor;

/// How stored columns become inputs. Thousands of categories then cost one number a row.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "readers"), allow(dead_code))]
pub(crate) struct OneHot {
    /// For each input, the stored column that it comes from.
    pub columns: Tensor,
    /// For each input, the code from 1 that sets it, or 0 if it is the stored number itself.
    pub codes: Tensor,
}

impl OneHot {
    /// The shape of one example's inputs.
    pub fn shape(&self) -> &[usize] {
        self.codes.shape()
    }

    /// The inputs of `stored` rows.
    pub fn expand(&self, stored: &Tensor) -> Tensor {
        let values = stored.index_select(1, &self.columns);
        self.codes.gt(0).if_else(values.eq(&self.codes).float(), &values)
    }
}
