//! What the model is told before the user speaks: its permissions, its instructions and its surroundings.
//!
//! Each topic is one item. When a resume changes one, the new item is appended, so the cached prefix survives, and
//! a compaction keeps only the latest on each topic.

use rollbook_core::event::{Item, Origin, Role};

use crate::payload::content;
use crate::{ApprovalPolicy, Backend, Behaviour, Confinement, Setup, Surroundings};

pub(super) const INTERRUPTED: &str = "<turn_aborted>\nThe user stopped this turn on purpose. \
    Commands that were running were ended, \
     and may have done part of their work. Check before you rely on them.\n</turn_aborted>";
const PROJECT: &str = "project";
const WITHDRAWN: &str =
    "# AGENTS.md instructions\n\nThe project's instruction files are gone. What they said no longer applies.";

/// The topic of a preamble item, which is its opening tag.
pub(super) fn topic(item: &Item) -> Option<String> {
    match item.origin {
        Origin::Instructions => Some(PROJECT.into()),
        Origin::Environment => content(item).text.lines().next().map(str::to_owned),
        _ => None,
    }
}

/// The preamble under `setup`. A topic that the conversation has, and `setup` no longer has, is withdrawn.
pub(super) fn items(setup: &Setup, has_topic: impl Fn(&str) -> bool) -> Vec<Item> {
    let tagged = |role, tag: &str, text: Option<&str>| {
        let text = text.or_else(|| has_topic(&format!("<{tag}>")).then_some("None any more."))?;
        Some(Item::message(role, Origin::Environment, &format!("<{tag}>\n{}\n</{tag}>", text.trim_end()), &[]))
    };
    let project = setup.found.project.as_deref().or_else(|| has_topic(PROJECT).then_some(WITHDRAWN));
    let items = [
        tagged(Role::Developer, "permissions", Some(&permissions(setup))),
        tagged(Role::Developer, "developer_instructions", setup.settings.developer_instructions.as_deref()),
        tagged(Role::Developer, "sub_agent", delegate(setup).as_deref()),
        tagged(Role::Developer, "agent_roles", roles(setup).as_deref()),
        tagged(Role::Developer, "skills", setup.found.skills.as_deref()),
        project.map(|text| Item::message(Role::User, Origin::Instructions, text, &[])),
        tagged(Role::User, "memory", setup.found.memory.as_deref()),
        tagged(Role::User, "project_outline", setup.found.outline.as_deref()),
        tagged(Role::User, "environment_context", Some(&environment(&setup.surroundings))),
    ];
    items.into_iter().flatten().collect()
}

fn delegate(setup: &Setup) -> Option<String> {
    let role = setup.roles.get(&setup.delegate.as_ref()?.role);
    let own = role.and_then(|role| role.developer_instructions.as_deref()).unwrap_or_default();
    Some(format!("{}\n{own}", setup.prompts.delegate))
}

fn roles(setup: &Setup) -> Option<String> {
    let lines: String = setup.roles.iter().map(|(name, role)| format!("- {name}: {}\n", role.description)).collect();
    (setup.may_delegate() && !lines.is_empty())
        .then(|| format!("The roles that spawn_agent takes as `agent_type`:\n{lines}"))
}

fn environment(Surroundings { cwd, shell, date, os, .. }: &Surroundings) -> String {
    let fields = [("cwd", &*cwd.to_string_lossy()), ("shell", shell), ("os", os), ("current_date", date)];
    fields
        .map(|(tag, value)| format!("  <{tag}>{}</{tag}>\n", value.replace('&', "&amp;").replace('<', "&lt;")))
        .concat()
}

fn permissions(setup: &Setup) -> String {
    let confinement = setup.confinement();
    let no_sandbox =
        "There is no sandbox. Commands and patches can change any file and use the network, so take care.\n";
    let mut text = confinement.as_ref().map_or(no_sandbox.to_owned(), |it| describe_sandbox(it, setup.behaviour));
    text.push_str(match setup.settings.approval_policy {
        ApprovalPolicy::Never => {
            "Nobody can be asked for approval. A call that would need it is \
            refused: find another way, or say what you could not do."
        }
        ApprovalPolicy::OnRequest => "The user is asked before a destructive command runs.",
        ApprovalPolicy::Untrusted => {
            "The user is asked before every patch, and before every command that does more than read."
        }
    });
    if confinement.is_some() && setup.settings.approval_policy != ApprovalPolicy::Never {
        text.push_str(
            " If a command that the task needs fails because of the sandbox, call it again with a \
             `justification`, and with `sandbox_permissions` set to `with_additional_permissions` to name just the \
             folders or network that it needs, or to \
             `require_escalated` to leave the sandbox. The user is then asked. Do not work around a refusal.",
        );
    }
    text
}

fn describe_sandbox(confinement: &Confinement, behaviour: Behaviour) -> String {
    let reads = if behaviour >= Behaviour::V2 { "every file but the user's credentials" } else { "every file" };
    let roots: Vec<_> = confinement.writable.iter().map(|root| root.to_string_lossy()).collect();
    let writes = match roots.as_slice() {
        [] => "none.".to_owned(),
        roots => format!("only below {}. There, .git, .rollbook and .agents are read-only.", roots.join(", ")),
    };
    let network = if confinement.network { "on" } else { "off" };
    let mut text = format!(
        "Commands and patches run in a sandbox. They can read {reads}, and can write {writes} The network is {network}.\n"
    );
    if behaviour >= Behaviour::V2 {
        text.push_str(&loopback_and_credentials(confinement));
    }
    if confinement.backend.is_none() {
        text.push_str("This machine cannot enforce the sandbox, so every command is refused.\n");
    }
    text
}

fn loopback_and_credentials(confinement: &Confinement) -> String {
    let has_loopback =
        !confinement.network && matches!(confinement.backend, Some(Backend::Bubblewrap | Backend::Namespaces));
    let loopback =
        if has_loopback { "Commands can reach each other's servers on localhost, but not the user's. " } else { "" };
    format!(
        "{loopback}Keys, logins and tokens, in the user's home or in variables, are withheld: a command gets them only \
         outside the sandbox.\n"
    )
}
