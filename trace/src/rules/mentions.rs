//! The tools and arguments that a condition names. They are noted when it is loaded, and checked on each session.

use regex::{Regex, RegexBuilder};

/// The step in an argument's path that stands for any element of a list.
pub(super) const ELEMENT: &str = "[]";
/// The first step of a path into a call's result, which is checked as its arguments are.
pub(super) const RESULT: &str = "<result>";

#[derive(Default)]
pub(super) struct Mentions {
    pub(super) tools: Vec<ToolTest>,
    /// The names of which the rule's `call` must have one for the condition to be true. Empty if any tool will do.
    pub(super) only_tools: Vec<String>,
    /// Each argument that it reads or tests for, at every depth.
    pub(super) arguments: Vec<Argument>,
    /// Each argument that it compares, with what the other side is.
    pub(super) comparisons: Vec<(Argument, Scalar)>,
}

/// A place in a call's arguments, or in its result.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Argument {
    pub(super) path: Vec<String>,
    /// Whether the call is the rule's own `call`, and not one that was reached through a list or an owner.
    pub(super) is_of_subject: bool,
}

impl Argument {
    pub(super) fn is_in_result(&self) -> bool {
        self.path.first().is_some_and(|step| step == RESULT)
    }

    pub(super) fn child(&self, step: &str) -> Self {
        Self { path: [&self.path[..], &[step.to_owned()]].concat(), ..*self }
    }
}

/// The type of a plain value. Values of different types are never equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scalar {
    Bool,
    Number,
    Text,
    /// Text that spells a number.
    Digits,
}

impl Scalar {
    pub(super) fn of_text(text: &str) -> Self {
        if text.trim().parse::<f64>().is_ok_and(f64::is_finite) { Self::Digits } else { Self::Text }
    }

    /// Its type in CEL.
    pub(super) fn base(self) -> Self {
        if self == Self::Digits { Self::Text } else { self }
    }

    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Bool => "true or false",
            Self::Number => "a number",
            Self::Text | Self::Digits => "text",
        }
    }
}

/// A test of a tool's name against a literal.
pub(super) struct ToolTest {
    pub(super) literal: String,
    /// `None` if the name must equal the literal.
    pattern: Option<Pattern>,
}

struct Pattern {
    function: String,
    exact: Regex,
    in_any_case: Regex,
}

impl ToolTest {
    pub(super) fn equals(literal: &str) -> Self {
        Self { literal: literal.to_owned(), pattern: None }
    }

    /// The test that the text function `function` makes with `literal`.
    pub(super) fn by_function(function: &str, literal: &str) -> Option<Self> {
        let pattern = match function {
            "matches" => literal.to_owned(),
            "startsWith" => format!("^{}", regex::escape(literal)),
            "endsWith" => format!("{}$", regex::escape(literal)),
            _ => regex::escape(literal),
        };
        let exact = Regex::new(&pattern).ok()?;
        let in_any_case = RegexBuilder::new(&pattern).case_insensitive(true).build().ok()?;
        Some(Self {
            literal: literal.to_owned(),
            pattern: Some(Pattern { function: function.to_owned(), exact, in_any_case }),
        })
    }

    /// Whether its pattern would accept `name` if it had `right` in the place of the word `wrong`.
    pub(super) fn accepts_if_corrected(&self, wrong: &str, right: &str, name: &str) -> bool {
        let corrected = |pattern: &Pattern| Self::by_function(&pattern.function, &self.literal.replace(wrong, right));
        self.pattern.as_ref().and_then(corrected).is_some_and(|test| test.accepts(name))
    }

    pub(super) fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub(super) fn accepts(&self, name: &str) -> bool {
        self.pattern.as_ref().map_or(self.literal == name, |pattern| pattern.exact.is_match(name))
    }

    pub(super) fn accepts_in_any_case(&self, name: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.in_any_case.is_match(name))
    }
}
