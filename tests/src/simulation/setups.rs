//! What a simulated process runs under.
//!
//! Each setup begins as one that the real [`Agent`] recorded: for the two phases of the memory, and for later sessions
//! that are given it. They are recorded once, in a temporary home, and all that belongs to this machine is taken out.

use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use rollbook_core::wire::Wire;
use rollbook_machine::Setup;
use rollbook_replay::FakeProvider;
use rollbook_runtime::{Agent, ApprovalPolicy, Backend, Hook, Memory, Reviewer, Role, SandboxMode, Settings};
use rollbook_trace::event::{Event, HookPoint};
use rollbook_trace::{Store, Trace};
use serde_json::{Value, json};

use super::Bug;
use super::model::TOPICS;
use crate::Stepper;

/// What MEMORY.md says, if the memory is on.
const FACTS: [Option<&str>; 3] = [None, Some("Tests run with make check."), Some("Releases are cut on Mondays.")];

/// What a session is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ordinary,
    Extraction,
    Consolidation,
}

impl Kind {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        match rng.u8(0..16) {
            0 => Self::Extraction,
            1 => Self::Consolidation,
            _ => Self::Ordinary,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ordinary => "ordinary session",
            Self::Extraction => "memory extraction",
            Self::Consolidation => "memory consolidation",
        }
    }
}

/// The part that one process plays.
pub(super) struct Part {
    pub(super) kind: Kind,
    pub(super) setup: Setup,
    /// What starts each of its turns.
    pub(super) prompt: &'static str,
    /// The fact in its memory.
    pub(super) remembered: Option<&'static str>,
    /// Which of the [`TOPICS`] its model prefers.
    pub(super) topic: usize,
}

impl Part {
    pub(super) fn draw(kind: Kind, rng: &mut Rng, bug: Option<Bug>) -> Self {
        let phase = match kind {
            Kind::Extraction => Some(&RECORDED.extraction),
            Kind::Consolidation => Some(&RECORDED.consolidation),
            Kind::Ordinary => None,
        };
        let topic = rng.usize(..TOPICS.len());
        let mut part = match phase.filter(|_| bug != Some(Bug::UnconfinedPhase)) {
            Some((setup, prompt)) => Self { kind, setup: setup.clone(), prompt, remembered: None, topic },
            None => {
                let fact = rng.usize(..FACTS.len());
                let setup = ordinary(RECORDED.later[fact].clone(), rng);
                Self { kind, setup, prompt: "Do the next step", remembered: FACTS[fact], topic }
            }
        };
        // A phase has these from the user's settings, like any session.
        let settings = &mut part.setup.settings;
        settings.wire_api = [Wire::Responses, Wire::Chat, Wire::Messages][rng.usize(0..3)];
        settings.remote_compaction = settings.wire_api == Wire::Responses && rng.u8(0..3) == 0;
        settings.model_auto_compact_token_limit = rng.bool().then(|| rng.u64(900..2_000));
        settings.tool_output_token_limit = 200;
        if rng.u8(0..4) == 0 {
            settings.request_max_retries = rng.u32(0..2);
            settings.stream_max_retries = rng.u32(0..2);
        }
        part
    }
}

fn ordinary(mut setup: Setup, rng: &mut Rng) -> Setup {
    let settings = &mut setup.settings;
    settings.approval_policy =
        [ApprovalPolicy::Untrusted, ApprovalPolicy::OnRequest, ApprovalPolicy::Never][rng.usize(0..3)];
    settings.sandbox_mode =
        [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite, SandboxMode::DangerFullAccess][rng.usize(0..3)];
    settings.features.code_mode = rng.u8(0..3) > 0;
    settings.max_turn_steps = (rng.u8(0..6) == 0).then_some(3);
    settings.approvals_reviewer = if rng.u8(0..3) == 0 { Reviewer::AutoReview } else { Reviewer::User };
    settings.agents.max_threads = rng.u32(1..6);
    settings.agents.max_depth = rng.u32(1..4);
    settings.snapshots.enabled = rng.bool();
    settings.model_takes_images = rng.u8(0..4) > 0;
    settings.output_schema = (rng.u8(0..6) == 0).then(|| r#"{"required": ["done"]}"#.into());
    setup.surroundings.attended = rng.u8(0..8) > 0;
    if rng.u8(0..4) > 0 {
        let mut reader = Role::default();
        reader.sandbox_mode = Some(SandboxMode::ReadOnly);
        setup.roles.insert("reader".into(), reader);
    }
    for _ in 0..rng.usize(0..2) * rng.usize(1..10) {
        setup.hooks.push(HOOKS[rng.usize(..HOOKS.len())].clone());
    }
    setup
}

/// At each point: two that always run, and one that runs only for some calls, compactions and starts.
static HOOKS: LazyLock<Vec<Hook>> = LazyLock::new(|| {
    let at = |point: &HookPoint| {
        let choosy = Hook::new(*point, "hook 3").matching("Bash|auto|startup").expect("a pattern");
        [Hook::new(*point, "hook 1"), Hook::new(*point, "hook 2"), choosy]
    };
    HookPoint::ALL.iter().flat_map(at).collect()
});

struct Recorded {
    /// Each phase's setup and prompt.
    extraction: (Setup, String),
    consolidation: (Setup, String),
    /// One for each of [`FACTS`].
    later: Vec<Setup>,
}

static RECORDED: LazyLock<Recorded> = LazyLock::new(|| {
    let root = tempfile::tempdir().expect("a temporary folder");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    runtime.block_on(record(&root.path().canonicalize().expect("a folder"))).expect("the memory's sessions run")
});

async fn record(root: &Path) -> Result<Recorded, Box<dyn std::error::Error>> {
    let home = root.join("home");
    let project = root.join("project");
    std::fs::create_dir_all(project.join(".git"))?;
    let store = Store::new(&home);
    let mut taught = Stepper::start(&Stepper::setup(Settings::for_model("simulated")), "Run the tests.");
    taught.reply("run make check");
    taught.finish(0, "ok");
    taught.reply("say They pass.");
    let taught = taught.trace();
    store.import(&taught)?;

    let call = taught.session().calls.keys().next().ok_or("no call")?.0;
    let script = format!("say {}\n---\nsay Done.", json!({"notes": [{"text": FACTS[1], "events": [call]}]}));
    let agent = |memories| {
        let mut settings = Settings::for_model("simulated");
        settings.sandbox_mode = SandboxMode::DangerFullAccess;
        settings.approval_policy = ApprovalPolicy::Untrusted;
        settings.features.memories = memories;
        settings.features.code_mode = true;
        let provider = FakeProvider::new(script.parse().expect("a script"));
        Agent::new(store.clone(), provider, settings).cwd(&project).env([("PATH", "/usr/bin:/bin")])
    };
    let read = |id: &str| store.find(id)?.read();
    let phase = |id: Option<String>| -> Result<_, Box<dyn std::error::Error>> {
        let trace = read(&id.ok_or("a phase did not run")?)?;
        let prompt = trace.session().root_turns().find_map(|turn| turn.prompt.as_ref()).ok_or("no prompt")?;
        Ok((serde_json::from_value(setup_of(&trace, root)?)?, trace.content(prompt).text))
    };
    // The user's agent has all that the phases must not get.
    let user = agent(true).hook(Hook::new(HookPoint::SessionStart, "true")).role("reader", Role::default());
    let memory = Memory::open(&home)?;
    let extraction = phase(memory.extract(&user, &taught.session().id).await??.extracted_by)?;
    let consolidation = phase(memory.consolidate(&user).await??)?;

    let mut later = Vec::new();
    for fact in FACTS {
        std::fs::write(Memory::file(&home), format!("# Memory\n- {}\n", fact.unwrap_or("Unread.")))?;
        // The last one has instructions too, which a resume under another takes back.
        if fact == FACTS[2] {
            std::fs::write(project.join("AGENTS.md"), "Keep changes small.")?;
        }
        let thread = agent(fact.is_some()).start_thread().await?;
        let id = thread.id().to_owned();
        thread.close()?;
        later.push(serde_json::from_value(lean(setup_of(&read(&id)?, root)?))?);
    }
    Ok(Recorded { extraction, consolidation, later })
}

/// The recorded setup, as it would be on any machine that has a sandbox and keeps the contents of `root` in `/`.
fn setup_of(trace: &Trace, root: &Path) -> Result<Value, Box<dyn std::error::Error>> {
    let configured = trace.records().iter().find(|record| matches!(record.event, Event::Configured { .. }));
    let Event::Configured { settings, .. } = trace.load(configured.ok_or("no settings")?)?.event else {
        unreachable!()
    };
    let mut setup = Setup::from_event(&settings)?;
    let found = &mut setup.surroundings;
    found.shell = "/bin/sh".into();
    found.date = "2025-01-01".into();
    found.os = "linux".into();
    found.backend = Some(Backend::Bubblewrap);
    Ok(serde_json::from_str(&serde_json::to_string(&setup)?.replace(&*root.to_string_lossy(), ""))?)
}

/// With two tools of an MCP server, one of which needs approval, and with no prose for the model. Every process and
/// every replay would parse and hash that prose, and the machine decides nothing by it.
fn lean(mut setup: Value) -> Value {
    for (name, prompt) in setup["prompts"].as_object_mut().expect("prompts") {
        *prompt = json!(name);
    }
    let tools = setup["tools"].as_array_mut().expect("a list");
    let any_object = json!(r#"{"type":"object"}"#);
    for tool in tools.iter_mut() {
        tool["spec"]["description"] = json!("");
        if tool["spec"]["parameters"].is_string() {
            tool["spec"]["parameters"] = any_object.clone();
        }
    }
    tools.extend([("find", "auto"), ("save", "prompt")].map(|(name, approval)| {
        json!({
            "spec": {"name": format!("mcp__notes__{name}"), "description": "", "parameters": any_object},
            "parallel": name == "find",
            "custom": true,
            "mcp": {"server": "notes", "name": name, "approval": approval, "read_only": name == "find"},
        })
    }));
    setup
}
