//! Programs whose job is to run another command, and how to find that command among their arguments.

use super::command::{Command, Word};

pub(super) const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh"];

/// What a wrapper runs.
#[derive(Debug, Default)]
pub(super) struct Wrapped {
    pub commands: Vec<Command>,
    pub scripts: Vec<String>,
    /// Where the wrapped program stands, if the rest of the wrapper's words are its command.
    pub program_at: Option<usize>,
    /// The wrapper adds no effect of its own, so it deserves the judgement of what it runs.
    pub transparent: bool,
}

/// How a wrapper of the form `name [options] [operands] command` is spelt.
#[derive(Default)]
struct Syntax {
    /// The short and long options that take a value.
    short: &'static str,
    long: &'static [&'static str],
    operands: usize,
    /// The options under which it is transparent, or `None` if it never is.
    harmless: Option<&'static [&'static str]>,
}

fn syntax_of(program: &str) -> Option<Syntax> {
    let opaque = |short, long| Syntax { short, long, ..Syntax::default() };
    Some(match program {
        "command" | "builtin" => Syntax { harmless: Some(&[]), ..opaque("", &[]) },
        "exec" => Syntax { harmless: Some(&[]), ..opaque("a", &[]) },
        "env" => Syntax { harmless: Some(&[]), ..opaque("uCa", &["unset", "chdir", "argv0"]) },
        "time" => Syntax { harmless: Some(&["-p"]), ..opaque("fo", &["format", "output"]) },
        "nice" => Syntax { harmless: Some(&["-n"]), ..opaque("n", &["adjustment"]) },
        "stdbuf" => Syntax { harmless: Some(&["-oL", "-eL", "-o0"]), ..opaque("ioe", &["input", "output", "error"]) },
        "timeout" => Syntax { harmless: Some(&["-k", "-s"]), operands: 1, ..opaque("ks", &["kill-after", "signal"]) },
        "sudo" | "doas" | "pkexec" => opaque("CDghpRrTtUu", &["user", "group", "chdir", "host", "prompt", "role"]),
        "xargs" => opaque("adEILnPs", &["arg-file", "delimiter", "max-args", "max-procs", "max-chars"]),
        "ionice" => opaque("cn", &["class", "classdata"]),
        "watch" => opaque("n", &["interval"]),
        "strace" | "ltrace" => opaque("eopsuE", &["output"]),
        "flock" => Syntax { operands: 1, ..opaque("wE", &["timeout", "conflict-exit-code"]) },
        "chroot" | "taskset" | "chrt" => Syntax { operands: 1, ..opaque("", &[]) },
        "nohup" | "setsid" | "busybox" | "coproc" | "noglob" | "unbuffer" | "caffeinate" => opaque("", &[]),
        _ => return None,
    })
}

/// Whether `program` runs whatever its arguments name.
pub(super) fn runs_anything(program: &str) -> bool {
    syntax_of(program).is_some() || matches!(program, "eval" | "trap" | "su")
}

pub(super) fn unwrap_command(command: &Command) -> Option<Wrapped> {
    let script = |text: &str| Wrapped { scripts: vec![text.to_owned()], ..Wrapped::default() };
    match command.program()? {
        "command" if command.arguments().starts_with_any(&["-v", "-V"]) => None,
        "find" => find_actions(command),
        "eval" => Some(script(&joined(&command.words[1..]))),
        "trap" => command.arguments().operands().next().map(script),
        "su" => value_of(command, "-c", "--command").map(|(text, _)| script(text)),
        "flock" if let Some((text, _)) = value_of(command, "-c", "--command").filter(|(_, at)| *at <= 4) => {
            Some(script(text))
        }
        "env" if let Some((text, at)) = value_of(command, "-S", "--split-string").filter(|(_, at)| *at <= 2) => {
            Some(script(&format!("env {text} {}", joined(&command.words[at + 1..]))))
        }
        program if SHELLS.contains(&program) => shell_script(command),
        program => trailing_command(command, program, &syntax_of(program)?),
    }
}

fn trailing_command(command: &Command, program: &str, syntax: &Syntax) -> Option<Wrapped> {
    let mut transparent = syntax.harmless.is_some();
    let mut at = 1;
    while let Some(word) = command.word(at) {
        if word == "--" {
            at += 1;
            break;
        } else if word.starts_with('-') {
            at += if syntax.takes_next_word(word) { 2 } else { 1 };
            transparent &= syntax.harmless.is_some_and(|harmless| harmless.contains(&word));
        } else {
            break;
        }
    }
    at += syntax.operands;
    // An unknown word here is most often an assignment such as `PATH=$PATH:x`, with the program still to come.
    while command.words.get(at)?.as_deref().is_none_or(|word| word.contains('=') || word == "!" || word == "{") {
        transparent = false;
        at += 1;
    }
    let mut inner = Command { words: command.words[at..].to_vec(), input: command.input.clone() };
    let mut wrapped = Wrapped { program_at: Some(at), transparent, ..Wrapped::default() };
    match program {
        "xargs" => {
            inner.words.push(None);
            wrapped.program_at = None;
        }
        "watch" => wrapped.scripts.push(joined(&inner.words)),
        _ => {}
    }
    if wrapped.scripts.is_empty() {
        wrapped.commands.push(inner);
    }
    Some(wrapped)
}

impl Syntax {
    fn takes_next_word(&self, option: &str) -> bool {
        match option.strip_prefix("--") {
            Some(name) => self.long.contains(&name),
            None => option.find(|letter| self.short.contains(letter)) == Some(option.len() - 1),
        }
    }
}

fn shell_script(command: &Command) -> Option<Wrapped> {
    // The grammar is bash's, and other shells give some plain-looking words a meaning of their own.
    let mut transparent = matches!(command.program()?, "sh" | "bash" | "dash");
    let mut inline = false;
    let mut at = 1;
    while let Some(option) = command.word(at).filter(|word| word.starts_with(['-', '+'])) {
        let long = option.starts_with("--");
        inline |= !long && option.contains('c');
        transparent &= option.chars().skip(1).all(|letter| "celux".contains(letter));
        let takes_value = if long { matches!(option, "--rcfile" | "--init-file") } else { option.contains(['o', 'O']) };
        at += if takes_value { 2 } else { 1 };
    }
    let script = if inline { command.word(at)? } else { command.input.as_deref()? };
    Some(Wrapped { scripts: vec![script.to_owned()], transparent: transparent && inline, ..Wrapped::default() })
}

fn find_actions(command: &Command) -> Option<Wrapped> {
    let mut commands = Vec::new();
    for clause in command.words.split(|word| matches!(word.as_deref(), Some(";" | "+"))) {
        let is_action = |word: &Word| matches!(word.as_deref(), Some("-exec" | "-execdir" | "-ok" | "-okdir"));
        if let Some(at) = clause.iter().position(is_action) {
            let words = clause[at + 1..].iter().map(|word| word.clone().filter(|word| word != "{}"));
            commands.push(Command { words: words.collect(), input: None });
        }
    }
    (!commands.is_empty()).then(|| Wrapped { commands, ..Wrapped::default() })
}

/// The value of an option, and where it stands.
fn value_of<'a>(command: &'a Command, short: &str, long: &str) -> Option<(&'a str, usize)> {
    let at = command.words.iter().position(|word| word.as_deref().is_some_and(|word| word == short || word == long))?;
    Some((command.word(at + 1)?, at + 1))
}

/// The script that `eval` would make of `words`, in which an unknown word stays unknown.
pub(super) fn joined(words: &[Word]) -> String {
    words.iter().map(|word| word.as_deref().unwrap_or("$_")).collect::<Vec<_>>().join(" ")
}
