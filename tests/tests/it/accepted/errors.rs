//! Errors are told apart, and none of them ends a session for good.

use rollbook_core::wire::{Reply, ReplyEnd, Wire};
use rollbook_tests::Stepper;
use rollbook_trace::event::{FailureKind, Item, Origin, Outcome, Role, Usage};

use super::{COMPLETED, WIRES, ending, plain, respond, setup};
use crate::support::{Place, body};

#[test]
fn an_overloaded_provider_is_waited_out_for_minutes() {
    for (wire, overload) in [
        (Wire::Messages, "http 529 overloaded_error Overloaded"),
        (Wire::Messages, "fail overloaded_error Overloaded"),
        (Wire::Responses, "fail server_is_overloaded Please try again later."),
        (Wire::Chat, "http 503 Loading model\nheader retry-after 1"),
    ] {
        for (attempts, end) in [(15, COMPLETED), (16, (Outcome::Failed, Some(FailureKind::Server)))] {
            let mut session = Stepper::start(&plain(wire, "p"), "Go.");
            let mut waited_ms = 0;
            for _ in 0..15 {
                session.reply(overload);
                waited_ms += session.pause();
            }
            assert!((6 * 60_000..10 * 60_000).contains(&waited_ms), "{overload}: {waited_ms}");
            session.reply(if attempts == 15 { "say Done." } else { overload });
            assert_eq!(ending(&session), end);
        }
    }
}

#[test]
fn a_wait_is_shown_and_a_limit_on_retries_holds_for_an_overload_too() {
    let place = Place::new();
    let script = "http 529 Overloaded\nheader retry-after 1\n---\nhttp 529 Overloaded\n---\nsay Done.";
    place.play(script, &["Go."]).exits(0).stderr_contains("trying again in 1");
    place.play(script, &["--json", "-c", "request_max_retries=1", "Go."]).exits(1).stdout_contains("waiting 1 s");
}

#[test]
fn an_error_that_judges_the_request_is_not_repeated() {
    for (reply, is_repeated) in [
        ("fail image_too_large No.", false),
        ("fail empty_image_file No.", false),
        ("fail data_residency_mismatch No.", false),
        ("http 501 No.", false),
        ("http 500 image input is not supported", false),
        ("fail vector_store_timeout No.", true),
        ("fail failed_to_download_image No.", true),
        ("http 400 No.\nheader x-should-retry true", true),
    ] {
        let mut session = Stepper::start(&plain(Wire::Responses, "p"), "Go.");
        session.reply(reply);
        assert_eq!(!session.effects().is_empty(), is_repeated, "{reply}");
        session.verified();
    }
}

#[test]
fn a_whole_json_answer_is_taken_for_a_stream() {
    for wire in WIRES {
        let mut session = Stepper::start(&plain(wire, "p"), "Go.");
        let text = "word ".repeat(20_000);
        let items = [Item::message(Role::Assistant, Origin::Carried, &text, &[])];
        let document =
            wire.document("m", &Reply { id: "r", items: &items, end: ReplyEnd::Completed(Usage::new(7, 3)) });
        respond(&mut session, 200, format!("\n\n{document}\n"));
        session.say("More.");
        assert!(body(&session.reply("say Done.")).contains(&text), "{wire}");
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn a_summary_that_hits_the_output_limit_is_used_as_far_as_it_goes() {
    for wire in WIRES {
        let mut session = Stepper::start(&setup(wire, "p", |it| it.model_context_window = Some(10_000)), "Go.");
        session.reply("run cat big\nusage 9500 10");
        session.finish(0, "a big file");
        session.reply("say The parser is fixed, and\nlimit");
        let after = body(&session.reply("say Done.\nusage 9500 10"));
        assert!(
            after.contains("The parser is fixed, and") && after.contains("cut short") && !after.contains("big file")
        );

        // A model that spends its whole limit on thinking writes no summary at all.
        session.say("More.");
        session.reply("think Long.\nlimit");
        assert!(body(&session.reply("think Long.\nlimit")).contains("in a few sentences"));
        let after = body(&session.reply("say Done."));
        assert!(["Go.", "More.", "The parser is fixed"].iter().all(|kept| after.contains(kept)), "{after}");
        assert_eq!(ending(&session), COMPLETED);
    }
}
