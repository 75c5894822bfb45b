//! The macros that declare events and word enums, so that each has one spelling and a later release can add more.

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Deserializer};

/// Declares an enum of plain words, with one spelling for storage, JSON and display.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every one of them that this release has.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The word for it in logs and JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

/// Declares `Event`, and its exhaustive twin `Literal`, through which Rollbook's other crates build an event.
macro_rules! events {
    ($($(#[$doc:meta])* $kind:ident = $word:literal { $($(#[$meta:meta])* $field:ident: $type:ty),* $(,)? },)*) => {
        /// Something that happened in a session.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "a field is documented where its name and type leave a question")]
        #[non_exhaustive]
        pub enum Event {
            $($(#[$doc])* #[serde(rename = $word)] #[non_exhaustive] $kind { $($(#[$meta])* $field: $type,)* },)*
            /// An event with a kind or a word that this build does not know.
            #[serde(rename = "unknown", skip_deserializing)]
            #[non_exhaustive]
            Unknown { kind: String },
        }

        impl Event {
            /// The name under which it is stored.
            pub fn kind(&self) -> &str {
                match self {
                    $(Self::$kind { .. } => $word,)*
                    Self::Unknown { kind } => kind,
                }
            }
        }

        /// What `build!` makes an [`Event`] from.
        pub enum Literal {
            $($kind { $($field: $type,)* },)*
            Unknown { kind: String },
        }

        impl Literal {
            #[inline]
            pub fn into_event(self) -> Event {
                match self {
                    $(Self::$kind { $($field,)* } => Event::$kind { $($field,)* },)*
                    Self::Unknown { kind } => Event::Unknown { kind },
                }
            }
        }
    };
}
pub(crate) use events;

/// Writes a literal of a `#[non_exhaustive]` type, which Rust allows only in the crate that declares it.
///
/// An event must name all its fields, so adding a field is a compile error wherever the event is built. A struct is
/// built from another value of its type: `build!(Item { origin, ..item })`.
#[macro_export]
macro_rules! build {
    (Event::$kind:ident $fields:tt) => {
        $crate::event::Literal::$kind $fields.into_event()
    };
    ($($type:ident)::+ { $($field:ident $(: $value:expr)?,)+ ..$base:expr }) => {{
        // The values come first, as in a literal, so they may borrow from the base.
        let (($($field,)+), mut record): (_, $($type)::+) = (($($crate::build!(@value $field $($value)?),)+), $base);
        $(record.$field = $field;)+
        record
    }};
    (@value $field:ident) => {
        $field
    };
    (@value $field:ident $value:expr) => {
        $value
    };
}

/// Deserializes a word that only describes its event. A word from a later release gives `None`, so that the event is
/// not lost.
///
/// JSON may be written by hand, so there a word that is not known is a mistake.
pub(crate) fn known_word<'de, D: Deserializer<'de>, W: Deserialize<'de>>(from: D) -> Result<Option<W>, D::Error> {
    if from.is_human_readable() {
        return W::deserialize(from).map(Some);
    }
    String::deserialize(from).map(|word| parse(&word))
}

/// Like [`known_word`] for a list. Unknown words are dropped.
pub(crate) fn known_words<'de, D: Deserializer<'de>, W: Deserialize<'de>>(from: D) -> Result<Vec<W>, D::Error> {
    if from.is_human_readable() {
        return Vec::deserialize(from);
    }
    Ok(Vec::<String>::deserialize(from)?.iter().filter_map(|word| parse(word)).collect())
}

fn parse<'de, W: Deserialize<'de>>(word: &str) -> Option<W> {
    W::deserialize(StrDeserializer::<Error>::new(word)).ok()
}
