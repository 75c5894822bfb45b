//! Files that are too large for a private copy are read-only until a change is approved.

use std::path::PathBuf;

use rollbook_trace::event::Origin;

use super::{checked_out, noise};
use crate::support::{Place, steps};

const SANDBOXED: [&str; 3] = ["--sandbox", "workspace-write", "Go."];

/// `model.bin` and `data/` are too large, and so is only one part of `work/`.
fn place(approves: bool) -> Place {
    let place = Place::new();
    let hook =
        r#"echo '{"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}'"#;
    let hook = format!("[[hooks.PermissionRequest]]\nhooks = [{{ type = \"command\", command = {hook:?} }}]");
    let limits = "[snapshots]\nmax_private_bytes = 10000\nmax_private_files = 20\n";
    place.configure(&format!("{limits}{}", if approves { &hook } else { "" }));
    place.write(".gitignore", "data/\nwork/\n*.bin\n");
    place.write("model.bin", noise(0, 20_000));
    (0..30).for_each(|number| place.write(format!("data/{number}"), "row\n"));
    place.write("work/large", noise(0, 20_000));
    place.write("work/small", "small");
    place
}

/// What the model was told of each call.
fn results(place: &Place) -> Vec<String> {
    let trace = place.verified();
    let items = trace.records().iter().filter_map(|record| match &record.event {
        rollbook_trace::event::Event::ItemAdded { item, .. } if matches!(item.origin, Origin::Tool(_)) => Some(item),
        _ => None,
    });
    items.map(|item| trace.content(&item.json).text).collect()
}

fn writing_to(path: &str, command: &str) -> String {
    let arguments = serde_json::json!({
        "cmd": command, "sandbox_permissions": "with_additional_permissions",
        "additional_permissions": {"file_system": {"write": [path]}},
    });
    format!("call exec_command {arguments}")
}

#[test]
#[ignore = "needs a sandbox"]
fn a_command_cannot_change_them_and_the_model_is_told_how_to_ask() {
    let place = place(false);
    let calls =
        ["run rm model.bin", "run echo x > data/1", "run mv work moved", "run rm work/large", "run rm work/small"];
    place.play(&steps(&calls), &SANDBOXED).exits(0);
    let results = results(&place);
    for (result, path) in [(&results[0], "model.bin"), (&results[1], "data"), (&results[3], "work/large")] {
        let note = format!("{} is read-only until the user approves", place.project().join(path).display());
        assert!(result.contains(&note) && result.contains("with_additional_permissions"), "{result}");
        assert_eq!(result.matches("is read-only until").count(), 1, "{result}");
    }
    assert!(!results[4].contains("read-only"), "{}", results[4]);
    assert!(place.read("model.bin").is_some() && place.read("work/large").is_some());
    assert_eq!((place.read("data/1").as_deref(), place.read("work/small")), (Some("row\n"), None));
}

#[test]
#[ignore = "needs a sandbox"]
fn an_approval_opens_only_the_path_that_it_names() {
    let place = place(true);
    let calls = [writing_to("model.bin", "rm model.bin data/1"), writing_to("data", "rm -r data")];
    place.play(&steps(&[&calls[0], "run cp data/1 survived", &calls[1], "run ls"]), &SANDBOXED).exits(0);
    assert_eq!(place.read("survived").as_deref(), Some("row\n"));
    assert!(!place.project().join("model.bin").exists() && !place.project().join("data").exists());
}

#[test]
fn a_patch_gets_a_copy_of_a_small_file_and_needs_approval_for_a_large_one() {
    let delete = "patch *** Delete File: model.bin";
    for approves in [false, true] {
        let place = place(approves);
        let calls = ["patch *** Delete File: data/1", "patch *** Add File: data/new\n  +row", delete, delete];
        place.play(&steps(&calls), &SANDBOXED).exits(0);
        assert!(results(&place)[2].ends_with("send exactly the same patch again.\n"));
        assert_eq!((place.trace().session().approvals.len(), place.read("model.bin").is_none()), (1, approves));
        assert!(place.read("data/1").is_none() && place.read("data/new").is_some());
        assert_eq!(checked_out(&place, &["last", "--at", "call_1"])[&PathBuf::from("data/1")].1, b"row\n");
    }
}
