"""The page as one HTML file that needs no network. Its scripts build it from data, as text only."""

import base64
from hashlib import sha256
from importlib.resources import files

from llmstub.core import jsontext
from llmstub.log.source import Source
from llmstub.log.state import Since
from llmstub.views.page_data import Json, PageData, Texts

# They are joined into one script, in this order.
_SCRIPTS = ("text.js", "cards.js", "run.js", "grid.js", "live.js", "start.js")


def run_of(source: Source, since: Since, texts: Texts) -> Json:
    data = PageData(source, since, texts)
    data.update()
    return data.to_json()


def render(runs: list[Json], texts: Texts, **more: Json) -> str:
    """``more`` is ``grid`` for a crash test, or ``live`` for a running server."""
    script = "\n".join(map(_asset, _SCRIPTS))
    policy = f"script-src {_hash(script)}; img-src data:"
    if "live" in more:
        policy += "; connect-src 'self'"
    data = jsontext.dumps({"runs": runs, "texts": texts.all, **more}).replace("<", "\\u003c")
    html = _with_style("page.html", policy).replace("@script@", script)
    return html.replace("@data@", data, 1)


def ask_for_token(was_wrong: bool) -> str:
    script = _asset("token.js")
    html = _with_style("token.html", f"script-src {_hash(script)}; img-src data:")
    why = "That token is wrong." if was_wrong else "This server needs a token."
    return html.replace("@why@", why).replace("@script@", script)


def _with_style(name: str, policy: str) -> str:
    style = _asset("page.css")
    policy = f"default-src 'none'; style-src {_hash(style)}; {policy}"
    return _asset(name).replace("@policy@", policy).replace("@style@", style)


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"
