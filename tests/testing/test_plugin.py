"""The fixture, in pytest runs of its own."""

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow

OTHER_PLUGINS = ["-pno:hypothesispytest", "-pno:anyio"]

PROJECT = """
import os
import pytest
from helpers import calling, chat, send

LATE = []

def test_three_lines(llmstub):
    from openai import OpenAI
    llmstub.load("reply:hi")
    assert OpenAI().responses.create(model="m", input="x").output_text == "hi"
    assert os.environ["OPENAI_API_KEY"] != "real"
    LATE.append(llmstub.url)

def test_a_late_request_lands_nowhere(llmstub):
    assert chat(LATE[0]).status == 404
    assert llmstub.requests == []

def test_a_client_from_an_earlier_test(llmstub):
    llmstub.load({"reply": "a", "expect": {"not_contains": "secret"}})
    chat(LATE[0], "secret")

def test_the_environment_is_put_back():
    assert os.environ["OPENAI_API_KEY"] == "real"

def test_swallows(llmstub):
    llmstub.load({"reply": "a", "expect": {"contains": "the password"}})
    chat(llmstub, "the passwrod")

def test_asserts(llmstub):
    assert chat(llmstub, "what the agent said").text == "something else"

@pytest.mark.llmstub(strict=False)
def test_warns(llmstub):
    chat(llmstub, calling("a"))

@pytest.fixture
def agent(llmstub):
    yield
    send(llmstub.url + "/nowhere", {})

def test_teardown(agent):
    pass
"""


@pytest.fixture
def project(pytester, monkeypatch):
    pytester.makeini(f"[pytest]\npythonpath = {ROOT / 'tests'}")
    monkeypatch.setenv("OPENAI_API_KEY", "real")
    return pytester


def test_the_fixture_needs_no_configuration_and_explains_failures(project, stub, monkeypatch):
    proxy = stub("status:500")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    project.makepyfile(PROJECT)
    run = project.runpytest_subprocess(*OTHER_PLUGINS)
    run.assert_outcomes(passed=5, failed=3, errors=1, warnings=2)
    run.stdout.fnmatch_lines([
        "*ERROR at teardown of test_teardown*",
        "*route_unknown*",
        "*_ test_a_client_from_an_earlier_test _*",
        "*1 call went to '/stubs/test_three_lines-*not to this test's*",
        "*_ test_swallows _*",
        "*Call 0: expect_failed: Step 1 wanted the text 'the password'*the passwrod*",
        "*_ test_asserts _*",
        "*Captured llmstub call*",
        "*user*what the agent said",
        "*warnings summary*",
        "*StubWarning: Call 0: tool_call_unanswered*",
    ])  # fmt: skip
    assert proxy.requests == []


def test_200_tests_under_xdist_share_a_sidecar_and_see_only_their_own(project, cli, monkeypatch):
    sidecar = cli.serve("--quiet", "--token", "t")
    monkeypatch.setenv("LLMSTUB_URL", sidecar.url)
    monkeypatch.setenv("LLMSTUB_TOKEN", "t")
    project.makepyfile(f"""
        import pytest
        from helpers import chat

        @pytest.mark.parametrize("n", [str(n) for n in range(200)])
        def test_alone(llmstub, n):
            llmstub.load(f"reply:{{n}}")
            assert llmstub.url.startswith("{sidecar.url}/stubs/")
            assert chat(llmstub, n).text == n
            assert [request.messages[0].text for request in llmstub.requests] == [n]
    """)
    project.runpytest_subprocess("-n", "4", *OTHER_PLUGINS).assert_outcomes(passed=200)
    assert len(cli.inline("list", "--url", sidecar.url).json["stubs"]) == 1


DEMANDING = """
import pytest
from helpers import calling, chat

def test_no_call(llmstub):
    llmstub.load("reply:a")

def test_no_script(llmstub):
    pass

def test_a_step_is_left(llmstub):
    llmstub.load("reply:a", "reply:b")
    chat(llmstub)

@pytest.mark.llmstub(all_played=False)
def test_a_step_may_be_left(llmstub):
    llmstub.load("reply:a", "reply:b")
    chat(llmstub)

def test_refused(llmstub):
    llmstub.load("reply:a")
    chat(llmstub, calling("a"))

@pytest.mark.llmstub(allow=["tool_not_offered"])
def test_allowed(llmstub):
    llmstub.load("tool:f", allow=["script_spent"])
    chat(llmstub)

@pytest.mark.llmstub(strikt=True)
def test_misspelt(llmstub):
    pass
"""


def test_a_script_that_got_no_call_fails_and_options_demand_more_or_less(project):
    project.makepyfile(DEMANDING)
    run = project.runpytest_subprocess("--strict-markers", *OTHER_PLUGINS)
    run.assert_outcomes(passed=4, failed=2, errors=1)
    run.stdout.fnmatch_lines(["*only strict=, *", "E *script_unplayed*import time*", "*allow: *"])
    run = project.runpytest_subprocess("-ollmstub_all_played=true", *OTHER_PLUGINS)
    run.assert_outcomes(passed=3, failed=3, errors=1)
    run.stdout.fnmatch_lines(["E *script_unplayed*", "E *never reached*", "E *_unanswered*"])
    lenient = ["-ollmstub_strict=false", "-ollmstub_allow=script_unplayed"]
    run = project.runpytest_subprocess(*lenient, *OTHER_PLUGINS)
    run.assert_outcomes(passed=6, errors=1, warnings=1)


APP = """
from fastapi import FastAPI
from openai import OpenAI

app, client = FastAPI(), OpenAI(max_retries=0)

@app.get("/ask")
def ask(question: str):
    return client.responses.create(model="m", input=question).output_text
"""
APP_TESTS = """
import pytest
from fastapi.testclient import TestClient
from openai import NotFoundError
from shop import app

@pytest.mark.parametrize("n", "abcdef")
def test_alone(llmstub, n):
    llmstub.load(f"reply:{n}")
    assert TestClient(app).get(f"/ask?question={n}").json() == n
    assert [(request.call, request.messages[0].text) for request in llmstub.requests] == [(0, n)]

def test_without_the_fixture():
    with pytest.raises(NotFoundError):
        TestClient(app).get("/ask?question=x")
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_client_made_at_import_time_reaches_the_shared_url(project, stub, monkeypatch, workers):
    provider = stub()
    monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
    project.makeini("[pytest]\nllmstub_shared_url = true")
    project.makepyfile(shop=APP, conftest="import shop", test_shop=APP_TESTS)
    project.runpytest_subprocess("-n", workers, *OTHER_PLUGINS).assert_outcomes(passed=7)
    assert provider.requests == []


BETWEEN_TESTS = """
import os
from helpers import send

def test_first(llmstub):
    pass

def test_without_the_fixture():
    assert send(os.environ["OPENAI_BASE_URL"] + "/responses", {}).status == 404

def test_that_no_call_is_made(llmstub):
    llmstub.load("reply:a", allow=["script_unplayed"])
"""


def test_a_call_between_tests_on_the_shared_url_does_not_fail_the_next(project):
    project.makeini(f"[pytest]\npythonpath = {ROOT / 'tests'}\nllmstub_shared_url = true")
    project.makepyfile(BETWEEN_TESTS)
    run = project.runpytest_subprocess(*OTHER_PLUGINS)
    run.assert_outcomes(passed=3, warnings=1)
    run.stdout.fnmatch_lines(["*1 call came to http://*/v1 while no test had the fixture.*"])
