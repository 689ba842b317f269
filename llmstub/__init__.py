"""A deterministic LLM stub server: it plays a script and logs every request.

The names in ``__all__`` are the whole Python surface. They load on first use, because every
pytest run and every command imports this module.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from llmstub.core.conversation import Message, ToolCall
    from llmstub.core.errors import LlmstubError, ScriptError, UsageError
    from llmstub.crash.api import crashtest
    from llmstub.crash.results import CrashResult
    from llmstub.log.effects import Effect
    from llmstub.script.builders import error, fault, finish, hang, hold, reply, status, tool
    from llmstub.server.factory import create_app
    from llmstub.testing.stub import Request, Stub, StubWarning
    from llmstub.trace.diff import Diff

__version__ = "0.1.0"

__all__ = [
    "CrashResult",
    "Diff",
    "Effect",
    "LlmstubError",
    "Message",
    "Request",
    "ScriptError",
    "Stub",
    "StubWarning",
    "ToolCall",
    "UsageError",
    "crashtest",
    "create_app",
    "error",
    "fault",
    "finish",
    "hang",
    "hold",
    "reply",
    "status",
    "tool",
]

_MODULES = {
    "core.conversation": ("Message", "ToolCall"),
    "core.errors": ("LlmstubError", "ScriptError", "UsageError"),
    "crash.api": ("crashtest",),
    "crash.results": ("CrashResult",),
    "script.builders": ("error", "fault", "finish", "hang", "hold", "reply", "status", "tool"),
    "server.factory": ("create_app",),
    "trace.diff": ("Diff",),
    "log.effects": ("Effect",),
    "testing.stub": ("Request", "Stub", "StubWarning"),
}

if not TYPE_CHECKING:  # Seen by a type checker, this would make every misspelt name valid.

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"llmstub.{module}"), name)
        raise AttributeError(f"module 'llmstub' has no attribute {name!r}")
