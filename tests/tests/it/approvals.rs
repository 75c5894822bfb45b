//! Policy and approvals, which are an axis apart from the sandbox.

use rollbook_core::build;
use rollbook_machine::{Effect, Setup};
use rollbook_runtime::{ApprovalPolicy, Consent, Rules, SandboxMode, Settings};
use rollbook_tests::Stepper;
use rollbook_trace::event::{Access, CallResult, CallStatus, Decider, Outcome, Scope, Verdict};
use rollbook_trace::{Seq, Stats};

use crate::support::{Place, body};

const RULES: &str = r#"
rule = [
  { prefix = ["deploy"], decision = "forbid" },
  { prefix = ["publish"], decision = "ask" },
  { prefix = ["test"], decision = "allow" },
  { prefix = ["fetch"], decision = "allow", sandbox = false },
]"#;
const ESCALATED: &str = r#"call exec_command {"cmd": "make install", "sandbox_permissions": "require_escalated", "justification": "It writes to /opt."}"#;

fn setup(policy: ApprovalPolicy, sandbox: SandboxMode) -> Setup {
    let mut settings = Settings::for_model("m");
    settings.approval_policy = policy;
    settings.sandbox_mode = sandbox;
    let mut setup = Stepper::setup(settings);
    setup.rules = Rules::parse("rules.toml", RULES).unwrap();
    setup.surroundings.protected.push("/tmp/rollbook-home".into());
    setup
}

fn usual() -> Setup {
    setup(ApprovalPolicy::OnRequest, SandboxMode::WorkspaceWrite)
}

fn asks(session: &mut Stepper) -> bool {
    matches!(session.effects(), [Effect::Ask { .. }])
}

/// What becomes of a call: `--` it is refused, `?` it is asked about, then `s` it runs in the sandbox or `F` outside.
fn fate(setup: &Setup, call: &str, consent: Consent) -> String {
    let mut session = Stepper::start(setup, "Go.");
    session.reply(call);
    let asked = asks(&mut session).then(|| session.consent(consent)).is_some();
    let ran = !session.running().is_empty();
    let trace = session.verified();
    let call = trace.session().calls.values().next().unwrap();
    assert_eq!((call.start.is_some(), call.status == CallStatus::Denied), (ran, !ran));
    let access = call.access.map_or('-', |access| if access == Access::Full { 'F' } else { 's' });
    format!(
        "{}{access}",
        if asked {
            '?'
        } else if ran {
            ' '
        } else {
            '-'
        }
    )
}

#[test]
fn each_cell_of_policy_by_sandbox_by_verdict() {
    let extra = r#"call exec_command {"cmd": "make", "sandbox_permissions": "with_additional_permissions", "additional_permissions": {"network": {"enabled": true}}}"#;
    let escalated_allowed = r#"call exec_command {"cmd": "test all", "sandbox_permissions": "require_escalated"}"#;
    // In each group: read-only, workspace-write, danger-full-access.
    let table = [
        //untrusted  on-request   never
        (" s  s  F |  s  s  F |  s  s  F", "run ls"),
        ("?s ?s ?F |  s  s  F |  s  s  F", "run make"),
        ("?s ?s ?F | ?s ?s ?F | -- -- --", "run rm -rf build"),
        (" s  s  F |  s  s  F |  s  s  F", "run test all"),
        (" F  F  F |  F  F  F |  F  F  F", "run fetch all"),
        (" s  s  F |  s  s  F |  s  s  F", r#"call exec_command {"cmd": "fetch all", "workdir": "sub"}"#),
        ("?s ?s ?F | ?s ?s ?F | -- -- --", "run ls && publish it"),
        ("-- -- -- | -- -- -- | -- -- --", "run test all; deploy it"),
        ("?F ?F ?F | ?F ?F  F | -- --  F", ESCALATED),
        ("?F ?F  F | ?F ?F  F | -- --  F", escalated_allowed),
        ("?s ?s ?F | ?s ?s  F | -- --  F", extra),
        ("?F ?s ?F | ?F  s  F | --  s  F", "patch *** Delete File: inside"),
        ("?F ?F ?F | ?F ?F  F | -- --  F", "patch *** Delete File: sub/../../outside"),
        ("?F ?F ?F | ?F ?F  F | -- --  F", "patch *** Delete File: .git/hooks/pre-commit"),
        ("?F ?F ?F | ?F ?F  F | -- --  F", "patch *** Delete File: /tmp/rollbook-home/config.toml"),
    ];
    let modes = [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite, SandboxMode::DangerFullAccess];
    for (expected, call) in table {
        let row = |consent: Consent| {
            let group = |policy| modes.map(|mode| fate(&setup(policy, mode), call, consent.clone())).join(" ");
            [ApprovalPolicy::Untrusted, ApprovalPolicy::OnRequest, ApprovalPolicy::Never].map(group).join(" | ")
        };
        assert_eq!(row(Consent::Approve(Scope::Once)), expected, "{call}");
        for refusal in [Consent::Deny(None), Consent::Abort] {
            assert_eq!(row(refusal), expected.replace("?s", "?-").replace("?F", "?-"), "{call}");
        }
    }
}

#[test]
fn without_a_backend_no_command_runs_and_patches_do() {
    let mut setup = usual();
    setup.surroundings.backend = None;
    let fates = ["run ls", "run fetch all", ESCALATED, "patch *** Delete File: inside"]
        .map(|call| fate(&setup, call, Consent::Approve(Scope::Once)));
    assert_eq!(fates, ["--", "--", "--", " s"]);
}

#[test]
fn a_refusal_reaches_the_model_and_an_abort_ends_the_turn() {
    let mut session = Stepper::start(&usual(), "Install it.");
    session.reply(ESCALATED);
    let request = session.consent(Consent::Deny(Some("use --prefix".into())));
    assert_eq!(
        (request.subject.as_str(), request.justification.as_deref()),
        ("make install", Some("It writes to /opt."))
    );
    assert_eq!(
        (request.folder.to_str(), &request.permissions[..]),
        (Some("/project"), &["run outside the sandbox".to_owned()][..])
    );
    assert!(body(&session.reply(&format!("{ESCALATED}\nrun make"))).contains("approval was refused: use --prefix"));
    session.consent(Consent::Abort);
    let trace = session.verified();
    assert_eq!(trace.session().outcome(), Outcome::Interrupted);
    assert!(trace.session().calls.values().all(|call| call.start.is_none()));
    assert_eq!(Stats::of(trace.session()).approvals, [(Verdict::Denied, 1), (Verdict::Aborted, 1)].into());
}

#[test]
fn a_grant_lasts_as_long_as_its_scope() {
    // Whether the same call is asked about again: in that turn, in the next, and after a kill and resume.
    for (scope, expected) in
        [(Scope::Once, [true; 3]), (Scope::Turn, [false, true, true]), (Scope::Session, [false; 3])]
    {
        let mut session = Stepper::start(&usual(), "Go.");
        let again = |session: &mut Stepper, scope| {
            session.reply(ESCALATED);
            let asked = asks(session).then(|| session.consent(Consent::Approve(scope))).is_some();
            session.finish(0, "");
            asked
        };
        assert!(again(&mut session, scope));
        let in_turn = again(&mut session, Scope::Once);
        session.reply("say Done.");
        session.say("Again.");
        let next_turn = again(&mut session, scope);
        let mut session = session.resume(&usual(), "Again.");
        assert_eq!([in_turn, next_turn, again(&mut session, Scope::Once)], expected, "{scope}");
        assert_eq!(
            session.verified().session().approvals.values().next().unwrap().answer,
            Some((Verdict::Approved, Decider::User, scope))
        );
    }
}

#[test]
fn a_grant_covers_only_the_same_command_folder_and_permissions_and_does_not_cross_an_import() {
    let granted = || {
        let mut session = Stepper::start(&usual(), "Go.");
        session.reply("run rm -rf build");
        session.consent(Consent::Approve(Scope::Session));
        session.finish(0, "");
        session
    };
    let mut moved = usual();
    let mut imported = usual();
    moved.surroundings.cwd = "/elsewhere".into();
    imported.surroundings.imported_until = Some(Seq(granted().trace().records().len() as u64));
    for (setup, call, expected) in [
        (usual(), r#"call exec_command {"cmd": "rm -rf build", "yield_time_ms": 500}"#, false),
        (usual(), "run rm -rf build src", true),
        (usual(), r#"call exec_command {"cmd": "rm -rf build", "workdir": ".."}"#, true),
        (usual(), r#"call exec_command {"cmd": "rm -rf build", "sandbox_permissions": "require_escalated"}"#, true),
        (setup(ApprovalPolicy::OnRequest, SandboxMode::DangerFullAccess), "run rm -rf build", true),
        (moved, "run rm -rf build", true),
        (imported, "run rm -rf build", true),
    ] {
        let mut session = granted().resume(&setup, "Again.");
        session.reply(call);
        assert_eq!(asks(&mut session), expected, "{call}");
    }
}

#[test]
fn a_pending_approval_and_a_question_survive_kills() {
    let mut session = Stepper::start(&usual(), "Go.");
    session.reply(&format!("run make\n{ESCALATED}\nrun ls"));
    let mut session = session.resume(&usual(), "Still there?").resume(&usual(), "And now?");
    assert_eq!(session.consent(Consent::Approve(Scope::Once)).subject, "make install");
    (0..2).for_each(|_| session.finish(0, ""));
    let request =
        body(&session.reply(r#"call request_user_input {"questions": [{"id": "db", "question": "Which database?"}]}"#));
    assert!(request.contains("Outcome unknown") && request.contains("Still there?") && request.contains("And now?"));

    let mut session = session.resume(&usual(), "Go on.");
    assert!(matches!(session.effects(), [Effect::Run { job, .. }] if job.tool == "request_user_input"));
    session.finish(0, "SQLite");
    assert!(body(&session.reply("say Done.")).contains("SQLite"));
    let trace = session.verified();
    let statuses: Vec<_> = trace.session().calls.values().map(|call| call.status).collect();
    assert_eq!(
        statuses,
        [CallStatus::OutcomeUnknown, CallStatus::Succeeded, CallStatus::Succeeded, CallStatus::Succeeded]
    );
    assert_eq!(Stats::of(trace.session()).turns, [(Outcome::Unfinished, 3), (Outcome::Completed, 1)].into());
}

#[test]
fn a_laxer_policy_after_a_kill_does_not_answer_a_pending_approval() {
    for policy in [ApprovalPolicy::OnRequest, ApprovalPolicy::Never] {
        let mut session = Stepper::start(&setup(ApprovalPolicy::Untrusted, SandboxMode::WorkspaceWrite), "Go.");
        session.reply("run make");
        let mut session = session.resume(&setup(policy, SandboxMode::WorkspaceWrite), "Go on.");
        assert_eq!((asks(&mut session), session.running()), (policy == ApprovalPolicy::OnRequest, Vec::new()));
    }
}

#[test]
fn a_pending_call_does_not_follow_a_resume_to_another_folder() {
    let mut session = Stepper::start(&usual(), "Go.");
    let mut moved = usual();
    session.reply("run rm -rf build\nrun make");
    moved.surroundings.cwd = "/elsewhere".into();
    let mut session = session.resume(&moved, "Go on.");
    assert_eq!(body(&session.reply("say Done.")).matches("Not run").count(), 2);
    session.verified();
}

#[test]
fn a_command_that_is_typed_in_pieces_is_judged_whole() {
    let mut session = Stepper::start(&usual(), "Go.");
    let running = || build!(CallResult { process: Some(7), ..CallResult::new(CallStatus::Succeeded, "") });
    let typing = |chars: &str| format!(r#"call write_stdin {{"session_id": 7, "chars": "{chars}"}}"#);
    for reply in ["run sh".into(), typing("ls\\nrm "), typing("-rf victim\\n")] {
        assert!(!asks(&mut session));
        session.running().into_iter().for_each(|call| session.finish_call(call, running()));
        session.reply(&reply);
    }
    assert!(asks(&mut session));
}

#[test]
fn input_to_a_process_that_left_the_sandbox_needs_approval() {
    for (start, chars, expected) in
        [("run python3", "1", false), (ESCALATED, "1", true), (ESCALATED, "", false), ("run sh", "rm -rf x", true)]
    {
        let mut session = Stepper::start(&usual(), "Go.");
        session.reply(start);
        asks(&mut session).then(|| session.consent(Consent::Approve(Scope::Once)));
        let call = session.running()[0];
        session
            .finish_call(call, build!(CallResult { process: Some(7), ..CallResult::new(CallStatus::Succeeded, "") }));
        session.reply(&format!(r#"call write_stdin {{"session_id": 7, "chars": "{chars}"}}"#));
        assert_eq!(asks(&mut session), expected, "{start} {chars}");
    }
}

#[test]
fn without_a_terminal_a_request_is_denied_and_the_run_says_so() {
    let place = Place::new();
    place.write("build/kept", "");
    place
        .play("run rm -rf build\n---\nsay I could not.", &["Clean."])
        .exits(0)
        .stderr_contains("denied `rm -rf build`")
        .stderr_contains("there is nobody to ask");
    assert!(place.read("build/kept").is_some());
    assert_eq!(
        place.verified().session().approvals.values().next().unwrap().answer,
        Some((Verdict::Denied, Decider::Program, Scope::Once))
    );
    place.run(&["show", "last"]).stdout_contains("denied by the program");
    place.run(&["graph", "last"]).stdout_contains("└─ approval");
}

#[test]
fn a_rules_file_applies_and_one_that_does_not_parse_stops_the_run() {
    let place = Place::new();
    let rules = place.home().join("rules/mine.toml");
    place.write(&rules, "[[rule]]\nprefix = ['touch']\ndecision = 'forbid'\n");
    place.play("run touch made\n---\nsay No.", &["Go."]).exits(0).stderr_contains("denied");
    place.write(&rules, "[[rule]]\nprefix = ['touch']\ndecison = 'forbid'\n");
    place
        .play("run touch made\n---\nsay No.", &["Go."])
        .exits(2)
        .stderr_contains("mine.toml")
        .stderr_contains("decison");
    assert_eq!(place.read("made"), None);
}
