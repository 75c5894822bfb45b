//! Keeping credentials out of the log. A provider may echo a key in an error, and a command may print one.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use rollbook_trace::Payload;

use crate::machine::bytes;

/// A shorter value, such as `none` for a local server, is no secret, and masking it would damage ordinary text.
const LEAST_BYTES: usize = 8;

/// Values that are replaced by as many `*` wherever they turn up.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Vec<u8>>);

impl Secrets {
    /// Takes those of `values` that have at least 8 bytes.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut secrets =
            Self(values.into_iter().filter(|value| value.len() >= LEAST_BYTES).map(String::into_bytes).collect());
        // In a stream, a secret that is part of another is masked before the rest of that arrives. So what that
        // leaves of the longer one is looked for too.
        let mut remains = BTreeSet::new();
        for (whole, part) in secrets.0.iter().flat_map(|whole| secrets.0.iter().map(move |part| (whole, part))) {
            for end in memchr::memmem::find_iter(whole, part).map(|at| at + part.len()).filter(|end| *end < whole.len())
            {
                let mut left = whole.clone();
                secrets.mask(&mut left[..end]);
                remains.insert(left);
            }
        }
        secrets.0.extend(remains);
        secrets
    }

    pub(crate) fn appear_in(&self, value: &OsStr) -> bool {
        self.0.iter().any(|secret| memchr::memmem::find(value.as_encoded_bytes(), secret).is_some())
    }

    /// Masks them in place.
    pub fn mask(&self, bytes: &mut [u8]) {
        // All are found first: one that is part of another would otherwise hide the rest of that.
        let mut found = Vec::new();
        for secret in &self.0 {
            found.extend(memchr::memmem::find_iter(bytes, secret).map(|at| at..at + secret.len()));
        }
        found.into_iter().for_each(|range| bytes[range].fill(b'*'));
    }

    /// `text` with them masked.
    pub fn text(&self, text: String) -> String {
        let mut bytes = text.into_bytes();
        self.mask(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(super) fn payload(&self, payload: &mut Payload) {
        if self.0.iter().any(|secret| memchr::memmem::find(bytes(payload), secret).is_some()) {
            let mut masked = bytes(payload).to_vec();
            self.mask(&mut masked);
            *payload = Payload::new(masked);
        }
    }

    /// Masks more of a stream. An ending that could be the start of a secret waits in `held` for what follows.
    pub fn stream(&self, held: &mut Vec<u8>, more: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(held);
        bytes.extend_from_slice(more);
        self.mask(&mut bytes);
        let overlap = |secret: &Vec<u8>| (1..secret.len()).rev().find(|len| bytes.ends_with(&secret[..*len]));
        let waiting = self.0.iter().filter_map(overlap).max().unwrap_or(0);
        *held = bytes.split_off(bytes.len() - waiting);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::Secrets;

    #[test]
    fn a_secret_that_holds_another_is_masked_whole() {
        let secrets = Secrets::new(["account-7", "account-7:its-password"].map(String::from));
        assert_eq!(secrets.text("as account-7:its-password.".into()), format!("as {}.", "*".repeat(22)));
    }

    #[test]
    fn so_it_is_in_a_stream_that_is_cut_anywhere() {
        let long = "at account-7 or account-8 with its-password";
        let secrets = Secrets::new(["account-7", "account-8", long].map(String::from));
        let text = format!("<{long}>");
        for size in 1..text.len() {
            let mut held = Vec::new();
            let out: Vec<_> = text.as_bytes().chunks(size).flat_map(|chunk| secrets.stream(&mut held, chunk)).collect();
            assert_eq!(String::from_utf8(out).unwrap(), format!("<{}>", "*".repeat(long.len())), "chunks of {size}");
        }
    }
}
