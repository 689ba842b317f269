"""The variables that send an agent's SDKs to a stub, and nowhere else."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from llmstub.core.names import EFFECTS_PATH, EFFECTS_URL
from llmstub.dialects import DIALECTS

# These libraries call their makers whatever the base URL is.
_NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false",
}

# While a test has a fixture, its process cannot send to these. A `*` stands for any text.
HOSTS = ("api.openai.com", "*.openai.azure.com", "api.anthropic.com")


def variables(url: str) -> dict[str, str | None]:
    """None stands for a variable to remove."""
    changes: dict[str, str | None] = {**_NO_TELEMETRY, EFFECTS_URL: url + EFFECTS_PATH}
    for dialect in DIALECTS:
        changes |= {
            name: value and value.format(url=url) for name, value in dialect.variables.items()
        }
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        hosts = [*(direct.split(",") if direct else ()), urlsplit(url).hostname or ""]
        changes |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(dict.fromkeys(hosts)))
    return changes


def with_changes(changes: Mapping[str, str | None]) -> dict[str, str]:
    """A copy of this process's environment with those changes."""
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
