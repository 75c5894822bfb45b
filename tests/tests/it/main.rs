//! End-to-end tests: through the real binary, the embedding API, and the simulation.

mod support;

mod accepted;
mod agents;
mod app_server;
mod approvals;
mod bad_input;
mod behaviour;
mod bisecting;
mod cells;
mod checking;
mod compaction;
mod config;
mod corpus_imports;
mod credentials;
mod diffing;
mod divergence;
mod docs;
mod embedding;
mod faults;
mod finding;
mod fixtures;
mod fork_clients;
mod fork_copies;
mod forking;
mod fuzz_seeds;
mod help;
mod hooks;
mod keeping;
mod layers;
mod lifecycle;
mod limits;
mod live_tools;
mod mcp;
mod mcp_server;
mod memory;
mod outputs;
mod planted;
mod providers;
mod reading;
mod recording;
mod redacting;
mod redriving;
mod rescuing;
mod reviewer;
mod samples;
mod saved_files;
mod scenarios;
mod serving;
mod shrinking;
mod simulation;
mod surface;
mod tables;
mod telemetry;
mod terminal;
mod tui;
mod turns;
mod viewer;
mod workspace;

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
