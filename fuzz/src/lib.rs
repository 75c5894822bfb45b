//! What each fuzz target does with an input. `README.md` beside this folder says how to run them.
//!
//! Each function panics if a property fails, and returns whether the input was valid enough to reach the properties.
//! The `tests` crate includes this file too, so CI compiles it, lints it and runs the seeds without libFuzzer.
//! Parsers that are private to their crates are included from their source files.

mod frames;
mod http;
mod import;
mod json;
mod mutate;
mod patch;
mod project;
mod request;
mod script;
mod session;
mod settings;
mod stream;
mod text;
mod turn;

use std::borrow::Cow;

use rollbook_core::wire::Wire;

pub use self::mutate::mutate;

const WIRES: [Wire; 4] = [Wire::Responses, Wire::Chat, Wire::Messages, Wire::Gemini];

/// Runs `input` through the target of this name.
pub fn run(target: &str, input: &[u8]) -> bool {
    match target {
        "log" => frames::log(input),
        "bundle" => frames::bundle(input),
        "codex" | "codex_trace" | "claude" | "pi" | "atif" | "flat" => import::folder(input),
        "copilot" | "gemini" | "opencode" | "qwen" | "yaml" => import::folder(input),
        "dataset" | "inspect" | "mini_swe" | "otlp" | "vcr" => import::folder(input),
        "claude_stream" | "codex_stream" | "frameworks" | "saved" => import::folder(input),
        "responses" => stream::decode(Wire::Responses, input),
        "chat" => stream::decode(Wire::Chat, input),
        "messages" => stream::decode(Wire::Messages, input),
        "gemini_wire" => stream::decode(Wire::Gemini, input),
        "http" => http::request(input),
        "request" => request::chain(input),
        "patch" => patch::apply(input),
        "script" => script::parse(input),
        "json" => json::scan(input),
        "call" => turn::call(input),
        "hook" => turn::hook(input),
        "answer" => turn::answer(input),
        "rules" => settings::rules(input),
        "labels" => settings::labels(input),
        "tables" => settings::tables(input),
        "shell" => text::shell(input),
        "program" => text::program(input),
        "secret" => text::secret(input),
        "output" => text::output(input),
        "git_index" => project::index(input),
        "skill" => project::skill(input),
        _ => panic!("there is no target called {target}"),
    }
}

/// The whole of a target's binary, whose name picks the target.
#[macro_export]
macro_rules! fuzz_binary {
    () => {
        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            $crate::run(env!("CARGO_BIN_NAME"), input);
        });
        libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], len: usize, most: usize, seed: u32| {
            match $crate::mutate(&buffer[..len], seed).filter(|new| new.len() <= most.min(buffer.len())) {
                Some(new) => {
                    buffer[..new.len()].copy_from_slice(&new);
                    new.len()
                }
                None => libfuzzer_sys::fuzzer_mutate(buffer, len, most),
            }
        });
    };
}

/// Choices that depend only on the input, so that a finding repeats.
fn choices(input: &[u8]) -> fastrand::Rng {
    fastrand::Rng::with_seed(crc32fast::hash(input).into())
}

/// What stands before the line `=====`, and what follows it.
fn split(input: &[u8]) -> (&[u8], &[u8]) {
    const RULE: &[u8] = b"\n=====\n";
    memchr::memmem::find(input, RULE).map_or((input, &[]), |at| (&input[..at], &input[at + RULE.len()..]))
}

/// The same, as text.
fn halves(input: &[u8]) -> (Cow<'_, str>, Cow<'_, str>) {
    let (first, second) = split(input);
    (String::from_utf8_lossy(first), String::from_utf8_lossy(second))
}

#[track_caller]
fn assert_json(bytes: &[u8]) {
    let valid = std::str::from_utf8(bytes).is_ok_and(|it| serde_json::from_str::<serde::de::IgnoredAny>(it).is_ok());
    assert!(valid, "not JSON: {}", String::from_utf8_lossy(bytes));
}
