"""Reading scripts: what is accepted, and what a wrong one is told."""

import json
from contextlib import suppress

import jsonschema
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from strategies import json_values, mutated

from llmstub import ScriptError
from llmstub.core import kinds, limits
from llmstub.script import files, loader, schema
from llmstub.script.yamlfile import dump_yaml

SHIPPED = sorted((ROOT / "steps").iterdir())


def load(text, name="s.yaml"):
    return loader.load(files.parse(text if isinstance(text, bytes) else text.encode(), name))


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("reply:a: b", {"reply": "a: b"}),
        ("reply:", {"reply": ""}),
        ("reply:hi@usage=3,4", {"reply": "hi", "usage": [3, 4]}),
        ("reply:me@usage=3,4 ", {"reply": "me@usage=3,4 "}),
        ("tool:ls", {"tool": "ls"}),
        ('tool:sh:{"c":"a:b"}', {"tool": "sh", "args": {"c": "a:b"}}),
        ("finish", {"finish": "done"}),
        ("hang:300", {"hang": 300.0}),
        ("hold", {"hold": "default"}),
        ('status:429:{"a":1}', {"status": 429, "body": {"a": 1}}),
        ("error:auth", {"error": "auth"}),
        ("fault:cut", {"fault": "cut"}),
        ('{"reply": "a", "repeat": 2}', {"reply": "a", "repeat": 2}),
    ],
)
def test_a_string_is_its_mapping(short, long):
    assert loader.from_steps([short]).written["steps"] == [long]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("- finish\n- reply: a\n  usgae: [1, 2]", "s.yaml, line 3, step 2, key 'usgae': there is no such key.\nDid you mean 'usage'"),
        ('[\n"finish",\n{"tol": "a"}]', "line 3, step 2, key 'tol': there is no such key.\nDid you mean 'tool'"),
        ("- rpely:a", "'rpely' is not a kind of step.\nDid you mean 'reply'"),
        ("- error: ratelimit", "Did you mean 'rate_limit'"),
        ("- hang: soon", "step 1, key 'hang': it must be a number"),
        ("- hang:-1", "hang needs a number of seconds"),
        ("- tool:a:[1]", "must be a JSON object"),
        ("- {reply: a, finish: b}", "it contradicts finish"),
        ("- {reply: a, args: {}}", "it does nothing without tool"),
        ("- {reply: a, capture: {x: (a)}}", "${x} is used nowhere"),
        ("- {reply: '${x}', capture: {x: a}}", "the regex has no group"),
        ("- {reply: a, expect: {contians: a}}", "Did you mean 'contains'"),
        ("- {reply: a, expect: {contains: ''}}", "contains is empty"),
        ("- {reply: a, expect: {}}", "it would match anything"),
        ("- {reply: a, expect: {regex: '('}}", "The regex '(' is not valid"),
        ("- {reply: a, expect: {role: human}}", "'human' is not known"),
        ("- {reply: a, headers: {x: \"a\\r\\nb: c\"}}", "printable ASCII on one line"),
        ("advance: turn\nsteps: [status:500, finish]", "Put it under rules, with times: 1."),
        ("rules: [{reply: a}]", "it would take every call"),
        ("steps: []", "there are none"),
        ("- reply: a\n  reply: b", "line 2: the key 'reply' is given twice"),
        ('[{"reply": "a",\n"reply": "b"}]', "the key 'reply' is given twice"),
        ("- reply: !!python/object/apply:os.getcwd []", "a script is plain data"),
        ("- reply: a\n\t- b", "line 2, column 1: not valid YAML"),
        (b"- reply: caf\xe9", "line 1: the byte 0xe9 is not utf-8"),
        ("- json: " + "[" * 200 + "]" * 200, "nested more than 100 levels"),
        ("- " * 100_000, "nested too deeply"),
        ("", "is empty"),
        ("```yaml\n- finish\n```", "begins with a Markdown fence"),
        ("then:\xa0fail\nsteps: []", "no-break spaces"),
        ("- {reply: a, repeat: 1.5}", "it must be a whole number"),
    ],
    ids=lambda value: ascii(value[:30]),
)  # fmt: skip
def test_a_wrong_script_is_told_where_and_why(text, words):
    with pytest.raises(ScriptError) as caught:
        load(text)
    assert words in str(caught.value)


def test_yaml_text_stays_the_text_that_was_typed():
    typed = ["no", "1:30", "010", "1.10", "2024-06-01", "true"]
    steps = load("".join(f"- reply: {text}\n" for text in typed)).written["steps"]
    assert [step["reply"] for step in steps] == typed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("s.yaml", "\n- reply: |\n    é\n\n"), ("s.json", '\n[{"reply": "é\\n"}]\n\n')],
)
def test_a_file_reads_the_same_however_it_was_saved(encoding, name, text):
    assert load(text.replace("\n", "\r\n").encode(encoding), name).written == {
        "steps": [{"reply": "é\n"}]
    }


def test_a_whole_number_may_have_a_point():
    steps = load('[{"status": 429.0, "repeat": 2.0}, {"reply": "a", "usage": [1.0, 2]}]').written[
        "steps"
    ]
    assert json.dumps(steps) == '[{"status": 429, "repeat": 2}, {"reply": "a", "usage": [1, 2]}]'


def test_input_past_a_limit_is_refused_before_it_is_expanded():
    levels = "".join(f"    a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
    with pytest.raises(ScriptError, match="aliases expand past the limit"):
        load(f"- json:\n    a0: &a0 [x]\n{levels}")
    with pytest.raises(ScriptError, match="larger than the limit of 16 MB"):
        load(b" " * (limits.SCRIPT_BYTES + 1))
    assert load("- {reply: a, repeat: 1000000000000}").length == 10**12


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_script_loads_with_no_note_and_fits_the_schema(path):
    assert list(loader.from_file(path).notes()) == []
    jsonschema.validate(files.read_file(str(path)).data, schema.json_schema())


def test_schema_prints_one_that_refuses_a_typo(cli):
    validator = jsonschema.Draft202012Validator(cli.inline("schema").json)
    assert [
        validator.is_valid([s]) for s in ("finish", {"reply": "a"}, {"rpely": "a"}, "rpely:a")
    ] == [True, True, False, False]


def test_lint_reports_every_file(cli):
    cli.write("loops.yaml", "- tool:a")
    cli.write("wrong.json", '[{"reply": "a",}]')
    assert "loop until it gives up" in cli.inline("lint", "loops.yaml").err
    done = cli.inline("lint", "wrong.json", "loops.yaml", "absent.yaml", code=2)
    assert [file["ok"] for file in done.json["files"]] == [False, True, False]
    assert "wrong.json, line 1, column " in done.json["error"]


FORMS = ["reply", "tool", "finish", "hang", "hold", "status", "error", "fault", "{", ""]
VALUES = json_values(
    [
        *schema.keys_of(schema.Step),
        *schema.keys_of(schema.ScriptKeys),
        *schema.MatchKeys.__annotations__,
    ],
    [*kinds.ERRORS, *kinds.FAULTS, *kinds.QUIRKS, "estimate", "turn", "(a)", "${a}", "finish"],
)


@given(st.sampled_from(FORMS), st.text(':{}[]"@=,.e-019 usage\\\ud83d') | st.text())
def test_any_step_string_loads_or_is_a_script_error(form, rest):
    with suppress(ScriptError):
        assert loader.from_steps([f"{form}:{rest}"]).length >= 1


@given(VALUES | mutated(files.read_file(str(ROOT / "steps/wedged-lock.yaml")).data, VALUES))
def test_any_data_loads_as_a_script_that_can_be_saved_or_is_a_script_error(data):
    try:
        script = load(json.dumps(data), "s.json")
    except ScriptError:
        return
    assert load(json.dumps(script.written), "s.json").written == script.written


@given(st.text("-:[]{}&*!|>'\"#%@, \n\t?<ab1.\\x", max_size=30))
def test_any_yaml_loads_or_is_a_script_error(text):
    with suppress(ScriptError):
        assert load(f"- reply: a\n  {text}").length >= 1


@given(st.text(), json_values())
def test_yaml_that_is_written_reads_back_the_same(text, value):
    steps = [{"reply": text}, {"json": value}]
    assert load(dump_yaml(steps)).written["steps"] == steps
