"""An agent on the Anthropic SDK that answers questions about stock. It knows nothing of Rollbook."""

import sys

from anthropic import Anthropic
from anthropic.types import MessageParam, ToolParam, ToolResultBlockParam

STOCK = {"bolts": 120, "nuts": 7}
TOOL: ToolParam = {
    "name": "count_stock",
    "description": "Says how many of a part are in stock.",
    "input_schema": {"type": "object", "properties": {"part": {"type": "string"}}},
}


def answer(question: str) -> str:
    client = Anthropic()
    messages: list[MessageParam] = [{"role": "user", "content": question}]
    while True:
        reply = client.messages.create(
            model="claude-haiku-4-5", max_tokens=1024, system="You keep the stock.", tools=[TOOL], messages=messages
        )
        results: list[ToolResultBlockParam] = [
            {"type": "tool_result", "tool_use_id": block.id, "content": str(STOCK.get(str(block.input["part"]), 0))}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return "".join(block.text for block in reply.content if block.type == "text")
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


if __name__ == "__main__":
    print(answer(sys.argv[1]))
