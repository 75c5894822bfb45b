//! Answering a request for a count of tokens, which no session records.

use rollbook_trace::estimate_tokens;
use serde_json::json;

use crate::http::request::IncomingRequest;
use crate::http::serve::answer::{AfterBody, Answer};

/// The end of each route that counts tokens, with the member of its answer.
const TOKEN_COUNTS: [(&str, &str); 3] =
    [("/count_tokens", "input_tokens"), ("/input_tokens", "input_tokens"), (":countTokens", "totalTokens")];

/// An estimate, if `arrival` asks how many tokens a request has.
pub(super) fn answer(arrival: &IncomingRequest) -> Option<Answer> {
    let (_, member) = TOKEN_COUNTS.iter().find(|(end, _)| arrival.uri.path().ends_with(end))?;
    let body = json!({*member: estimate_tokens(arrival.body.len() as u64)});
    Some(Answer::new(200, body.to_string(), AfterBody::Close))
}
