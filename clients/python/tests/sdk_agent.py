"""An agent on each official SDK, whose clients are made at import time."""

import json
import os
from typing import Any

import anthropic
import openai

STOCK = {"bolts": 120, "nuts": 7, "washers": 31}
SYSTEM = os.environ.get("SYSTEM", "You run a hardware shop.\nCount before you answer.")
SCHEMA: Any = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
TOOLS: Any = [{"type": "function", "function": {"name": "count_stock", "parameters": SCHEMA}}]

client = openai.OpenAI()
async_client = openai.AsyncOpenAI(max_retries=0)
claude = anthropic.Anthropic()


def results(message: Any) -> list[Any]:
    counts = [(call.id, STOCK[json.loads(call.function.arguments)["item"]]) for call in message.tool_calls]
    return [{"role": "tool", "tool_call_id": call_id, "content": str(count)} for call_id, count in counts]


def ask(question: str, client: openai.OpenAI = client) -> str | None:
    messages: list[Any] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    while True:
        message = client.chat.completions.create(model="gpt-test", messages=messages, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *results(message)]


async def ask_streaming(question: str) -> str | None:
    messages: list[Any] = [{"role": "user", "content": question}]
    async with openai.AsyncOpenAI() as own:
        while True:
            async with own.chat.completions.stream(model="gpt-test", messages=messages) as stream:
                message = (await stream.get_final_completion()).choices[0].message
            if not message.tool_calls:
                return message.content
            messages += [message, *results(message)]


def ask_claude(question: str) -> str:
    messages: list[Any] = [{"role": "user", "content": question}]
    tools: Any = [{"name": "count_stock", "input_schema": SCHEMA}]
    while True:
        answer = claude.messages.create(
            model="claude-test", max_tokens=99, system=SYSTEM, messages=messages, tools=tools
        )
        block: Any = answer.content[0]
        if block.type == "text":
            return str(block.text)
        result = {"type": "tool_result", "tool_use_id": block.id, "content": str(STOCK[block.input["item"]])}
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": [result]}]
