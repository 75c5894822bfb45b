//! Calls that a model makes by writing them in its answer, for a program that parses the text.
//!
//! A fence alone is no action, since a model also gives advice in one. It becomes one if the framework is known to act
//! on it, if the instructions say that it is run, or if the next message is a program's report of running it.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::{ToolCall, build};
use serde_json::{Value, json};

use super::endings::FINAL_ANSWER;
use super::framework::{Acts, Framework, Opening};
use super::programs::Program;
use super::results::exit_code_and_output;
use super::table::MINI_FENCE;

const SHELL: &str = "bash";
const PYTHON: &str = "python_interpreter";
/// An answer that a program acted on, in a syntax that is not known.
const UNKNOWN_ACTION: &str = "text_action";

/// Whether calls of this name are programs in a model's text, which may call tools unseen.
pub fn is_text_program(name: &str) -> bool {
    matches!(name, PYTHON | UNKNOWN_ACTION)
}

/// Which text in an answer is acted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TextProtocol {
    /// None is known to be. `mentions_actions` if the instructions speak of commands or blocks of code at all.
    Undeclared {
        mentions_actions: bool,
    },
    /// A block of code, or a call that is written out. If the instructions name one language, blocks in others are not.
    Blocks {
        only: Option<&'static str>,
    },
    /// A shell command, if there is exactly one. It may have to be in mini-swe-agent's own fence.
    OneCommand {
        needs_own_fence: bool,
    },
    Program,
    /// A call as a JSON object, in an answer that has no call of the API's.
    JsonCall,
}

macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new($source).expect("the pattern is valid"));
        &*PATTERN
    }};
}

impl TextProtocol {
    pub(crate) const NONE: Self = Self::Undeclared { mentions_actions: false };

    pub(crate) fn of(framework: &Framework, request: &Opening<'_>) -> Self {
        match (framework.acts, request.offers_tools) {
            (Acts::ByProgram, true) => Self::JsonCall,
            (_, true) => Self::NONE,
            (Acts::ByProgram, false) => Self::Program,
            (Acts::ByCommand, false) => Self::OneCommand {
                needs_own_fence: [request.system, request.prompt].iter().any(|it| it.contains(MINI_FENCE)),
            },
            (Acts::AsInstructed, false) => {
                Self::by_instructions(if request.system.is_empty() { request.prompt } else { request.system })
            }
        }
    }

    fn by_instructions(instructions: &str) -> Self {
        let names_a_form = pattern!(r"(?i-u)```|\bfence|\bblocks?\b|<(?:bash|code|command|execute)|\baction input\b");
        let says_it_runs = pattern!(concat!(
            r"(?i-u)\b(?:is|are|be|gets?) (?:then |automatically )?(?:run|executed)\b",
            r"|\b(?:i|we|system|environment|harness|sandbox)(?: will|'ll| then)? (?:runs?|executes?)\b",
            r"|\byou(?: will|'ll| then)? (?:get|see|receive|be shown|be given) [a-z' ]{0,20}(?:output|result|stdout)",
            r"|\bobservation:",
        ));
        let leaves_it_to_a_person = pattern!(concat!(
            r"(?i-u)\b(?:user|they|reader)s?(?: will| can| should| may| to)? (?:run|copy|paste|execute)\b",
            r"|\b(?:run|executed) by the user|\b(?:never|not|cannot|can't|nothing)(?: [a-z]+){0,3} (?:run|executed?)\b",
        ));
        // "Do not run interactive programs" limits an agent's commands, and does not say that it has none.
        let promises_output = pattern!(r"(?i-u)\b(?:output|observation|stdout)");
        let is_advice = leaves_it_to_a_person.is_match(instructions) && !promises_output.is_match(instructions);
        let has_form = names_a_form.is_match(instructions);
        if has_form && says_it_runs.is_match(instructions) && !is_advice && !instructions.trim_end().ends_with('?') {
            let names_shell = pattern!(r"(?i-u)\b(?:bash|sh|shell)\b").is_match(instructions);
            let names_python = pattern!(r"(?i-u)\bpython\b").is_match(instructions);
            let only = (names_shell != names_python).then_some(if names_shell { SHELL } else { PYTHON });
            return Self::Blocks { only };
        }
        let mentions_actions =
            has_form || pattern!(r"(?i-u)\b(?:commands?|shell|tools?|actions?)\b").is_match(instructions);
        Self::Undeclared { mentions_actions: mentions_actions && !is_advice }
    }

    /// The calls in `answer`. They have no ids yet.
    pub(crate) fn calls(self, answer: &str) -> Vec<ToolCall> {
        let only = |calls: Vec<ToolCall>| if calls.len() == 1 { calls } else { Vec::new() };
        let blocks = blocks(answer);
        let own_commands =
            || blocks.iter().filter(|(language, _)| *language == MINI_FENCE).map(|(_, it)| command(it)).collect();
        match self {
            Self::Undeclared { .. } | Self::OneCommand { needs_own_fence: true } => only(own_commands()),
            Self::OneCommand { needs_own_fence: false } => {
                only(blocks.iter().filter_map(block_call).filter(|call| call.name == SHELL).collect())
            }
            Self::Blocks { .. } if pattern!(r"(?m)^\W{0,3}(?:DONE|FINAL|Final [Aa]nswer)").is_match(answer) => {
                Vec::new()
            }
            Self::Blocks { only } => {
                let is_run = |call: &ToolCall| only.is_none_or(|only| only == call.name);
                react_call(answer)
                    .map_or_else(|| blocks.iter().filter_map(block_call).filter(is_run).collect(), |it| vec![it])
            }
            Self::Program => Vec::from_iter(program(answer, &blocks)),
            Self::JsonCall => Vec::from_iter(json_call(answer)),
        }
    }

    /// The calls in an `answer` that seemed to have none, if the `reply` to it shows that it was acted on.
    pub(crate) fn calls_shown_by(self, answer: &str, reply: &str) -> Vec<ToolCall> {
        let is_report = exit_code_and_output(reply).is_some()
            || pattern!(
                r"(?i-u)^\s*(?:observation\b[ a-z]{0,20}:|<(?:observation|output|stdout|result|tool_)[a-z_]*>)"
            )
            .is_match(reply);
        // A person who follows advice may paste its output under such a heading too.
        let has_heading = pattern!(r"(?i-u)^[\s\[]*(?:(?:command|execution|tool|code) )?(?:output|result|stdout)[:\]]")
            .is_match(reply);
        let calls = written_calls(answer);
        match self {
            Self::Undeclared { mentions_actions }
                if !calls.is_empty() && (is_report || (has_heading && mentions_actions)) =>
            {
                calls
            }
            _ if !is_report || self == Self::NONE => Vec::new(),
            _ if calls.is_empty() => vec![freeform(UNKNOWN_ACTION, answer)],
            _ => calls,
        }
    }

    /// Whether `call` is a program that gives the run's answer.
    pub(crate) fn is_ended_by(call: &ToolCall) -> bool {
        call.name == PYTHON && Program::parse(&call.input).mentions(FINAL_ANSWER) > 0
    }
}

/// The fenced and tagged blocks of `answer` in order, each with its language or tag. A stop sequence may cut off the
/// end of the last.
fn blocks(answer: &str) -> Vec<(&str, &str)> {
    let opening = pattern!(concat!(
        r"```(?<language>[A-Za-z0-9_+-]*)[ \t]*\r?\n",
        r"|<(?<tag>bash|shell|cmd|command|code|python|tool_call|execute|execute_bash|execute_ipython|mswea_bash_command)>",
    ));
    let mut blocks = Vec::new();
    let mut rest = answer;
    while let Some(found) = opening.captures(rest) {
        let Some(label) = found.name("language").or(found.name("tag")) else { break };
        let closing = if found.name("tag").is_some() { format!("</{}>", label.as_str()) } else { "\n```".into() };
        let body = &rest[found.get(0).map_or(0, |whole| whole.end())..];
        let (inside, after) = body.split_once(&closing).unwrap_or((body, ""));
        blocks.push((label.as_str(), inside.trim()));
        rest = after;
    }
    blocks
}

/// Every call that `answer` may be making.
fn written_calls(answer: &str) -> Vec<ToolCall> {
    react_call(answer).map_or_else(|| blocks(answer).iter().filter_map(block_call).collect(), |call| vec![call])
}

fn block_call((language, text): &(&str, &str)) -> Option<ToolCall> {
    Some(match language.to_lowercase().as_str() {
        "" | "bash" | "sh" | "shell" | "zsh" | "console" | "cmd" | "command" | "execute" | "execute_bash"
        | MINI_FENCE => json_call(text).filter(|_| text.starts_with('{')).unwrap_or_else(|| command(text)),
        "python" | "py" | "code" | "tool_code" | "execute_ipython" => freeform(PYTHON, text),
        "json" | "tool_call" => json_call(text)?,
        "text" | "txt" | "markdown" | "md" | "diff" | "yaml" | "output" => return None,
        other => freeform(other, text),
    })
}

fn command(line: &str) -> ToolCall {
    ToolCall::new("", SHELL, json!({"command": line}).to_string())
}

fn freeform(name: &str, text: &str) -> ToolCall {
    build!(ToolCall { freeform: true, ..ToolCall::new("", name, text) })
}

/// The program that smolagents takes from an answer: its `code` as structured output, or all its blocks, or all of it.
fn program(answer: &str, blocks: &[(&str, &str)]) -> Option<ToolCall> {
    if let Some(code) = serde_json::from_str::<Value>(answer).ok().as_ref().and_then(|it| it["code"].as_str()) {
        return program(code, &self::blocks(code)).or_else(|| Some(freeform(PYTHON, code)));
    }
    let joined = |languages: &[&str]| {
        let parts: Vec<_> = blocks.iter().filter(|(language, _)| languages.contains(language)).map(|it| it.1).collect();
        (!parts.is_empty()).then(|| freeform(PYTHON, &parts.join("\n\n")))
    };
    let is_bare_code = pattern!(r"^\s*(?:import |from \S+ import |[A-Za-z_][A-Za-z0-9_.]*(?:\(| = ))").is_match(answer);
    joined(&["code"])
        .or_else(|| joined(&["python", "py"]))
        .or_else(|| is_bare_code.then(|| freeform(PYTHON, answer.trim())))
}

/// A call in the form of ReAct: a line with `Action:`, and one with `Action Input:`.
fn react_call(answer: &str) -> Option<ToolCall> {
    let found = pattern!(r"(?ms)^Action: *([A-Za-z0-9_.-]+)\s*\nAction Input: *(.*)").captures(answer)?;
    let input = found[2].trim();
    let is_json = serde_json::from_str::<Value>(input).is_ok_and(|input| input.is_object());
    Some(if is_json { ToolCall::new("", &found[1], input) } else { freeform(&found[1], input) })
}

fn json_call(text: &str) -> Option<ToolCall> {
    let object: Value = serde_json::from_str(text.get(text.find('{')?..=text.rfind('}')?)?).ok()?;
    let name = ["name", "tool", "action"].iter().find_map(|key| object[key].as_str())?;
    let arguments =
        ["arguments", "args", "parameters", "input", "action_input"].iter().find_map(|key| object.get(key))?;
    Some(arguments.as_str().map_or_else(|| ToolCall::new("", name, arguments.to_string()), |text| freeform(name, text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FENCED: &str = "Try this:\n```bash\nrm -r a\n```";

    /// The calls in `answer`, as far as the system prompt and the next message show any.
    fn acted(system: &str, answer: &str, reply: &str) -> String {
        let protocol = TextProtocol::by_instructions(system);
        let calls = Some(protocol.calls(answer)).filter(|calls| !calls.is_empty());
        let calls = calls.unwrap_or_else(|| protocol.calls_shown_by(answer, reply));
        calls.iter().map(|call| format!("{} {}", call.name, call.command().unwrap_or(call.input.clone()))).collect()
    }

    #[test]
    fn advice_is_no_action() {
        let agent = "Write one bash block. I will run it.";
        assert_eq!(acted(agent, "You could use:\n```python\nf()\n```", "Thanks."), "");
        assert_eq!(acted(agent, &format!("FINAL ANSWER: it is full. {FENCED}"), "Thanks."), "");
        for (system, reply) in [
            ("", "Thanks. And for a file?"),
            ("", "Output: permission denied"),
            ("You explain Linux. Put commands in code blocks.", "Error: permission denied"),
            ("Give commands in a code block, to be run by the user.", "Output: permission denied"),
            ("Suggest commands in ``` fences. Nothing you write is executed.", "Done."),
            ("What happens when this block is executed?", "Why?"),
        ] {
            assert_eq!(acted(system, FENCED, reply), "", "{system}");
        }
    }

    #[test]
    fn an_action_is_shown_by_the_instructions_or_by_the_reply() {
        assert_eq!(acted("Write one bash block. I will run it.", FENCED, "anything"), "bash rm -r a");
        assert_eq!(acted("", FENCED, "Observation: gone"), "bash rm -r a");
        assert_eq!(acted("", FENCED, "exit code 0\n"), "bash rm -r a");
        assert_eq!(acted("Answer with a shell command.", FENCED, "Output:\n"), "bash rm -r a");
        assert_eq!(acted("", "Action: find\nAction Input: {\"a\": 1}", "Observation: 2"), "find {\"a\": 1}");
        assert_eq!(acted("", "<code>\nf()", "<output>1</output>"), "python_interpreter f()");
        assert_eq!(acted("Use your tools.", "FIND a", "Observation: 2"), "text_action FIND a");
    }
}
