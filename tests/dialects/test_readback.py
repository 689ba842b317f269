"""Reading an answer back whose request is not known."""

import pytest
from helpers import send

from llmstub import error
from llmstub.core.answer import Answer
from llmstub.core.conversation import Conversation
from llmstub.dialects import DIALECTS
from llmstub.script import files

STREAMED = {"model": "m", "stream": True}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", STREAMED | {"prompt": "hi"}),
        ("/v1beta/interactions", STREAMED | {"input": "hi"}),
    ],
    ids=["completions", "interactions"],
)
def test_a_broken_stream_is_imported_from_a_cassette_without_its_request(cli, stub, path, body):
    step = error("server_error", reply="Hi.", after=1)
    answer = send(stub(step).url + path, body).body.decode()
    request = {"method": "POST", "uri": f"https://api.example{path}", "body": None}
    response = {"status": {"code": 200}, "body": {"string": answer}}
    tape = cli.write("tape", {"interactions": [{"request": request, "response": response}]})
    cli.inline("import", tape, "--out", "out.yaml")
    assert files.read_file(str(cli.folder / "out.yaml")).data == [step]


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: type(dialect).__name__)
@pytest.mark.parametrize("reason", ["stop", "content_filter"])
def test_the_pieces_of_an_answer_are_counted_without_its_request(dialect, reason):
    assert dialect.count_pieces(Answer("a b", finish_reason=reason), Conversation("")) == 2
