//! Which options of well-known programs take a value. An option that is not listed may or may not take one.
//!
//! These lists shape recorded decisions, so a change to them needs a new behaviour version.

/// What an option does with the words after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    /// It is complete in itself, as `--quiet`, `--color=never` and `+stable` are.
    Nothing,
    /// The next word is its value.
    Value,
    Unknown,
}

/// The options that a program takes before its subcommand, separated by spaces.
struct Options {
    programs: &'static [&'static str],
    with_value: &'static str,
    flags: &'static str,
}

const KNOWN: &[Options] = &[
    Options {
        programs: &["git"],
        with_value: "-C -c --git-dir --work-tree --namespace --config-env --attr-source --super-prefix",
        flags: "-p -P --paginate --no-pager --bare --no-replace-objects --no-lazy-fetch --no-optional-locks \
                --no-advice --literal-pathspecs --glob-pathspecs --noglob-pathspecs --icase-pathspecs",
    },
    Options {
        programs: &["cargo"],
        with_value: "-C -Z --color --config --explain --manifest-path",
        flags: "-q -v --quiet --verbose --locked --offline --frozen",
    },
    Options {
        programs: &["npm"],
        with_value: "-C -w --prefix --workspace --registry --userconfig --globalconfig --cache --loglevel --tag \
                     --access --otp --scope",
        flags: "-g -s -q -y -f -d --global --silent --quiet --verbose --yes --force --json --dry-run --workspaces \
                --if-present --ignore-scripts --offline",
    },
    Options {
        programs: &["pnpm"],
        with_value: "-C -F --dir --filter --registry --loglevel --reporter",
        flags: "-r -w -g -s --recursive --workspace-root --global --silent",
    },
    Options {
        programs: &["yarn"],
        with_value: "--cwd --registry --cache-folder --modules-folder",
        flags: "-s --silent --verbose --offline --json --non-interactive",
    },
    Options {
        programs: &["pip", "pip3", "uv", "poetry"],
        with_value: "-C --python --log --proxy --retries --timeout --cert --cache-dir --directory --project --color \
                     --config-file",
        flags: "-q -v -n --quiet --verbose --isolated --offline --no-cache --no-cache-dir --no-interaction",
    },
    Options {
        programs: &["kubectl", "oc", "helm"],
        with_value: "-n -s -v --namespace --context --kube-context --cluster --user --kubeconfig --server --token \
                     --as --as-group --request-timeout --cache-dir --certificate-authority --client-certificate \
                     --client-key",
        flags: "--insecure-skip-tls-verify --debug",
    },
    Options {
        programs: &["docker", "docker-compose"],
        with_value: "-c -H -l -f -p --context --host --config --log-level --tlscacert --tlscert --tlskey --file \
                     --project-name --project-directory --profile --env-file",
        flags: "-D --debug --tls --tlsverify",
    },
    Options {
        programs: &["podman"],
        with_value: "-c --connection --url --root --runroot --log-level --storage-driver",
        flags: "-r --remote",
    },
    Options { programs: &["gh", "glab"], with_value: "-R --repo --hostname", flags: "" },
    Options {
        programs: &["aws"],
        with_value: "--profile --region --output --endpoint-url --query --color --ca-bundle",
        flags: "--debug --no-cli-pager --no-paginate --no-verify-ssl --no-sign-request",
    },
    Options {
        programs: &["gcloud"],
        with_value: "--project --account --configuration --format --verbosity --impersonate-service-account",
        flags: "-q --quiet --log-http",
    },
    Options {
        programs: &["hg"],
        with_value: "-R --repository --cwd --config --color --pager --encoding",
        flags: "-q -v -y --quiet --verbose --noninteractive --debug",
    },
    Options {
        programs: &["systemctl"],
        with_value: "-H -M -t --host --machine --type --root",
        flags: "-q --quiet --user --system --now --no-pager",
    },
    Options {
        programs: &["apt", "apt-get"],
        with_value: "-o -c -t --option --config-file --target-release",
        flags: "-y -s --yes --assume-yes --simulate",
    },
    Options { programs: &["go", "make"], with_value: "-C -f --directory --file", flags: "" },
];

/// What `option`, which starts with `-` or `+`, does for `program`.
pub(super) fn takes(program: &str, option: &str) -> Takes {
    if option.starts_with('+') || option.contains('=') || matches!(option, "-" | "--") {
        return Takes::Nothing;
    }
    let Some(known) = KNOWN.iter().find(|known| known.programs.contains(&program)) else { return Takes::Unknown };
    if option.starts_with("--") {
        return known.takes(option);
    }
    // In a cluster such as `-qC`, the first letter that takes a value has the rest of the word, or else the next word.
    for (at, letter) in option.char_indices().skip(1) {
        match known.takes(&format!("-{letter}")) {
            Takes::Nothing => {}
            // npm also reads `-cache` as `--cache`, and never takes a value from the rest of a word.
            Takes::Value if at + 1 < option.len() && program == "npm" => return Takes::Unknown,
            Takes::Value if at + 1 < option.len() => return Takes::Nothing,
            other => return other,
        }
    }
    Takes::Nothing
}

impl Options {
    fn takes(&self, option: &str) -> Takes {
        let is_in = |list: &str| list.split_whitespace().any(|listed| listed == option);
        match (is_in(self.with_value), is_in(self.flags)) {
            (true, _) => Takes::Value,
            (_, true) => Takes::Nothing,
            _ => Takes::Unknown,
        }
    }
}
