"""The commands, on agents that keep their state in a real store."""

import json
import shlex
import socket
import sys
from collections import Counter
from pathlib import Path

import pytest
import servers
from helpers import codes, contents

from llmstub.log.files import Files

HERE = Path(__file__).parent
PYTHON_AGENT = [sys.executable, HERE / "inbox_agent.py"]
NODE_AGENT = ["node", HERE / "inbox_agent.mjs"]
LOGIN = f"agent:{servers.PASSWORD}"


def in_a_database_of_its_own(url):
    """The options, and the variable that their commands need."""
    psql = shlex.quote(servers.program("psql")) + ' "$ADMIN" -c'
    options = ["--backend", f"STORE={url.rpartition('/')[0]}/$LLMSTUB_RUN_ID"]
    options += ["--setup", f'{psql} "create database $LLMSTUB_RUN_ID"']
    return [*options, "--teardown", f'{psql} "drop database $LLMSTUB_RUN_ID"'], {"ADMIN": url}


def assert_no_password(cli, done):
    files = [content for content in contents(cli.folder).values() if content]
    assert servers.PASSWORD not in f"{done.out} {done.err} {files}"


@pytest.mark.parametrize("bug", [[], ["early"]], ids=["correct", "early"])
@pytest.mark.parametrize("client", ["asyncpg", "node-postgres", "redis-py"])
def test_a_lost_message_is_found_at_its_commit(cli, request, client, bug):
    url = request.getfixturevalue("redis_url" if client == "redis-py" else "postgres_url")
    options, env = ["--backend", f"STORE={url}"], None
    if client == "asyncpg":
        options, env = in_a_database_of_its_own(url)
    first = 1 if client == "redis-py" else 2  # The others create a table before it.
    options += ["--at", f"start:committed:{first}", "--at", "0:committed:1", "--jobs", 2]
    agent = [*(NODE_AGENT if client == "node-postgres" else PYTHON_AGENT), *bug]
    done = cli("crashtest", "--step", "reply:Done.", *options, "--", *agent, code=len(bug), env=env)
    found = [codes(point["findings"]) for point in done.json["points"]]
    assert found == [["messages_lost"] if bug else [], []]
    assert not done.json["not_reached"]
    assert not done.json["warnings"]
    assert_no_password(cli, done)


@pytest.mark.parametrize("framework", ["langgraph", "dbos"])
def test_a_framework_makes_the_same_commits_in_each_run(cli, postgres_url, framework):
    def commits(name):
        options = ["--name", name, "--backend", f"STORE={postgres_url}"]
        steps = ["--step", "reply:One.", "--step", "reply:Two."]
        cli("run", *options, *steps, "--", sys.executable, HERE / "framework_agent.py", framework)
        events = Path(Files(str(cli.folder / ".llmstub"), name).events)
        lines = map(json.loads, events.read_text().splitlines())
        return Counter(line["digest"] for line in lines if line["event"] == "commit")

    migrating, second, third = map(commits, "abc")
    assert second == third
    assert 4 <= second.total() < migrating.total()


def refusal(cli, url, *command, code=2, env=None):
    options = ["--step", "reply:Done.", "--backend", f"STORE={url}"]
    done = cli("crashtest", *options, "--", *(command or PYTHON_AGENT), code=code, env=env)
    assert "points" not in done.json
    assert_no_password(cli, done)
    return done.err


@pytest.mark.parametrize(
    ("url", "sentence"),
    [
        (f"postgresql://{LOGIN}@127.0.0.1:PORT/db?sslmode=verify-full", "its URL insists on TLS"),
        (f"postgres://{LOGIN}@127.0.0.1:PORT/db?ssl=true", "its URL insists on TLS"),
        (f"postgresql://{LOGIN}@127.0.0.1:PORT/db?host=127.0.0.1", "one TCP host"),
        (f"postgresql://{LOGIN}@127.0.0.1,127.0.0.1:PORT/db", "one TCP host"),
        (f"postgresql://{LOGIN}@%2Fnowhere/db", "one TCP host"),
        (f"redis+sentinel://{LOGIN}@127.0.0.1:PORT", "Cluster or Sentinel"),
        (f"rediss://{LOGIN}@127.0.0.1:PORT", "through TLS"),
    ],
)
def test_a_url_that_cannot_be_relayed(cli, url, sentence):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        assert sentence in refusal(cli, url.replace("PORT", str(decoy.getsockname()[1])))


def test_a_store_that_is_down(cli):
    with socket.socket() as decoy:
        decoy.bind(("127.0.0.1", 0))
        url = f"postgresql+asyncpg://{LOGIN}@127.0.0.1:{decoy.getsockname()[1]}/db"
        assert "STORE cannot be reached" in refusal(cli, url, code=3)


def test_a_server_that_insists_on_tls(cli):
    with servers.postgres(access="hostssl all all 127.0.0.1/32 scram-sha-256") as url:
        assert "the server insists on TLS" in refusal(cli, url)


def test_a_client_that_insists_on_tls(cli, postgres_url):
    assert "client insists on TLS" in refusal(cli, postgres_url, env={"PGSSLMODE": "require"})


def test_a_store_that_is_never_used(cli, redis_url):
    ask = ["sh", "-c", 'curl -s "$OPENAI_BASE_URL/chat/completions" --json "$0"']
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello."}]})
    assert "never used the backend STORE" in refusal(cli, redis_url, *ask, body)
