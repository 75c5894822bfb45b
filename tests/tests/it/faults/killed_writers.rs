//! SIGKILL while `repair`, `handoff`, `record` and `export` write, each followed by a second run.
//!
//! A first run shows the steps that a command makes, and the kills come just before some of them. `KILLS=N` gives each
//! command up to so many, and `KILL_SEED=N` chooses other steps.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use rollbook_tests::http;
use rollbook_trace::{Digest, Source, Store, Trace};
use serde_json::json;

use super::syncs::assert_durable;
use super::tracer::{Act, Step, Traced, trace};
use crate::support::{Place, Server, files_below};

const DEFAULT_KILLS: usize = 3;

/// A file, less what differs between two runs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Written {
    name: String,
    content: String,
    /// Whether a reader takes this file to say that the others are there too.
    is_main: bool,
}

type Files = BTreeSet<Written>;

/// A command, in a place that is put back as it was before each run.
struct Trial {
    place: Place,
    arguments: Vec<String>,
    /// The files that must not change.
    inputs: Vec<(PathBuf, Vec<u8>)>,
    /// The earlier outputs, which the command replaces.
    earlier: Vec<(PathBuf, Vec<u8>)>,
}

fn contents_below(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    files_below(folder).into_iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

/// A kill cannot tell whether a sync was made, and the number of syncs may depend on the time.
fn changes(steps: &[Step]) -> Vec<&Step> {
    steps.iter().filter(|step| step.act != Act::Sync).collect()
}

impl Trial {
    /// `command` in `place`, whose files are its inputs. Before it, `earlier` has written to the same output.
    fn new(place: Place, earlier: Option<&str>, command: &str) -> Self {
        std::fs::create_dir_all(place.project().join("out")).unwrap();
        let inputs = contents_below(&place.root());
        earlier.into_iter().for_each(|command| _ = place.run(&Vec::from_iter(command.split(' '))).exits(0));
        let earlier = contents_below(&place.project().join("out"));
        Self { place, arguments: command.split(' ').map(Into::into).collect(), inputs, earlier }
    }

    fn reset(&self) {
        for entry in self.place.root().read_dir().unwrap() {
            std::fs::remove_dir_all(entry.unwrap().path()).unwrap();
        }
        std::fs::create_dir_all(self.place.project().join("out")).unwrap();
        self.inputs.iter().chain(&self.earlier).for_each(|(path, content)| self.place.write(path, content));
    }

    /// Runs the command, and kills it once it has made `fatal` changes and is about to make the next.
    fn run(&self, fatal: Option<usize>) -> Traced {
        let root = self.place.root();
        let catalog = self.place.home().join("catalog");
        trace(
            self.place.command(&[]).args(&self.arguments),
            |path| path.starts_with(&root) && !path.starts_with(&catalog),
            |made, next| next.act != Act::Sync && Some(changes(made).len()) == fatal,
        )
    }

    /// The files outside the store that are no inputs.
    fn outputs(&self) -> Vec<PathBuf> {
        let is_input = |path: &PathBuf| self.inputs.iter().any(|(input, _)| input == path);
        let mut files = files_below(&self.place.root());
        files.retain(|path| !is_input(path) && !path.starts_with(self.place.home()));
        files
    }

    fn written(&self, path: &Path) -> Written {
        static FRESH: LazyLock<Regex> = LazyLock::new(|| {
            let id = r#"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|"[0-9a-f]{8}""#;
            let time = r"\d{4}[-/]\d\d[-/]\d\d(T\d\d[:-]\d\d[:-]\d\d([.-]\d+Z)?)?|\b\d{13}\b";
            Regex::new(&format!("(?-u){id}|{time}")).unwrap()
        });
        let bytes = std::fs::read(path).unwrap();
        let name = FRESH.replace_all(path.as_os_str().as_encoded_bytes(), b"_");
        let name = String::from_utf8_lossy(&name).into_owned();
        let first_line = String::from_utf8_lossy(bytes.split(|byte| *byte == b'\n').next().unwrap());
        let is_sub_agents = name.contains("subagents") || first_line.contains(r#""subagent""#);
        let is_main = !is_sub_agents && (!name.ends_with(".parquet") || name.ends_with("sessions.parquet"));
        let content = match self.arguments[0].as_str() {
            "record" => format!("{:?}", Trace::open(path).map(|it| (it.session().inferences.len(), it.flaws().len()))),
            _ => format!("{:.12}", Digest::of(&FRESH.replace_all(&bytes, b"_"))),
        };
        Written { name, content, is_main }
    }

    fn files(&self) -> Files {
        self.outputs().iter().map(|path| self.written(path)).collect()
    }

    /// Kills the command at seeded steps after its first write. One is inside a file, if any takes several writes.
    fn kill_and_run_again(&self) {
        self.reset();
        let old = self.files();
        let whole = self.run(None);
        assert!(whole.status.success(), "{}", whole.stderr);
        assert_durable(&whole.steps);
        let new = self.files();
        assert!(new != old && new.iter().filter(|file| file.is_main).count() == 1, "{new:#?}");

        let steps = changes(&whole.steps);
        let is_write = |at: &usize| steps[*at].act == Act::Write;
        let continues_file = |at: &usize| (0..*at).filter(is_write).any(|it| steps[it].file == steps[*at].file);
        let first_write = (0..steps.len()).find(is_write).expect("it writes");
        let (mut writes, mut others): (Vec<_>, Vec<_>) = (first_write + 1..steps.len()).partition(is_write);
        let seed = variable("KILL_SEED").unwrap_or(1);
        let mut rng = fastrand::Rng::with_seed(seed);
        rng.shuffle(&mut writes);
        rng.shuffle(&mut others);
        let inside = writes.iter().position(continues_file).map(|at| writes.remove(at));
        // Just before the last step, the most is there that could pass for all.
        let last = others.iter().position(|at| *at == steps.len() - 1).map(|at| others.remove(at));
        let points = inside.into_iter().chain(last).chain(others).chain(writes).chain(0..=first_write);

        let mut after_a_write = 0;
        for point in points.take(variable("KILLS").unwrap_or(DEFAULT_KILLS)) {
            println!("KILL_SEED={seed}: before step {point} of {}, {:?}", steps.len(), steps[point]);
            self.reset();
            let killed = self.run(Some(point));
            // A recorder makes fewer writes if a response arrives in fewer pieces.
            assert!(killed.status.signal() == Some(libc::SIGKILL) || self.arguments[0] == "record");
            let has_written = killed.steps.iter().any(|step| step.act == Act::Write);
            after_a_write += usize::from(killed.status.signal() == Some(libc::SIGKILL) && has_written);
            self.assert_nothing_is_half_done(&old, &new);
            self.place.command(&[]).args(&self.arguments).output().map(crate::support::Ran::from).unwrap().exits(0);
            assert!(self.files().is_superset(&new), "the second run leaves {:#?}", self.files());
        }
        assert!(after_a_write > 0, "the kills missed the writing");
    }

    fn assert_nothing_is_half_done(&self, old: &Files, new: &Files) {
        for (path, content) in &self.inputs {
            assert!(std::fs::read(path).unwrap() == *content, "{path:?} was changed");
        }
        // A file that replaces another has a temporary name for an instant, when it is whole.
        let is_draft = |path: &Path| path.file_name().unwrap().to_string_lossy().starts_with(".draft-");
        let (drafts, named): (Vec<_>, Vec<_>) = self.outputs().into_iter().partition(|path| is_draft(path));
        for draft in &drafts {
            let is_whole = new.iter().any(|file| file.content == self.written(draft).content);
            assert!(is_whole && old.len() == 1, "{draft:?} is left behind");
            let found = Source::find(&[draft.parent().unwrap()]).map(|(sources, _)| sources).unwrap_or_default();
            assert!(!found.iter().flat_map(Source::paths).any(is_draft), "{draft:?} is taken for a session");
        }
        let left: Files = named.iter().map(|path| self.written(path)).collect();
        assert!(left.is_subset(old) || left.is_subset(new), "{left:#?} are not all old, or not all new and whole");
        if old.len() == 1 || left.iter().any(|file| file.is_main) {
            assert!(left == *old || left == *new, "{left:#?} are only some of the files");
        }
        if self.arguments[0] == "record" {
            self.place.run(&["list"]).exits(0).neither_stream_contains("unreadable");
            let sessions = Store::new(self.place.home()).sources().unwrap();
            assert!(sessions.iter().all(|source| rollbook_trace::check(&source.read().unwrap()).ok));
        }
    }
}

/// Copies a real agent's session into `folder`, and gives the file of its root.
fn copy_session(place: &Place, name: &str, folder: &str) -> PathBuf {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/agents").join(name);
    let mut files = contents_below(&fixture);
    files.sort_by_key(|(path, _)| path.components().count());
    let copy = |path: &Path| place.root().join(folder).join(path.strip_prefix(&fixture).unwrap());
    files.iter().for_each(|(path, content)| place.write(copy(path), content));
    copy(&files[0].0)
}

/// A place with the sessions `new`, which has a sub-agent, and `old`.
fn with_two_sessions() -> Place {
    let place = Place::new();
    copy_session(&place, "claude-code/sub-agent", "project/new");
    copy_session(&place, "pi/two-turns", "project/old");
    place
}

#[test]
fn a_killed_repair_leaves_no_half_session_in_the_agents_folder() {
    for (name, folder) in [("claude-code", ".claude/projects/shop"), ("codex", ".codex/sessions/2026/12/31")] {
        let place = Place::new();
        let root = copy_session(&place, &format!("{name}/sub-agent"), folder);
        place.write(&root, place.read(&root).unwrap() + "{\"cut\n");
        let from_project = Path::new("..").join(root.strip_prefix(place.root()).unwrap());
        Trial::new(place, None, &format!("repair {}", from_project.display())).kill_and_run_again();
    }
}

#[test]
fn a_killed_handoff_leaves_no_half_session_in_the_agents_folder() {
    let place = Place::new();
    place.write("long.jsonl", super::rollout(1, 1).concat());
    Trial::new(place, None, "handoff long.jsonl --to pi").kill_and_run_again();
}

#[test]
fn a_killed_export_leaves_the_earlier_file_or_the_whole_new_one() {
    for file in ["out/session.rollbook", "out/session.rollbook.yaml"] {
        let earlier = format!("export old -o {file}");
        Trial::new(with_two_sessions(), Some(&earlier), &format!("export new -o {file}")).kill_and_run_again();
    }
}

#[test]
fn a_killed_export_of_a_folder_leaves_the_main_file_only_with_all_others() {
    Trial::new(with_two_sessions(), None, "export new --format original -o out/files").kill_and_run_again();
}

#[test]
fn a_killed_export_of_tables_never_leaves_old_and_new_ones_side_by_side() {
    let earlier = "export old --format parquet -o out";
    Trial::new(with_two_sessions(), Some(earlier), "export new --format parquet -o out").kill_and_run_again();
}

#[test]
fn a_killed_recorder_leaves_a_log_that_opens_and_no_half_recording() {
    const CLIENT: &str = r#"set -e
        port=${ROLLBOOK_BASE_URL##*:}
        for request in request-*; do
            exec 3<>"/dev/tcp/127.0.0.1/${port%%/*}"
            cat "$request" >&3
            cat <&3
        done"#;
    let upstream = Server::answering(|_| "say Done.".into());
    let place = with_two_sessions();
    place.write("client", CLIENT);
    for number in 0..3 {
        let prompt = super::noise(number, 8_000);
        let body = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": prompt}]});
        let request =
            http::request("POST", "/v1/chat/completions", &["connection: close"], body.to_string().as_bytes());
        place.write(format!("request-{number}"), request);
    }
    let record = format!("record --upstream {} -o out/run.rollbook -- bash client", upstream.url());
    Trial::new(place, Some("export old -o out/run.rollbook"), &record).kill_and_run_again();
}
