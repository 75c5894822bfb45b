//! The signatures and the encrypted content that a fake provider writes.
//!
//! A real provider's are opaque, so only that provider knows who wrote one and what came before it. A fake writes both
//! into the text, which lets the table refuse what a real provider would, with no memory of earlier requests.

use std::fmt;

use super::vendor::Vendor;

const START: &str = "scripted";
const BY: &str = " by ";
const AFTER: &str = " after ";

/// What a fake provider's signature says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seal {
    /// The provider that the fake was told to be.
    pub writer: Option<Vendor>,
    /// A hash of all that came before, if the signature is bound to that.
    pub prefix: Option<String>,
}

impl Seal {
    /// `None` for any text that a fake did not write.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix(START)?;
        let (rest, prefix) = rest.split_once(AFTER).map_or((rest, None), |(rest, hash)| (rest, Some(hash.to_owned())));
        let writer = Vendor::ALL.iter().copied().find(|vendor| rest.strip_prefix(BY) == Some(vendor.as_str()));
        (rest.is_empty() || writer.is_some()).then_some(Self { writer, prefix })
    }

    /// Whether `text` is the seal of another provider than `vendor`.
    pub(super) fn is_foreign(text: &str, vendor: Vendor) -> bool {
        Self::parse(text).and_then(|seal| seal.writer).is_some_and(|writer| writer != vendor)
    }
}

impl fmt::Display for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(START)?;
        self.writer.iter().try_for_each(|writer| write!(f, "{BY}{writer}"))?;
        self.prefix.iter().try_for_each(|prefix| write!(f, "{AFTER}{prefix}"))
    }
}
