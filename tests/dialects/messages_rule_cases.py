"""As rule_cases.py, for more of Messages. Words with no other source are the API's own error."""

import base64
import struct

from cloud_and_completions_rule_cases import cloud
from helpers import assistant, user
from rule_cases import (  # fmt: skip
    CLOSED,
    HI,
    MARKED,
    OBJECT,
    SEARCH,
    TEXT,
    claude,
    claude_format,
    claude_tool,
    closed,
    use,
)

OPUS = "claude-opus-4-7"
HTML = base64.b64encode(b"<html>" * 20).decode()
PDF = base64.b64encode(b"%PDF-1.4" * 20).decode()
MARK = {"type": "ephemeral"}
SEARCHING = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
CALL = use("a")["content"][0]
AT_A_URL = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


def png(side=1):
    start = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
    return base64.b64encode(start + struct.pack(">II", 1, side)).decode()


def image(data=None):
    data = png() if data is None else data
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def document(data=PDF, media_type="application/pdf"):
    source = {"type": "base64", "media_type": media_type, "data": data}
    return {"type": "document", "source": source}


def made_of(*blocks):
    return {"type": "document", "source": {"type": "content", "content": list(blocks)}}


def saying(*blocks):
    return claude(user(list(blocks)))


def answered(*blocks):
    return claude(HI, assistant(list(blocks)), HI)


def returning(*blocks, **more):
    return claude(HI, use("a"), user([{**RESULT, "content": list(blocks), **more}]))


def called(**more):
    return claude(HI, assistant([{**CALL, **more}]), user([RESULT]))


def referring(name):
    return returning({"type": "tool_reference", "tool_name": name}) | {"tools": claude_tool()["tools"]}  # fmt: skip


def strict(count):
    tools = [{"name": f"f{n}", "input_schema": CLOSED, "strict": True} for n in range(count)]
    return claude(tools=tools)


def strict_with(count, inner, are_required):
    names = [f"p{n}" for n in range(count)]
    properties = {"properties": dict.fromkeys(names, inner), "required": names * are_required}
    return claude_tool(CLOSED | properties, strict=True)


def forcing(name):
    return claude_tool() | {"tool_choice": {"type": "tool", "name": name}}


RULES = {
    "anthropic": [
        # anthropics/claude-code#8947, anthropics/anthropic-sdk-typescript#603, livekit/agents#3867
        ("content_invalid", returning(image("")), returning(image()), "messages.2.content.0.tool_result.content.0.image.source.base64: image cannot be empty"),
        ("content_invalid", returning(image("[image removed]")), returning(image("ZmFrZQ==")), "invalid base64 data"),
        ("content_invalid", saying(made_of(image(f"data:image/png;base64,{png()}"))), saying(made_of(image())), "invalid base64 data"),
        ("content_invalid", saying(image(HTML)), saying(image()), "does not appear to be a valid png image"),
        # anthropics/claude-code#4778, anthropics/claude-code#9375
        ("content_invalid", returning(image(png(8001))), returning(image(png(8000))), "max allowed size: 8000 pixels"),
        ("content_invalid", saying(*[image(png(2001))] * 21), saying(*[image(png(2001))] * 20), "for many-image requests: 2000 pixels"),
        # "PDF support"
        ("content_invalid", returning(document(HTML)), returning(document()), "The PDF specified was not valid."),
        ("content_invalid", saying(document("")), saying(document()), "PDF cannot be empty"),
        ("parameter_invalid", returning(document(media_type="text/csv")), returning(document()), "tool_result.content.0.document.source.base64.media_type: Input should be 'application/pdf'"),
        ("content_invalid", returning(image(), is_error=True), returning(TEXT, is_error=True), "all content must be type `text`"),
        ("content_invalid", answered(image()), saying(image()), "not permitted within assistant turns"),
        ("content_invalid", claude(HI, use("a"), assistant([RESULT]), HI), called(), "`tool_result` blocks can only be in `user` messages"),
        ("content_invalid", returning({"type": "image_url"}), returning({"type": "novel"}), "Input tag 'image_url' found"),
        ("content_invalid", claude(tools=[{"type": "function"}]), claude(tools=[{"type": "novel"}]), "tools.0: Input tag 'function' found"),
        ("content_invalid", claude(HI, {"role": "system", "content": "a"}, model="claude-haiku-4-5"), claude(HI, {"role": "system", "content": "a"}, model="claude-opus-4-8"), "role 'system' is not supported"),
        ("content_empty", claude(system=" "), claude(system=""), "system: text content blocks must contain non-whitespace text"),
        # langchain-ai/langchain#31208, Aider-AI/aider#4404
        ("parameter_invalid", called(index=0), called(novel=0), "messages.1.content.0.tool_use.index: Extra inputs are not permitted"),
        ("parameter_invalid", answered({**TEXT, "parsed_output": None}), answered({**TEXT, "citations": None}), "text.parsed_output: Extra inputs"),
        ("parameter_invalid", claude({**HI, "name": "a"}), claude({**HI, "novel": "a"}), "messages.0.name: Extra inputs"),
        ("parameter_invalid", claude(extra_body={}), claude(), "extra_body: Extra inputs"),
        # "Errors", in Claude Code's manual
        ("parameter_invalid", called(name="a" * 201), called(name="a" * 200), "tool_use.name: String should have at most 200 characters"),
        ("parameter_invalid", called(name=""), called(name="a.b"), "at least 1 character"),
        ("cache_mark_invalid", returning(MARKED, cache_control=MARK), returning(MARKED), "may not be specified within `tool_result.content`"),
        # anthropics/claude-code#64383
        ("tool_result_orphaned", answered(FOUND, TEXT), answered(SEARCHING, FOUND, TEXT), "must have a corresponding `server_tool_use` block before it."),
        ("tool_call_unanswered", answered(SEARCHING), claude(HI, assistant([SEARCHING, CALL]), user([RESULT])), "without a corresponding `web_search_tool_result` block"),
        ("parameter_invalid", claude(HI, assistant([{**SEARCHING, "id": "call_1"}])), claude(HI, assistant([SEARCHING])), "server_tool_use.id: String should match pattern '^srvtoolu_"),
        ("parameter_invalid", claude(tools=[{**SEARCH[0], "name": "search"}]), claude(tools=SEARCH), "Input should be 'web_search'"),
        # anthropics/claude-code#82004, "Tool search tool"
        ("content_invalid", referring("g"), referring("f"), "Tool reference 'g' not found in available tools"),
        ("parameter_invalid", claude_tool(defer_loading=True), claude_tool(defer_loading=False), "All tools cannot be deferred."),
        ("parameter_invalid", forcing("g"), forcing("f"), "Tool 'g' not found in provided tools"),
        # anthropics/claude-code#31800
        ("tool_schema_invalid", claude_tool(closed({"type": "str"})), claude_tool(closed({"type": ["string", "null"]})), "JSON schema is invalid."),
        ("tool_schema_invalid", claude_tool(closed({"required": True})), claude_tool(closed({"required": []})), "JSON schema is invalid."),
        ("tool_schema_invalid", claude_tool({**OBJECT, "properties": []}), claude_tool({**OBJECT, "properties": {}}), "JSON schema is invalid."),
        # "Structured outputs", camel-ai/camel#4171, elie222/inbox-zero#2323
        ("tool_schema_invalid", claude_tool(OBJECT, strict=True), claude_tool(CLOSED, strict=True), "tools.0.custom: For 'object' type"),
        ("tool_schema_invalid", claude_tool(closed({"type": "array", "minItems": 2}), strict=True), claude_tool(closed({"type": "array", "minItems": 1}), strict=True), "other than 0 or 1"),
        ("response_schema_invalid", claude_format(closed({"type": "array", "maxItems": 2})), claude_tool(closed({"type": "array", "maxItems": 2})), "property 'maxItems' is not supported"),
        ("too_many_tools", strict(21), strict(20), "Too many strict tools (21)."),
        ("tool_schema_invalid", strict_with(25, {}, False), strict_with(24, {}, False), "too many optional parameters (25)"),
        ("tool_schema_invalid", strict_with(17, {"type": ["string", "null"]}, True), strict_with(16, {"type": ["string", "null"]}, True), "union types (17 parameters"),
        # "Migration guide", "Models overview"
        ("parameter_unsupported", claude(model=OPUS, top_p=0.9), claude(model=OPUS, top_p=1), "`top_p` is deprecated"),
        ("parameter_unsupported", claude(model=OPUS, top_k=5), claude(model="claude-opus-4-6", top_k=5), "`top_k` is deprecated"),
        ("parameter_unsupported", claude(model=OPUS, max_tokens=128_001), claude(model=OPUS, max_tokens=128_000), "128001 > 128000"),
    ],
    "claude on bedrock": [
        # "Vision"
        ("content_invalid", cloud(user([AT_A_URL])), cloud(user([image()])), "URL image sources are not supported"),
    ],
}  # fmt: skip
