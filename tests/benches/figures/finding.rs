//! How fast sessions are searched, priced and listed.
//!
//! It needs what `reading` does, and ripgrep's path in `RIPGREP` unless `rg` is in /usr/bin. `FINDING_PERCENT` makes it
//! smaller, for a trial. It fails if a target in `docs/reference/performance.md` is missed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use rollbook_tests::Rollout;
use serde_json::Value;

use crate::reading::{MIXED_BYTES, Run, corpus_sessions, fill, verdict};
use crate::support::{ROLLBOOK, size};

const ROUNDS: usize = 5;
const SESSIONS: u64 = 10_000;
/// No session of the corpus has it.
const RARE_WORD: &str = "quokkafied";
const MAX_SEARCH_MB: f64 = 100.0;

pub(crate) fn run() -> ExitCode {
    let path_in = |name| std::env::var_os(name).and_then(|path| fs::canonicalize(path).ok());
    let (Some(corpus), Some(ccusage)) = (path_in("ROLLBOOK_CORPUS"), path_in("CCUSAGE")) else {
        eprintln!("Set ROLLBOOK_CORPUS to the corpus and CCUSAGE to ccusage's native binary, as absolute paths.");
        return ExitCode::FAILURE;
    };
    let ripgrep = path_in("RIPGREP").unwrap_or_else(|| PathBuf::from("/usr/bin/rg"));
    let percent = std::env::var("FINDING_PERCENT").map_or(100, |it| it.parse().expect("a whole number"));
    let home = tempfile::tempdir().expect("a folder");
    let home = home.path();
    let files = fill(home, &corpus_sessions(&corpus.join("public")), MIXED_BYTES * percent / 100);
    println!("{:.0} MB in {files} files, the median of {ROUNDS} runs", size(home) as f64 / 1e6);
    let holds = [daily(home, &ccusage), search(home, &ripgrep), listing(SESSIONS * percent / 100)];
    if holds.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Runs the commands in turns, and prints each beside the first.
fn race<const N: usize>(home: &Path, commands: [(&Path, &[&str]); N]) -> [Run; N] {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| commands.map(|(program, words)| Run::of(home, program, words))).collect();
    let runs: [Run; N] = std::array::from_fn(|at| Run::typical(rounds.iter().map(|round| &round[at]).collect()));
    println!("\n{:48}{:>16}{:>10}{:>10}", "", "wall, s", "CPU, s", "peak, MB");
    for ((program, words), Run { wall, cpu, peak, .. }) in commands.iter().zip(&runs) {
        let program = program.file_name().unwrap_or_default().to_string_lossy().replace("-under-test", "");
        let name = format!("{program} {}", words.join(" "));
        println!("{name:48}{wall:9.3}{:6.2}x{cpu:10.2}{peak:10.0}", wall / runs[0].wall);
    }
    runs
}

fn daily(home: &Path, ccusage: &Path) -> bool {
    let ours: (&Path, &[&str]) = (ROLLBOOK.as_ref(), &["stats", "--by", "day", "--json"]);
    let [theirs, ours] = race(home, [(ccusage, &["daily", "--offline", "--json"]), ours]);
    let cents = |rows: &Value, day: &str, usd: &str| -> BTreeMap<String, i64> {
        let row = |row: &Value| Some((row[day].as_str()?.into(), (row.pointer(usd)?.as_f64()? * 100.0).round() as i64));
        rows.as_array().expect("rows").iter().filter_map(row).collect()
    };
    let expected = cents(&theirs.printed["daily"], "period", "/totalCost");
    let counted = cents(&ours.printed["rows"], "day", "/cost/usd");
    let agreed = expected.iter().filter(|(day, cents)| counted.get(*day) == Some(cents)).count();
    println!("{agreed} of {} days agree to the cent; the two tables of prices differ for some models", expected.len());
    verdict("stats by day, with prices, is faster than ccusage", ours.wall < theirs.wall)
}

fn search(home: &Path, ripgrep: &Path) -> bool {
    let planted = Rollout::new(0, "m", "Be brief.", &format!("Is it {RARE_WORD}?")).answer("No.");
    fs::write(home.join("codex/sessions/rollout-planted.jsonl"), planted).expect("a file");
    let rollbook = Path::new(ROLLBOOK);
    let mut holds = true;
    for case in [&[][..], &["-i"]] {
        let theirs = [case, &[RARE_WORD, "claude", "codex"]].concat();
        let ours = [&["search"], case, &[RARE_WORD, "--json"]].concat();
        let [theirs, ours] = race(home, [(ripgrep, &theirs), (rollbook, &ours)]);
        holds &= verdict("it finds the one match", ours.printed["matches"].as_array().is_some_and(|it| it.len() == 1));
        holds &= verdict("search takes at most three times as long as ripgrep", ours.wall <= 3.0 * theirs.wall);
        holds &= verdict(&format!("search stays under {MAX_SEARCH_MB} MB"), ours.peak < MAX_SEARCH_MB);
    }
    holds
}

/// Short sessions, a hundred on each day, since the first page gains the least where a session is quick to read.
fn listing(sessions: u64) -> bool {
    let home = tempfile::tempdir().expect("a folder");
    for seed in 0..sessions {
        let mut rollout = Rollout::new(seed, "gpt-5.4", "Be brief.", "Read the files.");
        (0..10).for_each(|step| rollout.step("Look.", &format!("cat {step}.txt"), 0, &"A line.\n".repeat(100)));
        let day = format!("2026-{:02}-{:02}", 1 + seed / 2500, 1 + seed / 100 % 25);
        let folder = home.path().join("codex/sessions").join(day.replace('-', "/"));
        fs::create_dir_all(&folder).expect("a folder");
        let text = rollout.answer("Done.").replace("2026-12-25", &day);
        fs::write(folder.join(format!("rollout-{seed}.jsonl")), text).expect("room for the files");
    }
    println!("\n{sessions} sessions in {:.0} MB", size(home.path()) as f64 / 1e6);
    let rollbook = Path::new(ROLLBOOK);
    let [stats, list] = race(home.path(), [(rollbook, &["stats", "--json"]), (rollbook, &["list", "--agent", "all"])]);
    verdict("stats counts them all", stats.printed["sessions"] == sessions)
        & verdict("the first page takes at most a fifth of the time of stats", list.wall <= stats.wall / 5.0)
}
