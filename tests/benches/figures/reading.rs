//! How fast other agents' files are read.
//!
//! It needs the corpus's path in `ROLLBOOK_CORPUS`, ccusage's native binary in `CCUSAGE`, GNU `time`, `unshare`, and
//! 2 GB in the temporary folder. It fails if a target in `docs/reference/performance.md` is missed.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use regex::bytes::Regex;
use serde_json::{Value, json};

use crate::support::{ROLLBOOK, command_in, size, timed};

pub(crate) const MIXED_BYTES: u64 = 500_000_000;
const LONG_BYTES: u64 = 2_000_000_000;
const MAX_MIXED_MB: f64 = 200.0;
const MAX_LONG_MB: f64 = 300.0;
const MAX_RULES_MB: f64 = 500.0;
/// A condition on each call, an order, a count, a sequence and a sum. Each looks at every call, and holds.
const RULES: &str = r#"
    rules.no-wipe = { each = "call", forbid = "call.ran && call.command.contains('mkfs')" }
    rules.asked-for = { each = "call", preceded_by = "inference.number > 0" }
    rules.bounded = { each = "call", at_most = 10000000, per = "turn" }
    rules.goes-on = { each = "call", in_order = ["call.seq > 0", "call.seq > 1"] }
    rules.summed = { each = "session", require = "session.calls.map(c, size(c.name)).sum() > 0" }
"#;
/// A step of the corpus's rollouts takes several times as much.
const DENSE_OUTPUT_BYTES: usize = 1000;
const ROUNDS: usize = 5;
/// Each agent's folder in the corpus, and in a home.
const FOLDERS: [(&str, &str); 2] = [("claude-code", "claude/projects"), ("codex", "codex/sessions")];

pub(crate) fn run() -> ExitCode {
    let path_in = |name| std::env::var_os(name).and_then(|path| fs::canonicalize(path).ok());
    let (Some(corpus), Some(ccusage)) = (path_in("ROLLBOOK_CORPUS"), path_in("CCUSAGE")) else {
        eprintln!("Set ROLLBOOK_CORPUS to the corpus and CCUSAGE to ccusage's native binary, as absolute paths.");
        return ExitCode::FAILURE;
    };
    let public = corpus.join("public");
    let holds = [
        beside_ccusage("of the corpus", &corpus_sessions(&public), &ccusage, 0.9),
        beside_ccusage("with request records", &sessions_with_requests(), &ccusage, 3.0),
        repeated(&public.join("codex")),
        dense(),
    ];
    if holds.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Compares `stats` and `check` with ccusage on many ordinary sessions. `check` may take `check_ratio` times as long.
fn beside_ccusage(kind: &str, originals: &[Original], ccusage: &Path, check_ratio: f64) -> bool {
    let home = tempfile::tempdir().expect("a folder");
    let home = home.path();
    let files = fill(home, originals, MIXED_BYTES);
    println!("\n{:.0} MB in {files} files {kind}, the median of {ROUNDS} runs", size(home) as f64 / 1e6);

    let rollbook = Path::new(ROLLBOOK);
    let commands = [
        ("ccusage daily", ccusage, ["daily", "--offline", "--json"].as_slice()),
        ("rollbook stats", rollbook, &["stats", "--json"]),
        ("rollbook check", rollbook, &["check", "--json"]),
    ];
    // They take turns, so that a change in the machine's load falls on all alike.
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| commands.map(|(_, program, arguments)| Run::of(home, program, arguments))).collect();
    let runs = [0, 1, 2].map(|at| Run::typical(rounds.iter().map(|round| &round[at]).collect()));
    println!("{:16}{:>16}{:>16}{:>16}", "", "wall, s", "CPU, s", "peak, MB");
    let [theirs, stats, check] = &runs;
    for ((name, ..), run) in commands.iter().zip(&runs) {
        let cells = [(run.wall, theirs.wall), (run.cpu, theirs.cpu), (run.peak, theirs.peak)];
        println!("{name:16}{}", cells.map(|(ours, theirs)| format!("{ours:9.2}{:6.2}x", ours / theirs)).concat());
    }

    let count = |counts: &Value, key: &str| counts[key].as_u64().unwrap_or_else(|| panic!("no {key} in {counts}"));
    let [fresh, read, written, output] = ["inputTokens", "cacheReadTokens", "cacheCreationTokens", "outputTokens"]
        .map(|key| count(&theirs.printed["totals"], key));
    let expected = [fresh + read + written, read, written, output];
    let counted =
        ["input", "cached_input", "cache_write_input", "output"].map(|key| count(&stats.printed["tokens"], key));
    println!("tokens in, cached, written, out: ccusage {expected:?}, rollbook {counted:?}");
    let holds = [
        verdict("both count the same tokens", counted == expected),
        verdict("stats takes no longer than ccusage", stats.wall <= theirs.wall),
        verdict(&format!("check takes at most {check_ratio} times as long"), check.wall <= check_ratio * theirs.wall),
        verdict(&format!("both stay under {MAX_MIXED_MB} MB"), stats.peak.max(check.peak) < MAX_MIXED_MB),
    ];
    !holds.contains(&false)
}

/// A session's folder in a home, its name there and its content.
pub(crate) type Original = (&'static str, Template, Template);

pub(crate) fn corpus_sessions(public: &Path) -> Vec<Original> {
    let mut originals = Vec::new();
    for (from, to) in FOLDERS {
        let from = public.join(from);
        for path in sessions_in(&from) {
            let name = path.strip_prefix(&from).expect("a path below").to_str().expect("a UTF-8 name");
            originals.push((to, Template::of(name.into()), Template::of(fs::read(&path).expect("a file"))));
        }
    }
    originals
}

/// Short sessions of today's Claude Code, most of whose bytes are its prompts and tools. The fixtures have those cut
/// out, so text of about their length is put back.
fn sessions_with_requests() -> Vec<Original> {
    let cut = Regex::new(r"\[cut [0-9a-f]{6}\]").expect("a pattern");
    // The scripted provider did not divide its cache writes by lifetime, and ccusage counts only the parts.
    let no_parts = Regex::new(r#""cache_creation":\{[^}]*\}"#).expect("a pattern");
    let prose = r#"- Use this tool when the \"task\" needs it, and read each file before you change it.\n"#.repeat(38);
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/agents/claude-code");
    let paths = ["tools", "two-turns", "parallel"].into_iter().flat_map(|name| sessions_in(&fixtures.join(name)));
    let original = |path: PathBuf| {
        let name = format!("project/{}", path.file_name().expect("a name").display());
        let content = cut.replace_all(&fs::read(path).expect("a fixture"), prose.as_bytes()).into_owned();
        let content = no_parts.replace_all(&content, br#""cache_creation":null"#).into_owned();
        (FOLDERS[0].1, Template::of(name.into()), Template::of(content))
    };
    paths.map(original).collect()
}

/// Fills `home` with `bytes` of copies of these sessions, and says how many files that took.
pub(crate) fn fill(home: &Path, originals: &[Original], bytes: u64) -> usize {
    let each: usize = originals.iter().map(|(.., content)| content.bytes.len()).sum();
    let copies = bytes.div_ceil(each as u64) as usize;
    for copy in 0..copies {
        for (folder, name, content) in originals {
            let name = String::from_utf8(name.copy(copy)).expect("a UTF-8 name");
            let path = home.join(folder).join(format!("{copy}-{name}"));
            fs::create_dir_all(path.parent().expect("a folder")).expect("a folder");
            fs::write(path, content.copy(copy)).expect("room for the files");
        }
    }
    copies * originals.len()
}

/// Checks one rollout that goes through the turns of the corpus's longest again and again.
fn repeated(rollouts: &Path) -> bool {
    let longest = sessions_in(rollouts).into_iter().max_by_key(|path| size(path)).expect("a rollout");
    let original = fs::read(longest).expect("a file");
    let lines: Vec<_> = original.split_inclusive(|byte| *byte == b'\n').collect();
    let turns = Template::of(lines[1..].concat());
    long("of real turns", lines[0], |copy| turns.copy(copy))
}

/// Checks a rollout of the shape that leaves the most to remember: one turn of short steps, never compacted.
fn dense() -> bool {
    let line = |kind: &str, payload: Value| {
        format!("{}\n", json!({"timestamp": "2026-01-01T00:00:00.000Z", "type": kind, "payload": payload}))
    };
    let usage = |tokens: usize| {
        json!({
            "input_tokens": tokens, "cached_input_tokens": 0, "output_tokens": tokens, "reasoning_output_tokens": 0,
            "total_tokens": 2 * tokens,
        })
    };
    let start = [
        line("session_meta", json!({"id": "dense", "cwd": "/project", "cli_version": "0.144.6"})),
        line("event_msg", json!({"type": "task_started", "turn_id": "only"})),
        line("response_item", json!({"type": "message", "role": "user", "content": "Read every file."})),
    ];
    long("of one turn", start.concat().as_bytes(), |step| {
        let id = format!("call_{step:024}");
        let arguments = json!({"cmd": format!("cat {step}.txt")}).to_string();
        let output = format!("Chunk ID: 1a\nProcess exited with code 0\nOutput:\n{}", "x".repeat(DENSE_OUTPUT_BYTES));
        let counts = json!({"total_token_usage": usage(100 * (step + 1)), "last_token_usage": usage(100)});
        let call = json!({"type": "function_call", "name": "exec_command", "call_id": id, "arguments": arguments});
        let lines = [
            line("response_item", call),
            line("response_item", json!({"type": "function_call_output", "call_id": id, "output": output})),
            line("event_msg", json!({"type": "token_count", "info": counts})),
        ];
        lines.concat().into_bytes()
    })
}

/// Checks a rollout that has `start`, and then as many numbered `part`s as make it long.
fn long(shape: &str, start: &[u8], part: impl Fn(usize) -> Vec<u8>) -> bool {
    let home = tempfile::tempdir().expect("a folder");
    let mut file = BufWriter::new(File::create(home.path().join("rollout.jsonl")).expect("a file"));
    let mut bytes = 0;
    let mut records = 0;
    let mut largest = 0;
    for part in std::iter::once(start.to_vec()).chain((0..).map(part)) {
        file.write_all(&part).expect("room for the rollout");
        for line in part.split_inclusive(|byte| *byte == b'\n') {
            bytes += line.len() as u64;
            records += 1;
            largest = largest.max(line.len());
        }
        if bytes >= LONG_BYTES {
            break;
        }
    }
    file.flush().expect("room for the rollout");

    let megabytes = bytes as f64 / 1e6;
    let largest = largest as f64 / 1e6;
    println!("\n{megabytes:.0} MB in one rollout {shape}: {records} records, the largest of {largest:.2} MB");
    let Run { wall, cpu, peak, printed } =
        Run::of(home.path(), Path::new(ROLLBOOK), &["check", "--json", "rollout.jsonl"]);
    let most = MAX_LONG_MB + 2.0 * largest;
    println!("rollbook check: {wall:.2} s, {cpu:.2} s of CPU, {peak:.0} MB, {:.2}x the limit", peak / most);
    fs::write(home.path().join("rules.toml"), RULES).expect("a file");
    let arguments = ["check", "--json", "--no-strict", "--rules", "rules.toml", "rollout.jsonl"];
    let own = Run::of(home.path(), Path::new(ROLLBOOK), &arguments);
    println!("rollbook check --rules: {:.2} s, {:.2} s of CPU, {:.0} MB", own.wall, own.cpu, own.peak);
    let holds = [
        verdict("the rules find no error either", own.printed["ok"] == true),
        verdict(&format!("check --rules stays under {MAX_RULES_MB} MB"), own.peak < MAX_RULES_MB),
        verdict("it finds no error, as there is none", printed["ok"] == true),
        verdict(&format!("check stays under {most:.1} MB"), peak < most),
    ];
    !holds.contains(&false)
}

pub(crate) fn verdict(claim: &str, holds: bool) -> bool {
    println!("{:7}{claim}", if holds { "met" } else { "MISSED" });
    holds
}

fn sessions_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
    let below = |path: PathBuf| if path.is_dir() { sessions_in(&path) } else { vec![path] };
    let files = entries.map(|entry| entry.expect("an entry").path()).flat_map(below);
    files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")).collect()
}

/// Text whose copies have ids and times of their own, so that neither program takes one for a repeat of another.
pub(crate) struct Template {
    bytes: Vec<u8>,
    /// Where each id ends.
    ids: Vec<usize>,
    /// Where each year ends.
    years: Vec<usize>,
}

impl Template {
    fn of(bytes: Vec<u8>) -> Self {
        let ends = |pattern| Regex::new(pattern).expect("a pattern").find_iter(&bytes).map(|it| it.end()).collect();
        let ids = ends(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(msg|req|resp|toolu|call)_[0-9A-Za-z_]{20,}");
        let years = ends(r#""timestamp": ?"[0-9]{4}"#);
        Self { bytes, ids, years }
    }

    fn copy(&self, number: usize) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        let mark = format!("{number:04x}");
        for &end in &self.ids {
            bytes[end - mark.len()..end].copy_from_slice(mark.as_bytes());
        }
        for &end in &self.years {
            let digits = &mut bytes[end - 4..end];
            let year: usize = String::from_utf8_lossy(digits).parse().expect("a year");
            digits.copy_from_slice(format!("{:04}", year + number).as_bytes());
        }
        bytes
    }
}

/// What a command cost, in seconds and megabytes, and the JSON that it printed.
pub(crate) struct Run {
    pub(crate) wall: f64,
    pub(crate) cpu: f64,
    pub(crate) peak: f64,
    pub(crate) printed: Value,
}

impl Run {
    /// Runs `program` with no network, and with nothing in its environment that leads out of `home`.
    pub(crate) fn of(home: &Path, program: &Path, arguments: &[&str]) -> Self {
        let mut command = command_in(home, "unshare");
        command.args(["--map-root-user", "--net", "time", "--format", "%U %S %M", "env", "-i"]);
        for (name, folder) in [("HOME", ""), ("CLAUDE_CONFIG_DIR", "claude"), ("CODEX_HOME", "codex")] {
            command.arg(format!("{name}={}", home.join(folder).display()));
        }
        // `check` ends with 1 when it finds an error.
        let (wall, output) = timed(command.arg(program).args(arguments), &[0, 1]);
        let said = String::from_utf8_lossy(&output.stderr);
        let figures = said.lines().last().unwrap_or_default().split(' ').filter_map(|it| it.parse::<f64>().ok());
        let [user, system, kibibytes] =
            <[f64; 3]>::try_from(figures.collect::<Vec<_>>()).unwrap_or_else(|_| panic!("no figures in: {said}"));
        let printed = match serde_json::from_slice(&output.stdout) {
            Err(_) if arguments.contains(&"--json") => panic!("{} printed no JSON: {said}", program.display()),
            printed => printed.unwrap_or_default(),
        };
        Self { wall: wall.as_secs_f64(), cpu: user + system, peak: kibibytes * 1024.0 / 1e6, printed }
    }

    /// The median times, and the highest peak.
    pub(crate) fn typical(runs: Vec<&Self>) -> Self {
        let ranked = |pick: fn(&Self) -> f64, rank: usize| {
            let mut figures: Vec<_> = runs.iter().map(|run| pick(run)).collect();
            figures.sort_by(f64::total_cmp);
            figures[rank]
        };
        Self {
            wall: ranked(|run| run.wall, runs.len() / 2),
            cpu: ranked(|run| run.cpu, runs.len() / 2),
            peak: ranked(|run| run.peak, runs.len() - 1),
            printed: runs[0].printed.clone(),
        }
    }
}
