"""openai-agents with a SQLiteSession, for `llmstub crashtest`.

On a restart it goes on from what the session holds, and sends the task only if that is nothing.
"""

import asyncio
import os

from agents import Agent, Runner, SQLiteSession, function_tool


@function_tool
async def terminal(command: str) -> str:
    """Run a shell command."""
    await asyncio.sleep(1)
    return f"Ran {command}"


async def main() -> None:
    session = SQLiteSession("one", os.path.join(os.environ["LLMSTUB_WORKDIR"], "session.db"))
    saved = await session.get_items()
    if saved and saved[-1].get("role") == "assistant":
        return
    agent = Agent(name="builder", model="gpt-4o", tools=[terminal])
    result = await Runner.run(agent, [] if saved else "Why does the build fail?", session=session)
    print(result.final_output)


asyncio.run(main())
