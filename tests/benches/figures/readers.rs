//! What each agent's reader costs beside Claude Code's, for the same bytes.
//!
//! A session is the real one in `fixtures/agents/AGENT/two-turns`, repeated with new ids and times and with outputs of
//! 4 KB. The benchmark fails if `stats` takes over 1.5 times as long for a byte as it does for Claude Code, or over 15
//! times as long for ten times the bytes or ten times the sessions of a database.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::support::{ROLLBOOK, command_in, size, timed};

const AGENTS: [&str; 5] = ["claude-code", "gemini", "qwen", "copilot", "opencode"];
const MAX_RATIO: f64 = 1.5;
const MAX_GROWTH: f64 = 15.0;
const ROUNDS: usize = 7;
/// How many copies the shorter session has. Each has five requests.
const COPIES: i64 = 200;
const DAY_MS: i64 = 86_400_000;

/// What each copy needs its own of: an id, a date, or a time in milliseconds. The id of a file's session is matched so
/// that it is passed over.
static OWN: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        r#""sessionId":"[^"]*""#,
        r"(?<uuid>[0-9a-f]{8})(?<rest>-[0-9a-f]{4}-[0-9a-f-]{22})",
        r"(?<id>(?:call_|toolu_|msg_|prt_|req_|chatcmpl-|__)[0-9a-f]{8}\w*)",
        r"(?<date>\d{4}-\d\d-\d\d)T",
        r"\b(?<time>\d{13})\b",
    ];
    Regex::new(&kinds.join("|")).expect("a pattern")
});

pub(crate) fn run() -> ExitCode {
    let folder = tempfile::tempdir().expect("a folder");
    let folder = folder.path();
    let mut rows = Vec::from_iter(AGENTS.map(|agent| (agent.to_owned(), agent, false)));
    rows.push(("opencode, in many sessions".into(), "opencode", true));
    println!("{:28}{:>8}{:>12}{:>9}{:>9}", "stats", "MB", "ms per MB", "ratio", "growth");
    let mut claude_codes = None;
    let mut holds = true;
    for (name, agent, is_many) in rows {
        let [(_, short), (megabytes, long)] = [COPIES, 10 * COPIES].map(|copies| {
            let path = folder.join(if agent == "opencode" { "opencode.db" } else { "session.jsonl" });
            if agent == "opencode" {
                write_database(&path, copies, is_many);
            } else {
                write_lines(&path, agent, copies);
            }
            let measured = (size(&path) as f64 / 1e6, stats_ms(folder, &path, copies));
            fs::remove_file(path).expect("a file");
            measured
        });
        let cost = long / megabytes;
        let ratio = cost / *claude_codes.get_or_insert(cost);
        println!("{name:28}{megabytes:8.0}{cost:12.2}{ratio:8.2}x{:8.1}x", long / short);
        holds &= (is_many || ratio <= MAX_RATIO) && long / short <= MAX_GROWTH;
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The least time that `stats` takes, which must find every request.
fn stats_ms(folder: &Path, path: &Path, copies: i64) -> f64 {
    let run = |_| {
        let (elapsed, output) = timed(command_in(folder, ROLLBOOK).args(["stats", "--json"]).arg(path), &[0]);
        let stats: serde_json::Value = serde_json::from_slice(&output.stdout).expect("JSON");
        assert_eq!(stats["inferences"]["completed"], 5 * copies, "{}", path.display());
        elapsed.as_secs_f64() * 1e3
    };
    (0..ROUNDS).map(run).fold(f64::MAX, f64::min)
}

/// The one file of `agent`'s session.
fn fixture(agent: &str) -> PathBuf {
    let mut path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../fixtures/agents/{agent}/two-turns"));
    while let Ok(mut entries) = path.read_dir() {
        path = entries.next().and_then(Result::ok).expect("a fixture").path();
    }
    path
}

/// `text` as the copy with this `number` has it.
fn copy(text: &str, number: i64) -> String {
    let own = |found: &Captures<'_>| {
        if found.name("uuid").is_some() {
            format!("{number:08x}{}", &found["rest"])
        } else if let Some(id) = found.name("id") {
            format!("{}{number:06}", id.as_str())
        } else if let Some(date) = found.name("date") {
            let date: jiff::civil::Date = date.as_str().parse().expect("a date");
            format!("{}T", date + jiff::Span::new().days(number))
        } else if let Some(time) = found.name("time") {
            (time.as_str().parse::<i64>().expect("a number") + number * DAY_MS).to_string()
        } else {
            found[0].to_owned()
        }
    };
    let output = r#"value_4f09c2 = load(\"part\", 518244)\n"#.repeat(114);
    OWN.replace_all(text, own).replace("def mean(xs):", &output).replace("A tiny library of statistics.", &output)
}

fn write_lines(path: &Path, agent: &str, copies: i64) {
    let text = fs::read_to_string(fixture(agent)).expect("a fixture");
    fs::write(path, (0..copies).map(|number| copy(&text, number)).collect::<String>()).expect("a file");
}

/// With `is_many`, each copy is a session of its own.
fn write_database(path: &Path, copies: i64, is_many: bool) {
    fs::copy(fixture("opencode"), path).expect("a file");
    let write = || {
        let database = Connection::open(path)?;
        database.execute_batch("PRAGMA journal_mode = DELETE; PRAGMA page_size = 4096; VACUUM; BEGIN")?;
        for table in ["session", "message", "part"].into_iter().skip(usize::from(!is_many)) {
            let mut select = database.prepare(&format!("SELECT * FROM {table}"))?;
            let columns = select.column_count();
            let rows = select.query_map([], |row| (0..columns).map(|at| row.get(at)).collect())?;
            let rows: Vec<Vec<Value>> = rows.collect::<Result<_, _>>()?;
            let mut insert =
                database.prepare(&format!("INSERT INTO {table} VALUES (?{})", ",?".repeat(columns - 1)))?;
            for (number, row) in (1..copies).flat_map(|number| rows.iter().map(move |row| (number, row))) {
                insert.execute(params_from_iter(row.iter().map(|value| match value {
                    Value::Text(id) if is_many && id.starts_with("ses_") => Value::Text(format!("{id}{number:06}")),
                    Value::Text(text) => Value::Text(copy(text, number)),
                    Value::Integer(time) if *time > DAY_MS => Value::Integer(time + number * DAY_MS),
                    other => other.clone(),
                })))?;
            }
        }
        database.execute_batch("COMMIT; PRAGMA journal_mode = WAL")
    };
    write().expect("a database");
}
