"""The page of a running server."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from helpers import begin, calling, chat, result, send
from playwright.sync_api import expect

from llmstub.core import limits
from llmstub.log import reader


def test_it_follows_a_call_to_its_end(cli, page):
    server = cli.serve("--step", "reply:a", "--step", "hang:300")
    page.goto(f"{server.url}/_llmstub/")
    chat(server, "first", calling("a"), result("a"))
    page.click("#call-0 > summary")
    with begin(server):
        expect(page.locator("#totals")).to_contain_text("waiting")
    expect(page.locator("#call-1")).to_contain_text("the client hung up")
    expect(page.locator("#call-0")).not_to_have_attribute("open", "")


def test_a_fold_and_the_focus_outlast_a_change_to_their_call(stub, page):
    server, task = stub("tool:f"), "line\n" * 50 + "the end"
    message = chat(server, task).message
    page.goto(f"{server.url}/_llmstub/")
    page.focus("#call-0 .more")
    page.keyboard.press("Enter")
    chat(server, task, message, result(message["tool_calls"][0]["id"], "its result"))
    expect(page.locator("#call-0")).to_contain_text("its result")
    expect(page.locator("#call-0")).to_contain_text("the end")
    expect(page.locator("#call-0 .more")).to_be_focused()


def test_it_can_follow_new_calls_and_tells_of_a_dead_server_in_view(cli, page):
    server = cli.serve("--step", "reply:a")
    page.goto(f"{server.url}/_llmstub/")
    page.click("#follow")
    for number in range(30):
        chat(server, f"task {number}")
    expect(page.locator("#call-29")).to_be_in_viewport()
    server.process.kill()
    expect(page.locator("#notice")).to_contain_text("does not answer")
    expect(page.locator("#notice")).to_be_in_viewport()


def test_it_gives_the_servers_reason_for_an_error(cli, page):
    chat(server := cli.serve("--step", "reply:a"))
    page.goto(f"{server.url}/_llmstub/")
    with cli.log().open("a") as log:
        log.write("nonsense\n")
    expect(page.locator("#notice")).to_contain_text("line 2 cannot be read")


def test_it_starts_over_with_its_log(cli, page):
    server = cli.serve("--step", "reply:a")
    chat(server, "old"), chat(server, "older")
    page.goto(f"{server.url}/_llmstub/")
    cli.inline("serve", "--step", "reply:a", "--fresh")
    chat(server, "new")
    expect(page.locator("#call-0")).to_contain_text("new")
    expect(page.locator(".call")).to_have_count(1)


def test_going_back_shows_the_name_of_the_stub_that_is_shown(cli, page):
    server = cli.serve("--step", "reply:a")
    chat(f"{server.url}/stubs/qa-f31-tool")
    page.goto(f"{server.url}/_llmstub/")
    page.select_option("#stubs", "qa-f31-tool")
    expect(page.locator("#call-0")).to_contain_text("sleep 300")
    page.evaluate("history.back()")
    expect(page.locator("#name")).to_have_text("default")
    expect(page.locator("#stubs")).to_have_value("default")


def log_in(page, token):
    page.fill("#token", token)
    page.press("#token", "Enter")
    expect(page.locator("#state")).to_have_text("● live")
    expect(page.locator("#login")).to_be_hidden()


def killed_and_resumed(cli, server, *flags):
    server.process.kill()
    server.process.wait()
    return cli.serve("--resume", "--port", urlsplit(server.url).port, *flags)


def test_the_token_stays_out_of_the_address_and_a_new_one_is_asked_for(cli, page):
    server = cli.serve("--token", "a+b", "--step", "reply:a")
    chat(server)
    page.goto(f"{server.url}/_llmstub/?token=wröng")
    expect(page.locator("#login")).to_contain_text("That token is wrong.")
    log_in(page, "a+b")
    page.goto(f"{server.url}/_llmstub/?token=a+b")
    page.click("#call-0 .request > summary")
    assert page.url == f"{server.url}/_llmstub/"
    assert page.locator("#call-0 a").evaluate("link => link.href") == f"{page.url}#call-0"
    server = killed_and_resumed(cli, server, "--token", "other")
    expect(page.locator("#token")).to_be_focused()
    log_in(page, "other")
    page.reload()
    expect(page.locator("#call-0")).to_be_visible()


def test_a_kill_loses_the_held_call_and_nothing_of_the_page(cli, page):
    server = cli.serve("--step", "reply:a", "--step", "hold")
    chat(server, "line\n" * 50 + "the end")
    chat(f"{server.url}/stubs/qa-f31-tool")
    page.goto(f"{server.url}/_llmstub/")
    page.click("#call-0 .more")
    page.click("#call-0 .request > summary")
    with begin(server):
        expect(page.locator("#totals")).to_contain_text("waiting")
        server.process.kill()
        expect(page.locator("#totals")).to_contain_text("lost, if the server was killed")
        killed_and_resumed(cli, server)
    expect(page.locator("#totals")).to_contain_text("lost when the stub was killed")
    expect(page.locator("#call-0 .more")).to_have_text("Fold")
    expect(page.locator("#call-0 .request pre").first).to_be_visible()
    page.reload()
    expect(page.locator("#stubs option")).to_have_text(["default", "qa-f31-tool"])


def test_a_stopped_stub_is_not_live(cli, page):
    server = cli.serve("--step", "reply:a")
    chat(f"{server.url}/stubs/qa-f31-tool")
    page.goto(f"{server.url}/_llmstub/?stub=qa-f31-tool")
    expect(page.locator("#state")).to_have_text("● live")
    send(f"{server.url}/stubs/qa-f31-tool/v1/nope")
    expect(page.locator("#totals")).to_contain_text("Warnings1")
    cli.inline("stop", "--name", "qa-f31-tool")
    expect(page.locator("#state")).to_have_text("stopped")
    cli.inline("stop")
    expect(page.locator("#state")).to_have_text("stopped, or out of reach")


def test_five_tabs_do_not_make_each_other_start_over(stub, page):
    server, tabs = stub(), [page, *(page.context.new_page() for _ in range(4))]
    for number, tab in enumerate(tabs):
        send(f"{server.url}/_llmstub/stubs/s{number}", ["reply:a"], "PUT")
        chat(f"{server.url}/stubs/s{number}")
        tab.goto(f"{server.url}/_llmstub/?stub=s{number}")
        tab.locator("#call-0").evaluate("card => card.dataset.isOld = 'yes'")
    for number, tab in enumerate(tabs):
        chat(f"{server.url}/stubs/s{number}", "another task")
        expect(tab.locator("#call-1")).to_be_attached()
        expect(tab.locator("#call-0")).to_have_attribute("data-is-old", "yes")


@pytest.mark.parametrize(
    ("path", "name"), [("", "default"), ("/v1", "default"), ("/stubs/other/v1/", "other")]
)
def test_a_stubs_url_leads_to_its_page_and_adds_no_warning(cli, page, path, name):
    server = cli.serve("--step", "reply:a")
    loaded = send(f"{server.url}/_llmstub/stubs/other", ["reply:a"], "PUT").json
    page.goto(server.url + path)
    expect(page.locator("#name")).to_have_text(name)
    assert page.url == (server.info if name == "default" else loaded)["page"]
    assert cli.inline("sink", "check", "--name", name, "--allow-empty").json["warnings"] == []


def test_a_problem_before_the_latest_calls_is_counted_and_can_be_reached(stub, page, monkeypatch):
    monkeypatch.setattr(limits, "LIVE_CALLS", 3)
    monkeypatch.setattr(reader, "PREFILTER_FROM", 0)
    server = stub()
    chat(server, result("a"))
    for number in range(8):
        chat(server, f"task {number}")
    page.goto(f"{server.url}/_llmstub/")
    expect(page.locator("#totals")).to_contain_text(re.compile("Calls9.*Problems1"))
    page.get_by_role("link", name="Go to call 0").click()
    expect(page.locator("#call-0 > summary")).to_be_focused()
    expect(page.locator("#call-0")).to_contain_text("tool_result_orphaned")
    page.get_by_role("link", name="Later calls").click()
    expect(page.locator(".call > summary > b")).to_have_text(["Call 3", "Call 4", "Call 5"])
    page.goto(f"{server.url}/_llmstub/#call-2")
    expect(page.locator("#call-2 > summary")).to_be_focused()
    send(f"{server.url}/_llmstub/stubs/default?fresh=1", ["reply:a"], "PUT")
    expect(page.locator(".call")).to_have_count(0)


def test_it_opens_with_the_latest_calls_and_a_poll_has_only_what_is_new(stub, page, monkeypatch):
    monkeypatch.setattr(limits, "LIVE_CALLS", 3)
    server = stub()
    for number in range(9):
        chat(server, f"task {number}")
    page.goto(f"{server.url}/_llmstub/")
    expect(page.locator(".call")).to_have_count(3)
    expect(page.locator("#findings")).to_contain_text("The calls before 6 are left out")
    chat(server, "task 9")
    trace = f"{server.url}/_llmstub/stubs/default/trace"
    seen = send(trace).json["live"]["seen"]
    chat(server, "task 10")
    news = send(f"{trace}?seen={seen}")
    assert b"task 10" in news.body and b"task 9" not in news.body


@contextmanager
def proxy_to(url, prefix):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            headers = {key: value for key, value in self.headers.items() if key.lower() != "host"}
            answer = send(url + self.path.removeprefix(prefix), headers=headers)
            self.send_response(answer.status)
            self.send_header("content-type", answer.headers["content-type"])
            self.end_headers()
            return self.wfile.write(answer.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        proxy.shutdown()


def test_it_works_behind_a_proxy_with_a_prefix(cli, page):
    server = cli.serve("--token", "t", "--step", "reply:a")
    with proxy_to(server.url, "/ci/42") as url:
        page.goto(f"{url}/_llmstub")
        log_in(page, "t")
        chat(f"{server.url}/stubs/qa-f31-tool")
        page.select_option("#stubs", "qa-f31-tool")
        expect(page.locator("#call-0")).to_contain_text("sleep 300")
        page.close()
