//! The table of planted bugs still fits the code. `.ci/slow planted` plants them.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;

#[derive(Deserialize)]
struct Table {
    bug: Vec<Bug>,
}

#[derive(Deserialize)]
struct Bug {
    name: String,
    file: String,
    #[serde(default)]
    before: String,
    text: String,
    test: String,
}

#[test]
fn the_text_of_each_planted_bug_is_found_once_and_its_test_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let table: Table = toml::from_str(&read("tests/planted/bugs.toml".as_ref())).unwrap();
    let folders = ["trace", "runtime", "replay", "cli", "tests"];
    let files = folders.iter().flat_map(|folder| crate::support::files_below(&root.join(folder)));
    let code: String = files.filter(|path| path.extension().is_some_and(|it| it == "rs")).map(|it| read(&it)).collect();
    let functions: BTreeSet<_> = code.split("fn ").filter_map(|rest| Some(rest.split_once('(')?.0)).collect();

    let mut wrong = Vec::new();
    for Bug { name, file, before, text, test } in &table.bug {
        let found = read(file.as_ref()).matches(&format!("{before}{text}")).count();
        if found != 1 {
            wrong.push(format!("{name}: its text is {found} times in {file}"));
        }
        if !test.split("::").any(|part| functions.contains(part) && part.matches('_').count() > 1) {
            wrong.push(format!("{name}: there is no test {test}"));
        }
    }
    assert!(table.bug.len() >= 20 && wrong.is_empty(), "update tests/planted/bugs.toml: {wrong:#?}");
}
