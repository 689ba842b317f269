"""A tool step is sent as the kind of call that the request offers under its name."""

import json

import pytest
from helpers import chat, codes, send, user
from openai import OpenAI

from llmstub import tool
from llmstub.record.importer import calls_in

SQL = {"type": "custom", "name": "sql"}
FIND = {"type": "function", "name": "find", "parameters": {"type": "object"}, "strict": False}
PATCH = {"type": "create_file", "path": "a", "diff": "+x\n"}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools)}


SHELL_OUTPUT = [{"stdout": "done", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
# What is offered, the step, some keys of the call, and the keys of its result.
KINDS = {
    "custom": (SQL, tool("sql", "select 1"), {"type": "custom_tool_call", "input": "select 1"}, {}),
    "namespaced": (
        namespace("crm", FIND),
        tool("crm.find", {"q": 1}),
        {"namespace": "crm", "name": "find"},
        {},
    ),
    "shell": (
        {"type": "shell"},
        tool("shell", {"commands": ["ls"]}),
        {"type": "shell_call"},
        {"output": SHELL_OUTPUT},
    ),
    "local shell": (
        {"type": "local_shell"},
        tool("local_shell", {"command": ["ls"]}),
        {"type": "local_shell_call"},
        {},
    ),
    "patch": (
        {"type": "apply_patch"},
        tool("apply_patch", PATCH),
        {"operation": PATCH},
        {"status": "completed"},
    ),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def ask(url, items, tools, stream=False):
    with OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
        if not stream:
            return client.responses.create(model="m", input=items, tools=tools).to_dict()["output"]
        events = list(client.responses.create(model="m", input=items, tools=tools, stream=True))
        return [e.item.to_dict() for e in events if e.type == "response.output_item.done"]


def result_of(call, keys):
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "done", **keys}


@every_kind
def test_it_is_called_streamed_paired_and_matched(llmstub, kind):
    offered, step, call_keys, result_keys = KINDS[kind]
    llmstub.load(step, "reply:End.", advance="history", strict=True)
    (call,) = ask(llmstub.url, "go", [offered])
    assert call_keys.items() <= call.items()
    assert ask(llmstub.url, "go", [offered], stream=True) == [call]
    (end,) = ask(llmstub.url, [user("go"), call, result_of(call, result_keys)], [offered])
    assert end["content"][0]["text"] == "End."
    request = llmstub.wait_for(role="tool", contains="done", offers_tool=step["tool"])
    (sent,) = request.messages[1].tool_calls
    assert (sent.id, sent.args or sent.arguments) == (
        request.messages[2].tool_call_id,
        step["args"],
    )
    assert [message.role for message in llmstub.diff().added] == ["assistant", "tool"]
    llmstub.check(fail_on_warning=True)


@every_kind
def test_a_call_without_its_result_is_refused(stub, kind):
    offered, step, _, _ = KINDS[kind]
    server = stub(step, strict=True)
    items = [user("go"), *ask(server.url, "go", [offered])]
    assert send(f"{server.url}/v1/responses", {"model": "m", "input": items}).status == 400
    assert codes(server.requests[1].problems) == ["tool_call_unanswered"]


@every_kind
def test_record_and_import_give_the_step_back(cli, stub, kind):
    offered, step, _, _ = KINDS[kind]
    recorder = cli.serve(
        "--upstream", stub(step).url, "--out", "a.json", "--name", "r", command="record"
    )
    items = ask(recorder.url, "go", [offered], stream=True)
    cli.inline("import", cli.write("saved.json", items), "--out", "b.json")
    for name in ("a.json", "b.json"):
        assert json.loads((cli.folder / name).read_text()) == [step]


def test_tools_may_come_in_an_input_item(llmstub):
    llmstub.load(tool("sql", {"input": "select 1"}), side_calls=True)
    extra = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [namespace("functions", SQL)],
    }
    (call,) = ask(llmstub.url, [extra, user("go")], [])
    assert (call["namespace"], call["input"]) == ("functions", "select 1")
    assert llmstub.requests[0].tools == ["sql"]


@pytest.mark.parametrize("stream", [False, True])
def test_chat_has_custom_tools_too(llmstub, stream):
    llmstub.load(tool("sql", "select 1 from a long table"))
    answer = chat(llmstub, tools=[{"type": "custom", "custom": {"name": "sql"}}], stream=stream)
    deltas = [event["choices"][0]["delta"] for event in answer.events] or [answer.message]
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    assert calls[0]["type"] == "custom"
    assert "".join(call["custom"]["input"] for call in calls) == "select 1 from a long table"


@pytest.mark.parametrize(
    ("tools", "step", "words"),
    [
        ([{"type": "web_search"}], tool("web_search"), "Only the provider can run"),
        ([namespace("a", FIND), namespace("b", FIND)], tool("find"), "a.find or b.find"),
        ([SQL], tool("sql", {"query": "x"}), "takes text"),
        ([{"type": "shell"}], tool("shell", {"cmd": "ls"}), "'commands' is a required property"),
    ],
)
def test_a_call_that_the_agent_cannot_run_is_told(stub, tools, step, words):
    ask((server := stub(step)).url, "go", tools)
    (finding,) = server.requests[0].problems + server.requests[0].warnings
    assert words in finding["message"]


def test_a_deferred_tool_is_imported_by_the_name_that_it_is_offered_under(tmp_path):
    call = {
        "type": "function_call",
        "call_id": "a",
        "name": "f",
        "namespace": "f",
        "arguments": "{}",
    }
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps({"input": [call]}))
    assert [call.step for call in calls_in(str(saved)) if call.step] == [{"tool": "f"}]
