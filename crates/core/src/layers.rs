//! The crate's layers, and the test that none imports one above it.

use std::fs;
use std::path::{Path, PathBuf};

/// The modules of each layer, lowest first. Those of one layer may import each other.
const LAYERS: &[&[&str]] = &[
    &["shape", "dtype", "origin", "generator"],
    &["error", "context"],
    &["host_memory"],
    &["plan"],
    &["storage"],
    &["node", "operation", "tensor", "device"],
    &["runtime"],
    &["record"],
    &["ops"],
    &["state"],
    &["autograd"],
    &["custom", "trace", "display", "internal"],
];

/// A device owns its engine, so that a tensor can run itself.
const EXCEPTION: (&str, &str) = ("device", "runtime");

/// What only tests use, and the list of what the crate exports.
const UNLAYERED: [&str; 4] = ["layers", "testing", "tests", "lib"];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn name(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let all = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    all.filter(|path| path.is_dir() || path.extension().is_some_and(|end| end == "rs"))
        .filter(|path| !UNLAYERED.contains(&name(path)))
}

/// The text of the files under `path`, without their comments and their tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).map(|path| code(&path)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|&line| line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// What follows each `crate::`, except in macros' names and bodies.
fn imports(code: &str) -> impl Iterator<Item = &str> {
    code.match_indices("crate::").filter_map(|(at, prefix)| {
        let rest = &code[at + prefix.len()..];
        let (first, after) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && c != '_')?);
        (!code[..at].ends_with('$') && !after.starts_with('!')).then_some(first)
    })
}

#[test]
fn no_layer_imports_one_above_it() {
    for path in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
        let module = name(&path);
        let own = layer_of(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for import in imports(&code(&path)) {
            let Some(layer) = layer_of(import) else {
                panic!("{module} imports `crate::{import}`: name the module that defines it");
            };
            assert!(
                layer <= own || (module, import) == EXCEPTION,
                "{module} imports {import}, which lies above it"
            );
        }
    }
}

#[test]
fn imports_are_found_in_paths_and_not_in_macros() {
    let code = "use crate::plan::Id; crate::settings!(A {}); $crate::composite::f(crate::ops::g())";
    assert_eq!(imports(code).collect::<Vec<_>>(), ["plan", "ops"]);
}
