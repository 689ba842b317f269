"""LangGraph on PostgreSQL. It answers each message of an inbox, and a refund needs an approval.

It is correct, unless it is given the name of a bug:

- `read-early` marks a message as read before a checkpoint holds it, so a kill can lose it.
- `no-lock` does not lock its thread, so two workers that overlap both pay.
- `shared-table` skips the orders in a table that all runs share, so only the first run pays.
"""

import os
import sys
from typing import Annotated, Any

import httpx
import psycopg
from langchain_core.messages import HumanMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

BUGS = sys.argv[1:]
THREAD = os.environ["LLMSTUB_RUN_ID"]
CONFIG = {"configurable": {"thread_id": THREAD}}
database = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


@tool
def refund(order: int, call_id: Annotated[str, InjectedToolCallId]) -> str:
    """Refund an order."""
    if not interrupt(order):
        return "The refund was not approved."
    known = "SELECT 1 FROM refunded WHERE order_id = %s"
    if "shared-table" not in BUGS or not database.execute(known, [order]).fetchone():
        url, key = os.environ["PAYMENTS_URL"] + "/refunds", {"Idempotency-Key": call_id}
        httpx.post(url, json={"order": order}, headers=key).raise_for_status()
    if "shared-table" in BUGS:
        database.execute("INSERT INTO refunded VALUES (%s) ON CONFLICT DO NOTHING", [order])
    return f"Refunded order {order}."


model = ChatOpenAI(model="gpt-4o").bind_tools([refund])


def think(state: MessagesState) -> dict[str, Any]:
    return {"messages": [model.invoke(state["messages"])]}


def is_approved(order: int) -> bool:
    query = "SELECT 1 FROM approvals WHERE thread = %s AND order_id = %s"
    return database.execute(query, [THREAD, order]).fetchone() is not None


def finish_turn() -> None:
    # `next` would leave out a task whose writes were saved just before the kill.
    while (state := graph.get_state(CONFIG)).tasks:
        asked = state.interrupts
        resume = Command(resume={each.id: is_approved(each.value) for each in asked})
        # By default a tool may start before its call, and so its key, has been saved.
        graph.invoke(resume if asked else None, CONFIG, durability="sync")


def answer(message: HumanMessage) -> None:
    saved = graph.get_state(CONFIG).values.get("messages", [])
    if all(each.id != message.id for each in saved):
        graph.invoke({"messages": [message]}, CONFIG, durability="sync")
        finish_turn()


def mark_read(number: int) -> None:
    database.execute("UPDATE inbox SET is_read = true WHERE id = %s AND NOT is_read", [number])


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([refund]))
builder.add_edge(START, "think").add_edge("tools", "think")
builder.add_conditional_edges("think", tools_condition)

with database, PostgresSaver.from_conn_string(os.environ["DATABASE_URL"]) as saver:
    if "no-lock" not in BUGS:  # The server frees it when this connection ends.
        database.execute("SELECT pg_advisory_lock(hashtext(%s))", [THREAD])
    saver.setup()
    graph = builder.compile(checkpointer=saver)
    finish_turn()
    unread = "SELECT id, body FROM inbox WHERE thread = %s AND NOT is_read ORDER BY id"
    for number, body in database.execute(unread, [THREAD]).fetchall():
        if "read-early" in BUGS:
            mark_read(number)
        answer(HumanMessage(body, id=f"inbox-{number}"))
        mark_read(number)
