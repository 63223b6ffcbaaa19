//! The readers behind the `readers` feature, and the way from a path to prepared data sets.

mod arrays;
mod cifar;
mod format;
mod host;
mod image;
mod image_folder;
mod load;
mod memory;
mod named;
mod npy;
mod options;
mod origin;
mod preparation;
mod signature;
mod table;
mod target;
mod threads;
mod transparency;

pub use image_folder::ImageFolder;
pub use load::{Loaded, load, load_digits};
pub use named::{read_array, read_arrays};
pub use options::{LoadOptions, Task};
pub use preparation::{Preparation, Prepared, PreparedBatches};

/// What loading says of data that does not have the statistics of the preparation given for it.
const OTHER_DATA: &str = "the data is not what this run was trained on so far";

/// Quotes the first few of `names` for a message of one line.
fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 12;
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(MOST).map(|name| quoted(name.as_ref())).collect();
    match names.count() {
        0 if shown.is_empty() => shown.push("none".into()),
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(", ")
}

/// Quotes the start of `text` for a message of one line.
fn quoted(text: &str) -> String {
    const MOST_CHARACTERS: usize = 40;
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
