"""smolagents: an agent that calls its tools by writing Python."""

from smolagents import CodeAgent, LogLevel, OpenAIServerModel, tool

from shop import INSTRUCTIONS, find_order, refund


def answer(question: str) -> str:
    tools = [tool(find_order), tool(refund)]
    agent = CodeAgent(tools, OpenAIServerModel("gpt-4.1"), instructions=INSTRUCTIONS, verbosity_level=LogLevel.OFF)
    return str(agent.run(question))
