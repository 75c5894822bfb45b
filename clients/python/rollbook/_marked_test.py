"""One marked test, from its set-up to its teardown."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from . import _children, _raises, _recordings
from ._environment import PROXIES, Redirection
from ._network import NetworkGuard
from ._run import Rollbook, as_list
from ._server import RollbookError, Server

MODES = ("none", "missing", "extend", "all")
_OPTIONS = ("faults", "ignore", "redact", "allow_network", "recording", "record")
_REMEDIES = {
    "missing": "To record it, with a real key",
    "extend": "If the change is intended, record the test again from there",
    "all": "Mend the file, or record the test again",
}


def is_marked(item: pytest.Item) -> bool:
    return item.get_closest_marker("rollbook") is not None or "rollbook" in getattr(item, "fixturenames", ())


def _options(item: pytest.Item) -> dict[str, Any]:
    """The arguments of its markers. Those of the test win over those of its class, and those over its module's."""
    options: dict[str, Any] = {}
    for marker in item.iter_markers("rollbook"):
        options = {**marker.kwargs, **options}
    return options


def recording_of(item: pytest.Item) -> Path:
    named = _options(item).get("recording")
    return Path(os.path.abspath(item.path.parent / named)) if named else _recordings.path_of(item)


def _likely_recording(item: pytest.Item | None) -> str | None:
    """The usual recording of a marked test. Its options are checked only when it runs, so they are not used here."""
    return str(_recordings.path_of(item)) if item and is_marked(item) else None


def _checked_options(item: pytest.Item) -> dict[str, Any]:
    options = _options(item)
    unknown = [name for name in options if name not in _OPTIONS]
    if unknown or any(marker.args for marker in item.iter_markers("rollbook")):
        what = f"no argument `{unknown[0]}`" if unknown else "no positional argument"
        raise RollbookError(f"@pytest.mark.rollbook takes {what}; it takes {', '.join(_OPTIONS)}")
    if options.get("record", "none") not in MODES:
        raise RollbookError(f"`record` must be one of {', '.join(MODES)}")
    faults = options.get("faults", {})
    if not isinstance(faults, Mapping) or not all(type(number) is int and number > 0 for number in faults):
        raise RollbookError("`faults` must map the numbers of requests, from 1, to faults, as in {2: 429, 3: 'cut'}")
    return options


class MarkedTest:
    def __init__(self, item: pytest.Item, server: Server, redirection: Redirection) -> None:
        self._item = item
        self._server = server
        self._redirection = redirection
        self._guard = NetworkGuard(os.environ.get(name, "") for name in PROXIES)
        self._undo = ExitStack()
        self.run = Rollbook(server, recording_of(item), is_live=False)
        #: Why the test cannot run, if it cannot.
        self.obstacle: RollbookError | None = None
        self.has_passed = True

    def start(self, next_item: pytest.Item | None) -> None:
        self._undo.enter_context(self._redirection.applied())
        self._guard.add_urls(self._redirection.user_variables().values())
        options = {}
        try:
            options = _checked_options(self._item)
            reply = self._server.ask(
                "start",
                path=str(self.run.path),
                record=options.get("record") or self._item.config.getoption("rollbook_record"),
                variables=self._redirection.user_variables(),
                faults=[[number, str(fault)] for number, fault in options.get("faults", {}).items()],
                ignore=as_list(options.get("ignore", ())),
                redact=as_list(options.get("redact", ())),
                next=_likely_recording(next_item),
            )
            self.run.is_live = reply["live"]
        except RollbookError as error:
            self.obstacle = error
            self._server.ask("finish", passed=False)
        self._redirection.on_change = self._follow_variables
        if self.run.is_live:
            self._undo.enter_context(_raises.report_expected(self._server))
            self._undo.enter_context(_raises.report_functions(self._server))
        elif not options.get("allow_network"):
            self._server.close_ports(self._guard.ports)
            self._undo.enter_context(self._guard.applied())
            self._undo.enter_context(_children.kept_offline(self._server))

    def _follow_variables(self) -> None:
        """A fixture may start the provider, and set its URL."""
        variables = self._redirection.user_variables()
        self._guard.add_urls(variables.values())
        self._server.close_ports(self._guard.ports)
        if self.run.is_live:
            self._server.ask("retarget", variables=variables)

    def problem(self, is_complete: bool) -> str | None:
        """How the run has left its recording, with what to do about it."""
        try:
            if self.obstacle:
                raise self.obstacle
            self._server.ask("verdict", complete=is_complete)
        except RollbookError as error:
            return self.explain(error)
        return None

    def explain(self, error: RollbookError) -> str:
        lines = [str(error), *self.refusals()]
        if error.record:
            file = os.path.relpath(self._item.path, self._item.config.invocation_params.dir)
            classes = [node.name for node in self._item.listchain() if isinstance(node, pytest.Class)]
            test = shlex.quote("::".join([file, *classes, self._item.name]))
            lines += [f"{_REMEDIES[error.record]}:", f"  pytest {test} --rollbook-record={error.record}"]
        return "\n".join(lines)

    def refusals(self) -> list[str]:
        refused = self._guard.refused.union(self._server.ask("refused")["refused"])
        if not refused:
            return []
        return [
            f"A replayed test is offline, so it was refused {', '.join(sorted(refused))}.",
            "  For a model, leave the client's base URL to the environment, or give it `rollbook.base_url`.",
            "  For a tool that needs the network, use @pytest.mark.rollbook(allow_network=True).",
        ]

    def stop_following_variables(self) -> None:
        self._redirection.on_change = None

    def finish(self) -> str | None:
        """Ends the run, and says what became of its recording."""
        try:
            note: str | None = self._server.ask("finish", passed=self.has_passed).get("note")
            return note
        finally:
            self.stop_following_variables()
            self._undo.close()
