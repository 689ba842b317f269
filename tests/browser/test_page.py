"""The page of a saved log."""

import json
import re

import pytest
from helpers import (
    assistant,
    begin,
    calling,
    chat,
    chat_body,
    offering,
    read_until,
    rest_of,
    result,
    send,
    user,
)
from playwright.sync_api import expect

from llmstub import error, fault, hold, status, tool

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--<script>@data@"
SYSTEM = {"role": "system", "content": "Be brief."}
ONE_PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def badges(page, call):
    return page.locator(f"#call-{call} > summary .badge")


def row(page, call, label):
    labelled = page.locator(".label", has_text=re.compile(f"^{re.escape(label)}$"))
    return page.locator(f"#call-{call} .row", has=labelled).locator(".text")


def top_of(locator):
    return locator.evaluate("node => node.getBoundingClientRect().top")


def go_on(server, history, said):
    """One round of a tool loop."""
    message = chat(server, *history, tools=offering("ls")).message
    history += [message, result(message["tool_calls"][0]["id"], said)]


@pytest.fixture
def report(stub, open_report):
    history = [user(MARKUP)]
    with stub(tool("ls", {"path": MARKUP}, reasoning="Look first.", usage=[12500, 7])) as first:
        for said in ("line\n" * 50 + "the needle", "short"):
            go_on(first, history, said)
        chat(first, *history, tools=offering("ls"), model=MARKUP)
    second = stub("reply:The end.", strict=False)
    chat(second, *history[:2], user(MARKUP), tools=offering("ls"), model=MARKUP)
    return open_report()


@pytest.fixture
def long_report(stub, open_report):
    server, history = stub(tool("ls", {"path": "C:\\dir"})), [user("the task")]
    for number in range(40):
        go_on(server, history, "line\n" * 200 + ("the needle" if number in (20, 30) else ""))
    return open_report(), history


def test_it_tells_the_run_and_markup_stays_text(report):
    totals = " ".join(report.inner_text("#totals").split())
    wanted = (
        "Calls 4 Tool calls 3 Tokens in 37.5k Tokens out 26 Ended with reply Problems 0 Warnings 1"
    )
    assert wanted in totals
    expect(report.locator("#call-0")).to_contain_text(MARKUP)
    expect(report.locator("#call-0 .thought")).to_have_text("Look first.")
    expect(row(report, 1, "result")).to_have_text("short")
    expect(report.locator("#call-2")).to_contain_text("same call ×3")
    expect(report.locator(".divider")).to_have_text(
        ["stub started (1 step)", "stub restarted (1 step)"]
    )
    expect(badges(report, 3)).to_have_text(["3 lost", "1 duplicated", "tool_call_unanswered"])
    expect(report.locator("#call-0 .end")).to_contain_text(re.compile(r"\d{4}-.* \d\d:.* UTC"))
    assert (report.title(), report.locator("img").count()) == ("default · llmstub", 0)


def test_the_keyboard_moves_folds_and_switches_the_theme(report):
    for keys, call in (("j", 0), ("n", 1), ("jjk", 2)):
        report.keyboard.type(keys)
        expect(report.locator(f"#call-{call} > summary")).to_be_focused()
    report.keyboard.press("Enter")
    expect(report.locator("#call-2")).not_to_have_attribute("open", "")
    report.keyboard.press("t")
    expect(report.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")


def test_a_long_conversation_shows_each_message_once(stub, open_report):
    server, history = stub(), [user("the task")]
    for number in range(300):
        chat(server, *history)
        history += [assistant("stub reply"), user(f"message {number}")]
    page = open_report()
    text = page.text_content("main")
    assert (text.count("Call "), text.count("the task"), text.count("stub reply")) == (300, 1, 300)
    page.fill("#search", "reply")
    expect(page.locator("#found")).to_have_text("hit 1 of 100, in the first 100 of 300 calls")


@pytest.mark.parametrize("tasks", [("one", "two"), ("the same", "the same")])
def test_interleaved_conversations_keep_their_own_results(stub, open_report, tasks):
    server = stub(*(tool("ls", {"n": number}) for number in range(6)))
    first, second = ([user(task)] for task in tasks)
    for history, said in ((first, "a"), (second, "b"), (second, "c"), (first, "d")):
        go_on(server, history, said)
    go_on(server, second, "e"), go_on(server, first, "f")
    page = open_report()
    for call, said in enumerate("abcd"):
        expect(row(page, call, "result")).to_have_text(said)
    expect(page.locator(".flagged")).to_have_count(0)
    page.select_option("#conversations", label="Conversation 2")
    expect(page.locator(".call > summary > b")).to_have_text(["Call 1", "Call 2", "Call 4"])


def test_an_agent_can_be_viewed_alone(stub, open_report):
    server = stub("reply:a", agents={"scout": {"when": {"contains": "look"}, "steps": ["reply:b"]}})
    for task in ("look here", "work", "look there"):
        chat(server, task)
    page = open_report()
    page.select_option("#conversations", label="Agent scout")
    expect(page.locator(".call > summary > b")).to_have_text(["Call 0", "Call 2"])


def test_it_shows_what_the_agent_really_got(stub, open_report):
    text = "one two three four"
    steps = [fault(kind, reply=text) for kind in ("cut", "reset", "empty")]
    steps += [error("overloaded", reply=text, after=3), status(418, {"why": "a teapot"})]
    server = stub(*steps, hold(reply=text))
    for _ in steps:
        with begin(server, chat_body(stream=True)) as client:
            client.shutdown(1)
            rest_of(client)
    with begin(server):
        server.wait_for(count=6)
        page = open_report()
    expect(row(page, 0, "reply")).to_have_text("one two")
    expect(row(page, 3, "reply")).to_have_text("one two three")
    for call in (1, 2, 4, 5):
        expect(row(page, call, "reply")).to_have_count(0)
    expect(row(page, 5, "meant reply")).to_have_text(text)
    expect(row(page, 3, "error")).to_contain_text("currently overloaded")
    expect(row(page, 4, "error")).to_have_text('{"why":"a teapot"}')
    expect(page.locator("main")).not_to_contain_text("answered")
    expect(page.locator(".flagged")).to_have_count(6)


def test_the_whole_request_is_there_to_copy_and_to_link_to(stub, open_report):
    server, history = stub(tool("ls"), "reply:Done."), [SYSTEM, user("go")]
    go_on(server, history, "a")
    body = chat_body(*history, tools=offering("ls"), seed=2**63 + 1, temperature=0.5)
    send(f"{server.base_url}/chat/completions", body)
    page = open_report()
    page.click("#call-1 .request > summary")
    panel = page.locator("#call-1 .request")
    expect(panel).to_contain_text("step 2")
    assert json.loads(panel.locator("pre").first.text_content()) == body
    panel.get_by_role("button", name="Copy").click()
    expect(panel.get_by_role("button")).to_have_text("Copied")
    page.focus("#search")
    page.evaluate("addEventListener('paste', e => { pasted = e.clipboardData.getData('text') })")
    panel.get_by_role("link").click()
    assert page.url.endswith("#call-1")
    page.press("#search", "Control+v")
    assert json.loads(page.evaluate("pasted")) == body


def test_each_change_has_a_badge_and_shows_the_part_that_differs(stub, open_report):
    server, long = stub("reply:a"), "word " * 500
    old, new = (calling("a", arguments=f'{{"n": {number}}}') for number in (1, 2))
    chat(server, SYSTEM, long + "yes", old, result("a"), tools=offering("f", "g"))
    chat(server, long + "no", new, result("a"), tools=offering("g", "f"))
    page = open_report()
    expect(badges(page, 1)).to_have_text(["system prompt lost", "2 changed", "tools reordered"])
    expect(page.locator("#call-1 ins")).to_have_text(["no", "2"])
    expect(page.locator("#call-1 del")).to_have_text(["yes", "1"])
    assert len(row(page, 1, "changed user").text_content()) < 100


def test_enter_goes_from_hit_to_hit_and_clearing_keeps_the_place(long_report):
    page, _ = long_report
    page.keyboard.press("/")
    page.keyboard.type("THE NEEDLE")
    expect(page.locator("#call-20 mark.current")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("#call-30 mark.current")).to_be_in_viewport()
    expect(page.locator("#found")).to_have_text("hit 2 of 2, in 2 calls")
    page.fill("#search", "")
    expect(page.locator(".call")).to_have_count(40)
    expect(page.locator("#call-30")).to_be_in_viewport()


def test_search_finds_an_id_and_a_path_that_json_escapes(long_report):
    page, history = long_report
    page.fill("#search", history[20]["tool_call_id"])
    expect(page.locator("#call-9 mark.current")).to_be_in_viewport()
    page.fill("#search", "C:\\dir")
    expect(page.locator("mark")).to_have_count(40)


def test_show_all_and_j_keep_the_place(long_report):
    page, _ = long_report
    page.evaluate("document.getElementById('call-25').scrollIntoView()")
    text = row(page, 25, "result")
    before = top_of(text)
    page.focus("#call-25 .more")
    page.keyboard.press("Enter")
    assert abs(top_of(text) - before) < 2
    page.evaluate("document.getElementById('call-10').scrollIntoView()")
    page.keyboard.type("jj")
    expect(page.locator("#call-11 > summary")).to_be_focused()


def test_odd_text_images_tool_errors_and_retries_are_told_rightly(stub, open_report):
    family = "👨‍👩‍👧‍👦"
    rule = {"when": {"contains": "flaky"}, "times": 1, "error": "overloaded"}
    server = stub(tool("f"), "reply:b", rules=[rule], allow=["tool_not_offered"])
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": ONE_PIXEL},
    }
    history = [user([{"type": "text", "text": "\u202eflaky " + "a" * 410 + family * 9}, image])]
    body = {"model": "m", "max_tokens": 99, "messages": history}
    answers = [send(f"{server.base_url}/messages", body) for _ in range(2)]
    (call,) = answers[1].json["content"]
    failed = {"type": "tool_result", "tool_use_id": call["id"], "content": "no", "is_error": True}
    history += [assistant([call]), user([failed])]
    send(f"{server.base_url}/messages", body)
    page = open_report()
    shown = row(page, 0, "user").text_content()
    assert shown.startswith("\\u202eflaky") and shown.endswith("a…")
    assert page.locator("#call-0 img").evaluate("image => image.naturalWidth") == 1
    expect(page.locator("main")).not_to_contain_text("side call")
    expect(page.locator("#call-1 > summary")).to_contain_text("the same messages as call 0")
    expect(row(page, 1, "result (error)")).to_have_text("no")


# What was really sent


def test_a_failure_has_its_reason_status_and_body(stub, open_report):
    steps = [error("rate_limit", retry_after=7), error("bad_gateway"), fault("error_in_200")]
    server = stub(*steps, context_window=20)
    gemini = f"{server.url}/v1beta/models/m:generateContent"
    sent = [send(gemini, {"contents": [{"parts": [{"text": "hi"}]}]}), chat(server), chat(server)]
    sent.append(send(f"{server.base_url}/messages", chat_body("word " * 99, max_tokens=9)))
    page = open_report()
    page.click("#unfold")
    reasons = ["error rate_limit", "error bad_gateway", "error_in_200", "the context_window of 20"]
    for call, (reason, answer) in enumerate(zip(reasons, sent, strict=True)):
        expect(row(page, call, "step")).to_contain_text(reason)
        expect(row(page, call, "status")).to_have_text(str(answer.status))
        assert row(page, call, "error").text_content() == answer.body.decode()


def test_what_a_client_did_not_wait_for_is_only_meant(stub, open_report):
    slow = {"reply": "one two three", "after": 1, "hang": 300, "usage": [70, 30]}
    server = stub(slow, {"hang": 300, "error": "overloaded"})
    with begin(server, chat_body(stream=True)) as client:
        read_until(client, b"one")
    with begin(server, chat_body(stream=True)):
        server.wait_for(count=2)
    server.wait_for_hangup(count=2)
    page = open_report()
    expect(row(page, 0, "reply")).to_have_text("one")
    expect(row(page, 0, "meant reply")).to_have_text("one two three")
    expect(page.locator("#totals")).to_contain_text("Tokens out0Ended withthe client hung up")
    expect(page.locator("#call-1 .label")).to_have_text(["step", "ended"])
    expect(badges(page, 1)).to_have_text(["hang 300 s", "the client hung up"])


@pytest.mark.parametrize(
    ("command", "words"),
    [("exit 4", "the command exited with 4"), ("true", "expect_unreached: Step 1 expects")],
)
def test_a_runs_verdict_is_on_top(cli, open_report, command, words):
    script = cli.write("script.json", [{"reply": "a", "expect": {"contains": "b"}}])
    flags = ["--name", "default", "--script", script, "--allow-empty"]
    assert words in cli("run", *flags, "--", "sh", "-c", command, code=None).err
    page = open_report()
    expect(page.locator("#totals")).to_contain_text(re.compile("^Verdictfailed.*Problems1"))
    expect(page.locator("#findings li").first).to_contain_text(words)


# Finding things


def test_a_hit_in_a_megabyte_shows_only_what_is_around_it(stub, open_report):
    chat(stub("reply:a"), "hay " * 150_000 + "the needle" + " hay" * 100_000)
    page = open_report()
    page.fill("#search", "needle")
    expect(page.locator("mark.current")).to_be_in_viewport()
    assert len(page.text_content("main")) < 2000
    page.fill("#search", "hay")
    expect(page.locator("mark")).to_have_count(200)
    assert len(page.text_content("main")) < 20_000


def test_escape_ends_the_search(long_report):
    page, _ = long_report
    page.fill("#search", "the needle")
    expect(page.locator(".call")).to_have_count(2)
    page.press("#search", "Escape")
    expect(page.locator(".call")).to_have_count(40)
    expect(page.locator("#search")).to_have_value("")


def test_the_search_marks_a_word_wherever_it_was_sent(stub, open_report):
    server = stub("reply:a", strict=False)
    tools = [{"type": "function", "function": {"name": "f", "description": "Pays refunds."}}]
    escaped = calling("a", arguments=json.dumps({"city": "Zürich"}))
    for word in ("Monday", "Sunday"):
        chat(server, f"By {word} at noon.", escaped, result("a"), tools=tools, user="customer-7")
    send(f"{server.url}/_effects/pay", {"note": "x" * 500 + " overcharged " + "x" * 500})
    page = open_report()
    for word, marked in (
        ("Sunday", "Sunday"),
        ("refunds", "refunds"),
        ("customer-7", "customer-7"),
    ):
        page.fill("#search", word)
        expect(page.locator("mark")).to_have_text([marked])
    page.fill("#search", "ZÜRICH")
    expect(page.locator("mark")).to_have_text(["Z\\u00fcrich"])
    page.fill("#search", "overcharged")
    expect(page.locator(".divider mark.current")).to_be_in_viewport()


def test_the_tools_and_parameters_of_any_call_stand_without_its_messages(long_report):
    page, _ = long_report
    page.click("#call-35 .setup > summary")
    shown = json.loads(page.text_content("#call-35 .setup pre"))
    assert shown == {"model": "m", "tools": offering("ls")}


def test_each_problem_has_a_link_that_works_twice_and_past_a_search(stub, open_report):
    server = stub()
    for number in range(15):
        chat(server, f"task {number}.", result("a"))
    page = open_report()
    page.get_by_text("and 5 more").click()
    for hidden_by in ("", "", "task 3."):
        page.fill("#search", hidden_by)
        expect(page.locator(".call")).to_have_count(1 if hidden_by else 15)
        page.get_by_role("link", name="Go to call 14").click()
        expect(page.locator("#call-14 > summary")).to_be_focused()
        expect(page.locator("#call-14")).to_be_in_viewport()


def test_long_names_fit_a_narrow_screen(stub, open_report):
    name = "a_very_long_name" * 4
    server = stub("reply:a", agents={name: {"when": {"contains": "look"}, "steps": [tool(name)]}})
    chat(server, "look", tools=offering(name), model=name * 2), chat(server)
    send(f"{server.url}/_effects/{name * 2}", {})
    page = open_report()
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
