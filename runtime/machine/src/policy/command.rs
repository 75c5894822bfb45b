//! One simple command, as the words that its program would receive.

/// Folders that only an administrator writes to, so that a program in one is what its name says.
const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];

/// A word without its quotes, or `None` where an expansion decides at run time.
pub(super) type Word = Option<String>;

#[derive(Debug, Default, Clone)]
pub(super) struct Command {
    pub words: Vec<Word>,
    /// The text of a here-document or here-string, which a shell would run.
    pub input: Option<String>,
}

impl Command {
    pub(super) fn of(words: &[Word]) -> Self {
        Self { words: words.to_vec(), input: None }
    }

    pub(super) fn word(&self, at: usize) -> Option<&str> {
        self.words.get(at)?.as_deref()
    }

    pub(super) fn is_literal(&self) -> bool {
        self.words.iter().all(Option::is_some)
    }

    /// The program's name in any folder. That is enough to restrict a command, but not to trust it.
    pub(super) fn program(&self) -> Option<&str> {
        self.word(0).map(base_name)
    }

    /// The program's name, unless its path could hold a look-alike, as `./ls` does.
    pub(super) fn system_program(&self) -> Option<&str> {
        let path = self.word(0)?;
        match path.rsplit_once('/') {
            Some((folder, name)) => SYSTEM_FOLDERS.contains(&folder).then_some(name),
            None => Some(path),
        }
    }

    pub(super) fn arguments(&self) -> Arguments<'_> {
        self.arguments_after(0)
    }

    pub(super) fn arguments_after(&self, at: usize) -> Arguments<'_> {
        Arguments(self.words.iter().skip(at + 1).flatten().map(String::as_str).collect())
    }

    /// Where git's subcommand stands, behind options such as `-C dir`.
    pub(super) fn git_subcommand_at(&self) -> usize {
        const WITH_VALUE: [&str; 7] =
            ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
        let mut at = 1;
        while let Some(option) = self.word(at).filter(|word| word.starts_with('-')) {
            at += if WITH_VALUE.contains(&option) { 2 } else { 1 };
        }
        at.min(self.words.len())
    }
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// A program's name without a version number at its end: `python` for `python3.12`.
pub(super) fn without_version(program: &str) -> &str {
    program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

/// The literal arguments of a command.
pub(super) struct Arguments<'a>(pub Vec<&'a str>);

impl<'a> Arguments<'a> {
    /// Whether one of the `short` letters or `long` names may be given as an option.
    ///
    /// It errs towards yes: letters count anywhere in a cluster, and names count when abbreviated.
    pub(super) fn has_option(&self, short: &str, long: &[&str]) -> bool {
        self.0.iter().any(|argument| match argument.strip_prefix("--") {
            Some(option) => {
                let name = option.split_once('=').map_or(option, |(name, _)| name);
                !name.is_empty() && long.iter().any(|full| full.starts_with(name))
            }
            None => argument.starts_with('-') && argument.chars().any(|letter| short.contains(letter)),
        })
    }

    pub(super) fn has_any(&self, words: &[&str]) -> bool {
        self.0.iter().any(|argument| words.contains(argument))
    }

    pub(super) fn are_all_among(&self, words: &[&str]) -> bool {
        self.0.iter().all(|argument| words.contains(argument))
    }

    pub(super) fn starts_with_any(&self, words: &[&str]) -> bool {
        self.0.first().is_some_and(|first| words.contains(first))
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().copied().filter(|argument| *argument == "-" || !argument.starts_with('-'))
    }
}

/// Removes the quoting from the source text of one word.
///
/// This is done here and not from the syntax tree, which marks neither globs nor escapes.
pub(super) fn unquote(source: &str) -> Word {
    let mut word = String::new();
    let mut quote = None;
    let mut in_braces = false;
    let mut letters = source.chars().peekable();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('\''), _) => word.push(letter),
            (_, '\\') => match letters.next()? {
                '\n' => {}
                escaped if quote.is_none() || "$`\"\\".contains(escaped) => word.push(escaped),
                other => word.extend(['\\', other]),
            },
            (Some(_), '$') if letters.peek() == Some(&'"') => word.push('$'),
            (_, '$' | '`') => return None,
            (Some(_), _) => word.push(letter),
            (None, '\'' | '"') => quote = Some(letter),
            (None, '*' | '?' | '[' | '(' | ')' | '<' | '>' | '|' | '&' | ';' | ' ' | '\t' | '\n') => return None,
            (None, '~') if word.is_empty() || word.ends_with(['=', ':']) => return None,
            // zsh turns `=name` into the path of that program.
            (None, '=') if word.is_empty() && letters.peek().is_some_and(char::is_ascii_alphabetic) => return None,
            (None, ',') if in_braces => return None,
            (None, '.') if in_braces && word.ends_with('.') => return None,
            (None, _) => {
                in_braces |= letter == '{';
                word.push(letter);
            }
        }
    }
    quote.is_none().then_some(word)
}
