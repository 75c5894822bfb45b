//! `fork SESSION -- COMMAND`: a client is served the session up to a point, and goes on with its provider.

use serde_json::json;

use crate::forking::folder;
use crate::serving::commands::AGENT;
use crate::support::{Place, Ran, Server};

/// A place with the recording of a client that runs these two commands. Its project is as it was before.
pub(crate) fn recorded(commands: [&str; 2]) -> Place {
    let mut place = Place::new();
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    let replies = commands.map(|command| format!("run {command}"));
    let provider = Server::new(&[&replies[0], &replies[1], "say Done."]);
    place
        .run(&["record", "--upstream", &provider.url(), "-o", "../s.rollbook", "--", "sh", "-c", AGENT, "sh", "Go."])
        .exits(0);
    place.shell("rm -f ./*").exits(0);
    place
}

fn fork(place: &Place, provider: &Server, options: &[&str], prompt: &str) -> Ran {
    let client = ["--upstream", &provider.url(), "--", "sh", "-c", AGENT, "sh", prompt];
    place.run(&[&["fork", "../s.rollbook"], options, &client].concat())
}

#[test]
#[ignore = "needs user namespaces"]
fn a_client_pays_only_from_the_fork_point_and_works_in_a_copy() {
    let place = recorded(["echo one >> $(pwd -P)/tally", "echo two >> tally"]);
    let parent = place.trace().session().id.clone();
    let provider = Server::new(&["run echo other >> tally", "say Otherwise."]);
    let report =
        fork(&place, &provider, &["--at", "request:2", "--json", "-o", "../f.rollbook"], "Go.").exits(0).json();
    assert_eq!(json!([report["requests"], report["live"]["requests"], provider.seen().len()]), json!([1, 2, 2]));
    let child = place.trace();
    assert_eq!((child.session().forked_from.as_ref(), child.session().inferences.len()), (Some(&parent), 3));
    assert_eq!(report["files"], folder(&child).to_str().unwrap());
    assert_eq!([place.read(folder(&child).join("tally")), place.read("tally")], [Some("one\nother\n".into()), None]);

    place.run(&["check", "last"]).exits(0);
    let own = place.run(&["stats", "last", "--json"]).json();
    assert_eq!(json!([own["inferences"], own["tools"]]), json!([{"completed": 2}, {"exec_command": 1}]));
    let first = &place.run(&["diff", &parent, "last", "--json"]).exits(1).json()["first"];
    assert_eq!(json!([first["cause"], first["request"]]), json!(["model_output", 2]));
    place
        .run(&["replay", "../f.rollbook", "--", "sh", "-c", AGENT, "sh", "Go."])
        .exits(0)
        .stdout_contains("Otherwise.");
}

#[test]
fn every_live_request_has_the_other_model_and_the_other_result() {
    let place = recorded(["echo $((6 * 7))th", "true"]);
    let provider = Server::new(&["run true", "say Oh."]);
    let options = ["-C", ".", "--at", "call_1", "--result", "disk full", "--exit-code", "28", "--model", "better"];
    fork(&place, &provider, &options, "Go.").exits(0).stdout_contains("Oh.");
    let is_changed = |body: &str| {
        body.contains(r#""model":"better""#) && body.contains(r"code 28\nOutput:\ndisk full") && !body.contains("42th")
    };
    assert_eq!(Vec::from_iter(provider.seen().iter().map(|seen| is_changed(&seen.body))), [true, true]);
    assert_eq!(place.run(&["check", "last", "--json"]).exits(0).json()["rules"]["prefix-is-stable"], "held");
}

#[test]
fn a_client_that_departs_before_the_fork_point_reaches_no_provider() {
    let place = recorded(["true", "true"]);
    let provider = Server::new(&["say Loosely.", "http 400 No."]);
    let here = ["-C", ".", "--at", "request:3"];
    fork(&place, &provider, &here, "Stop.").exits(1).stderr_contains("user input").stderr_contains("there is no fork");
    assert_eq!((provider.seen().len(), place.trace().session().forked_from.as_ref()), (0, None));
    fork(&place, &provider, &[&here[..], &["--loose"]].concat(), "Stop.").exits(0).stdout_contains("Loosely.");
    fork(&place, &provider, &here, "Go.").exits(1).stderr_contains("did not come to its end");

    fork(&place, &provider, &["--at", "request:1", "--result", "x"], "Go.").exits(2).stderr_contains("only a call");
    fork(&place, &provider, &["--sandbox", "read-only"], "Go.").exits(2).stderr_contains("cannot be used with");
}
