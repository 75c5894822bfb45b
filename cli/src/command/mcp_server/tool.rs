//! A tool's description, from which come both its schema and the check of its arguments.

use rmcp::model::{JsonObject, ToolAnnotations};
use serde_json::{Value, json};

/// The most text in one answer, which is about 4,000 tokens.
pub(super) const PAGE_BYTES: usize = 16_000;

pub(super) struct Tool {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) only_reads: bool,
    pub(super) parameters: &'static [Parameter],
}

/// A name, a kind and a description.
pub(super) struct Parameter(pub(super) &'static str, pub(super) Kind, pub(super) &'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A string that must be given.
    Required,
    Text,
    Count,
    Switch,
}

impl Kind {
    fn json_type(self) -> &'static str {
        match self {
            Self::Required | Self::Text => "string",
            Self::Count => "integer",
            Self::Switch => "boolean",
        }
    }

    /// What `value` should have been, unless it fits.
    fn misfit(self, value: &Value) -> Option<&'static str> {
        let (fits, wanted) = match self {
            Self::Required | Self::Text => {
                (value.as_str().is_some_and(|it| !it.trim().is_empty()), "a string, not empty")
            }
            Self::Count => (value.is_u64(), "a whole number, 0 or more"),
            Self::Switch => (value.is_boolean(), "true or false"),
        };
        (!fits).then_some(wanted)
    }
}

impl Tool {
    fn required(&self) -> impl Iterator<Item = &'static str> {
        self.parameters.iter().filter(|parameter| parameter.1 == Kind::Required).map(|parameter| parameter.0)
    }

    pub(super) fn definition(&self) -> rmcp::model::Tool {
        let property = |Parameter(name, kind, about): &Parameter| {
            (name.to_string(), json!({"type": kind.json_type(), "description": about}))
        };
        let schema = [
            ("type", json!("object")),
            ("properties", Value::Object(self.parameters.iter().map(property).collect())),
            ("required", self.required().collect()),
            ("additionalProperties", json!(false)),
        ];
        let schema: JsonObject = schema.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let hints = ToolAnnotations::new().read_only(self.only_reads).open_world(!self.only_reads);
        rmcp::model::Tool::new(self.name, self.about, schema).with_annotations(hints)
    }

    /// The arguments that have a value, or what is wrong with them.
    pub(super) fn validate(&self, mut arguments: JsonObject) -> Result<JsonObject, String> {
        arguments.retain(|_, value| !value.is_null());
        for (name, value) in &arguments {
            let Some(Parameter(_, kind, _)) = self.parameters.iter().find(|parameter| parameter.0 == name) else {
                let known: Vec<_> = self.parameters.iter().map(|parameter| parameter.0).collect();
                return Err(format!("`{}` has no argument `{name:.100}`; it takes {}", self.name, known.join(", ")));
            };
            kind.misfit(value).map_or(Ok(()), |wanted| Err(format!("`{name}` must be {wanted}")))?;
        }
        match self.required().find(|name| !arguments.contains_key(*name)) {
            Some(name) => Err(format!("`{}` needs the argument `{name}`", self.name)),
            None => Ok(arguments),
        }
    }
}
