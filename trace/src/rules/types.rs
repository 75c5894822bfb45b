//! The types of the values in an expression.

use std::fmt::{self, Display, Formatter};

use super::kind::Kind;
use super::mentions::{Argument, ELEMENT};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Type {
    Bool,
    Number,
    Text,
    /// Text that is one of these words.
    Word(Vec<&'static str>),
    /// Text that has been put in lower case.
    Lowered,
    /// Text that names a tool.
    Tool,
    Null,
    Object(Kind),
    List(Box<Type>),
    /// Whatever a call's arguments, or its result, hold at this place.
    Argument(Argument),
    /// A value whose type is not known.
    Any,
}

impl Type {
    pub(super) fn list(kind: Kind) -> Self {
        Self::List(Self::Object(kind).into())
    }

    /// The type of a value that is computed from one of this type, and is no longer that word, name or argument.
    pub(super) fn derived(self) -> Self {
        match self {
            Self::Word(_) | Self::Lowered | Self::Tool => Self::Text,
            Self::Argument(_) => Self::Any,
            other => other,
        }
    }

    /// The type of the elements, if this is a list.
    pub(super) fn element(self) -> Self {
        match self {
            Self::List(element) => *element,
            Self::Argument(list) => Self::Argument(list.child(ELEMENT)),
            _ => Self::Any,
        }
    }

    fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Word(_) | Self::Lowered | Self::Tool)
    }

    pub(super) fn fits(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Any | Self::Argument(_), _) | (_, Self::Any | Self::Argument(_)) => true,
            _ if self.is_text() => other.is_text(),
            (Self::List(left), Self::List(right)) => left.fits(right),
            _ => self == other,
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("true or false"),
            Self::Number => f.write_str("a number"),
            Self::Text | Self::Word(_) | Self::Lowered | Self::Tool => f.write_str("text"),
            Self::Null => f.write_str("null"),
            Self::Object(kind @ (Kind::Approval | Kind::Inference)) => write!(f, "an {kind}"),
            Self::Object(kind) => write!(f, "a {kind}"),
            Self::List(_) => f.write_str("a list"),
            Self::Any | Self::Argument(_) => f.write_str("a JSON value"),
        }
    }
}
