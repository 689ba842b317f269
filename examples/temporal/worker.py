"""An agent as a Temporal worker. Each model call and each tool is an activity.

Temporal runs an activity again if its worker died before reporting the result, so the refund has an
idempotency key. With the argument `plain` it has none, and the customer can be paid twice.
"""

import asyncio
import json
import os
import sys
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    import httpx
    from openai import AsyncOpenAI

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}]
# Temporal notices a dead worker only when a timeout runs out, so every point waits for one.
TIMEOUT = timedelta(seconds=3)


@activity.defn
async def think(messages: list[dict[str, Any]]) -> dict[str, Any]:
    async with AsyncOpenAI(max_retries=0) as client:  # Temporal does the retrying.
        answer = await client.chat.completions.create(
            model="gpt-4o", messages=messages, tools=TOOLS
        )
    return answer.choices[0].message.to_dict(exclude_none=True)


@activity.defn
async def refund(call: dict[str, Any]) -> str:
    # The call is in the workflow's history by now, so it has the same id in every attempt.
    headers = {} if sys.argv[1:] == ["plain"] else {"Idempotency-Key": call["id"]}
    arguments = json.loads(call["function"]["arguments"])
    async with httpx.AsyncClient(base_url=os.environ["PAYMENTS_URL"]) as payments:
        (await payments.post("/refunds", json=arguments, headers=headers)).raise_for_status()
    return f"Refunded order {arguments['order']}."


@workflow.defn
class Support:
    @workflow.run
    async def run(self, task: str) -> str:
        messages = [{"role": "user", "content": task}]
        while True:
            answer = await workflow.execute_activity(
                think, messages, start_to_close_timeout=TIMEOUT
            )
            messages.append(answer)
            if not answer.get("tool_calls"):
                return answer["content"]
            for call in answer["tool_calls"]:
                text = await workflow.execute_activity(refund, call, start_to_close_timeout=TIMEOUT)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})


async def main() -> None:
    await Worker(
        await Client.connect(os.environ["TEMPORAL_ADDRESS"]),
        # A workflow can outlive its point. On a shared queue, the next point's worker would get it.
        task_queue=os.environ["LLMSTUB_RUN_ID"],
        workflows=[Support],
        activities=[think, refund],
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
