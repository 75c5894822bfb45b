"""The official SDKs read what `rollbook serve` builds. It needs the binary in ROLLBOOK and the corpus in ROLLBOOK_CORPUS."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anthropic
import openai
import pytest

Json = dict[str, Any]
SCRIPT = """
think Count first.
say Let me count the bolts — all 120 of them, one after the other, twice over.
call count {"part": "bolts"}
"""
SAID = SCRIPT.splitlines()[2].removeprefix("say ")


@contextmanager
def serve(folder: Path, *arguments: str | Path, ok: bool = True) -> Iterator[str]:
    """Gives the server's origin, and at the end checks its verdict."""
    command = [os.environ["ROLLBOOK"], "serve", *arguments]
    env = {"HOME": str(folder), "ROLLBOOK_HOME": str(folder)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, encoding="utf-8") as server:
        assert server.stdout
        origin = server.stdout.readline().strip().removesuffix("/v1")
        assert origin.startswith("http://127.0.0.1:")
        try:
            yield origin
        finally:
            server.terminate()
    assert server.returncode == (0 if ok else 1)


@pytest.fixture
def scripted(tmp_path: Path) -> Iterator[str]:
    (tmp_path / "script").write_text(f"{SCRIPT}---{SCRIPT}", encoding="utf-8")
    with serve(tmp_path, "--script", tmp_path / "script") as origin:
        yield origin


def test_responses_reads_alike_streamed_or_not(scripted: str) -> None:
    client = openai.OpenAI(base_url=f"{scripted}/v1", api_key="dummy")
    with client.responses.stream(model="m", input="Count.") as stream:
        snapshots = [event.snapshot for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    assert len(snapshots) > 1 and snapshots[-1] == SAID
    for response in (streamed, client.responses.create(model="m", input="Count.")):
        assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]
        assert (response.model, response.output_text) == ("m", SAID)
        assert response.usage and response.usage.output_tokens


def test_chat_reads_alike_streamed_or_not(scripted: str) -> None:
    chat = openai.OpenAI(base_url=f"{scripted}/v1", api_key="dummy").chat.completions
    with chat.stream(model="m", messages=[{"role": "user", "content": "Count."}]) as stream:
        streamed = stream.get_final_completion()
    for completion in (streamed, chat.create(model="m", messages=[{"role": "user", "content": "Count."}])):
        choice = completion.choices[0]
        assert (completion.model, choice.message.content, choice.finish_reason) == ("m", SAID, "tool_calls")
        calls = [call.function.arguments for call in choice.message.tool_calls or [] if call.type == "function"]
        assert calls == ['{"part": "bolts"}']


def test_a_miss_is_not_retried(tmp_path: Path) -> None:
    sent: list[object] = []
    with serve(tmp_path, Path(__file__).parents[2] / "fixtures/tour.rollbook", ok=False) as origin:
        http = openai.DefaultHttpxClient(event_hooks={"request": [sent.append]})
        with pytest.raises(openai.BadRequestError, match="the replay diverged at request 1"):
            openai.OpenAI(base_url=f"{origin}/v1", api_key="dummy", http_client=http).responses.create(input="Other.")
    assert len(sent) == 1


def essence(block: Json) -> Json:
    return {key: block[key] for key in ("type", "text", "thinking", "signature", "id", "name", "input") if key in block}


def conversation(transcript: Path) -> list[Json]:
    """The transcript's messages. Claude Code writes each block of a reply, and each result, on a line of its own."""
    messages: list[Json] = []
    replies: dict[str, Json] = {}
    for line in map(json.loads, transcript.read_bytes().splitlines()):
        if line["type"] not in ("user", "assistant"):
            continue
        message = line["message"]
        if message.get("id") in replies:
            replies[message["id"]]["content"] += message["content"]
            continue
        messages.append(message)
        if line["type"] == "assistant":
            replies[message["id"]] = message
    return messages


@pytest.mark.parametrize("streamed", [True, False])
def test_the_anthropic_sdk_rebuilds_the_messages_of_a_transcript(tmp_path: Path, streamed: bool) -> None:
    [transcript] = Path(os.environ["ROLLBOOK_CORPUS"]).glob("public/claude-code/2.1.199-short/*.jsonl")
    history: list[Any] = []
    kinds: set[str] = set()
    with serve(tmp_path, transcript) as origin:
        client = anthropic.Anthropic(base_url=origin, api_key="dummy").messages
        for message in conversation(transcript):
            if message["role"] == "user":
                history.append({"role": "user", "content": message["content"]})
                continue
            request: Json = {"model": message["model"], "max_tokens": 1024, "messages": history}
            if streamed:
                with client.stream(**request) as stream:
                    reply = stream.get_final_message().to_dict()
            else:
                reply = client.create(**request).to_dict()
            blocks: Any = reply["content"]
            assert list(map(essence, blocks)) == list(map(essence, message["content"]))
            assert (reply["id"], reply["model"]) == (message["id"], message["model"])
            kinds |= {block["type"] for block in blocks}
            history.append({"role": "assistant", "content": list(map(essence, blocks))})
    assert kinds == {"thinking", "text", "tool_use"}
