//! Which release's decisions a thread runs under.
//!
//! Each start, resume and fork records a version, which holds until the next one. A change to a request or a decision
//! applies only from the version that introduced it. So an old recording still verifies, and resumes under the new
//! version.

use rollbook_core::wire::Revision;

/// The version that this build records.
pub const BEHAVIOUR: u32 = Behaviour::LATEST as u32;

/// A version of the machine's decisions. Code that changes one compares: `setup.behaviour >= Behaviour::V2`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Behaviour {
    /// The first release.
    V1 = 1,
    /// Credentials cannot be read, a forbid rule sees past options, and a final answer is held to its schema. A request
    /// has only what its provider accepts, and an overloaded provider is waited for.
    #[default]
    V2 = 2,
}

impl Behaviour {
    const LATEST: Self = Self::V2;

    /// How this version writes requests and reads answers.
    pub(crate) fn revision(self) -> Revision {
        match self {
            Self::V1 => Revision::V1,
            Self::V2 => Revision::V2,
        }
    }

    /// The version that a log records as `number`, or `None` if it belongs to a later release.
    pub(crate) fn from_number(number: u32) -> Option<Self> {
        match number {
            0 | 1 => Some(Self::V1),
            2 => Some(Self::V2),
            _ => None,
        }
    }
}
