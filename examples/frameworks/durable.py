"""pydantic-ai on DBOS, for `llmstub crashtest`. Its tool posts an effect.

DBOS runs a step again if it was killed before its result was saved, so the tool sends an
idempotency key. With the argument `plain` it sends none, and the effect can happen twice.
"""

import asyncio
import os
import sys
from urllib.request import Request, urlopen

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, RunContext
from pydantic_ai.durable_exec.dbos import DBOSDurability

database = "sqlite:///" + os.path.join(os.environ["LLMSTUB_WORKDIR"], "dbos.db")
DBOS(config={"name": "builder", "system_database_url": database, "log_level": "WARN"})
agent = Agent("openai-chat:gpt-4o", name="builder", capabilities=[DBOSDurability()])


@DBOS.step()
def execute(command: str, key: str) -> str:
    headers = {} if sys.argv[1:] == ["plain"] else {"Idempotency-Key": key}
    url = os.environ["LLMSTUB_EFFECTS_URL"] + "/terminal"
    urlopen(Request(url, command.encode(), headers)).close()
    return f"Ran {command}"


@agent.tool
def terminal(context: RunContext, command: str) -> str:
    """Run a shell command."""
    # DBOS has saved the model's answer by now, so the call has the same id after a restart.
    return execute(command, key=str(context.tool_call_id))


@DBOS.workflow()
async def work(task: str) -> str:
    return (await agent.run(task)).output


async def main() -> None:
    DBOS.launch()  # This takes up a workflow that was interrupted.
    with SetWorkflowID("one"):  # With the same id, this waits for it and starts no other.
        print(await work("Why does the build fail?"))


asyncio.run(main())
