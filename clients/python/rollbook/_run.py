"""What the `rollbook` fixture tells a test about its run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ._server import Server


@dataclass(frozen=True)
class Tokens:
    """Token counts, in the same terms for every vendor."""

    #: The whole prompt, with what was read from the cache or written to it.
    input: int
    cached_input: int
    #: The whole answer, with its reasoning.
    output: int
    reasoning_output: int

    @property
    def total(self) -> int:
        return self.input + self.output


@dataclass(frozen=True)
class Call:
    """A call that the model made to a tool."""

    name: str
    call_id: str
    #: The arguments, or None if they are no JSON object. `input` has them as they were written.
    arguments: dict[str, Any] | None
    input: str
    #: What the model was told of it, or None if no request carried that.
    output: str | None
    #: Such as `succeeded` or `failed`, in the words of `rollbook check`.
    status: str
    #: The number of the request whose answer made it, from 1.
    request: int | None


@dataclass(frozen=True)
class Turn:
    """One prompt, and all the work on it."""

    prompt: str
    answer: str | None
    #: `completed`, `failed`, `interrupted` or `unfinished`.
    outcome: str
    requests: int
    #: None if the provider reported no usage.
    tokens: Tokens | None


def _tokens(counts: dict[str, int] | None) -> Tokens | None:
    return Tokens(**{field.name: counts[field.name] for field in fields(Tokens)}) if counts else None


class Rollbook:
    """The run of the current test, up to now. It is the same whether the test is replayed or recorded."""

    def __init__(self, server: Server, path: Path, is_live: bool) -> None:
        self._server = server
        #: The test's recording, which need not exist yet.
        self.path = path
        #: Whether requests may reach a provider.
        self.is_live = is_live
        #: For a client that reads no variable. It ends in `/v1`, which the SDKs of Anthropic and Google add themselves.
        self.base_url = server.urls["ROLLBOOK_BASE_URL"]

    @property
    def calls(self) -> list[Call]:
        """Every call to a tool, in order, with those of sub-agents."""
        __tracebackhide__ = True
        return [Call(**call) for call in self._server.ask("summary")["calls"]]

    @property
    def turns(self) -> list[Turn]:
        """Every turn, in order, without those of sub-agents."""
        __tracebackhide__ = True
        return [Turn(**{**turn, "tokens": _tokens(turn["tokens"])}) for turn in self._server.ask("summary")["turns"]]

    @property
    def requests(self) -> int:
        """How many requests went to a model. Those that got a fault are not among them."""
        __tracebackhide__ = True
        return int(self._server.ask("summary")["requests"])

    @property
    def tokens(self) -> Tokens:
        """The tokens of all requests. It fails if some were not reported, so that no budget holds by default."""
        __tracebackhide__ = True
        tokens = _tokens(self._server.ask("summary")["tokens"])
        if tokens is None:
            raise AssertionError(
                "the run's tokens are not recorded: a response has no usage. "
                "A chat stream has it only with stream_options={'include_usage': True}"
            )
        return tokens

    def check(
        self,
        *files: str | os.PathLike[str],
        rules: str | None = None,
        allow: Sequence[str] = (),
        deny: Sequence[str] = (),
    ) -> None:
        """Asserts the built-in rules, those in the TOML `files`, and those in the TOML text `rules`.

        `allow` names rules to leave out, and `deny` those whose warnings are errors, as for `rollbook check`.
        """
        __tracebackhide__ = True
        paths = [os.path.abspath(file) for file in files]
        self._server.ask("check", files=paths, text=rules, allow=as_list(allow), deny=as_list(deny))


def as_list(texts: Sequence[str]) -> list[str]:
    """One text stands for a list of it, and not for its letters."""
    return [texts] if isinstance(texts, str) else list(texts)
