"""OpenAI Agents: a triage agent hands off to one that pays refunds."""

from agents import Agent, Runner, function_tool

from shop import INSTRUCTIONS, find_order, refund

TOOLS = (function_tool(find_order), function_tool(refund))
billing = Agent("Billing", model="gpt-4.1", instructions="You pay refunds.", tools=[*TOOLS])
triage = Agent("Triage", model="gpt-4.1", instructions=INSTRUCTIONS, handoffs=[billing])


def answer(question: str) -> str:
    return Runner.run_sync(triage, question).final_output_as(str)
