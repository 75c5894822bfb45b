//! Sixteen processes at a time in one store.
//!
//! The writers add and remove the same large content over and over, so that a collector finds a blob unnamed just as
//! another process comes to name it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Acknowledged, checks_and_replays, rollout, step};
use crate::support::Place;

const ROUNDS: u64 = 3;

struct Crowd {
    place: Place,
    /// Sessions that nobody removes.
    lasting: Mutex<Vec<String>>,
    writers_are_done: AtomicBool,
}

impl Crowd {
    /// Runs sessions, and resumes and keeps the last. Gives what that one printed.
    fn run(&self, me: u64) -> Acknowledged {
        let place = &self.place;
        let mut heard = Acknowledged::default();
        let folder = format!("runner-{me}");
        place.write(format!("{folder}/notes"), "the same in every folder\n".repeat(1000));
        for round in 0..ROUNDS {
            let resumed = heard.session().map(str::to_owned);
            let resume = resumed.as_ref().map_or(Vec::new(), |id| vec!["resume", id]);
            let script = format!("{}---\nsay Done {round}.", step(&round.to_string(), &format!("seq {round} 46000")));
            heard
                .hear(&place.play(&script, &[&resume[..], &["-C", &folder, "--json", "Go."]].concat()).exits(0).stdout);
            let id = heard.kept(place).session().id.clone();
            if round == 0 && !me.is_multiple_of(3) {
                place.run(&["rm", &id]).exits(0);
                heard = Acknowledged::default();
            } else {
                self.lasting.lock().unwrap().push(id);
            }
        }
        heard
    }

    /// Imports a file as it grows, and once removes it. Gives its id and its content.
    fn import(&self, me: u64) -> (String, String) {
        let place = &self.place;
        let lines = rollout(me, ROUNDS);
        let name = format!("rollout-{me}.jsonl");
        let mut id = String::new();
        for round in 1..=ROUNDS {
            place.write(&name, lines[..lines.len() * round as usize / ROUNDS as usize].concat());
            let done = place.run(&["import", &name, "--json"]).exits(0).json()["sessions"][0].take();
            id = done["id"].as_str().unwrap().into();
            assert_eq!(done["result"], if round <= 2 { "added" } else { "extended" });
            if round == 1 {
                place.run(&["rm", &id]).exits(0);
            } else {
                self.lasting.lock().unwrap().push(id.clone());
            }
        }
        (id, lines.concat())
    }

    fn read(&self, rng: &mut fastrand::Rng) {
        let known = self.lasting.lock().unwrap().clone();
        let listed = self.place.run(&["list", "--all", "--json"]).exits(0);
        let sessions = listed.json()["sessions"].take();
        let sessions = sessions.as_array().unwrap();
        assert!(listed.stderr.is_empty() && sessions.iter().all(|it| it["error"].is_null()), "{listed:?}");
        assert!(known.iter().all(|id| sessions.iter().any(|it| it["id"] == **id)), "{known:?} in {listed:?}");
        if let Some(id) = rng.choice(&known) {
            let command = rng.choice(["check", "show", "stats", "replay"]).unwrap();
            self.place.run(&[command, id]).exits(0).neither_stream_contains("lacks the content");
        }
    }

    fn until_done(&self, mut work: impl FnMut()) {
        work();
        while !self.writers_are_done.load(Ordering::SeqCst) {
            work();
        }
    }
}

#[test]
fn sixteen_processes_run_import_read_and_collect_in_one_store() {
    let crowd = &Crowd { place: Place::new(), lasting: Mutex::default(), writers_are_done: false.into() };
    let place = &crowd.place;
    place.configure("tool_output_token_limit = 100");
    let (runs, imports) = std::thread::scope(|scope| {
        let runners: Vec<_> = (0..6).map(|me| scope.spawn(move || crowd.run(me))).collect();
        let importers: Vec<_> = (0..4).map(|me| scope.spawn(move || crowd.import(me))).collect();
        for mut rng in (0..4).map(fastrand::Rng::with_seed) {
            scope.spawn(move || crowd.until_done(|| crowd.read(&mut rng)));
        }
        for _ in 0..2 {
            scope.spawn(|| crowd.until_done(|| drop(place.run(&["gc"]).exits(0))));
        }
        // A writer that fails must not leave the others looping.
        let runs: Vec<_> = runners.into_iter().map(|it| it.join()).collect();
        let imports: Vec<_> = importers.into_iter().map(|it| it.join()).collect();
        crowd.writers_are_done.store(true, Ordering::SeqCst);
        (runs, imports)
    });
    place.run(&["gc"]).exits(0);
    for heard in runs.into_iter().map(Result::unwrap) {
        let id = heard.kept(place).session().id.clone();
        checks_and_replays(place, &id);
        // An export reads every blob, and checks it against its name.
        place.run(&["export", &id, "--with-files", "-o", "whole.rollbook"]).exits(0);
    }
    for (id, content) in imports.into_iter().map(Result::unwrap) {
        place.run(&["export", &id, "--format", "original", "-o", &format!("{id}.jsonl")]).exits(0);
        assert!(place.read(format!("{id}.jsonl")) == Some(content), "{id}");
    }
    assert_eq!(place.run(&["list", "--json"]).json()["sessions"].as_array().unwrap().len(), 10);
}
