//! End-to-end tests: through the real binary, the embedding API, and the simulation.

mod support;

mod approvals;
mod bad_input;
mod cells;
mod checking;
mod compaction;
mod config;
mod corpus_imports;
mod divergence;
mod docs;
mod embedding;
mod fixtures;
mod keeping;
mod lifecycle;
mod mcp;
mod providers;
mod reading;
mod scenarios;
mod simulation;
mod terminal;
mod turns;

#[test]
fn every_test_file_is_declared() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it");
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let declared = include_str!("main.rs").contains(&format!("mod {name};"));
        assert!(
            declared || name.starts_with('.') || ["main", "snapshots"].contains(&name),
            "{name} is not declared in main.rs"
        );
    }
}
