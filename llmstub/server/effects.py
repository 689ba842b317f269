"""Telling an effect from a read, and answering either from the script. No I/O."""

import re
from collections.abc import Container
from typing import NamedTuple
from urllib.parse import parse_qsl

from llmstub.core.credentials import REDACTED, is_credential, redact_keys, redact_path, redact_query
from llmstub.engine.plan import Plan, body_plan, header_value
from llmstub.engine.request import HttpRequest
from llmstub.log.effects import Arrival, Effect
from llmstub.script.model import READ_METHODS, Script
from llmstub.server.operations import Operation, dig, is_grant, operations_in
from llmstub.server.payload import Payload, digest, read_payload


class BackendRequest(NamedTuple):
    """A request to the effects URL or a relay. Only its headers hold credentials."""

    method: str
    path: str
    query: str
    headers: dict[str, str]
    payload: Payload
    operations: list[Operation]

    @classmethod
    def of(cls, http: HttpRequest) -> "BackendRequest":
        headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in http.headers}
        payload = read_payload(http.body or b"", headers)
        is_mcp = "mcp-session-id" in headers or "mcp-protocol-version" in headers
        ends_session = is_mcp and http.method == "DELETE"
        if http.method in READ_METHODS or ends_session or is_grant(dict(parse_qsl(http.query))):
            operations = [Operation("http", None, is_read=True)]
        else:
            operations = operations_in(payload.value, is_mcp)
        path = redact_path(http.path).strip("/")
        return cls(http.method, path, redact_query(http.query), headers, payload, operations)

    def name_of(self, operation: Operation) -> str:
        return operation.name or self.path


def writes_in(
    script: Script, request: BackendRequest, read_only_tools: Container[str] = ()
) -> list[Operation]:
    return [
        each
        for each in request.operations
        if not each.is_read
        and not (each.protocol == "mcp" and each.name in read_only_tools)
        and not script.effect_rule(request.method, request.name_of(each)).read
    ]


def arrival_of(
    script: Script, request: BackendRequest, read_only_tools: Container[str] = ()
) -> Arrival | None:
    """It is None for a read. The writes of a batch are one effect, with all their names."""
    writes = writes_in(script, request, read_only_tools)
    if not writes:
        return None
    method, names = request.method, [request.name_of(each) for each in writes]
    name = "+".join(dict.fromkeys(names))
    rule = script.effect_rule(method, name)
    body = writes[0].body if len(writes) == 1 else [each.body for each in writes]
    payload = request.payload if body == request.payload.value else Payload.of(body)
    return Arrival(
        Effect(name, _key(rule.key, request.headers, body), payload.text),
        method,
        request.query,
        tuple(rule.ignore),
        rule.repeatable,
        tuple(entry for each in names for entry in script.effects_counted_for(method, each)),
    )


def _key(named: str | None, headers: dict[str, str], body: object) -> str | None:
    if named and (key := headers.get(named.lower())):
        is_secret = is_credential(named) and not re.search("(?i)idempoten|dedup|request", named)
        return digest(key) if is_secret or redact_keys(key) != key else key
    for field in (dig(body, named), dig(body, "variables", named)) if named else ():
        if field not in (None, "", REDACTED):
            return str(field)
    keys = (value for name, value in headers.items() if name.endswith("idempotency-key"))
    return next(filter(None, keys), None)


def scripted_answer(script: Script, request: BackendRequest) -> Plan:
    """The entry for the operation answers, or else the one for the path."""
    rule = script.effect_rule(request.method, request.name_of(request.operations[0]))
    if not rule.written.keys() & {"body", "status"} and request.operations[0].name:
        rule = script.effect_rule(request.method, request.path)
    headers = {name.lower(): header_value(value) for name, value in rule.headers.items()}
    usual = f'{{"ok": {str(is_accepted(rule.status)).lower()}}}'
    return body_plan(rule.status, usual if rule.body is None else rule.body, headers)


def is_accepted(status: int) -> bool:
    """After a 5xx it may have happened. A 307 or 308 only says where to send it."""
    return not (400 <= status < 500 or status in (307, 308))
