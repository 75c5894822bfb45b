//! All that is known of each framework.
//!
//! LangGraph sends only its SDK's headers, and any framework may send through LiteLLM. So the texts that a framework
//! writes are looked for in every program's requests, and [`FRAMEWORKS`] has only what a text cannot show by itself.

use rollbook_core::event::{CallStatus, SidePurpose};

use super::framework::Sign::{Mentions, Product, PromptStarts, SystemStarts};
use super::framework::{Acts, Framework, MarksErrors, Opening, OutputTools, Prompts};
use crate::purpose::RequestOutline;

const SMOLAGENTS_TASK: &str = "New task:\n";
const SMOLAGENTS_PLANNER: &str = "You are a world expert at analyzing a situation";
const SMOLAGENTS: Framework = Framework {
    name: Some("smolagents"),
    signs: &[&[PromptStarts(SMOLAGENTS_TASK), Mentions("final_answer")]],
    marks_errors: MarksErrors::Always,
    output_tools: OutputTools::None,
    acts: Acts::ByProgram,
    prompts: Prompts::Start(&[SMOLAGENTS_TASK]),
    flattens_history: true,
    ends_by_call: true,
    ..Framework::NONE
};

/// The first that fits a request gets it, so a framework comes before the libraries that it sends through.
static FRAMEWORKS: &[Framework] = &[
    Framework {
        signs: &[&[PromptStarts(SMOLAGENTS_PLANNER)], &[SystemStarts(SMOLAGENTS_PLANNER)]],
        side: Some(SidePurpose::Other),
        acts: Acts::AsInstructed,
        ..SMOLAGENTS
    },
    // A run that is out of steps asks for an answer in plain text.
    Framework {
        signs: &[&[SystemStarts("An agent tried to answer a user query but it got stuck")]],
        acts: Acts::AsInstructed,
        ends_by_call: false,
        ..SMOLAGENTS
    },
    SMOLAGENTS,
    Framework {
        name: Some("mini-swe-agent"),
        signs: &[&[Mentions(SUBMIT_MARKERS[0])], &[Mentions(SUBMIT_MARKERS[1])], &[Mentions(MINI_FENCE)]],
        acts: Acts::ByCommand,
        prompts: Prompts::Start(&["The user added a new task", "Interrupted by user"]),
        ends_by_call: true,
        ..Framework::NONE
    },
    Framework {
        name: Some("pydantic-ai"),
        signs: &[&[Product("pydantic-ai")]],
        marks_errors: MarksErrors::Always,
        output_tools: OutputTools::Last,
        ..Framework::NONE
    },
    Framework {
        name: Some("openai-agents"),
        signs: &[&[Product("Agents/Python")], &[Product("Agents/JavaScript")], &[Product("openai-agents")]],
        marks_errors: MarksErrors::Never,
        output_tools: OutputTools::None,
        adds_no_prompts: true,
        ..Framework::NONE
    },
    Framework { name: Some("vercel-ai"), signs: &[&[Product("ai")], &[Product("vercel-ai")]], ..Framework::NONE },
    // It takes results in the form of OpenAI's API, which has no mark to pass on.
    Framework { signs: &[&[Product("litellm")]], marks_errors: MarksErrors::Never, ..Framework::NONE },
];

impl Framework {
    /// The framework that has this name as an agent.
    pub(crate) fn named(name: &str) -> &'static Self {
        FRAMEWORKS.iter().find(|framework| framework.name == Some(name)).unwrap_or(&Self::NONE)
    }

    pub(crate) fn of(request: &Opening<'_>) -> &'static Self {
        FRAMEWORKS.iter().find(|framework| framework.sent(request)).unwrap_or(&Self::NONE)
    }
}

impl RequestOutline<'_> {
    /// The name of the framework that sent this first request of a session, and its version if the request has that.
    pub fn framework_and_version(&self) -> Option<(&'static str, &str)> {
        let request = Opening::of(self, self.latest.first().map_or("", String::as_str));
        let framework = Framework::of(&request);
        Some((framework.name?, framework.version(request.user_agent).unwrap_or_default()))
    }
}

/// Patterns for the start of a result that a framework wrote itself, in place of the tool's. The first that fits decides.
pub(super) const WRITTEN_RESULTS: &[(&str, CallStatus)] = &[
    // OpenAI Agents
    (r"An error occurred while running the tool\..*Invalid JSON input for tool", CallStatus::Invalid),
    (r"An error occurred while parsing tool arguments", CallStatus::Invalid),
    (r"An error occurred while running the tool\.", CallStatus::Failed),
    (r"Tool '[^']+' timed out after ", CallStatus::Failed),
    (r"Tool '[^']+' not found\.$", CallStatus::Invalid),
    (r"Tool execution was not approved\.$", CallStatus::Denied),
    (r"Multiple handoffs detected, ignoring this one\.$", CallStatus::Denied),
    // LangGraph and LangChain
    (r"Error: \S+ is not a valid tool, try one of \[", CallStatus::Invalid),
    (r#"(Error: ToolInvocationError\(.)?Error invoking tool '[^']+' with kwargs "#, CallStatus::Invalid),
    (r"Error: (Failed to parse structured output|Model incorrectly returned multiple structured)", CallStatus::Invalid),
    (r"Error: .*\n Please fix your mistakes\.$", CallStatus::Failed),
    (r"Tool '[^']+' failed after [0-9]+ attempt", CallStatus::Failed),
    (r"User rejected the tool call for `", CallStatus::Denied),
    (r"Tool call limit exceeded\. ", CallStatus::Denied),
    (r"Returning structured response: ", CallStatus::Succeeded),
    // LangGraph and smolagents
    (r"Error executing (tool|request to team member) '[^']+' with (kwargs|arguments) ", CallStatus::Failed),
    // pydantic-ai, which has written its errors both bare and as `{"error": ...}`
    (r#"(\{"error": ?")?Unknown tool name: '"#, CallStatus::Invalid),
    (r#"(\{"error": ?)?\[\{"type": ?"[a-z_]+", ?"loc": ?\["#, CallStatus::Invalid),
    (r"[0-9]+ validation errors?:.*Fix the errors and try again\.$", CallStatus::Invalid),
    (r#"(\{"error": ?")?The tool call was denied\."#, CallStatus::Denied),
    (r#"(\{"error": ?")?The tool call was interrupted before a result"#, CallStatus::Interrupted),
    (r#"(\{"error": ?")?(Tool not executed|Output tool not used) - a final result"#, CallStatus::Denied),
    (r#"(\{"error": ?")?Output tool not used - "#, CallStatus::Failed),
    (r".*\n\nFix the errors and try again\.$", CallStatus::Failed),
    // smolagents
    (r"Unknown tool \S+, should be one of: ", CallStatus::Invalid),
    (r"Argument (\S+ )?(is required|is not in the tool's input schema|has type ')", CallStatus::Invalid),
    (r"(Error in code parsing:|Code parsing failed on line )", CallStatus::Invalid),
    // mini-swe-agent
    (r"Commands not executed\. ", CallStatus::Denied),
    // The Vercel AI SDK
    (r"(Model tried to call unavailable tool '|Invalid input for tool \S+: )", CallStatus::Invalid),
    (r"Tool (call )?execution denied( by user)?\.$", CallStatus::Denied),
    // A patch in the form of Codex's
    (r"(Exit code: 0\n.*)?Success\. Updated the following files:\n", CallStatus::Succeeded),
];

/// Patterns for the start of a message in the user's role with which a framework refuses the model's last answer.
pub(super) const REJECTIONS: &[&str] = &[
    // pydantic-ai
    r"Your previous response failed the application's validation",
    r"(Validation feedback:\n|[0-9]+ validation errors?:|Please ).*\n\nFix the errors and try again\.$",
    r"<system>",
    // LangChain
    r"Error: .*\n Please fix your mistakes\.$",
    // mini-swe-agent
    r"(Format|Tool call) error:\s+<error>",
    r"Please always provide EXACTLY ONE action",
    r"Your previous response reached the output token limit",
    r"No tool calls found in the response\.",
    r"(Error parsing tool call arguments: |Unknown tool '[^']*'\.|Missing 'command' argument in bash tool call)",
];

/// How smolagents words a step's outcome, and the other messages that it may join to one.
pub(super) const OBSERVATION_START: &str = "Observation:\n";
pub(super) const ERROR_START: &str = r"(?:Call id: .*\n)?Error:\n";
pub(super) const ERROR_END: &str = "\nNow let's retry: take care not to repeat previous errors!";
pub(super) const JOINED_STARTS: &[&str] = &[SMOLAGENTS_TASK, "Based on the above, please provide an answer"];
/// What stands before the statement of a program that raised, and after it.
pub(super) const FAILED_STATEMENT: [&str; 2] = ["Code execution failed at line '", "' due to: "];

/// The language of the fence, or the tag, around a command for mini-swe-agent.
pub(super) const MINI_FENCE: &str = "mswea_bash_command";
/// A command that prints one of these first ends a run of mini-swe-agent.
pub(super) const SUBMIT_MARKERS: [&str; 2] = ["COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "MINI_SWE_AGENT_FINAL_OUTPUT"];

/// The names of the tools that take a run's answer in pydantic-ai, smolagents, LiteLLM and LangChain.
pub(super) const OUTPUT_NAMES: &str = "final_result.*|final_answer|json_tool_call|response_format.*";
/// What programs call a tool of their own that stops the loop, in snake case. `submit_order` is not among them: it does
/// work, and a run may die in it.
pub(super) const FINAL_NAMES: &str = concat!(
    "answer|respond|done|finish|submit|terminate|structured_output|attempt_completion",
    "|(?:complete|finish|end)_(?:task|run)|task_(?:complete|completed|done)",
    "|(?:submit|final|return|give|provide)_(?:final_)?",
    "(?:answer|result|output|response|solution|report|verdict|summary|findings|review|decision",
    "|patch|plan|grade|score|analysis|assessment|classification|evaluation|recommendation|diagnosis|work)s?",
);
/// What the description of such a tool says.
pub(super) const FINAL_DESCRIPTIONS: &str = concat!(
    r"^(?:the|(?:submit|provide|return|give|record|report)s? (?:the|your|a)) final (?:answer|response|result|output)",
    r"|\b(?:ends|finishes|terminates|to end|to finish|and end|and finish) (?:the|this) (?:conversation|run|task|loop)\b",
    r"|^Respond with a JSON object\.$",
);

/// How the names of tools start that hand a conversation to another agent, whose name follows.
pub(super) const HANDOFF_STARTS: &[&str] =
    &["transfer_to_", "transfer_back_to_", "handoff_to_", "hand_off_to_", "escalate_to_", "switch_to_"];
/// How OpenAI Agents starts the description of such a tool, whatever its name.
pub(super) const HANDOFF_DESCRIPTION: &str = "Handoff to the ";
/// OpenAI Agents answers a handoff with an object that has only this member, which names the next agent.
pub(super) const HANDOFF_RESULT_KEY: &str = "assistant";

/// The members in which Gemini's clients wrap a value that a tool returned: google-genai's, then pydantic-ai's.
pub(super) const VALUE_WRAPPERS: [&str; 2] = ["result", "return_value"];
/// The member in which the Vercel AI SDK and LiteLLM wrap a value or an error alike, beside the tool's `name` or alone.
pub(super) const NEUTRAL_WRAPPER: &str = "content";
