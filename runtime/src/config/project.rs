//! A project's own settings, in `.rollbook/`. Whoever wrote the repository wrote them, so most need the user's trust.

use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;

use super::layers::{self, Layers, dotted};
use super::{ConfigError, Result};

use crate::files;

const FOLDER: &str = ".rollbook";
const TRUST_FILE: &str = "trusted.toml";
/// Keys that can run nothing, send nothing elsewhere and widen no access. Any other needs trust.
const HARMLESS: [&str; 13] = [
    "model",
    "model_reasoning_effort",
    "model_reasoning_summary",
    "model_context_window",
    "model_auto_compact_token_limit",
    "compact_prompt",
    "compact_user_token_budget",
    "developer_instructions",
    "tool_output_token_limit",
    "project_doc_max_bytes",
    "skills_max_bytes",
    "outline_max_bytes",
    "tools",
];

pub struct Project {
    pub root: PathBuf,
    trusted: bool,
}

impl Project {
    /// The nearest folder with a `.rollbook`, from `cwd` up to the root of its git repository.
    pub fn around(cwd: &Path, home: &Path) -> Result<Option<Self>> {
        let depth = cwd.ancestors().position(files::is_repository).unwrap_or(0);
        let own = home.real_path().ok();
        // An empty `.rollbook` is only the placeholder that the sandbox makes while a command runs.
        let is_used = |settings: &Path| files::entries(settings).next().is_some();
        let has_settings = |folder: &&Path| {
            folder.join(FOLDER).real_path().is_ok_and(|settings| is_used(&settings) && Some(settings) != own)
        };
        let Some(root) = cwd.ancestors().take(depth + 1).find(has_settings) else { return Ok(None) };
        let trusted = trusted_folders(home)?.iter().any(|folder| Path::new(folder) == root);
        Ok(Some(Self { root: root.to_owned(), trusted }))
    }

    /// Adds the project's settings that may apply. Returns a warning if some were left out for lack of trust.
    pub(super) fn add_to(&self, layers: &mut Layers, program: &str) -> Result<Option<String>> {
        let file = self.root.join(FOLDER).join("config.toml");
        let mut left_out = Vec::new();
        for (key, value) in layers::leaves(layers::read(&file)?.unwrap_or_default()) {
            if self.trusted || HARMLESS.contains(&key[0].as_str()) {
                layers.set(key, value, &file.to_string_lossy());
            } else {
                left_out.push(format!("`{}`", dotted(&key)));
            }
        }
        left_out.extend((!self.trusted && self.root.join(FOLDER).join("rules").is_dir()).then(|| "its rules".into()));
        let root = self.root.display();
        let keys = left_out.join(", ");
        let advice = format!("read {FOLDER}/ there, then run `{program} trust`");
        Ok((!left_out.is_empty()).then(|| format!("{root} is not trusted, so {keys} did not apply; {advice}")))
    }

    pub(super) fn rules(&self) -> Option<PathBuf> {
        self.trusted.then(|| self.root.join(FOLDER).join("rules"))
    }

    /// Gives or takes back the user's trust in `root`, and in no folder below it.
    pub fn set_trust(home: &Path, root: &Path, trust: bool) -> Result<()> {
        let name =
            root.to_str().ok_or_else(|| ConfigError::new(format!("the name of {} is not UTF-8", root.display())))?;
        let mut folders = trusted_folders(home)?;
        folders.retain(|folder| folder != name);
        folders.extend(trust.then(|| name.to_owned()));
        let path = home.join(TRUST_FILE);
        let text = format!("folders = {}\n", toml::Value::from(folders));
        let written = files::create_private_folder(home).and_then(|()| files::replace(&path, text.as_bytes(), home));
        written.map_err(|cause| ConfigError::io("write", &path, &cause))
    }
}

fn trusted_folders(home: &Path) -> Result<Vec<String>> {
    let folders = layers::read(&home.join(TRUST_FILE))?.and_then(|mut table| table.remove("folders"));
    Ok(folders.and_then(|folders| folders.try_into().ok()).unwrap_or_default())
}
