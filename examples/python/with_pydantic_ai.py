"""pydantic-ai: an agent whose answer is a typed value."""

from pydantic_ai import Agent

from shop import INSTRUCTIONS, Verdict, find_order, refund

agent = Agent("openai:gpt-4.1", instructions=INSTRUCTIONS, tools=[find_order, refund], output_type=Verdict)


def answer(question: str) -> Verdict:
    return agent.run_sync(question).output
