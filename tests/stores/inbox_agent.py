"""An agent that takes a message from its inbox, on asyncpg or redis-py by the URL in $STORE.

It marks the message as read and saves it in one transaction. With the argument `early` it marks it
first, and so can lose it.
"""

import asyncio
import json
import os
import sys
from urllib.request import Request, urlopen

URL, RUN = os.environ["STORE"], os.environ["LLMSTUB_RUN_ID"]


class Postgres:
    """It needs a database of its own."""

    async def open(self):
        import asyncpg

        self.db = await asyncpg.connect(URL)
        await self.db.execute("create table if not exists state (key text primary key, value text)")

    async def get(self, key):
        return await self.db.fetchval("select value from state where key = $1", key)

    async def put(self, **values):
        upsert = "insert into state values ($1, $2) on conflict (key) do update set value = $2"
        await self.db.executemany(upsert, values.items())


class Redis:
    async def open(self):
        import redis

        self.db = redis.Redis.from_url(URL)

    async def get(self, key):
        return self.db.get(f"{RUN}:{key}")

    async def put(self, **values):
        transaction = self.db.pipeline()
        for key, value in values.items():
            transaction.set(f"{RUN}:{key}", value)
        transaction.execute()


def ask(messages):
    body = json.dumps({"model": "m", "messages": messages}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urlopen(Request(url, body, {"content-type": "application/json"})) as response:
        return json.load(response)["choices"][0]["message"]


async def main():
    store = Redis() if URL.startswith("redis") else Postgres()
    await store.open()
    saved = await store.get("history")
    history = json.loads(saved) if saved else [{"role": "user", "content": "Refund order 7."}]
    if not await store.get("read"):
        if sys.argv[1:] == ["early"]:
            await store.put(read="yes")
        history.append({"role": "user", "content": "Only half of it, please."})
        await store.put(read="yes", history=json.dumps(history))
    if history[-1]["role"] == "user":
        await store.put(history=json.dumps([*history, ask(history)]))


asyncio.run(main())
