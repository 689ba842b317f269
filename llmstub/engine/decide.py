"""What a call gets and what the log says about it. Nothing is spent here."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from llmstub.core import fastjson
from llmstub.core.answer import Failure, Usage
from llmstub.core.conversation import Conversation, Refusal
from llmstub.core.cursor import Cursor
from llmstub.core.kinds import Finding
from llmstub.core.text import shorten
from llmstub.engine import select
from llmstub.engine.plan import Plan, failure_plan, plain_plan
from llmstub.engine.render import render
from llmstub.engine.request import ParsedRequest, Rejection, no_route
from llmstub.engine.select import Selection
from llmstub.script.model import Script
from llmstub.script.resolved import ResolvedStep


class Findings:
    """The problems and warnings of one call. Those that the script allows are set apart."""

    def __init__(self, allow: Collection[str] = ()) -> None:
        self._allow = allow
        self.problems: list[Finding] = []
        self.warnings: list[Finding] = []
        self.waived: list[Finding] = []

    def add_problem(self, code: str, message: str) -> None:
        self._add(self.problems, code, message)

    def add_warning(self, code: str, message: str) -> None:
        self._add(self.warnings, code, message)

    def _add(self, findings: list[Finding], code: str, message: str) -> None:
        if code in self._allow:
            findings = self.waived
        finding: Finding = {"code": code, "message": shorten(message, 4000)}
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


def decide(script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
    findings = Findings(script.allow)
    if request.rejection:
        return _reject(request, request.rejection, findings)
    if not request.is_logged:
        return _look_up(request, findings)
    route, conversation = request.route, request.conversation
    assert route and conversation
    if route.respond:
        return Decision(plain_plan(200, fastjson.dumps(route.respond(conversation))), findings)
    if refusal := _enforce(request.dialect.rules.refusals(conversation), script, findings):
        failure = Failure(None, 400, refusal.message, refusal.param, refusal.provider_code)
        return refuse(request, failure, findings)
    if script.context_window:
        tokens = conversation.estimate_tokens()
        if tokens > script.context_window:
            failure = Failure("context_length", tokens=tokens, window=script.context_window)
            return refuse(request, failure, findings)
    selection = select.select(script, cursor, request, conversation)
    if selection is None:
        return _fail_test(request, [select.script_spent(script)], findings)
    return play(script, selection, request, findings)


def play(
    script: Script, selection: Selection, request: ParsedRequest, findings: Findings
) -> Decision:
    """Answer a call with the step that was selected for it, if it meets the step's demands."""
    conversation = request.conversation
    assert conversation
    captured = select.capture(selection.step, conversation)
    problems = select.unmet_demands(selection, request, captured)
    if any(problem["code"] not in script.allow for problem in problems):
        return _fail_test(request, problems, findings)
    for problem in problems:
        findings.add_problem(**problem)
    resolved = script.resolve(selection.step, conversation.offers("finish"), captured)
    stamp = select.stamp_for(script.seed, selection, resolved, conversation)
    rendered = render(resolved, stamp, request.dialect, conversation, request.http.can_cut)
    for sentence in rendered.unapplied:
        findings.add_warning("step_not_applicable", f"For this call, {sentence}.")
    _check_tools(resolved, conversation, findings)
    return Decision(rendered.plan, findings, selection, resolved, rendered.usage)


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


def _look_up(request: ParsedRequest, findings: Findings) -> Decision:
    """Answer a GET, such as for the list of models."""
    found = None
    if request.route is None and request.http.method != "OPTIONS":
        found = request.dialect.get(request.path)
    if found is None:
        return _reject(request, no_route(request.http), findings)
    return Decision(plain_plan(200, fastjson.dumps(found)), findings)


def _fail_test(request: ParsedRequest, problems: list[Finding], findings: Findings) -> Decision:
    for problem in problems:
        findings.add_problem(**problem)
    message = " ".join(problem["message"] for problem in problems)
    failure = Failure(message=f"llmstub: {message}", code=problems[0]["code"])
    return refuse(request, failure, findings)


def _enforce(refusals: Iterable[Refusal], script: Script, findings: Findings) -> Refusal | None:
    """Record the first refusal of each code, and return the one to answer with, if any."""
    enforced = None
    seen = set()
    for refusal in refusals:
        if refusal.code in seen:
            continue
        seen.add(refusal.code)
        if refusal.always or (script.strict and refusal.code not in script.allow):
            findings.add_problem(refusal.code, refusal.message)
            enforced = enforced or refusal
        else:
            findings.add_warning(refusal.code, refusal.message)
    return enforced


def _check_tools(resolved: ResolvedStep, conversation: Conversation, findings: Findings) -> None:
    for call in resolved.answer.calls:
        if not conversation.offers(call.name):
            offered = shorten(", ".join(tool.name for tool in conversation.tools)) or "no tools"
            message = f"The step calls the tool {call.name!r}; the request offers {offered}."
            findings.add_warning("tool_not_offered", message)
