"""Errors by whose fault they are: the user's, the environment's or the request's."""


class LlmstubError(Exception):
    """Something llmstub can explain in a sentence, with a hint at what to do."""

    exit_code = 3

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.message = message
        self.hint = hint


class UsageError(LlmstubError, ValueError):
    """A wrong option, name or filter."""

    exit_code = 2


class ScriptError(UsageError):
    """A script that cannot be loaded."""


class Unavailable(LlmstubError):
    """The environment is in the way: a port, a disk, a server that does not answer."""


class NotFound(Unavailable):
    """There is no stub, or no log, of that name."""


class Failed(LlmstubError):
    """What a test asked for did not happen."""

    exit_code = 1


class BadRequest(Exception):
    """A request of a shape that no provider would read."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.status = status


def reason(error: BaseException) -> str:
    """The system's own words for an error, without the errno."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
