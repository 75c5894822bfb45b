//! One copy of a known secret in a text: its pieces, and whether they are there by chance.
//!
//! Output wraps a secret and puts things between its pieces: line ends, line numbers, colours, a table's borders. So a
//! copy is a chain of pieces that follow each other in the secret, with a short gap between them in the text.

use std::cmp::Reverse;
use std::ops::Range;

use super::weight::Weighted;

const MAX_GAP_BYTES: usize = 160;
/// A shorter piece is taken only after a gap that has no letter, and only if it stands alone.
const LONG_PIECE_BYTES: usize = 4;
/// A match of this many bits does not occur by chance: 8 random letters, or 12 hexadecimal digits.
const CERTAIN_BITS: u32 = 48;
/// Fewer bits are enough at the start or the end of a secret, where there are fewer ways to match by chance.
const CERTAIN_BITS_AT_AN_END: u32 = 36;
/// Still fewer are enough where the text itself begins or ends.
const CERTAIN_BITS_AT_AN_EDGE: u32 = 20;
/// For a secret that is made of words, a match of this length is certain if it has no space.
const CERTAIN_BYTES: usize = 28;
/// For such a secret, a match of this length is certain if it breaks off inside a word.
const CERTAIN_BYTES_IF_CUT: usize = 12;

/// A range of the text that equals the secret from `offset` on.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) offset: usize,
    pub(super) range: Range<usize>,
}

impl Piece {
    fn in_secret(&self) -> Range<usize> {
        self.offset..self.offset + self.range.len()
    }
}

/// What stands between two pieces.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gap {
    /// A line break, a colour or an escape, perhaps with a line number or a border.
    Break,
    /// Spaces, as in a dump.
    Space,
    /// Either of those with some words, such as the name of a file.
    Label,
}

pub(super) struct SecretCopy<'a> {
    secret: &'a Weighted,
    text: &'a [u8],
    /// In order, and at least one.
    pieces: Vec<Piece>,
    /// Whether a gap is of a kind that also stands between the words of ordinary text.
    is_loose: bool,
}

impl<'a> SecretCopy<'a> {
    /// The copy in which `text[at]` is the secret's byte at `offset`. There is none if that byte is part of a line
    /// number, which may match the secret's next digit by chance.
    pub(super) fn around(secret: &'a Weighted, offset: usize, text: &'a [u8], at: usize) -> Option<Self> {
        let before = common_end(&text[..at], &secret.bytes[..offset]);
        let after = common_start(&text[at..], &secret.bytes[offset..]);
        let seed = Piece { offset: offset - before, range: at - before..at + after };
        let is_number = seed.range.len() < LONG_PIECE_BYTES && text[seed.range.clone()].iter().all(u8::is_ascii_digit);
        if is_number && matches!(text.get(seed.range.end), Some(b' ' | b'\t' | b':')) {
            return None;
        }
        let mut copy = Self { secret, text, pieces: vec![seed], is_loose: false };
        while let Some((piece, gap)) = copy.piece_before(copy.last()) {
            copy.push(piece, gap);
        }
        copy.pieces.reverse();
        while let Some((piece, gap)) = copy.piece_after(copy.last()) {
            copy.push(piece, gap);
        }
        Some(copy)
    }

    fn push(&mut self, piece: Piece, gap: Gap) {
        self.pieces.push(piece);
        self.is_loose |= gap != Gap::Break;
    }

    fn last(&self) -> &Piece {
        &self.pieces[self.pieces.len() - 1]
    }

    /// The pieces that cannot be extended in either direction, so that a seed inside them would find nothing new.
    pub(super) fn maximal_pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().filter(|piece| {
            let before = common_end(&self.text[..piece.range.start], &self.secret.bytes[..piece.offset]);
            let after = common_start(&self.text[piece.range.end..], &self.secret.bytes[piece.in_secret().end..]);
            before + after == 0
        })
    }

    /// The text from its first byte to its last.
    pub(super) fn span(&self) -> Range<usize> {
        self.pieces[0].range.start..self.last().range.end
    }

    fn in_secret(&self) -> Range<usize> {
        self.pieces[0].offset..self.last().in_secret().end
    }

    fn piece_after(&self, piece: &Piece) -> Option<(Piece, Gap)> {
        // A secret's own line ends may have been rewritten, so they belong to the gap.
        let end = piece.range.start + self.text[piece.range.clone()].trim_ascii_end().len();
        let rest = self.secret.bytes[piece.in_secret().end..].trim_ascii_start();
        let nearby = &self.text[piece.range.end..self.text.len().min(piece.range.end + MAX_GAP_BYTES)];
        let candidates = memchr::memchr_iter(*rest.first()?, nearby).filter_map(|at| {
            let start = piece.range.end + at;
            let len = common_start(&self.text[start..], rest);
            let after = &self.text[start + len..];
            let stands_alone = len == rest.len() || after.first().is_none_or(|byte| is_blank(*byte));
            let gap = link(&self.text[end..start], len, stands_alone)?;
            // A line's number may be the same digit as the secret's last.
            let ends_line = matches!(after, [] | [b'\r' | b'\n', ..] | [b'\\', b'r' | b'n', ..]);
            let next = Piece { offset: self.secret.bytes.len() - rest.len(), range: start..start + len };
            Some(((len, ends_line, Reverse(start)), (next, gap)))
        });
        candidates.max_by_key(|(rank, _)| *rank).map(|(_, found)| found)
    }

    fn piece_before(&self, piece: &Piece) -> Option<(Piece, Gap)> {
        let start = piece.range.end - self.text[piece.range.clone()].trim_ascii_start().len();
        let rest = self.secret.bytes[..piece.offset].trim_ascii_end();
        let from = piece.range.start.saturating_sub(MAX_GAP_BYTES);
        let candidates = memchr::memchr_iter(*rest.last()?, &self.text[from..piece.range.start]).filter_map(|at| {
            let end = from + at + 1;
            let len = common_end(&self.text[..end], rest);
            let before = &self.text[..end - len];
            let follows_escape = matches!(before, [.., b'\\', b'n' | b'r' | b't']);
            let stands_alone = len == rest.len() || follows_escape || before.last().is_none_or(|byte| is_blank(*byte));
            let gap = link(&self.text[end..start], len, stands_alone)?;
            Some((Piece { offset: rest.len() - len, range: end - len..end }, gap))
        });
        candidates.max_by_key(|(piece, _)| piece.range.len())
    }

    fn bits(&self) -> u32 {
        self.secret.bits(self.in_secret())
    }

    /// Whether it is the secret or a part of it, and not text that happens to be alike.
    pub(super) fn is_certain(&self) -> bool {
        let part = self.in_secret();
        let len = self.secret.bytes.len();
        let bits = self.bits();
        // Each gap offered several places at which the next piece could have turned up.
        let gaps = self.pieces.array_windows().map(|[one, next]| (next.range.start - one.range.end).max(1).ilog2());
        let needed = if part.start == 0 || part.end == len { CERTAIN_BITS_AT_AN_END } else { CERTAIN_BITS };
        if bits >= needed + gaps.sum::<u32>() {
            return true;
        }
        let private = self.secret.private_bytes(part.clone());
        let is_most = part.len() >= 8 && bits * 4 >= self.secret.bits(0..len) * 3 && bits as usize > private;
        let is_long = private >= CERTAIN_BYTES && !self.secret.bytes[part.clone()].contains(&b' ');
        let is_cut = private >= CERTAIN_BYTES_IF_CUT && self.breaks_a_word();
        is_long || (!self.is_loose && (part.len() == len || is_most || is_cut))
    }

    /// Whether it starts or ends inside a word of the secret, where a word of the text starts or ends.
    fn breaks_a_word(&self) -> bool {
        let is_inside_word = |at: usize| {
            let pair = self.secret.bytes.get(at.wrapping_sub(1)..at + 1).unwrap_or(b" ");
            [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit].iter().any(|is| pair.iter().all(is))
        };
        let is_no_letter = |at: usize| !self.text.get(at).is_some_and(u8::is_ascii_alphanumeric);
        (is_inside_word(self.in_secret().start) && is_no_letter(self.span().start.wrapping_sub(1)))
            || (is_inside_word(self.in_secret().end) && is_no_letter(self.span().end))
    }

    /// Whether the text ends with the secret's start, or starts with its end.
    pub(super) fn is_cut_by_edge(&self) -> bool {
        let part = self.in_secret();
        let is_start = part.start == 0 && self.span().end == self.text.len();
        let is_end = part.end == self.secret.bytes.len() && self.span().start == 0;
        !self.is_loose && (is_start || is_end) && self.bits() >= CERTAIN_BITS_AT_AN_EDGE
    }

    /// Whether more of the text could bring more of the secret.
    pub(super) fn may_go_on(&self) -> bool {
        let rest = &self.text[self.span().end..];
        // A line that ends in an ordinary word must not be held back, nor must a stream's event, which ends in a
        // bracket.
        let is_wrapped = || {
            let looks_random = self.bits() >= CERTAIN_BITS_AT_AN_EDGE || self.span().len() > 8;
            let is_gap = rest.len() < MAX_GAP_BYTES && !rest.iter().any(|byte| b"\"]}".contains(byte));
            looks_random
                && is_gap
                && classify(&rest[..rest.len().saturating_sub(LONG_PIECE_BYTES)]) != Some(Gap::Label)
                && (is_blank(rest[0]) || !rest[0].is_ascii())
        };
        self.in_secret().end < self.secret.bytes.len() && (rest.is_empty() || is_wrapped())
    }

    /// The pieces, without any partial escape or character at their ends, so that masked JSON stays JSON.
    pub(super) fn maskable_pieces(&self) -> impl Iterator<Item = Piece> {
        self.pieces.iter().filter_map(|piece| {
            let Range { mut start, mut end } = piece.range;
            if piece.range.len() < self.secret.bytes.len() {
                let continues = |at: usize| self.text.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
                let is_syntax = |at: usize| matches!(self.text[at], b'"' | b'\\' | b'\r' | b'\n');
                start = end_of_escape(self.text, start);
                while start < end && (continues(start) || is_syntax(start)) {
                    start += 1;
                }
                while start < end && (continues(end) || is_syntax(end - 1)) {
                    end -= 1;
                }
            }
            (start < end).then(|| Piece { offset: piece.offset + start - piece.range.start, range: start..end })
        })
    }
}

fn common_start(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

fn common_end(one: &[u8], other: &[u8]) -> usize {
    one.iter().rev().zip(other.iter().rev()).take_while(|(one, other)| one == other).count()
}

fn is_blank(byte: u8) -> bool {
    byte <= b' ' || byte == b'\\'
}

/// The kind of `gap`, if a piece of `len` bytes may be joined to a copy across it.
fn link(gap: &[u8], len: usize, stands_alone: bool) -> Option<Gap> {
    if len >= LONG_PIECE_BYTES {
        return classify(gap);
    }
    stands_alone.then(|| classify(gap)).flatten().filter(|gap| *gap != Gap::Label)
}

fn classify(mut gap: &[u8]) -> Option<Gap> {
    let mut kind = None;
    let mut has_letters = false;
    while let Some(first) = gap.first() {
        let (found, len) = match gap {
            [0x1b, code @ ..] | [b'\\', b'u', b'0', b'0', b'1', b'b', code @ ..] => {
                let end = code.iter().position(u8::is_ascii_alphabetic).map_or(code.len(), |at| at + 1);
                (Some(Gap::Break), gap.len() - code.len() + end)
            }
            [b'\\', b'n' | b'r' | b't', ..] => (Some(Gap::Break), 2),
            [b'\\' | b'\r' | b'\n' | 0x08, ..] => (Some(Gap::Break), 1),
            [b' ' | b'\t' | 0, ..] => (kind.or(Some(Gap::Space)), 1),
            _ => (kind, 1),
        };
        has_letters |= first.is_ascii_alphabetic();
        kind = found;
        gap = &gap[len..];
    }
    kind.map(|kind| if has_letters { Gap::Label } else { kind })
}

/// If `at` is inside a JSON escape or a terminal's escape code, returns the end of that escape. Otherwise returns `at`.
fn end_of_escape(text: &[u8], at: usize) -> usize {
    let is_parameter = |byte: &&u8| byte.is_ascii_digit() || **byte == b';';
    let code = &text[..at - text[..at].iter().rev().take(16).take_while(is_parameter).count()];
    if code.ends_with(b"\x1b[") || code.ends_with(br"\u001b[") {
        return at + text[at..].iter().take_while(is_parameter).count() + 1;
    }
    let start = (at.saturating_sub(5)..at).rfind(|start| text[*start] == b'\\');
    let len = |start: usize| match text[start + 1] {
        b'u' => 6,
        b'n' | b'r' | b't' | b'b' | b'f' | b'/' => 2,
        _ => 0,
    };
    start.map_or(at, |start| at.max(start + len(start)))
}
