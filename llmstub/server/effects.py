"""Telling an effect from a read, and answering either from the script. No I/O."""

from urllib.parse import parse_qsl

from llmstub.core import jsontext, limits
from llmstub.core.credentials import redact_keys, redact_query
from llmstub.engine.plan import Plan, body_plan, header_value
from llmstub.engine.request import HttpRequest
from llmstub.log.effects import Arrival, Effect
from llmstub.script.model import READ_METHODS, Script


def arrival_of(script: Script, http: HttpRequest) -> Arrival | None:
    """It is None for a read. The request's path is taken for the effect's name."""
    name = redact_keys(http.path.strip("/"))
    rule = script.effect_rule(http.method, name)
    if http.method in READ_METHODS or rule.read:
        return None
    headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in http.headers}
    text = (http.body or b"")[: limits.EFFECT_BYTES].decode(errors="replace")
    is_form = headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    if is_form and "=" in text and jsontext.loads_or(text) is None:
        text = jsontext.dumps(dict(parse_qsl(text, keep_blank_values=True)))
    effect = Effect(name, _key(rule.key, headers, jsontext.loads_or(text)), text)
    return Arrival(
        effect,
        http.method,
        redact_query(http.query),
        tuple(rule.ignore),
        rule.repeatable,
        script.effects_counted_for(http.method, name),
    )


def _key(named: str | None, headers: dict[str, str], body: object) -> str | None:
    if named and headers.get(named.lower()):
        return headers[named.lower()]
    if isinstance(body, dict) and body.get(named) not in (None, ""):
        return str(body[named])
    keys = (value for name, value in headers.items() if name.endswith("idempotency-key"))
    return next(filter(None, keys), None)


def scripted_answer(script: Script, http: HttpRequest) -> Plan:
    rule = script.effect_rule(http.method, http.path.strip("/"))
    headers = {name.lower(): header_value(value) for name, value in rule.headers.items()}
    usual = f'{{"ok": {str(is_accepted(rule.status)).lower()}}}'
    return body_plan(rule.status, usual if rule.body is None else rule.body, headers)


def is_accepted(status: int) -> bool:
    """After a 5xx it may have happened. A 307 or 308 only says where to send it."""
    return not (400 <= status < 500 or status in (307, 308))
