"""An agent that takes its URL and its key at import time, as an SDK does, and is much quicker to import."""

import json
import os
import urllib.request
from typing import Any

URL = os.environ["OPENAI_BASE_URL"]
KEY = os.environ["OPENAI_API_KEY"]
STOCK = {"bolts": 120, "nuts": int(os.environ.get("NUTS", "7")), "washers": 31}


def ask(question: str, url: str = URL, steps: int = 9) -> str:
    messages: list[Any] = [{"role": "user", "content": question}]
    for _ in range(steps):
        body = json.dumps({"model": "gpt-test", "messages": messages}).encode()
        request = urllib.request.Request(f"{url}/chat/completions", body, {"authorization": f"Bearer {KEY}"})
        with urllib.request.urlopen(request) as response:
            message = json.load(response)["choices"][0]["message"]
        if not message.get("tool_calls"):
            return str(message["content"])
        [call] = message["tool_calls"]
        count = STOCK[json.loads(call["function"]["arguments"])["item"]]
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": str(count)}]
    return str(messages[-1]["content"])
