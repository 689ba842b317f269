"""The recipes that need a server, and the tutorial that does."""

import json
import subprocess

import pytest
from helpers import ROOT, codes
from servers import postgres, unprivileged
from test_docs import RELEASE_GATE, environment, follow


@pytest.fixture
def recipe(tmp_path):
    """Runs one at some points, and returns its result."""

    def run(name, *points, bug=""):
        command = [*unprivileged(), ROOT / "examples" / name / "crashtest.sh", "--jobs=2"]
        done = subprocess.run(
            [*command, *(f"--at={point}" for point in points)],
            cwd=tmp_path,
            env=environment() | {"BUG": bug},
            stdout=subprocess.PIPE,
            timeout=300,
        )
        result = json.loads(done.stdout)
        assert done.returncode == (0 if result["ok"] else 1)
        return result

    return run


def findings(result):
    return {point["at"]: codes(point["findings"]) for point in result["points"]}


@pytest.mark.parametrize(
    ("bug", "found"), [("", []), ("plain", ["effect_count", "effect_repeated"])], ids=str
)
def test_temporal_repeats_an_effect_that_has_no_idempotency_key(recipe, bug, found):
    result = recipe("temporal", "0:before_effect:1", "0:after_effect:1", bug=bug)
    assert findings(result) == {"0:before_effect:1": [], "0:after_effect:1": found}


def test_langgraph_on_postgres_resumes_at_its_input_and_its_approval(recipe):
    result = recipe("langgraph-postgres", "start:committed:1", "0:committed:3", "0:overlap")
    assert findings(result) == {"start:committed:1": [], "0:committed:3": [], "0:overlap": []}


def test_a_message_that_is_marked_as_read_before_its_checkpoint_is_lost(recipe):
    result = recipe("langgraph-postgres", "start:committed:1", bug="read-early")
    assert "messages_lost" in findings(result)["start:committed:1"]


def test_two_workers_that_do_not_lock_their_thread_both_pay(recipe):
    assert findings(recipe("langgraph-postgres", "0:overlap", bug="no-lock")) == {
        "0:overlap": ["effect_repeated"]
    }


def test_a_table_that_runs_share_leaks_state(recipe):
    result = recipe("langgraph-postgres", "0:waiting", bug="shared-table")
    assert codes(result["findings"]) == ["state_leaked"]


def test_the_release_gate_tutorial_can_be_followed(tmp_path, monkeypatch):
    with postgres() as url:
        monkeypatch.setenv("TEST_DATABASE_URL", url)
        follow(RELEASE_GATE, tmp_path)
