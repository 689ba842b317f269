"""Bedrock's lists of models and inference profiles, which some clients read before they call."""

from llmstub.dialects.base import MODEL, Json

_MODEL_ARN = f"arn:aws:bedrock:us-east-1::foundation-model/{MODEL}"
_SUMMARY = {
    "modelArn": _MODEL_ARN,
    "modelId": MODEL,
    "modelName": MODEL,
    "providerName": "llmstub",
    "inputModalities": ["TEXT", "IMAGE"],
    "outputModalities": ["TEXT"],
    "responseStreamingSupported": True,
    "inferenceTypesSupported": ["ON_DEMAND"],
    "modelLifecycle": {"status": "ACTIVE"},
}


def look_up(path: str) -> Json | None:
    """Any model or profile exists, and a profile leads to the one model that is listed."""
    path = path.rstrip("/")
    if profile := path.partition("/inference-profiles/")[2]:
        return _profile(profile)
    if path.endswith("/inference-profiles"):
        return {"inferenceProfileSummaries": []}
    if model := path.partition("/foundation-models/")[2]:
        return {"modelDetails": _SUMMARY | {"modelId": model}}
    if path.endswith("/foundation-models"):
        return {"modelSummaries": [_SUMMARY]}
    return None


def _profile(identifier: str) -> Json:
    name = identifier.rpartition("/")[2]
    return {
        "inferenceProfileArn": identifier,
        "inferenceProfileId": name,
        "inferenceProfileName": name,
        "models": [{"modelArn": _MODEL_ARN}],
        "status": "ACTIVE",
        "type": "APPLICATION",
    }
