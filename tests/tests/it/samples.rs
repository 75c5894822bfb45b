//! The traces that real libraries wrote, and a public eval. They are kept beside the corpus.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Place, corpus};

fn samples(folder: &str) -> PathBuf {
    corpus().join("../samples").join(folder)
}

fn sum(counts: &Value) -> u64 {
    counts.as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum()
}

#[test]
#[ignore = "needs the corpus"]
fn each_trace_has_the_counts_that_its_provider_saw() {
    let place = Place::new();
    let mut files = 0;
    for folder in samples("traces").read_dir().unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_dir()) {
        let facts: Value = serde_json::from_slice(&std::fs::read(folder.join("facts.json")).unwrap()).unwrap();
        for file in folder.read_dir().unwrap().map(|it| it.unwrap().path()).filter(|it| !it.ends_with("facts.json")) {
            let file = file.to_str().unwrap();
            let stats = place.run(&["stats", file, "--json"]).exits(0).json();
            assert_eq!(sum(&stats["inferences"]), facts["model_requests"], "{file}");
            match facts.get("tool_calls") {
                Some(calls) => assert_eq!(&stats["tools"], calls, "{file}"),
                None => assert_eq!(sum(&stats["tools"]), facts["shell_commands"], "{file}"),
            }
            for (kind, count) in facts["tokens"].as_object().unwrap() {
                assert_eq!(&stats["tokens"][kind], count, "{kind} in {file}");
            }
            place.run(&["check", file]).exits(0);
            files += 1;
        }
    }
    assert!(files >= 9);
}

#[test]
#[ignore = "needs the corpus"]
fn tau_bench_has_its_authors_figures_and_its_trials_differ_by_chance() {
    let place = Place::new();
    let file = samples("evals/gpt-4o-airline.json.zst");
    let file = file.to_str().unwrap();
    let stats = place.run(&["stats", file, "--json"]).exits(0).json();
    let rates = stats["scores"]["pass_hat_k"].as_array().unwrap().iter();
    let rates = Vec::from_iter(rates.map(|rate| format!("{:.3}", rate.as_f64().unwrap())));
    assert_eq!(rates, ["0.420", "0.273", "0.220", "0.200"]);
    let report = place.run(&["diff", "--batch", file, "--trials", "0,1", "--trials", "2,3", "--json"]).json();
    assert_eq!((&report["verdict"], &report["suspects"]), (&json!("chance"), &json!([])));
}
