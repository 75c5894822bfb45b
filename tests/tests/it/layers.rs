//! The crates and their modules form layers, as `docs` describes them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::support::files_below;

/// Each crate's folder, and the dependencies that it must never have.
const CRATES: [(&str, &[&str]); 8] = [
    ("trace/core", &["rollbook-", "tokio", "reqwest", "sled"]),
    ("trace/sources", &["rollbook-trace", "tokio", "reqwest", "sled", "cel"]),
    ("trace", &["rollbook-machine", "rollbook-runtime", "tokio", "reqwest", "crossterm"]),
    ("runtime/machine", &["rollbook-trace", "rollbook-sources", "tokio", "reqwest", "rustix", "libc", "tempfile"]),
    ("runtime", &["rollbook-replay", "clap", "crossterm"]),
    ("replay", &["clap", "crossterm"]),
    ("cli/report", &["clap", "crossterm", "tokio"]),
    ("cli", &[]),
];

/// For each module, the modules that it uses.
type Uses = BTreeMap<String, BTreeSet<String>>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Each source file below `folder`, by its path from there, with its code less comments and tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let is_test = |path: &Path| path.iter().any(|name| name == "tests" || name == "tests.rs");
    let mut sources = Vec::new();
    for path in files_below(folder).into_iter().filter(|path| path.extension().is_some_and(|it| it == "rs")) {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("\n#[cfg(test)]\nmod tests {").next().unwrap();
        let code: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        sources.push((path.strip_prefix(folder).unwrap().to_owned(), code.join("\n")));
    }
    sources.retain(|(path, _)| !is_test(path));
    sources
}

/// The names on the way from a crate's root to the module in the file `path`.
fn module_of(path: &Path) -> Vec<String> {
    let mut names: Vec<_> = path.with_extension("").iter().map(|name| name.to_str().unwrap().to_owned()).collect();
    names.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
    names
}

/// Which modules of a crate use which of those beside them, also through the names that its root re-exports. A module
/// stands for all that is inside it.
fn uses(sources: &[(PathBuf, String)]) -> Uses {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|[^$\w:])(crate::|(?:super::)+)((?:\w+::)*)(?:(\w+)|\{([^;]*)\};)").unwrap());
    static EXPORT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"use (?:self|crate)::(\w+)::([^;]+);").unwrap());
    let words = |text: &str| {
        let words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
        words.filter(|word| !word.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let modules: BTreeSet<_> = sources.iter().map(|(path, _)| module_of(path)).collect();
    let (_, top) = sources.iter().find(|(path, _)| path == Path::new("lib.rs")).unwrap();
    let mut homes = BTreeMap::new();
    for export in EXPORT.captures_iter(top) {
        homes.extend(words(&export[2]).into_iter().map(|name| (name, export[1].to_owned())));
    }
    homes.retain(|name, _| !modules.contains(std::slice::from_ref(name)));

    let mut uses = Uses::new();
    for (path, code) in sources {
        let user = module_of(path);
        for found in PATH.captures_iter(code) {
            let depth = if &found[1] == "crate::" { 0 } else { user.len().saturating_sub(words(&found[1]).len()) };
            for last in words(found.get(3).or(found.get(4)).unwrap().as_str()) {
                let mut used = [&user[..depth], &words(&found[2]), &[last]].concat();
                used[0] = homes.get(&used[0]).unwrap_or(&used[0]).clone();
                let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) else { continue };
                if modules.contains(&used[..=fork]) {
                    uses.entry(user[..=fork].join("::")).or_default().insert(used[..=fork].join("::"));
                }
            }
        }
    }
    uses
}

/// What is left once every module that uses nothing, or that nothing uses, has been taken away again and again.
fn circles(mut uses: Uses) -> Uses {
    loop {
        let before = uses.clone();
        uses.values_mut().for_each(|used| used.retain(|module| before.contains_key(module)));
        uses.retain(|module, used| !used.is_empty() && before.values().any(|used| used.contains(module)));
        if uses == before {
            return uses;
        }
    }
}

#[test]
fn no_module_is_part_of_a_circle() {
    for (folder, _) in CRATES {
        let uses = uses(&sources(&root().join(folder).join("src")));
        assert!(uses.values().any(|used| !used.is_empty()), "no use was found in {folder}");
        assert_eq!(circles(uses), Uses::new(), "in {folder}");
    }
}

#[test]
fn a_circle_is_found_through_a_re_export_and_inside_a_module() {
    let files = [
        ("lib.rs", "pub use self::store::{Store, Summary};"),
        ("store/mod.rs", "use crate::log::Log;"),
        ("log.rs", "use crate::{Seq, Store};"),
        ("owner/mod.rs", "fn of() { crate::log::read() }"),
        ("owner/a.rs", "use super::{Owner, b};"),
        ("owner/b.rs", "use crate::owner::a::First;"),
    ];
    let found = circles(uses(&files.map(|(path, code)| (path.into(), code.into()))));
    assert_eq!(Vec::from_iter(found.keys()), ["log", "owner::a", "owner::b", "store"]);
}

#[test]
fn no_crate_depends_on_what_it_must_not_know() {
    for (folder, forbidden) in CRATES {
        let manifest = std::fs::read_to_string(root().join(folder).join("Cargo.toml")).unwrap();
        let dependencies =
            manifest.split_once("\n[dependencies]\n").unwrap().1.split("[dev-dependencies]").next().unwrap();
        let found: Vec<_> =
            dependencies.lines().filter(|line| forbidden.iter().any(|it| line.starts_with(it))).collect();
        assert!(found.is_empty(), "{folder} depends on {found:?}");
    }
}

#[test]
fn no_item_is_hidden_from_the_api_docs() {
    for (folder, _) in CRATES {
        for (path, code) in sources(&root().join(folder).join("src")) {
            assert!(!code.contains("doc(hidden)"), "{folder}/src/{}", path.display());
        }
    }
}

#[test]
fn the_reading_side_names_the_operating_system_in_one_module() {
    let unix = Regex::new(r"std::os::|rustix|libc::").unwrap();
    let mut naming = Vec::new();
    for folder in ["trace/core", "trace/sources", "trace", "replay", "cli/report"] {
        let found = sources(&root().join(folder).join("src")).into_iter().filter(|(_, code)| unix.is_match(code));
        naming.extend(found.map(|(path, _)| Path::new(folder).join("src").join(path)));
    }
    naming.sort();
    assert_eq!(naming, ["trace/core/src/os/unix.rs", "trace/core/src/os/windows.rs"].map(Path::new));
}

#[test]
fn paths_are_resolved_in_the_form_that_other_programs_take() {
    for (folder, _) in CRATES {
        for (path, code) in sources(&root().join(folder).join("src")) {
            assert!(!code.contains(".canonicalize()"), "use `real_path` in {folder}/src/{}", path.display());
        }
    }
}
