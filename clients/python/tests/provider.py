"""A provider for tests, on loopback. Like a real one, it makes up new ids and times for each response.

It asks for the stock of each item that the prompt names, one call a step, and then says what it was told.
"""

import json
import secrets
import sys
import threading
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

ITEMS = ("bolts", "nuts", "washers")


class Provider(ThreadingHTTPServer):
    def __init__(self, more_headers: Sequence[tuple[str, str]] = ()) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.more_headers = more_headers
        self.url = f"http://127.0.0.1:{self.server_port}"
        #: The key of each request so far.
        self.keys: list[str] = []
        self.is_down = False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.keys.append(self.headers["x-api-key"] or self.headers["authorization"].removeprefix("Bearer "))
        if self.server.is_down:
            return self.reply(503, "application/json", '{"error": {"message": "down"}}')
        messages = request["messages"]
        prompt = next(message["content"] for message in messages if message["role"] == "user")
        results = [message["content"] for message in messages if message["role"] == "tool"]
        blocks = [message["content"] for message in messages if isinstance(message.get("content"), list)]
        results += [block["content"] for some in blocks for block in some if block["type"] == "tool_result"]
        item = next(iter([item for item in ITEMS if item in prompt][len(results) :]), None)
        text = None if item else f"In stock: {', '.join(results) or 'nothing'}."
        if self.path.endswith("/messages"):
            return self.reply(200, "application/json", json.dumps(anthropic_message(item, text)))
        completion = chat_completion(item, text)
        if not request.get("stream"):
            return self.reply(200, "application/json", json.dumps(completion))
        choice = completion["choices"][0]
        delta = choice.pop("message")
        delta["tool_calls"] = [{"index": 0, **call} for call in delta.get("tool_calls", [])] or None
        chunk = {**completion, "object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}
        self.reply(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def reply(self, status: int, kind: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body.encode())))
        self.send_header("x-request-id", f"req_{secrets.token_hex(16)}")
        for name, value in self.server.more_headers:
            self.send_header(name, value)
        if status != 200:
            self.send_header("x-should-retry", "false")
        self.end_headers()
        self.wfile.write(body.encode())


def chat_completion(item: str | None, text: str | None) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": text, "refusal": None, "annotations": []}
    if item:
        function = {"name": "count_stock", "arguments": json.dumps({"item": item}, separators=(",", ":"))}
        message["tool_calls"] = [{"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{secrets.token_hex(14)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": "gpt-test-2026-01-01",
        "choices": [
            {"index": 0, "message": message, "logprobs": None, "finish_reason": "tool_calls" if item else "stop"}
        ],
        "usage": {"prompt_tokens": 50, "completion_tokens": 7, "total_tokens": 57},
        "system_fingerprint": f"fp_{secrets.token_hex(5)}",
    }


def anthropic_message(item: str | None, text: str | None) -> dict[str, Any]:
    call = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(12)}", "name": "count_stock", "input": {"item": item}}
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": "claude-test",
        "content": [call if item else {"type": "text", "text": text}],
        "stop_reason": "tool_use" if item else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 50, "output_tokens": 7},
    }


if __name__ == "__main__":
    print(Provider().url, flush=True)
    sys.stdin.read()
