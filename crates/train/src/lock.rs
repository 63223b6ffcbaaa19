//! One writer at a time for a run's folder.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wgrad_core::{Error, Result};

use crate::metrics::METRICS_FILE;

/// A file of its own, since on Windows a lock keeps readers out of the file that it is on.
const LOCK_FILE: &str = "run.lock";
/// Taking the lock starts again if a run that is just leaving removes the file, or the folder.
const ATTEMPTS: usize = 100;

/// The right to write to a run's folder. It lasts until its last clone is dropped, or the process ends.
///
/// A `Trainer` or a `MetricsLog` takes one by itself. Take it first to keep files of your own there.
///
/// ```
/// # use wgrad::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let folder = folder.path();
/// use wgrad::train::{FolderLock, save_file};
///
/// let lock = FolderLock::acquire(folder)?;
/// save_file(folder.join("notes.txt"), "a wider model")?;
/// let trainer = Trainer::new(5).locked_folder(&lock);
/// assert!(FolderLock::acquire(folder).is_err());
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "the folder is free again as soon as this is dropped"]
pub struct FolderLock(Arc<Held>);

#[derive(Debug)]
struct Held {
    folder: PathBuf,
    /// Absolute, since the program may change its working directory.
    path: PathBuf,
    file: File,
}

impl FolderLock {
    /// Locks `folder`, and makes it if need be. It is an error if another run has it.
    pub fn acquire(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut attempts = 0;
        loop {
            attempts += 1;
            match Held::take(folder) {
                Ok(held) => return Ok(Self(Arc::new(held))),
                Err(error) if error.kind() == ErrorKind::NotFound && attempts < ATTEMPTS => {}
                Err(error) => return Err(Error::file(folder, error)),
            }
        }
    }

    /// The folder, as it was given.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }
}

impl Held {
    fn take(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let path = std::path::absolute(folder.join(LOCK_FILE))?;
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        refuse_if_taken(file.try_lock())?;
        if !is_still_at(&file, &path)? {
            return Err(ErrorKind::NotFound.into());
        }
        let held = Self { folder: folder.to_owned(), path, file };
        // A run of wgrad 0.1.0 locks its log instead.
        if let Ok(log) = File::open(folder.join(METRICS_FILE)) {
            refuse_if_taken(log.try_lock_shared())?;
        }
        Ok(held)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // The file goes first, so that whoever gets the lock next can tell that it has gone.
        // One that stays behind stops nobody.
        if cfg!(unix) {
            let _ = std::fs::remove_file(&self.path);
        }
        // Closing it is not enough if the program has forked.
        let _ = self.file.unlock();
    }
}

fn refuse_if_taken(outcome: std::result::Result<(), TryLockError>) -> io::Result<()> {
    match outcome {
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::other("another run is writing to this folder"))
        }
        // Some network file systems have no locks, which is no reason not to train.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

#[cfg(unix)]
fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    Ok(file.metadata()?.ino() == path.metadata()?.ino())
}

/// Only Unix can tell, so only there is the file ever removed.
#[cfg(not(unix))]
fn is_still_at(_: &File, _: &Path) -> io::Result<bool> {
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn those_who_come_and_go_never_hold_it_together() {
        let folder = tempfile::tempdir().unwrap();
        let holders = AtomicUsize::new(0);
        let contend = || {
            for _ in 0..2000 {
                if let Ok(_lock) = FolderLock::acquire(folder.path()) {
                    assert_eq!(holders.fetch_add(1, SeqCst), 0);
                    std::thread::yield_now();
                    holders.fetch_sub(1, SeqCst);
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(contend);
            }
        });
    }
}
