"""Scripts by name: the given folder, then ./steps, then those shipped in the package."""

import os

from llmstub.core.errors import ScriptError, UsageError
from llmstub.core.names import is_name
from llmstub.core.text import suggest

ENDINGS = (".yaml", ".yml", ".json")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def folders(steps_dir: str | None) -> list[str]:
    if steps_dir and not os.path.isdir(steps_dir):
        raise UsageError(f"The steps folder {steps_dir} does not exist.")
    shipped = os.path.join(_PACKAGE, "steps")
    if not os.path.isdir(shipped):  # In a checkout they lie beside the package.
        shipped = os.path.join(os.path.dirname(_PACKAGE), "steps")
    return [*([steps_dir] if steps_dir else []), "steps", shipped]


def find(name: str, steps_dir: str | None) -> str | None:
    for folder in folders(steps_dir):
        paths = [os.path.join(folder, name + ending) for ending in ENDINGS]
        found = [path for path in paths if os.path.isfile(path)]
        if len(found) > 1:
            raise ScriptError(f"Both {found[0]} and {found[1]} are named {name!r}.", "Keep one.")
        if found:
            return found[0]
    return None


def require(name: str, steps_dir: str | None) -> str:
    if path := find(name, steps_dir):
        return path
    searched = f"{steps_dir}, ./steps" if steps_dir else "./steps"
    raise ScriptError(
        f"There is no script named {name!r} in {searched} or the package.",
        f"{suggest(name, available(steps_dir))} Or give --step or --script.",
    )


def available(steps_dir: str | None) -> list[str]:
    existing = filter(os.path.isdir, folders(steps_dir))
    files = (os.path.splitext(file) for folder in existing for file in os.listdir(folder))
    return sorted({name for name, ending in files if ending in ENDINGS and is_name(name)})
