"""What a request to a backend asks for, where its body says that and its path does not. No I/O.

Whatever is in doubt is an effect: a script can make a read of it, but would never miss one.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from llmstub.core.credentials import redact_assignments

# Those of RFC 6749. Any other grant is a URI.
_GRANT = re.compile(r"authorization_code|client_credentials|password|refresh_token|(urn|https?):.+")
# Other JSON-RPC APIs have methods under the same prefixes, so these are spelled out.
_MCP_READ = re.compile(
    r"initialize|ping|server/discover|tools/list|prompts/(list|get)|tasks/(get|list|result)"
    r"|resources/(list|read|templates/list|(un)?subscribe)|subscriptions/listen"
    r"|completion/complete|logging/setLevel"
    r"|notifications/(initialized|cancelled|progress|roots/list_changed)"
)
# A comment, a block string, a string, a name, or any other sign. Commas are white space.
_GRAPHQL_TOKEN = re.compile(
    r'#[^\r\n]*|"""(?:\\"""|(?!""").)*+(?:""")?|"(?:[^"\\]|\\.)*+"?|\w+|[^\s,\ufeff]', re.DOTALL
)
_GRAPHQL_KINDS = ("query", "mutation", "subscription", "fragment")
_GRAPHQL_FIELDS = {"query", "operationName", "variables", "extensions", "id"}


class Operation(NamedTuple):
    protocol: Literal["http", "graphql", "mcp"]
    body: Any
    """What there is to compare."""
    name: str = ""
    """With none, it is named by its path."""
    is_read: bool = False
    message: dict[str, Any] = {}
    """The whole of an MCP message."""


class _Definition(NamedTuple):
    kind: str
    name: str
    first_field: str


def operations_in(body: Any, is_mcp: bool) -> list[Operation]:
    """There are several in a batch. ``is_mcp`` says that the headers name that protocol."""
    items = body if isinstance(body, list) else [body]
    found = []
    for item in items:
        operation = isinstance(item, dict) and (_json_rpc(item, is_mcp) or _graphql(item))
        if not operation:
            break
        found.append(operation)
    if found and len(found) == len(items):
        return found
    return [Operation("http", body, is_read=is_grant(body))]


def is_grant(fields: Any) -> bool:
    return bool(_GRANT.fullmatch(str(dig(fields, "grant_type"))))


def dig(value: Any, *names: str) -> Any:
    """What is under those names, or None if the value has another shape."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _json_rpc(message: dict[str, Any], is_mcp: bool) -> Operation | None:
    if message.get("jsonrpc") not in ("1.0", "2.0"):
        return None
    method, tool = message.get("method"), dig(message, "params", "name")
    if method == "tools/call" and isinstance(tool, str):
        return Operation("mcp", dig(message, "params", "arguments") or {}, tool, False, message)
    is_response = method is None and ("result" in message or "error" in message)
    if is_mcp or is_response or _MCP_READ.fullmatch(str(method)):
        return Operation("mcp", None, "", True, message)
    return Operation("http", {name: value for name, value in message.items() if name != "id"})


def _graphql(request: dict[str, Any]) -> Operation | None:
    document, wanted = request.get("query"), request.get("operationName")
    if not isinstance(document, str):
        # Only the server knows what a persisted operation does.
        known_as = dig(request, "extensions", "persistedQuery", "sha256Hash")
        if known_as or (request.get("documentId") and (wanted or "variables" in request)):
            return Operation("graphql", request, str(wanted or known_as or request["documentId"]))
        return None
    operations = [each for each in _definitions(document) if each.kind != "fragment"]
    chosen = [each for each in operations if not wanted or each.name == wanted]
    if len(chosen) != 1:
        return None
    kind, name, first_field = chosen[0]
    # A job that is saved with a query of its own is more than that query.
    if kind != "mutation" and request.keys() - _GRAPHQL_FIELDS:
        return None
    body = request | {"query": redact_assignments(document)}
    return Operation("graphql", body, name or first_field, kind != "mutation")


def _definitions(document: str) -> list[_Definition]:
    """There are none unless the whole text has the outline of a GraphQL document."""
    definitions = []
    for head, selection in _outline(document):
        kind, name = [*(head or ["query"]), ""][:2]
        field = selection[2:3] if selection[1:2] == [":"] else selection[:1]  # It has an alias.
        if kind not in _GRAPHQL_KINDS or not field or not re.fullmatch(r"\w+|\.", field[0]):
            return []
        definitions.append(_Definition(kind, name.strip("@"), field[0].strip(".")))
    return definitions


def _outline(document: str) -> Iterator[tuple[list[str], list[str]]]:
    """The tokens before each outermost pair of braces and within it, but for any in parentheses."""
    head: list[str] = []
    selection: list[str] = []
    braces = parentheses = 0
    for token in _GRAPHQL_TOKEN.findall(document):
        if token in ("(", ")"):
            parentheses += 1 if token == "(" else -1
        elif parentheses or token.startswith("#"):
            continue
        elif token in ("{", "}"):
            braces += 1 if token == "{" else -1
            if not braces:
                yield head, selection
                head, selection = [], []
        else:
            (selection if braces else head).append(token)
    if head or braces or parentheses:
        yield head, []
