//! Arrays in .npy, .npz and safetensors files, and what their names say of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use wgrad_core::{Device, Error, Result, Tensor};
use zip::ZipArchive;

use super::format::{Format, PART_WORDS, Parts, part_of};
use super::{listed, npy, quoted, signature};
use crate::array::Decoder;
use crate::files::{self, Stream, name, past_unpacked_limit, unpacked_limit, words};
use crate::{Array, Example, idx};

const INPUT_WORDS: [&str; 11] = [
    "x", "input", "inputs", "image", "images", "imgs", "data", "features", "samples", "pixels",
    "arr0",
];
const TARGET_WORDS: [&str; 6] = ["y", "label", "labels", "target", "targets", "arr1"];

/// Reads a .npy or an IDX file, gzipped or not.
///
/// Floats become f32. Integers become i32, or an error if they do not fit; `u8` and `bool` are kept.
pub fn read_array(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    Ok(single(path.as_ref(), Array::decode)?.to_tensor(device))
}

/// Reads every array of an .npz or a safetensors file, converted as by [`read_array`].
pub fn read_arrays(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let arrays = several(path.as_ref(), &mut |_| true, Array::decode)?;
    Ok(arrays.into_iter().map(|(name, array)| (name, array.to_tensor(device))).collect())
}

pub(super) fn single(path: &Path, decode: Decoder) -> Result<Array> {
    match Format::of(path)? {
        Format::Npy => {
            npy::parse(files::open(path)?, decode).map_err(|problem| Error::file(path, problem))
        }
        Format::Idx => idx::read(path),
        _ => Err(Error::file(path, "it is not a .npy or an IDX file")),
    }
}

/// Decides, from an array's name, whether it is read.
type Filter<'a> = &'a mut dyn FnMut(&str) -> bool;

fn several(path: &Path, is_wanted: Filter, decode: Decoder) -> Result<Vec<(String, Array)>> {
    let arrays = match Format::of(path)? {
        Format::Npz => npz(path, is_wanted, decode),
        Format::Safetensors => safetensors(path, is_wanted, decode),
        _ => Err("it is not an .npz or a safetensors file".into()),
    };
    arrays.map_err(|problem| signature::explain_arrays(path, problem))
}

fn in_array(name: &str, problem: String) -> String {
    format!("array {}: {problem}", quoted(name))
}

fn npz(path: &Path, is_wanted: Filter, decode: Decoder) -> Result<Vec<(String, Array)>, String> {
    let broken = |error| format!("it is not a whole .npz file: {error}");
    let file = File::open(path).map_err(files::describe)?;
    let file_size = file.metadata().map_err(files::describe)?.len();
    // One allowance for all members, since they can be made to share their packed bytes.
    let mut allowed = unpacked_limit(file_size);
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(broken)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(broken)?;
        let name = member.name().map_err(broken)?.trim_end_matches(".npy").to_owned();
        if is_wanted(&name) {
            let size = member.size();
            allowed = allowed.checked_sub(size).ok_or_else(past_unpacked_limit)?;
            let array = npy::parse(Stream::sized(member, size, file_size), decode);
            arrays.push((name.clone(), array.map_err(|problem| in_array(&name, problem))?));
        }
    }
    Ok(arrays)
}

fn safetensors(
    path: &Path,
    is_wanted: Filter,
    decode: Decoder,
) -> Result<Vec<(String, Array)>, String> {
    let file = File::open(path).map_err(files::describe)?;
    let size = file.metadata().map_err(files::describe)?.len();
    let bytes = Stream::sized(file, size, size).rest(size)?;
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|error| format!("it is not a whole safetensors file: {error}"))?;
    let views: BTreeMap<_, _> = file.iter().collect();
    let wanted = views.into_iter().filter(|(name, _)| is_wanted(name));
    let decoded = wanted.map(|(name, view)| {
        let array = decode(view.dtype(), view.shape(), view.data());
        Ok((name.to_owned(), array.map_err(|problem| in_array(name, problem))?))
    });
    decoded.collect()
}

/// What an array is for.
#[derive(Clone, Copy)]
struct Role {
    part: Option<usize>,
    is_target: bool,
}

/// The words of `name` other than the one for its part, and that part: `trainX` gives `x`.
fn split_name(name: &str) -> (Vec<String>, Option<usize>) {
    let is_known = |word: &&str| INPUT_WORDS.contains(word) || TARGET_WORDS.contains(word);
    let mut rest = Vec::new();
    let mut part = None;
    for word in words(&name.replace("arr_", "arr")) {
        let joined = PART_WORDS.concat().into_iter().find_map(|own| {
            let other = word.strip_prefix(own).or(word.strip_suffix(own)).filter(is_known)?;
            Some((other.to_owned(), part_of(own)))
        });
        match (part_of(&word), joined) {
            (Some(own), _) => part = Some(own),
            (None, Some((other, own))) => {
                rest.push(other);
                part = own;
            }
            (None, None) => rest.push(word),
        }
    }
    (rest, part)
}

fn role(name: &str, target: Option<&str>) -> Option<Role> {
    let (rest, part) = split_name(name);
    let last = rest.last()?.as_str();
    let is_target = match target {
        Some(target) => rest == split_name(target).0,
        None => TARGET_WORDS.contains(&last),
    };
    (is_target || INPUT_WORDS.contains(&last)).then_some(Role { part, is_target })
}

/// Finds the inputs and targets of each part among the arrays of `files`, which `path` stands for.
pub(super) fn parts(
    path: &Path,
    files: &[PathBuf],
    target: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Parts<Example>> {
    let mut names = Vec::new();
    let mut found: [[Option<(String, Array)>; 2]; 3] = Default::default();
    for file in files {
        let file_name = name(file);
        let stem = file_name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().0;
        let mut is_wanted = |name: &str| {
            names.push(name.to_owned());
            role(name, target).is_some()
        };
        let arrays = match Format::of(file)? {
            Format::Npy if is_wanted(stem) => {
                vec![(stem.to_owned(), single(file, Array::decode_wide)?)]
            }
            Format::Npy => Vec::new(),
            _ => several(file, &mut is_wanted, Array::decode_wide)?,
        };
        // Among several files, train.npz and test.npz tell the part of what they hold.
        let file_part = split_name(stem).1.filter(|_| files.len() > 1);
        for (name, array) in arrays {
            let Some(Role { part, is_target }) = role(&name, target) else { continue };
            let slot = &mut found[part.or(file_part).unwrap_or(0)][usize::from(is_target)];
            if let Some((other, _)) = slot {
                let what = if is_target { "targets" } else { "inputs" };
                let both = listed([&*other, &name]);
                return Err(Error::file(path, format!("two arrays could be the {what}: {both}")));
            }
            *slot = Some((name, array));
        }
    }
    let unused: Vec<_> = names.iter().filter(|name| role(name, target).is_none()).collect();
    if !unused.is_empty() {
        notes.push(format!("these arrays are left out: {}", listed(unused)));
    }
    let unclear = || {
        let problem = "each part needs inputs and targets, such as x and y, or x_train and y_train";
        Error::file(path, format!("{problem}, but the arrays are {}", listed(&names)))
    };
    let [train, validation, test] = found.map(|pair| match pair {
        [Some((_, inputs)), Some((_, targets))] => Ok(Some(Example::new(inputs, targets))),
        [None, None] => Ok(None),
        _ => Err(unclear()),
    });
    Parts::new([train?, validation?, test?]).ok_or_else(unclear)
}

/// The one array of a file that holds inputs to predict from.
pub(super) fn inputs(path: &Path) -> Result<Array> {
    let mut names = Vec::new();
    let mut list = |name: &str| {
        names.push(name.to_owned());
        false
    };
    several(path, &mut list, Array::decode)?;
    let is_input = |name: &str| names.len() == 1 || role(name, None).is_some_and(|r| !r.is_target);
    if names.iter().filter(|name| is_input(name)).count() == 1
        && let Some((_, array)) =
            several(path, &mut |name| is_input(name), Array::decode_wide)?.pop()
    {
        return Ok(array);
    }
    let problem = "it must have one array of inputs, such as x";
    Err(Error::file(path, format!("{problem}, but its arrays are {}", listed(&names))))
}
