//! A large snapshot is taken beside the calls that cannot change a file.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;

use rollbook_core::log::Shared;
use rollbook_trace::event::Event;
use rollbook_trace::{Store, Trace};

use super::{checked_out, listing, noise};
use crate::support::{Place, steps, wait_until};

fn large_project() -> Place {
    let place = Place::new();
    (0..1_100).for_each(|number| place.write(format!("src/{number}"), noise(number, 1_000)));
    place.write("notes", "old\n");
    place
}

/// No large snapshot can be finished while this is held, as by a collector.
fn hold_up_snapshots(place: &Place) -> File {
    let lock = Shared::of_store(&place.home()).lock_file().unwrap();
    lock.lock().unwrap();
    lock
}

fn wait_for_log(place: &Place, what: &str, holds: impl Fn(&Trace) -> bool) {
    let store = Store::new(place.home());
    wait_until(what, || store.find("last").and_then(|source| source.read()).is_ok_and(|trace| holds(&trace)));
}

#[test]
#[ignore = "needs a sandbox, and Landlock"]
fn reading_goes_on_during_a_large_snapshot_and_nothing_changes_a_file_before_it() {
    let place = large_project();
    // `tac` is known to only read, and this one does not.
    let impostor = place.root().join("bin/tac");
    place.write(&impostor, "#!/bin/sh\necho changed >notes\n");
    std::fs::set_permissions(&impostor, Permissions::from_mode(0o755)).unwrap();
    let before = listing(&place.project());
    let lock = hold_up_snapshots(&place);
    let script = steps(&["run cat notes", "run tac notes", "run echo new >notes"]);
    let only_the_project = ["exclude_slash_tmp", "exclude_tmpdir_env_var"];
    let [tmp, tmpdir] = only_the_project.map(|setting| format!("sandbox_workspace_write.{setting}=true"));
    let mut command = place.scripted(&script, &["--sandbox", "workspace-write", "-c", &tmp, "-c", &tmpdir, "Go."]);
    let agent = command.env("PATH", format!("{}/bin:/usr/bin:/bin", place.root().display())).spawn().unwrap();

    wait_for_log(&place, "the third call is asked for", |trace| trace.session().calls.len() == 3);
    let trace = place.trace();
    let outputs: Vec<_> =
        trace.session().calls.values().flat_map(|it| &it.result).map(|it| trace.text(&it.output)).collect();
    assert!(outputs.len() == 2 && outputs[0] == "old\n" && outputs[1].contains("Permission denied"), "{outputs:?}");
    assert_eq!((trace.snapshots().count(), place.read("notes").as_deref()), (0, Some("old\n")));

    drop(lock);
    assert!(agent.wait_with_output().unwrap().status.success());
    place.verified();
    for event in ["request:1", "call_2", "call_3"] {
        assert!(checked_out(&place, &["last", "--at", event]) == before, "{event}");
    }
    assert!(checked_out(&place, &["last"]) == listing(&place.project()) && place.read("notes").unwrap() == "new\n");
}

#[test]
fn a_command_that_no_sandbox_holds_waits_for_a_large_snapshot() {
    let place = large_project();
    let lock = hold_up_snapshots(&place);
    let agent = place.scripted(&steps(&["run cat notes"]), &["Go."]).spawn().unwrap();
    wait_for_log(&place, "the call is asked for", |trace| trace.session().calls.len() == 1);
    drop(lock);
    assert!(agent.wait_with_output().unwrap().status.success());
    let trace = place.verified();
    let finished = trace.records().iter().find(|record| matches!(record.event, Event::CallFinished { .. })).unwrap();
    assert!(trace.snapshots().next().unwrap().0.seq < finished.seq);
}

#[test]
fn a_large_snapshot_is_logged_while_the_model_is_silent_and_outlasts_a_collector() {
    let place = large_project();
    let mut agent = place.scripted("stall", &["Go."]).spawn().unwrap();
    wait_for_log(&place, "the snapshot is logged", |trace| trace.snapshots().count() == 1);
    place.run(&["gc"]).exits(0);
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(checked_out(&place, &["last"]) == listing(&place.project()));
}
