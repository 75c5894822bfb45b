//! Which release's decisions a thread runs under.
//!
//! Each start, resume and fork records a version, which holds until the next one. A change to a request or a decision
//! applies only from the version that brought it, so an old recording verifies as it was, and goes on as a new one.

use crate::{Error, Result};

/// The version that this build records.
pub const BEHAVIOUR: u32 = Behaviour::LATEST as u32;

/// A version of the machine's decisions. Code that changes one compares: `setup.behaviour >= Behaviour::V2`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Behaviour {
    /// The first release.
    V1 = 1,
    /// Credentials cannot be read, a forbid rule sees past options, and a final answer is held to its schema.
    #[default]
    V2 = 2,
}

impl Behaviour {
    const LATEST: Self = Self::V2;

    /// The version that a log records as `number`.
    pub(super) fn recorded(number: u32) -> Result<Self> {
        match number {
            0 | 1 => Ok(Self::V1),
            2 => Ok(Self::V2),
            found => Err(Error::NewerBehaviour { found }),
        }
    }
}
