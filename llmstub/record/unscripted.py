"""What to say of a call that does not become a step."""

import re

from llmstub.dialects import DIALECTS, route_for


def no_step_for(method: str, path: str) -> list[str]:
    """What is left out with a call that asks no model for an answer which llmstub can script."""
    if method in ("OPTIONS", "HEAD"):
        return []
    if method == "GET" and any(dialect.get(path) for dialect in DIALECTS):
        return []
    route = route_for(path)
    if method == "POST" and route:
        return [f"the answer to POST …{route.ending}, where a replay gives llmstub's own"]
    return [f"{method} {_last_word(path)}, which llmstub does not serve"]


def _last_word(path: str) -> str:
    """Other services keep keys of any shape in their paths, so only a plain word is shown."""
    found = re.search(r"[/:](?:[a-z][a-z_.-]{0,23}|(?:[A-Z]?[a-z]{3,10}){1,3})/?$", path)
    return f"…{found[0]}" if found else "…"
