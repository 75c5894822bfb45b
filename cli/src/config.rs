//! The options that choose a configuration, and the text files that options name.

use std::path::{Path, PathBuf};

use rollbook_runtime::config::{Config, LoadOptions};

use crate::failure::{Failure, Result};
use crate::view::invocation;

/// A configuration key that an option other than `-c` sets: the option's name, the key and its value.
pub(crate) type Flag<'a> = (&'a str, &'a str, toml::Value);

/// The options that choose and override configuration.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Options {
    /// Set one key; the value is TOML, or else a string
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
    pub(crate) overrides: Vec<String>,
    /// Add the settings of [profiles.NAME] in config.toml, or of NAME.config.toml beside it
    #[arg(short, long, value_name = "NAME")]
    pub(crate) profile: Option<String>,
    /// Work in this folder
    #[arg(short = 'C', long = "cd", value_name = "DIR")]
    pub(crate) folder: Option<PathBuf>,
    /// Do not read config.toml
    #[arg(long)]
    pub(crate) ignore_user_config: bool,
}

impl Options {
    /// Merges two sets of options. Where both give a value, `later` wins.
    pub(crate) fn then(mut self, later: Self) -> Self {
        self.overrides.extend(later.overrides);
        Self {
            overrides: self.overrides,
            profile: later.profile.or(self.profile),
            folder: later.folder.or(self.folder),
            ignore_user_config: self.ignore_user_config || later.ignore_user_config,
        }
    }

    /// Loads the configuration in `home` and applies these options to it. `flags` override both.
    pub(crate) fn load(&self, home: &Path, flags: Vec<Flag<'_>>) -> Result<Config> {
        let Self { overrides, profile, folder, ignore_user_config } = self.clone();
        let choices = LoadOptions { overrides, profile, folder, ignore_user_config, program: invocation() };
        Ok(Config::load(home, &choices, flags)?)
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    rollbook_core::text::read_text(path).map_err(|cause| Failure::io("read", path, &cause))
}
