//! The sandboxes of one session: one for each policy, kept from command to command.
//!
//! Mounts are made once, so a sandbox is replaced when the files that they must cover have changed. The old one lasts
//! until its last process ends, and the two share their loopback.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use super::Command;
use super::helper::{self, Helper, Link, Request, Started};
use crate::sandbox::{Isolation, Placeholders, Plan, Sandbox, Undo};

/// How many sandboxes may wait for a command. Each approved set of extra permissions is a policy of its own.
const MAX_IDLE: usize = 8;

/// Starts the far end of a new sandbox.
type Launch = Box<dyn Fn() -> io::Result<Link> + Send>;

pub(super) struct Sandboxes {
    launch: Launch,
    /// Oldest first.
    helpers: Vec<Helper>,
    /// The namespaces of each policy's loopback.
    networks: BTreeMap<Vec<PathBuf>, Vec<OwnedFd>>,
    undo: Undo,
    /// What was undone, and has not been reported.
    undone: Option<String>,
}

impl Sandboxes {
    pub(super) fn new(private: PathBuf) -> Self {
        Self::launching(private, Box::new(Link::launch))
    }

    pub(super) fn launching(private: PathBuf, launch: Launch) -> Self {
        Self { launch, helpers: Vec::new(), networks: BTreeMap::new(), undo: Undo::new(private), undone: None }
    }

    /// Starts `command` in the sandbox that it brings, or else in the one that its confinement calls for.
    pub(super) fn start(&mut self, command: Command) -> io::Result<Started> {
        let plan = match (command.sandbox, &command.confinement) {
            (Some(sandbox), _) => Plan { sandbox, ..Plan::default() },
            (None, Some(confinement)) => Plan::confined(confinement, &mut self.undo)?,
            (None, None) => {
                self.release_protected_paths();
                Plan::default()
            }
        };
        let request = Request {
            argv: command.argv,
            cwd: command.cwd.into(),
            env: command.env.into_iter().chain(plan.variables).collect(),
            tty: command.tty,
            // Only Linux can find orphans again. And an undo needs every process ended that could repeat the change.
            keeps_background: cfg!(target_os = "linux") && !plan.sandbox.relies_on_undo(),
            grants: plan.grants,
        };
        self.helpers.retain(|helper| helper.is_alive() || helper.is_in_use());
        match self.helpers.iter().find(|helper| helper.sandbox == plan.sandbox && helper.is_alive()) {
            Some(helper) => helper.start(request),
            None => self.open(plan.sandbox, plan.placeholders)?.start(request),
        }
    }

    /// Opens `sandbox` for the commands that follow, and gives a socket that listens on its loopback.
    pub(super) fn listen(&mut self, sandbox: Sandbox) -> io::Result<TcpListener> {
        self.open(sandbox, Placeholders::default())?.listen()
    }

    fn open(&mut self, sandbox: Sandbox, placeholders: Placeholders) -> io::Result<&Helper> {
        let is_outdated = |old: &Sandbox| old.policy == sandbox.policy && old.limits == sandbox.limits;
        self.helpers.retain(|helper| helper.is_in_use() || !is_outdated(&helper.sandbox));
        let excess = self.helpers.iter().filter(|helper| !helper.is_in_use()).count().saturating_sub(MAX_IDLE - 1);
        self.helpers.extract_if(.., |helper| !helper.is_in_use()).take(excess).for_each(drop);
        self.networks.retain(|policy, _| {
            *policy == sandbox.policy || self.helpers.iter().any(|helper| helper.sandbox.policy == *policy)
        });

        let network: &[OwnedFd] = match helper::has_loopback(&sandbox) {
            true => self.networks.entry(sandbox.policy.clone()).or_insert_with(helper::new_network),
            false => &[],
        };
        let helper = Helper::open((self.launch)()?, sandbox, placeholders, network, self.undo.existing_folder())?;
        Ok(self.helpers.push_mut(helper))
    }

    /// Undoes changes to protected paths, and says what was undone since this was last asked.
    pub(super) fn check(&mut self) -> Option<String> {
        self.undo_changes();
        self.take_undone()
    }

    pub(super) fn take_undone(&mut self) -> Option<String> {
        self.undone.take()
    }

    /// Lets the user, or a call that they approved, change protected paths and find the working folder as it is.
    pub(super) fn release_protected_paths(&mut self) {
        self.helpers.retain(|helper| match helper.is_in_use() {
            // The changes of its commands could not be told from the approved ones, and would all be undone.
            true => !helper.sandbox.relies_on_undo(),
            false => !helper.has_placeholders(),
        });
        self.undo_changes();
        self.undo.stop_watching();
    }

    pub(super) fn close_all(&mut self) {
        self.helpers.clear();
        self.undo_changes();
    }

    fn undo_changes(&mut self) {
        self.helpers.retain(|helper| !(helper.has_lost_a_keeper() && (is_confined(helper) || !helper.is_alive())));
        let is_running = self.helpers.iter().any(|helper| is_confined(helper) && helper.is_in_use());
        if self.undo.has_changes(is_running) {
            // A process that went on could make the change again, or swap a link in while it is undone.
            self.helpers.retain(|helper| !(is_confined(helper) && helper.is_in_use()));
            self.undone = Some(self.undo.restore());
        } else if is_running {
            return;
        }
        self.undo.stop_watching();
    }
}

fn is_confined(helper: &Helper) -> bool {
    helper.sandbox.limits.is_some() || helper.sandbox.isolation != Isolation::None
}
