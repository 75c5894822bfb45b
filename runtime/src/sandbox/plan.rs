//! From a [`Confinement`] to what a backend needs: the sandbox that a command runs in, and what it alone is granted.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

use rollbook_machine::{Backend, Confinement};
use serde::{Deserialize, Serialize};

use super::mounts::{self, FileIdentity, Mount};
use super::{DEVICES, Placeholders, Rules, Undo, is_socket, seatbelt};

/// All that commands must have in common to share a sandbox. The default confines nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Sandbox {
    pub isolation: Isolation,
    pub limits: Option<Limits>,
    /// The writable roots. Sandboxes with the same ones follow one policy, and share a loopback.
    pub policy: Vec<PathBuf>,
    /// The files that its mounts cover.
    pub covered: Vec<Option<FileIdentity>>,
}

/// How a sandbox is isolated from the machine before its helper starts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Isolation {
    #[default]
    None,
    Bubblewrap {
        program: OsString,
        mounts: Vec<Mount>,
    },
    Namespaces {
        mounts: Vec<Mount>,
    },
    Seatbelt {
        command_line: Vec<OsString>,
    },
}

/// The restrictions that a helper on Linux puts on itself and its commands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub network: Network,
    /// The machine's Unix sockets that may be connected to.
    pub sockets: Vec<OsString>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Network {
    None,
    /// A loopback of the sandbox's own.
    Loopback,
    Machine,
}

/// The files that Landlock lets one command read and write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grants {
    pub read: Region,
    pub write: Region,
    /// Whether mounts cover the holes already, so that these grants only add what appears there later.
    pub holes_are_mounted: bool,
}

/// All below the roots, less all below the holes. A root inside a hole counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Region {
    pub roots: Vec<OsString>,
    pub holes: Vec<OsString>,
}

impl Region {
    fn new<'a>(roots: impl Iterator<Item = &'a Path>, holes: impl Iterator<Item = &'a Path>) -> Self {
        Self { roots: roots.map(OsString::from).collect(), holes: holes.map(OsString::from).collect() }
    }

    /// Leaves out each root that holds `folder` or is in it, but for devices and the kernel's files.
    fn leave_out(&mut self, folder: &Path) {
        let is_kernel = |root: &Path| root == "/dev" || root == "/proc" || DEVICES.iter().any(|device| root == *device);
        let overlaps = |root: &Path| root.starts_with(folder) || folder.starts_with(root);
        self.roots.retain(|root| is_kernel(Path::new(root)) || !overlaps(Path::new(root)));
    }
}

/// How to start one command.
#[derive(Default)]
pub(crate) struct Plan {
    pub sandbox: Sandbox,
    /// What the sandbox needs for as long as it lasts.
    pub placeholders: Placeholders,
    pub grants: Option<Grants>,
    /// Variables that take the place of the command's own.
    pub variables: Vec<(OsString, OsString)>,
}

impl Sandbox {
    /// A sandbox whose only network is a loopback of its own.
    pub(super) fn offline(isolation: Isolation) -> Self {
        let limits = Limits { network: Network::Loopback, sockets: Vec::new() };
        Self { isolation, limits: Some(limits), ..Self::default() }
    }

    /// Whether Landlock alone confines it, so that its protected paths depend on an [`Undo`].
    pub(crate) fn relies_on_undo(&self) -> bool {
        self.isolation == Isolation::None && self.limits.is_some()
    }
}

impl Isolation {
    /// `mounts` under a backend that has namespaces. No program is taken from the `untrusted` folders.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(super) fn mounting(backend: Backend, mounts: Vec<Mount>, untrusted: &[PathBuf]) -> io::Result<Self> {
        match backend {
            #[cfg(target_os = "linux")]
            Backend::Bubblewrap => {
                Ok(Self::Bubblewrap { program: super::bubblewrap::program(untrusted)?.into(), mounts })
            }
            #[cfg(target_os = "linux")]
            Backend::Namespaces => Ok(Self::Namespaces { mounts }),
            _ => Err(io::Error::other(format!("{backend} cannot make mounts here"))),
        }
    }
}

impl Plan {
    /// The plan for a command under `confinement`, as the file system is now. What the backend cannot keep from being
    /// changed is saved in `undo`.
    pub(crate) fn confined(confinement: &Confinement, undo: &mut Undo) -> io::Result<Self> {
        let mut rules = Rules::of(confinement);
        let mut plan = match confinement.backend {
            Some(backend @ (Backend::Bubblewrap | Backend::Namespaces)) => {
                Self::with_mounts(backend, confinement, &rules, undo)
            }
            Some(Backend::Landlock) => Self::with_landlock(confinement, &mut rules, undo),
            Some(Backend::Seatbelt) => {
                let variables = redirect_to_stand_ins(confinement, &mut rules, undo)?;
                let isolation = Isolation::Seatbelt { command_line: seatbelt::command_line(&rules) };
                Ok(Self { sandbox: Sandbox { isolation, ..Sandbox::default() }, variables, ..Self::default() })
            }
            _ => Err(io::Error::other(
                "no sandbox works on this machine. Install bubblewrap, or run with --sandbox danger-full-access",
            )),
        }?;
        if let Some((grants, folder)) = plan.grants.as_mut().zip(confinement.frozen.as_ref()) {
            grants.write.leave_out(folder);
        }
        plan.sandbox.policy.clone_from(&confinement.writable);
        Ok(plan)
    }

    fn with_mounts(backend: Backend, confinement: &Confinement, rules: &Rules, undo: &mut Undo) -> io::Result<Self> {
        undo.watch(rules.protected_in_roots().filter(|path| !mounts::can_be_covered(path)), &rules.writable)?;
        let stand_ins = &confinement.unreadable.stand_ins;
        let mut placeholders = Placeholders::default();
        let mounts = mounts::enforcing(rules, stand_ins, &mut placeholders);
        let sandbox = Sandbox {
            covered: mounts.iter().map(Mount::covered_file).collect(),
            isolation: Isolation::mounting(backend, mounts, &rules.writable)?,
            limits: Some(limits(rules, Network::Loopback)),
            ..Sandbox::default()
        };
        // A mount covers only the file that was there, so Landlock closes what appears while the command runs.
        let is_stand_in = |path: &Path| stand_ins.iter().any(|stand_in| stand_in.path == path);
        // The machine's own files are left out: a hole in /etc would close a new resolv.conf too.
        let is_system = |path: &Path| path.starts_with("/etc") || path.starts_with("/run");
        let holes =
            rules.hidden().filter(|path| rules.root_of(path).is_none() && !is_stand_in(path) && !is_system(path));
        let writable = rules.writable.iter().map(PathBuf::as_path).chain(["/dev", "/proc"].map(Path::new));
        let grants = super::has_landlock().then(|| Grants {
            read: Region::new(readable_roots(rules), holes),
            write: Region::new(writable, [].into_iter()),
            holes_are_mounted: true,
        });
        Ok(Self { sandbox, placeholders, grants, variables: Vec::new() })
    }

    fn with_landlock(confinement: &Confinement, rules: &mut Rules, undo: &mut Undo) -> io::Result<Self> {
        let mut variables = redirect_to_stand_ins(confinement, rules, undo)?;
        // `git status` would otherwise write to the index.
        variables.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        let folder = undo.folder()?.to_owned();
        rules.unreadable.push(folder.clone());

        let is_root = |path: &Path| rules.root_of(path) == Some(path);
        let (closed_roots, inside_roots): (Vec<_>, Vec<_>) = rules.protected_in_roots().partition(|path| is_root(path));
        let too_large = undo.watch(inside_roots.into_iter(), &rules.writable)?;
        undo.write_manifest()?;
        // A hole in a root keeps commands from adding entries above it, so none is made for a path that does not exist.
        let hidden: Vec<_> = rules.hidden().filter(|path| rules.root_of(path).is_none() || path.exists()).collect();
        let closed: Vec<_> =
            hidden.iter().copied().chain(closed_roots).chain(too_large.iter().map(PathBuf::as_path)).collect();

        let system_tmp = env::temp_dir();
        let has_hole = rules.check(&system_tmp).is_ok() && closed.iter().any(|hole| hole.starts_with(&system_tmp));
        let temporary = has_hole.then(|| undo.subfolder("tmp")).transpose()?;
        variables.extend(temporary.iter().map(|folder| ("TMPDIR".into(), folder.into())));
        let writable = rules.writable.iter().chain(&temporary).map(PathBuf::as_path).chain(DEVICES.map(Path::new));
        let grants = Grants {
            read: Region::new(readable_roots(rules).chain(temporary.as_deref()), hidden.iter().copied()),
            write: Region::new(writable, closed.into_iter()),
            holes_are_mounted: false,
        };
        let sandbox = Sandbox { limits: Some(limits(rules, Network::None)), ..Sandbox::default() };
        Ok(Self { sandbox, placeholders: Placeholders::default(), grants: Some(grants), variables })
    }
}

fn limits(rules: &Rules, network_when_off: Network) -> Limits {
    Limits {
        network: if rules.network { Network::Machine } else { network_when_off },
        sockets: rules.readable.iter().filter(|path| is_socket(path)).map(OsString::from).collect(),
    }
}

fn readable_roots(rules: &Rules) -> impl Iterator<Item = &Path> {
    rules.readable.iter().chain(&rules.writable).map(PathBuf::as_path).chain([Path::new("/")])
}

/// Without mounts, a stand-in cannot replace its file. So it is written to a copy, which the file's variable names.
fn redirect_to_stand_ins(
    confinement: &Confinement,
    rules: &mut Rules,
    undo: &mut Undo,
) -> io::Result<Vec<(OsString, OsString)>> {
    let mut variables = Vec::new();
    for stand_in in &confinement.unreadable.stand_ins {
        let Some(variable) = stand_in.variable else { continue };
        let copy = undo.subfolder("settings")?.join(variable);
        if !std::fs::read(&copy).is_ok_and(|content| content == stand_in.content) {
            std::fs::write(&copy, &stand_in.content)?;
        }
        variables.push((variable.into(), copy.clone().into()));
        rules.readable.push(copy);
    }
    Ok(variables)
}
