"""The fixture, in pytest runs of its own."""

import pytest
from helpers import ROOT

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
