"""Choosing points, and naming files alike in every run."""

from collections import Counter

import pytest

from llmstub.crash import globs
from llmstub.crash.pairs import choose_pairs
from llmstub.crash.points import Boundary, Coverage, Passed, Saves, choose_saves, parse_point


@pytest.mark.parametrize(
    "at", ["3:waiting", "0:cut", "start:after_effect:2", "1:saving:a:b/#*.db#12"]
)
def test_a_point_reads_back_as_it_is_written(at):
    assert str(parse_point(at)) == at


@pytest.mark.parametrize(
    ("first", "second", "glob"),
    [
        ("state_5.sqlite", "state_5.sqlite", "state_5.sqlite"),
        (
            "s/rollout-2026-01-02T10-11-12-0a1f.jsonl",
            "s/rollout-2026-01-02T10-11-13-9bc4.jsonl",
            "s/rollout-*.jsonl",
        ),
        ("tmpab_3x.json", "tmpaz9q1.json", "tmp*.json"),
        ("--a-fix.unharmed-work--/log", "--a-fix.control-work--/log", "--a-fix.*-work--/log"),
        ("log-2026-01-02T10-11-12.txt", "log-2026-01-02T10-11-12.txt", "log-*.txt"),
    ],
)
def test_what_differs_in_a_name_becomes_a_star(first, second, glob):
    assert globs.generalise([first, "other"], [second, "other"])[first] == glob
    assert globs.matches(glob, second)
    assert not globs.matches("*", "a/b")


def test_two_thirds_of_the_saves_go_to_the_files_that_hold_answers():
    def run(extra):
        names = ["chat.db", "chat.db-wal", *["debug.log"] * 20] * 15
        return Saves(
            [Passed(call, "saving", name) for call in (-1, 0) for name in names + extra],
            ["chat.db"],
        )

    chosen, left_out = choose_saves([run(["only-once"]), run([])], Coverage())
    assert Counter(point.glob for point in chosen) == {
        "chat.db": 10,
        "chat.db-wal": 10,
        "debug.log": 10,
    }
    assert Counter(point.call for point in chosen) == {-1: 15, 0: 15}
    assert {1, 300} <= {point.nth for point in chosen}
    assert left_out == 630


def test_the_first_pair_is_in_a_gap_that_no_unharmed_run_has():
    def saving(*deeds):
        return [Passed(0, "saving", *deed.split()) for deed in deeds]

    atomic = saving("chat.new open", "chat.new write", "chat rename")
    recovery = [*atomic, *saving("chat open", "chat write")]
    first = Boundary(0, "answered")
    pairs = choose_pairs({first: recovery}, Saves(atomic, ["chat"]), Coverage(twice=True))
    assert [str(second) for _, second in pairs[:2]] == ["0:saving:chat#2", "0:saving:chat#3"]
