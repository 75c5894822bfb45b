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

/// Which of a crate's top modules use which, also through the names that its root re-exports.
fn uses(sources: &[(PathBuf, String)]) -> Uses {
    static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:^|[^$\w])crate::(?:(\w+)|\{([^;]*)\};)").unwrap());
    static EXPORT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"use (?:self|crate)::(\w+)::([^;]+);").unwrap());
    let words =
        |text: &str| text.split(|it: char| !it.is_alphanumeric() && it != '_').map(String::from).collect::<Vec<_>>();
    let module = |path: &Path| Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap().to_owned();

    let mut homes: BTreeMap<_, _> = sources.iter().map(|(path, _)| (module(path), module(path))).collect();
    let (_, top) = sources.iter().find(|(path, _)| path == Path::new("lib.rs")).unwrap();
    for export in EXPORT.captures_iter(top) {
        for name in words(&export[2]).into_iter().filter(|name| !name.is_empty()) {
            homes.entry(name).or_insert_with(|| export[1].to_owned());
        }
    }
    let mut uses = Uses::new();
    for (path, code) in sources.iter().filter(|(path, _)| !["lib", "main"].contains(&module(path).as_str())) {
        let names = PATH.captures_iter(code).flat_map(|found| words(found.get(1).or(found.get(2)).unwrap().as_str()));
        let used = names.filter_map(|name| homes.get(&name).cloned()).filter(|used| *used != module(path));
        uses.entry(module(path)).or_default().extend(used);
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
fn a_circle_through_a_re_export_is_found() {
    let files = [
        ("lib.rs", "pub use self::store::{Store, Summary};"),
        ("store/mod.rs", "use crate::log::Log;"),
        ("log.rs", "use crate::{Seq, Store};"),
        ("owner.rs", "fn of() { crate::log::read() }"),
    ];
    let found = circles(uses(&files.map(|(path, code)| (path.into(), code.into()))));
    assert_eq!(Vec::from_iter(found.keys()), ["log", "store"]);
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
    assert_eq!(naming, [Path::new("trace/core/src/os.rs")]);
}
