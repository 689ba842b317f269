"""What a finding quotes of a failed command's output."""

import pytest

from llmstub.crash.stage import last_words

FROM_NODE = """Error: an earlier one, which was caught
file:///app/agent.mjs:9
  const history = JSON.parse(saved);
                       ^

SyntaxError: Unexpected end of JSON input
    at JSON.parse (<anonymous>)
    at file:///app/agent.mjs:9:24

Node.js v20.20.2
"""


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ('Traceback:\n  File "agent.py"\nKeyError: 1\n', "KeyError: 1"),
        ('{\n  "error": "locked"\n}\n', '{ "error": "locked" }'),
        (FROM_NODE, "SyntaxError: Unexpected end of JSON input"),
        ("", ""),
    ],
    ids=["Python", "JSON", "Node", "nothing"],
)
def test_it_quotes_the_error(output, words):
    assert last_words(output) == words


def test_the_last_words_of_psql_are_not_only_its_hint():
    assert last_words("ERROR:  no such table\nLINE 1: drop t\n     ^").startswith("ERROR:")
