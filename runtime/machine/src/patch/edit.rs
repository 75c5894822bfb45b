//! Finds each chunk's place in a file and makes the new content. No I/O.
//!
//! Chunks are sought in order, each after the one before and after its anchors. A chunk that fits in two places is
//! refused, not guessed at. Whatever the patch does not remove keeps its bytes, in any encoding.

use super::excerpt;
use super::parse::{Chunk, Line};

const BOM: &[u8] = b"\xef\xbb\xbf";

/// How far a line of the patch may differ from a line of the file, the strictest level first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fuzz {
    Exact,
    TrailingSpace,
    OuterSpace,
    Punctuation,
    /// Only for anchors: `def parse` finds `def parse(text):`.
    Part,
}

const LINE_FUZZ: [Fuzz; 4] = [Fuzz::Exact, Fuzz::TrailingSpace, Fuzz::OuterSpace, Fuzz::Punctuation];

impl Fuzz {
    fn matches(self, found: &[u8], wanted: &str) -> bool {
        match self {
            Self::Exact => found == wanted.as_bytes(),
            Self::TrailingSpace => found.trim_ascii_end() == wanted.as_bytes().trim_ascii_end(),
            Self::OuterSpace => found.trim_ascii() == wanted.as_bytes().trim_ascii(),
            Self::Punctuation => {
                let wanted = wanted.trim_start_matches('\u{feff}').trim().chars();
                String::from_utf8_lossy(found).trim().chars().map(ascii_punctuation).eq(wanted.map(ascii_punctuation))
            }
            Self::Part => memchr::memmem::find(found, wanted.trim_matches([' ', '\t', '@']).as_bytes()).is_some(),
        }
    }
}

fn ascii_punctuation(character: char) -> char {
    match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        _ if character.is_whitespace() => ' ',
        _ => character,
    }
}

#[derive(Clone, Copy)]
struct FileLine<'a> {
    text: &'a [u8],
    /// The line terminator, which is empty on a last line that has none.
    ending: &'a [u8],
}

/// Where a chunk goes, in line indexes.
struct Placement<'a> {
    /// The line of the chunk's first anchor, or `start` if it has none.
    first_line: usize,
    start: usize,
    end: usize,
    /// The most fuzz that its anchors and its lines needed.
    fuzz: (Fuzz, Fuzz),
    lines: &'a [Line<'a>],
}

/// `content` with the chunks applied. An error is a message for the model.
pub fn apply(content: &[u8], chunks: &[Chunk<'_>]) -> Result<Vec<u8>, String> {
    let (bom, text) = content.split_at(if content.starts_with(BOM) { BOM.len() } else { 0 });
    let file: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').map(split_ending).collect();

    let mut edited = Vec::with_capacity(file.len());
    let mut next = 0;
    for place in places(&file, chunks)? {
        edited.extend_from_slice(&file[next..place.start]);
        next = place.start;
        for line in place.lines {
            match line {
                Line::Kept(_) => edited.push(file[next]),
                Line::Removed(_) => {}
                Line::Added(text) => edited.push(FileLine { text: text.as_bytes(), ending: ending_near(&file, next) }),
            }
            next += usize::from(!matches!(line, Line::Added(_)));
        }
    }
    edited.extend_from_slice(&file[next..]);

    let lacks_final_newline = file.last().is_some_and(|line| line.ending.is_empty());
    let mut result = bom.to_vec();
    for (index, line) in edited.iter().enumerate() {
        result.extend_from_slice(line.text);
        if !(lacks_final_newline && index + 1 == edited.len()) {
            result.extend_from_slice(if line.ending.is_empty() { ending_near(&file, file.len()) } else { line.ending });
        }
    }
    Ok(result)
}

fn split_ending(line: &[u8]) -> FileLine<'_> {
    let text = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line);
    FileLine { text, ending: &line[text.len()..] }
}

/// The ending for a line put in before `index`: that of the line that it replaces or follows.
fn ending_near<'a>(file: &[FileLine<'a>], index: usize) -> &'a [u8] {
    let mut near = file[..index].iter().rev().chain(file.get(index)).map(|line| line.ending);
    near.find(|ending| !ending.is_empty()).unwrap_or(b"\n")
}

/// The place of every chunk, in the file's order.
fn places<'a>(file: &[FileLine<'_>], chunks: &'a [Chunk<'a>]) -> Result<Vec<Placement<'a>>, String> {
    let name = |index: usize| if chunks.len() == 1 { "the chunk".into() } else { format!("chunk {}", index + 1) };
    let mut placed: Vec<(usize, Placement<'a>)> = Vec::new();
    let mut appended = Vec::new();
    for (index, chunk) in chunks.iter().enumerate() {
        let from = placed.last().map_or(0, |(_, place)| place.end);
        let place = find(file, chunk, from).ok_or_else(|| explain(file, chunk, from, &name(index)))?;
        // A chunk that only appends does not limit where the next chunk can be.
        if place.first_line == file.len() { appended.push(place) } else { placed.push((index, place)) }
    }

    for (at, (index, place)) in placed.iter().enumerate() {
        let chunk = &chunks[*index];
        if chunk.lines.iter().all(|line| matches!(line, Line::Kept(_))) || place.is_at(chunk.line_number) {
            continue;
        }
        // A second place counts only if the chunks that follow would leave room for it.
        let limit = placed.get(at + 1).map_or(file.len(), |(_, next)| next.first_line);
        let other = find(file, chunk, place.start.max(place.first_line + 1));
        let is_second_match = |other: &Placement<'_>| {
            other.start != place.start && other.end <= limit && other.fuzz <= place.fuzz && other.lines == place.lines
        };
        if let Some(other) = other.filter(is_second_match) {
            return Err(format!(
                "{} fits both at line {} and at line {}. Add more unchanged lines around it, or name the enclosing \
                 function or class after `@@`.",
                name(*index),
                place.start + 1,
                other.start + 1
            ));
        }
    }
    Ok(placed.into_iter().map(|(_, place)| place).chain(appended).collect())
}

impl Placement<'_> {
    fn is_at(&self, line_number: Option<usize>) -> bool {
        line_number == Some(if self.start == self.end { self.start } else { self.start + 1 })
    }
}

/// The best place for `chunk` at or after line `from`.
fn find<'a>(file: &[FileLine<'_>], chunk: &'a Chunk<'a>, from: usize) -> Option<Placement<'a>> {
    let (anchors, anchor_fuzz) = find_anchors(file, chunk, from).ok()?;
    let mut lines = &chunk.lines[..];
    loop {
        let old = old_lines(lines);
        let found = if old.is_empty() {
            let start = match (anchors.last(), chunk.line_number) {
                _ if chunk.at_end => file.len(),
                (Some(anchor), _) => anchor + 1,
                (None, Some(line_number)) => line_number.min(file.len()),
                (None, None) => file.len(),
            };
            (start >= from).then_some((start, Fuzz::Exact))
        } else {
            // The search starts at the anchor itself, since a chunk often repeats the anchor as its first line.
            find_lines(file, &old, anchors.last().copied().unwrap_or(from), chunk)
        };
        if let Some((start, fuzz)) = found {
            let first_line = anchors.first().copied().unwrap_or(start);
            return Some(Placement { first_line, start, end: start + old.len(), fuzz: (anchor_fuzz, fuzz), lines });
        }
        // An empty line at the end may only set the chunk off from what follows.
        lines = lines.strip_suffix(&[Line::Kept("")])?;
    }
}

/// The line of each anchor, or the anchor that is missing.
fn find_anchors<'a>(file: &[FileLine<'_>], chunk: &Chunk<'a>, from: usize) -> Result<(Vec<usize>, Fuzz), &'a str> {
    let mut found = Vec::new();
    let mut loosest = Fuzz::Exact;
    for &anchor in &chunk.anchors {
        let from = found.last().map_or(from, |line| line + 1);
        let seek = |fuzz: Fuzz| Some(((from..file.len()).find(|at| fuzz.matches(file[*at].text, anchor))?, fuzz));
        let (line, fuzz) = LINE_FUZZ.into_iter().chain([Fuzz::Part]).find_map(seek).ok_or(anchor)?;
        found.push(line);
        loosest = loosest.max(fuzz);
    }
    Ok((found, loosest))
}

fn find_lines(file: &[FileLine<'_>], old: &[&str], from: usize, chunk: &Chunk<'_>) -> Option<(usize, Fuzz)> {
    let last = file.len().checked_sub(old.len())?;
    let starts = if chunk.at_end { from.max(last) } else { from }..=last;
    let hinted = chunk.line_number.and_then(|number| number.checked_sub(1)).filter(|start| starts.contains(start));
    LINE_FUZZ.into_iter().find_map(|fuzz| {
        let fits = |start: &usize| file[*start..].iter().zip(old).all(|(line, wanted)| fuzz.matches(line.text, wanted));
        Some((hinted.into_iter().chain(starts.clone()).find(fits)?, fuzz))
    })
}

fn old_lines<'a>(lines: &[Line<'a>]) -> Vec<&'a str> {
    let old = lines.iter().filter_map(|line| match line {
        Line::Kept(text) | Line::Removed(text) => Some(*text),
        Line::Added(_) => None,
    });
    old.collect()
}

/// Why `chunk` has no place, and what comes closest.
fn explain(file: &[FileLine<'_>], chunk: &Chunk<'_>, from: usize, name: &str) -> String {
    if let Some(place) = find(file, chunk, 0) {
        return format!(
            "{name} starts at line {}, before the end of the previous chunk (line {from}). Put chunks in the file's \
             order, without overlap, and do not repeat an `@@` line that is already passed.",
            place.first_line + 1
        );
    }
    if let Err(anchor) = find_anchors(file, chunk, 0) {
        return format!("the file does not have the line that {name} names after `@@`: {}", excerpt(anchor));
    }
    let old = old_lines(&chunk.lines);
    let agree = |(line, wanted): &(&FileLine<'_>, &&str)| Fuzz::OuterSpace.matches(line.text, wanted);
    let pairs = |start: usize| file[start..].iter().zip(&old);
    let score = |start: &usize| pairs(*start).filter(|pair| !pair.1.trim().is_empty() && agree(pair)).count();
    let Some(start) = (0..file.len()).rev().max_by_key(score).filter(|start| score(start) > 0) else {
        let first = old.iter().find(|line| !line.trim().is_empty()).unwrap_or(&"");
        return format!("the lines of {name} are not in the file. Read it again. The first is: {}", excerpt(first));
    };
    let agreeing = pairs(start).take_while(agree).count();
    match (old.get(agreeing), file.get(start + agreeing)) {
        (Some(wanted), Some(found)) => format!(
            "{name} does not match. The closest place starts at line {}, and differs at line {}:\n  patch: {}\n  \
             file:  {}",
            start + 1,
            start + agreeing + 1,
            excerpt(wanted),
            excerpt(&String::from_utf8_lossy(found.text))
        ),
        (Some(wanted), None) => format!("the file ends where {name} expects: {}", excerpt(wanted)),
        (None, _) if chunk.at_end => format!("{name} fits at line {}, which is not the end of the file.", start + 1),
        (None, _) => format!("{name} fits at line {}, which is before the line that it names after `@@`.", start + 1),
    }
}
