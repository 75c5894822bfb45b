//! A final answer is held to the output schema.

use rollbook_tests::Stepper;
use rollbook_trace::event::Outcome;

use super::{failure, start};
use crate::support::{Place, Server, body};

const SCHEMA: &str = r#"{"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}"#;
const RUN: [&str; 6] = ["run", "--output-schema", "schema.json", "-o", "answer.json", "Count."];

fn with_schema() -> Stepper {
    start(|settings| settings.output_schema = Some(SCHEMA.into()))
}

fn outcomes(session: &Stepper) -> Vec<Outcome> {
    session.verified().session().root_turns().map(|turn| turn.outcome).collect()
}

#[test]
fn on_each_wire_an_answer_outside_the_schema_is_retried_once_and_then_fails_the_turn() {
    for wire in ["responses", "chat", "messages"] {
        let place = Place::new();
        let server = Server::new(&["say Three.", "say {}", r#"say {"count": "3"}"#, r#"say {"count": 3}"#]);
        place.configure(&server.config(wire));
        place.write("schema.json", SCHEMA);

        let failed = place.run(&RUN).exits(1).stderr_contains(r#"it lacks the property "count""#);
        assert_eq!((failed.stdout.as_str(), place.read("answer.json"), server.seen().len()), ("", None, 2), "{wire}");
        place.verified();

        assert_eq!(place.run(&RUN).exits(0).json()["count"], 3, "{wire}");
        assert_eq!(place.read("answer.json").as_deref(), Some(r#"{"count": 3}"#));
        assert!(server.seen()[3].body.contains("`/count` must be of type integer"), "{wire}");
        place.verified();
    }
}

#[test]
fn a_schema_that_cannot_be_used_is_refused_before_the_session_starts() {
    let place = Place::new();
    let server = Server::new(&[]);
    place.configure(&server.config("responses"));
    place.write("other.json", "{}");
    let cases = [
        (r#"{"type": "text"}"#.to_owned(), "is not a valid JSON Schema: at `#/type`"),
        (r#"{"pattern": "("}"#.to_owned(), "is not a valid JSON Schema"),
        (r##"{"$ref": "#/$defs/missing"}"##.to_owned(), "has a reference that cannot be followed"),
        (format!(r#"{{"$ref": "file://{}/other.json"}}"#, place.project().display()), "No file or URL is read"),
        (format!(r#"{{"$ref": "{}/other.json"}}"#, server.url()), "No file or URL is read"),
    ];
    for (schema, problem) in cases {
        place.write("schema.json", schema);
        place.run(&RUN).exits(2).stderr_contains(problem);
    }
    assert!(server.seen().is_empty() && !place.home().join("sessions").exists());
}

#[test]
fn only_the_last_message_of_a_turn_is_checked_and_each_turn_has_its_own_retry() {
    let mut session = with_schema();
    session.reply("say Counting.\nrun ls");
    session.finish(0, "");
    session.reply("think Nothing to say");
    let retry = session.reply("say Here it is.\nsay {\"count\": 1}");
    assert!(body(&retry).contains("does not fit the required JSON Schema: it is empty"));
    session.say("Again.");
    session.reply("say Two.");
    session.reply("say Two!");
    assert_eq!(outcomes(&session), [Outcome::Completed, Outcome::Failed]);
    assert!(failure(&session.verified()).1.ends_with("does not fit the output schema either: it is not JSON"));
}

#[test]
fn what_is_said_while_a_sub_agent_works_is_no_final_answer() {
    let place = Place::new();
    place.write("schema.json", SCHEMA);
    let server = Server::answering(|seen| {
        let reply = match seen.body.as_str() {
            body if body.contains("<sub_agent>") => "say Found three.",
            body if body.contains("Found three.") => r#"say {"count": 3}"#,
            body if body.contains("function_call_output") => "say Waiting.",
            _ => r#"call spawn_agent {"message": "Look."}"#,
        };
        reply.into()
    });
    place.configure(&format!("features.multi_agent = true\n{}", server.config("responses")));
    assert_eq!(place.run(&RUN).exits(0).json()["count"], 3);
    assert!(server.seen().iter().all(|seen| !seen.body.contains("<output_schema>")));
    place.verified();
}
