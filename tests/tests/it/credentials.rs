//! What a sandboxed session can and cannot get of the user's credentials, under the default settings.

use rollbook_replay::FakeProvider;
use rollbook_runtime::{Agent, Settings};
use rollbook_trace::Store;

use crate::support::Place;

const TOKEN: &str = "made-up-token-4242-abcdef";
const PNG: &[u8] = b"\x89PNG IHDR IDAT IEND";

/// The default sandbox, and a hook that approves whatever is asked.
fn place(more: &str) -> Place {
    let mut place = Place::new();
    let approve = r#"echo '{\"hookSpecificOutput\":{\"hookEventName\":\"PermissionRequest\",\"decision\":{\"behavior\":\"allow\"}}}'"#;
    place.configure(&format!(
        "sandbox_mode = \"workspace-write\"\n{more}\n[[hooks.PermissionRequest]]\nhooks = [{{ type = \"command\", command = \"{approve}\" }}]\n"
    ));
    place.write(place.root().join(".ssh/id_ed25519"), "a made-up key\n");
    place.env.push(("DEPLOY_TOKEN".into(), TOKEN.into()));
    place
}

/// What each call gave the model.
fn outputs(place: &Place) -> Vec<String> {
    let trace = place.verified();
    trace.session().calls.values().map(|call| trace.text(&call.result.as_ref().unwrap().output)).collect()
}

fn escalated(command: &str) -> String {
    format!("call exec_command {}\n", serde_json::json!({"cmd": command, "sandbox_permissions": "require_escalated"}))
}

#[test]
#[ignore = "needs a sandbox"]
fn a_denied_read_says_how_to_ask_and_an_approved_command_gets_what_it_needs() {
    for mode in ["workspace-write", "read-only"] {
        let place = place("");
        let check = format!(
            "cat ~/.ssh/id_ed25519; test \"${{#DEPLOY_TOKEN}}\" = {} && echo \"has $DEPLOY_TOKEN\"",
            TOKEN.len()
        );
        place
            .play(&format!("run {check}\n---\n{}---\nsay Done.", escalated(&check)), &["-s", mode, "Go."])
            .exits(0)
            .neither_stream_contains(TOKEN);
        let [denied, approved] = &outputs(&place)[..] else { panic!("two calls") };
        assert!(
            denied.contains("require_escalated") && !denied.contains("made-up") && !denied.contains("has "),
            "{denied}"
        );
        assert_eq!(*approved, format!("a made-up key\nhas {}\n", "*".repeat(TOKEN.len())));
    }
}

#[test]
#[ignore = "needs a sandbox"]
fn settings_open_a_path_and_pass_a_variable_which_stays_masked() {
    let place = place("credentials = { readable_paths = [\"~/.ssh\"], pass_variables = [\"DEPLOY_TOKEN\"] }");
    place.play("run cat ~/.ssh/id_ed25519; echo $DEPLOY_TOKEN\n---\nsay Done.", &["Go."]).exits(0);
    assert_eq!(outputs(&place), [format!("a made-up key\n{}\n", "*".repeat(TOKEN.len()))]);
}

#[test]
#[ignore = "needs a sandbox"]
fn rollbook_s_own_settings_and_sessions_are_unreadable_and_its_skills_are_not() {
    let place = place("");
    place.write(place.home().join("skills/count/SKILL.md"), "---\ndescription: Counts.\n---\nCount twice.\n");
    let script = "run cd $ROLLBOOK_HOME; cat config.toml sessions/* 2>/dev/null | wc -c; tail -n1 skills/count/SKILL.md\n---\nsay Done.";
    place.play(script, &["Go."]).exits(0);
    assert_eq!(outputs(&place), ["0\nCount twice.\n"]);
}

#[test]
fn the_tools_inside_rollbook_read_no_credential_either() {
    let place = place("");
    place.write(place.root().join(".aws/shot.png"), PNG);
    place.write("shot.png", PNG);
    std::os::unix::fs::symlink(place.root().join(".aws/shot.png"), place.project().join("link.png")).unwrap();
    let view = |path: &str| format!("call view_image {{\"path\": \"{path}\"}}\n");
    let patch = "patch *** Update File: ../.ssh/id_ed25519\n  *** Move to: key\n  @@\n  +more\n";
    let script = [&view("../.aws/shot.png"), &view("link.png"), patch, &view("shot.png"), "---\nsay Done."].concat();
    place.play(&script, &["--add-dir", "..", "Go."]).exits(0);
    let refused: Vec<_> =
        outputs(&place).iter().map(|output| output.contains("since it may hold credentials")).collect();
    assert_eq!((refused, place.read("key")), (vec![true, true, true, false], None));
}

#[test]
fn instructions_that_link_to_a_key_are_not_sent_when_the_project_is_the_home() {
    let place = place("");
    std::os::unix::fs::symlink(".ssh/id_ed25519", place.root().join("AGENTS.md")).unwrap();
    place.play("say Done.", &["-C", "..", "Go."]).exits(0);
    place.run(&["context", "last", "--raw"]).exits(0).stdout_contains("Go.").neither_stream_contains("made-up key");
}

/// This program has no line for the sandbox's helper, and neither would any other.
#[tokio::test]
#[ignore = "needs a sandbox and git"]
async fn a_repository_that_a_command_creates_is_its_own_until_the_next_turn() {
    let place = Place::new();
    place.shell("git init -q vendor/old").exits(0);
    let hook = |clone: &str| format!("run echo true >{clone}/.git/hooks/$(date +%N)\n---\n");
    let script = [
        "run git init -q new\n---\n",
        &hook("new"),
        &hook("vendor/old"),
        "say Done.\n---\n",
        &hook("new"),
        "say Done.",
    ];
    let provider = FakeProvider::new(script.concat().parse().unwrap());
    let agent = Agent::new(Store::new(place.home()), provider, Settings::for_model("m")).cwd(place.project());
    let agent = agent.env([("PATH", std::env::var("PATH").unwrap()), ("HOME", place.root().display().to_string())]);
    let mut thread = agent.start_thread().await.unwrap();
    thread.run("Go.").await.unwrap();
    thread.run("Again.").await.unwrap();
    drop(thread);
    let trace = place.verified();
    let worked = trace.session().calls.values().map(|call| call.result.as_ref().unwrap().exit_code == Some(0));
    assert_eq!(worked.collect::<Vec<_>>(), [true, true, false, false]);
}
