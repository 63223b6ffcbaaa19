//! Arrays in the host's memory, and the conversion of stored numbers to wgrad's element types.

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use wgrad_core::plan::MAX_ELEMENTS;
use wgrad_core::{Device, Tensor};

/// The most axes that a tensor may have.
const MAX_RANK: usize = 32;

/// Elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    F32(Vec<f32>),
    I32(Vec<i32>),
    U8(Vec<u8>),
    Bool(Vec<bool>),
}

/// Values and their shape in the host's memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Values,
}

impl Array {
    /// A copy on `device`.
    #[track_caller]
    pub fn to_tensor(&self, device: &Device) -> Tensor {
        match &self.values {
            Values::F32(values) => Tensor::from_slice(values, &self.shape, device),
            Values::I32(values) => Tensor::from_slice(values, &self.shape, device),
            Values::U8(values) => Tensor::from_slice(values, &self.shape, device),
            Values::Bool(values) => Tensor::from_slice(values, &self.shape, device),
        }
    }

    /// Converts little-endian `bytes`, which must be as many as `dtype` and `shape` take.
    pub(crate) fn decode(dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Result<Self, String> {
        element_count(shape)?;
        let values = match dtype {
            Dtype::BOOL => Values::Bool(bytes.iter().map(|&byte| byte != 0).collect()),
            Dtype::U8 => Values::U8(bytes.to_vec()),
            Dtype::F16 => floats(bytes, |word| f16::from_le_bytes(word).to_f32()),
            Dtype::BF16 => floats(bytes, |word| bf16::from_le_bytes(word).to_f32()),
            Dtype::F32 => floats(bytes, f32::from_le_bytes),
            Dtype::F64 => floats(bytes, |word| f64::from_le_bytes(word) as f32),
            Dtype::I8 => integers(bytes, i8::from_le_bytes)?,
            Dtype::I16 => integers(bytes, i16::from_le_bytes)?,
            Dtype::U16 => integers(bytes, u16::from_le_bytes)?,
            Dtype::I32 => integers(bytes, i32::from_le_bytes)?,
            Dtype::U32 => integers(bytes, u32::from_le_bytes)?,
            Dtype::I64 => integers(bytes, i64::from_le_bytes)?,
            Dtype::U64 => integers(bytes, u64::from_le_bytes)?,
            _ => return Err(format!("its elements have type {dtype}, which cannot be read")),
        };
        Ok(Self { shape: shape.to_vec(), values })
    }
}

/// The number of elements in `shape`, if a tensor can have that shape.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize, String> {
    if shape.len() > MAX_RANK {
        return Err(format!("it has {} axes, but a tensor has at most {MAX_RANK}", shape.len()));
    }
    // An empty axis must not hide an absurd one, whose strides would overflow.
    let span = shape.iter().fold(1usize, |span, &extent| span.saturating_mul(extent.max(1)));
    if span > MAX_ELEMENTS {
        return Err(format!(
            "it has shape {shape:?}, but a tensor holds at most {MAX_ELEMENTS} values"
        ));
    }
    Ok(shape.iter().product())
}

fn floats<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> f32) -> Values {
    Values::F32(bytes.as_chunks().0.iter().map(|&word| read(word)).collect())
}

fn integers<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Result<Values, String>
where
    T: TryInto<i32> + Copy + std::fmt::Display,
{
    let narrowed = bytes.as_chunks().0.iter().map(|&word| {
        let value = read(word);
        value.try_into().map_err(|_| format!("its value {value} does not fit in an i32"))
    });
    narrowed.collect::<Result<_, _>>().map(Values::I32)
}

/// Floats become f32 and integers i32; u8 and bool are kept. An error says "it" of the tensor.
#[doc(hidden)]
pub fn tensor_from_safetensors(view: &TensorView, device: &Device) -> Result<Tensor, String> {
    Ok(Array::decode(view.dtype(), view.shape(), view.data())?.to_tensor(device))
}
