//! Taking a folder for a run: the one that was asked for, or a new one.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wgrad::train::FolderLock;

/// Where runs go that were given no folder.
pub const RUNS: &str = "runs";
/// A run that fails removes `runs/` if it is empty, which can happen just as another makes it.
const ATTEMPTS: usize = 100;

/// A folder that no other run can write to. If it was made for a run that left nothing, it goes again.
pub struct Folder {
    pub lock: FolderLock,
    /// After the lock, whose file must go first.
    _made: MadeFolders,
}

/// Innermost first.
struct MadeFolders(Vec<PathBuf>);

impl Drop for MadeFolders {
    fn drop(&mut self) {
        for folder in &self.0 {
            // This fails, as it should, for one that holds anything.
            let _ = std::fs::remove_dir(folder);
        }
    }
}

/// Those of `path` and the folders around it that do not exist yet.
fn missing_folders(path: &Path) -> Vec<PathBuf> {
    path.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect()
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self> {
        let missing = missing_folders(path);
        Ok(Self { lock: FolderLock::acquire(path)?, _made: MadeFolders(missing) })
    }

    /// A new folder `runs/NAME-NUMBER`, with a higher number than any earlier run of that name.
    pub fn numbered(name: &str) -> Result<Self> {
        let mut made = missing_folders(RUNS.as_ref());
        let path = make_numbered(name).with_context(|| {
            format!(
                "cannot make a folder under {RUNS}/, so choose one with --out, or add --no-save"
            )
        })?;
        made.insert(0, path.clone());
        Ok(Self { lock: FolderLock::acquire(path)?, _made: MadeFolders(made) })
    }
}

fn make_numbered(name: &str) -> std::io::Result<PathBuf> {
    let mut number = highest_number(name);
    let mut attempts = 0;
    loop {
        number += 1;
        attempts += 1;
        let path = Path::new(RUNS).join(format!("{name}-{number}"));
        std::fs::create_dir_all(RUNS)?;
        // Of runs that start together, only one can make it.
        match std::fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) if error.kind() == ErrorKind::NotFound && attempts < ATTEMPTS => {}
            Err(error) => return Err(error),
        }
    }
}

fn highest_number(name: &str) -> u64 {
    let Ok(entries) = std::fs::read_dir(RUNS) else { return 0 };
    let numbers = entries.filter_map(|entry| {
        let file_name = entry.ok()?.file_name();
        file_name.to_str()?.strip_prefix(name)?.strip_prefix('-')?.parse::<u32>().ok()
    });
    numbers.max().map_or(0, u64::from)
}
