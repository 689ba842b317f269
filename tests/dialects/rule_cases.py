"""For each provider rule, a request that breaks it and the nearest one that does not."""

from helpers import assistant, calling, chat_body, offering, result, user

from llmstub.core.answer import Answer
from llmstub.dialects import signatures
from llmstub.dialects.responses import ids

HI = user("hi")
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}}
CLOSED = {**OBJECT, "additionalProperties": False, "required": ["a"]}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}


def with_schema(schema, **more):
    function = {"name": "f", "parameters": schema, **more}
    return chat_body(tools=[{"type": "function", "function": function}])


def nested(inner):
    return {"type": "object", "properties": {"a": {"anyOf": [inner]}}}


def items(*given, **more):
    return {"model": "m", "input": [HI, *given], **more}


def function_call(call_id, **more):
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": "f",
        "arguments": "{}",
        **more,
    }


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "x"}


def claude(*messages, **more):
    return {"model": "m", "max_tokens": 9, "messages": list(messages or [HI]), **more}


def use(id):
    return assistant([{"type": "tool_use", "id": id, "name": "f", "input": {}}])


def used(id, *before):
    return user([*before, {"type": "tool_result", "tool_use_id": id, "content": ""}])


def gemini(*turns, **more):
    parts = {
        "c": {"functionCall": {"name": "f"}},
        "r": {"functionResponse": {"name": "f", "response": {}}},
        "t": {"text": "a"},
        "s": {
            "functionCall": {"name": "f"},
            "thoughtSignature": "skip_thought_signature_validator",
        },
    }
    roles = ("model" if {"c", "s"} & set(turn) else "user" for turn in turns)
    return {
        "contents": [
            {"role": r, "parts": [parts[p] for p in t]} for r, t in zip(roles, turns, strict=True)
        ],
        **more,
    }


def claude_tool(schema=OBJECT, **more):
    return claude(tools=[{"name": "f", "input_schema": schema, **more}])


def deferring(**more):
    return claude(tools=[*SEARCH, *claude_tool(defer_loading=True, **more)["tools"]])


def thinking(budget=1024, **more):
    return claude(
        **{"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": budget}, **more}
    )


def thought(text="Hm.", **more):
    return claude(HI, assistant([{"type": "thinking", "thinking": text, **more}, TEXT]), HI)


def image(media_type, data="iVBORw0KGgo="):
    return claude(
        user(
            [
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": media_type, "data": data},
                }
            ]
        )
    )


def claude_format(schema):
    return claude(output_config={"format": {"type": "json_schema", "schema": schema}})


def gemini_part(part, role="user", **more):
    return {"contents": [{"parts": [{"text": "a"}]}, {"role": role, "parts": [part]}], **more}


def gemini_result(**result):
    return {"contents": [*gemini("t", "c")["contents"], {"parts": [{"functionResponse": result}]}]}


def configured(model="m", **config):
    return gemini("t", model=model, generationConfig=config)


def declaring(*declarations, **more):
    return gemini("t", tools=[{"functionDeclarations": list(declarations)}], **more)


def closed(inner):
    return {**CLOSED, "properties": {"a": inner}}


def part(kind, role="user", **more):
    return {"role": role, "content": [{"type": kind, **more}]}


TEXT = {"type": "text", "text": "a"}
LONG_MARKED = {**TEXT, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
SEARCH = [{"type": "web_search_20250305", "name": "web_search"}]
FORCED = {"tool_choice": {"type": "any"}}
ADAPTIVE = {"thinking": {"type": "adaptive"}}
CLEARING = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
AUDIO = part("input_audio", input_audio={"data": "", "format": "mp3"})
STAMP = "0" * 20
SIGNED = signatures.sign(STAMP, "Hm.")
OURS = {"type": "reasoning", "id": ids.reasoning_id(STAMP), "summary": []}
AFTER_OURS = {
    "type": "message",
    "id": ids.message_id(STAMP, True),
    "role": "assistant",
    "content": "a",
}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}
ENCRYPTED = {**THOUGHT, "encrypted_content": "gAAAAreal"}
SAID = {"type": "message", "id": "msg_1", "role": "assistant", "content": "a"}

# The code, a request that breaks the rule, its nearest valid one, and words of the refusal.
RULES = {
    "chat": [
        ("tool_call_unanswered", chat_body(HI, calling("a", "b"), result("a"), HI), chat_body(HI, calling("a", "b"), result("b"), result("a"), HI), "did not have response messages: b"),
        ("tool_result_orphaned", chat_body(HI, result("a")), chat_body(HI, calling("a"), result("a", "")), "must be a response to a preceeding message"),
        ("tool_result_orphaned", chat_body(HI, calling("a"), result("a"), result("b")), chat_body(HI, calling("b" * 64), result("b" * 64)), "'tool_call_id' of 'b' not found in 'tool_calls'"),
        ("tool_result_duplicated", chat_body(HI, calling("a"), result("a"), result("a")), chat_body(HI, calling("a"), result("a"), calling("a"), result("a")), "of 'a', in messages[2] and messages[3]."),
        ("messages_empty", {"model": "m", "messages": []}, chat_body(max_tokens=None), "Invalid 'messages': empty array."),
        ("content_empty", chat_body(HI, assistant(None), HI), chat_body(HI, assistant(""), HI), "expected a string, got null."),
        ("tool_calls_empty", chat_body(HI, {**assistant("a"), "tool_calls": []}), chat_body(HI, {**assistant("a"), "tool_calls": None}), "Invalid 'messages[1].tool_calls': empty array."),
        ("too_many_tools", chat_body(tools=offering(*map(str, range(129)))), chat_body(tools=offering(*map(str, range(128)))), "an array with length 129"),
        ("tool_name_invalid", chat_body(tools=offering("a", "b.c")), chat_body(tools=offering("b-c_1")), "Invalid 'tools[1].function.name': string does not match"),
        ("tool_name_invalid", chat_body(tools=offering("a" * 129)), chat_body(tools=offering("a" * 128)), "'tools[0].function.name': string too long. Expected a string with maximum length 128, but got a string with length 129"),
        ("tool_name_invalid", chat_body(HI, calling("a", name="b c"), result("a")), chat_body(HI, calling("a", name="bc"), result("a")), "'messages[1].tool_calls[0].function.name'"),
        ("tool_choice_without_tools", chat_body(tool_choice="auto"), chat_body(tool_choice="auto", tools=offering("f")), "'tool_choice' is only allowed when 'tools' are specified."),
        ("tool_choice_without_tools", chat_body(parallel_tool_calls=False), chat_body(tools=[]), "'parallel_tool_calls' is only allowed"),
        ("tool_schema_invalid", with_schema(nested({"type": "array"})), with_schema(nested({"type": "array", "items": {}})), "In context=('properties', 'a', 'anyOf', '0'), array schema missing items."),
        ("tool_schema_invalid", with_schema({**OBJECT, "required": ["a"]}, strict=True), with_schema(OBJECT), "'additionalProperties' is required to be supplied and to be false."),
        ("tool_schema_invalid", with_schema({**CLOSED, "required": []}, strict=True), with_schema(CLOSED, strict=True), "every key in properties. Missing 'a'."),
        ("stream_options_without_stream", chat_body(stream_options={}), chat_body(stream_options={}, stream=True), "only allowed when 'stream' is enabled."),
        ("json_mode_unprompted", chat_body(response_format={"type": "json_object"}), chat_body("As JSON", response_format={"type": "json_object"}), "must contain the word 'json'"),
        ("id_invalid", chat_body(HI, calling("a" * 65), result("a" * 65)), chat_body(HI, calling("a" * 64), result("a" * 64)), "'messages[1].tool_calls[0].id': string too long. Expected a string with maximum length 64"),
        ("id_invalid", chat_body(HI, calling(""), result("")), chat_body(HI, calling("0"), result("0")), "empty string"),
        ("content_invalid", chat_body(AUDIO, model="gpt-4o"), chat_body(AUDIO, model="gpt-4o-audio-preview"), "either text or image_url type"),
        ("parameter_missing", chat_body(part("image_url", image_url={})), chat_body(part("image_url", image_url={"url": "https://example.com/a.png"})), "'messages[0].content[0].image_url.url'"),
        ("parameter_missing", chat_body(tools=offering("f"), tool_choice={"type": "function", "name": "f"}), chat_body(tools=offering("f"), tool_choice="required"), "'tool_choice.function'"),
        ("parameter_invalid", chat_body(stop=list("abcde")), chat_body(stop="abcde"), "Invalid 'stop': array too long. Expected an array with maximum length 4"),
        ("parameter_unsupported", chat_body(model="o3-2025-04-16", max_tokens=9), chat_body(model="openai/o3", max_tokens=9), "Use 'max_completion_tokens' instead."),
        ("parameter_unsupported", chat_body(model="gpt-5-mini", max_tokens=9), chat_body(model="gpt-5-chat-latest", max_tokens=9), "'max_tokens' is not supported"),
        ("parameter_unsupported", chat_body(model="gpt-5", temperature=0), chat_body(model="gpt-5.2", temperature=0), "'temperature' does not support 0 with this model"),
        ("parameter_unsupported", chat_body(model="o3", stop="z"), chat_body(model="o3-mini", stop="z"), "'stop' is not supported"),
        ("parameter_unsupported", chat_body(model="gpt-5.1", reasoning_effort="minimal"), chat_body(model="gpt-5", reasoning_effort="minimal"), "does not support 'minimal'"),
        ("parameter_unsupported", chat_body(model="gpt-5.4", reasoning_effort="low", tools=offering("f")), chat_body(model="gpt-5.4", tools=offering("f")), "Function tools with reasoning_effort are not supported for gpt-5.4"),
        ("parameter_unsupported", chat_body(model="gpt-4o", reasoning_effort="low"), chat_body(model="gpt-oss-20b", reasoning_effort="low"), "Unrecognized request argument"),
        ("parameter_unsupported", chat_body(model="gpt-4o", web_search_options={}), chat_body(model="gpt-4o-search-preview", web_search_options={}), "Web search options"),
    ],
    "responses": [
        ("tool_call_unanswered", items(function_call("a"), HI), items(function_call("a"), HI, output("a")), "No tool output found for function call a."),
        ("tool_result_orphaned", items(output("a")), items(function_call("a"), output("a"), {"type": "novel"}), "function call output with call_id a."),
        ("reasoning_orphaned", items(THOUGHT, HI), items(THOUGHT, SAID, HI), "Item 'rs_1' of type 'reasoning' was provided without"),
        ("previous_response_unknown", items(previous_response_id="resp_1"), items(previous_response_id=None), "Previous response with id 'resp_1' not found."),
        ("id_duplicated", items(SAID, HI, SAID), items(SAID, HI, {**SAID, "id": "msg_2"}), "Duplicate item found with id msg_1."),
        ("id_invalid", items(function_call("a", id="call_a"), output("a")), items(function_call("a", id="fc_a"), output("a")), "Invalid 'input[1].id': 'call_a'. Expected an ID that begins with 'fc'."),
        ("tool_name_invalid", items(tools=[{"type": "function", "name": "a.b"}]), items(tools=[{"type": "web_search"}]), "Invalid 'tools[0].name'"),
        ("tool_schema_invalid", items(tools=[{"type": "function", "name": "f", "parameters": nested({"type": "array"})}]), items(tools=[{"type": "function", "name": "f", "parameters": OBJECT}]), "array schema missing items."),
        ("tool_call_unanswered", items({"type": "custom_tool_call", "call_id": "a", "name": "f", "input": ""}), items({"type": "local_shell_call", "call_id": "a"}, output("a")), "No tool output found for custom tool call a."),
        ("tool_call_unanswered", items({"type": "shell_call", "call_id": "a"}), items({"type": "tool_search_call", "call_id": "a", "execution": "client"}, output("a")), "found for shell call a."),
        ("tool_result_orphaned", items({**output("a"), "type": "custom_tool_call_output"}), items({"type": "function_call_output", "name": "f", "output": "x"}), "for custom tool call output with call_id a."),
        ("tool_name_invalid", items(function_call("a", name="a b"), output("a")), items(function_call("a"), output("a")), "Invalid 'input[1].name'"),
        ("tool_name_invalid", items(tools=[{"type": "function", "name": "a" * 129}]), items(tools=[{"type": "function", "name": "a" * 128}]), "maximum length 128"),
        ("id_invalid", items(function_call("a" * 65), output("a" * 65)), items(function_call("a" * 64), output("a" * 64)), "Invalid 'input[1].call_id': string too long."),
        ("id_invalid", items(function_call(""), output("")), items(function_call("0"), output("0")), "'input[1].call_id': empty string."),
        ("id_invalid", items({**SAID, "id": "chatcmpl-1"}), items(SAID), "'input[1].id': 'chatcmpl-1'. Expected an ID that begins with 'msg'."),
        ("content_invalid", items(part("input_text", "assistant", text="a")), items(part("output_text", "assistant", text="a")), "Supported values are: 'output_text' and 'refusal'."),
        ("content_invalid", items(part("text", text="a")), items(part("input_text", text="a")), "Invalid value: 'text'."),
        ("reasoning_orphaned", items(THOUGHT, assistant("a"), HI), items({**THOUGHT, "id": None}, assistant("a"), HI), "without its required following item"),
        ("reasoning_orphaned", items(ENCRYPTED, assistant("a"), HI), items(ENCRYPTED, assistant("a"), HI, store=False), "without its required following item"),
        ("reasoning_missing", items({"id": "rs_1"}, SAID, store=False), items({"id": "rs_1"}, SAID), "Items are not persisted"),
        ("reasoning_missing", items(AFTER_OURS), items(OURS, AFTER_OURS), f"of type 'message' was provided without its required 'reasoning' item: '{OURS['id']}'."),
        ("reasoning_missing", items(THOUGHT, SAID, store=False), items({**THOUGHT, "encrypted_content": "gAAAAreal"}, SAID, store=False), "Item with id 'rs_1' not found. Items are not persisted"),
        ("reasoning_altered", items({**THOUGHT, "encrypted_content": "gAAAA" + SIGNED[:-4]}, SAID), items({**THOUGHT, "encrypted_content": "gAAAA" + signatures.sign(STAMP)}, SAID), "could not be verified"),
        ("messages_empty", {"model": "m", "input": []}, {"input": [], "prompt": {"id": "p"}}, "must be provided."),
        ("json_mode_unprompted", items(instructions="JSON", text={"format": {"type": "json_object"}}), items(user("json"), text={"format": {"type": "json_object"}}), "Response input messages must contain the word 'json'"),
        ("parameter_missing", items({"type": "reasoning", "id": "rs_1"}, SAID), items(THOUGHT, SAID), "'input[1].summary'"),
        ("parameter_invalid", items(max_output_tokens=15), items(max_output_tokens=16), "integer below minimum value. Expected a value >= 16, but got 15"),
        ("parameter_unsupported", items(model="gpt-5.6", top_p=0.5), items(model="gpt-5.6", top_p=0.5, reasoning={"effort": "none"}), "'top_p' is not supported"),
        ("parameter_unsupported", items(model="gpt-5.1", reasoning={"effort": "minimal"}), items(model="gpt-5.1", reasoning={"effort": "low"}), "with the 'gpt-5.1' model"),
        ("parameter_unsupported", items(model="gpt-4.1", reasoning={"effort": "low"}), items(model="gpt-4.1", reasoning={}), "'reasoning.effort' is not supported"),
        ("parameter_unsupported", items(model="gpt-4o", include=["reasoning.encrypted_content"]), items(model="o3", include=["reasoning.encrypted_content"]), "Encrypted content is not supported"),
        ("parameters_conflict", items(conversation="c", previous_response_id=ids.response_id(Answer(), STAMP, 1, True)), items(conversation="c"), "Mutually exclusive parameters"),
    ],
    "anthropic": [
        ("tool_call_unanswered", claude(HI, use("a"), HI), claude(HI, use("a"), use("b"), used("a"), used("b"), HI), "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: a."),
        ("tool_call_unanswered", claude(HI, use("a"), used("a", {"type": "text", "text": "x"})), claude(HI, use("a"), used("a")), "immediately after: a."),
        ("tool_result_orphaned", claude(HI, assistant("a"), used("a")), claude(HI, HI, assistant("")), "messages.2.content.0: unexpected `tool_use_id` found in `tool_result` blocks: a."),
        ("id_duplicated", claude(HI, use("a"), use("a"), used("a"), used("a")), claude(HI, use("a"), used("a"), use("a"), used("a")), "messages.2.content.0: `tool_use` ids must be unique"),
        ("id_invalid", claude(HI, use("a:0"), used("a:0")), claude(HI, use("a-0"), used("a-0")), "messages.1.content.0.tool_use.id: String should match pattern"),
        ("content_empty", claude(user([{"type": "text", "text": ""}])), claude(user([{"type": "novel"}])), "text content blocks must be non-empty"),
        ("content_empty", claude(user("")), claude(user(" a")), "messages.0: user messages must have non-empty content"),
        ("tool_name_invalid", claude_tool(name="a" * 129), claude_tool(name="a" * 128), "tools.0.custom.name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'"),
        ("tool_name_invalid", claude(tools=claude_tool()["tools"] * 2), claude(tools=[]), "tools: Tool names must be unique."),
        ("max_tokens_missing", {"model": "m", "messages": [HI]}, claude(max_tokens=0), "max_tokens: Field required"),
        ("too_many_cache_marks", claude(user([MARKED] * 4), system=[MARKED]), claude(user([MARKED] * 4)), "may be provided. Found 5."),
        ("lone_surrogate", claude(user("\ud83d")), claude(user("😀 \\ud83d")), "no low surrogate in string: line 1 column"),
        ("tool_result_orphaned", claude(HI, use("a"), used("a"), used("b")), claude(HI, use("a"), used("a")), "`tool_result` blocks: b."),
        ("tool_result_duplicated", claude(HI, use("a"), used("a"), used("a")), claude(HI, use("a"), used("a")), "Found multiple `tool_result` blocks with id: a"),
        ("tool_name_invalid", claude_tool(name="a.b"), claude_tool(name="a-b"), "tools.0.custom.name"),
        ("content_empty", claude(HI, assistant([]), HI), claude(user([]), HI, assistant([])), "messages.1: all messages must have non-empty content except"),
        ("content_empty", claude(user(" \n")), claude(user([TEXT, {**TEXT, "text": " "}, TEXT])), "must contain non-whitespace text"),
        ("content_empty", claude(HI, assistant("\n"), HI), claude(HI, assistant("\n"), use("a"), used("a")), "must contain non-whitespace text"),
        ("content_empty", claude(system=[{**TEXT, "text": ""}]), claude(system=""), "system: text content blocks must be non-empty"),
        ("reasoning_altered", thought("Hm", signature=SIGNED), claude(*thought("Hm", signature=SIGNED)["messages"], assistant("a"), HI), "in the latest assistant message"),
        ("content_empty", claude(HI, use("a"), part("tool_result", tool_use_id="a", is_error=True)), claude(HI, use("a"), part("tool_result", tool_use_id="a")), "messages.2.content.0.tool_result: content cannot be empty if `is_error` is true"),
        ("content_invalid", claude(HI, part("tool_use", "assistant", id="a", name="f", input="{}"), used("a")), claude(HI, use("a"), used("a")), "messages.1.content.0.tool_use.input: Input should be a valid dictionary"),
        ("content_invalid", claude({"role": "system", "content": "a"}, HI), claude(HI, {"role": "system", "content": "a"}), "top-level 'system' parameter"),
        ("content_invalid", image("image/jpg"), image("image/png"), "media_type: Input should be 'image/jpeg'"),
        ("content_invalid", image("image/jpeg"), image("image/jpeg", "/9j/4AAQ"), "appears to be a image/png image"),
        ("prefill_refused", claude(HI, assistant("a"), model="claude-opus-4-6"), claude(HI, assistant("a"), model="claude-opus-4-20250514"), "does not support assistant message prefill"),
        ("prefill_refused", claude(HI, assistant("a"), model="claude-sonnet-5"), claude(HI, assistant("a"), model="claude-sonnet-5", tools=SEARCH), "must end with a user message"),
        ("prefill_refused", claude(HI, assistant("a ")), claude(HI, assistant("a "), HI), "cannot end with trailing whitespace"),
        ("signature_missing", thought(), thought(signature="EqQBreal"), "messages.1.content.0.thinking.signature: Field required"),
        ("signature_missing", thought(signature=""), thought(signature=SIGNED), "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("reasoning_altered", thought(signature=SIGNED * 2), thought(signature=SIGNED), "Invalid `signature`"),
        ("reasoning_altered", thought("Hm", signature=SIGNED), thought("Hm", signature="EqQBreal"), "cannot be modified"),
        ("reasoning_orphaned", claude(HI, part("thinking", "assistant", thinking="a", signature="b"), HI), claude(HI, part("thinking", "assistant", thinking="a", signature="b"), assistant("a"), HI), "messages.1: The final block in an assistant message cannot be `thinking`."),
        ("cache_mark_invalid", claude(user([LONG_MARKED]), system=[MARKED]), claude(user([MARKED]), system=[LONG_MARKED]), "messages.0.content.0.cache_control.ttl: a ttl='1h'"),
        ("cache_mark_invalid", deferring(cache_control={"type": "ephemeral"}), deferring(), "Tool 'f' cannot have both"),
        ("tool_schema_invalid", claude_tool(None), claude(tools=SEARCH), "tools.0.custom.input_schema: Field required"),
        ("tool_schema_invalid", claude_tool({}), claude_tool({"type": "object"}), "input_schema.type: Field required"),
        ("tool_schema_invalid", claude_tool({"type": "string"}), claude_tool(), "Input should be 'object'"),
        ("tool_schema_invalid", claude_tool({**OBJECT, "anyOf": [OBJECT]}), claude_tool(nested(OBJECT)), "does not support oneOf, allOf, or anyOf at the top level"),
        ("tool_schema_invalid", claude_tool({**OBJECT, "properties": {"$a": {}}}), claude_tool(nested({"properties": {"$a": {}}})), "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"),
        ("tool_schema_invalid", claude_tool(nested({"exclusiveMinimum": True})), claude_tool(nested({"exclusiveMinimum": 1})), "draft 2020-12"),
        ("response_schema_invalid", claude_format(OBJECT), claude_format(CLOSED), "'additionalProperties' must be explicitly set to false"),
        ("response_schema_invalid", claude_format(closed({"type": "integer", "minimum": 0})), claude_format(closed({"type": "integer"})), "For 'integer' type, property 'minimum' is not supported"),
        ("parameter_missing", claude(model=None), claude(), "model: Field required"),
        ("parameter_missing", claude(tool_choice={"type": "tool"}), claude(tool_choice={"type": "auto"}), "tool_choice.name: Field required"),
        ("parameter_invalid", claude(temperature=1.5), claude(temperature=1), "temperature: range: 0..1"),
        ("parameter_invalid", claude(temperature=None), claude(stop_sequences=None), "temperature: Input should be a valid number"),
        ("parameter_invalid", claude(service_tier="flex"), claude(service_tier="auto"), "service_tier: Input should be 'auto' or 'standard_only'"),
        ("parameter_invalid", thinking(1023), thinking(1024), "budget_tokens: Input should be greater than or equal to 1024"),
        ("parameter_invalid", claude(stop=["a"]), claude(novel=1), "stop: Extra inputs are not permitted"),
        ("parameter_invalid", claude(stop_sequences=["\n"]), claude(stop_sequences=["\nQ:"]), "must contain non-whitespace"),
        ("parameters_conflict", thinking(2000), thinking(1999), "`max_tokens` must be greater than `thinking.budget_tokens`."),
        ("parameters_conflict", thinking(**FORCED), claude(**ADAPTIVE, **FORCED), "Thinking may not be enabled when tool_choice forces tool use."),
        ("parameters_conflict", thinking(temperature=0), thinking(temperature=1), "`temperature` may only be set to 1"),
        ("parameters_conflict", thinking(top_k=5), claude(top_k=5), "`top_k` must be unset"),
        ("parameters_conflict", thinking(top_p=0.9), thinking(top_p=0.95), "`top_p` must be greater than or equal to 0.95"),
        ("parameters_conflict", claude(thinking={"type": "disabled"}, **CLEARING), thinking(**CLEARING), "requires `thinking`"),
        ("parameter_unsupported", claude(model="claude-sonnet-4-5", temperature=0, top_p=1), claude(model="claude-sonnet-4-0", temperature=0, top_p=1), "cannot both be specified"),
        ("parameter_unsupported", claude(model="claude-opus-4-7", temperature=0), claude(model="claude-opus-4-7", temperature=1), "`temperature` is deprecated"),
        ("parameter_unsupported", thinking(model="claude-opus-4-7"), thinking(model="claude-opus-4-6"), '"thinking.type.enabled" is not supported'),
        ("parameter_unsupported", claude(model="claude-opus-5-5", thinking={"type": "disabled"}), claude(model="claude-sonnet-5", thinking={"type": "disabled"}), '"thinking.type.disabled" is not supported'),
        ("parameter_unsupported", claude(model="claude-haiku-4-5", **ADAPTIVE), claude(model="claude-sonnet-4-6", **ADAPTIVE), "adaptive thinking is not supported"),
        ("parameter_unsupported", claude(model="claude-opus-5-5", **FORCED), claude(model="claude-opus-5", **FORCED), 'type "tool" and "any" are not supported'),
        ("parameter_unsupported", claude(model="claude-haiku-4-5", output_config={"effort": "low"}), claude(model="claude-opus-4-5", output_config={"effort": "low"}), "does not support the effort parameter"),
        ("parameter_unsupported", claude(model="claude-opus-4-6", output_config={"effort": "xhigh"}), claude(model="claude-opus-4-7", output_config={"effort": "xhigh"}), "effort level 'xhigh'"),
        ("parameter_unsupported", claude(model="claude-haiku-4-5", max_tokens=64001), claude(model="claude-haiku-4-5", max_tokens=64000), "max_tokens: 64001 > 64000"),
    ],
    "gemini": [
        ("tool_call_unanswered", gemini("t", "cc", "r"), gemini("t", "cc", "rr"), "the number of function response parts is equal"),
        ("tool_call_unanswered", gemini("t", "c", "rr"), gemini("t", "c", "c", "rr"), "the number of function response parts is equal"),
        ("tool_result_orphaned", gemini("t", "r"), gemini("t", "c", "r", "t"), "comes immediately after a function call turn."),
        ("messages_empty", gemini(), gemini("t"), "contents is not specified"),
        ("content_empty", gemini("t", ""), gemini("t", "t"), "contents[1].parts: contents.parts must not be empty."),
        ("tool_call_unanswered", {"contents": [*gemini("t", "c", "r")["contents"], {"parts": [{"functionResponse": {"name": "f", "id": "f#1.0"}}]}]}, gemini("t", "c", "r"), "the number of function response parts is equal"),
        ("tool_call_misplaced", gemini("c", "r"), gemini("t", "c", "r"), "function call turn comes immediately after a user turn"),
        ("content_empty", gemini_part({}), gemini_part({"text": ""}), "contents[1].parts[0].data: required oneof field 'data'"),
        ("content_invalid", gemini_result(name="f", response="a"), gemini_result(name="f", response={"a": 1}), "function_response.response' (type.googleapis.com/google.protobuf.Struct)"),
        ("content_invalid", gemini_part({"text": "a"}, "function", model="gemini-3.6-flash"), gemini_part({"text": "a"}, "function", model="gemini-3.1-flash-lite"), "Role 'function' is not supported."),
        ("tool_name_invalid", gemini_result(name=""), gemini_result(name="f"), "Name cannot be empty."),
        ("tool_name_invalid", declaring({"name": "1a"}), declaring({"name": "a.b:c-1"}), "function_declarations[0].name: Invalid function name."),
        ("tool_name_invalid", declaring({"name": "a"}, {"name": "a"}), declaring({"name": "a"}, {"name": "b"}), "Duplicate function declaration found: a"),
        ("prefill_refused", gemini_part({"text": "a"}, "model", model="gemini-3.6-flash"), gemini_part({"text": "a"}, "model", model="gemini-3-flash-preview"), "ending with a model turn"),
        ("signature_missing", gemini("t", "s", "r", "c", "r", model="gemini-3-pro-preview"), gemini("t", "c", "r", "t", "sc", "rr", model="gemini-3-pro-preview"), "Function call is missing a thought_signature in functionCall parts."),
        ("signature_missing", gemini("t", "c", "r", model="gemini-3.5-flash"), gemini("t", "c", "r", model="gemini-2.5-flash"), "`default_api:f` , position 2."),
        ("signature_missing", gemini("t", "c", "r", model="gemini-4-argon"), gemini("t", "c", "r", model="gemini-3-pro-image-preview"), "missing a thought_signature"),
        ("reasoning_altered", gemini_part({"text": "a", "thoughtSignature": SIGNED[:-4]}), gemini_part({"text": "a", "thought_signature": SIGNED}), "Corrupted thought signature."),
        ("parameter_invalid", configured(temperature=2.1), configured(temperature="2"), "generation_config.temperature: temperature must be in the range [0.0, 2.0]."),
        ("parameter_invalid", configured(maxOutputTokens=-1), configured(max_output_tokens=9.0), "max_output_tokens must be positive."),
        ("parameter_invalid", configured(seed=0.5), configured(seed=5), "Invalid value at 'generation_config.seed', 0.5"),
        ("parameter_invalid", configured(stopSequences=list("abcdef")), configured(stopSequences=list("abcde")), "must not exceed 5"),
        ("parameter_invalid", configured(thinkingConfig={"thinkingLevel": "ULTRA"}), configured(thinkingConfig={"thinkingLevel": "low"}), "thinking_config.thinking_level', \"ULTRA\""),
        ("parameters_conflict", configured(thinkingConfig={"thinkingLevel": "LOW", "thinkingBudget": 0}), configured(thinkingConfig={"thinkingBudget": 0}), "only one of thinking budget and thinking level"),
        ("parameters_conflict", declaring({"name": "a"}, cachedContent="c"), gemini("t", cachedContent="c"), "CachedContent can not be used"),
        ("parameter_unsupported", configured("gemini-2.5-pro", responseMimeType="application/json") | declaring({"name": "a"}), configured("gemini-3-pro-preview", responseMimeType="application/json") | declaring({"name": "a"}), "Function calling with a response mime type"),
        ("parameter_unsupported", configured("gemini-2.5-pro", thinkingConfig={"thinkingLevel": "LOW"}), configured("gemini-3-pro-preview", thinkingConfig={"thinkingLevel": "LOW"}), "Thinking level is not supported"),
        ("parameter_unsupported", configured("gemini-3.1-pro-preview", thinkingConfig={"thinkingLevel": "minimal"}), configured("gemini-3-flash-preview", thinkingConfig={"thinkingLevel": "minimal"}), "MINIMAL is not supported"),
        ("parameter_unsupported", configured("gemini-2.5-pro", thinkingConfig={"thinkingBudget": 0}), configured("gemini-2.5-flash-lite", thinkingConfig={"thinkingBudget": 0}), "only works in thinking mode"),
        ("parameter_unsupported", configured("gemini-2.5-pro", thinkingConfig={"thinkingBudget": 127}), configured("gemini-2.5-pro", thinkingConfig={"thinkingBudget": -1}), "between 128 and 32768"),
    ],
}  # fmt: skip

# Both of OpenAI's APIs check these alike: keys that are wrong, the nearest right ones, and words.
for wrong, right, code, words in [
    ({"model": ""}, {}, "parameter_missing", "Missing required parameter: 'model'."),
    ({"temperature": -1}, {"temperature": 0}, "parameter_invalid", "Invalid 'temperature': decimal below minimum value. Expected a value >= 0, but got -1 instead."),
    ({"top_logprobs": 21}, {"top_logprobs": 20.0}, "parameter_invalid", "integer above maximum value. Expected a value <= 20"),
    ({"top_p": "1"}, {"top_p": None}, "parameter_invalid", "Invalid type for 'top_p': expected a number, but got a string instead."),
    ({"service_tier": "best"}, {"service_tier": "best", "model": "llama-3"}, "parameter_invalid", "Invalid value: 'best'. Supported values are: 'auto', "),
    ({"prompt_cache_key": "a" * 65}, {"prompt_cache_key": "a" * 64}, "parameter_invalid", "Expected a string with maximum length 64, but got a string with length 65"),
]:  # fmt: skip
    RULES["chat"].append((code, chat_body() | wrong, chat_body() | right, words))
    RULES["responses"].append((code, items() | wrong, items() | right, words))

# A strict schema is checked alike in a tool and in an answer's format.
for wrong, right, words in [
    (closed({"type": "array"}), closed({"type": "array", "items": {"type": "string"}}), "array schema missing items."),
    ({"type": "string"}, CLOSED, "must be a JSON Schema of 'type: \"object\"', got 'type: \"string\"'."),
    ({"anyOf": [CLOSED]}, closed({"anyOf": [CLOSED]}), "at the top level."),
    ({**OBJECT, "required": ["a"]}, CLOSED, "In context=(), 'additionalProperties' is required to be supplied and to be false."),
    ({**CLOSED, "required": []}, CLOSED, "Missing 'a'."),
    (closed({"oneOf": [CLOSED]}), closed({"anyOf": [CLOSED]}), "In context=('properties', 'a'), 'oneOf' is not permitted."),
    (closed({"type": "string", "format": "uri"}), closed({"type": "string", "format": "email"}), "'uri' is not a valid format."),
    (closed({"$ref": "#", "description": "d"}), closed({"$ref": "#"}), "$ref cannot have keywords {'description'}."),
    (closed({"title": "A"}), closed({"enum": [1]}), "schema must have a 'type' key."),
    (closed({"type": "string", "pattern": "^(?!a)"}), closed({"type": "string", "pattern": "^(?:a)"}), "lookaround"),
]:  # fmt: skip
    tools = [{"name": "f", "strict": True, "parameters": schema} for schema in (wrong, right)]
    forms = [{"name": "n", "strict": True, "schema": schema} for schema in (wrong, right)]
    RULES["chat"] += [
        (
            "tool_schema_invalid",
            *(chat_body(tools=[{"type": "function", "function": tool}]) for tool in tools),
            words,
        ),
        (
            "response_schema_invalid",
            *(
                chat_body(response_format={"type": "json_schema", "json_schema": form})
                for form in forms
            ),
            words,
        ),
    ]
    RULES["responses"] += [
        (
            "tool_schema_invalid",
            *(items(tools=[{"type": "function", **tool}]) for tool in tools),
            words,
        ),
        (
            "response_schema_invalid",
            *(items(text={"format": {"type": "json_schema", **form}}) for form in forms),
            words,
        ),
    ]

# Gemini refuses these in its own form of schema, and takes them as JSON Schema.
for wrong, words in [
    ({"$schema": "a"}, "Unknown name \"$schema\" at '"),
    ({**OBJECT, "additionalProperties": False}, "Cannot find field."),
    (nested({"type": ["string", "null"]}), ".properties[a].any_of[0]': Proto field is not repeating"),
    (closed({"type": "ARRAY"}) | {"additionalProperties": None}, ".properties[a].items: missing field."),
    ({**OBJECT, "required": ["b"]}, ".required[0]: property is not defined"),
    ({"enum": ["a", ""]}, ".enum[1]: cannot be empty"),
]:  # fmt: skip
    RULES["gemini"] += [
        (
            "tool_schema_invalid",
            declaring({"name": "f", "parameters": wrong}),
            declaring({"name": "f", "parametersJsonSchema": wrong}),
            words,
        ),
        (
            "response_schema_invalid",
            configured(responseSchema=wrong),
            configured(responseJsonSchema=wrong),
            words,
        ),
    ]
