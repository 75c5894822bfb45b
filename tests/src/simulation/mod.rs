//! One seed chooses a session's settings, the model's replies, the provider's faults, the order in which effects end,
//! the user's interruptions and answers, what hooks and the reviewer say, failed writes, and crashes that lose what was not synced.
//!
//! Whatever it chooses, the history must resume, replay and pass `check`; no acknowledged event may be lost; no effect
//! may start before its event is durable, and no command twice; and no request may be one that a provider refuses.

mod disk;
mod properties;
mod world;

use std::collections::BTreeMap;

use fastrand::Rng;
use rollbook_runtime::driver::{Driver, Secrets};
use rollbook_runtime::machine::{Machine, Setup};
use rollbook_runtime::{ApprovalPolicy, Error, Hook, Reviewer, Role, SandboxMode, Settings};
use rollbook_trace::event::HookPoint;
use rollbook_trace::wire::Wire;
use rollbook_trace::{Log, Seq, Trace};

use self::disk::Disk;
pub use self::properties::sound;
use self::world::{Memory, Simulated};
use crate::Stepper;

/// A session that has not ended after this many steps never will.
const MOST_STEPS: u32 = 20_000;

/// A bug to plant, to show that the simulation would find it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// A sync returns without making anything durable.
    MissingSync,
}

/// A history that held.
pub struct History {
    /// Its log.
    pub trace: Trace,
    /// How many times its process died.
    pub crashes: u32,
    /// The machine as the live run had it, after each event at which it came to rest.
    pub states: BTreeMap<Seq, Machine>,
}

/// Runs one history.
///
/// # Errors
/// The promise that it broke.
pub fn simulate(seed: u64, bug: Option<Bug>) -> Result<History, String> {
    let mut rng = Rng::with_seed(seed);
    let (disk, mut memory) = (Disk::new(bug), Memory::default());
    let (mut setup, mut states) = (setup(&mut rng), BTreeMap::new());
    let crashes = rng.u32(0..4);
    for life in 0..=crashes {
        let dies = life < crashes;
        disk.fail_after(dies.then(|| rng.u32(0..120)), rng.u64(..));
        if rng.u8(0..4) == 0 {
            setup = self::setup(&mut rng);
        }
        let world = Simulated::new(rng.fork(), disk.clone(), &mut memory);
        let opened = match disk.recover()? {
            Some(trace) => Driver::resume(
                Log::after(&trace, disk.clone()).map_err(|error| error.to_string())?,
                world,
                Secrets::default(),
                &trace,
                &setup,
            ),
            None => Driver::start(Log::new(disk.clone()), world, Secrets::default(), "simulated", &setup),
        };
        match opened.and_then(|driver| live(driver, &mut rng, dies, &mut states)) {
            Ok(()) => {}
            Err(Error::Log(_)) if disk.has_failed() => {}
            Err(error) => return Err(error.to_string()),
        }
        if dies {
            disk.crash(&mut rng);
        }
        memory.problem.take().map_or(Ok(()), Err)?;
        let survived = disk.recover()?;
        properties::kept(survived.as_ref(), &memory.acknowledged)?;
        survived.as_ref().map_or(Ok(()), sound)?;
    }
    let trace = disk.recover()?.ok_or("nothing was written")?;
    properties::settled(&trace)?;
    Ok(History { trace, crashes, states })
}

fn setup(rng: &mut Rng) -> Setup {
    let mut settings = Settings::for_model("simulated");
    settings.wire_api = [Wire::Responses, Wire::Chat, Wire::Messages][rng.usize(0..3)];
    settings.remote_compaction = settings.wire_api == Wire::Responses && rng.u8(0..3) == 0;
    settings.approval_policy =
        [ApprovalPolicy::Untrusted, ApprovalPolicy::OnRequest, ApprovalPolicy::Never][rng.usize(0..3)];
    settings.sandbox_mode =
        [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite, SandboxMode::DangerFullAccess][rng.usize(0..3)];
    settings.model_auto_compact_token_limit = rng.bool().then(|| rng.u64(2_600..4_000));
    settings.features.code_mode = rng.u8(0..3) > 0;
    settings.max_turn_steps = (rng.u8(0..6) == 0).then_some(3);
    // Short, so that the time goes into histories and not into hashing one prompt.
    settings.base_instructions = Some("Work.".into());
    settings.tool_output_token_limit = 200;
    settings.approvals_reviewer = if rng.u8(0..3) == 0 { Reviewer::AutoReview } else { Reviewer::User };
    (settings.agents.max_threads, settings.agents.max_depth) = (rng.u32(1..4), rng.u32(1..3));
    let mut setup = with_mcp_tools(&Stepper::setup(settings));
    if rng.u8(0..4) > 0 {
        let mut reader = Role::default();
        reader.sandbox_mode = Some(SandboxMode::ReadOnly);
        setup.roles.insert("reader".into(), reader);
    }
    for _ in 0..rng.usize(0..2) * rng.usize(1..10) {
        let point = HookPoint::ALL[rng.usize(..HookPoint::ALL.len())];
        let hook = Hook::new(point, format!("hook {}", rng.u8(0..3)));
        setup.hooks.push(hook.matching(if rng.bool() { "" } else { "Bash|auto|startup" }).expect("a pattern"));
    }
    setup
}

/// `setup` as it is recorded when a server has listed two tools, one of which needs approval.
fn with_mcp_tools(setup: &Setup) -> Setup {
    let mut recorded = serde_json::json!(setup);
    for (name, approval) in [("find", "auto"), ("save", "prompt")] {
        recorded["tools"].as_array_mut().expect("a list").push(serde_json::json!({
            "spec": {"name": format!("mcp__notes__{name}"), "description": "", "parameters": r#"{"type":"object"}"#},
            "parallel": name == "find",
            "custom": true,
            "mcp": {"server": "notes", "name": name, "approval": approval, "read_only": name == "find"},
        }));
    }
    serde_json::from_value(recorded).expect("a setup")
}

/// One process's life: a few turns, unless it `dies` first.
fn live(
    mut driver: Driver<Simulated<'_>>,
    rng: &mut Rng,
    dies: bool,
    states: &mut BTreeMap<Seq, Machine>,
) -> Result<(), Error> {
    let mut turns = rng.u32(1..4);
    for step in 0..MOST_STEPS {
        match (driver.machine().is_busy(), rng.u8(0..100)) {
            (_, 0..2) if dies => return Ok(()),
            (false, _) if turns == 0 => return driver.stop(),
            (false, 0..12) => match driver.compact() {
                Err(Error::CallsPending) => {}
                other => other?,
            },
            (false, _) => {
                turns -= 1;
                driver.input(&format!("Do step {step}.").into())?;
            }
            (true, 2) => driver.interrupt()?,
            (true, 4..7) => driver.input(&format!("Also mind {step}.").into())?,
            (true, 7..12) => driver.tick()?,
            (true, 12) => driver.interrupt_agent("agent_1")?,
            (true, _) => {
                let Some(report) = driver.world().next_report() else {
                    driver.world().fail("the machine is busy, and waits for nothing".into());
                    return Ok(());
                };
                driver.report(report)?;
            }
        }
        let seq = driver.world().last_acknowledged();
        states.entry(seq).or_insert_with(|| driver.machine().clone());
    }
    driver.world().fail("the session does not end".into());
    Ok(())
}
