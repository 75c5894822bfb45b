//! The benchmarks behind `docs/reference/performance.md`, in one program so that they are linked once.
//!
//! `cargo bench --workspace --bench figures -- NAME...` runs those that are named, or else all. It fails if a target is
//! missed.

mod bisecting;
mod diffing;
mod evals;
mod finding;
mod growth;
mod listing;
mod plugin;
mod racing;
mod readers;
mod reading;
mod repairing;
mod serving;
mod shrinking;
mod snapshots;
mod support;
mod tables;
mod viewer;

use std::process::ExitCode;

type Benchmark = (&'static str, fn() -> ExitCode);

const ALL: &[Benchmark] = &[
    ("racing", racing::run),
    ("reading", reading::run),
    ("readers", readers::run),
    ("finding", finding::run),
    ("tables", tables::run),
    ("growth", growth::run),
    ("listing", listing::run),
    ("diffing", diffing::run),
    ("evals", evals::run),
    ("snapshots", snapshots::run),
    ("shrinking", shrinking::run),
    ("bisecting", bisecting::run),
    ("repairing", repairing::run),
    ("serving", serving::run),
    ("plugin", plugin::run),
    ("viewer", viewer::run),
];

fn main() -> ExitCode {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = named.iter().find(|name| ALL.iter().all(|(known, _)| known != name)) {
        eprintln!(
            "there is no benchmark `{unknown}`; there are {}",
            Vec::from_iter(ALL.iter().map(|(name, _)| *name)).join(", ")
        );
        return ExitCode::from(2);
    }
    let mut status = ExitCode::SUCCESS;
    for (name, run) in ALL.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name)) {
        println!("\n== {name}");
        if run() != ExitCode::SUCCESS {
            status = ExitCode::FAILURE;
        }
    }
    status
}
