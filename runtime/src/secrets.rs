//! Keeping credentials out of the log. A provider may echo a key in an error, and a command may print one.

use std::collections::BTreeSet;
use std::sync::Arc;

use rollbook_core::secret::{Known, Sighting};
use rollbook_machine::payload::bytes;
use rollbook_trace::Payload;

/// A shorter value, such as `none` for a local server, is no secret, and masking it would damage ordinary text.
const MIN_BYTES: usize = 8;

/// Values that are replaced by as many `*` wherever they turn up: whole, wrapped over lines, or cut.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Known>);

impl Secrets {
    /// Takes those of `values` that have at least 8 bytes.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self::default().and(values)
    }

    /// A copy that also has those of `values` that have at least 8 bytes.
    pub(crate) fn and(&self, values: impl IntoIterator<Item = String>) -> Self {
        let values: BTreeSet<_> = values.into_iter().filter(|value| value.len() >= MIN_BYTES).collect();
        let mut known = Known::clone(&self.0);
        values.iter().for_each(|value| known.add(value.as_bytes()));
        Self(known.into())
    }

    /// Whether one of them stands whole in `value`.
    pub(crate) fn appear_in(&self, value: &[u8]) -> bool {
        self.0.has_whole_secret(value)
    }

    /// Masks them in place.
    pub fn mask(&self, bytes: &mut [u8]) {
        let sightings = self.0.find(bytes);
        cover(bytes, &sightings);
    }

    /// `text` with them masked.
    pub fn text(&self, text: String) -> String {
        let mut bytes = text.into_bytes();
        self.mask(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn payload(&self, payload: &mut Payload) {
        let sightings = self.0.find_in_excerpt(bytes(payload));
        if !sightings.is_empty() {
            let mut masked = bytes(payload).to_vec();
            cover(&mut masked, &sightings);
            *payload = Payload::new(masked);
        }
    }

    /// Masks the output of one poll of a process. `ending` carries what may be the start of a secret from each poll
    /// to the next, so that the rest of it is recognised.
    pub(crate) fn poll(&self, ending: &mut Vec<u8>, output: &mut Payload) {
        let reported = ending.len();
        let mut joined = std::mem::take(ending);
        joined.extend_from_slice(bytes(output));
        let (_, settled) = self.0.find_in_stream(&joined);
        *ending = joined[settled..].to_vec();
        let sightings = self.0.find_in_excerpt(&joined);
        if !sightings.is_empty() {
            cover(&mut joined, &sightings);
            *output = Payload::new(joined.split_off(reported));
        }
    }

    /// Masks more of a stream. An ending that could be a part of a secret waits in `held` for what follows. When the
    /// stream ends, [`mask`](Self::mask) what is left there.
    pub fn stream(&self, held: &mut Vec<u8>, more: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(held);
        bytes.extend_from_slice(more);
        let (sightings, settled) = self.0.find_in_stream(&bytes);
        *held = bytes[settled..].to_vec();
        cover(&mut bytes, &sightings);
        bytes.truncate(settled);
        bytes
    }
}

fn cover(bytes: &mut [u8], sightings: &[Sighting]) {
    sightings.iter().for_each(|sighting| bytes[sighting.range.clone()].fill(b'*'));
}

#[cfg(test)]
mod tests {
    use super::*;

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

    const BODY: &str = "Zq7Wm2Kd9Jp4Hv8Rb5Yn3Gf6Lc1Us0XwQ8VkT2nB6yHe4RuA9sLx3CoP";

    /// A provider's key among 49 other secrets.
    fn many() -> (String, Secrets) {
        let key = format!("sk-proj-{BODY}");
        let others = (0..49_u8).map(|number| rollbook_trace::Digest::of(&[number]).to_string());
        (key.clone(), Secrets::new(others.chain([key])))
    }

    fn wrapped(text: &str, width: usize, line: impl Fn(usize, &str) -> String) -> String {
        (1..).zip(text.as_bytes().chunks(width)).map(|(at, part)| line(at, str::from_utf8(part).unwrap())).collect()
    }

    #[test]
    fn a_wrapped_secret_is_masked_and_what_stands_between_its_lines_is_not() {
        let (key, secrets) = many();
        type Layout = fn(usize, &str) -> String;
        let layouts: [(usize, Layout); 7] = [
            (1, |_, part| format!("{part}\n")),
            (1, |_, part| format!("{part}\r\n")),
            (1, |_, part| format!("{part}\\n")),
            (5, |at, part| format!("{at:6}\t{part}\n")),
            (5, |_, part| format!("{part} \r\x1b[K")),
            (5, |_, part| format!("\x1b[31m{part}\x1b[0m")),
            (5, |_, part| format!("│ {part}   │\n")),
        ];
        for (narrowest, line) in layouts {
            for width in narrowest..80 {
                let expected = wrapped(&format!("KEY={}", "*".repeat(key.len())), width, line);
                assert_eq!(secrets.text(wrapped(&format!("KEY={key}"), width, line)), expected);
            }
        }
        let labelled = |text: &str| wrapped(text, 16, |at, part| format!("config/.env:{at}:{part}\n"));
        assert_eq!(secrets.text(labelled(&key)), labelled(&"*".repeat(key.len())));
    }

    #[test]
    fn any_part_of_eight_random_bytes_is_masked() {
        let (_, secrets) = many();
        for start in 0..BODY.len() {
            for end in start + 8..=BODY.len() {
                assert_eq!(secrets.text(format!("<{}>", &BODY[start..end])), format!("<{}>", "*".repeat(end - start)));
            }
        }
        let twice = format!("{}\n{BODY}", &BODY[..20]);
        assert_eq!(secrets.text(twice), format!("{}\n{}", "*".repeat(20), "*".repeat(BODY.len())));
    }

    #[test]
    fn text_that_only_shares_a_stretch_with_a_secret_stays() {
        let secrets = Secrets::new([
            format!("sk-ant-api03-{BODY}"),
            format!("https://hooks.internal-7.example.com/services/incoming/{BODY}"),
            format!("eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.{BODY}"),
            format!("-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----"),
            "the-production-database-password".into(),
            "mysecretpassword".into(),
            "key-000000000000000000000000000000007".into(),
        ]);
        let text = "Keys start with sk-ant-api03-. POST https://hooks.internal-7.example.com/services/incoming/ with \
            eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.e30 to the-production-database, not my secret password. \
            -----BEGIN RSA PRIVATE KEY-----\n000000000000000000000000000000000000";
        assert_eq!(secrets.text(text.into()), text);
        assert_eq!(secrets.text("the-production-database-pas\n".into()), format!("{}\n", "*".repeat(27)));
    }

    #[test]
    fn a_wrapped_secret_is_masked_in_a_stream_and_no_event_waits() {
        let (key, secrets) = many();
        let numbered = |text: &str| wrapped(text, 21, |at, part| format!("{at:3} {part}\r\n")) + "The end.\n";
        for size in 1..40 {
            let mut held = Vec::new();
            let text = numbered(&key);
            let out: Vec<_> = text.as_bytes().chunks(size).flat_map(|chunk| secrets.stream(&mut held, chunk)).collect();
            assert_eq!(String::from_utf8(out).unwrap(), numbered(&"*".repeat(key.len())), "chunks of {size}");
        }
        let event = |text: &str| format!("data: {{\"delta\":\"{text}\"}}\n\n").into_bytes();
        assert_eq!(secrets.stream(&mut Vec::new(), &event(&BODY[..20])), event(&"*".repeat(20)));
    }

    #[test]
    fn a_secret_is_masked_across_two_polls() {
        let (key, secrets) = many();
        for cut in 1..key.len() {
            let mut ending = Vec::new();
            let [first, second] = [&key[..cut], &key[cut..]].map(|part| {
                let mut output = Payload::from(part);
                secrets.poll(&mut ending, &mut output);
                bytes(&output).iter().filter(|byte| **byte != b'*').count()
            });
            assert!(first <= "sk-proj-".len() + 3 && second == 0, "cut at {cut}");
        }
    }

    #[test]
    fn masked_json_stays_json() {
        let secrets = Secrets::new([format!("Abn{BODY}\"b\\{BODY}")]);
        for text in [format!("\n{BODY}"), format!("{BODY}\"b\\"), format!("\u{1b}n{BODY}\"")] {
            let masked = secrets.text(serde_json::json!(text).to_string());
            assert!(serde_json::from_str::<String>(&masked).is_ok() && !masked.contains("Kd9"), "{masked}");
        }
    }
}
