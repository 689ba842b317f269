"""The trace page in real Chromium. CHROMIUM names the browser if it is not on the PATH."""

import os
import shutil

import pytest
from helpers import assistant, begin, calling, chat, offering, result, user
from playwright.sync_api import expect, sync_playwright

from llmstub import tool

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!--<script>@data@"


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=quiet) as it,
    ):
        yield it


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, trouble = context.new_page(), []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        yield page
        assert trouble == []


def open_report(cli, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    cli.inline("sink", "report", "--out", "trace.html")
    page.goto(url := (cli.folder / "trace.html").as_uri())
    assert fetched == [url]


@pytest.fixture
def report(cli, stub, page):
    history = [user(MARKUP)]
    with stub(tool("ls", {"path": MARKUP}, reasoning="Look first.", usage=[12500, 7])) as first:
        for said in ("line\n" * 50 + "the needle", "short"):
            message = chat(first, *history, tools=offering("ls"), model=MARKUP).message
            history += [message, result(message["tool_calls"][0]["id"], said)]
        chat(first, *history, tools=offering("ls"))
    chat(stub("reply:The end."), *history[:2], user(MARKUP), tools=offering("ls"))
    open_report(cli, page)
    return page


def test_it_tells_the_run_and_markup_stays_text(report):
    totals = " ".join(report.inner_text("#totals").split())
    assert (
        "Calls 4 Tool calls 3 Tokens in 37.5k Tokens out 26 Ended with reply Problems 0 Warnings 1"
        in totals
    )
    expect(report.locator("#call-0")).to_contain_text(MARKUP)
    expect(report.locator("#call-0 .thought")).to_have_text("Look first.")
    expect(report.locator("#call-1 .well")).to_have_text("short")
    expect(report.locator("#call-2")).to_contain_text("same call ×3")
    expect(report.locator(".divider")).to_have_text(
        ["stub started (1 step)", "stub restarted (1 step)"]
    )
    expect(report.locator("#call-3 summary .badge")).to_have_text(
        ["3 lost", "1 duplicated", "tool_call_unanswered"]
    )
    assert (report.title(), report.locator("img").count()) == ("default · llmstub", 0)


def test_long_texts_fold_and_search_finds_what_is_folded(report):
    well = report.locator("#call-0 .well")
    expect(well).not_to_contain_text("needle")
    well.get_by_role("button").click()
    expect(well).to_contain_text("needle")
    report.keyboard.press("/")
    report.keyboard.type("THE NEEDLE")
    expect(report.locator("#found")).to_have_text("2 of 4 calls")  # Also where it was lost.
    expect(report.locator("mark")).to_have_text(["the needle"] * 2)


def test_the_keyboard_moves_folds_and_switches_the_theme(report):
    for keys, call in (("j", 0), ("n", 1), ("jjk", 2)):
        report.keyboard.type(keys)
        expect(report.locator(f"#call-{call} summary")).to_be_focused()
    report.keyboard.press("Enter")
    expect(report.locator("#call-2")).not_to_have_attribute("open", "")
    report.emulate_media(color_scheme="dark")
    expect(report.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")
    report.keyboard.press("t")
    expect(report.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_a_long_conversation_shows_each_message_once(cli, stub, page):
    server, history = stub(), [user("the task")]
    for number in range(300):
        chat(server, *history)
        history += [assistant("stub reply"), user(f"message {number}")]
    open_report(cli, page)
    text = page.text_content("main")
    assert (page.locator(".call").count(), text.count("the task"), text.count("stub reply")) == (
        300,
        1,
        300,
    )


def test_the_live_page_follows_a_server_with_a_token(cli, page):
    server = cli.serve("--token", "t", "--step", "reply:a", "--step", "hang:300")
    page.goto(f"{server.url}/_llmstub/?token=t")
    chat(server, "first", calling("a"), result("a"))
    page.locator("#call-0 summary").click()
    with begin(server):
        expect(page.locator("#totals")).to_contain_text("waiting")
    expect(page.locator("#call-1")).to_contain_text("the client hung up")
    expect(page.locator("#call-0")).not_to_have_attribute("open", "")
    chat(f"{server.url}/stubs/qa-f31-tool")
    page.locator("#stubs").select_option("qa-f31-tool")
    expect(page.locator("#call-0")).to_contain_text("sleep 300")
