"""Pointing the SDKs at Rollbook, while keeping what the user's own variables say.

The variables are changed while tests are imported and while a marked test runs, and are put back in between. Code that
sets one of them meanwhile, such as `load_dotenv()` in a conftest.py, must neither lose its value nor lead a client past
Rollbook. So `os.environ` is given a subclass for that time:

| Who | Reading | Writing |
| --- | --- | --- |
| An SDK, the agent, a child process | Rollbook's URL; a dummy for a missing key | Sets the upstream, or the key |
| `setdefault`, python-dotenv | The user's own value, so that theirs is set if there is none | The same |
| A test module that is being imported, by `get` or `in` | No dummy key, so `skipif` still skips a live test | The same |
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from types import FrameType
from typing import Any

from ._server import Server

PROXIES = ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")
_NO_PROXY = ("NO_PROXY", "no_proxy")
_PLUMBING = ("os", "collections.abc", "_collections_abc")
_Environ: Any = type(os.environ)


class Redirection:
    def __init__(self, server: Server, test_files: list[str]) -> None:
        self._server = server
        self._test_files = [*test_files, "conftest.py"]
        self._names = {*server.urls, *(name for names in server.keys for name in names)}
        self._is_active = False
        self._is_importing = False
        #: The user's values now, and when the variables were last changed.
        self._own: dict[str, str] = {}
        self._before: dict[str, str] = {}
        #: Called when the user's code sets one of the variables.
        self.on_change: Callable[[], None] | None = None
        self._class = self._subclass()

    def user_variables(self) -> dict[str, str]:
        """The vendors' variables as they would be without Rollbook."""
        if not self._is_active:
            self._own = {}
            for name in self._names & os.environ.keys():
                self._note(name, os.environ[name])
        return dict(self._own)

    def restore(self) -> None:
        """Takes out a value of Rollbook's that a fixture saved and has put back since."""
        own = self.user_variables()
        self._write({name: own.get(name) for name in self._names})

    @contextmanager
    def applied(self, is_importing: bool = False) -> Iterator[None]:
        if self._is_active:
            yield
            return
        self._before = self.user_variables()
        no_proxy = {name: os.environ.get(name) for name in _NO_PROXY}
        has_proxy = any(os.environ.get(name) for name in PROXIES) and "*" not in no_proxy.values()
        if has_proxy:
            hosts = ",".join(filter(None, [no_proxy["no_proxy"] or no_proxy["NO_PROXY"], "127.0.0.1"]))
            self._write(dict.fromkeys(_NO_PROXY, hosts))
        self._write(self._dummy_keys())
        self.point_at_server()
        environ = os.environ
        environ.__class__ = self._class
        self._is_active = True
        self._is_importing = is_importing
        try:
            yield
        finally:
            self._is_active = False
            environ.__class__ = _Environ
            self._write({name: self._own.get(name) for name in self._names})
            self._write(no_proxy if has_proxy else {})

    def point_at_server(self) -> None:
        self._write(dict(self._server.urls))

    def _dummy_keys(self) -> dict[str, str | None]:
        """The SDKs do not start without a key, and a replay reads none."""
        missing = [names for names in self._server.keys if not any(self._own.get(name) for name in names)]
        return {names[0]: self._server.dummy_key for names in missing}

    def _write(self, values: dict[str, str | None]) -> None:
        for name, value in values.items():
            if value is not None:
                _Environ.__setitem__(os.environ, name, value)
            elif name in os.environ:
                _Environ.__delitem__(os.environ, name)

    def _note(self, name: str, value: str) -> None:
        """Takes `value` as the user's, unless it is Rollbook's and is only being put back."""
        if value not in (self._server.urls.get(name), self._server.dummy_key):
            self._own[name] = value
        elif name in self._before:
            self._own[name] = self._before[name]
        else:
            self._own.pop(name, None)

    def _assign(self, name: str, value: str) -> None:
        self._note(name, value)
        self._write({name: self._server.urls.get(name, value)})
        for first, *others in self._server.keys:
            if name in others and value and first not in self._own:
                self._write({first: None})
        if self.on_change:
            self.on_change()

    def _shows_own_value(self, name: str, frame: FrameType | None) -> bool:
        is_optional = False
        while frame and frame.f_globals.get("__name__") in _PLUMBING:
            if frame.f_code.co_name == "setdefault":
                return True
            is_optional |= frame.f_code.co_name in ("get", "__contains__")
            frame = frame.f_back
        if frame is None:
            return False
        if str(frame.f_globals.get("__name__")).partition(".")[0] == "dotenv":
            return is_optional
        file = os.path.basename(frame.f_code.co_filename)
        is_test_module = self._is_importing and any(fnmatch(file, pattern) for pattern in self._test_files)
        return is_optional and is_test_module and name not in self._server.urls

    def _subclass(self) -> Any:
        redirection = self

        class Environ(_Environ):  # type: ignore[misc]
            def __getitem__(self, name: str) -> Any:
                if name in redirection._names and redirection._shows_own_value(name, sys._getframe(1)):
                    return redirection._own[name]
                return _Environ.__getitem__(self, name)

            def __setitem__(self, name: str, value: str) -> None:
                _Environ.__setitem__(self, name, value)
                if name in redirection._names:
                    redirection._assign(name, value)

            def __delitem__(self, name: str) -> None:
                _Environ.__delitem__(self, name)
                redirection._own.pop(name, None)

        return Environ
