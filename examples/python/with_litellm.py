"""LiteLLM: a loop of the program's own, here on Anthropic's API."""

import json
from collections.abc import Callable
from typing import Any

import litellm

from shop import INSTRUCTIONS, find_order, refund

FUNCTIONS: dict[str, Callable[..., object]] = {"find_order": find_order, "refund": refund}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in FUNCTIONS]


def run_tool(name: str, arguments: str) -> str:
    try:
        return json.dumps(FUNCTIONS[name](**json.loads(arguments)))
    except LookupError as error:
        return json.dumps({"error": str(error)})


def answer(question: str) -> str:
    messages: list[Any] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    while True:
        message = litellm.completion("anthropic/claude-haiku-4-5", messages, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return str(message.content)
        messages.append(message.model_dump())
        for call in message.tool_calls:
            result = run_tool(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
