"""The variables that send an agent's SDKs to a stub, and nowhere else.

Each name in the table is one that a real client reads. A key is set even where the user has none,
so that a client starts without one, and a ``.env`` file that is loaded later cannot supply it.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from llmstub.core.names import EFFECTS_PATH, EFFECTS_URL

KEY = "llmstub-key"


class Service(NamedTuple):
    """A model provider or a tracer. A text that lists several names has spaces between them."""

    hosts: str = ""
    """Only those that serve nothing else. A ``*`` stands for any text."""
    keys: str = ""
    urls: Mapping[str, str] = {}
    """The base URL variables, by the path that their clients need after the stub's URL."""
    removed: str = ""
    switches: Mapping[str, str] = {}


PROVIDERS = {
    "OpenAI": Service(
        hosts="api.openai.com *.api.openai.com chatgpt.com",
        keys="OPENAI_API_KEY CODEX_API_KEY",
        urls={"/v1": "OPENAI_BASE_URL OPENAI_API_BASE"},
        removed="OPENAI_ADMIN_KEY OPENAI_CUSTOM_HEADERS OPENAI_API_TYPE CODEX_ACCESS_TOKEN",
    ),
    "Azure": Service(
        hosts="*.openai.azure.com *.services.ai.azure.com",
        keys="AZURE_OPENAI_API_KEY AZURE_API_KEY AZURE_AI_API_KEY ANTHROPIC_FOUNDRY_API_KEY",
        urls={
            "": "AZURE_OPENAI_ENDPOINT AZURE_API_BASE AZURE_AI_API_BASE ANTHROPIC_FOUNDRY_BASE_URL"
        },
        # Foundry's client refuses a resource beside a URL.
        removed="AZURE_OPENAI_AD_TOKEN ANTHROPIC_FOUNDRY_RESOURCE",
    ),
    "Anthropic": Service(
        hosts="api.anthropic.com aws-external-anthropic.*.api.aws",
        keys="ANTHROPIC_API_KEY ANTHROPIC_AWS_API_KEY",
        urls={
            "": "ANTHROPIC_BASE_URL ANTHROPIC_API_BASE ANTHROPIC_AWS_BASE_URL "
            "ANTHROPIC_GOOGLE_CLOUD_BASE_URL"
        },
        removed="ANTHROPIC_AUTH_TOKEN ANTHROPIC_CUSTOM_HEADERS ANTHROPIC_IDENTITY_TOKEN "
        "ANTHROPIC_IDENTITY_TOKEN_FILE ANTHROPIC_PROFILE ANTHROPIC_ENVIRONMENT_KEY "
        "CLAUDE_CODE_OAUTH_TOKEN",
    ),
    "Gemini": Service(
        hosts="generativelanguage.googleapis.com",
        keys="GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_GENERATIVE_AI_API_KEY",
        urls={"": "GOOGLE_GEMINI_BASE_URL", "/v1beta": "GEMINI_API_BASE"},
        removed="GOOGLE_GENAI_API_KEY GOOGLE_GENAI_ACCESS_TOKEN GOOGLE_GENAI_DEFAULT_HEADERS",
    ),
    "Vertex AI": Service(
        hosts="aiplatform.googleapis.com *-aiplatform.googleapis.com "
        "aiplatform.*.rep.googleapis.com",
        keys="GOOGLE_VERTEX_API_KEY",
        urls={"": "GOOGLE_VERTEX_BASE_URL", "/v1": "ANTHROPIC_VERTEX_BASE_URL"},
        # With these, google-genai would ask Google for a token before it calls the stub.
        removed="GOOGLE_GENAI_USE_VERTEXAI GOOGLE_GENAI_USE_ENTERPRISE",
    ),
    # AWS's keys and region stay, because the agent's other AWS clients read them too.
    "Bedrock": Service(
        hosts="bedrock-runtime.*.amazonaws.com bedrock-runtime-fips.*.amazonaws.com "
        "*.bedrock-runtime.*.vpce.amazonaws.com bedrock-mantle.*.api.aws",
        urls={
            "": "AWS_ENDPOINT_URL_BEDROCK AWS_ENDPOINT_URL_BEDROCK_RUNTIME "
            "AWS_BEDROCK_RUNTIME_ENDPOINT ANTHROPIC_BEDROCK_BASE_URL "
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
            "/v1": "AWS_BEDROCK_BASE_URL BEDROCK_MANTLE_API_BASE",
        },
        # boto3 prefers this token to its keys, and then refuses any endpoint without TLS.
        removed="AWS_BEARER_TOKEN_BEDROCK",
        # Removing it would leave the same setting in a profile in force.
        switches={"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false"},
    ),
    "Ollama": Service(
        hosts="ollama.com",
        keys="OLLAMA_API_KEY",
        urls={"": "OLLAMA_HOST OLLAMA_API_BASE", "/v1": "OLLAMA_BASE_URL"},
    ),
    "Groq": Service(
        hosts="api.groq.com",
        keys="GROQ_API_KEY",
        urls={"": "GROQ_BASE_URL GROQ_API_BASE"},
        removed="GROQ_CUSTOM_HEADERS",
    ),
    "Mistral": Service(
        hosts="api.mistral.ai codestral.mistral.ai",
        keys="MISTRAL_API_KEY MISTRAL_AZURE_API_KEY CODESTRAL_API_KEY",
        # litellm's chat reads the one named after Azure, wherever the model is.
        urls={"/v1": "MISTRAL_BASE_URL MISTRAL_API_BASE MISTRAL_AZURE_API_BASE CODESTRAL_API_BASE"},
    ),
    "DeepSeek": Service(
        hosts="api.deepseek.com",
        keys="DEEPSEEK_API_KEY",
        urls={"/v1": "DEEPSEEK_API_BASE"},
        removed="DEEPSEEK_ANTHROPIC_API_BASE",
    ),
    "xAI": Service(
        hosts="api.x.ai *.api.x.ai",
        keys="XAI_API_KEY",
        urls={"/v1": "XAI_API_BASE"},
        removed="XAI_MANAGEMENT_KEY",
    ),
    "Together": Service(
        hosts="api.together.ai api.together.xyz api-inference.together.ai",
        keys="TOGETHER_API_KEY TOGETHER_AI_API_KEY TOGETHERAI_API_KEY",
        urls={"": "TOGETHER_BASE_URL", "/v1": "TOGETHER_API_BASE TOGETHER_AI_API_BASE"},
        removed="TOGETHER_AI_TOKEN TOGETHER_CUSTOM_HEADERS",
    ),
    "Fireworks": Service(
        hosts="api.fireworks.ai",
        keys="FIREWORKS_API_KEY FIREWORKS_AI_API_KEY",
        urls={"": "FIREWORKS_BASE_URL FIREWORKS_API_BASE"},
        removed="FIREWORKSAI_API_KEY FIREWORKS_AI_TOKEN FIREWORKS_CUSTOM_HEADERS",
    ),
    "Cerebras": Service(
        hosts="api.cerebras.ai",
        keys="CEREBRAS_API_KEY",
        urls={"": "CEREBRAS_BASE_URL", "/v1": "CEREBRAS_API_BASE"},
        removed="CEREBRAS_CUSTOM_HEADERS",
    ),
    # No dialect is Cohere's. Its calls are drawn to the stub so that they fail there, in the open.
    "Cohere": Service(
        hosts="api.cohere.com api.cohere.ai",
        keys="CO_API_KEY COHERE_API_KEY",
        urls={"": "CO_API_URL CO_BASE_URL", "/v2/chat": "COHERE_API_BASE"},
    ),
    "Perplexity": Service(
        hosts="api.perplexity.ai",
        keys="PERPLEXITY_API_KEY PERPLEXITYAI_API_KEY PPLX_API_KEY",
        urls={"": "PERPLEXITY_BASE_URL PERPLEXITY_API_BASE"},
        removed="PERPLEXITY_CUSTOM_HEADERS",
    ),
    # HF_TOKEN stays, because it also downloads tokenizers and data sets.
    "Hugging Face": Service(
        hosts="router.huggingface.co api-inference.huggingface.co *.endpoints.huggingface.cloud",
        keys="HUGGINGFACE_API_KEY",
        urls={"/v1/chat/completions": "HF_API_BASE HUGGINGFACE_API_BASE"},
    ),
    "Moonshot": Service(
        hosts="api.moonshot.ai api.moonshot.cn",
        keys="MOONSHOT_API_KEY MOONSHOTAI_API_KEY",
        urls={"/v1": "MOONSHOT_API_BASE MOONSHOTAI_BASE_URL"},
    ),
    "SambaNova": Service(
        hosts="api.sambanova.ai",
        keys="SAMBANOVA_API_KEY",
        urls={"/v1": "SAMBANOVA_API_BASE SAMBANOVA_BASE_URL"},
    ),
    "Z.ai": Service(hosts="api.z.ai", keys="ZAI_API_KEY", urls={"/v1": "ZAI_API_BASE"}),
    "OpenRouter": Service(
        hosts="openrouter.ai",
        keys="OPENROUTER_API_KEY",
        urls={"/v1": "OPENROUTER_BASE_URL OPENROUTER_API_BASE"},
        removed="OR_API_KEY",
    ),
    "Vercel's gateway": Service(
        hosts="ai-gateway.vercel.sh",
        keys="AI_GATEWAY_API_KEY VERCEL_AI_GATEWAY_API_KEY",
        urls={"/v1": "VERCEL_AI_GATEWAY_API_BASE"},
    ),
    "Pydantic's gateway": Service(
        hosts="gateway.pydantic.dev gateway-*.pydantic.dev",
        keys="PYDANTIC_AI_GATEWAY_API_KEY PAIG_API_KEY",
        urls={"": "PYDANTIC_AI_GATEWAY_BASE_URL PAIG_BASE_URL"},
    ),
    "LangSmith's gateway": Service(
        hosts="gateway.smith.langchain.com",
        removed="LANGSMITH_GATEWAY LANGSMITH_GATEWAY_API_KEY",
    ),
    "LiteLLM's proxy": Service(keys="LITELLM_PROXY_API_KEY", urls={"": "LITELLM_PROXY_API_BASE"}),
}

# These call their makers whatever the base URL is. Their keys are emptied, since any key, even a
# false one, is what turns some of them on.
TRACERS = {
    "LangSmith": Service(
        hosts="api.smith.langchain.com *.api.smith.langchain.com",
        keys="LANGSMITH_API_KEY LANGCHAIN_API_KEY",
        # The lists hold keys. With tracing off, LangChain raises if the handler is set.
        removed="LANGSMITH_RUNS_ENDPOINTS LANGCHAIN_RUNS_ENDPOINTS LANGCHAIN_HANDLER",
        switches={
            "LANGSMITH_TRACING": "false",
            "LANGSMITH_TRACING_V2": "false",
            "LANGCHAIN_TRACING": "false",
            "LANGCHAIN_TRACING_V2": "false",
            "LANGSMITH_TEST_TRACKING": "false",
        },
    ),
    "Langfuse": Service(
        hosts="cloud.langfuse.com *.cloud.langfuse.com",
        keys="LANGFUSE_PUBLIC_KEY LANGFUSE_SECRET_KEY",
        switches={"LANGFUSE_TRACING_ENABLED": "false"},
    ),
    "Logfire": Service(
        hosts="logfire-*.pydantic.dev",
        keys="LOGFIRE_TOKEN LOGFIRE_API_KEY",
        switches={"LOGFIRE_SEND_TO_LOGFIRE": "false"},
    ),
    "Braintrust": Service(hosts="api.braintrust.dev", keys="BRAINTRUST_API_KEY"),
    "Weave": Service(hosts="trace.wandb.ai", switches={"WEAVE_DISABLED": "true"}),
    "Opik": Service(keys="OPIK_API_KEY", switches={"OPIK_TRACK_DISABLE": "true"}),
    "AgentOps": Service(hosts="api.agentops.ai otlp.agentops.ai", keys="AGENTOPS_API_KEY"),
    "Traceloop": Service(
        hosts="api.traceloop.com",
        keys="TRACELOOP_API_KEY",
        switches={"TRACELOOP_TRACING_ENABLED": "false"},
    ),
    "Phoenix": Service(hosts="app.phoenix.arize.com", keys="PHOENIX_API_KEY"),
    "Laminar": Service(
        hosts="api.lmnr.ai",
        # It raises without a key, even when it is off.
        switches={"LMNR_DISABLE_TRACING": "true", "LMNR_PROJECT_API_KEY": KEY},
    ),
    "Helicone": Service(hosts="*.helicone.ai api.hconeai.com", keys="HELICONE_API_KEY"),
    "Datadog": Service(hosts="llmobs-intake.*", switches={"DD_LLMOBS_ENABLED": "false"}),
    "CrewAI": Service(
        hosts="telemetry.crewai.com",
        switches={"CREWAI_TRACING_ENABLED": "false", "CREWAI_DISABLE_TELEMETRY": "true"},
    ),
    "openai-agents": Service(switches={"OPENAI_AGENTS_DISABLE_TRACING": "1"}),
    "pydantic-ai": Service(switches={"PYDANTIC_AI_NO_VERSION_CHECK": "1"}),
    "litellm": Service(
        switches={
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
    ),
}

# The variables that lead an agent's state away from HOME, each with its usual place in HOME.
AGENT_FOLDERS = {
    "CLAUDE_CONFIG_DIR": ".claude",
    "CLINE_DATA_DIR": ".cline/data",
    "CODEX_HOME": ".codex",
    "CODEX_SQLITE_HOME": ".codex",
    "COPILOT_HOME": ".copilot",
    "GEMINI_CLI_HOME": "",
    "GOOSE_PATH_ROOT": ".goose",
    "OH_PERSISTENCE_DIR": ".openhands",
    "OPENCODE_CONFIG_DIR": ".config/opencode",
    "OPENHANDS_CONVERSATIONS_DIR": ".openhands/conversations",
    "OPENHANDS_PERSISTENCE_DIR": ".openhands",
    "PI_CODING_AGENT_DIR": ".pi/agent",
    "PI_CODING_AGENT_SESSION_DIR": ".pi/agent/sessions",
    "QWEN_HOME": ".qwen",
    "QWEN_RUNTIME_DIR": ".qwen",
}

_SERVICES = (*PROVIDERS.values(), *TRACERS.values())
# While a test has a fixture, its process cannot send to these. A `*` stands for any text.
HOSTS = tuple(host for each in _SERVICES for host in each.hosts.split())
_PATHS = {
    name: path for each in _SERVICES for path, names in each.urls.items() for name in names.split()
}
_FIXED: dict[str, str | None] = {
    **{name: KEY for each in PROVIDERS.values() for name in each.keys.split()},
    **{name: "" for each in TRACERS.values() for name in each.keys.split()},
    **{name: None for each in _SERVICES for name in each.removed.split()},
    **{name: value for each in _SERVICES for name, value in each.switches.items()},
}


def variables(url: str) -> dict[str, str | None]:
    """None stands for a variable to remove."""
    changes = _FIXED | {name: url + path for name, path in _PATHS.items()}
    changes[EFFECTS_URL] = url + EFFECTS_PATH
    # Clients differ in which spelling they prefer, so both get the hosts of both.
    spellings = ("no_proxy", "NO_PROXY")
    direct = [host for name in spellings for host in os.environ.get(name, "").split(",") if host]
    # Most clients take `*` for every host only where it stands alone.
    hosts = ["*"] if "*" in direct else dict.fromkeys([*direct, urlsplit(url).hostname or ""])
    return changes | dict.fromkeys(spellings, ",".join(hosts))


def base_urls(environ: Mapping[str, str]) -> list[str]:
    """Where that environment sends model calls, beside ``HOSTS``. A URL may lack its scheme."""
    urls = {name: environ[name] for name in environ if name in _PATHS}
    # Ollama's clients complete their variable with this host and this port.
    if "://" not in (ollama := urls.get("OLLAMA_HOST", "")):
        host, _, port = ollama.partition(":")
        urls["OLLAMA_HOST"] = f"{host or 'localhost'}:{port or 11434}"
    return list(urls.values())


def with_changes(changes: Mapping[str, str | None]) -> dict[str, str]:
    """A copy of this process's environment with those changes."""
    return {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
