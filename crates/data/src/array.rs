//! Arrays in the host's memory, and the conversion of stored numbers to wgrad's element types.

use std::any::Any;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use wgrad_core::internal::{MAX_ELEMENTS, MAX_RANK, try_vec_with_room};
use wgrad_core::{DType, Device, Element, Tensor};

/// Elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Values {
    F32(Vec<f32>),
    I32(Vec<i32>),
    U8(Vec<u8>),
    Bool(Vec<bool>),
    /// Only within the readers, which narrow it once they have taken off a large offset.
    #[cfg_attr(not(feature = "readers"), expect(dead_code))]
    F64(Vec<f64>),
}

/// Runs `$body` on the vector in a [`Values`], whatever its element type.
macro_rules! with_values {
    ($values:expr, $vector:ident => $body:expr) => {
        match $values {
            $crate::array::Values::F32($vector) => $body,
            $crate::array::Values::I32($vector) => $body,
            $crate::array::Values::U8($vector) => $body,
            $crate::array::Values::Bool($vector) => $body,
            $crate::array::Values::F64($vector) => $body,
        }
    };
}
#[cfg(feature = "readers")]
pub(crate) use with_values;

/// [`Array::decode`], or another conversion of stored numbers.
pub(crate) type Decoder = fn(Dtype, &[usize], &[u8]) -> Result<Array, String>;

/// Values and their shape in the host's memory, which any thread can make without a device.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Values,
}

impl Array {
    /// An array of `values` in row-major order.
    #[track_caller]
    pub fn new<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Self {
        /// `U` is `T`, so this compiles to nothing.
        fn same<T: Element, U: Element>(values: Vec<T>) -> Vec<U> {
            values.into_iter().map(|value| U::from_word(value.to_word())).collect()
        }
        let shape = shape.as_ref().to_vec();
        assert!(
            element_count(&shape) == Ok(values.len()),
            "Array::new: {} values do not make shape {shape:?}",
            values.len()
        );
        let values = match T::DTYPE {
            DType::F32 => Values::F32(same(values)),
            DType::U8 => Values::U8(same(values)),
            DType::Bool => Values::Bool(same(values)),
            _ => Values::I32(same(values)),
        };
        Self { shape, values }
    }

    /// An array of no axes, such as a class label.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(vec![value], [])
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match self.values {
            Values::F32(_) | Values::F64(_) => DType::F32,
            Values::I32(_) => DType::I32,
            Values::U8(_) => DType::U8,
            Values::Bool(_) => DType::Bool,
        }
    }

    /// The elements in row-major order. `T` must match [`Self::dtype`].
    #[track_caller]
    pub fn values<T: Element>(&self) -> &[T] {
        let vector: &dyn Any = with_values!(&self.values, vector => vector);
        match vector.downcast_ref::<Vec<T>>() {
            Some(vector) => vector,
            None => panic!("values: the array holds {}, not {}", self.dtype(), T::DTYPE),
        }
    }

    /// The elements, to change in place. `T` must match [`Self::dtype`].
    #[track_caller]
    pub fn values_mut<T: Element>(&mut self) -> &mut [T] {
        let dtype = self.dtype();
        let vector: &mut dyn Any = with_values!(&mut self.values, vector => vector);
        match vector.downcast_mut::<Vec<T>>() {
            Some(vector) => vector,
            None => panic!("values_mut: the array holds {dtype}, not {}", T::DTYPE),
        }
    }

    /// A copy on `device`.
    #[track_caller]
    pub fn to_tensor(&self, device: &Device) -> Tensor {
        match &self.values {
            Values::F32(vector) => Tensor::from_slice(vector, &self.shape, device),
            Values::I32(vector) => Tensor::from_slice(vector, &self.shape, device),
            Values::U8(vector) => Tensor::from_slice(vector, &self.shape, device),
            Values::Bool(vector) => Tensor::from_slice(vector, &self.shape, device),
            Values::F64(_) => unreachable!("the readers narrow what they upload"),
        }
    }

    /// The same values as the only row of an array with one more axis.
    pub(crate) fn into_row(mut self) -> Self {
        self.shape.insert(0, 1);
        self
    }

    /// Adds the rows of `other`, which must be like these. An error says "it" of `other`.
    pub(crate) fn append(&mut self, other: &Self) -> Result<(), String> {
        let own_row = &self.shape[1..];
        let other_row = &other.shape[1..];
        if own_row != other_row || self.dtype() != other.dtype() {
            return Err(format!(
                "it is {} of shape {other_row:?}, but the others are {} of shape {own_row:?}",
                other.dtype(),
                self.dtype()
            ));
        }
        let shape = [&[self.shape[0] + other.shape[0]], own_row].concat();
        element_count(&shape).map_err(|problem| format!("with the others {problem}"))?;
        with_values!(&mut self.values, vector => extend(vector, other))?;
        self.shape = shape;
        Ok(())
    }

    /// Converts little-endian `bytes`, which must be as many as `dtype` and `shape` take.
    pub(crate) fn decode(dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Result<Self, String> {
        element_count(shape)?;
        let values = match dtype {
            Dtype::BOOL => Values::Bool(decoded(bytes, |[byte]| byte != 0)?),
            Dtype::U8 => Values::U8(decoded(bytes, |[byte]| byte)?),
            Dtype::F16 => Values::F32(decoded(bytes, |word| f16::from_le_bytes(word).to_f32())?),
            Dtype::BF16 => Values::F32(decoded(bytes, |word| bf16::from_le_bytes(word).to_f32())?),
            Dtype::F32 => Values::F32(decoded(bytes, f32::from_le_bytes)?),
            Dtype::F64 => Values::F32(decoded(bytes, |word| f64::from_le_bytes(word) as f32)?),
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

    /// `decode` for bytes in either order. It takes u8 without a copy.
    pub(crate) fn from_bytes(
        dtype: Dtype,
        shape: &[usize],
        mut bytes: Vec<u8>,
        is_big_endian: bool,
        decode: Decoder,
    ) -> Result<Self, String> {
        if dtype == Dtype::U8 {
            return element_count(shape).map(|_| Self::new(bytes, shape));
        }
        if is_big_endian {
            bytes.chunks_exact_mut(dtype.bitsize() / 8).for_each(<[u8]>::reverse);
        }
        decode(dtype, shape, &bytes)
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

/// An empty vector with room for `count` elements, or an error if memory has none.
pub(crate) fn with_room<T>(count: usize) -> Result<Vec<T>, String> {
    try_vec_with_room(count).map_err(|error| error.to_string())
}

/// Makes room for `more` elements in `vector`, or gives an error if memory has none.
pub(crate) fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<(), String> {
    let bytes = (vector.len() + more).saturating_mul(size_of::<T>());
    vector.try_reserve(more).map_err(|_| format!("out of memory: {bytes} bytes were asked for"))
}

fn extend<T: Copy + 'static>(vector: &mut Vec<T>, other: &Array) -> Result<(), String> {
    let more: &dyn Any = with_values!(&other.values, more => more);
    let more: &Vec<T> = more.downcast_ref().expect("the arrays have one type");
    reserve(vector, more.len())?;
    vector.extend_from_slice(more);
    Ok(())
}

/// The elements that `read` makes of each `N` bytes.
pub(crate) fn decoded<const N: usize, T>(
    bytes: &[u8],
    read: impl Fn([u8; N]) -> T,
) -> Result<Vec<T>, String> {
    let mut values = with_room(bytes.len() / N)?;
    values.extend(bytes.as_chunks().0.iter().map(|&word| read(word)));
    Ok(values)
}

fn integers<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Result<Values, String>
where
    T: TryInto<i32> + Copy + std::fmt::Display,
{
    let mut values = with_room(bytes.len() / N)?;
    for &word in bytes.as_chunks().0 {
        let value = read(word);
        let too_large = |_| format!("its value {value} does not fit in an i32");
        values.push(value.try_into().map_err(too_large)?);
    }
    Ok(Values::I32(values))
}

/// Floats become f32 and integers i32; u8 and bool are kept. An error says "it" of the tensor.
pub fn tensor_from_safetensors(view: &TensorView, device: &Device) -> Result<Tensor, String> {
    if view.dtype() == Dtype::F32
        && cfg!(target_endian = "little")
        && let Ok(values) = bytemuck::try_cast_slice::<_, f32>(view.data())
    {
        return element_count(view.shape())
            .map(|_| Tensor::from_slice(values, view.shape(), device));
    }
    Ok(Array::decode(view.dtype(), view.shape(), view.data())?.to_tensor(device))
}
