//! As much of Python's syntax as it takes to read a literal, and to see which functions a statement calls.

use serde_json::{Map, Number, Value};

/// Literals that nest deeper than this are not read.
const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    Number(&'a str),
    Text(String),
    /// A string whose value is not plain to see, as it is written. An f-string may hold calls.
    Template(&'a str),
    Mark(char),
}

/// A logical line: brackets, triple quotes and backslashes carry it over line breaks.
pub(super) struct Statement<'a> {
    /// Without a comment at its end.
    pub(super) source: &'a str,
    pub(super) is_indented: bool,
    pub(super) tokens: Vec<Token<'a>>,
}

pub(super) fn statements(program: &str) -> Vec<Statement<'_>> {
    let mut statements = Vec::new();
    let mut tokens = Vec::new();
    let mut span = 0..0;
    let mut depth = 0_usize;
    let mut at = 0;
    loop {
        let rest = &program[at..];
        let next = rest.chars().next();
        if (next.is_none() || (next == Some('\n') && depth == 0)) && !tokens.is_empty() {
            let is_indented = program[..span.start].ends_with([' ', '\t']);
            statements.push(Statement {
                source: &program[span.clone()],
                is_indented,
                tokens: std::mem::take(&mut tokens),
            });
        }
        at += match next {
            None => return statements,
            Some('#') => rest.find('\n').unwrap_or(rest.len()),
            Some('\\') if rest.starts_with("\\\n") => 2,
            Some(space) if space.is_whitespace() => space.len_utf8(),
            Some(first) => {
                let (token, len) = token(first, rest);
                match token {
                    Token::Mark('(' | '[' | '{') => depth += 1,
                    Token::Mark(')' | ']' | '}') => depth = depth.saturating_sub(1),
                    _ => {}
                }
                span = if tokens.is_empty() { at } else { span.start }..at + len;
                tokens.push(token);
                len
            }
        };
    }
}

pub(super) fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The token that `rest` starts with, and its length.
fn token(first: char, rest: &str) -> (Token<'_>, usize) {
    let word = &rest[..rest.find(|character| !is_in_name(character)).unwrap_or(rest.len())];
    let is_prefix = word.len() <= 2 && word.chars().all(|letter| "rbfuRBFU".contains(letter));
    if is_prefix && rest[word.len()..].starts_with(['"', '\'']) {
        return string(rest, word);
    }
    if first.is_ascii_digit() {
        let is_in_number = |(at, character): &(usize, char)| {
            is_in_name(*character)
                || *character == '.'
                || ("+-".contains(*character) && rest[..*at].ends_with(['e', 'E']))
        };
        let len = rest.char_indices().find(|it| !is_in_number(it)).map_or(rest.len(), |(at, _)| at);
        return (Token::Number(&rest[..len]), len);
    }
    if word.is_empty() { (Token::Mark(first), first.len_utf8()) } else { (Token::Name(word), word.len()) }
}

fn string<'a>(rest: &'a str, prefix: &str) -> (Token<'a>, usize) {
    let opened = &rest[prefix.len()..];
    let quotes = ["\"\"\"", "'''"].into_iter().find(|quotes| opened.starts_with(quotes)).unwrap_or(&opened[..1]);
    let body = &opened[quotes.len()..];
    let mut characters = body.char_indices();
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if body[at..].starts_with(quotes) {
            let len = prefix.len() + 2 * quotes.len() + at;
            let value = match prefix {
                "" | "u" | "U" => unescape(&body[..at]),
                "r" | "R" => Some(body[..at].to_owned()),
                _ => None,
            };
            return (value.map_or(Token::Template(&rest[..len]), Token::Text), len);
        }
    }
    (Token::Template(rest), rest.len())
}

/// `None` for an escape by name or in octal, and for one that is no character.
fn unescape(written: &str) -> Option<String> {
    let mut text = String::new();
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' {
            characters.next()?
        } else {
            text.push(character);
            continue;
        };
        let mut by_code = |digits| {
            char::from_u32(u32::from_str_radix(&characters.by_ref().take(digits).collect::<String>(), 16).ok()?)
        };
        match escaped {
            '\n' => {}
            'n' => text.push('\n'),
            'r' => text.push('\r'),
            't' => text.push('\t'),
            'x' => text.push(by_code(2)?),
            'u' => text.push(by_code(4)?),
            'U' => text.push(by_code(8)?),
            '\\' | '\'' | '"' => text.push(escaped),
            'a' | 'b' | 'f' | 'v' | 'N' | '0'..='7' => return None,
            other => text.extend(['\\', other]),
        }
    }
    Some(text)
}

/// The value of `text`, if all of it is a literal, as Python's `str` writes a dictionary or a list.
pub(super) fn literal(text: &str) -> Option<Value> {
    let [only] = &statements(text)[..] else { return None };
    let mut tokens = &only.tokens[..];
    // A `#` would start a comment, and the text before it is not the whole text.
    take_literal(&mut tokens, 0).filter(|_| tokens.is_empty() && only.source == text.trim())
}

pub(super) fn take_mark(tokens: &mut &[Token<'_>], mark: char) -> bool {
    tokens.first() == Some(&Token::Mark(mark)) && tokens.split_off_first().is_some()
}

/// Takes the literal that `tokens` starts with.
pub(super) fn take_literal(tokens: &mut &[Token<'_>], depth: usize) -> Option<Value> {
    let sign = if take_mark(tokens, '-') { "-" } else { "" };
    Some(match tokens.split_off_first()? {
        Token::Number(digits) => format!("{sign}{}", digits.replace('_', "")).parse::<Number>().ok()?.into(),
        _ if !sign.is_empty() || depth > MAX_DEPTH => return None,
        Token::Name("True") => true.into(),
        Token::Name("False") => false.into(),
        Token::Name("None") => Value::Null,
        Token::Text(text) => text.as_str().into(),
        Token::Mark('[') => take_list(tokens, ']', |tokens| take_literal(tokens, depth + 1))?.into(),
        Token::Mark('(') => {
            let all = *tokens;
            let mut elements = take_list(tokens, ')', |tokens| take_literal(tokens, depth + 1))?;
            let is_tuple = elements.len() != 1 || all[all.len() - tokens.len() - 2] == Token::Mark(',');
            if is_tuple { elements.into() } else { elements.pop()? }
        }
        Token::Mark('{') => {
            take_list(tokens, '}', |tokens| take_member(tokens, depth + 1))?.into_iter().collect::<Map<_, _>>().into()
        }
        _ => return None,
    })
}

fn take_member(tokens: &mut &[Token<'_>], depth: usize) -> Option<(String, Value)> {
    let key = take_literal(tokens, depth)?;
    take_mark(tokens, ':').then_some(())?;
    Some((key.as_str().map_or_else(|| key.to_string(), Into::into), take_literal(tokens, depth)?))
}

/// Takes elements with commas between them, and the mark that closes them.
pub(super) fn take_list<'t, 'a, T>(
    tokens: &mut &'t [Token<'a>],
    close: char,
    mut take: impl FnMut(&mut &'t [Token<'a>]) -> Option<T>,
) -> Option<Vec<T>> {
    let mut elements = Vec::new();
    while !take_mark(tokens, close) {
        elements.push(take(tokens)?);
        if !take_mark(tokens, ',') {
            return take_mark(tokens, close).then_some(elements);
        }
    }
    Some(elements)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_python_prints_of_a_value_is_read() {
        let printed = r#"{'a': [1, -2.5e-3, None], 2: (True,), "it's": 'x\n\xe9\\', 'p': (3), 'e': ()}"#;
        let value = json!({"a": [1, -2.5e-3, null], "2": [true], "it's": "x\né\\", "p": 3, "e": []});
        assert_eq!(literal(printed), Some(value));
        for text in
            ["", "1 # apples", "[1, 2", "{1, 2}", "f'{x}'", "'open", "1 2", "-'a'", "x", "é\\", &"[".repeat(9999)]
        {
            assert_eq!(literal(text), None, "{text}");
        }
    }
}
