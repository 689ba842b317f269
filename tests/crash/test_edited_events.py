"""What the judge makes of effects, exits and gaps, on recorded runs whose events are edited."""

import pytest
from helpers import codes, user
from recordings import edited_runs, judged, unchanged

from llmstub.crash.judge import failures


def index_of(events, kind):
    return [event["event"] for event in events].index(kind)


def effect(call, name="status", text="{}", **more):
    return {"event": "effect", "call": call, "name": name, "key": None, "text": text, **more}


# A log that is incomplete


def test_a_run_whose_log_lacks_a_request_or_its_end_fails():
    [run] = edited_runs("Sqlite", ["1:waiting"])
    assert codes(failures(run)) == []
    run.missing = 1
    assert codes(failures(run)) == ["requests_missing"]
    [run] = edited_runs("Sqlite", ["1:waiting"], edit_events=lambda _, events: events.pop())
    assert codes(failures(run)) == ["requests_missing"]


def test_a_call_with_no_twin_is_compared_with_none():
    def edit(sent):
        if sent.run == "1:waiting" and sent.after == 1:
            sent.line["placed"]["twin"] = None

    assert codes(judged(edit)) == ["script_unfinished"]


# An effect that never happened


def without_the_last_refund(name, events):
    if name not in ("unharmed", "control"):
        events.remove([event for event in events if event["event"] == "effect"][-1])


def saying(usual, resumed):
    """An edit of the result of the last refund. $N differs from run to run."""

    def edit(sent):
        if sent.after == 2:
            text = resumed if sent.is_resumed else usual
            sent.messages[-1]["content"] = text.replace("$N", str(ord(sent.run[0])))

    return edit


def was_interrupted_earlier(sent):
    if sent.run == "1:waiting" and sent.after:
        sent.messages[3]["content"] = "A restart interrupted this tool."


def sends_results_as_the_user(sent):
    sent.messages[:] = [user(m["content"]) if m["role"] == "tool" else m for m in sent.messages]


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (unchanged, "effect_missing"),
        (was_interrupted_earlier, "effect_missing"),
        (saying("Paid in $N ms.", "Paid in $N ms."), "effect_missing"),
        (saying("Paid in $N ms.", "Failed in $N ms."), "effect_skipped"),
        (saying("Paid in $N ms.", "Not Paid in $N ms."), "effect_skipped"),
        (saying("Paid.", "Paid 0."), "effect_skipped"),
        (sends_results_as_the_user, "effect_skipped"),
    ],
)
def test_an_effect_is_missing_only_if_the_model_is_told_the_usual(edit, code):
    assert codes(judged(edit, edit_events=without_the_last_refund)) == [code]


def test_a_counter_in_the_effects_does_not_move_the_blame_to_a_later_tool():
    def edit_events(name, events):
        refunds = [event for event in events if event["event"] == "effect"]
        if name == "1:waiting":
            events.remove(refunds.pop(0))
        for ticket, refund in enumerate(refunds):
            refund["text"] = f'{{"ticket": {ticket}}}'

    assert codes(judged(was_interrupted_earlier, edit_events=edit_events)) == ["effect_skipped"]


def test_an_effect_that_lands_in_another_step_does_not_move_the_blame_either():
    def edit_events(name, events):
        if name == "1:waiting":
            events.pop(index_of(events, "effect"))
            events[index_of(events, "effect")]["call"] = 1

    assert codes(judged(was_interrupted_earlier, edit_events=edit_events)) == ["effect_skipped"]


def test_a_report_of_progress_may_stand_still_after_an_interrupted_tool():
    def edit_events(name, events):
        for done, report in enumerate(event for event in events if event["event"] == "effect"):
            report |= {"repeatable": True, "text": f'{{"done": {done * (name != "1:waiting")}}}'}

    assert codes(judged(was_interrupted_earlier, edit_events=edit_events)) == ["effect_skipped"]


@pytest.mark.parametrize(
    ("gets_answer", "found"),
    [(True, ["effect_missing"]), (False, ["effect_skipped", "script_unfinished"])],
)
def test_an_effect_after_the_last_answer_is_missing_if_that_came(gets_answer, found):
    def edit(sent):
        sent.times = int(gets_answer or not (sent.is_resumed and sent.after == 2))

    def edit_events(name, events):
        if name != "1:waiting":
            events.insert(index_of(events, "exit"), effect(3))

    assert codes(judged(edit, edit_events=edit_events)) == found


# After a cancel. TwoTurns pays the same refund in each turn, after its calls 0 and 2.

REFUND = {"name": "refund", "text": '{"order": "A-1"}'}


def after_a_cancel(at, late, usual=None, before=None):
    """The findings if one effect begins after the signal. The unharmed runs also have `usual`."""

    def edit_events(name, events):
        if name == at:
            cancel = index_of(events, "cancel")
            events.insert(cancel + 1, late | {"life": 1})
            events[cancel:cancel] = [before] if before else []
        elif usual:
            events.insert(index_of(events, "exit"), usual)

    return codes(judged(agent="TwoTurns", at=at, edit_events=edit_events))


@pytest.mark.parametrize(("call", "is_found"), [(0, True), (1, True), (4, False)])
def test_an_effect_of_both_turns_belongs_to_that_of_the_latest_call(call, is_found):
    found = after_a_cancel("0:cancel", effect(call, **REFUND))
    assert ("effect_after_cancel" in found) == is_found


@pytest.mark.parametrize(
    ("late", "usual", "is_found"),
    [
        (effect(4), effect(1), True),
        (effect(1), effect(3), False),
        (effect(1, text='{"to": 2}'), effect(1, text='{"to": 1}'), False),
        (effect(1), effect(2), False),
        (effect(1, repeatable=True), effect(1, repeatable=True), True),
    ],
    ids=["only its own", "of the next turn", "unlike its own", "ends the turn", "repeatable"],
)
def test_only_a_tools_effect_of_the_cancelled_turn_may_not_begin(late, usual, is_found):
    assert ("effect_after_cancel" in after_a_cancel("0:cancel", late, usual)) == is_found


def test_a_heartbeat_may_go_on_after_a_cancel():
    beat = effect(1, repeatable=True)
    assert after_a_cancel("0:cancel", beat, usual=beat, before=beat) == []


@pytest.mark.parametrize(
    ("usual", "is_report"),
    [
        (None, True),
        (effect(2, text='{"state": "done"}'), True),
        (effect(1, text='{"state": "done"}'), False),
        (effect(0, text='{"state": "done"}'), False),
        (effect(2, text='{"state": "stopped"}'), False),
    ],
)
def test_a_report_of_stopping_is_new_or_ends_a_turn_in_other_words(usual, is_report):
    found = after_a_cancel("0:cancel", effect(1, text='{"state": "stopped"}'), usual)
    assert ("effect_added" in found) == is_report


@pytest.mark.parametrize(("at", "life"), [("0:waiting", 1), ("0:cancel", 0)])
def test_a_new_effect_is_no_report_after_a_kill_or_before_the_cancel(at, life):
    def edit_events(name, events):
        if name == at:
            events.insert(index_of(events, "exit") if life else 2, effect(1, life=life))

    assert codes(judged(agent="TwoTurns", at=at, edit_events=edit_events)) == ["effect_repeated"]
