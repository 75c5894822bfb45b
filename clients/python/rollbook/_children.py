"""Keeping the child processes of a replayed test offline.

A child gets proxy variables that lead to Rollbook, which refuses what comes, and dummies in place of the vendors' keys.
`os.environ` is left alone, since a client that is made during the test would keep the proxy for later tests.
"""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from ._server import Server


def _changes(server: Server, variables: Mapping[str, str]) -> dict[str, str]:
    keys = [name for names in server.keys for name in names if name in variables]
    return {**server.offline, **dict.fromkeys(keys, server.dummy_key)}


@contextmanager
def kept_offline(server: Server) -> Iterator[None]:
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_offline(*arguments: Any, **options: Any) -> None:
        given = options.get("env")
        variables = os.environ if given is None else given
        start(*arguments, **{**options, "env": {**variables, **_changes(server, variables)}})

    # `os.system` and `multiprocessing` pass on the C library's environment.
    inherited = _changes(server, os.environ)
    for name, value in inherited.items():
        os.putenv(name, value)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(subprocess.Popen, "__init__", start_offline)
            yield
    finally:
        for name in inherited:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
