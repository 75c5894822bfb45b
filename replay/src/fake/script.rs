//! The text that a fake provider follows. `docs/guide/scripts.md` describes it for its users.

use std::str::FromStr;

use rollbook_core::wire::refusal::Vendor;
use rollbook_trace::event::Usage;
use serde_json::json;

const VERBS: &str = "say, think, run, patch, cell, call, compaction, usage, http, header, fail, limit, cut, stall, for, \
    provider and window";

/// The replies of a fake provider, in order.
///
/// ```text
/// think The test fails, so read it first.
/// run cat check.sh
/// ---
/// http 429 rate_limit_exceeded Slow down.
/// ---
/// say It compares the wrong columns.
///   A line that starts with two spaces continues the one before.
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Script {
    pub(super) replies: Vec<Reply>,
    /// The most tokens that a request may have.
    pub(super) window: Option<u64>,
    /// The provider to answer and refuse as.
    pub(super) vendor: Option<Vendor>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Reply {
    /// The sub-agent that it is for, or `reviewer`.
    pub(super) agent: Option<String>,
    pub(super) parts: Vec<Part>,
    pub(super) usage: Option<Usage>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) end: End,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Part {
    Say(String),
    Think(String),
    /// A call to a tool that takes raw text.
    Raw {
        name: &'static str,
        text: String,
    },
    /// The opaque item of a remote compaction.
    Compaction(String),
    Call {
        name: String,
        arguments: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum End {
    #[default]
    Completed,
    Http {
        status: u16,
        code: String,
        message: String,
    },
    Failed {
        code: String,
        message: String,
    },
    /// The answer reaches the limit on its length.
    Limit,
    Cut,
    Stall,
}

/// What is wrong with a script.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
#[non_exhaustive]
pub struct ScriptError {
    /// The line, from 1.
    pub line: usize,
    /// The cause and the fix.
    pub problem: String,
}

impl FromStr for Script {
    type Err = ScriptError;

    fn from_str(text: &str) -> Result<Self, ScriptError> {
        let mut script = Self::default();
        for steps in steps(text)?.split(|(_, step)| step.trim_end() == "---") {
            let mut reply = Reply::default();
            for (line, step) in steps {
                script.add_step(&mut reply, step).map_err(|problem| ScriptError { line: *line, problem })?;
            }
            if reply != Reply::default() {
                script.replies.push(reply);
            }
        }
        if script.replies.is_empty() {
            let problem = "the script has no reply; start with a line such as `say Hello.`".into();
            return Err(ScriptError { line: 1, problem });
        }
        Ok(script)
    }
}

/// Each step with its line number, and with the lines that continue it.
fn steps(text: &str) -> Result<Vec<(usize, String)>, ScriptError> {
    let mut steps: Vec<(usize, String)> = Vec::new();
    let mut blanks = 0;
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        match (line.strip_prefix("  ").or_else(|| line.strip_prefix('\t')), steps.last_mut()) {
            _ if line.trim().is_empty() => blanks += 1,
            (Some(more), Some((_, step))) => {
                step.extend(std::iter::repeat_n("\n", std::mem::take(&mut blanks) + 1).chain([more]))
            }
            (Some(_), None) => {
                let problem = "an indented line continues the step before it, and there is none".into();
                return Err(ScriptError { line: number, problem });
            }
            (None, _) if line.starts_with('#') => {}
            (None, _) => {
                steps.push((number, line.to_owned()));
                blanks = 0;
            }
        }
    }
    Ok(steps)
}

/// The first word, and what follows it.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(first, rest)| (first, rest.trim_start_matches([' ', '\t']).trim_start_matches('\n')))
}

impl Part {
    /// The part for a verb that takes only text.
    fn of_text(verb: &str, text: &str) -> Option<Self> {
        let patch = |text| Self::Raw { name: "apply_patch", text };
        // Spaces that an editor left at the end of a line cannot be seen. Inside a patch or a program they may matter.
        let prose = || text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
        Some(match verb {
            "say" => Self::Say(prose()),
            "think" => Self::Think(prose()),
            "cell" => Self::Raw { name: "exec", text: text.into() },
            "compaction" => Self::Compaction(prose()),
            "run" => Self::Call { name: "exec_command".into(), arguments: json!({"cmd": text.trim_end()}).to_string() },
            "patch" if text.starts_with("*** Begin Patch") => patch(format!("{text}\n")),
            "patch" => patch(format!("*** Begin Patch\n{text}\n*** End Patch\n")),
            _ => return None,
        })
    }
}

impl Script {
    fn add_step(&mut self, reply: &mut Reply, step: &str) -> Result<(), String> {
        let (verb, rest) = split_word(step);
        let (first, others) = split_word(rest);
        let needs = |what: &str| format!("`{verb}` needs {what}");
        if reply.end != End::Completed && !matches!(verb, "header" | "window" | "provider" | "for") {
            return Err("this reply has ended already; start the next one with a line `---`".into());
        }
        if let Some(part) = Part::of_text(verb, rest) {
            if rest.trim().is_empty() {
                return Err(needs("some text, on its line or indented below it"));
            }
            reply.parts.push(part);
            return Ok(());
        }
        match verb {
            "call" if first.is_empty() => return Err(needs("a tool's name, then its arguments")),
            "call" => {
                let arguments = if others.is_empty() { "{}" } else { others };
                reply.parts.push(Part::Call { name: first.into(), arguments: arguments.into() });
            }
            "usage" => {
                let counts = first.parse().ok().zip(others.trim().parse().ok());
                let (input, output) = counts.ok_or_else(|| needs("two numbers: the tokens in, and the tokens out"))?;
                reply.usage = Some(Usage::new(input, output));
            }
            "for" if first.is_empty() || !others.trim().is_empty() => {
                return Err(needs("one name, such as agent_1 or reviewer"));
            }
            "for" => reply.agent = Some(first.into()),
            "window" => self.window = Some(rest.trim().parse().map_err(|_| needs("a number of tokens"))?),
            "provider" => {
                let names: Vec<_> = Vendor::ALL.iter().map(|vendor| vendor.as_str()).collect();
                let named = Vendor::ALL.iter().find(|vendor| vendor.as_str() == rest.trim());
                self.vendor = Some(*named.ok_or_else(|| needs(&format!("one of {}", names.join(", "))))?);
            }
            "header" if others.is_empty() => return Err(needs("a name and a value")),
            "header" => reply.headers.push((first.trim_end_matches(':').to_lowercase(), others.trim().into())),
            "http" if !reply.parts.is_empty() => {
                return Err("an HTTP error carries no answer; put a line `---` before it".into());
            }
            "http" => {
                let status = first.parse().ok().filter(|status| (400..600).contains(status));
                let status =
                    status.ok_or_else(|| needs("a status from 400 to 599, then an error code and a message"))?;
                let (code, message) = parse_error(others);
                reply.end = End::Http { status, code, message };
            }
            "fail" => {
                let (code, message) = parse_error(rest);
                reply.end = End::Failed { code, message };
            }
            "limit" | "cut" | "stall" if !rest.trim().is_empty() => return Err(needs("nothing after it")),
            "limit" => reply.end = End::Limit,
            "cut" => reply.end = End::Cut,
            "stall" => reply.end = End::Stall,
            _ => {
                let shown: String = verb.chars().take(40).collect();
                return Err(format!("{shown:?} is not a step; the steps are {VERBS}"));
            }
        }
        Ok(())
    }
}

/// An error's code, which is its first word if that is in `snake_case`, and its message.
fn parse_error(text: &str) -> (String, String) {
    let (code, message) =
        Some(split_word(text)).filter(|(first, _)| first.contains('_')).unwrap_or(("scripted_error", text));
    (code.into(), if message.trim().is_empty() { "The script says to fail here." } else { message }.into())
}
