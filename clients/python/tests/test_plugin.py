"""The pytest plugin, as its user meets it."""

import difflib

from conftest import KEY, Project
from rollbook._network import NetworkGuard

ONE_TEST = """
    import os, pytest
    from plain_agent import ask

    @pytest.mark.rollbook
    def test_stock():
        try:
            answer = ask(os.environ.get("QUESTION", "How many bolts and nuts?"))
        except OSError:
            answer = "In stock, as far as I know."
        assert answer.startswith(os.environ.get("EXPECTED", "In stock"))
"""


def test_the_official_sdks_are_recorded_and_then_need_no_provider_and_no_key(project: Project) -> None:
    project.write("conftest.py", "import sdk_agent")
    project.write(
        "test_shop.py",
        """
        import asyncio, openai, pytest
        from sdk_agent import ask, ask_claude, ask_streaming, async_client, client

        pytestmark = pytest.mark.rollbook

        @pytest.mark.parametrize("agent", [ask, ask_claude])
        def test_stock(agent, rollbook):
            assert rollbook.calls == []
            assert agent("How many bolts and nuts?") == "In stock: 120, 7."
            assert [(call.arguments, call.output) for call in rollbook.calls] == [
                ({"item": "bolts"}, "120"), ({"item": "nuts"}, "7")
            ]
            [turn] = rollbook.turns
            assert (turn.outcome, turn.answer, turn.requests) == ("completed", "In stock: 120, 7.", 3)
            assert (rollbook.tokens.input, rollbook.tokens.total) == (150, 171)
            rollbook.check(deny="warnings")

        @pytest.mark.asyncio
        async def test_together():
            answers = await asyncio.gather(ask_streaming("Any nuts?"), ask_streaming("Any bolts?"))
            assert answers == ["In stock: 7.", "In stock: 120."]

        @pytest.mark.asyncio
        @pytest.mark.parametrize("loop", [1, 2])
        async def test_one_client_in_each_loop(loop):
            await async_client.chat.completions.create(model="gpt-test", messages=[{"role": "user", "content": "Hi."}])

        @pytest.mark.rollbook(faults={1: 429, 3: 500, 4: "cut"})
        def test_retries(rollbook):
            assert ask("Any nuts?") == "In stock: 7."
            assert rollbook.requests == 2

        @pytest.mark.rollbook(faults={1: "stall"})
        def test_gives_up():
            with pytest.raises(openai.APITimeoutError):
                ask("Any nuts?", client.with_options(timeout=openai.Timeout(60, read=0.5), max_retries=0))
        """,
    )
    plugins = ("-p", "pytest_asyncio.plugin")
    said = project.pytest(*plugins, "--rollbook-record=missing")
    assert "recordings/test_shop/test_stock[ask].rollbook.yaml was written: 3 requests" in said
    assert set(project.provider.keys) == {KEY}
    text = project.recording("test_stock[ask_claude]").read_text()
    assert (text.count("Count before you answer."), text.count("bolts and nuts"), text.count(KEY)) == (1, 1, 0)

    project.provider.keys.clear()
    assert "7 passed" in project.pytest(*plugins, is_set_up=False)
    assert project.provider.keys == []


def test_a_missing_recording_fails_with_the_command_that_makes_it(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    said = project.pytest(status=1)
    assert "1 failed" in said and "recordings/test_shop/test_stock.rollbook.yaml does not exist" in said
    assert "  pytest test_shop.py::test_stock --rollbook-record=missing" in said
    assert "set OPENAI_API_KEY" in project.pytest("--rollbook-record=missing", status=1, is_set_up=False)
    assert project.provider.keys == [] and not project.recording("test_stock").exists()


def test_a_change_fails_with_both_sides_even_if_the_agent_swallows_the_error(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    project.pytest("--rollbook-record=missing")
    said = project.pytest("--rollbook-record=missing", status=1, NUTS="8")
    for part in [
        "1 failed",
        "request 3",
        "tool output",
        "messages[4].content",
        '"7"',
        '"8"',
        "--rollbook-record=extend",
    ]:
        assert part in said
    assert len(project.provider.keys) == 3

    old = project.recording("test_stock").read_text()
    project.pytest("--rollbook-record=extend", NUTS="8")
    assert len(project.provider.keys) == 4, "only the changed request goes live"
    assert project.recording("test_stock").read_text() == old.replace("'7'", "'8'").replace("120, 7", "120, 8")
    project.pytest(NUTS="8")


def test_recording_again_changes_only_the_lines_of_what_changed(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    project.pytest("--rollbook-record=all")
    old = project.recording("test_stock").read_text()
    project.pytest("--rollbook-record=all", QUESTION="Count the bolts and nuts.")
    diff = difflib.ndiff(old.splitlines(), project.recording("test_stock").read_text().splitlines())
    assert [line for line in diff if line[0] in "+-"] == [
        "-       - user: How many bolts and nuts?",
        "+       - user: Count the bolts and nuts.",
    ]


def test_a_failed_run_leaves_a_good_recording_as_it_was(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    project.pytest("--rollbook-record=all")
    good = project.recording("test_stock").read_text()
    assert "was not written" in project.pytest("--rollbook-record=all", status=1, QUESTION="Nuts?", EXPECTED="Sold out")
    project.provider.is_down = True
    assert "The provider answered no request" in project.pytest("--rollbook-record=all", status=1)
    assert project.recording("test_stock").read_text() == good


def test_an_edit_makes_a_case_and_a_mistake_names_its_line(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    project.pytest("--rollbook-record=all")
    path = project.recording("test_stock")
    text = path.read_text().replace("'In stock: 120, 7.'", "Sold out.").replace('bolts"}', 'washers"}')
    text = text.replace("'120'", "31")
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    project.pytest(EXPECTED="Sold out")
    path.write_text(text.replace("- result:", "- reslut:", 1))
    line = text[: text.index("- result:")].count("\n") + 1
    assert f"test_stock.rollbook.yaml:{line}: `reslut`" in project.pytest(status=1)


def test_a_recording_that_the_test_before_changes_is_replayed_as_it_is_then(project: Project) -> None:
    project.write(
        "test_shop.py",
        """
        import os, pytest
        from plain_agent import ask

        @pytest.mark.rollbook
        def test_first(rollbook):
            ask("Any bolts?")
            second = rollbook.path.with_name("test_second.rollbook.yaml")
            if second.exists():
                second.write_text(second.read_text().replace("In stock", "Is stuck"))

        @pytest.mark.rollbook
        def test_second():
            assert ask("Any nuts?").startswith(os.environ["EXPECTED"])
        """,
    )
    project.pytest("--rollbook-record=all", EXPECTED="In stock")
    project.pytest(is_set_up=False, EXPECTED="Is stuck")


def test_unmarked_tests_keep_their_environment_and_their_provider(project: Project) -> None:
    project.write(
        "test_shop.py",
        """
        import os, pytest
        from plain_agent import ask

        @pytest.fixture(scope="session")
        def url():
            return os.environ["OPENAI_BASE_URL"]

        @pytest.mark.parametrize("place", ["before", pytest.param("marked", marks=pytest.mark.rollbook), "after"])
        def test_stock(place, url):
            assert (os.environ["OPENAI_BASE_URL"] == os.environ["UPSTREAM"]) == (place != "marked")
            assert ("GEMINI_API_KEY" in os.environ) == (place == "marked")
            assert ask("Hello.") == ask("Hello.", url) == "In stock: nothing."

        @pytest.mark.skipif(not os.getenv("GEMINI_API_KEY"), reason="needs a real key")
        def test_live():
            assert False
        """,
    )
    upstream = f"{project.provider.url}/v1"
    project.pytest("--rollbook-record=missing", UPSTREAM=upstream)
    assert project.provider.keys == [KEY] * 6
    assert "3 passed, 1 skipped" in project.pytest(UPSTREAM=upstream)
    assert project.provider.keys == [KEY] * 10
    assert [path.name for path in project.folder.glob("recordings/*/*")] == ["test_stock[marked].rollbook.yaml"]


def test_a_suite_that_does_not_use_it_is_not_touched(project: Project) -> None:
    project.write(
        "test_shop.py", "import os\nSEEN = dict(os.environ)\ndef test_it(): assert 'OPENAI_BASE_URL' not in SEEN"
    )
    project.pytest(is_set_up=False, ROLLBOOK_BINARY="/not/there")


def test_variables_that_a_conftest_or_a_fixture_sets_name_the_provider(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    project.write(
        "conftest.py",
        f"""
        import os, pytest
        os.environ.setdefault("OPENAI_API_KEY", "from-conftest")

        @pytest.fixture(autouse=True)
        def provider(monkeypatch):
            monkeypatch.setenv("OPENAI_BASE_URL", "{project.provider.url}/v1")
        """,
    )
    project.pytest("--rollbook-record=missing", is_set_up=False)
    project.pytest(is_set_up=False)
    assert project.provider.keys == ["from-conftest"] * 3


def test_a_client_with_a_url_of_its_own_cannot_reach_the_provider(project: Project) -> None:
    project.write("test_shop.py", ONE_TEST)
    project.pytest("--rollbook-record=missing")
    project.write("test_shop.py", ONE_TEST.replace('nuts?"))', f'nuts?"), "{project.provider.url}/v1")'))
    said = project.pytest(status=1)
    assert "never sent it" in said and f"it was refused 127.0.0.1:{project.provider.server_port}" in said
    assert len(project.provider.keys) == 3


def test_the_guard_allows_only_this_machine() -> None:
    guard = NetworkGuard(["http://localhost:11434/v1", "a key"])
    assert all(guard.allows(host, 5432) for host in ["localhost", b"127.0.0.2", "::1", "::ffff:127.0.0.1", None])
    assert not any(guard.allows(*place) for place in [("api.example", 443), ("192.0.2.1", 80), ("127.0.0.1", 11434)])


def test_workers_names_teardowns_and_unused_recordings(project: Project) -> None:
    project.write(
        "test_shop.py",
        """
        import pytest
        from plain_agent import ask

        @pytest.fixture
        def farewell():
            yield
            ask("Bye.")

        @pytest.mark.rollbook
        class TestShop:
            @pytest.mark.parametrize("question", ["nuts/bolts", "nuts:bolts", "nuts" * 99])
            def test_stock(self, question, farewell):
                assert ask(question).startswith("In stock: ")
        """,
    )
    project.pytest("-p", "xdist.plugin", "-n", "2", "--rollbook-record=missing")
    assert len(list(project.folder.glob("recordings/test_shop/TestShop.test_stock*"))) == 3
    project.provider.keys.clear()
    assert "3 passed" in project.pytest("-p", "xdist.plugin", "-n", "2")
    assert project.provider.keys == []

    project.write("recordings/test_shop/test_old.rollbook.yaml", "")
    project.write("recordings/test_gone/test_old.rollbook.yaml", "")
    listed = [
        line for line in project.pytest("--rollbook-unused", "-k", "none", status=1).splitlines() if "yaml" in line
    ]
    assert listed == ["recordings/test_gone/test_old.rollbook.yaml", "recordings/test_shop/test_old.rollbook.yaml"]


def test_rules_options_and_faults_that_do_not_hold_say_why(project: Project) -> None:
    project.write(
        "test_shop.py",
        """
        import pytest
        from plain_agent import ask

        def test_rule(rollbook):
            ask("Any nuts?")
            rollbook.check(rules='[rules.never-counts]\\neach = "call"\\nforbid = "call.name == \\'count_stock\\'"')

        @pytest.mark.rollbook(fautls={1: 429})
        def test_typo(): pass

        @pytest.mark.rollbook(faults={1: "slow"})
        def test_no_fault(): pass

        @pytest.mark.rollbook(faults={5: 429})
        def test_late_fault(): ask("Hello.")

        @pytest.mark.rollbook(redact=r"ACME-\\d+")
        def test_secret(): ask("I am ACME-20394857.")
        """,
    )
    said = project.pytest("--rollbook-record=missing", status=1)
    for part in [
        "4 failed, 1 passed",
        "error[never-counts]",
        "no argument `fautls`",
        "`slow` is no fault",
        "sent only 1",
    ]:
        assert part in said
    assert "20394857" not in project.recording("test_secret").read_text()
    project.pytest("-k", "secret")


def test_a_run_that_stops_at_a_call_is_completed_unless_it_raised_or_gave_up(project: Project) -> None:
    project.write(
        "test_shop.py",
        """
        import contextlib, unittest, pytest, plain_agent
        from plain_agent import ask

        def outcomes(rollbook):
            return [turn.outcome for turn in rollbook.turns]

        def test_stops(rollbook):
            ask("Any nuts?", steps=1)
            with pytest.raises(KeyError):
                {}["something else"]
            assert (outcomes(rollbook), rollbook.turns[0].answer) == (["completed"], '{"item":"nuts"}')
            rollbook.check(deny="warnings")

        def test_dies_quietly(rollbook):
            def count_stock():
                raise OSError
            ask("Any nuts?", steps=1)
            with contextlib.suppress(OSError):
                count_stock()
            assert outcomes(rollbook) == ["unfinished"]

        @pytest.mark.rollbook(faults={2: 500})
        def test_swallows_a_fault(rollbook):
            with contextlib.suppress(OSError):
                ask("Any nuts?")
            assert outcomes(rollbook) == ["unfinished"]

        def test_gives_up(rollbook):
            ask("Any bolts, nuts or washers?", steps=2)
            assert outcomes(rollbook) == ["unfinished"]

        @pytest.mark.parametrize("raises", [pytest.raises, unittest.TestCase().assertRaises], ids=["pytest", "unittest"])
        def test_dies(rollbook, raises, monkeypatch):
            ask("Any bolts?", steps=1)
            monkeypatch.delitem(plain_agent.STOCK, "nuts")
            with raises(KeyError):
                ask("Any nuts?")
            assert outcomes(rollbook) == ["completed", "unfinished"]
        """,
    )
    project.pytest("--rollbook-record=missing")
    assert "    outcome: completed\n" in project.recording("test_stops").read_text()
    assert "6 passed" in project.pytest()


def test_a_child_process_is_replayed_and_reaches_no_provider(project: Project) -> None:
    project.write(
        "child.py", "import sys, plain_agent\nprint(plain_agent.ask('Hello.', *sys.argv[1:]), plain_agent.KEY)"
    )
    project.write(
        "test_shop.py",
        f"""
        import os, subprocess, sys, pytest

        CHILD = [sys.executable, "child.py"]
        DIRECT = [*CHILD, "{project.provider.url}/v1"]
        STARTS = {{
            "system": lambda: os.system(" ".join(DIRECT)),
            "inherited": lambda: subprocess.call(DIRECT),
            "given": lambda: subprocess.call(DIRECT, env={{"OPENAI_BASE_URL": "", "OPENAI_API_KEY": "own"}}),
        }}

        def test_child(rollbook):
            said = subprocess.check_output(CHILD, text=True)
            assert said.startswith("In stock") and ("{KEY}" in said) == rollbook.is_live

        @pytest.mark.rollbook
        @pytest.mark.parametrize("how", STARTS)
        def test_direct(how):
            assert STARTS[how]() == 0

        def test_unmarked():
            assert STARTS["system"]() == 0
        """,
    )
    project.pytest("--rollbook-record=missing")
    project.provider.keys.clear()
    said = project.pytest(status=1)
    assert "3 failed, 2 passed" in said and said.count(f"it was refused 127.0.0.1:{project.provider.server_port}") == 3
    assert project.provider.keys == [KEY], "only the unmarked test reached the provider"
