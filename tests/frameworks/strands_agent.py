"""A Strands agent on Bedrock, with its own file sessions, for crash tests."""

import os

from strands import Agent, tool
from strands.models import BedrockModel
from strands.session import FileSessionManager


@tool
def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}"


session = FileSessionManager("one", os.environ["LLMSTUB_WORKDIR"])
agent = Agent(BedrockModel(), tools=[weather], session_manager=session, callback_handler=None)
agent(None if agent.messages else "hello")
