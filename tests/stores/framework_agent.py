"""Two model calls, saved in $STORE by the framework that the argument names."""

import json
import operator
import os
import sys
from typing import Annotated
from urllib.request import Request, urlopen

URL, RUN = os.environ["STORE"], os.environ["LLMSTUB_RUN_ID"]


def ask(texts):
    body = {"model": "m", "messages": [{"role": "user", "content": texts[-1]}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urlopen(request) as response:
        return [json.load(response)["choices"][0]["message"]["content"]]


def on_langgraph():
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.graph import START, StateGraph

    graph = StateGraph(Annotated[list, operator.add]).add_sequence([("one", ask), ("two", ask)])
    with PostgresSaver.from_conn_string(URL) as saver:
        saver.setup()
        thread = {"configurable": {"thread_id": RUN}}
        graph.add_edge(START, "one").compile(checkpointer=saver).invoke(["Hello."], thread)


def on_dbos():
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "agent", "system_database_url": URL, "log_level": "WARN"})
    step = DBOS.step()(ask)

    @DBOS.workflow()
    def work():
        return step(step(["Hello."]))

    DBOS.launch()
    with SetWorkflowID(RUN):
        work()
    DBOS.destroy()


{"langgraph": on_langgraph, "dbos": on_dbos}[sys.argv[1]]()
