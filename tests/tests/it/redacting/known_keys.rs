//! The provider's key reaches neither the log nor the model, however a command prints it.

use super::{holds_part_of, key};
use crate::support::{Place, Ran, unpacked};

#[test]
fn a_key_that_output_wraps_or_cuts_is_in_no_byte_of_the_log() {
    let place = Place::new();
    place.write("../token", format!("{}\n", key()));
    let commands = [
        "fold -w 7 ../token | nl",
        "fold -w 11 ../token | sed 's/$/\\r/'",
        "head -c 22 ../token",
        "tail -c 12 ../token",
        "cut -c 10-25 ../token",
        "head -c 20 ../token; sleep 0.1; tail -c +21 ../token",
        // The first half of a megabyte is kept, and it ends inside the key.
        "head -c 524268 /dev/zero | tr '\\0' .; cat ../token; head -c 900000 /dev/zero | tr '\\0' .",
    ];
    let script: String = commands.iter().map(|command| format!("run {command}\n---\n")).collect();
    let mut command = place.scripted(&format!("{script}say Done."), &["Go."]);
    Ran::from(command.env("OPENAI_API_KEY", key()).output().unwrap()).exits(0);
    place.run(&["export", "last", "--keep-secrets", "-o", "../exact.rollbook"]).exits(0);
    assert!(!holds_part_of(&unpacked(&place.root().join("exact.rollbook")), &key()));
    place.run(&["show", "last", "--full"]).exits(0).stdout_contains("*******");
    place.verified();
}

#[test]
fn a_key_that_a_hook_prints_is_in_no_byte_of_the_log() {
    let place = Place::new();
    place.write("../token", key());
    place.configure("[[hooks.UserPromptSubmit]]\ncommand = 'cat ../token; cat ../token >&2'\n");
    let mut command = place.scripted("say Done.", &["Go."]);
    Ran::from(command.env("OPENAI_API_KEY", key()).output().unwrap()).exits(0);
    place.run(&["export", "last", "--keep-secrets", "-o", "../exact.rollbook"]).exits(0);
    let bytes = unpacked(&place.root().join("exact.rollbook"));
    assert!(!holds_part_of(&bytes, &key()) && holds_part_of(&bytes, "*******"));
}
