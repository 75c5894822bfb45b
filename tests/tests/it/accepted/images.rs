//! Images are fitted before they are sent.

use std::io::Cursor;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{GenericImageView, ImageFormat, Rgb, RgbImage};
use regex::Regex;
use rollbook_core::build;
use rollbook_core::wire::Wire;
use rollbook_runtime::Outgoing;
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallResult, CallStatus, FailureKind, Outcome};
use rollbook_trace::{Payload, Rule, check};
use serde_json::json;

use super::{COMPLETED, WIRES, assert_old_is_refused, ending, plain, warnings};
use crate::support::{Place, Server, body};

const TOO_LARGE: &str = "http 413 request_too_large Request exceeds the maximum allowed number of bytes.";

/// A PNG's header for this width, and then `padding` groups of base64.
fn url(width: u32, padding: usize) -> String {
    let header = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &1_u32.to_be_bytes()].concat();
    format!("data:image/png;base64,{}{}", STANDARD.encode(header), "AAAA".repeat(padding))
}

/// The model thinks, and is shown these images. Returns the request that it was answering.
fn show(session: &mut Stepper, urls: impl IntoIterator<Item = String>) -> Outgoing {
    let request = session.reply("think Look.\ncall view_image {\"path\": \"a\"}");
    let images = urls.into_iter().map(Payload::new).collect();
    let call = session.running()[0];
    session.finish_call(call, build!(CallResult { images, ..CallResult::new(CallStatus::Succeeded, "") }));
    request
}

/// The bytes of each PNG or JPEG in a request.
fn images(body: &str) -> Vec<Vec<u8>> {
    let data = Regex::new(r"(?:iVBORw0KGg|/9j/)[A-Za-z0-9+/=]*").unwrap();
    data.find_iter(body).map(|found| STANDARD.decode(found.as_str()).unwrap()).collect()
}

fn widths(request: &Outgoing) -> Vec<u32> {
    images(&body(request)).iter().map(|png| u32::from_be_bytes(png[16..20].try_into().unwrap())).collect()
}

/// An image whose left half is red, and whose right half is blue.
fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let image = RgbImage::from_fn(width, height, |x, _| Rgb(if x < width / 2 { [255, 0, 0] } else { [0, 0, 255] }));
    let mut bytes = Vec::new();
    image.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}

#[track_caller]
fn assert_scaled(bytes: &[u8], height: u32) {
    let image = image::load_from_memory(bytes).unwrap();
    assert_eq!(image.dimensions(), (2000, height));
    assert!(image.get_pixel(100, 0)[0] > 200 && image.get_pixel(1900, 0)[2] > 200);
}

#[test]
fn a_large_image_is_scaled_and_a_screenshot_keeps_its_bytes() {
    let place = Place::new();
    let views = "call view_image {\"path\": \"wide.jpg\"}\ncall view_image {\"path\": \"screen.png\"}";
    let server = Server::new(&[views, "say Red and blue."]);
    place.configure(&server.config("messages"));
    let screenshot = picture(1920, 40, ImageFormat::Png);
    place.write("screen.png", &screenshot);
    place.write("wide.png", picture(9000, 9, ImageFormat::Png));
    place.write("wide.jpg", picture(4000, 16, ImageFormat::Jpeg));
    place.run(&["run", "-i", "wide.png", "Colours?"]).exits(0);
    let sent = images(&server.seen()[1].body);
    assert_scaled(&sent[0], 2);
    assert_scaled(&sent[1], 8);
    assert_eq!(sent[2], screenshot);
    place.verified();
}

#[test]
fn a_file_over_five_megabytes_is_encoded_again_and_a_bomb_is_refused() {
    let place = Place::new();
    let server = Server::new(&["say Fine."]);
    place.configure(&server.config("messages"));
    let small = picture(40, 4, ImageFormat::Png);
    place.write("padded.png", [&small[..], &vec![0; 4 << 20]].concat());
    place.run(&["run", "-i", "padded.png", "Colours?"]).exits(0);
    assert!(server.seen()[0].body.len() < 100_000);
    assert_eq!(image::load_from_memory(&images(&server.seen()[0].body)[0]).unwrap().dimensions(), (40, 4));

    let mut bomb = small;
    bomb[16..24].copy_from_slice(&[100_000_u32.to_be_bytes(); 2].concat());
    let checksum = crc32fast::hash(&bomb[12..29]);
    bomb[29..33].copy_from_slice(&checksum.to_be_bytes());
    place.write("bomb.png", bomb);
    place
        .run(&["run", "-i", "bomb.png", "Colours?"])
        .exits(2)
        .stderr_contains("must be scaled down, and cannot be read");
}

#[test]
fn a_fork_of_another_agents_session_scales_its_images_and_keeps_its_failures() {
    let place = Place::new();
    let server = Server::new(&["say Red and blue."]);
    place.configure(&server.config("messages"));
    let mut rollout = rollbook_tests::Rollout::new(1, "m", "Rules.", "PICTURE");
    rollout.step("Try it.", "make", 2, "no rule");
    let data = STANDARD.encode(picture(9000, 9, ImageFormat::Png));
    let image = json!({"type": "input_image", "image_url": format!("data:image/jpeg;base64,{data}")});
    let text = rollout.answer("It fails.");
    let prompt = Regex::new(r#"\{[^{}]*"input_text"[^{}]*\}"#).unwrap();
    let prompt = prompt.find_iter(&text).find(|part| part.as_str().contains("PICTURE")).unwrap().as_str();
    place.write("rollout.jsonl", text.replace(prompt, &format!("{prompt},{image}")));
    place.run(&["fork", "rollout.jsonl", "-C", ".", "Colours?"]).exits(0);
    assert_scaled(&images(&server.seen()[0].body)[0], 2);
    assert!(server.seen()[0].body.contains(r#""is_error":true"#));
    place.verified();
}

#[test]
fn an_image_that_was_logged_unfit_is_relabelled_or_replaced_by_a_note() {
    for (unfit, words, sent) in [
        (url(7, 0).replace("image/png", "image/jpeg"), "does not match the provided media type", vec![7, 8000]),
        (url(8001, 0), "max allowed size: 8000 pixels", vec![8000]),
        ("data:image/png;base64,PGh0bWw+".into(), "does not match the provided media type", vec![8000]),
    ] {
        let mut session = Stepper::start(&plain(Wire::Messages, "anthropic"), "Go.");
        show(&mut session, [unfit, url(8000, 0)]);
        assert_old_is_refused(&session, "anthropic", words);
        let request = session.reply("say Seen.");
        assert_eq!(body(&request).contains("an image is left out"), sent.len() == 1);
        assert_eq!((widths(&request), ending(&session)), (sent, COMPLETED));
    }
}

#[test]
fn the_oldest_images_make_room_and_the_thinking_after_them_goes_too() {
    for (first_width, most, words) in [(2001, 20, "many-image requests"), (2000, 100, "more than 100 images")] {
        let mut session = Stepper::start(&plain(Wire::Messages, "anthropic"), "Go.");
        show(&mut session, [url(first_width, 0)]);
        show(&mut session, (2..=most).map(|width| url(width, 0)));
        let full = show(&mut session, [url(most + 1, 0)]);
        assert_eq!(widths(&full).len(), most as usize, "nothing goes while all fit");
        assert_old_is_refused(&session, "anthropic", words);

        let request = show(&mut session, [url(most + 2, 0)]);
        assert_eq!(widths(&request), Vec::from_iter(if most == 20 { 2..=21 } else { 52..=101 }));
        assert_eq!(body(&request).matches("Look.").count(), 1, "the block before the first image is still valid");
        assert_eq!(body(&session.reply("say Seen.")).matches("Look.").count(), 2);
        assert_eq!((ending(&session), warnings(&session).len()), (COMPLETED, 1));
        assert!(check(&session.trace()).findings.iter().all(|finding| finding.rule != Rule::PrefixIsStable));
    }
}

#[test]
fn images_are_left_out_before_the_body_is_too_large() {
    let mut session = Stepper::start(&plain(Wire::Messages, "anthropic"), "Go.");
    show(&mut session, (1..=7).map(|width| url(width, 1_150_000)));
    assert_old_is_refused(&session, "anthropic", "request_too_large");
    let Some(rollbook_machine::Effect::Infer { request, .. }) = session.take_all().pop() else { panic!() };
    let has = |width| memchr::memmem::find(request.pieces.last().unwrap(), &url(width, 0).as_bytes()[22..]).is_some();
    assert_eq!(Vec::from_iter((1..=7).filter(|width| has(*width))), [3, 4, 5, 6, 7]);
    assert!(request.body().len() < 32_000_000);
}

#[test]
fn http_413_sheds_old_images_and_then_compacts() {
    for wire in WIRES {
        let mut session = Stepper::start(&plain(wire, "p"), "Go.");
        for width in 1..=4 {
            show(&mut session, [url(width, 0)]);
        }
        assert_eq!(widths(&session.reply(TOO_LARGE)), [1, 2, 3, 4]);
        assert_eq!(widths(&session.reply("say Seen.")), [3, 4]);
        assert_eq!(ending(&session), COMPLETED);

        session.say("More.");
        assert_eq!([(); 3].map(|()| widths(&session.reply(TOO_LARGE))), [vec![3, 4], vec![4], vec![]]);
        session.reply("say A summary.");
        assert!(body(&session.reply("say Done.")).contains("A summary."));
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn a_refused_image_fails_one_turn_and_not_the_next() {
    let mut session = Stepper::start(&plain(Wire::Responses, "openai"), "Go.");
    show(&mut session, [url(1, 0)]);
    show(&mut session, [url(2, 0)]);
    session.reply("fail image_parse_error You uploaded an unsupported image.");
    assert_eq!(ending(&session), (Outcome::Failed, Some(FailureKind::BadRequest)));
    session.say("Go on without it.");
    assert_eq!(widths(&session.reply("say Done.")), [1]);
    assert_eq!(ending(&session), COMPLETED);
}

#[test]
fn a_lower_limit_on_bytes_or_on_the_number_of_images_sheds_the_old_ones() {
    for refusal in [
        "Request payload size exceeds the limit: 20971520 bytes.",
        "Too many images in request: 4 > 3",
        "At most 3 image(s) may be provided in one request.",
    ] {
        let mut session = Stepper::start(&plain(Wire::Chat, "p"), "Go.");
        for width in 1..=4 {
            show(&mut session, [url(width, 0)]);
        }
        session.reply(&format!("http 400 {refusal}"));
        assert_eq!(widths(&session.reply("say Seen.")), [3, 4], "{refusal}");
        assert_eq!(ending(&session), COMPLETED);
    }
}

#[test]
fn an_error_about_a_name_with_the_word_image_costs_no_image() {
    for refusal in ["Invalid schema for function 'mcp__art__make_image'.", "The model `my-image-1` does not exist."] {
        let mut session = Stepper::start(&plain(Wire::Responses, "openai"), "Go.");
        show(&mut session, [url(1, 0)]);
        session.reply(&format!("http 400 {refusal}"));
        session.say("Again.");
        assert_eq!(widths(&session.reply("say Seen.")), [1], "{refusal}");
    }
}
