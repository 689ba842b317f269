"""Small recordings, and a way to import them."""

import json

from llmstub.script import files

CHAT = "/v1/chat/completions"
MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
GENERATE = "/v1beta/models/m:generateContent"


def imported(cli, content, name="saved"):
    """The steps that a file gives, and what was left out."""
    done = cli.inline("import", cli.write(name, content), "--out", "out.yaml", "--force")
    return files.read_file(str(cli.folder / "out.yaml")).data, done.json["left_out"]


def refusal(cli, content):
    done = cli.inline("import", cli.write("saved", content), "--out", "refused.yaml", code=2)
    assert not (cli.folder / "refused.yaml").exists()
    return done.err


def interaction(path, body, status=200, headers=None):
    text = body if isinstance(body, str) else json.dumps(body)
    return {
        "request": {"method": "POST", "uri": f"https://api.example{path}", "body": None},
        "response": {"status": {"code": status}, "headers": headers, "body": {"string": text}},
    }


def cassette(*interactions):
    return {"interactions": interactions}


def stream(*events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events)


def lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


def completion(text="Hi.", finish_reason="stop", **more):
    choice = {"message": {"content": text, **more}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
