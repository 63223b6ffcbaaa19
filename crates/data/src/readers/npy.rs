//! NumPy's .npy format.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order, TypeChar};
use safetensors::Dtype;

use crate::Array;
use crate::array::Decoder;
use crate::files::{Stream, describe};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: u32 = 10_000;

pub(super) fn parse(mut stream: Stream, decode: Decoder) -> Result<Array, String> {
    let header = read_header(&mut stream)?;
    let unreadable = || {
        format!(
            "its dtype is {}, but only numbers and booleans can be read",
            header.dtype().descr()
        )
    };
    let npyz::DType::Plain(element) = header.dtype() else { return Err(unreadable()) };
    let dtype = match (element.type_char(), element.size_field()) {
        (TypeChar::Bool, 1) => Dtype::BOOL,
        (TypeChar::Uint, 1) => Dtype::U8,
        (TypeChar::Uint, 2) => Dtype::U16,
        (TypeChar::Uint, 4) => Dtype::U32,
        (TypeChar::Uint, 8) => Dtype::U64,
        (TypeChar::Int, 1) => Dtype::I8,
        (TypeChar::Int, 2) => Dtype::I16,
        (TypeChar::Int, 4) => Dtype::I32,
        (TypeChar::Int, 8) => Dtype::I64,
        (TypeChar::Float, 2) => Dtype::F16,
        (TypeChar::Float, 4) => Dtype::F32,
        (TypeChar::Float, 8) => Dtype::F64,
        _ => return Err(unreadable()),
    };
    let mut shape: Vec<_> = header.shape().iter().map(|&extent| extent as usize).collect();
    let bytes = stream.elements(dtype, &shape)?;
    let is_big_endian = element.endianness() == Endianness::Big;
    if header.order() == Order::C {
        return Array::from_bytes(dtype, &shape, bytes, is_big_endian, decode);
    }
    shape.reverse();
    let transposed = Array::from_bytes(dtype, &shape, bytes, is_big_endian, decode)?;
    transposed.permuted(&(0..shape.len()).rev().collect::<Vec<_>>())
}

/// Checks what npyz takes on trust: the header's length, its nesting, and the product of its shape.
fn read_header(stream: &mut Stream) -> Result<NpyHeader, String> {
    let mut take = |count| {
        let mut bytes = vec![0; count];
        stream.read_exact(&mut bytes).map(|()| bytes).map_err(describe)
    };
    let start = take(MAGIC.len() + 2)?;
    if !start.starts_with(MAGIC) {
        return Err("it is not a .npy file".into());
    }
    let length_bytes = take(if start[MAGIC.len()] == 1 { 2 } else { 4 })?;
    let length = length_bytes.iter().rfold(0, |length, &byte| length << 8 | u32::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(format!("its header claims {length} bytes, but may have {MAX_HEADER_BYTES}"));
    }
    let mut text = take(length as usize)?;
    // Python 2 wrote extents as `3L`.
    for at in 1..text.len() {
        if text[at] == b'L' && text[at - 1].is_ascii_digit() {
            text[at] = b' ';
        }
    }
    // A plain array's header has the braces of its dictionary and the brackets of its shape.
    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return Err("it has named fields or a damaged header: save a plain array".into());
    }
    let damaged = || "its header is damaged".to_owned();
    let shape = text.split(|byte| b"([])".contains(byte)).nth(1).ok_or_else(damaged)?;
    let mut count = 1u64;
    for extent in String::from_utf8_lossy(shape).split_terminator(',') {
        let extent: u64 = extent.trim().parse().map_err(|_| damaged())?;
        count = count.checked_mul(extent.max(1)).ok_or_else(damaged)?;
    }
    NpyHeader::from_reader(&[start, length_bytes, text].concat()[..]).map_err(|_| damaged())
}
