"""Fitting an answer to its request: each call's kind, and findings where the two do not fit."""

from collections.abc import Iterator
from dataclasses import replace

from llmstub.core.answer import Answer
from llmstub.core.conversation import Conversation, Demands, Tool, ToolCall, as_kind, full_name
from llmstub.core.text import count, quote, shorten
from llmstub.engine import jsonschemas
from llmstub.script.schema import Step

_LONGEST_MEAN_TOKEN = 6

Misfit = tuple[str, str]
"""The code of a problem or warning, and its message."""


def as_offered(answer: Answer, conversation: Conversation) -> Answer:
    """The answer with each call of the kind, and in the namespace, that the request offers."""
    calls = [_call_as_offered(call, conversation) for call in answer.calls]
    return answer if calls == answer.calls else replace(answer, calls=calls)


def _call_as_offered(call: ToolCall, conversation: Conversation) -> ToolCall:
    tools = conversation.tools_named(call.name)
    if not tools or tools[0].kind in ("predefined", "hosted"):
        return call
    tool = tools[0]
    if tool.kind == "function" and not tool.namespace:
        return call
    arguments = as_kind(call, tool.kind)
    return ToolCall(call.id, tool.name, arguments, kind=tool.kind, namespace=tool.namespace)


def misfits(step: Step, answer: Answer, conversation: Conversation) -> Iterator[Misfit]:
    """``answer`` is as the script has it, before ``as_offered``."""
    written_args = [call.args for call in step.tools] if step.tools else [step.args]
    for call, args in zip(answer.calls, written_args, strict=False):
        tools = conversation.tools_named(call.name)
        yield from _wrong_tool(call.name, tools, conversation)
        # Arguments that are given as a string are sent as written, and often broken on purpose.
        if tools and not isinstance(args, str):
            yield from _wrong_arguments(call, tools[0])
    is_answer = not (step.status or step.error or step.fault or answer.is_refusal)
    if not is_answer:
        return
    reasons = list(_overruns(answer, conversation.demands))
    if answer.finish_reason in ("stop", "tool_calls"):
        reasons += _impossible(answer, conversation)
    for reason in reasons:
        yield "answer_impossible", f"No provider would give this answer: {reason}"


def fewest_tokens(text: str) -> int:
    """This errs low, so that an answer which is called too long really is."""
    words = text.split()
    return max(len(words), sum(map(len, words)) // _LONGEST_MEAN_TOKEN)


def _overruns(answer: Answer, demands: Demands) -> Iterator[str]:
    text = answer.text or ""
    for sequence in demands.stop_sequences:
        if sequence in text:
            yield f"it would end before {quote(sequence)}, a stop sequence of the request."
    if answer.finish_reason == "stop_sequence" and not demands.stop_sequences:
        yield "it ends at a stop sequence, and the request has none."
    limit = demands.max_tokens
    if limit is None or answer.finish_reason == "length":
        return
    written = " ".join([text, *(call.arguments for call in answer.calls)])
    if len(written) > limit and fewest_tokens(written) > limit:
        yield (
            f"it is longer than the request's limit of {count(limit, 'token')}. "
            "Shorten it, or give it finish_reason: length."
        )


def _wrong_tool(name: str, tools: list[Tool], conversation: Conversation) -> Iterator[Misfit]:
    if not tools:
        offered = shorten(", ".join(tool.name for tool in conversation.tools)) or "no tools"
        yield "tool_not_offered", f"The step calls the tool {name!r}; the request offers {offered}."
    elif tools[0].kind == "hosted":
        yield (
            "step_not_applicable",
            f"Only the provider can run the tool {name!r}, so the agent will not know this call. "
            "Script the reply that would follow it instead.",
        )
    elif tools[0].namespace and len({tool.namespace for tool in tools}) > 1:
        names = [full_name(tool.namespace, tool.name) for tool in tools]
        yield (
            "step_not_applicable",
            f"Several namespaces offer {name!r}, and the first was called. "
            f"Name it as {shorten(' or '.join(names))}.",
        )


def _wrong_arguments(call: ToolCall, tool: Tool) -> Iterator[Misfit]:
    arguments = as_kind(call, tool.kind)
    if tool.kind == "custom" and arguments == call.arguments:
        yield (
            "arguments_invalid",
            f"The tool {call.name!r} takes text, and was sent JSON. Give args as a string.",
        )
    elif tool.parameters and (violation := jsonschemas.violation(tool.parameters, arguments)):
        yield (
            "arguments_invalid",
            f"The arguments of {call.name!r} break its schema, so it may never run: {violation}. "
            "Mend args, or add auto: true to fill in what is missing. "
            "To break them on purpose, give args as a string.",
        )


def may_run_hosted_tool(conversation: Conversation) -> bool:
    """Whether the provider can meet the demand for a call by itself, and then answer in text."""
    if not any(tool.kind == "hosted" for tool in conversation.tools):
        return False
    # A tool_choice may name one of the provider's tools otherwise than the list of tools does.
    run_by_client = {tool.name for tool in conversation.tools if tool.kind != "hosted"}
    allowed = conversation.demands.allowed_tools
    return not allowed or not run_by_client.issuperset(allowed)


def _impossible(answer: Answer, conversation: Conversation) -> Iterator[str]:
    demands = conversation.demands
    allowed = shorten(" or ".join(demands.allowed_tools))
    if answer.calls and demands.tool_choice == "none":
        yield "the request's tool_choice forbids tool calls. Use reply."
    if len(answer.calls) > 1 and not demands.allows_parallel_calls:
        calls = count(len(answer.calls), "call")
        yield f"the request forbids parallel tool calls, and it has {calls}. Split the step."
    for call in answer.calls if allowed else ():
        names = {call.name, *(tool.name for tool in conversation.tools_named(call.name))}
        if names.isdisjoint(demands.allowed_tools):
            yield f"the request's tool_choice does not allow {call.name!r}. Call {allowed}."
    if answer.calls or not answer.text:
        return
    if demands.tool_choice == "required" and not may_run_hosted_tool(conversation):
        wanted = allowed or "a tool"
        yield f"the request's tool_choice demands a call. Call {wanted}, or use auto."
    elif demands.schema is not None:
        violation = jsonschemas.violation(demands.schema, answer.text)
        if violation:
            yield f"it breaks the schema that was asked for: {violation}. Use json or auto."
