//! Real agents' files lose nothing to an import or an export.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use rollbook_trace::{Imported, Source, Stats, Store, Trace, check};
use serde_json::{Value, json};

use crate::keeping::{VALIDATE, duckdb, python};
use crate::support::{Place, corpus};

/// The sessions of the whole corpus, and of each folder in it: files that share an id may hide each other in one search.
fn sources() -> Vec<Source> {
    fn search(folder: &Path, levels: u32, found: &mut Vec<Source>) {
        found.extend(Source::find(&[folder]).map(|(sources, _)| sources).unwrap_or_default());
        let below = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut below: Vec<_> = below.filter(|path| levels > 0 && path.is_dir()).collect();
        below.sort();
        below.iter().for_each(|folder| search(folder, levels - 1, found));
    }
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    search(&corpus(), 3, &mut found);
    found.retain(|source| seen.insert((source.path().to_owned(), source.bytes())));
    assert!(found.len() > 100, "only {} sessions", found.len());
    found
}

/// What `check` says, without the folder that its files are in.
fn verdict(trace: &Trace) -> Value {
    let mut report = json!(check(trace));
    for finding in report["findings"].as_array_mut().unwrap() {
        finding["file"] = finding["file"].as_str().unwrap().rsplit('/').next().into();
    }
    report
}

fn read_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<Vec<u8>> {
    paths.into_iter().map(|path| std::fs::read(path).unwrap()).collect()
}

fn originals(trace: &Trace) -> Vec<Vec<u8>> {
    let target = tempfile::tempdir().unwrap();
    read_all(trace.export_original(target.path()).unwrap())
}

#[test]
#[ignore = "needs the corpus in ROLLBOOK_CORPUS"]
fn each_import_gives_back_its_bytes_and_reads_as_its_source_does() {
    for source in sources() {
        let home = tempfile::tempdir().unwrap();
        let at = source.path().display();
        let store = Store::new(home.path());
        let (name, _) = store.importer().unwrap().import(&source).unwrap();
        let in_place = source.read().unwrap();
        let imported = store.find(&name).unwrap().read().unwrap();
        assert!(originals(&imported) == read_all(in_place.files()), "{at}");
        assert_eq!(Stats::of(imported.session()), Stats::of(in_place.session()), "{at}");
        assert_eq!(verdict(&imported), verdict(&in_place), "{at}");
    }
}

#[test]
#[ignore = "needs the corpus in ROLLBOOK_CORPUS"]
fn one_store_keeps_the_whole_corpus() {
    let place = Place::new();
    let sources = sources();
    // Each fault lies beside its healthy twin, and only one of two such copies is read from a folder.
    let ran = place.run(&["import", corpus().to_str().unwrap()]).exits(1);
    assert!(
        ran.stderr.lines().all(|line| line.contains("/faults/") && line.contains("is a copy of")),
        "{}",
        ran.stderr
    );
    let store = Store::new(place.home());
    let importer = store.importer().unwrap();
    sources.iter().for_each(|source| drop(importer.import(source).unwrap()));
    place.run(&["gc"]).exits(0);
    for source in &sources {
        let (name, again) = importer.import(source).unwrap();
        let at = source.path().display();
        assert_eq!(again, Imported::Unchanged, "{at}");
        let kept = originals(&store.find(&name).unwrap().read().unwrap());
        // The corpus has files that are another one cut short, and those are kept as its start.
        for file in read_all(source.read().unwrap().files()) {
            assert!(kept.iter().any(|kept| kept.starts_with(&file)), "{at}");
        }
    }
}

#[test]
#[ignore = "needs the corpus in ROLLBOOK_CORPUS, and a Python with duckdb and harbor in ROLLBOOK_PYTHON"]
fn exports_of_the_corpus_are_read_by_rollbook_duckdb_and_harbor() {
    let place = Place::new();
    let sources = sources();
    let mut total = Stats::default();
    for (number, source) in sources.iter().enumerate() {
        let trace = source.read().unwrap();
        let at = source.path().display();
        let [flat, atif] = ["jsonl", "atif"].map(|format| place.project().join(format!("{number}.{format}")));
        trace.export_jsonl(File::create(&flat).unwrap()).unwrap();
        trace.export_atif(File::create(&atif).unwrap()).unwrap();
        let stats = Stats::of(trace.session());
        let back = Trace::open(&flat).unwrap();
        assert_eq!(back.flaws(), [], "{at}");
        // The copy has in its first event what the original has in its flaws.
        let mut read_back = Stats::of(back.session());
        read_back.shortfalls = stats.shortfalls.clone();
        assert_eq!(read_back, stats, "{at}");
        assert_eq!(back.query().require_complete().is_ok(), trace.query().require_complete().is_ok(), "{at}");
        total.merge(stats);
    }
    assert_eq!(python(&place, VALIDATE), json!({"files": sources.len(), "errors": []}));
    let query = "SELECT sum(input_tokens), count(*) FILTER (type = 'call_requested' AND kind = 'tool')
                 FROM read_json('*.jsonl', sample_size = -1, union_by_name = true)";
    assert_eq!(duckdb(&place, query), json!([[total.tokens.input, total.tools.values().sum::<u64>()]]));
}
