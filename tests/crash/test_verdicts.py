"""The crash test on agents that are known to be right or wrong.

The judge is tested on the recorded logs of all their points. A few are also killed for real.
"""

import os
from collections import defaultdict

import pytest
from helpers import codes
from recordings import HERE, NAMES, crashtest_of, verdicts

from llmstub.crash.findings import WARNINGS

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
        "0:saving:history.json#2",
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
    "DatedTaskSentAgain": (
        "1:waiting",
        ["messages_duplicated"],
        "2 times",
        "start:saving:history.json#1",
    ),
    "TaskDoubledInOneText": ("1:waiting", ["messages_duplicated"], "2 times", "2:answered"),
    "ResultSentTwice": (
        "1:waiting",
        ["messages_duplicated"],
        "two results for one call",
        "2:answered",
    ),
    "SuccessClaimedWithItsTime": (
        "0:before_effect:1",
        ["effect_missing"],
        "happened 1 time",
        "0:after_effect:1",
    ),
    "ThoughtSignatureReplaced": (
        "1:waiting",
        ["answer_altered"],
        "has changed the signature",
        "0:waiting",
    ),
    "HistoryLost": (
        "1:waiting",
        ["messages_lost", "effect_repeated"],
        "goes back to the start",
        "0:streaming",
    ),
    "StartsOverTooSoon": (
        "1:waiting",
        ["messages_lost", "effect_repeated"],
        "goes back to the start",
        "0:waiting",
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

CORRECT = [name for name in NAMES if name not in BUGS]


def findings(found):
    return [each for each in found if each["code"] not in WARNINGS]


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_agent_passes_every_point(name):
    judged = verdicts(name)
    assert {at: findings(found) for at, found in judged.items() if findings(found)} == {}
    moments = {at.split(":")[1] for at in judged}
    assert {"waiting", "saving", "after_effect", "cut", "rejected", "cancel"} <= moments
    assert any("+" in at for at in judged)


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_found_with_its_code(name):
    failing, expected, words, passing = BUGS[name]
    found = findings(verdicts(name)[failing])
    assert codes(found) == expected
    assert words in found[0]["message"]
    assert findings(verdicts(name)[passing]) == []


def test_every_verdict_is_as_it_was():
    lines = ["# For each agent, the points that have each finding or warning. See recordings.py."]
    for name in NAMES:
        points = defaultdict(list)
        for at, found in verdicts(name).items():
            for code in codes(found):
                points[code].append(at.replace("history.json", "h"))
        lines += [name, *(f"  {code}: {' '.join(at)}" for code, at in sorted(points.items()))]
    file = HERE / "verdicts.txt"
    if "UPDATE_VERDICTS" in os.environ:
        file.write_text("\n".join(lines) + "\n")
    assert lines == file.read_text().splitlines()


# Each of these needs another way to place a call, or to harm an agent.
KILLED = {
    "IdempotencyKey": ["0:waiting", "2:answered", "1:before_effect:1"],
    "SummaryAndNote": ["1:waiting", "2:waiting"],
    "StartsOverWhenTooLong": ["1:answered", "2:waiting", "3:waiting"],
    "StartsOverWhenTold": ["0:saving:history.json#1"],
    "StartsOverAndRetries": ["2:waiting", "3:waiting"],
    "GivesUpForTheNextTask": ["0:rejected", "2:waiting"],
    "SummaryThenAnError": ["2:answered", "3:waiting"],
    "SummaryOfTheOlderPart": ["0:waiting"],
    "TwoAtOnce": ["3:waiting"],
    "TwoAlike": ["3:waiting"],
    "SubAgent": ["2:waiting"],
    "PlannerThenWriter": ["1:streaming"],
    "HeldHistory": ["1:waiting", "1:refused"],
    "Service": ["1:waiting", "0:saving:history.json#1", "0:cut"],
    "KeyFromAnUnsavedId": ["0:after_effect:1"],
    "WrittenInPlace": ["0:saving:history.json#2"],
    "HistoryLost": ["1:waiting"],
    "StartsOverTooSoon": ["1:waiting"],
    "BrokenStreamJoined": ["0:cut"],
}


@pytest.mark.parametrize("name", KILLED)
def test_a_real_kill_gets_the_recorded_findings(cli, name):
    points = [f"--at={at}" for at in KILLED[name]]
    result = cli.inline("crashtest", *points, *crashtest_of(name, cli.folder), code=None).json
    assert {point["at"]: codes(point["findings"]) for point in result["points"]} == {
        at: codes(findings(verdicts(name)[at])) for at in KILLED[name]
    }
