"""An agent on the OpenAI SDK that answers questions about stock. It knows nothing of Rollbook."""

import json
import sys

from openai import OpenAI
from openai.types.responses import FunctionToolParam, ResponseInputParam

STOCK = {"bolts": 120, "nuts": 7}
TOOL: FunctionToolParam = {
    "type": "function",
    "name": "count_stock",
    "description": "Says how many of a part are in stock.",
    "parameters": {"type": "object", "properties": {"part": {"type": "string"}}},
    "strict": False,
}


def answer(question: str) -> str:
    client = OpenAI()
    items: ResponseInputParam = [{"role": "user", "content": question}]
    while True:
        with client.responses.stream(
            model="gpt-5.5", instructions="You keep the stock.", tools=[TOOL], input=items
        ) as stream:
            response = stream.get_final_response()
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        for call in calls:
            items.append(
                {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments}
            )
        for call in calls:
            count = STOCK.get(json.loads(call.arguments)["part"], 0)
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": str(count)})


if __name__ == "__main__":
    print(answer(sys.argv[1]))
