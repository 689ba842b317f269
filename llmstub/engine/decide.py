"""What a call gets and what the log says about it. Nothing is spent here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from llmstub.core import fastjson
from llmstub.core.answer import Failure, Usage
from llmstub.core.conversation import Conversation, Refusal
from llmstub.core.cursor import Cursor
from llmstub.core.kinds import Finding
from llmstub.core.search import SlowRegex
from llmstub.core.text import shorten
from llmstub.engine import fit, select
from llmstub.engine.auto import AutoFailed, with_auto_decided
from llmstub.engine.plan import Plan, failure_plan, json_plan, plain_plan
from llmstub.engine.render import render, render_around
from llmstub.engine.request import Lookup, ModelCall, ParsedRequest, Rejected, Rejection, no_route
from llmstub.engine.select import Selection, Selector
from llmstub.engine.stamps import Bookmark, make_stamp
from llmstub.script.model import (
    ResolvedStep,
    Script,
    as_played,
    logged_step,
    resolve,
    with_captures,
)
from llmstub.script.schema import RULE_KEYS, Step

_DELIVERY_KEYS = (
    "status",
    "body",
    "error",
    "fault",
    "hang",
    "hold",
    "after",
    "headers",
    "retry_after",
)
# A model can make these mistakes, so the call is answered. But the test then misses its tool.
_TOOL_NEVER_RUNS = ("tool_not_offered", "arguments_invalid")


class Findings:
    """The problems and warnings of one call. Those that the script allows are set apart."""

    def __init__(self, allow: Collection[str] = ()) -> None:
        self._allow = allow
        self.problems: list[Finding] = []
        self.warnings: list[Finding] = []
        self.waived: list[Finding] = []

    def add_problem(self, code: str, message: str) -> None:
        self._add(self.problems, {"code": code, "message": message})

    def add_warning(self, code: str, message: str) -> None:
        self._add(self.warnings, {"code": code, "message": message})

    def add_disputed(self, code: str, message: str) -> None:
        self._add(self.warnings, {"code": code, "message": message, "disputed": True})

    def add_unapplied(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            self.add_warning("step_not_applicable", f"For this call, {sentence}.")

    def _add(self, findings: list[Finding], finding: Finding) -> None:
        if finding["code"] in self._allow:
            findings = self.waived
        finding["message"] = shorten(finding["message"], 4000)
        if finding not in findings:
            findings.append(finding)


@dataclass(slots=True)
class Decision:
    plan: Plan
    findings: Findings
    selection: Selection | None = None
    """None if the call plays no step, which leaves the cursor where it was."""
    resolved: ResolvedStep | None = None
    usage: Usage | None = None
    stamp: str = ""
    cursor: Cursor | None = None
    """The new cursor of a call that plays nothing, but that a rule has counted."""
    reason: str = ""
    """Why it gets an error that neither a step nor a problem accounts for."""
    placed: dict[str, Any] | None = None
    """What a crash test adds to the call's line."""

    @property
    def new_cursor(self) -> Cursor | None:
        """None if the stub stays where it was."""
        return self.selection.cursor if self.selection else self.cursor


def decide(
    script: Script, cursor: Cursor, request: ParsedRequest, selector: Selector | None = None
) -> Decision:
    try:
        return _decide(script, cursor, request, selector or Selector())
    except SlowRegex as error:
        message = f"{error.message} {error.hint}"
        return fail_test(request, [{"code": "regex_too_slow", "message": message}], Findings())


def _decide(script: Script, cursor: Cursor, request: ParsedRequest, selector: Selector) -> Decision:
    findings = Findings(script.allow)
    if isinstance(request, Rejected):
        return _reject(request, request.rejection, findings)
    if isinstance(request, Lookup):
        return _look_up(request, findings)
    route, conversation = request.route, request.conversation
    if route.respond:
        plan = json_plan(fastjson.dump_in_pieces(route.respond(conversation)))
        return _unless_ruled(script, cursor, request, Decision(plan, findings))
    if refusal := conversation.setback or _enforce(request.refusals(), script, findings):
        failure = Failure(
            None, refusal.status, refusal.message, refusal.param, refusal.provider_code
        )
        return refuse(request, failure, findings)
    if conversation.errand:
        bookmark = selector.bookmark_in_place(script, cursor, request)
        errand = _run_errand(script, request, bookmark, findings)
        return _unless_ruled(script, cursor, request, errand)
    if script.context_window:
        tokens = conversation.estimate_tokens()
        if tokens > script.context_window:
            failure = Failure("context_length", tokens=tokens, window=script.context_window)
            reason = f"about {tokens} tokens are over the context_window of {script.context_window}"
            return replace(refuse(request, failure, findings), reason=reason)
    selection = selector.select(script, cursor, request)
    if not isinstance(selection, Selection):
        return fail_test(request, [selection], findings)
    return _play(script, selection, request, findings)


def _unless_ruled(script: Script, cursor: Cursor, request: ModelCall, own: Decision) -> Decision:
    """``own`` answers a call that spends no step. Only a rule that names its route has a say."""
    route, conversation = request.route, request.conversation
    findings = own.findings
    start = request.path.rstrip("/").removesuffix(route.ending)
    generating = start + request.dialect.routes()[0].ending
    rule, counted = select.try_rules(script, cursor, request, beside=generating)
    if rule is None:
        # The cursor is kept all the same, or a rule with a chance would get one roll for ever.
        return replace(own, cursor=counted)
    selection = Selection(script.all_rules[rule], counted, rule=rule)
    problems = select.unmet_demands(selection, request, {})
    if any(problem["code"] not in script.allow for problem in problems):
        return fail_test(request, problems, findings)
    written = selection.step.written
    keys = (*_DELIVERY_KEYS, "reply") if route.respond_to_rule else _DELIVERY_KEYS
    step = as_played({key: value for key, value in written.items() if key in keys})
    if route.respond_to_rule and step.reply:
        ruled = route.respond_to_rule(conversation, step.reply)
        own.plan = json_plan(fastjson.dump_in_pieces(ruled))
    stamp = make_stamp((script.seed, rule), None, [])
    if not (step.status or step.error):
        own.plan.render_rest()
    body = b"".join(part for part in own.plan.parts if isinstance(part, bytes))
    rendered = render_around(step, body, stamp, request)
    ignored = [key for key in written if key not in (*keys, *RULE_KEYS, "expect")]
    findings.add_unapplied([*rendered.unapplied, *(f"{key} has no meaning" for key in ignored)])
    return Decision(rendered.plan, findings, selection, resolve(step))


def _run_errand(
    script: Script, request: ModelCall, bookmark: Bookmark | None, findings: Findings
) -> Decision:
    """Answer a call that asks for no generation, such as a compaction. The dialect fills it in."""
    conversation = request.conversation
    empty = logged_step(None)
    inputs = script.seed, conversation.errand, conversation.turn
    stamp = make_stamp(inputs, bookmark, conversation.ids)
    rendered = render(empty.step, empty.answer, stamp, request)
    findings.add_unapplied(rendered.unapplied)
    return Decision(rendered.plan, findings, stamp=stamp)


def _play(script: Script, selection: Selection, request: ModelCall, findings: Findings) -> Decision:
    """Answer a call with the step that was selected for it, if it meets the step's demands."""
    conversation = request.conversation
    captured = select.capture(selection.step, conversation)
    problems = select.unmet_demands(selection, request, captured)
    if any(problem["code"] not in script.allow for problem in problems):
        return fail_test(request, problems, findings)
    for problem in problems:
        findings.add_problem(problem["code"], problem["message"])
    try:
        resolved = _resolve(script, selection.step, captured, conversation)
    except AutoFailed as error:
        message = f"{selection.label} is auto, but {error}. Give that call's answer in the script."
        return fail_test(request, [{"code": "auto_failed", "message": message}], findings)
    answer = fit.as_offered(resolved.answer_to(conversation), conversation)
    if script.context_window:
        tokens = conversation.estimate_tokens() + resolved.estimate_tokens()
        answer = replace(answer, history_tokens=tokens)
    stamp = select.stamp_for(script.seed, selection, resolved, conversation)
    rendered = render(resolved.step, answer, stamp, request)
    findings.add_unapplied(rendered.unapplied)
    may_steal = "step_stolen" in script.allow and not conversation.tools
    for code, message in fit.misfits(resolved.step, resolved.answer, conversation):
        if code in _TOOL_NEVER_RUNS and not may_steal:
            findings.add_problem(code, message)
        else:
            findings.add_warning(code, message)
    return Decision(rendered.plan, findings, selection, resolved, rendered.usage, stamp)


def _resolve(
    script: Script, step: Step, captured: dict[str, str], conversation: Conversation
) -> ResolvedStep:
    resolved = script.resolve(step, step.finish is not None and conversation.offers("finish"))
    if not captured and not step.auto:
        return resolved
    played = with_captures(resolved.step, captured)
    if step.auto:
        played = with_auto_decided(played, conversation)
    return resolve(played, script.usage, script.quirks)


def refuse(request: ParsedRequest, failure: Failure, findings: Findings) -> Decision:
    """Answer with an error that no step asked for, and that no SDK should retry."""
    return Decision(failure_plan(request.dialect, failure, {"x-should-retry": "false"}), findings)


def _reject(request: ParsedRequest, rejection: Rejection, findings: Findings) -> Decision:
    if rejection.code == "request_incomplete":
        # An agent that is killed while it sends has done nothing wrong.
        findings.add_warning(rejection.code, rejection.message)
    else:
        findings.add_problem(rejection.code, rejection.message)
    failure = Failure(None, rejection.status, rejection.message, rejection.param)
    return refuse(request, failure, findings)


def _look_up(request: Lookup, findings: Findings) -> Decision:
    """Answer a GET, such as for the list of models."""
    found = None
    if request.route is None and request.http.method != "OPTIONS":
        found = request.dialect.get(request.path)
    if found is None:
        return _reject(request, no_route(request.http), findings)
    if isinstance(found, str):
        return Decision(plain_plan(200, found.encode(), content_type="text/plain"), findings)
    return Decision(plain_plan(200, fastjson.dumps(found)), findings)


def fail_test(request: ParsedRequest, problems: list[Finding], findings: Findings) -> Decision:
    for problem in problems:
        findings.add_problem(problem["code"], problem["message"])
    message = " ".join(problem["message"] for problem in problems)
    failure = Failure(message=f"llmstub: {message}", code=problems[0]["code"])
    return refuse(request, failure, findings)


def _enforce(refusals: Iterable[Refusal], script: Script, findings: Findings) -> Refusal | None:
    """Record the first refusal of each code, and return the one to answer with, if any."""
    enforced = None
    seen = set()
    for refusal in refusals:
        if (refusal.code, refusal.is_disputed) in seen:
            continue
        seen.add((refusal.code, refusal.is_disputed))
        if refusal.is_disputed:
            findings.add_disputed(refusal.code, refusal.message)
        elif refusal.always or (script.strict and refusal.code not in script.allow):
            findings.add_problem(refusal.code, refusal.message)
            enforced = enforced or refusal
        else:
            findings.add_warning(refusal.code, refusal.message)
    return enforced
