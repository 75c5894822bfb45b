"""Seeing the exceptions of a test that is being recorded. Its agent may have died of one, though the test passes."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any
from unittest.case import _AssertRaisesContext

import pytest

from ._server import RollbookError, Server

#: The folders of code that is not the user's own.
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), os.path.dirname(__file__), "<")
#: The numbers for `sys.monitoring` that are not set aside for a debugger, for coverage or for a profiler.
_TOOL_IDS = (4, 3)


@contextmanager
def report_expected(server: Server) -> Iterator[None]:
    """Says that the runs before a block of `pytest.raises` or `assertRaises` returned, and that those in it raised."""

    def report_before(owner: type, method: str, raised: bool) -> None:
        original = getattr(owner, method)

        def reporting(*arguments: Any) -> Any:
            __tracebackhide__ = True
            server.ask("stopped", raised=raised)
            return original(*arguments)

        is_static = isinstance(vars(owner)[method], classmethod)
        patch.setattr(owner, method, staticmethod(reporting) if is_static else reporting)

    with pytest.MonkeyPatch.context() as patch:
        # Every form of `pytest.raises` calls these two.
        report_before(pytest.ExceptionInfo, "for_later", raised=False)
        report_before(pytest.ExceptionInfo, "fill_unfilled", raised=True)
        report_before(_AssertRaisesContext, "__enter__", raised=False)
        report_before(_AssertRaisesContext, "__exit__", raised=True)
        yield


@contextmanager
def report_functions(server: Server) -> Iterator[None]:
    """Names each function of the user's that raises, whoever catches that. Python shows this from 3.12 on."""
    monitoring: Any = getattr(sys, "monitoring", None)
    tool = next((number for number in _TOOL_IDS if monitoring and monitoring.get_tool(number) is None), None)
    if tool is None:
        yield
        return
    process = os.getpid()

    def report(code: CodeType, _: int, error: BaseException) -> None:
        # A child that was forked shares the server's pipes, and must not read its replies.
        is_own = os.getpid() == process and not code.co_filename.startswith(_LIBRARIES)
        if is_own and isinstance(error, Exception) and not isinstance(error, RecursionError):
            # An error here would replace the user's own, as in a thread that outlives the test.
            with suppress(RollbookError):
                server.ask("raised_in", function=code.co_name)

    monitoring.use_tool_id(tool, "rollbook")
    monitoring.register_callback(tool, monitoring.events.PY_UNWIND, report)
    monitoring.set_events(tool, monitoring.events.PY_UNWIND)
    try:
        yield
    finally:
        monitoring.set_events(tool, monitoring.events.NO_EVENTS)
        monitoring.register_callback(tool, monitoring.events.PY_UNWIND, None)
        monitoring.free_tool_id(tool)
