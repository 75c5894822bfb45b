"""mini-swe-agent: an agent that writes shell commands in its answers, and keeps the shop's books in files."""

from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

from shop import INSTRUCTIONS

PROTOCOL = """
Answer with exactly one command, in a fence of the language mswea_bash_command.
Finish with `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT`."""


def work(task: str, books: Path) -> str:
    model = LitellmTextbasedModel(model_name="openai/gpt-4.1", cost_tracking="ignore_errors")
    shell = LocalEnvironment(cwd=str(books))
    agent = DefaultAgent(model, shell, system_template=INSTRUCTIONS + PROTOCOL, instance_template="{{task}}")
    return str(agent.run(task)["exit_status"])
