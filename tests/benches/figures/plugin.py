"""plugin.py BINARY: replays 100 tests of a four-step agent with Rollbook's plugin, and with pytest-recording.

Both suites have the same tests and the same agent, on the OpenAI SDK, and are recorded from one provider on loopback.
A third has neither plugin, and its client's transport is a function that answers at once. No replay can be faster.
All that is done twice: with the headers that OpenAI's API sends, which a cassette stores, and with a local server's five.
TESTS and ROUNDS set the size. It fails if the first misses a target in docs/reference/performance.md.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

PACKAGE = Path(__file__).resolve().parents[3] / "clients" / "python"
sys.path.insert(0, str(PACKAGE / "tests"))
from provider import ITEMS, Provider, chat_completion

MIN_SPEEDUP = 1.5
MAX_SIZE = 1 / 3
TESTS = int(os.environ.get("TESTS", "100"))
ROUNDS = int(os.environ.get("ROUNDS", "5"))
# What api.openai.com adds to those five, by the names and lengths in published responses. The values are made up.
COOKIE_END = "; path=/; domain=.api.openai.com; HttpOnly; Secure; SameSite=None"
HOSTED_HEADERS = [
    ("access-control-expose-headers", "X-Request-ID"),
    ("alt-svc", 'h3=":443"; ma=86400'),
    ("cf-cache-status", "DYNAMIC"),
    ("cf-ray", "0123456789abcdef-AMS"),
    ("openai-organization", "user-" + "o" * 24),
    ("openai-processing-ms", "500"),
    ("openai-project", "proj_" + "p" * 24),
    ("openai-version", "2020-10-01"),
    ("set-cookie", "__cf_bm=" + "b" * 170 + COOKIE_END),
    ("set-cookie", "_cfuvid=" + "c" * 75 + COOKIE_END),
    ("strict-transport-security", "max-age=31536000; includeSubDomains; preload"),
    ("x-content-type-options", "nosniff"),
    ("x-ratelimit-limit-requests", "5000"),
    ("x-ratelimit-limit-tokens", "800000"),
    ("x-ratelimit-remaining-requests", "4999"),
    ("x-ratelimit-remaining-tokens", "799700"),
    ("x-ratelimit-reset-requests", "12ms"),
    ("x-ratelimit-reset-tokens", "22ms"),
]
AGENT = """
import json, openai

SYSTEM = "You run a hardware shop.\\n" + "".join(f"Rule {n}: count the stock before you promise any of it.\\n" for n in range(15))
SCHEMA = {"type": "object", "properties": {"item": {"type": "string", "description": "Its name."}}, "required": ["item"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Works on one item of the stock.", "parameters": SCHEMA}}
    for name in ("count_stock", "order_stock", "price_of")
]
client = openai.OpenAI()

def ask(question):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    while True:
        message = client.chat.completions.create(model="gpt-test", messages=messages, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return message.content
        [call] = message.tool_calls
        count = len(json.loads(call.function.arguments)["item"])
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": str(count)}]
"""
SUITE = """
import pytest
from agent import ask

@pytest.mark.{marker}
@pytest.mark.parametrize("shelf", range({tests}))
def test_stock(shelf):
    assert ask(f"How many bolts, nuts and washers are on shelf {{shelf}}?") == "In stock: 5, 4, 7."
"""
FLOOR = """
import itertools, httpx2, openai, pytest
import agent

ANSWERS = itertools.cycle({answers})
transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=next(ANSWERS)))
agent.client = openai.OpenAI(http_client=httpx2.Client(transport=transport))

@pytest.mark.parametrize("shelf", range({tests}))
def test_stock(shelf):
    assert agent.ask(f"How many bolts, nuts and washers are on shelf {{shelf}}?") == "In stock: 5, 4, 7."
"""
# Each one's marker, its plugin and the option that records.
PEERS = {
    "Rollbook": ("rollbook", "rollbook.pytest_plugin", "--rollbook-record=all"),
    "pytest-recording": ("vcr", "pytest_recording.plugin", "--record-mode=once"),
}


def run_suite(folder: Path, env: dict[str, str], *arguments: str) -> tuple[float, float]:
    """The seconds that the whole process takes, and those that pytest counts for the tests and their fixtures."""
    command = [sys.executable, "-m", "pytest", "-q", "--junitxml=report.xml", *arguments]
    start = time.perf_counter()
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if ran.returncode != 0:
        sys.exit(ran.stdout[-3000:] + ran.stderr)
    return seconds, sum(
        float(case.attrib["time"]) for case in ElementTree.parse(folder / "report.xml").iter("testcase")
    )


def compare(work: Path, more_headers: list[tuple[str, str]]) -> bool:
    """Prints the figures, and says whether they meet the targets."""
    provider = Provider(more_headers)
    env = {"PATH": os.environ["PATH"], "HOME": str(work), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none", "PYTHONPATH": str(work / "package")}
    env |= {"ROLLBOOK_BINARY": os.path.abspath(sys.argv[1])}
    shutil.copytree(PACKAGE / "rollbook", work / "package" / "rollbook")
    for name, (marker, plugin, record) in PEERS.items():
        (work / name).mkdir()
        (work / name / "agent.py").write_text(AGENT)
        (work / name / "test_shop.py").write_text(SUITE.format(marker=marker, tests=TESTS))
        run_suite(work / name, env, "-p", plugin, record)
    assert len(provider.keys) == 2 * 4 * TESTS
    answers = [*(chat_completion(item, None) for item in ITEMS), chat_completion(None, "In stock: 5, 4, 7.")]
    (work / "No replay").mkdir()
    (work / "No replay" / "agent.py").write_text(AGENT)
    (work / "No replay" / "test_shop.py").write_text(FLOOR.format(answers=answers, tests=TESTS))
    suites = {name: ["-p", plugin] for name, (_, plugin, _) in PEERS.items()} | {"No replay": []}
    rounds = [[run_suite(work / name, env, *options) for name, options in suites.items()] for _ in range(ROUNDS)]
    assert len(provider.keys) == 2 * 4 * TESTS, "a replay reached the provider"

    print(f"{TESTS} tests of four steps, {5 + len(more_headers)} headers in a response, median of {ROUNDS} rounds")
    figures = []
    for at, name in enumerate(suites):
        whole, tests = (statistics.median(times[at][part] for times in rounds) for part in (0, 1))
        size = sum(file.stat().st_size for file in (work / name).rglob("*.yaml"))
        figures.append((whole, tests, size))
        print(f"  {name:<18}{whole:6.2f} s for the process, {tests:6.2f} s in the tests, {size:>10,} bytes")
    (whole, tests, size), (their_whole, their_tests, their_size), (floor, floor_tests, _) = figures
    print(
        f"  {their_whole / whole:.2f}x as fast (target {MIN_SPEEDUP}x), and {their_tests / tests:.2f}x in the tests alone"
    )
    print(f"  A replay that cost nothing would reach {their_whole / floor:.2f}x, and {their_tests / floor_tests:.2f}x")
    print(f"  {size / their_size:.2f} of the size (target {MAX_SIZE:.2f})")
    return their_whole / whole >= MIN_SPEEDUP and size / their_size <= MAX_SIZE


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as hosted, tempfile.TemporaryDirectory() as local:
        holds = compare(Path(hosted), HOSTED_HEADERS)
        compare(Path(local), [])
    sys.exit(0 if holds else 1)
