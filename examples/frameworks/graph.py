"""LangGraph with its SQLite checkpointer, for `llmstub crashtest --backend SANDBOX_URL`.

On a restart it resumes the thread. With the argument `resend` it sends the task again instead, as
a job that is simply retried would.
"""

import os
import sys
from typing import Annotated, Any
from urllib.request import Request, urlopen

from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


@tool
def terminal(command: str, call_id: Annotated[str, InjectedToolCallId]) -> str:
    """Run a shell command."""
    url = os.environ["SANDBOX_URL"] + "/terminal"
    urlopen(Request(url, command.encode(), {"Idempotency-Key": call_id})).close()
    return f"Ran {command}"


model = ChatOpenAI(model="gpt-4o").bind_tools([terminal])


def think(state: MessagesState) -> dict[str, Any]:
    return {"messages": [model.invoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([terminal]))
builder.add_edge(START, "think").add_edge("tools", "think")
builder.add_conditional_edges("think", tools_condition)

with SqliteSaver.from_conn_string(os.path.join(os.environ["LLMSTUB_WORKDIR"], "graph.db")) as saver:
    graph = builder.compile(checkpointer=saver)
    thread = {"configurable": {"thread_id": "one"}}
    resumes = graph.get_state(thread).values and sys.argv[1:] != ["resend"]
    task = {"messages": [("user", "Why does the build fail?")]}
    # By default a tool may start before its call, and so its key, has been saved.
    state = graph.invoke(None if resumes else task, thread, durability="sync")
    print(state["messages"][-1].content)
