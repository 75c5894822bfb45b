//! Sessions that the real agents wrote, held to what their provider saw. `fixtures/agents/make.py` makes them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rollbook_trace::event::{InferenceStatus, ItemKind, Outcome, Owner};
use rollbook_trace::{Imported, Source, Stats, Trace};
use serde::Deserialize;

use crate::bounded::agreed;
use crate::claude_requests::body;
use crate::importing::contents;
use crate::rollout::Folder;
use crate::support::Home;

/// Each agent, the purposes of the requests whose tokens its files record, and whether they record a retried attempt.
const AGENTS: [(&str, &[&str], bool); 7] = [
    ("claude-code", &["turn"], true),
    ("codex", &["turn", "compaction"], false),
    ("copilot", &["turn", "compaction", "side"], false),
    ("gemini", &["turn"], false),
    ("opencode", &["turn", "compaction"], false),
    ("pi", &["turn"], false),
    ("qwen", &["turn", "compaction", "side"], false),
];

/// What the provider counted in one session.
#[derive(Deserialize)]
struct Counts {
    threads: u64,
    turns: u64,
    failed: u64,
    tools: BTreeMap<String, u64>,
    compactions: u64,
    /// Input, cached input and output, by the request's purpose.
    tokens: BTreeMap<String, [u64; 3]>,
    /// For each request that was answered, the calls whose results it carried.
    results: Vec<Vec<String>>,
}

/// The path of `name`, such as `gemini/tools`.
pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join("agents").join(name)
}

/// A copy of the fixture `name`, to change.
pub(crate) fn copy_of(name: &str) -> Folder {
    let folder = Folder::of(&[]);
    for (path, bytes) in contents(&fixture(name)) {
        std::fs::create_dir_all(folder.path().join(&path).parent().unwrap()).unwrap();
        folder.write(path.to_str().unwrap(), bytes);
    }
    folder
}

fn sessions() -> BTreeMap<String, Counts> {
    serde_json::from_slice(&std::fs::read(fixture("counts.json")).unwrap()).unwrap()
}

fn read(name: &str) -> Trace {
    Trace::open(fixture(name)).unwrap()
}

#[test]
fn every_reader_counts_what_the_provider_counted() {
    let sessions = sessions();
    for (agent, purposes, records_retries) in AGENTS {
        let own = Vec::from_iter(sessions.iter().filter(|(name, _)| name.starts_with(&format!("{agent}/"))));
        assert!(own.len() >= 5, "{agent} has too few sessions");
        for (name, counts) in own {
            let stats = Stats::of(read(name).session());
            assert_eq!((stats.threads, stats.compactions), (counts.threads, counts.compactions), "{name}");
            assert_eq!(stats.turns, [(Outcome::Completed, counts.turns)].into(), "{name}");
            assert_eq!(stats.tools, counts.tools, "{name}");
            let mut attempts = BTreeMap::from([(InferenceStatus::Completed, counts.results.len() as u64)]);
            attempts.extend((records_retries && counts.failed > 0).then_some((InferenceStatus::Failed, counts.failed)));
            assert_eq!(stats.inferences, attempts, "{name}");
            let sum = |at: usize| purposes.iter().filter_map(|it| Some(counts.tokens.get(*it)?[at])).sum::<u64>();
            let tokens = stats.tokens;
            assert_eq!([tokens.input, tokens.cached_input, tokens.output], [0, 1, 2].map(sum), "{name}");
            assert_eq!(stats.unknown_records, BTreeMap::new(), "{name}");
        }
    }
}

#[test]
fn each_request_carries_the_results_that_the_provider_got() {
    for (name, mut counts) in sessions() {
        let trace = read(&name);
        let session = trace.session();
        let mut carried = Vec::new();
        for request in session.inferences.values() {
            if request.status == InferenceStatus::Completed && matches!(request.owner, Owner::Turn(_)) {
                let mut ids = Vec::from_iter(session.seen_by(request).filter_map(|entry| match &entry.item.kind {
                    ItemKind::Result(id) => Some(id.clone()),
                    _ => None,
                }));
                ids.sort();
                carried.push(ids);
            }
        }
        // A sub-agent's requests may overlap its parent's.
        carried.sort();
        counts.results.sort();
        assert_eq!(carried, counts.results, "{name}");
    }
}

#[test]
fn no_real_session_has_an_error() {
    for name in sessions().keys() {
        let findings = agreed(&Source::one(&fixture(name)).unwrap()).findings;
        assert!(findings.iter().all(|finding| finding.severity.to_string() != "error"), "{name}: {findings:?}");
    }
}

#[test]
fn every_agents_commands_and_written_files_are_known() {
    for (agent, ..) in AGENTS {
        let trace = read(&format!("{agent}/tools"));
        let calls = || trace.session().calls.values();
        let mut commands = calls().filter_map(|call| call.command.as_ref());
        assert!(commands.any(|command| trace.text(command).ends_with("cat stats.py")), "{agent}");
        let files = calls().flat_map(|call| &call.result).flat_map(|result| &result.files);
        assert_eq!(Vec::from_iter(files.map(|file| &file.path)), ["NOTES.md"], "{agent}");
    }
}

#[test]
fn claude_codes_requests_are_rebuilt_from_its_records() {
    for name in sessions().keys().filter(|name| name.starts_with("claude-code/")) {
        let trace = read(name);
        for request in trace.session().inferences.values() {
            let body = body(&trace, request.number).unwrap_or_else(|| panic!("{name} lacks {}", request.number));
            assert!(body["system"].is_array() && body["tools"].is_array(), "{name}: {body}");
        }
    }
}

#[test]
fn every_real_session_reads_the_same_when_imported_and_when_exported_again() {
    let home = Home::new();
    for name in sessions().keys() {
        let stats = Stats::of(read(name).session());
        let [(id, Imported::Added)] = &home.import(&fixture(name))[..] else { panic!("{name} is not one new session") };
        let stored = home.store.find(id).unwrap().read().unwrap();
        assert_eq!(Stats::of(stored.session()), stats, "{name}");
        let folder = Folder::of(&[]);
        stored.export_original(folder.path()).unwrap();
        assert_eq!(folder.only().stats(), stats, "{name}");
    }
}
