//! Replacing a file whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use wgrad_core::{Error, Result};

/// Begins the name of a file that is being written.
pub(crate) const PARTIAL: &str = ".wgrad-partial-";

/// Has `write` fill a temporary file beside `path`, which takes its place once it is on the disk.
///
/// An [`Error`] that `write` wraps with `io::Error::other` comes back as it was.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let replace = || -> io::Result<()> {
        let absolute = std::path::absolute(path)?;
        let folder = absolute.parent().ok_or(io::ErrorKind::IsADirectory)?;
        // A plain `File` has the usual permissions, which a temporary one would not.
        let file = tempfile::Builder::new()
            .prefix(PARTIAL)
            .make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(file.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        file.persist(path)?;
        // The new name is part of the folder, which only Unix can open to flush.
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    };
    replace().map_err(|error| error.downcast().unwrap_or_else(|error| Error::file(path, error)))
}

/// `std::fs::write`, but an earlier file is replaced whole or not at all, even by a crash.
pub fn save_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    write_atomically(path.as_ref(), |file| file.write_all(contents.as_ref()))
}
