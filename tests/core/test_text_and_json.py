"""Text for messages, exact JSON, and finding things in it."""

import pytest

from llmstub.core import fastjson, jsontext, search, text


def test_nothing_printable_can_act_on_a_terminal():
    assert text.printable("é\x1b[2J\u202e\ud800\n\t") == "é\\x1b[2J\\u202e\\ud800\n\t"


def test_a_long_text_keeps_its_start_and_end():
    assert text.shorten("abcdef", 6) == "abcdef"
    assert text.shorten("abcdefg", 6) == "abcd … fg"


def test_a_suggestion_is_the_nearest_word_or_else_all_of_them():
    assert text.suggest("repyl", ["tool", "reply"]) == "Did you mean 'reply'?"
    assert text.suggest("x", ["tool", "reply"]) == "Known: reply, tool."
    assert text.suggest("x", []) == ""


@pytest.mark.parametrize("dumps", [fastjson.dumps, lambda value: jsontext.dumps(value).encode()])
def test_any_text_or_integer_can_be_written(dumps):
    assert dumps(["é", "\ud800", 2**64]) == '["é","\\ud800",18446744073709551616]'.encode()


@pytest.mark.parametrize("loads", [fastjson.parse, jsontext.loads])
@pytest.mark.parametrize("raw", [b"NaN", b"1e999", b"[" * 100_000], ids=["nan", "huge", "deep"])
def test_what_json_cannot_hold_is_a_value_error(loads, raw):
    with pytest.raises(ValueError):
        loads(raw)


def test_the_log_gets_one_line_with_one_spelling_of_each_character():
    parsed = fastjson.parse(b'[\r\n"\\u00e9\\/", "\\\\u00e9", 1.10]')
    assert parsed.text == '["é/", "\\\\u00e9", 1.10]'.encode()


def test_a_huge_integer_is_exact_when_that_is_asked():
    assert fastjson.parse(b"[18446744073709551617]", exact_integers=True).value == [2**64 + 1]


def test_a_lone_surrogate_is_located_and_a_pair_is_not():
    assert fastjson.parse(b'"ab\\ud800"').lone_surrogate_at == 9
    assert fastjson.parse(b'\xef\xbb\xbf"\\ud83d\\ude00"').lone_surrogate_at is None


def test_text_is_found_inside_tool_arguments_but_not_in_keys():
    arguments = '{"command": "a\\nb"}'
    assert set(search.strings_in({"key": [arguments, 1]})) == {arguments, "a\nb"}


def test_a_field_is_reached_by_dots_or_brackets():
    body = {"a": [{"b": None}, {"b": 2}]}
    assert (search.field_at(body, "a.0.b"), search.field_at(body, "a[-1].b")) == (None, 2)
    assert search.field_at(body, "a.2") is search.MISSING


def test_true_is_not_one():
    assert search.same_json({"a": [1]}, {"a": [1.0]})
    assert not search.same_json({"a": [1]}, {"a": [True]})
