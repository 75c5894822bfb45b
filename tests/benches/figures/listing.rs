//! How the first page of `list` grows with the store.
//!
//! The benchmark fails if ten times the sessions take more than twice the time.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use crate::support::{ROLLBOOK, command_in, timed};

const SESSIONS: [usize; 2] = [1_000, 10_000];
const MAX_GROWTH: f64 = 2.0;
const ROUNDS: usize = 31;

pub(crate) fn run() -> ExitCode {
    let stores = SESSIONS.map(|sessions| {
        let folder = tempfile::tempdir().expect("a folder");
        fill(folder.path(), sessions);
        folder
    });
    println!("{:34}{:>10}{:>10}{:>9}", "sessions", SESSIONS[0], SESSIONS[1], "growth");
    let measure = |name: &str, rounds: usize, before: fn(&Path)| {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (store, times) in stores.iter().zip(&mut times) {
                before(store.path());
                // Nobody lists within a clock's tick of the last change.
                std::thread::sleep(Duration::from_millis(60));
                times.push(rollbook(store.path(), &["list"]));
            }
        }
        let [few, many] = times.map(|mut times| *times.select_nth_unstable(rounds / 2).1);
        let growth = many.div_duration_f64(few);
        println!("{name:34}{few:10.1?}{many:10.1?}{growth:8.2}x");
        growth
    };
    measure("with no catalog (no target)", 5, |store| drop(std::fs::remove_dir_all(store.join("home/catalog"))));
    let growths = [measure("nothing new", ROUNDS, |_| {}), measure("after a new session", ROUNDS, new_session)];
    if growths.iter().all(|growth| *growth <= MAX_GROWTH) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Copies of one session, under names like those that a run gives.
fn fill(folder: &Path, sessions: usize) {
    std::fs::write(folder.join("script"), "say Done.").expect("a file");
    new_session(folder);
    let logs = folder.join("home/sessions");
    let first = logs.read_dir().expect("the store").flatten().next().expect("a log").path();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 1..sessions {
        let name = format!("{:08x}-{:027x}.log", rng.u32(..), rng.u128(..1 << 108));
        std::fs::copy(&first, logs.join(name)).expect("a copy");
    }
    // Or the catalog's first sync would wait for all of them.
    rustix::fs::sync();
}

fn new_session(folder: &Path) {
    rollbook(folder, &["run", "--script", "script", "--sandbox", "danger-full-access", "Say something."]);
}

fn rollbook(folder: &Path, arguments: &[&str]) -> Duration {
    timed(command_in(folder, ROLLBOOK).args(arguments), &[0]).0
}
