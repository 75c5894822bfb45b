"""smolagents: an agent that calls its tools by writing Python."""

from smolagents import EMPTY_PROMPT_TEMPLATES, CodeAgent, LogLevel, OpenAIServerModel, tool

from shop import INSTRUCTIONS, find_order, refund

# A short prompt, in place of the framework's own of some 2,000 tokens. A recording holds all of it.
PROMPT = """{{ custom_instructions }}
Answer with a thought, and then with Python between <code> and </code>. You will be shown what it prints.
You may call these functions, and must end with final_answer:
{% for tool in tools.values() %}
{{ tool.to_code_prompt() }}
{% endfor %}"""


def answer(question: str) -> str:
    agent = CodeAgent(
        [tool(find_order), tool(refund)],
        OpenAIServerModel("gpt-4.1"),
        prompt_templates={**EMPTY_PROMPT_TEMPLATES, "system_prompt": PROMPT},
        instructions=INSTRUCTIONS,
        verbosity_level=LogLevel.OFF,
    )
    return str(agent.run(question))
