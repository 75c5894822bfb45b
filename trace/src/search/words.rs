//! The words that every match of a pattern must have in it.
//!
//! A word is made only of characters that no reader adds or removes between a file and its text, and that JSON can write
//! in only one other way, as `\uXXXX`. So spaces, quotes and punctuation end a word.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Only this much of a word is kept.
pub(super) const MAX_WORD_CHARS: usize = 24;
/// A class with more characters than this ends a word.
const MAX_CLASS_CHARS: usize = 16;
/// A choice between more words than this is not worth looking for.
const MAX_CHOICES: usize = 64;

/// For each place in a word, the characters that may stand there.
pub(super) type Word = Vec<Vec<char>>;

/// Words of which a match has at least one.
pub(super) type Choice = Vec<Word>;

/// The choices that every match of `pattern` satisfies, starting with the one that is likely to be the rarest.
pub(super) fn required(pattern: &Hir) -> Vec<Choice> {
    let mut collector = Collector::default();
    collector.add(pattern);
    collector.end_word();
    collector.choices.sort_by_key(|choice| std::cmp::Reverse(choice.iter().map(rarity).min()));
    collector.choices
}

/// Longer words are rarer, and so are those beyond ASCII.
fn rarity(word: &Word) -> usize {
    word.iter().map(|characters| characters.iter().map(|it| it.len_utf8()).min().unwrap_or(0)).sum()
}

fn is_word_character(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_alphanumeric() || character == '_';
    }
    // The replacement character stands for bytes that were not text.
    !character.is_whitespace() && !character.is_control() && character != char::REPLACEMENT_CHARACTER
}

#[derive(Default)]
struct Collector {
    choices: Vec<Choice>,
    /// The word that the parts so far end in.
    word: Word,
}

impl Collector {
    fn add(&mut self, part: &Hir) {
        match part.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => {
                String::from_utf8_lossy(&literal.0).chars().for_each(|character| self.add_place(vec![character]));
            }
            HirKind::Class(class) => self.add_place(characters(class)),
            HirKind::Capture(capture) => self.add(&capture.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.add(part)),
            HirKind::Repetition(repetition) => {
                // The first time follows what came before. What comes after may follow any other time.
                if repetition.min > 0 {
                    self.add(&repetition.sub);
                }
                self.end_word();
            }
            HirKind::Alternation(branches) => {
                self.end_word();
                let each: Option<Vec<_>> = branches.iter().map(|branch| required(branch).into_iter().next()).collect();
                self.choices.extend(each.map(|each| each.concat()).filter(|words| words.len() <= MAX_CHOICES));
            }
        }
    }

    fn add_place(&mut self, characters: Vec<char>) {
        if (1..=MAX_CLASS_CHARS).contains(&characters.len()) && characters.iter().copied().all(is_word_character) {
            self.word.push(characters);
        } else {
            self.end_word();
        }
    }

    fn end_word(&mut self) {
        let mut word = std::mem::take(&mut self.word);
        word.truncate(MAX_WORD_CHARS);
        self.choices.extend((!word.is_empty()).then(|| vec![word]));
    }
}

/// The characters of `class`; of a large one, just too many.
fn characters(class: &Class) -> Vec<char> {
    match class {
        Class::Unicode(class) => class.iter().flat_map(|it| it.start()..=it.end()).take(MAX_CLASS_CHARS + 1).collect(),
        // A pattern for text has only ASCII in such a class.
        Class::Bytes(class) => class.iter().flat_map(|it| it.start()..=it.end()).map(char::from).collect(),
    }
}
