"""The pytest plugin: `@pytest.mark.rollbook`, the `rollbook` fixture and `--rollbook-record`.

In a suite that never mentions Rollbook it starts no process and changes no variable.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NoReturn

import pytest

from . import _recordings
from ._environment import Redirection
from ._marked_test import MODES, MarkedTest, is_marked, recording_of
from ._run import Rollbook
from ._server import RollbookError, Server

_NAME = "rollbook-worker"
#: The fixtures of these packages send no request while they are torn down.
_QUIET_PACKAGES = ("_pytest", "pytest", "anyio", "xdist")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rollbook")
    group.addoption(
        "--rollbook-record",
        choices=MODES,
        default="none",
        help="which marked tests may call a provider: none (the default), those whose recording is missing, "
        "those too that leave their recording (extend), or all",
    )
    group.addoption(
        "--rollbook-unused",
        action="store_true",
        help="run no test, and list the recordings that no test uses; exit 1 if there are any",
    )


def _worker(config: pytest.Config) -> Worker:
    worker = config.pluginmanager.get_plugin(_NAME)
    if not isinstance(worker, Worker):
        worker = Worker(config)
        config.pluginmanager.register(worker, _NAME)
        config.add_cleanup(worker.close)
    return worker


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    arguments = early_config.known_args_namespace
    with _worker(early_config).importing(arguments.file_or_dir, getattr(arguments, "rollbook_record", "none")):
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "rollbook(faults={}, ignore=[], redact=[], allow_network=False, recording=None, record=None): "
        "answer the test's requests to a model from recordings/MODULE/TEST.rollbook.yaml",
    )
    _worker(config)
    if config.getoption("rollbook_unused"):
        config.option.dist = "no"
        config.pluginmanager.register(UnusedRecordings(config))


@pytest.fixture
def rollbook(request: pytest.FixtureRequest) -> Rollbook:
    """The calls, turns and tokens of this test's run, and `check` for rules. A test that takes it needs no marker."""
    test = _worker(request.config).test
    if test is None:
        pytest.fail("mark the test with @pytest.mark.rollbook, or name the fixture among its arguments", pytrace=False)
    return test.run


class Worker:
    """The server of one pytest process, and the marked test that it is serving."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._started: tuple[Server, Redirection] | None = None
        #: The variables with which requests are being passed on, if they are.
        self._forwarded: dict[str, str] | None = None
        self._searched: set[Path] = set()
        self._shared_fixtures: set[str] = set()
        self._note: str | None = None
        self._notes: list[str] = []
        self._next_item: pytest.Item | None = None
        self.test: MarkedTest | None = None

    def _start(self) -> tuple[Server, Redirection]:
        if self._started is None:
            server = Server()
            self._started = server, Redirection(server, self._config.getini("python_files"))
        return self._started

    def close(self) -> None:
        if self._started:
            self._started[0].close()

    def _forward(self) -> None:
        """Lets a client that was made at import time reach its own provider, outside marked tests."""
        server, redirection = self._start()
        if (variables := redirection.user_variables()) != self._forwarded:
            self._forwarded = variables
            # A URL that cannot be used is no fault of a test that does not use it. Its requests are refused.
            try:
                server.ask("forward", variables=variables)
            except RollbookError:
                self._forwarded = None

    def importing(self, arguments: list[str], mode: str) -> AbstractContextManager[None]:
        """Points the SDKs at Rollbook while the tests at `arguments` are imported, if any of them may be marked."""
        if self._started is None:
            places = [place for place in _recordings.targets(self._config, arguments) if place not in self._searched]
            self._searched.update(places)
            if mode == "none" and not _recordings.is_used(self._config, places):
                return nullcontext()
        try:
            redirection = self._start()[1]
        except RollbookError as error:
            raise pytest.UsageError(str(error)) from None
        self._forward()
        redirection.on_change = self._forward
        return redirection.applied(is_importing=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with self.importing(self._config.args, self._config.getoption("rollbook_record")):
            return (yield)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if is_marked(item):
            self._shared_fixtures.update(getattr(item, "fixturenames", ()))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        """A client in a fixture that outlives an unmarked test may go on to a marked one."""
        is_shared = fixturedef.scope != "function" and fixturedef.argname in self._shared_fixtures
        if self.test or not is_shared:
            return (yield)
        redirection = self._start()[1]
        self._forward()
        redirection.on_change = self._forward
        with redirection.applied():
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> None:
        self._next_item = nextitem

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if not is_marked(item):
            if self._started:
                self._started[1].restore()
                self._forward()
            return (yield)
        self._forwarded = None
        self.test = test = MarkedTest(item, *self._start())
        test.start(self._next_item)
        try:
            return (yield)
        except Exception:
            if (problem := test.problem(is_complete=False)) is None:
                raise
        _fail(problem)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        test = self.test
        if test is None:
            if self._started:
                self._forward()
            return (yield)
        self._start()[1].point_at_server()
        if test.obstacle:
            _fail(test.explain(test.obstacle))
        try:
            yield
            # unittest keeps a test's failure to itself until the report is made.
            is_complete = not getattr(item, "_excinfo", None) and not _may_send_in_teardown(item)
            problem = test.problem(is_complete)
        except (Exception, pytest.fail.Exception):
            # Whatever the agent made of a refused request, the difference is the cause.
            if (problem := test.problem(is_complete=False)) is None:
                item.add_report_section("call", "rollbook", "\n".join(test.refusals()))
                raise
        if problem:
            (getattr(item, "_excinfo", None) or []).clear()
            _fail(problem)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        __tracebackhide__ = True
        test = self.test
        if test is None:
            return (yield)
        test.stop_following_variables()
        problem = None
        try:
            yield
        except BaseException:
            test.has_passed = False
            raise
        finally:
            self.test = None
            try:
                self._note = test.finish()
            except RollbookError as error:
                problem = test.explain(error)
        if problem:
            _fail(problem)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self.test and not report.passed:
            self.test.has_passed = False
        # An attribute of a report reaches the controller of xdist too.
        if self._note:
            report.__dict__["rollbook_note"], self._note = self._note, None
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if note := getattr(report, "rollbook_note", None):
            self._notes.append(note)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._notes:
            terminalreporter.section("rollbook")
            for note in sorted(self._notes):
                terminalreporter.line(note)


def _fail(message: str) -> NoReturn:
    """Fails with only `message`. This frame is not hidden, since pytest adds a remark if all of them are."""
    pytest.fail(message, pytrace=False)


def _may_send_in_teardown(item: pytest.Item) -> bool:
    """Whether one of the user's fixtures has code that runs after the test."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    functions = [inspect.unwrap(found[-1].func) for found in definitions.values() if found]
    own = [function for function in functions if not getattr(function, "__module__", "").startswith(_QUIET_PACKAGES)]
    return any(inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function) for function in own)


class UnusedRecordings:
    """`--rollbook-unused`"""

    def __init__(self, config: pytest.Config) -> None:
        if any("::" in argument for argument in config.args):
            raise pytest.UsageError("--rollbook-unused takes files and folders, and no single tests")
        self._used: set[Path] = set()
        self._collected: set[Path] = set()
        self._unused: list[Path] = []

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(item.path)
        if is_marked(item):
            self._used.add(recording_of(item))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._unused = _recordings.unused(session.config, self._used, self._collected)
        session.testsfailed += len(self._unused)
        return True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("unused recordings")
        for line in [os.path.relpath(path) for path in self._unused] or ["There are none."]:
            terminalreporter.line(line)
