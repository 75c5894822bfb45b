//! The questions of `request_user_input`.

use serde::{Deserialize, Serialize};

/// A question from the model to its user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// The id that the model gave the question.
    pub id: String,
    /// The question.
    pub question: String,
    #[serde(default)]
    options: Vec<Choice>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Choice {
    label: String,
    #[serde(default)]
    description: String,
}

impl Question {
    /// The answers that the model suggests, each with a description that may be empty.
    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|choice| (choice.label.as_str(), choice.description.as_str()))
    }
}
