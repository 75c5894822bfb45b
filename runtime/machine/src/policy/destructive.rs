//! The built-in class of commands that destroy work or act on the whole machine.

use super::command::Command;

/// Why `command` deserves a question, if it does.
pub(super) fn reason(command: &Command) -> Option<String> {
    let program = command.program()?;
    let arguments = command.arguments();
    let effect = match program {
        "git" => return git_reason(command),
        "rm" if arguments.has_option("rRf", &["recursive", "force"]) => "deletes recursively or by force",
        "find" if arguments.has_any(&["-delete"]) => "deletes every file that it matches",
        "rsync" if arguments.0.iter().any(|word| word.starts_with("--del")) => "deletes files at its destination",
        "dd" if arguments.operands().any(|word| word.starts_with("of=") && word != "of=/dev/null") => {
            "overwrites a file or a device"
        }
        "shred" | "wipefs" | "blkdiscard" => "erases data for good",
        "fdisk" | "sfdisk" | "parted" | "mkswap" => "can erase a disk",
        _ if program == "mkfs" || program.starts_with("mkfs.") => "can erase a disk",
        "chmod" | "chown" | "chgrp" if arguments.has_option("R", &["recursive"]) => "changes access to a whole tree",
        "shutdown" | "reboot" | "halt" | "poweroff" => "stops the machine",
        "killall" | "pkill" => "ends processes by name, whoever started them",
        "crontab" if arguments.has_option("r", &[]) => "deletes every scheduled job",
        "sudo" | "doas" | "pkexec" | "su" => "runs a command as another user",
        _ => return None,
    };
    Some(format!("this `{program}` {effect}"))
}

fn git_reason(command: &Command) -> Option<String> {
    const DISCARDS: &str = "discards uncommitted changes";
    let at = command.git_subcommand_at();
    let subcommand = command.word(at)?;
    let arguments = command.arguments_after(at);
    let forced = arguments.has_option("f", &["force"]);
    let effect = match subcommand {
        "reset" if arguments.has_option("", &["hard"]) => DISCARDS,
        "checkout" if forced || arguments.has_any(&["--", "."]) => DISCARDS,
        "switch" if forced || arguments.has_option("", &["discard-changes"]) => DISCARDS,
        "restore" if arguments.has_option("W", &["worktree"]) || !arguments.has_option("S", &["staged"]) => DISCARDS,
        "rm" | "worktree" if forced => DISCARDS,
        "clean" if !arguments.has_option("n", &["dry-run"]) || arguments.has_option("e", &[]) => {
            "deletes untracked files"
        }
        "push"
            if arguments.has_option("fd", &["force-with-lease", "delete", "mirror", "prune"])
                || arguments.operands().any(|refspec| refspec.starts_with(['+', ':'])) =>
        {
            "overwrites or deletes history on the remote"
        }
        "branch" if forced || arguments.has_option("DM", &[]) => "can drop commits that are on no other branch",
        "stash" if arguments.starts_with_any(&["drop", "clear"]) => "deletes stashed changes",
        "reflog" if arguments.starts_with_any(&["expire", "delete"]) => "deletes the record of lost commits",
        "filter-branch" | "filter-repo" => "rewrites the whole history",
        _ => return None,
    };
    Some(format!("this `git {subcommand}` {effect}"))
}
