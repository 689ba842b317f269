"""``create_app``: a stub as an ASGI app for any server."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from llmstub.core import names
from llmstub.core.errors import LlmstubError
from llmstub.script import loader
from llmstub.script.loader import FilePath, GivenStep
from llmstub.script.model import Script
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
    app = _GuestApp(registry, loaded)
    weakref.finalize(app, _clean_up, registry, dir is None, os.getpid())
    return app


class _GuestApp:
    """The app on another's server, which may import it without serving, or start it many times.

    So it holds its logs only from its first use to the end of a lifespan, and then resumes.
    """

    def __init__(self, registry: StubRegistry, script: Script) -> None:
        self._registry = registry
        self._app = App(registry)
        self._scripts = {registry.settings.name: script}
        self._opening = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            self._open()
            return await self._app(scope, receive, send)
        await receive()
        try:
            self._open()
        except LlmstubError as error:
            return await send({"type": "lifespan.startup.failed", "message": error.message})
        await send({"type": "lifespan.startup.complete"})
        await receive()
        self._scripts |= {name: stub.script for name, stub in self._registry.stubs.items()}
        self._registry.close()
        return await send({"type": "lifespan.shutdown.complete"})

    def _open(self) -> None:
        with self._opening:
            for name, script in list(self._scripts.items()):
                self._registry.add(name, script, resume=name in self._registry.started)
                del self._scripts[name]


def _clean_up(registry: StubRegistry, is_temporary: bool, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked child that exits must leave its parent's log alone.
    registry.close()
    if is_temporary:
        shutil.rmtree(registry.dir, ignore_errors=True)
