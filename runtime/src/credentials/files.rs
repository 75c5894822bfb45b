//! Which files sandboxed calls cannot read, on this machine and at this moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs};

use rollbook_core::os::RealPath;
use rollbook_core::secret::{Finder, Masker};
use rollbook_machine::{StandIn, Unreadable};

use super::name_tree::NameTree;
use super::variables::is_distinctive;
use super::{account, places};
use crate::Credentials;
use crate::files::{children, is_present};
use crate::process::Environment;
use crate::sandbox::resolve;
use crate::sync::lock;

/// What stays readable in the home of an agent, Rollbook included.
const OPEN_IN_AGENT_HOME: [&str; 3] = ["skills", "memories", "AGENTS.md"];

/// What stays unreadable in Rollbook's home even if that is the working folder.
const CLOSED_IN_OWN_HOME: [&str; 7] =
    ["sessions", "blobs", "catalog", "private", "undo", "config.toml", "trusted.toml"];

/// A larger file of settings is not searched, and is unreadable.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// The limits on the search for secrets to mask. Files of credentials are small and few.
const MAX_SEARCHED_BYTES: u64 = 256 << 10;
const MAX_SEARCHED_IN_FOLDER: usize = 100;

/// The options with which a line of `.curlrc` logs in.
const CURL_LOGIN_OPTIONS: [&str; 4] = ["user", "proxy-user", "u", "U"];

/// The keys with which a line of `.npmrc` logs in.
const NPM_LOGIN_KEYS: [&str; 3] = ["_auth", "_authToken", "_password"];

/// The places where one session's user may keep credentials.
pub(crate) struct CredentialFiles {
    /// The user's home folders. The one that `~` stands for comes first.
    homes: Vec<PathBuf>,
    places: Vec<PathBuf>,
    agent_homes: Vec<PathBuf>,
    settings: Vec<(PathBuf, Option<&'static str>)>,
    /// The places, the agents' homes and the settings.
    names: NameTree,
    /// The paths that the user has made readable with `readable_paths`.
    allowed: Vec<PathBuf>,
    /// The working folder and its repository, which may lie in an agent's home.
    project: Vec<PathBuf>,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// Every path that a place has resolved to so far. Removing a link does not make its target readable.
    targets: BTreeSet<PathBuf>,
    /// Each file of settings as it was last read, and what stands in for it if it holds a credential.
    settings: BTreeMap<PathBuf, (Vec<u8>, Option<Vec<u8>>)>,
}

impl CredentialFiles {
    /// `own_homes` are Rollbook's store and the folder of its settings, and `cwd` is resolved.
    pub(crate) fn new(settings: &Credentials, env: &Environment, cwd: &Path, own_homes: &[PathBuf]) -> Self {
        let variable = |name: &str| env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str());
        let mut homes = Vec::new();
        for home in [variable("HOME").map(PathBuf::from), env::home_dir(), account::home()].into_iter().flatten() {
            homes.extend(home.real_path().ok().filter(|home| !homes.contains(home)));
        }
        let expand = |place: &str, homes: &[PathBuf]| expand(place, homes, &variable);
        let (usual_home, other_homes) = homes.split_at(homes.len().min(1));
        let named = |path: &PathBuf| {
            let in_home = path.strip_prefix("~").ok().zip(usual_home.first()).map(|(rest, home)| home.join(rest));
            resolve(&in_home.unwrap_or_else(|| cwd.join(path))).ok()
        };

        let mut agent_homes: Vec<_> = places::AGENT_HOMES.iter().flat_map(|place| expand(place, &homes)).collect();
        agent_homes.extend_from_slice(own_homes);
        let mut all: Vec<_> = places::UNREADABLE.iter().flat_map(|place| expand(place, &homes)).collect();
        all.extend_from_slice(&agent_homes);
        all.extend(own_homes.iter().flat_map(|home| CLOSED_IN_OWN_HOME.map(|name| home.join(name))));
        all.extend(places::LINKED_FILES_IN.iter().flat_map(|place| expand(place, &homes)).flat_map(linked_files));
        // No program looks for its settings in the other homes. Cargo alone does, in each folder above the project.
        let unused = places::SETTINGS.iter().filter(|(place, _)| place.starts_with("~/") && !place.contains(".cargo"));
        all.extend(unused.flat_map(|(place, _)| other_homes.iter().map(|home| home.join(&place[2..]))));
        all.extend(settings.unreadable_paths.iter().filter_map(named));
        all.sort();
        all.dedup();

        let with_variable = |(place, variable): &(&str, Option<&'static str>)| {
            let variable = *variable;
            expand(place, usual_home).into_iter().map(move |path| (path, variable))
        };
        let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
        let in_agent_home = |folder: &&Path| agent_homes.iter().any(|home| folder.starts_with(home) && folder != home);
        let settings_files: Vec<_> = places::SETTINGS.iter().flat_map(with_variable).collect();
        Self {
            names: NameTree::of(all.iter().chain(&agent_homes).chain(settings_files.iter().map(|(path, _)| path))),
            places: all,
            settings: settings_files,
            allowed: settings.readable_paths.iter().filter_map(named).collect(),
            project: [cwd].into_iter().chain(repository.filter(in_agent_home)).map(Path::to_owned).collect(),
            agent_homes,
            homes,
            history: Mutex::default(),
        }
    }

    /// The home that `~` stands for.
    pub(super) fn home(&self) -> Option<&Path> {
        self.homes.first().map(PathBuf::as_path)
    }

    /// The places inside `folder`, whether or not anything is there yet.
    pub(crate) fn places_in(&self, folder: &Path) -> Vec<PathBuf> {
        let named = self.places.iter().filter(|place| self.may_hide(place)).cloned();
        let mut inside: Vec<_> =
            named.chain(self.now().paths).filter(|it| it.starts_with(folder) && it != folder).collect();
        inside.sort();
        inside.dedup();
        inside
    }

    /// What is unreadable now. It blocks.
    pub(crate) fn now(&self) -> Unreadable {
        let mut history = lock(&self.history);
        let candidates = self.names.candidates();
        let may_exist = |path: &Path| candidates.contains(path.as_os_str());
        // Landlock closes whatever appears in a folder that has a hole, so one missing place in each folder is enough.
        let mut missing = BTreeMap::new();
        for place in &self.places {
            let folder = place.parent().map(Path::as_os_str);
            match (may_exist(place) && is_present(place)).then(|| place.real_path().ok()).flatten() {
                Some(target) => history.targets.extend(Some(target).filter(|target| self.may_hide(target))),
                None if missing.contains_key(&folder) || !self.may_hide(place) => {}
                None => _ = missing.insert(folder, place.clone()),
            }
        }
        let mut paths: Vec<_> = history.targets.iter().cloned().chain(missing.into_values()).collect();
        let mut stand_ins: Vec<StandIn> = Vec::new();
        for (place, variable) in self.settings.iter().filter(|(place, _)| may_exist(place)) {
            let Some(found) = place.metadata().ok().filter(|found| found.is_file()) else { continue };
            let Some(path) = place.real_path().ok().filter(|path| self.may_hide(path) && !paths.contains(path)) else {
                continue;
            };
            if found.len() > MAX_SETTINGS_BYTES {
                paths.push(path);
            } else if let Some(content) = history.stand_in_for(&path) {
                paths.push(path.clone());
                // Of the files that one variable can replace, the first is the one that its program prefers.
                let variable = variable.filter(|_| stand_ins.iter().all(|earlier| earlier.variable != *variable));
                stand_ins.push(StandIn { path, content, variable });
            }
        }
        let mut except = [&self.allowed[..], &self.project].concat();
        let agent_homes = self.agent_homes.iter().filter(|home| may_exist(home) && home.is_dir());
        for home in agent_homes.filter_map(|home| home.real_path().ok()) {
            // A link among these is not followed, since a command may have made it.
            except.extend(OPEN_IN_AGENT_HOME.iter().map(|name| home.join(name)).filter(|path| is_present(path)));
        }
        Unreadable { paths, except, stand_ins }
    }

    /// The secrets in the unreadable files, and in the files at the top of each unreadable folder. A command that is
    /// allowed out of the sandbox can read them, so they are masked in its output. It blocks.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let is_small = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SEARCHED_BYTES);
        let Unreadable { paths, except, .. } = self.now();
        let inside = paths.iter().flat_map(|folder| children(folder).take(MAX_SEARCHED_IN_FOLDER));
        let files = paths.iter().cloned().chain(inside).filter(is_small).filter(|path| !except.contains(path));
        let mut secrets = Vec::new();
        for text in files.filter_map(|path| fs::read_to_string(path).ok()) {
            secrets.extend(Finder::default().find_strings(&text));
            // Some files hold a token and nothing else.
            let is_bare_token = !text.trim().contains(char::is_whitespace) && !text.contains([':', '=']);
            secrets.extend(is_bare_token.then(|| text.trim().to_owned()));
        }
        secrets.retain(|secret| is_distinctive(secret));
        secrets
    }

    /// Whether `path` can be made unreadable. A variable may name any path, and history files often link to
    /// `/dev/null`.
    fn may_hide(&self, path: &Path) -> bool {
        let is_kernel = ["/dev", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder));
        (!is_kernel || path.starts_with("/dev/shm") && path != "/dev/shm")
            && path != "/tmp"
            && !self.homes.iter().any(|home| home.starts_with(path))
            && !self.allowed.iter().any(|allowed| path.starts_with(allowed))
    }
}

impl History {
    fn stand_in_for(&mut self, path: &Path) -> Option<Vec<u8>> {
        let content = fs::read(path).ok()?;
        if self.settings.get(path).is_none_or(|(earlier, _)| *earlier != content) {
            let stand_in = Some(without_credentials(&content)).filter(|cleaned| *cleaned != content);
            self.settings.insert(path.to_owned(), (content, stand_in));
        }
        self.settings.get(path)?.1.clone()
    }
}

/// Removes the logins from a settings file. Registries and proxies stay, so that a build does not fall back to a public
/// registry that has packages of the same names.
fn without_credentials(settings: &[u8]) -> Vec<u8> {
    // Login lines are removed and not masked, since a server would refuse a masked token even where none is needed.
    let logs_in = |line: &&[u8]| {
        let line = String::from_utf8_lossy(line);
        let npm_logs_in = line.split_once('=').is_some_and(|(key, value)| {
            let key = key.trim().rsplit(':').next().unwrap_or_default();
            NPM_LOGIN_KEYS.contains(&key) && !value.contains("${")
        });
        let curl_logs_in = line.trim().split_once([' ', '\t', '=', ':']).is_some_and(|(option, value)| {
            CURL_LOGIN_OPTIONS.contains(&option.trim_start_matches('-')) && value.contains(':')
        });
        npm_logs_in || curl_logs_in
    };
    let lines = settings.split_inclusive(|byte| *byte == b'\n');
    let mut cleaned: Vec<_> = lines.filter(|line| !logs_in(line)).flatten().copied().collect();
    Masker::new(Finder::default()).mask(&mut cleaned);
    cleaned
}

/// The paths that one of [`places`] stands for.
fn expand<'a>(place: &str, homes: &[PathBuf], variable: &impl Fn(&str) -> Option<&'a OsStr>) -> Vec<PathBuf> {
    let below = |name: &str, rest: &str| {
        let folders = variable(name).into_iter().flat_map(env::split_paths).filter(|path| path.is_absolute());
        folders.map(|folder| if rest.is_empty() { folder } else { folder.join(rest) }).collect::<Vec<_>>()
    };
    if let Some(place) = place.strip_prefix('$') {
        let (name, rest) = place.split_once('/').unwrap_or((place, ""));
        return below(name, rest);
    }
    let Some(rest) = place.strip_prefix("~/") else {
        // The machine's own secrets are closed to most users already.
        return Vec::from_iter(account::can_read(place).then(|| place.into()));
    };
    let moved = places::MOVED_BY.iter().filter_map(|(folder, name)| Some(below(name, place.strip_prefix(folder)?)));
    moved.flatten().chain(homes.iter().map(|home| home.join(rest))).flat_map(expand_wildcard).collect()
}

/// What exists of the paths that `path` stands for if it ends in `*`, and otherwise `path` itself.
fn expand_wildcard(path: PathBuf) -> Vec<PathBuf> {
    let (Some(start), Some(folder)) = (path.as_os_str().as_encoded_bytes().strip_suffix(b"*"), path.parent()) else {
        return vec![path];
    };
    children(folder).filter(|entry| entry.as_os_str().as_encoded_bytes().starts_with(start)).collect()
}

fn linked_files(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    children(&folder).filter(|path| path.is_symlink() && path.is_file())
}
