//! The parts of events about sessions, turns and compactions.

use serde::{Deserialize, Serialize};

use crate::declare::known_word;
use crate::{Payload, words};

/// What a thread runs under. It holds the names of secrets, never their values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// The model's name.
    pub model: Option<String>,
    /// The provider's name.
    pub provider: Option<String>,
    /// The working folder.
    pub cwd: Option<String>,
    /// How many tokens the model is declared to take.
    pub context_window: Option<u64>,
    /// The system prompt.
    pub instructions: Option<Payload>,
    /// The tools on offer, as a JSON array.
    pub tools: Option<Payload>,
    /// Whatever else the agent goes by, as a JSON object in its own terms.
    pub options: Option<Payload>,
}

words! {
    /// How a turn ended.
    Outcome {
        /// The model answered.
        Completed = "completed",
        /// An error ended it.
        Failed = "failed",
        /// A person stopped it.
        Interrupted = "interrupted",
        /// No end was recorded: it is still running, or its process was killed.
        Unfinished = "unfinished",
        /// The source's format records no ends.
        Unknown = "unknown",
    }
}

words! {
    /// Why an agent asked a model something that is no part of a conversation.
    SidePurpose {
        /// For a name for the session.
        Title = "title",
        /// To choose a model, or who speaks next.
        Routing = "routing",
        /// To extract, tidy or select memories.
        Memory = "memory",
        /// To learn whether the key works, or how much quota is left.
        Probe = "probe",
        /// For what the user might type next.
        Suggestion = "suggestion",
        /// For a summary that is not known to be for a compaction.
        Summary = "summary",
        /// To judge a call's safety, or whether the agent is going in circles.
        Check = "check",
        /// Anything else.
        Other = "other",
    }
}

pub(super) fn side_or_other<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<SidePurpose>, D::Error> {
    Ok(Some(known_word(from)?.unwrap_or(SidePurpose::Other)))
}

words! {
    /// Why a compaction ran.
    Trigger {
        /// The context reached the agent's limit.
        Limit = "limit",
        /// The provider refused a request as too long.
        Overflow = "overflow",
        /// A person asked.
        Manual = "manual",
        /// The source does not say.
        Unknown = "unknown",
    }
}

words! {
    /// Something that a kind of source cannot know. Views say "not recorded" there instead of guessing.
    Gap {
        /// The bytes of requests.
        RequestBodies = "request_bodies",
        /// The parts of recorded requests that the model does not read: their metadata and their marks for the cache.
        RequestMetadata = "request_metadata",
        /// The tools that were offered.
        ToolSchemas = "tool_schemas",
        /// HTTP statuses.
        HttpStatus = "http_status",
        /// Attempts that left no output and were retried.
        Retries = "retries",
        /// Approval requests and answers.
        Approvals = "approvals",
        /// The ends of turns.
        TurnEnds = "turn_ends",
        /// Token usage.
        Usage = "usage",
        /// The final count of some replies' output tokens, so that a total is a lower bound.
        OutputTokens = "output_tokens",
        /// The tokens of a request that wrote a summary.
        SummaryTokens = "summary_tokens",
        /// The system prompt and the project's instructions.
        Instructions = "instructions",
        /// What the user asked.
        Prompts = "prompts",
        /// The requests and calls for which a stream of events has no item.
        SilentSteps = "silent_steps",
        /// The work of a sub-agent whose file is not among those read.
        SubAgents = "sub_agents",
        /// Secrets, which were replaced when it was exported.
        Redacted = "redacted",
        /// How tools ran and what they changed: a proxy sees only what the model is told of it.
        ToolRuns = "tool_runs",
        /// What a model did for a POST that the proxy could not decode.
        UndecodedRequests = "undecoded_requests",
        /// Records that were damaged or missing in the session that this one was exported from.
        LostRecords = "lost_records",
    }
}

impl Gap {
    /// The words for it in a sentence.
    pub fn describe(self) -> &'static str {
        match self {
            Self::RequestBodies => "request bodies",
            Self::RequestMetadata => "the metadata and cache marks of requests",
            Self::ToolSchemas => "tool schemas",
            Self::HttpStatus => "HTTP status",
            Self::Retries => "retries",
            Self::Approvals => "approvals",
            Self::TurnEnds => "turn ends",
            Self::Usage => "token usage",
            Self::OutputTokens => "some output tokens",
            Self::SummaryTokens => "the tokens of some summaries",
            Self::Instructions => "instructions",
            Self::Prompts => "the prompts",
            Self::SilentSteps => "requests and calls that printed no event",
            Self::SubAgents => "the work of some sub-agents",
            Self::Redacted => "text that was redacted",
            Self::ToolRuns => "how tools ran",
            Self::UndecodedRequests => "what a model did for requests that were not decoded",
            Self::LostRecords => "records that were lost before it was exported",
        }
    }
}
