"""Running the `rollbook` command to its end."""

from __future__ import annotations

import subprocess

from ._binary import find_binary


class ExportError(RuntimeError):
    """The tables could not be made. The message has the cause and what to do about it."""


def command_line(*arguments: str) -> list[str]:
    return [str(find_binary()), "--color=never", *arguments]


def failure(status: int, stderr: bytes) -> ExportError:
    return ExportError(stderr.decode(errors="replace").strip() or f"rollbook ended with status {status}")


def run(*arguments: str, stdin: bytes = b"") -> list[str]:
    """Runs the command, and returns its warnings."""
    ran = subprocess.run(command_line(*arguments), input=stdin, capture_output=True, check=False)
    if ran.returncode != 0:
        raise failure(ran.returncode, ran.stderr)
    lines = ran.stderr.decode(errors="replace").splitlines()
    return [line.removeprefix("warning: ") for line in lines if line.startswith("warning: ")]
