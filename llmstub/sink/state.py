"""``state.json``: what readers and ``--resume`` need to know beside the log.

``source.Marks`` says what the keys for readers mean.
"""

from __future__ import annotations

import os
from hashlib import blake2b
from typing import Any, TypedDict

from llmstub.script.player import Place
from llmstub.sink.files import VERSION


class State(TypedDict, total=False):
    v: int
    server: dict[str, Any]
    unloaded: bool
    digest: str
    """Of the saved script, which is a file of its own and so can be a step ahead after a crash."""
    place: tuple[int, Any]
    """Where to resume if no line of this load says."""
    load: int
    steps: int
    first: int
    start: int
    run: int
    loaded: int
    epoch: str
    missing_before: int
    removed: dict[str, int] | None


def digest(script: bytes) -> str:
    return blake2b(script, digest_size=16).hexdigest()


def for_new_log(state: State) -> State:
    return {**state, "epoch": os.urandom(8).hex(), "start": 0, "run": 0, "loaded": 0}


def started(state: State, server: dict[str, Any], calls: int, missing: int, resumed: bool) -> State:
    state = state.copy() if calls and "epoch" in state else for_new_log(state)
    state.update({"server": server, "start": calls, "unloaded": False})
    if not resumed:
        state.update({"run": calls, "missing_before": missing, "removed": None})
    return state


def loaded(state: State, script: bytes, steps: int, place: Place, calls: int, load: int) -> State:
    # A position past the end must not make every step count as played.
    first = min(place.position, max(steps - 1, 0))
    new: State = {"load": load, "loaded": calls, "first": first, "steps": steps}
    return {**state, **new, "v": VERSION, "digest": digest(script)}


def after_removal(state: State, place: Place, calls: int, problems: int) -> State:
    """Lines were taken from the log. What they would have failed must still fail."""
    calls += (state.get("removed") or {}).get("calls", 0)
    removed = {"calls": calls, "problems": problems, "load": state["load"]}
    return {**for_new_log(state), "removed": removed, "first": place.position}
