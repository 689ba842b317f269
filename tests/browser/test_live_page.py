"""The page of a running server."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import begin, calling, chat, result, send
from playwright.sync_api import expect

from llmstub.core import limits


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


def test_it_asks_for_the_token_which_may_have_a_plus(cli, page):
    server = cli.serve("--token", "a+b", "--step", "reply:a")
    page.goto(f"{server.url}/_llmstub/?token=wrong")
    expect(page.locator("p")).to_contain_text("That token is wrong.")
    page.fill("input", "a+b")
    page.press("input", "Enter")
    expect(page.locator("#state")).to_have_text("● live")
    page.goto(f"{server.url}/_llmstub/?token=a+b")
    chat(server)
    expect(page.locator("#call-0")).to_be_visible()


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
        page.fill("input", "t")
        page.press("input", "Enter")
        expect(page.locator("#state")).to_have_text("● live")
        chat(f"{server.url}/stubs/qa-f31-tool")
        page.select_option("#stubs", "qa-f31-tool")
        expect(page.locator("#call-0")).to_contain_text("sleep 300")
        page.close()
