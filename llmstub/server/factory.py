"""``create_app``: a stub as an ASGI app for any server."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from llmstub.core import names
from llmstub.script import loader
from llmstub.script.loader import FilePath, GivenStep
from llmstub.server.app import App
from llmstub.server.channel import Receive, Scope, Send
from llmstub.server.registry import StubRegistry
from llmstub.server.settings import Settings


def create_app(
    *steps: GivenStep,
    script: FilePath | None = None,
    name: str = names.DEFAULT,
    dir: FilePath | None = None,
    **script_options: Any,
) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    """An ASGI app that plays a script, with the control routes under ``/_llmstub``.

    The arguments are those of ``Stub``. Without ``dir`` the log goes to a temporary folder, which
    lasts as long as the app.
    """
    loaded = loader.from_arguments(steps, script, names.checked(name), script_options)
    folder = tempfile.mkdtemp(prefix="llmstub-") if dir is None else os.fspath(dir)
    registry = StubRegistry(Settings(name, folder))
    registry.add(name, loaded)
    app = App(registry)
    weakref.finalize(app, _clean_up, registry, dir is None, os.getpid())
    return app


def _clean_up(registry: StubRegistry, is_temporary: bool, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked child that exits must leave its parent's log alone.
    registry.close()
    if is_temporary:
        shutil.rmtree(registry.dir, ignore_errors=True)
