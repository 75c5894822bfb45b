//! What a power cut would leave, judged from the order of the real binary's system calls.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::noise;
use super::tracer::{Act, Step, trace};
use crate::support::{Place, steps};

/// No file gets its name before its content is synced, and in the end every content and every new name is.
#[track_caller]
pub(super) fn assert_durable(steps: &[Step]) {
    let mut contents = BTreeMap::new();
    let mut folders = BTreeSet::new();
    for Step { act, path, file } in steps {
        match act {
            Act::Write => _ = contents.insert(file, path),
            Act::Sync => {
                contents.remove(file);
                folders.remove(path.as_path());
            }
            Act::Name | Act::Create => {
                assert!(!contents.contains_key(file), "{path:?} gets its name before its content is synced");
                folders.extend(path.parent());
            }
            Act::Mark | Act::Remove => {}
        }
    }
    assert!(contents.is_empty(), "what was written to {:?} is never synced", contents.values());
    assert!(folders.is_empty(), "a new name in {folders:?} is never synced");
}

#[test]
fn a_run_a_resume_a_fork_and_an_import_sync_each_log_and_blob_and_its_name() {
    let place = Place::new();
    // The output is large enough to be a blob that sessions share.
    place.write("../large", noise(1, 300_000));
    place.write("../rollout.jsonl", super::rollout(1, 1).concat());
    place.write("../first.script", steps(&["run cat ../large"]));
    place.write("../later.script", "say Done.");
    let folders = ["sessions", "blobs"].map(|name| place.home().join(name));
    let is_stored = |path: &Path| folders.iter().any(|folder| path.starts_with(folder)) && !path.ends_with("lock");
    let commands = [
        "run --script ../first.script Go.",
        "run --script ../later.script resume --last Again.",
        "fork last --script ../later.script",
        "import ../rollout.jsonl",
    ];
    for command in commands {
        let arguments = Vec::from_iter(command.split(' '));
        let traced =
            trace(&mut place.command(&arguments), |path| is_stored(path) || path == place.home(), |_, _| false);
        assert!(traced.status.success(), "{command}: {}", traced.stderr);
        assert!(traced.steps.iter().any(|step| step.act == Act::Write), "{command} writes nothing");
        assert_durable(&traced.steps);
        assert!(!crate::support::files_below(&folders[1]).iter().all(|file| file.ends_with("lock")));
    }
}
