"""The `rollbook test-server` process of one pytest worker."""

from __future__ import annotations

import contextlib
import json
import subprocess
import tempfile
import threading
from typing import Any

from ._binary import find_binary

PROTOCOL = 1


class RollbookError(AssertionError):
    """The run left its recording or broke a rule, or the recording cannot be used."""

    def __init__(self, message: str, record: str | None = None) -> None:
        super().__init__(message)
        #: The value of `--rollbook-record` that would make a recording for the test as it is now.
        self.record = record


class Server:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a session of its own it outlives Ctrl-C, and cleans up when its input closes.
            self._process = subprocess.Popen(
                [find_binary(), "test-server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as error:
            self._errors.close()
            raise RollbookError(f"cannot start Rollbook: {error}") from None
        greeting = self._read()
        if greeting.get("protocol") != PROTOCOL:
            self.close()
            raise RollbookError("the rollbook command is of another version than this plugin; unset ROLLBOOK_BINARY")
        #: The value of each variable that leads an SDK here.
        self.urls: dict[str, str] = greeting["urls"]
        #: For each vendor, the variables that may hold its key.
        self.keys: list[list[str]] = greeting["keys"]
        self.dummy_key: str = greeting["dummy_key"]
        #: The variables that keep a child process offline.
        self.offline: dict[str, str] = greeting["offline"]
        self._closed_ports: set[int] = set()

    def close_ports(self, ports: set[int]) -> None:
        """Refuses child processes these ports of this machine. They seldom change from one test to the next."""
        if ports != self._closed_ports:
            self._closed_ports = set(ports)
            self.ask("close_ports", ports=sorted(ports))

    def ask(self, op: str, **members: object) -> dict[str, Any]:
        __tracebackhide__ = True
        assert self._process.stdin
        with self._lock:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(json.dumps({"op": op, **members}).encode() + b"\n")
                self._process.stdin.flush()
            reply = self._read()
        if problem := reply.get("problem"):
            raise RollbookError(problem["message"], problem["record"])
        return reply

    def _read(self) -> dict[str, Any]:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            reply: dict[str, Any] = json.loads(line)
            return reply
        status = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace")
        raise RollbookError(f"`rollbook test-server` ended with status {status}\n{said}".strip())

    def close(self) -> None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        # A child that a test forked may still hold the pipe open.
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process.stdout.close()
        self._errors.close()
