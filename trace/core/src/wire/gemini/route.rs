//! The part of a request that is in its URL: the model, and how the response is to be delivered.

use std::fmt;

use crate::json::quote;

/// The collections whose members generate content. The last is for models that are deployed on Vertex AI.
const COLLECTIONS: [&str; 3] = ["models", "tunedModels", "endpoints"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Document,
    /// Server-sent events, which is how the SDKs stream.
    Events,
    /// One JSON array of the documents that would have been the events.
    Array,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    pub model: String,
    pub delivery: Delivery,
}

impl Route {
    /// Reads a path with its query. `None` unless it asks a model to generate content.
    pub fn parse(target: &str) -> Option<Self> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let (resource, method) = path.trim_end_matches('/').rsplit_once(':')?;
        // A gateway's name for a model may have slashes.
        let model = COLLECTIONS.iter().find_map(|name| Some(resource.split_once(&format!("/{name}/"))?.1))?;
        let delivery = match method {
            "generateContent" => Delivery::Document,
            "streamGenerateContent" if query.split('&').any(|pair| pair == "alt=sse") => Delivery::Events,
            "streamGenerateContent" => Delivery::Array,
            _ => return None,
        };
        Some(Self { model: model.into(), delivery })
    }

    /// `body` with the members `model` and `stream`, in which the other wires say what this route says.
    pub fn add_to(&self, body: &[u8]) -> Vec<u8> {
        let Some(members) = body.trim_ascii_start().strip_prefix(b"{") else { return body.to_vec() };
        let stream = match self.delivery {
            Delivery::Document => "false",
            Delivery::Events => "true",
            Delivery::Array => r#""array""#,
        };
        let comma = if members.trim_ascii_start().starts_with(b"}") { "" } else { "," };
        [format!(r#"{{"model":{},"stream":{stream}{comma}"#, quote(&self.model)).as_bytes(), members].concat()
    }
}

/// The path below the API's version, with no credential.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let method = match self.delivery {
            Delivery::Document => "generateContent",
            Delivery::Events => "streamGenerateContent?alt=sse",
            Delivery::Array => "streamGenerateContent",
        };
        write!(f, "/models/{}:{method}", self.model)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_keeps_the_model_and_the_delivery_and_nothing_else() {
        let cases = [
            ("/v1beta/models/m:generateContent?key=secret", Some("/models/m:generateContent")),
            (
                "/v1/models/a/b:7b:streamGenerateContent?key=k&alt=sse",
                Some("/models/a/b:7b:streamGenerateContent?alt=sse"),
            ),
            (
                "/v1/projects/p/publishers/google/models/m:streamGenerateContent",
                Some("/models/m:streamGenerateContent"),
            ),
            ("/v1beta/models/m:countTokens", None),
            ("/v1internal:generateContent", None),
        ];
        for (target, expected) in cases {
            let route = Route::parse(target);
            assert_eq!(route.as_ref().map(Route::to_string).as_deref(), expected, "{target}");
            assert_eq!(expected.and_then(Route::parse), route);
        }
    }
}
