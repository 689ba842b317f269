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
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    policy += "; img-src data:; connect-src 'self'" if "live" in more else "; img-src data:"
    data = jsontext.dumps({"runs": runs, "texts": texts.all, **more}).replace("<", "\\u003c")
    html = _asset("page.html").replace("@policy@", policy).replace("@style@", style)
    return html.replace("@script@", script).replace("@data@", data, 1)


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"
