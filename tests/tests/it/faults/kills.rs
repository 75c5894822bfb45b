//! SIGKILL at seeded moments, each followed by a resume. `KILL_SEED=N` tries other moments.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use rollbook_trace::event::{CallStatus, Outcome};

use super::{Acknowledged, checks_and_replays, ran_once, step};
use crate::support::{Place, Ran};

const ROUNDS_A_SESSION: u32 = 10;
/// How many lines a [`script`] prints before its last command, which never ends.
const LINES: usize = 16;

/// Parallel calls, an output that becomes a shared blob, a patch, a retry, and files for the snapshots.
fn script(round: u32) -> String {
    let step = |name: &str, rest: &str| step(&format!("{round}{name}"), rest);
    [
        format!("think Round {round}.\n{}{}", step("a", "sleep 0.01; echo a"), step("b", "echo b")),
        format!("say Now much of round {round}.\n{}", step("c", &format!("seq {round} 46000"))),
        "http 500\nheader retry-after-ms 1\n".into(),
        format!("patch *** Add File: round-{round}\n  +text\n"),
        step("d", "echo d; exit 3"),
        step("e", "while :; do sleep 1; done"),
    ]
    .join("---\n")
}

/// Starts or resumes the session, and kills it some lines and microseconds later.
fn kill(place: &Place, heard: &mut Acknowledged, round: u32, rng: &mut fastrand::Rng) {
    let resume = heard.session().map(|id| ["resume", id]);
    let arguments = [resume.as_ref().map_or(&[][..], |it| it), &["--json", "Go."]].concat();
    let mut child = place.scripted(&script(round), &arguments).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let mut printed = String::new();
    // Taking up a session is the longest stretch without a line, and where a torn log is repaired.
    let (lines, most_micros) = if rng.u8(..4) == 0 { (0, 60_000) } else { (rng.usize(1..=LINES), 8_000) };
    (0..lines).for_each(|_| _ = stdout.read_line(&mut printed).unwrap());
    std::thread::sleep(Duration::from_micros(rng.u64(..most_micros)));
    child.kill().unwrap();
    stdout.read_to_string(&mut printed).unwrap();
    let ended = Ran::from(child.wait_with_output().unwrap());
    assert_eq!(ended.status, None, "round {round} ended by itself: {}\n{printed:.2000}", ended.stderr);
    heard.hear(&printed);
}

fn kill_and_resume(rounds: u32) {
    let seed = std::env::var("KILL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut printed = 0;
    let mut ran = 0;
    let mut cut_short = 0;
    for first in (0..rounds).step_by(ROUNDS_A_SESSION as usize) {
        let place = Place::new();
        let mut heard = Acknowledged::default();
        place.configure("tool_output_token_limit = 100");
        for round in first..first + ROUNDS_A_SESSION {
            println!("KILL_SEED={seed}, round {round}");
            kill(&place, &mut heard, round, &mut rng);
            if let Some(id) = heard.session() {
                heard.kept(&place);
                checks_and_replays(&place, id);
            }
        }
        // What the kills left behind is no obstacle to the collector, and it takes nothing that is needed.
        place.run(&["gc"]).exits(0);
        let id = heard.session().unwrap().to_owned();
        heard.hear(&place.play("say At last.", &["resume", &id, "--json"]).exits(0).stdout);
        let trace = heard.kept(&place);
        assert_eq!((trace.session().outcome(), trace.flaws()), (Outcome::Completed, &[][..]));
        checks_and_replays(&place, &id);
        place.run(&["export", &id, "--with-files", "-o", "../whole.rollbook"]).exits(0);
        place.run(&["list"]).exits(0).neither_stream_contains("unreadable");
        printed += heard.0.len();
        ran += ran_once(&place, &trace);
        cut_short += trace.session().calls.values().filter(|call| call.status == CallStatus::OutcomeUnknown).count();
    }
    println!("{rounds} kills: {printed} lines were printed, {ran} commands ran, {cut_short} calls were cut short");
    assert!(ran > 0 && cut_short > 0, "the kills missed the work");
}

#[test]
fn ten_kills_lose_nothing_that_was_printed_and_run_no_command_twice() {
    kill_and_resume(10);
}

#[test]
#[ignore = "needs a minute"]
fn two_hundred_kills_lose_nothing_that_was_printed_and_run_no_command_twice() {
    kill_and_resume(200);
}
