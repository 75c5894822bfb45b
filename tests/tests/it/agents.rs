//! Sub-agents.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rollbook_machine::Effect;
use rollbook_replay::FakeProvider;
use rollbook_runtime::cell::Engine;
use rollbook_runtime::driver::Report;
use rollbook_runtime::{ApprovalPolicy, Consent, Settings};
use rollbook_tests::Stepper;
use rollbook_trace::event::{CallResult, CallStatus, Ending, Event, Outcome};
use rollbook_trace::{CallId, Node, OwnerGraph, Relation, Stats, Trace};
use serde_json::json;

use crate::support::{Place, Server, body};

const SPAWN: &str = "call spawn_agent {\"message\": \"Count the files.\"}\n";

/// How each sub-agent's last turn ended, and whether it is closed.
fn children(trace: &Trace) -> Vec<(Outcome, bool)> {
    let children = trace.session().threads.values().filter(|thread| thread.parent.is_some());
    children.map(|it| (trace.session().turns[&it.turn.unwrap()].outcome, it.closed.is_some())).collect()
}

/// The root asks for six children, each of which runs a cell. The second fails, and the third is interrupted.
fn six_at_once(seed: u64) -> Trace {
    let cell =
        "cell const run = cmd => tools.exec_command({cmd});\n  text(await Promise.race([run('ls'), run('pwd')]));";
    let mut script = format!("{}---\nsay Waiting.\n---\n{}", SPAWN.repeat(7), "say Heard.\n---\n".repeat(7));
    for child in 1..=6 {
        let last = if child == 2 { "http 400 Refused.".into() } else { format!("say Result {child}.") };
        script += &format!("for agent_{child}\n{cell}\n---\nfor agent_{child}\n{last}\n---\n");
    }
    let mut settings = Settings::for_model("m");
    settings.features.code_mode = true;
    settings.base_instructions = Some("Work.".into());
    let provider = FakeProvider::new(script.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut session = Stepper::start(&Stepper::setup(settings), "Use six sub-agents.");
    let mut engines = BTreeMap::<CallId, Engine>::new();
    let mut pending = Vec::<VecDeque<Report>>::new();
    let mut interrupted = false;
    while session.driver.machine().is_busy() {
        for effect in session.take_all() {
            pending.push(match effect {
                Effect::Infer { inference, request, .. } => {
                    let served = provider.answer(&request);
                    let head = Report::Head { inference, status: served.status, headers: served.headers };
                    [
                        head,
                        Report::Body { inference, bytes: served.body.into() },
                        Report::End { inference, ending: Ending::Closed },
                    ]
                    .into()
                }
                Effect::Step { step, cell, wake } => {
                    [Report::Paused { step, pause: engines.entry(cell).or_default().step(&wake).into() }].into()
                }
                Effect::Run { call, .. } => {
                    [Report::Finished { call, result: CallResult::exited(0, "out").into() }].into()
                }
                _ => continue,
            });
        }
        // Each child has its cell under way before any call ends.
        let is_held = |reports: &VecDeque<Report>| engines.len() < 6 && matches!(reports[0], Report::Finished { .. });
        let ready: Vec<_> = (0..pending.len()).filter(|at| !is_held(&pending[*at])).collect();
        if engines.len() == 6 && !std::mem::replace(&mut interrupted, true) {
            session.driver.interrupt_agent("agent_3").unwrap();
            continue;
        }
        let report = pending[rng.choice(ready).expect("something to wait for")].pop_front().unwrap();
        pending.retain(|reports| !reports.is_empty());
        session.driver.report(report).unwrap();
    }
    session.verified()
}

#[test]
fn six_children_that_run_cells_at_once_replay_over_200_interleavings() {
    use Outcome::{Completed, Failed, Interrupted};
    let mut orders = BTreeSet::new();
    for seed in 0..200 {
        let trace = six_at_once(seed);
        let session = trace.session();
        let expected = [Completed, Failed, Interrupted, Completed, Completed, Completed];
        assert_eq!(
            (session.outcome(), children(&trace)),
            (Completed, expected.map(|it| (it, false)).into()),
            "seed {seed}"
        );
        assert!(session.threads.values().skip(1).all(|child| child.delivered_by == [None]), "seed {seed}");
        assert_eq!(json!(Stats::of(session))["code_cells"], 6);
        let last = session.inferences.keys().next_back().unwrap();
        let heard = String::from_utf8(trace.request_body(*last).unwrap().unwrap()).unwrap();
        let news = ["Result 1.", "Refused.", "interrupted", "Result 6.", "which is the limit"];
        assert!(news.iter().all(|text| heard.contains(text)), "seed {seed}");
        orders.insert(trace.records().iter().map(|record| record.event.kind().to_owned()).collect::<Vec<_>>());
    }
    assert!(orders.len() > 190, "only {} orders differ", orders.len());
}

#[test]
fn spawn_wait_send_and_close_on_every_wire_with_owners_and_deliveries() {
    let root = [SPAWN, "call send_input {\"target\": \"agent_1\", \"message\": \"And the lines.\"}\n"]
        .map(|first| first.to_owned() + "call wait_agent");
    let close =
        "call close_agent {\"target\": \"agent_1\"}\ncall send_input {\"target\": \"agent_1\", \"message\": \"x\"}";
    for wire in ["responses", "chat", "messages"] {
        let replies = [
            &root[0],
            "patch *** Add File: count\n  +2",
            "say Two files.",
            "say Two.",
            &root[1],
            "say Nine lines.",
            close,
            "say Nine.",
        ];
        let place = Place::new();
        let server = Server::new(&replies);
        place.configure(&server.config(wire));
        let ran = place.run(&["run", "PRIVATE: use a sub-agent."]).exits(0).stderr_contains("[agent_1] patch count");
        assert_eq!(ran.stdout, "Two.\n");
        let events = place.run(&["run", "--json", "resume", "--last", "More."]).exits(0).json_lines();
        let states = events.iter().map(|event| &event["item"]["agents_states"]["agent_1"]["message"]);
        assert_eq!(states.filter(|message| **message == "Nine lines.").count(), 2, "the wait, and the close");

        let has = |at: usize, text: &str| server.seen()[at].body.contains(text);
        assert!(has(1, "Count the files.") && !has(1, "PRIVATE") && !has(1, "spawn_agent"), "{wire}");
        assert!(
            has(3, "Two files.")
                && has(5, "Two files.")
                && has(7, "agent_1 is closed")
                && !has(7, "subagent_notification")
        );
        let trace = place.verified();
        let graph = OwnerGraph::of(trace.session());
        let child = trace.session().threads.values().nth(1).unwrap();
        let names = |nodes: Vec<&Node>| -> Vec<_> {
            nodes.iter().map(|it| trace.session().calls[&CallId(it.seq().unwrap())].name.clone()).collect()
        };
        assert_eq!(names(graph.targets(&Node::Thread(child.id), Relation::DeliveredTo)), ["wait_agent", "wait_agent"]);
        assert_eq!(names(graph.sources(&Node::Thread(child.id), Relation::Messaged)), ["send_input"]);
        place
            .run(&["why", "last", "count"])
            .stdout_contains("thread agent_1")
            .stdout_contains("spawn_agent: Count the files.");
        assert_eq!(place.run(&["check", "last", "--json"]).json()["rules"]["child-has-outcome"], "held");
    }
}

#[test]
fn a_role_narrows_and_cannot_widen_and_context_shows_what_the_child_had() {
    let place = Place::new();
    place.write("AGENTS.md", "House rules.");
    place.write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\n");
    place.configure(
        "sandbox_mode = 'workspace-write'\napproval_policy = 'never'\n\
        sandbox_workspace_write = { exclude_slash_tmp = true, exclude_tmpdir_env_var = true }\n\
        [agents.reader]\ndescription = 'Only reads.'\ndeveloper_instructions = 'Be brief.'\nmodel = 'small'\n\
        sandbox_mode = 'read-only'\ndisabled_tools = ['update_plan']\n[agents.wild]\nsandbox_mode = 'danger-full-access'",
    );
    let spawn = |role: &str| {
        format!("call spawn_agent {{\"message\": \"Write.\", \"agent_type\": \"{role}\"}}\ncall wait_agent\n")
    };
    let write = |agent: &str, path: &str| {
        format!("for {agent}\npatch *** Add File: {path}\n  +x\n---\nfor {agent}\nsay No.\n---\n")
    };
    let script = ["reader", "wild", "nobody"].map(spawn).concat() + "---\nsay Done.\n---\n";
    let ran = place.play(&(script + &write("reader_1", "inside") + &write("wild_2", "../outside")), &["Go."]).exits(0);
    ran.stderr_contains("`wild` asks for a wider sandbox").stderr_contains("The roles are: default, reader, wild.");
    assert_eq!((place.read("inside"), place.read("../outside")), (None, None));
    assert_eq!(place.verified().session().calls.values().filter(|it| it.status == CallStatus::Denied).count(), 2);
    let context = place
        .run(&["context", "last", "--request", "2", "--full"])
        .stdout_contains("Sent by reader_1: small over responses, read-only");
    context
        .stdout_contains("Be brief.")
        .stdout_contains("House rules.")
        .stdout_contains("SKILL.md")
        .stdout_contains("Tools: exec_command, write_stdin, apply_patch, view_image\n");
    place
        .run(&["context", "last", "--request", "1", "--full"])
        .stdout_contains("reader: Only reads.")
        .neither_stream_contains("Be brief.");
    place.run(&["replay", "last", "-c", "max_turn_steps=50"]).exits(0);

    for (role, told) in
        [("sandbox = 'x'", "no key of a role"), ("disabled_tools = ['exec_comand']", "nearest is `exec_command`")]
    {
        place.configure(&format!("[agents.reader]\n{role}"));
        place.play("say Done.", &["Go."]).exits(2).stderr_contains(told);
    }
}

#[test]
fn a_child_s_approval_reaches_the_terminal_under_its_name() {
    let place = Place::new();
    let script = format!("{SPAWN}call wait_agent\n---\nrun touch made\n---\nsay Made.\n---\nsay Done.");
    let mut terminal = crate::terminal::Terminal::open(place.scripted(&script, &["-a", "untrusted", "Go."]));
    terminal.shows("Approval needed by agent_1").shows("touch made").shows("the turn:").types("y").succeeds();
    assert!(place.read("made").is_some() && children(&place.verified()) == [(Outcome::Completed, false)]);
}

#[test]
fn depth_is_limited_and_an_abort_at_any_depth_ends_the_whole_family() {
    let mut settings = Settings::for_model("m");
    settings.agents.max_depth = 2;
    settings.approval_policy = ApprovalPolicy::Untrusted;
    let mut session = Stepper::start(&Stepper::setup(settings), "Go.");
    let offered = [0, 1].map(|_| body(&session.reply(&format!("{SPAWN}call wait_agent"))).contains("spawn_agent"));
    assert_eq!((offered, body(&session.reply("run make")).contains("spawn_agent")), ([true, true], false));
    assert_eq!(session.consent(Consent::Abort).agent.as_deref(), Some("agent_2"));
    let trace = session.verified();
    assert_eq!(
        (trace.session().outcome(), children(&trace)),
        (Outcome::Interrupted, vec![(Outcome::Interrupted, true); 2])
    );
}

#[test]
fn an_interrupt_or_a_kill_ends_a_child_and_its_command_and_the_parent_is_told() {
    use rustix::process::{Pid, Signal, kill_process, test_kill_process};
    let cases =
        [(Signal::INT, Outcome::Interrupted, "interrupted"), (Signal::KILL, Outcome::Unfinished, "was killed while")];
    for (signal, outcome, told) in cases {
        let place = Place::new();
        let mut child = place.play_until_started(
            &format!("{SPAWN}call wait_agent\n---\nrun echo $$ > started; exec sleep 600"),
            &["Go."],
        );
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
        let pid = Pid::from_raw(place.read("started").unwrap().trim().parse().unwrap()).unwrap();
        crate::support::wait_until("the command is gone", || test_kill_process(pid).is_err());
        place.play("say Noted.", &["resume", "--last"]).exits(0);
        assert_eq!(children(&place.verified()), [(outcome, true)]);
        place.run(&["context", "last", "--full"]).stdout_contains("subagent_notification").stdout_contains(told);
    }
}

#[test]
fn a_child_cannot_type_into_its_parent_s_shell() {
    let place = Place::new();
    place.configure("features.code_mode = true");
    let start = "cell const {session_id} = await tools.exec_command({cmd: 'sh', tty: true, yield_time_ms: 250});\n";
    let tries = "cell for (let session_id = 1; session_id < 40; session_id++)\n  \
        await tools.write_stdin({session_id, chars: 'touch made\\n'}).catch(error => text(error.message));";
    place
        .play(&format!("{start}{SPAWN}call wait_agent\n---\n{tries}\n---\nsay No.\n---\nsay Done."), &["Go."])
        .exits(0);
    place.run(&["show", "last", "--full"]).stdout_contains("belongs to another agent");
    assert_eq!(place.read("made"), None);
}

#[test]
fn a_forged_result_or_wider_settings_for_a_child_do_not_replay() {
    let mut session = Stepper::start(&Stepper::setup(Settings::for_model("m")), "Go.");
    for reply in [&format!("{SPAWN}call wait_agent"), "say Two.", "say Done."] {
        session.reply(reply);
    }
    let trace = session.verified();
    let child = *trace.session().threads.keys().nth(1).unwrap();
    for widened in [false, true] {
        let medium = rollbook_core::log::MemoryMedium::default();
        let mut log = rollbook_core::log::Log::new(medium.clone());
        for record in trace.records() {
            let mut event = trace.load(record).unwrap().event;
            let swap =
                |payload: &rollbook_trace::Payload, from, to| trace.text(payload).replace(from, to).as_str().into();
            match &mut event {
                Event::Configured { thread, settings, .. } if widened && *thread == child => {
                    settings.options =
                        Some(swap(settings.options.as_ref().unwrap(), "workspace-write", "danger-full-access"));
                }
                Event::CallFinished { result, .. } if !widened => result.output = swap(&result.output, "Two.", "Ten."),
                _ => {}
            }
            log.append(record.time, event).unwrap();
        }
        log.sync().unwrap();
        let forged = Trace::from_bytes("forged", medium.contents()).unwrap();
        let divergence = rollbook_replay::replay(&forged, &Default::default()).unwrap().divergence.unwrap();
        assert_eq!(
            forged.record(divergence.event).unwrap().event.kind(),
            if widened { "configured" } else { "call_finished" }
        );
    }
}
