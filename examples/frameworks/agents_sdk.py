"""openai-agents with a SQLiteSession, for `llmstub crashtest --backend SANDBOX_URL`.

On a restart it goes on from what the session holds, and sends the task only if that is nothing.
"""

import asyncio
import hashlib
import os
from urllib.request import Request, urlopen

from agents import Agent, Runner, SQLiteSession, function_tool

SESSION = "one"


@function_tool
def terminal(command: str) -> str:
    """Run a shell command."""
    # The session saves a call only with its result. After a kill in here the model is asked again,
    # and its call has a new id. So the key is made from what is done, which happens once a session.
    key = hashlib.sha256(f"{SESSION} {command}".encode()).hexdigest()
    url = os.environ["SANDBOX_URL"] + "/terminal"
    urlopen(Request(url, command.encode(), {"Idempotency-Key": key})).close()
    return f"Ran {command}"


async def main() -> None:
    session = SQLiteSession(SESSION, os.path.join(os.environ["LLMSTUB_WORKDIR"], "session.db"))
    saved = await session.get_items()
    if saved and saved[-1].get("role") == "assistant":
        return
    agent = Agent(name="builder", model="gpt-4o", tools=[terminal])
    result = await Runner.run(agent, [] if saved else "Why does the build fail?", session=session)
    print(result.final_output)


asyncio.run(main())
