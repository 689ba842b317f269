"""`sink snapshot` and `Stub.snapshot`."""

import uuid

import pytest
from helpers import CHAT, assistant, chat, offering, result, send, user

from llmstub import Stub, tool

RULES = "\n".join(f"Rule {number}: check the order twice." for number in range(30))
CHECK = ("sink", "snapshot", "--check", "run.snap")


def work(server, rules=RULES, day="2026-03-01", folder="/tmp/a1", title_first=False):
    system = {"role": "system", "content": f"Today is {day} 10:00:0{day[-1]}Z.\n{rules}"}
    history = [system, user(f"Mend {folder}/main.py, ticket {uuid.uuid4()}.")]
    if title_first:
        chat(server, "Give it a title.")
    message = chat(server, *history, tools=offering("ls")).message
    history += [message, result(message["tool_calls"][0]["id"], f"took {day[-1]}.5 s")]
    chat(server, *history, tools=offering("ls"), temperature=0)
    if not title_first:
        chat(server, "Give it a title.")


def scripted(stub, **options):
    return stub(tool("ls"), "reply:Done.", side_calls=True, **options)


def test_it_has_for_each_call_only_what_is_new(stub):
    work(server := scripted(stub), rules="Be brief. ")
    assert server.snapshot(scrub=r"\d\.\d s") == (
        "# conversation 1\n"
        "## call 1: /v1/chat/completions\n"
        'parameter model: "m"\n'
        "offers ls:\n"
        "system:\n"
        "  Today is <date-1> <time>.\n"
        "  Be brief.\\u0020\n"
        "user: Mend <path-1>/main.py, ticket <id-1>.\n"
        "answer: ls {}\n"
        "## call 2: /v1/chat/completions\n"
        "parameter temperature: 0\n"
        "tool ls: took <scrub-1>\n"
        "answer: Done.\n"
        "# side calls\n"
        "## call 1: /v1/chat/completions\n"
        'parameter model: "m"\n'
        "user: Give it a title.\n"
        "answer: An automatic answer from llmstub.\n"
    )


def test_another_day_folder_seed_and_order_give_the_same_and_one_word_a_short_diff(cli, stub):
    check = (*CHECK, "--scrub", r"\d\.\d s")
    with scripted(stub) as server:
        work(server)
    assert "--update writes it" in cli.inline(*check, code=1).err
    cli.inline(*check, "--update")
    with scripted(stub, seed=7) as server:
        work(server, day="2027-01-09", folder="/tmp/pytest-of-me/pytest-3/t0", title_first=True)
    cli.inline(*check)
    with scripted(stub) as server:
        work(server, RULES.replace("7: check the order twice", "7: check the order once", 1))
    changed = [
        line for line in cli.inline(*check, code=1).err.split("\n") if line[:2] in ("- ", "+ ")
    ]
    assert changed == ["-  Rule 7: check the order twice.", "+  Rule 7: check the order once."]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_saved_snapshot_may_have_a_bom_and_crlf(cli, stub, encoding):
    chat(stub(), "café\nau lait")
    cli.write("run.snap", cli.inline("sink", "snapshot").out.replace("\n", "\r\n").encode(encoding))
    cli.inline(*CHECK)


def first(**more):
    return {"model": "m", "messages": [user("a")], "tools": offering("f", "g"), **more}


def second(*messages, **more):
    return first(**{"messages": list(messages or [user("a"), assistant("b"), user("c")]), **more})


def snapshot_of(*bodies):
    with Stub("reply:b", strict=False) as server:
        for body in bodies:
            send(server.url + CHAT, body)
    return server.snapshot()


@pytest.mark.parametrize(
    "other",
    [
        [first(tools=offering("g", "f")), second(tools=offering("g", "f"))],
        [first(), second(tools=offering("g", "f"))],
        [first(), second(tools=offering("f"))],
        [
            first(),
            second(
                tools=[
                    {"type": "function", "function": {"name": "f", "description": "d"}},
                    *offering("g"),
                ]
            ),
        ],
        [first(), second(model="n")],
        [first(), second(user("a"), assistant("B"), user("c"))],
        [first(), second(user("a"), user("c"))],
        [first(), second({"role": "system", "content": "s"}, user("a"), assistant("b"), user("c"))],
        [first(), second(user("a"), assistant("b"), user("c "))],
        [first(), second(), second()],
    ],
)
def test_any_change_to_what_is_sent_changes_it(other):
    assert snapshot_of(*other) != snapshot_of(first(), second())


def test_no_call_or_a_lost_one_is_no_snapshot(cli, stub):
    server = stub()
    assert "got no call" in cli.inline(*CHECK, "--update", code=1).err
    with pytest.raises(AssertionError, match="got no call"):
        server.snapshot()
    send(server.url + CHAT, b"?", headers={"content-encoding": "br"})
    assert "cannot be told" in cli.inline(*CHECK, "--update", code=3).err
    assert not (cli.folder / "run.snap").exists()


def snapshot_after(act, *steps, **options):
    with Stub(*steps or ["reply:b"], strict=False, allow=["tool_not_offered"], **options) as server:
        act(server)
        return server.snapshot()


def answer_shaped(*names):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("model", ["m-2024-05-13", "m-2024-11-20"]),
        ("seed", [1700000000, 1800000000]),
        ("response_format", [answer_shaped("why", "what"), answer_shaped("what", "why")]),
        ("tools", [[{"name": "bash", "type": f"bash_{day}"}] for day in (20241022, 20250124)]),
        ("tools", [[{"name": "f", "input_schema": {}, "strict": on}] for on in (False, True)]),
        ("tools", [[{"name": "s", "type": "search", "allowed_domains": [d]}] for d in "ab"]),
    ],
)
def test_another_model_seed_order_of_properties_or_tool_option_shows(key, values):
    def call(value):
        body = {"model": "m", "max_tokens": 9, "messages": [user("a")], key: value}
        return snapshot_after(lambda server: send(f"{server.url}/v1/messages", body))

    assert call(values[0]) != call(values[1])


def test_swapped_results_and_the_place_of_an_inserted_message_show():
    def run(order, place):
        def act(server):
            message = chat(server, "a").message
            ids = [call["id"] for call in message["tool_calls"]][::order]
            history = [user("a"), message, *map(result, ids, ("sun", "rain"))]
            history += [chat(server, *history).message, user("c")]
            history.insert(place, user("Remember."))
            chat(server, *history)

        calls = [{"tool": "w", "args": {"city": city}} for city in ("Rome", "Oslo")]
        return snapshot_after(act, {"tools": calls}, "reply:b")

    assert len({run(1, 1), run(-1, 1), run(1, 5)}) == 3


@pytest.mark.parametrize("options", [{}, {"rules": [{"when": {"contains": "q"}, "reply": "s"}]}])
def test_which_conversation_or_side_call_came_first_does_not_show(options):
    def run(*texts):
        return snapshot_after(lambda server: [chat(server, text) for text in texts], **options)

    assert run("q one", "q two") == run("q two", "q one")


def test_a_tool_whose_name_looks_like_an_id_is_not_renamed_unseen():
    def run(name):
        return snapshot_after(lambda server: chat(server, tools=offering(name)))

    assert run("call_service1") != run("call_service2")
