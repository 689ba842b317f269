"""The page of a crash test, and of one of its points."""

import sys

import pytest
from helpers import ROOT, Cli
from playwright.sync_api import expect

from llmstub import tool

AGENT = [sys.executable, "-S", ROOT / "tests/crash/known_agents.py"]
STEPS = [tool("refund", {"order": 1}), tool("lookup"), "reply:Both are refunded."]
POINTS = ["0:waiting", "0:after_effect:1", "2:waiting"]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    with Cli(tmp_path_factory.mktemp("crash")) as cli:
        script = cli.write("script.json", STEPS)
        points = [word for point in POINTS for word in ("--at", point)]
        for bug in ("ToolRunTwice", "HistoryLost"):
            flags = ["--script", script, *points, "--report", f"{bug}.html", "--name", bug]
            cli("crashtest", *flags, "--", *AGENT, bug, code=1)
        yield cli.folder


def test_the_grid_has_every_point_and_each_opens_its_trace(reports, page):
    page.goto((reports / "ToolRunTwice.html").as_uri())
    expect(page.locator("#grid h2")).to_have_text(["With no kill", "Call 0", "Call 2"])
    expect(page.locator(".cell.green")).to_have_count(4)
    page.click(".cell.red")
    expect(page.locator("#name")).to_have_text("0:after_effect:1")
    expect(page.locator("#totals")).to_contain_text("Findings1")
    expect(page.locator("#findings .red")).to_contain_text("effect_repeated")
    expect(page.locator(".divider")).to_contain_text(
        ["stub started", "effect refund", "SIGKILL sent", "started again", "effect refund"]
    )
    page.click("#back")
    expect(page.locator("#grid")).to_be_visible()


def test_a_finding_leads_to_its_call_and_a_held_answer_is_not_shown_as_sent(reports, page):
    page.goto((reports / "HistoryLost.html").as_uri() + "#run-4")
    page.locator("#findings li", has_text="messages_lost").get_by_role("link").click()
    expect(page.locator("#call-3 > summary")).to_be_focused()
    expect(page.locator("#call-3 > summary")).to_contain_text("4 lost")
    expect(page.locator("#call-3 > summary")).to_contain_text("messages_lost")
    expect(page.locator("#call-2 .label", has_text="reply")).to_have_text(["meant reply"])


def test_a_second_copy_and_a_second_kill_are_told_apart(tmp_path, page):
    points = ["--at", "0:overlap", "--at", "0:waiting+0:waiting", "--report", "out.html"]
    with Cli(tmp_path) as cli:
        script = cli.write("script.json", STEPS)
        cli("crashtest", "--script", script, *points, "--", *AGENT, "IdempotencyKey", code=1)
    page.goto((tmp_path / "out.html").as_uri())
    expect(page.locator("#grid li.amber")).to_contain_text("Not tried: all other points")
    page.click(".cell.red")
    expect(page.locator(".divider")).to_contain_text(["second copy: effect", "first copy: effect"])
    expect(page.locator("#call-1")).to_contain_text("second copy")
    page.get_by_role("link", name="Go to the overlap").click()
    expect(page.locator("#kill")).to_contain_text("a second started")
    page.click("#back")
    page.click(".cell:has-text('waiting + 0:waiting')")
    expect(page.locator("#kill")).to_have_count(1)
    expect(page.locator("#call-2")).to_contain_text("life 3")


def test_another_point_opens_unfiltered_and_the_grid_keeps_the_focus(reports, page):
    page.goto((reports / "ToolRunTwice.html").as_uri())
    page.locator(".cell.green").last.click()
    page.fill("#search", "Both are")
    expect(page.locator("#kill")).to_have_count(0)
    page.click("#back")
    expect(page.locator(".cell.green").last).to_be_focused()
    page.click(".cell.red")
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#kill")).to_be_visible()


def test_a_warning_that_fails_a_point_is_a_finding_on_its_card(tmp_path, page):
    flags = ["--no-strict", "--at", "0:after_effect:1", "--report", "out.html"]
    with Cli(tmp_path) as cli:
        script = cli.write("script.json", STEPS)
        cli("crashtest", "--script", script, *flags, "--", *AGENT, "UnansweredCall", code=1)
    page.goto((tmp_path / "out.html").as_uri() + "#run-2")
    labels = page.locator("#call-1 .row", has_text="tool_call_unanswered").locator(".label")
    expect(labels).to_have_text(["finding"])
