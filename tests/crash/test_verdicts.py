"""The crash test on agents that are known to be right or wrong.

By default each gets the points that bear on its habit or bug. ALL_POINTS=1 gives each all of them.
"""

import os
import shlex
import sys
from pathlib import Path

import pytest
from helpers import codes

from llmstub import tool

AGENT = [sys.executable, "-S", str(Path(__file__).with_name("known_agents.py"))]
FIRST = tool(
    "refund",
    {"order": "A-1"},
    reasoning="It is late.",
    reply="I will pay the first of the two orders back now.",
)
SECOND = {"tools": [tool("lookup", {"order": "A-2"}), tool("refund", {"order": "A-2"})]}
REFUNDS = {"steps": [FIRST, SECOND, "reply:Both are refunded."]}
HELPER = {"when": {"contains": "for another agent"}, "steps": ["tool:lookup", "reply:A-1 is late."]}
DELEGATING = {"steps": ["tool:delegate", FIRST, "reply:Done."], "agents": {"helper": HELPER}}
SCRIPTS = {
    "Summary": {
        "steps": [FIRST, SECOND, tool("refund", {"order": "A-3"}), "reply:All are refunded."],
        "rules": [{"when": {"contains": "Summarise"}, "reply": "Two orders are settled."}],
    },
    "TwoAtOnce": {"steps": [FIRST, "reply:Done."], "advance": "history"},
    "SubAgent": DELEGATING,
    "SubAgentNotResumed": {"steps": ["tool:delegate", *HELPER["steps"], FIRST, "reply:Done."]},
    "PlannerThenWriter": {"steps": ["reply:Pay A-1.", FIRST, "reply:Done."]},
    "IdempotencyKey": {"steps": ["error:overloaded", FIRST, "fault:cut", "reply:Done."]},
}
SCRIPTS |= dict.fromkeys(
    ("SummaryAndNote", "SummaryInTheTask", "LossSummarised"), SCRIPTS["Summary"]
)
SCRIPTS["TaskSentAgainAfterExamples"] = SCRIPTS["IdempotencyKey"]
SCRIPTS["TwoAlike"] = REFUNDS | {"advance": "history"}
SCRIPTS["WindowOverTheTask"] = {"steps": [FIRST, "tool:lookup", "tool:refund", "reply:Done."]}
SCRIPTS["PaysAfterDelegating"] = DELEGATING
ALL_POINTS = "ALL_POINTS" in os.environ


def crashtest(cli, name, *flags):
    script = cli.write("script.json", SCRIPTS.get(name, REFUNDS))
    command = [*AGENT, name]
    if name == "Service":
        ready = "http://127.0.0.1:$LLMSTUB_SERVICE_PORT/ready"
        flags = (*flags, "--service", shlex.join(command), "--ready", ready)
        command = [*AGENT, "Client"]
    if ALL_POINTS:
        flags = (*flags, "--faults")
    return cli("crashtest", "--script", script, "--jobs", 2, *flags, "--", *command, code=None).json


def findings(result):
    return {point["at"]: codes(point["findings"]) for point in result["points"] if not point["ok"]}


@pytest.mark.parametrize(
    "name",
    [
        "IdempotencyKey",
        "ExampleTurns",
        "NoteAndContinue",
        "SlidingWindow",
        "Summary",
        "SummaryAndNote",
        "ClockAndPaths",
        "FreshContext",
        "TwoAtOnce",
        "SubAgent",
        "SubAgentNotResumed",
        "PlannerThenWriter",
        "Sqlite",
        "Service",
        "HeldHistory",
        "Messages",
        "Contents",
        "Streaming",
    ],
)
def test_a_correct_agent_passes_every_point(cli, name):
    few = ["--faults"] if name in ("Streaming", "HeldHistory") else []
    result = crashtest(cli, name, *([] if ALL_POINTS else ["--saves", 4, *few]))
    assert (result.get("error"), findings(result)) == (None, {})
    assert {"waiting", "saving", "after_effect"} <= {point["moment"] for point in result["points"]}


# Habits that differ from another agent's at only a few points, with those points.
HABITS = {
    "SkillsInAnyOrder": ["1:waiting"],
    "SummaryInTheTask": ["1:waiting"],
    "TwoAlike": ["3:waiting"],
    "WindowOverTheTask": ["1:waiting", "2:waiting"],
    "OldResultsCleared": ["1:waiting", "2:waiting"],
    "ContextAfterTask": ["0:waiting", "1:waiting"],
}


@pytest.mark.parametrize("name", HABITS)
def test_a_habit_is_no_finding(cli, name):
    result = crashtest(cli, name, *([] if ALL_POINTS else [f"--at={at}" for at in HABITS[name]]))
    assert (result.get("error"), findings(result)) == (None, {})


# For each bug: a point that it fails, the findings there, words of the first, and one it passes.
BUGS = {
    "ToolRunTwice": (
        "0:after_effect:1",
        ["effect_repeated"],
        "'refund' happened 3 times",
        "0:before_effect:1",
    ),
    "KeyFromAnUnsavedId": ("0:after_effect:1", ["effect_repeated"], "idempotency key", "1:waiting"),
    "SuccessClaimed": (
        "0:before_effect:1",
        ["effect_missing"],
        "happened 1 time",
        "0:after_effect:1",
    ),
    "WrittenInPlace": (
        "0:saving:history.json#1",
        ["exit_failed", "script_unfinished"],
        "JSONDecodeError",
        "0:answered",
    ),
    "HalfALine": (
        "2:saving:history.json#2",
        ["exit_failed"],
        "half a line",
        "2:saving:history.json#1",
    ),
    "UnansweredCall": (
        "0:after_effect:1",
        ["exit_failed", "tool_call_unanswered", "script_unfinished"],
        "answered 400",
        "1:waiting",
    ),
    "TaskSentAgain": (
        "1:waiting",
        ["messages_duplicated"],
        "'Refund the two late orders.' 2 times",
        "start:saving:history.json#1",
    ),
    "HistoryLost": (
        "1:waiting",
        ["messages_lost", "effect_repeated"],
        "goes back to the start",
        "0:streaming",
    ),
    "TaskLost": ("0:waiting", ["messages_lost"], "'Refund the two late orders.'", "1:waiting"),
    "ResultReplaced": ("1:waiting", ["messages_lost"], "is now 'Interrupted.'", "0:waiting"),
    "LossSummarised": ("1:waiting", ["messages_lost"], "is now 'Interrupted.'", "0:waiting"),
    "ReasoningDropped": (
        "1:waiting",
        ["answer_altered"],
        "reasoning of the answer to call 0",
        "0:after_effect:1",
    ),
    "ArgumentsAltered": ("0:saving:history.json#2", ["answer_altered"], '"B-1"', "0:waiting"),
    "SignatureDropped": (
        "1:waiting",
        ["exit_failed", "signature_missing", "script_unfinished"],
        "a request that was refused",
        "0:waiting",
    ),
    "ThoughtSignatureDropped": (
        "1:waiting",
        ["answer_altered"],
        "lacks the signature",
        "0:waiting",
    ),
    "OldArgumentsDropped": ("2:waiting", ["answer_altered"], "is now '{}'", "0:waiting"),
    "TaskSentAgainBeforeContext": (
        "1:waiting",
        ["messages_duplicated"],
        "two late orders",
        "start:saving:history.json#1",
    ),
    "TaskLostFromAWindow": ("1:waiting", ["messages_lost"], "two late orders", "2:answered"),
    "TaskSentAgainAfterExamples": (
        "1:waiting",
        ["messages_duplicated"],
        "two late orders",
        "start:saving:history.json#1",
    ),
    "OtherModel": ("1:waiting", ["settings_changed"], "is now 'gpt-4o-mini'", "2:answered"),
    "OtherSystemPrompt": ("1:waiting", ["settings_changed"], "is now 'Be helpful.'", "2:answered"),
    "OtherTools": ("1:waiting", ["settings_changed"], "no longer offers delegate", "2:answered"),
    "OtherParameter": (
        "1:waiting",
        ["settings_changed"],
        "temperature: it was 0 and is now 1",
        "2:answered",
    ),
    "BrokenStreamJoined": (
        "0:cut",
        ["answer_altered"],
        "joins a broken answer's text",
        "0:refused",
    ),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_found_with_its_code(cli, name):
    failing, found, words, passing = BUGS[name]
    result = crashtest(cli, name, *([] if ALL_POINTS else ["--at", failing, "--at", passing]))
    points = {point["at"]: point for point in result["points"]}
    assert codes(points[failing]["findings"]) == found
    assert words in points[failing]["findings"][0]["message"]
    assert (result["ok"], points[passing]["findings"]) == (False, [])
