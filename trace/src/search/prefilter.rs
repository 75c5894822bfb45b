//! Ruling a session out by the bytes of its files, which is many times faster than reading it.
//!
//! A session is ruled out only if a word that every match needs is in none of its files:
//!
//! | A match could hide | It does not, because |
//! | --- | --- |
//! | behind `\n`, `\"`, `\\` or `\/`, or across two strings | a word has none of these characters, and no space |
//! | behind `\uXXXX`, at any depth of JSON in JSON | a file passes if it escapes a character of the word, or of such an escape |
//! | in another letter case | each place of a word has all the characters that the pattern takes there |
//! | in a compressed file, UTF-16 or a database | the content is searched, not the stored bytes |
//! | in a log, YAML, Base64 or a stream's pieces | only formats that store each text whole in JSON are ever ruled out |
//! | in a file that cannot be read | it passes, so that reading it reports the error |
//!
//! Words that a reader supplies where a file has none, such as a stand-in for a lost result, are not the session's own,
//! and do not make it pass. Nor does a word that has a colour code in its middle.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use regex::bytes::Regex;
use regex_syntax::hir::Hir;
use rollbook_sources::SourceFile;

use super::words::{self, Choice, MAX_WORD_CHARS, Word};

/// Each word that is found costs another pass over the files.
const MAX_WORDS: usize = 4;
/// It fits the processor's cache.
const BUFFER_BYTES: usize = 128 << 10;
/// How much of the previous read is searched again, for a word that lies across two.
const OVERLAP_BYTES: usize = MAX_WORD_CHARS * 4;
/// The characters of an escape, which JSON inside JSON may escape in turn.
const ESCAPE_CHARACTERS: &str = r"\u0123456789abcdefABCDEF";

#[derive(Default)]
pub(super) struct Prefilter(Vec<Needle>);

/// The two ways in which a file can have one of a choice of words. Two simple patterns are faster than one.
struct Needle {
    written_out: Regex,
    escaped: Regex,
}

impl Prefilter {
    pub(super) fn of(pattern: &Hir) -> Self {
        Self(words::required(pattern).iter().take(MAX_WORDS).filter_map(Needle::of).collect())
    }

    /// False only if the session that has these `files` cannot match.
    pub(super) fn passes(&self, files: &[Arc<SourceFile>]) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let Ok(files) = SourceFile::as_of_now(files) else { return true };
        let mut buffer = vec![0; BUFFER_BYTES];
        self.0.iter().all(|needle| {
            files
                .iter()
                .any(|file| file.content().and_then(|content| needle.is_in(content, &mut buffer)).unwrap_or(true))
        })
    }
}

impl Needle {
    fn of(choice: &Choice) -> Option<Self> {
        let word = |word: &Word| String::from_iter(word.iter().map(|place| format!("[{}]", String::from_iter(place))));
        let characters = choice.iter().flatten().flatten().copied().chain(ESCAPE_CHARACTERS.chars());
        let units: BTreeSet<_> = characters.map(|character| character.encode_utf16(&mut [0; 2])[0]).collect();
        let units: Vec<_> = units.into_iter().map(|unit| format!("{unit:04x}")).collect();
        Some(Self {
            written_out: Regex::new(&choice.iter().map(word).collect::<Vec<_>>().join("|")).ok()?,
            escaped: Regex::new(&format!(r"\\u(?i-u:{})", units.join("|"))).ok()?,
        })
    }

    fn is_in(&self, mut content: impl Read, buffer: &mut [u8]) -> io::Result<bool> {
        let escapes = memchr::memmem::Finder::new(br"\u");
        let mut kept = 0;
        loop {
            let filled = match content.read(&mut buffer[kept..]) {
                Ok(0) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                count => kept + count?,
            };
            let bytes = &buffer[..filled];
            let is_escape = |at: usize| bytes.get(at..at + r"\uXXXX".len()).is_some_and(|it| self.escaped.is_match(it));
            if self.written_out.is_match(bytes) || escapes.find_iter(bytes).any(is_escape) {
                return Ok(true);
            }
            kept = filled.min(OVERLAP_BYTES);
            buffer.copy_within(filled - kept..filled, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_found_wherever_a_read_ends() {
        let Prefilter(needles) = Prefilter::of(&regex_syntax::parse("(?i)größe").unwrap());
        for (written, is_found) in [("GRÖẞE", true), (r"gr\u00F6\u00dfe", true), (r"gr\u00e4sse", false)] {
            for padding in 0..400 {
                let content = format!("{}{written}.", " ".repeat(padding));
                assert_eq!(needles[0].is_in(content.as_bytes(), &mut [0; 200]).unwrap(), is_found, "{content}");
            }
        }
    }
}
