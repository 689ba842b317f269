"""How a server is asked to run."""

from typing import Any, NamedTuple

from llmstub.core import limits, names
from llmstub.log.files import DEFAULT_DIR

DEFAULT_PORT = 8911
# The options of a script that a flag can set.
FLAG_OPTIONS = ("strict", "seed", "side_calls", "allow")


class Settings(NamedTuple):
    name: str = names.DEFAULT
    dir: str = DEFAULT_DIR
    host: str | None = None
    port: int | None = None
    """None for the usual one, which for a detached server is the one it had last."""
    steps_dir: str | None = None
    token: str | None = None
    cors: bool = False
    quiet: bool = True
    detached: bool = False
    resume: bool = False
    fresh: bool = False
    max_body_mb: int = limits.BODY_MB
    options: dict[str, Any] = {}
    """Script options from flags. They also hold for later scripts that do not set their own."""

    def lenient_flags(self) -> str:
        flags = ["--no-strict"] if self.options.get("strict") is False else []
        return " ".join(flags + [f"--allow {code}" for code in self.options.get("allow", ())])

    def fixed(self) -> dict[str, Any]:
        """The values of the flags that a running server cannot change."""
        limit = None if self.max_body_mb == limits.BODY_MB else self.max_body_mb
        host = None if self.host == "127.0.0.1" else self.host
        return {"host": host, "token": bool(self.token), "cors": self.cors, "max-body": limit}
