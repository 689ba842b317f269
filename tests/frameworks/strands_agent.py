"""A Strands agent on Bedrock, with its own file sessions, for crash tests."""

import os

from strands import Agent, tool
from strands.models import BedrockModel
from strands.session import FileSessionManager


@tool
def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}"


def is_final(message):
    return message["role"] == "assistant" and not any("toolUse" in b for b in message["content"])


session = FileSessionManager("one", os.environ["LLMSTUB_WORKDIR"])
agent = Agent(BedrockModel(), tools=[weather], session_manager=session, callback_handler=None)
if not agent.messages:
    agent("hello")
elif not is_final(agent.messages[-1]):
    agent()
