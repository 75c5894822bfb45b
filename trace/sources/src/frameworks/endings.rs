//! Telling a call that ends a run from one that the run died in. No result of either reaches the wire.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::ToolCall;
use rollbook_core::event::CallStatus;
use rollbook_core::offered_tool::OfferedTool;
use serde_json::Value;

use super::framework::{Framework, OutputTools};
use super::handoffs::is_handoff_name;
use super::table::{FINAL_DESCRIPTIONS, FINAL_NAMES, HANDOFF_DESCRIPTION, OUTPUT_NAMES, SUBMIT_MARKERS};

/// The tool, or the function in a program, that takes smolagents' answer.
pub const FINAL_ANSWER: &str = "final_answer";

/// The answer that a run gave by calling `name` with the arguments `input`.
pub fn answer_in(name: &str, input: &str) -> String {
    let arguments = serde_json::from_str::<Value>(input).ok().filter(|_| name == FINAL_ANSWER);
    match arguments.as_ref().and_then(Value::as_object).filter(|it| it.len() == 1).and_then(|it| it.get("answer")) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => input.to_owned(),
    }
}

/// What a request lets the model call.
#[derive(Default)]
pub(crate) struct Offer {
    tools: Vec<OfferedTool>,
    /// Whether the model must call some tool, and which one if the request says.
    must_call: bool,
    must_call_only: Option<String>,
}

impl Offer {
    /// `choice` is the JSON of `tool_choice`, or of Gemini's `toolConfig`.
    pub(crate) fn new(tools: &str, choice: Option<&str>) -> Self {
        let choice: Value = choice.and_then(|choice| serde_json::from_str(choice).ok()).unwrap_or_default();
        let gemini = choice.get("functionCallingConfig").unwrap_or(&choice["function_calling_config"]);
        let allowed = gemini["allowedFunctionNames"].as_array().filter(|names| names.len() == 1);
        let names = [&choice["name"], &choice["function"]["name"]].into_iter().chain(allowed.into_iter().flatten());
        let must_call_only = names.filter_map(Value::as_str).next().map(String::from);
        let modes = [&choice, &choice["type"], &choice["mode"], &gemini["mode"]];
        let must_call = modes.iter().any(|mode| matches!(mode.as_str(), Some("required" | "any" | "ANY")));
        Self {
            tools: OfferedTool::all(tools.as_bytes()),
            must_call: must_call || must_call_only.is_some(),
            must_call_only,
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.name.as_str())
    }

    fn description(&self, name: &str) -> &str {
        self.tools
            .iter()
            .find(|tool| tool.name == name)
            .and_then(|tool| tool.description.as_deref())
            .unwrap_or_default()
    }

    pub(crate) fn is_handoff(&self, name: &str) -> bool {
        is_handoff_name(name) || self.description(name).starts_with(HANDOFF_DESCRIPTION)
    }

    /// If `call` gives the run's answer or submits its work: how it has ended, should no request follow.
    ///
    /// A framework asks again if it refuses an answer. A program's own tool may raise, and the run end all the same.
    pub(crate) fn final_status(&self, framework: &Framework, call: &ToolCall) -> Option<CallStatus> {
        let is_submit_command = call.command().is_some_and(|command| submits(&command));
        if is_submit_command || self.is_output_tool(framework, &call.name) {
            return Some(CallStatus::Succeeded);
        }
        self.status_by_wording(&call.name)
    }

    /// Whether the name or the description of some tool says that it ends a run.
    pub(crate) fn names_a_final_tool(&self) -> bool {
        self.names().any(|name| self.status_by_wording(name).is_some())
    }

    fn status_by_wording(&self, tool: &str) -> Option<CallStatus> {
        fn whole(names: &str) -> Regex {
            Regex::new(&format!("^(?:{names})$")).expect("the pattern is valid")
        }
        static OUTPUT_NAME: LazyLock<Regex> = LazyLock::new(|| whole(OUTPUT_NAMES));
        static FINAL_NAME: LazyLock<Regex> = LazyLock::new(|| whole(FINAL_NAMES));
        static DESCRIPTION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("(?i-u){FINAL_DESCRIPTIONS}")).expect("the pattern is valid"));
        let name = snake_case(tool);
        if OUTPUT_NAME.is_match(&name) {
            return Some(CallStatus::Succeeded);
        }
        let is_final = FINAL_NAME.is_match(&name) || DESCRIPTION.is_match(self.description(tool).trim());
        is_final.then_some(CallStatus::NotRecorded)
    }

    fn is_output_tool(&self, framework: &Framework, name: &str) -> bool {
        let is_class = |name: &&str| name.starts_with(char::is_uppercase) && !name.contains('_');
        let is_sole = self.tools.len() == 1 && self.must_call_only.is_some();
        let mut from_last = self.tools.iter().rev().map(|tool| tool.name.as_str());
        match framework.output_tools {
            _ if !self.must_call => false,
            OutputTools::None => false,
            OutputTools::Last => from_last.next() == Some(name),
            OutputTools::LastClasses if is_sole => from_last.next() == Some(name),
            // Where every tool is named as a class is, the names show nothing.
            OutputTools::LastClasses if self.names().all(|name| is_class(&name)) => from_last.next() == Some(name),
            OutputTools::LastClasses => from_last.take_while(is_class).any(|class| class == name),
        }
    }
}

/// Whether a shell command is the one that ends a run.
fn submits(command: &str) -> bool {
    static OWN_WORD: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"^(?:submit|exit|finish|echo ["']?[A-Z_ ]*(?:DONE|COMPLETE|FINISH|SUBMIT)[A-Z_ ]*["']?)$"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let echoed = |step: &str| Some(step.trim().strip_prefix("echo ")?.trim().trim_matches(['"', '\'']).to_owned());
    let mut marks = command.split(['&', ';', '\n']).filter_map(echoed);
    marks.any(|mark| SUBMIT_MARKERS.contains(&mark.as_str())) || OWN_WORD.is_match(command.trim())
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut is_in_word = false;
    for character in name.chars() {
        snake.extend((is_in_word && character.is_uppercase()).then_some('_'));
        snake.push(if character == '-' { '_' } else { character.to_ascii_lowercase() });
        is_in_word = character.is_lowercase();
    }
    snake
}
