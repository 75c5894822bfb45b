//! Build output and caches, which can be made again. They are not watched, copied or made read-only.
//!
//! `docs/guide/workspace.md` states this rule for users.

use std::ffi::OsStr;
use std::path::Path;

/// Folders whose names mean nothing else, separated by spaces.
const FOLDERS: &str = "node_modules bower_components __pycache__ __pypackages__ .venv .tox .nox .eggs .mypy_cache \
    .pytest_cache .ruff_cache .hypothesis .gradle .next .nuxt .svelte-kit .angular .astro .docusaurus \
    .turbo .parcel-cache .vite .pnpm-store .nyc_output .sass-cache .dart_tool .stack-work dist-newstyle \
    .zig-cache zig-cache zig-out .ccache CMakeFiles DerivedData";
/// Folders that are build output where an ignore rule names them. Inside an ignored `data/` they may be anything.
const IGNORED_FOLDERS: &str = "target build _build .build .cache .output dist obj coverage htmlcov _site Pods";
/// Files by which a tool marks a folder as its own.
const MARKERS: &str = "CACHEDIR.TAG pyvenv.cfg conda-meta CMakeCache.txt build.ninja";
const FILE_ENDINGS: &str = ".o .so .dylib .dll .rlib .rmeta .class .pyc .pyo .tsbuildinfo .eslintcache .coverage \
    .DS_Store";
/// The ending of a static library where an ignore rule names the file. Inside an ignored `data/` it may be a first part.
const IGNORED_FILE_ENDING: &str = ".a";

fn is_listed(list: &str, name: &OsStr) -> bool {
    list.split_whitespace().any(|listed| name == listed)
}

/// Whether the name of `path` makes it exempt. `is_ignored` says that an ignore rule matches this very path.
pub(super) fn by_name(path: &Path, is_folder: bool, is_ignored: bool) -> bool {
    let name = path.file_name().unwrap_or_default();
    let ends_with = |ending: &str| name.as_encoded_bytes().ends_with(ending.as_bytes());
    if !is_folder {
        return FILE_ENDINGS.split_whitespace().any(ends_with) || (is_ignored && ends_with(IGNORED_FILE_ENDING));
    }
    is_listed(FOLDERS, name) || ends_with(".egg-info") || (is_ignored && is_listed(IGNORED_FOLDERS, name))
}

/// Whether a tool has marked `folder` as its own.
pub(super) fn by_marker(folder: &Path) -> bool {
    let has = |name: &str| crate::files::is_present(&folder.join(name));
    let is_named = |name: &str| folder.file_name().is_some_and(|own| own == name);
    MARKERS.split_whitespace().any(has)
        // Packages that Composer, Go or Bundler have fetched.
        || (is_named("vendor") && ["autoload.php", "modules.txt", "bundle"].into_iter().any(has))
        // The output of a .NET project.
        || (is_named("bin") && has("../obj/project.assets.json"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_other_meanings_is_exempt_only_where_a_rule_ignores_that_very_path() {
        for (path, is_folder) in
            [("data/.cache", true), ("data/.output", true), ("data/build", true), ("data/part.a", false)]
        {
            assert!(by_name(Path::new(path), is_folder, true) && !by_name(Path::new(path), is_folder, false), "{path}");
        }
        assert!(by_name(Path::new("data/__pycache__"), true, false));
    }
}
