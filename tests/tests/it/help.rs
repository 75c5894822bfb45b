//! Help and shell completions.

use crate::support::Place;

#[test]
fn help_groups_the_commands_by_job_and_shows_examples() {
    let place = Place::new();
    let example = "rollbook why last src/total.py";
    place
        .run(&["--help"])
        .exits(0)
        .stdout_contains("\n\nReplay and compare:\n  replay ")
        .stdout_contains(example)
        .stdout_contains("--log-file");
    place
        .run(&["-h"])
        .exits(0)
        .stdout_contains("\n\nReplay and compare:\n  replay ")
        .neither_stream_contains(example)
        .neither_stream_contains("\x1b");
    place
        .run(&["help", "why"])
        .exits(0)
        .stdout_contains(&format!("\n\nExamples:\n  {example}\n"))
        .neither_stream_contains("rollbook show");
    place.run(&["run", "resume", "-h"]).exits(0).stdout_contains("Examples:\n  rollbook run resume --last");
}

#[test]
fn each_shell_gets_a_script_with_the_commands_and_their_options() {
    let place = Place::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        place.run(&["completions", shell]).exits(0).stdout_contains("mcp-server").stdout_contains("live-tools");
    }
    place.run(&["completions", "csh"]).exits(2).stderr_contains("possible values: bash");
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_options_and_values() {
    let place = Place::new();
    let script = r#"source <("$ROLLBOOK" completions bash)
        COMP_WORDS=(rollbook "$@"); COMP_CWORD=$#
        _rollbook rollbook "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"; echo "${COMPREPLY[*]}""#;
    let cases: [(&[&str], &str); 4] = [
        (&["vi"], "view"),
        (&["replay", "last", "--live"], "--live-tools"),
        (&["export", "last", "--format", "h"], "html"),
        (&["mcp-server", "--read"], "--read-only"),
    ];
    for (words, offered) in cases {
        let output = place.program("bash").args(["-c", script, "bash"]).args(words).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), offered, "{output:?}");
    }
}
