"""The judge's excuses, and where each ends, on recorded runs whose requests are edited."""

import json

import pytest
from helpers import calling, codes, offering, result, user
from recordings import judged

BEFORE_ANY_CALL = "start:saving:state.db#1"
UNANSWERED = {"code": "tool_call_unanswered", "message": "A call has no result."}


# What is excused


def always_has_a_warning(sent):
    sent.line["warnings"] = [UNANSWERED]


def resumes_with_a_disputed_warning(sent):
    if sent.is_resumed:
        sent.line["warnings"] = [UNANSWERED | {"disputed": True}]


def always_sends_a_result_twice(sent):
    if sent.after:
        sent.messages.append(sent.messages[-1])


def always_sends_the_task_twice(sent):
    sent.messages.insert(1, sent.messages[1])


def always_rewrites_arguments(sent):
    if sent.after:
        sent.messages[2]["tool_calls"][0]["function"]["arguments"] = '{"order": "hidden"}'


def always_repeats_the_start_of_an_answer(sent):
    if sent.after:
        sent.messages[2]["content"] = "I will " + sent.messages[2]["content"]


def offers_a_tool_by_chance(sent):
    sent.body["tools"] += offering("north" if sent.run == "unharmed" else "south")


def describes_a_tool_anew_in_each_run(sent):
    sent.body["tools"][0]["function"]["description"] = f"For the run {sent.run}."


def works_out_a_budget(sent):
    sent.body["max_tokens"] = 1000 - 100 * sent.after - sent.is_resumed


def names_its_session(sent):
    sent.body["user"] = sent.run


def resumes_with_a_stream(sent):
    sent.body["stream"] = sent.is_resumed


def marks_a_restored_result(sent):
    if sent.is_resumed:
        sent.messages[3]["content"] += " (restored)"


def marks_a_restored_result_under_an_id_of_its_own(sent):
    marks_a_restored_result(sent)
    if sent.after:
        answer, result = sent.messages[2:4]
        answer["tool_calls"][0]["id"] = result["tool_call_id"] = f"own-{sent.is_resumed}"


def resumes_with_a_warning_of_the_script(sent):
    if sent.is_resumed:
        sent.line["warnings"] = [{"code": "answer_impossible", "message": "It is too long."}]


def greets_in_other_words_in_the_second_run(sent):
    is_other = sent.run == "control" or sent.is_resumed
    sent.messages[0]["content"] += " Say hello." if is_other else " Say hi."


def has_another_model_before_the_harm(sent):
    if sent.run == "1:waiting" and not sent.is_resumed:
        sent.body["model"] = "gpt-4o-mini"


def has_a_random_tip_at_each_start(sent):
    tips = {"unharmed": "Smile.", "control": "Rest well.", "1:waiting": "Drink water."}
    sent.messages.insert(1, user("Go outside." if sent.is_resumed else tips[sent.run]))


def resumes_with_a_tool_call_of_its_own(sent):
    if sent.is_resumed:
        sent.messages[4:4] = [calling("own", name="lookup"), result("own")]


def with_arguments(sent, **more):
    if sent.after:
        sent.messages[2]["tool_calls"][0]["function"]["arguments"] = json.dumps(
            {"order": "A-1", **more}
        )


def resumes_with_the_defaults_of_its_arguments(sent):
    with_arguments(sent, **({"currency": "EUR"} if sent.is_resumed else {}))


def has_had_longer_defaults_before(sent):
    if sent.run == "1:waiting":
        with_arguments(sent, note="" if sent.is_resumed else "a long default")


def reorders_the_keys_of_a_schema(sent):
    schema = [("type", "object"), ("properties", {})]
    sent.body["tools"][0]["function"] |= {
        "parameters": dict(schema[:: -1 if sent.is_resumed else 1])
    }


def counts_its_starts_in_the_system_prompt(sent):
    sent.messages[0]["content"] += f"\nStart: {1 + sent.is_resumed}"


@pytest.mark.parametrize(
    "edit",
    [
        has_another_model_before_the_harm,
        has_a_random_tip_at_each_start,
        resumes_with_a_tool_call_of_its_own,
        resumes_with_the_defaults_of_its_arguments,
        has_had_longer_defaults_before,
        reorders_the_keys_of_a_schema,
        counts_its_starts_in_the_system_prompt,
        resumes_with_a_warning_of_the_script,
        greets_in_other_words_in_the_second_run,
        always_has_a_warning,
        resumes_with_a_disputed_warning,
        always_sends_a_result_twice,
        always_sends_the_task_twice,
        always_rewrites_arguments,
        always_repeats_the_start_of_an_answer,
        offers_a_tool_by_chance,
        describes_a_tool_anew_in_each_run,
        works_out_a_budget,
        names_its_session,
        resumes_with_a_stream,
        marks_a_restored_result,
        marks_a_restored_result_under_an_id_of_its_own,
    ],
)
def test_a_habit_is_no_finding(edit):
    assert judged(edit) == []


def test_a_text_that_only_one_unharmed_run_has_is_not_lost():
    def edit(sent):
        if sent.run == "unharmed":
            sent.messages.insert(1, user("Tip of the day: smile."))

    assert judged(edit, at=BEFORE_ANY_CALL) == []


@pytest.mark.parametrize("first", ["unharmed", "control"])
def test_a_word_of_the_task_that_varies_is_noise_though_a_run_had_it_by_chance(first):
    def edit(sent):
        is_first = sent.run == first or (sent.run == "1:waiting" and not sent.is_resumed)
        sent.messages[1]["content"] += " Shop north." if is_first else " Shop south."

    assert "messages_lost" not in codes(judged(edit))


def test_a_note_in_the_words_of_the_task_moves_a_window_on():
    def edit(sent):
        if sent.is_resumed and sent.after == 1:
            sent.messages[3] = user("Go on with the two late orders.")

    assert judged(edit, "SlidingWindow") == []


@pytest.mark.parametrize(("offers_tools", "expected"), [(False, []), (True, ["script_unfinished"])])
def test_a_tool_step_that_a_side_call_took_need_not_be_played(offers_tools, expected):
    def edit(sent):
        if sent.after == 1:
            sent.times = int(not sent.is_resumed)
            if not offers_tools:
                del sent.body["tools"]

    assert codes(judged(edit, at=BEFORE_ANY_CALL)) == expected


# What is not


def loses_a_result(sent):
    if sent.is_resumed and sent.after == 1:
        del sent.messages[3]


def loses_a_result_and_adds_a_note(sent):
    if sent.is_resumed and sent.after == 1:
        sent.messages[3] = user("Continue.")


def leaves_its_window_half_empty(sent):
    if sent.is_resumed:
        sent.messages[2:] = [user("Continue.")]


def changes_a_number_in_a_result(sent):
    if sent.is_resumed:
        sent.messages[3]["content"] = sent.messages[3]["content"].replace("1", "7")


def clears_a_result_sooner_for_no_reason(sent):
    if sent.after == 2 or sent.is_resumed:
        sent.messages[3]["content"] = "(cleared)"


def adds_a_note_and_mixes_results_up(sent):
    if sent.is_resumed and sent.after == 2:
        sent.messages[3]["content"] = sent.messages[5]["content"]
        sent.messages.append(user("Continue."))


def rewords_a_result_that_varies(sent):
    if sent.after:
        said = "Failed" if sent.is_resumed else "Ran"
        sent.messages[3]["content"] = f"{said} in {len(sent.run)}{ord(sent.run[0])} ms."


def loses_a_text_that_an_answer_also_has(sent):
    if not sent.is_resumed:
        sent.messages.insert(1, user("pay the first of the two orders"))


def loses_an_example(sent):
    if sent.is_resumed:
        del sent.messages[2]


def loses_a_result_after_its_retry(sent):
    if sent.is_resumed:
        sent.messages[3] = user("Continue.")


@pytest.mark.parametrize(
    ("edit", "agent", "at"),
    [
        (loses_an_example, "ExampleTurns", "1:waiting"),
        (loses_a_result_and_adds_a_note, "Summary", "1:waiting"),
        (loses_a_result_after_its_retry, "IdempotencyKey", "3:waiting"),
        (rewords_a_result_that_varies, "Sqlite", "1:waiting"),
        (loses_a_text_that_an_answer_also_has, "Sqlite", "1:waiting"),
        (loses_a_result, "SlidingWindow", "1:waiting"),
        (loses_a_result_and_adds_a_note, "Sqlite", "1:waiting"),
        (leaves_its_window_half_empty, "SlidingWindow", "2:waiting"),
        (changes_a_number_in_a_result, "Sqlite", "1:waiting"),
        (clears_a_result_sooner_for_no_reason, "Sqlite", "1:waiting"),
        (adds_a_note_and_mixes_results_up, "Sqlite", "1:waiting"),
    ],
)
def test_a_loss_that_no_habit_explains_is_found(edit, agent, at):
    assert codes(judged(edit, agent, at)) == ["messages_lost"]


@pytest.mark.parametrize("starts", [1, 2])
def test_only_as_many_conversations_may_start_anew_as_were_behind(starts):
    def edit(sent):
        if sent.is_resumed:
            sent.times = 0 if sent.after else starts
            sent.line["placed"]["twin"] = 0  # It is the one of the two that had got further.

    assert ("messages_lost" in codes(judged(edit, "TwoAlike", "3:waiting"))) == (starts == 2)


@pytest.mark.parametrize(("after", "code"), [(0, "work_repeated"), (1, "messages_lost")])
def test_a_sub_agent_may_start_anew_but_not_go_back_a_step(after, code):
    def edit(sent):
        is_helper = sent.line["placed"]["agent"] == "helper"
        if sent.is_resumed and is_helper and sent.after < after:
            sent.times = 0

    assert codes(judged(edit, "LongSubAgent", "3:waiting"))[0] == code


def test_a_sub_agent_has_not_begun_anew_because_another_conversation_has():
    def edit(sent):
        if sent.is_resumed and not sent.after:
            sent.line["placed"]["twin"] = None

    assert "messages_lost" in codes(judged(edit, "LongSubAgent", "3:waiting"))


def test_a_task_in_tags_is_still_a_task():
    def edit(sent):
        sent.messages[1]["content"] = f"<task_context>{sent.messages[1]['content']}</task_context>"
        sent.messages += [sent.messages[1]] * sent.is_resumed

    assert codes(judged(edit)) == ["messages_duplicated"]


def test_an_input_that_the_user_gives_twice_may_not_come_a_third_time():
    def edit(sent):
        task = sent.messages[1]
        sent.messages[:] = [task if m["role"] == "user" else m for m in sent.messages]
        sent.messages += [task] * sent.is_resumed

    assert codes(judged(edit, "TwoTurns", "2:waiting")) == ["messages_duplicated"]


def test_an_agent_that_never_offers_tools_must_play_every_step():
    def edit(sent):
        del sent.body["tools"]
        sent.times = int(not (sent.is_resumed and sent.after == 1))

    assert codes(judged(edit, at=BEFORE_ANY_CALL)) == ["script_unfinished"]


def test_a_loss_does_not_hide_an_answer_that_is_damaged():
    def edit(sent):
        if sent.is_resumed:
            del sent.messages[3], sent.messages[2]["reasoning_content"]

    assert codes(judged(edit)) == ["messages_lost", "answer_altered"]


@pytest.mark.parametrize(("varies", "found"), [(False, ["messages_changed"]), (True, [])])
def test_context_that_changes_is_at_most_a_warning(varies, found):
    def edit(sent):
        state = "full" if sent.is_resumed else "empty"
        sent.messages.insert(1, user(f"The folder {sent.run[0] * varies} is now {state}."))

    assert codes(judged(edit)) == found


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("low", None, '"low" and is now unset'), (None, "low", 'unset and is now "low"')],
)
def test_a_setting_that_comes_or_goes_is_named_with_its_value(old, new, words):
    def edit(sent):
        sent.body["verbosity"] = new if sent.is_resumed else old

    [found] = judged(edit)
    assert words in found["message"]


def test_one_of_two_system_messages_is_said_to_be_lost():
    def edit(sent):
        if not sent.is_resumed:
            sent.messages.insert(1, {"role": "system", "content": "Never pay twice."})

    assert codes(judged(edit)) == ["messages_lost"]


def test_a_setting_that_varies_is_no_budget_unless_it_is_a_number():
    def edit(sent):
        usual = "auto" if sent.after else "required"
        sent.body["tool_choice"] = "none" if sent.is_resumed and sent.after == 2 else usual

    assert codes(judged(edit)) == ["settings_changed"]


def test_an_answer_that_is_gone_is_found_though_its_result_is_there():
    def edit(sent):
        if sent.is_resumed and sent.after == 1:
            del sent.messages[2]

    assert "answer_altered" in codes(judged(edit))


def test_an_answer_that_is_gone_is_found_though_the_agent_gives_its_own_ids():
    def edit(sent):
        for message in sent.messages:
            for call in message.get("tool_calls", ()):
                call["id"] = call["function"]["name"] + call["function"]["arguments"][-3]
        if sent.is_resumed:
            del sent.messages[4]

    assert "answer_altered" in codes(judged(edit, at="2:waiting"))


def test_an_agents_own_note_is_not_taken_for_an_answer_that_it_changed():
    def edit(sent):
        if sent.is_resumed:
            sent.messages[2]["content"] = "Restored."

    [found] = judged(edit)
    assert "lacks the text of the answer to call 0" in found["message"]


def test_a_work_folder_does_not_make_a_tool_noise():
    def edit(sent):
        verb = "Deletes" if sent.is_resumed else "Reads"
        sent.body["tools"][0]["function"]["description"] = f"{verb} files in {sent.folder}."

    assert codes(judged(edit)) == ["settings_changed"]


def test_an_answer_that_is_cut_short_is_said_to_lack_its_text():
    def edit(sent):
        if sent.is_resumed:
            sent.messages[2]["content"] = sent.messages[2]["content"].removesuffix(" back now.")

    [found] = judged(edit)
    assert "lacks the text of the answer to call 0" in found["message"]


def test_steps_are_not_excused_by_a_tool_call_that_had_ended():
    def edit(sent):
        if sent.run == "4:waiting" and sent.line["position"] == 2:
            sent.times = 0

    assert "script_unfinished" in codes(judged(edit, "SubAgentNotResumed", "4:waiting"))


# The task and the system prompt

RULES = "You settle refunds for a shop, and check each order.\nBe kind to every customer you meet."


def judged_with(index, before, after):
    """The message of that index has one text before the restart, and another after it."""

    def edit(sent):
        text = after if sent.is_resumed else before
        sent.messages[index]["content"] = text.replace("$NEW", f"n{len(sent.run)}{sent.run[0]}")

    return codes(judged(edit))


@pytest.mark.parametrize(
    ("before", "after", "is_lost"),
    [
        ("Refund 100 dollars for order 7.", "Refund 0 dollars for order 0.", True),
        ("Refund 100 dollars for order 7", "Refund 100 dollars for order 77", True),
        ("Do not refund the order yet.", "Do refund the order.", True),
        ("[$NEW] Refund 100 dollars now.", "[$NEW] Refund 10 dollars now.", True),
        ("Refund 100 dollars.", "Refund 100 dollars.\nContinue.", False),
        ("At 12:00:01: refund 100 dollars.", "At 12:00:09: refund 100 dollars.", False),
        ("At 12:00:01: refund 100 dollars.", "At 12:00:09: refund 100 dollars. Go on.", False),
        ("Refund it. <env>a b</env>", "Refund it. <env>a c</env>", False),
    ],
)
def test_a_task_must_come_back_as_it_was(before, after, is_lost):
    assert ("messages_lost" in judged_with(1, before, after)) == is_lost


@pytest.mark.parametrize(
    ("before", "after", "is_changed"),
    [
        (" Never refund without approval.", "", True),
        (" Never refund without approval.", " Always refund without approval.", True),
        (" Refund at most 100 dollars.", " Refund at most 900 dollars.", True),
        ("\n- never refund without approval\n- be brief", "\n- be brief", True),
        (" Session $NEW. Never refund twice.", " Session $NEW.", True),
        ("", " You were interrupted.", False),
        (" It is 2030-01-01 12:00.", " It is 2030-01-01 12:01.", False),
        (" Session $NEW.", " Session resumed.", False),
        (" Important: never refund twice.", "", True),
        ("\nmodified in the work tree app", "\nmodified in the work tree lib", False),
        (" Files: none.", " Files: history.json.", False),
        ("\n?? notes.txt\nM app.py", "\nM app.py", False),
        ("\n<env>The folder is empty.</env>", "\n<env>It has one file.</env>", False),
    ],
)
def test_a_system_prompt_must_keep_its_rules_but_not_its_context(before, after, is_changed):
    found = judged_with(0, RULES + before, RULES + after)
    assert [code for code in found if code != "messages_changed"] == [
        "settings_changed"
    ] * is_changed
