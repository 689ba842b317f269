"""``import``: steps from a file that another tool, or llmstub, has saved.

The file is read as data, and then offered to the reader of each kind in ``FORMATS``, at the end.
Each kind has a row in the manual.
"""

import base64
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from llmstub.core import jsontext, limits, unpack
from llmstub.core.answer import Usage
from llmstub.core.conversation import Conversation, ToolCall
from llmstub.core.credentials import secrets_of
from llmstub.core.errors import BadRequest, ScriptError
from llmstub.core.text import count, quote
from llmstub.dialects import DIALECTS, ROUTES, route_for
from llmstub.dialects.base import Dialect, Route, Target
from llmstub.dialects.readback import NO_STOP_REASON, AnswerBuilder, Readback, Reading
from llmstub.dialects.shapes import Json, object_or_empty, objects
from llmstub.log.entry import LogEntry
from llmstub.record.steps import (
    UNREADABLE,
    Recorded,
    UpstreamAnswer,
    fetched_by,
    no_step_for,
    step_of,
)
from llmstub.script import files

# Reading the file as data, before its kind is known.


LIMIT = limits.BODY_MB * limits.MB


class Source(NamedTuple):
    path: str
    data: Any
    """The file as one value, or None for JSON Lines."""
    lines: list[Json]
    """The objects of JSON Lines. Those of an array, and a lone object, count as lines too."""
    torn_line: int | None = None
    """The number of a last line that its writer did not finish."""


class Unreadable(ScriptError):
    """A file that is not as any kind which is read."""


def _read_source(path: str) -> Source:
    raw = files.read_bytes(path, LIMIT)
    if len(raw) > LIMIT:
        raise ScriptError(f"{path} is larger than the limit of {limits.BODY_MB} MB.")
    if raw.startswith(unpack.GZIP_MAGIC):
        raw = _unzipped(raw, path)
    try:
        text = files.text_of(raw, path)
        if _is_json_lines(text):
            return _from_lines(text, path)
        data = files.parse_text(text, path, foreign=True).data
    except ScriptError as error:
        # Its hint is for the author of a script.
        raise Unreadable(error.message) from None
    return Source(path, data, [data] if type(data) is dict else objects(data))


def _too_large(path: str) -> ScriptError:
    return ScriptError(f"{path} unpacks to more than the limit of {limits.BODY_MB} MB.")


def _unzipped(raw: bytes, path: str) -> bytes:
    try:
        return unpack.unpack(raw, "gzip", LIMIT)
    except unpack.TooLarge:
        raise _too_large(path) from None
    except unpack.Damaged:
        raise ScriptError(f"{path} is a gzip file that is damaged or cut short.") from None


def _is_json_lines(text: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    return bool(rest) and type(jsontext.loads_or(first)) is dict


def _from_lines(text: str, path: str) -> Source:
    lines = text.rstrip().split("\n")
    found = []
    for number, line in enumerate(lines, 1):
        # Files that were joined keep the byte order mark of each.
        line = line.lstrip("\ufeff")
        if not line.strip():
            continue
        value = jsontext.loads_or(line)
        if type(value) is dict:
            found.append(value)
        elif number == len(lines):
            return Source(path, None, found, torn_line=number)
        else:
            raise ScriptError(f"{path}, line {number}: it is not a JSON object.")
    return Source(path, None, found)


# HTTP calls as a cassette or a HAR file saved them, and the steps that they give.


Headers = list[tuple[str, str]]

_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_REDACTED = re.compile("redacted|filtered", re.IGNORECASE)


class Exchange(NamedTuple):
    method: str
    url: str
    request_headers: Headers
    request_body: bytes | None
    status: int
    headers: Headers
    body: bytes | None
    """None if it was not saved."""


def _read_exchanges(
    path: str, entries: Iterable[tuple[int, Any]], exchange_of: Callable[[Any], Exchange], tool: str
) -> list[Recorded]:
    """``entries`` are the calls as the file has them, each with its number."""
    reader = _ExchangeReader()
    for number, entry in entries:
        try:
            reader.read(exchange_of(entry), number)
        except unpack.TooLarge:
            raise _too_large(path) from None
        except UNREADABLE as error:
            # The words of any other error may quote a header.
            lack = f": it lacks {error}" if isinstance(error, KeyError) else ""
            raise Unreadable(f"{path}, call {number} is not as {tool} has one{lack}.") from None
    return reader.calls


def _as_bytes(body: str | bytes) -> bytes:
    return body if isinstance(body, bytes) else body.encode(errors="surrogatepass")


class _ExchangeReader:
    def __init__(self) -> None:
        # The limit is for all bodies together, as a small file can hold many.
        self._room = LIMIT
        self.calls: list[Recorded] = []
        self._awaited: dict[str, int] = {}
        """By the id of each answer in the background, the index of its call."""

    def read(self, exchange: Exchange, number: int) -> None:
        url = urlsplit(exchange.url)
        target = Target(unquote(url.path), url.query)
        sent = [
            (_as_bytes(key.lower()), _as_bytes(value)) for key, value in exchange.request_headers
        ]
        # A placeholder may stand for the whole URL, or for its end.
        is_hidden = "/" not in exchange.url or _REDACTED.search(url.netloc + target.path)
        secrets = secrets_of(sent, url.path, url.query)
        fetch = fetched_by(exchange.method.upper(), target.path)
        if not fetch or fetch.id not in self._awaited:
            recorded = self._recorded(exchange, target, bool(is_hidden))
            if recorded.awaited:
                self._awaited[recorded.awaited] = len(self.calls)
            self.calls.append(recorded.without(secrets)._replace(call=number))
        elif fetched := self._fetched(exchange, fetch.dialect):
            at = self._awaited[fetch.id]
            self.calls[at] = fetched.without(secrets)._replace(call=self.calls[at].call)

    def _fetched(self, exchange: Exchange, dialect: Dialect) -> Recorded | None:
        headers = {name.lower(): value for name, value in exchange.headers}
        with suppress(unpack.Damaged):
            body = self._unpacked(exchange.body or b"", headers)
            answer = UpstreamAnswer(dialect, Conversation(""), exchange.status, headers)
            answer.add(body)
            return answer.fetched()
        return None

    def _recorded(self, exchange: Exchange, target: Target, is_hidden: bool) -> Recorded:
        method, route = exchange.method.upper(), route_for(target.path)
        if method != "POST" or (route.respond if route else not is_hidden):
            return Recorded(None, no_step_for(method, target.path))
        if exchange.body is None and exchange.status == 200:
            return Recorded(None, ["the whole answer, as the file does not hold its body"])
        headers = {
            name.lower(): value for name, value in exchange.headers if not _REDACTED.search(value)
        }
        try:
            body = self._unpacked(exchange.body or b"", headers)
        except unpack.Damaged:
            return Recorded(None, ["the whole answer, as its packed body is damaged"])
        exchange = exchange._replace(headers=list(headers.items()), body=body)
        return _read_on(route, target, exchange) if route else _read_on_any_route(exchange)

    def _unpacked(self, body: bytes, headers: dict[str, str]) -> bytes:
        """The header is taken out of ``headers`` unless it still holds for what is returned."""
        encoding = headers.get("content-encoding", "").strip().lower()
        if body.startswith(unpack.GZIP_MAGIC):
            encoding = "gzip"
        if _is_text(body):  # Many tools save the body unpacked, and keep the header.
            headers.pop("content-encoding", None)
        elif encoding in unpack.ENCODINGS:
            headers.pop("content-encoding", None)
            body = unpack.unpack(body, encoding, self._room)
            self._room -= len(body)
        return body


def _read_on(route: Route, target: Target, exchange: Exchange) -> Recorded:
    conversation = _conversation(route, target, exchange.request_body)
    if conversation.errand:
        return Recorded(None, no_step_for("POST", target.path))
    answer = UpstreamAnswer(route.dialect, conversation, exchange.status, dict(exchange.headers))
    answer.add(exchange.body or b"")
    return answer.recorded()


class _Fit(NamedTuple):
    """How well a call reads on one route. Of two, the greater is the likelier."""

    is_answer: bool
    """It is a whole answer of that API, or the start of one."""
    has_content: bool
    is_request: bool
    is_whole: bool
    """It gives an answer that ended, or an error with a name."""
    understood: int


def _read_on_any_route(exchange: Exchange) -> Recorded:
    """Without a URL, the API is the one in which the two bodies make the most sense."""
    readings = []
    for route in ROUTES:
        if route.ending != route.dialect.routes()[0].ending:
            continue
        target = Target(route.ending)
        recorded = _read_on(route, target, exchange)
        step = recorded.step or {}
        has_ended = NO_STOP_REASON not in recorded.left_out  # A compaction gives none.
        is_whole = bool(step) and has_ended and not step.keys() & {"fault", "status"}
        is_answer = exchange.status == 200 and (is_whole or bool(step.get("after")))
        asked = _conversation(route, target, exchange.request_body)
        # A request for embeddings is also a valid one in Responses.
        is_request = bool(asked.messages) and "embed" not in asked.model
        has_content = any(map(step.get, ("reply", "reasoning", "refusal", "tool", "tools")))
        fit = _Fit(is_answer, has_content, is_request, is_whole, -len(recorded.left_out))
        readings.append((fit, recorded))
    fit, recorded = max(readings, key=lambda reading: reading[0])
    # A count of tokens has the request of an answer, so there only the answer can tell.
    if fit.is_answer or (exchange.status != 200 and (fit.is_request or fit.is_whole)):
        return recorded
    return Recorded(None, ["the whole call: its URL is hidden, and it holds no known API's answer"])


def _conversation(route: Route, target: Target, body: bytes | None) -> Conversation:
    try:
        return route.read(target, jsontext.loads_or(body or b""))
    except BadRequest:  # Cassettes are often saved with the request's body filtered out.
        return Conversation("")


def _is_text(body: bytes) -> bool:
    return not _CONTROL_BYTE.search(body) and body.decode(errors="replace").encode() == body


# The cassettes of VCR.py, of Ruby's VCR and of go-vcr, which differ in a few names.


def _read_vcr(key: str, tool: str, source: Source) -> list[Recorded] | None:
    if type(source.data) is not dict or type(source.data.get(key)) is not list:
        return None
    return _read_exchanges(source.path, enumerate(source.data[key]), _vcr_exchange, tool)


def _read_go_vcr(source: Source) -> list[Recorded] | None:
    interactions = objects(object_or_empty(source.data).get("interactions"))
    if not any("url" in object_or_empty(each.get("request")) for each in interactions):
        return None
    return _read_vcr("interactions", "go-vcr", source)


def _read_langchain(source: Source) -> list[Recorded] | None:
    """LangChain's tests save VCR.py's requests and responses as two lists."""
    requests, responses = (object_or_empty(source.data).get(k) for k in ("requests", "responses"))
    if type(requests) is not list or type(responses) is not list:
        return None
    pairs = [{"request": sent, "response": got} for sent, got in zip_longest(requests, responses)]
    return _read_exchanges(source.path, enumerate(pairs), _vcr_exchange, "LangChain")


def _vcr_exchange(interaction: Json) -> Exchange:
    request, response = interaction["request"], interaction["response"]
    # go-vcr has the first, and older cassettes of httpx calls have the second.
    status = response.get("code", response.get("status_code"))
    return Exchange(
        method=request["method"],
        url=request["url"] if "url" in request else request["uri"],
        request_headers=_vcr_headers(request),
        request_body=_vcr_body(request),
        status=int(response["status"]["code"] if status is None else status),
        headers=_vcr_headers(response),
        body=_vcr_body(response),
    )


def _vcr_headers(message: Json) -> Headers:
    return [
        (name, _header_text(value))
        for name, values in (message.get("headers") or {}).items()
        for value in (values if type(values) is list else [values])
    ]


def _header_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else jsontext.dumps(value)


def _vcr_body(message: Json) -> bytes | None:
    if "parsed_body" in message:
        return jsontext.dumps(message["parsed_body"]).encode()
    body = message.get("body", message.get("content"))
    if type(body) is dict and "base64_string" in body:
        return base64.b64decode(body["base64_string"])
    if type(body) is dict:
        body = body.get("string")
    return _as_bytes(body) if isinstance(body, str | bytes) else None


# HTTP archives, as browsers, proxies and Polly.JS write them.


def _read_har(source: Source) -> list[Recorded] | None:
    entries = object_or_empty(object_or_empty(source.data).get("log")).get("entries")
    if type(entries) is not list:
        return None
    return _read_exchanges(source.path, _in_order(entries), _har_exchange, "HAR")


def _in_order(entries: list[Any]) -> list[tuple[int, Any]]:
    """The format allows any order, and Polly.JS sorts the entries by a digest."""
    numbered = list(enumerate(entries))
    with suppress(KeyError, TypeError, ValueError):
        return sorted(numbered, key=lambda pair: datetime.fromisoformat(pair[1]["startedDateTime"]))
    return numbered


def _har_exchange(entry: Json) -> Exchange:
    request, response = entry["request"], entry["response"]
    content = response.get("content") or {}
    content_type = ("content-type", content.get("mimeType") or "")
    return Exchange(
        method=request["method"],
        url=request["url"],
        request_headers=_har_headers(request),
        request_body=_har_body(request.get("postData") or {}),
        status=int(response["status"]),
        headers=[content_type, *_har_headers(response)],
        body=_har_body(content),
    )


def _har_headers(message: Json) -> Headers:
    return [(header["name"], str(header["value"])) for header in message.get("headers") or ()]


def _har_body(content: Json) -> bytes | None:
    text = content.get("text")
    if not text:  # Browsers leave out the body of a stream, and of any call once they forget it.
        return b"" if text == "" and not content.get("size") else None
    # Polly.JS saves a binary body as a JSON array of its chunks, in hex before its version 6.
    if content.get("_isBinary"):
        return b"".join(map(bytes.fromhex, _polly_chunks(text)))
    if content.get("encoding") == "base64":
        return b"".join(map(base64.b64decode, _polly_chunks(text)))
    return _as_bytes(text)


def _polly_chunks(text: str) -> list[str]:
    return list(jsontext.loads(text)) if text.startswith("[") else [text]


# A saved history in any dialect, as a list of messages or as the request that held it.


def _read_conversation(source: Source) -> list[Recorded] | None:
    saved = source.data
    if type(saved) is dict and type(saved.get("body")) is dict:
        saved = saved["body"]
    if type(saved) not in (dict, list):
        return None
    _lower_roles(saved)
    for dialect in DIALECTS:
        history = dialect.readback.saved_history(saved)
        if history is not None:
            return _read_history(history, dialect.readback, source.path)
    return None


def _lower_roles(saved: Any) -> None:
    """Frameworks that keep a role as an enum save its name, such as USER."""
    for messages in saved.values() if isinstance(saved, dict) else [saved]:
        for message in objects(messages):
            if isinstance(message.get("role"), str):
                message["role"] = message["role"].lower()


def _read_history(history: Any, readback: Readback, path: str) -> list[Recorded]:
    if objects(history) != history:
        raise Unreadable(f"{path} is not a conversation: its messages are not a list of objects.")
    turns, unknown = _turns(history, readback)
    strays = Recorded(None, list(dict.fromkeys(map(_describe, unknown))))
    return [strays, *_read_turns(turns, readback.read_turn, path)]


def _read_turns(turns: list[Any], read_turn: Callable[[Any], Reading], path: str) -> list[Recorded]:
    calls = []
    for number, turn in enumerate(turns):
        try:
            answer, left_out = read_turn(turn)
        except UNREADABLE as error:
            why = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            message = f"{path}: the answer to call {number} cannot be read: {why}."
            raise Unreadable(message) from None
        calls.append(Recorded(step_of(answer), left_out, number))
    return calls


def _turns(history: list[Json], readback: Readback) -> tuple[list[list[Json]], list[Json]]:
    """The entries of each of the model's turns, and the entries of no known author."""
    turns: dict[str | int, list[Json]] = {}
    unknown = []
    agent_entries = 0
    for entry, author in zip(history, readback.authors(history), strict=True):
        if author == "model":
            # Entries with no id are one turn until the agent adds something.
            turns.setdefault(readback.answer_id(entry) or agent_entries, []).append(entry)
        elif author == "agent":
            agent_entries += 1
        else:
            unknown.append(entry)
    return list(turns.values()), unknown


def _describe(entry: Json) -> str:
    marks = [f"the {key} {quote(str(entry[key]), 60)}" for key in ("role", "type") if key in entry]
    return f"each entry with {' and '.join(marks) or 'no role or type'}"


# JSON Lines in which a line is a message or an item, or wraps one, as coding agents save them.


_WRAPPING_KEYS = ("message", "payload", "item")

# Claude Code flags the lines that are not the main model's.
_SET_APART = {
    "isSidechain": "of subagents",
    "isApiErrorMessage": "in which the agent worded a failed call",
}


def _read_transcript(source: Source) -> list[Recorded] | None:
    lines = source.lines
    left_out = []
    for flag, whose in _SET_APART.items():
        others = [line for line in lines if not line.get(flag)]
        # A file in which every line is flagged is a subagent's own.
        if len(others) < len(lines) and any(map(_entry_in, others)):
            left_out.append(f"{count(len(lines) - len(others), 'line')} {whose}")
            lines = others
    history = list(filter(None, map(_entry_in, lines)))
    if any("stopReason" in message for message in history):
        calls = _read_pi(history, source.path)
    else:
        calls = _read_conversation(source._replace(data=history)) or []
    return [Recorded(None, left_out), *calls] if calls else None


def _entry_in(line: Json) -> Json | None:
    """The other lines hold settings and progress, and no answer."""
    if line.get("type") == "event_msg":  # Codex repeats its items in these, for the screen.
        return None
    if line.get("type") == "response_item":
        return object_or_empty(line.get("payload"))
    wrapped = (object_or_empty(line.get(key)) for key in _WRAPPING_KEYS)
    for value in (*wrapped, line):
        if any(dialect.readback.is_entry(value) for dialect in DIALECTS):
            # Some agents keep the role beside the message.
            return {"role": line["role"]} | value if "role" in line else value
    return None


# The messages of the coding agent pi, which saves them in a form that is no provider's.


_PI_STOP_REASONS = {"stop": None, "toolUse": None, "length": "length"}


def _read_pi(history: list[Json], path: str) -> list[Recorded]:
    """Each of the assistant's messages is the answer to one call."""
    answers = [message for message in history if message.get("role") == "assistant"]
    calls = _read_turns(answers, _read_pi_message, path)
    for number, message in enumerate(answers):
        ending = message.get("stopReason")
        if ending in ("error", "aborted"):
            what = f"the whole call, of which pi saved only that it ended as {ending}"
            calls[number] = Recorded(None, [what], number)
    return calls


def _read_pi_message(message: Json) -> Reading:
    builder = AnswerBuilder()
    for block in message["content"]:
        if block["type"] == "text":
            builder.add_text(block["text"])
        elif block["type"] == "thinking":
            builder.add_reasoning(block["thinking"])
        elif block["type"] == "toolCall":
            builder.add_call(ToolCall("", block["name"], jsontext.dumps(block["arguments"])))
        else:
            builder.leave_out_type("a block", block["type"])
    builder.end_with(message.get("stopReason"), _PI_STOP_REASONS)
    return builder.build()


def _read_log(source: Source) -> list[Recorded] | None:
    """llmstub's own log, whose lines hold the steps that were played."""
    if not source.lines or not {"call", "path", "step"} <= source.lines[0].keys():
        return None
    entries = [_log_entry(line, number, source.path) for number, line in enumerate(source.lines, 1)]
    if len(entries) == 1:
        # A line that was taken out of its log stands for the conversation in its request.
        turns = _read_conversation(source._replace(data=entries[0].body)) or []
        if any(turn.step for turn in turns):
            return [*turns, Recorded(None, ["the line's own answer: a whole log gives it"])]
    return [_logged_call(entry)._replace(call=entry.call) for entry in entries]


def _log_entry(line: Json, number: int, path: str) -> LogEntry:
    try:
        return LogEntry.decode(jsontext.dumps(line).encode())
    except (ValueError, TypeError) as error:
        raise ScriptError(f"{path}, entry {number}: {error}.") from None


def _logged_call(entry: LogEntry) -> Recorded:
    route = route_for(entry.path)
    is_errand = entry.conversation is not None and entry.conversation.errand is not None
    generates = route is not None and not route.respond and not is_errand
    if entry.step is not None and generates:
        return Recorded(entry.step | _logged_usage(entry))
    if entry.step is not None:
        return Recorded(None, ["the rule that was played on a route which spends no step"])
    if route is None:
        return Recorded(None, no_step_for(entry.method, entry.path))
    if entry.status != 200:
        why = f" ({entry.problems[0]['code']})" if entry.problems else ""
        return Recorded(None, [f"the whole call, which was refused{why} and played no step"])
    if generates:
        return Recorded(None, ["the whole answer, which is in the script that `record` wrote"])
    return Recorded(None)  # A replay makes the same answer again.


def _logged_usage(entry: LogEntry) -> Json:
    """The usage that the script set for all its steps is in the line, but not in its step."""
    usual = [Usage().prompt, Usage().completion]
    if "usage" in (entry.step or {}) or entry.usage in (None, usual):
        return {}
    return {"usage": entry.usage}


class Format(NamedTuple):
    name: str
    read: Callable[[Source], list[Recorded] | None]
    """It returns None for a file of another kind."""
    hint: str
    """What to do about a file of this kind that gives no step."""


_OF_CALLS = "A step is made of each call that asks for an answer in an API which llmstub serves."
_OF_TURNS = "A step is made of each of the model's turns."
_OF_A_LOG = "If its last request holds the conversation, import that: tail -n 1 LOG > last.json"

FORMATS = (
    Format("a go-vcr cassette", _read_go_vcr, _OF_CALLS),
    Format("a VCR.py cassette", partial(_read_vcr, "interactions", "VCR.py"), _OF_CALLS),
    Format("a cassette of Ruby's VCR", partial(_read_vcr, "http_interactions", "VCR"), _OF_CALLS),
    Format("a cassette of LangChain's tests", _read_langchain, _OF_CALLS),
    Format("a HAR file", _read_har, _OF_CALLS),
    Format("an llmstub log", _read_log, _OF_A_LOG),
    Format("a list of messages or a request body", _read_conversation, _OF_TURNS),
    Format("a JSON Lines transcript", _read_transcript, _OF_TURNS),
)


_EXPECTED = f"Expected JSON or YAML that is one of: {'; '.join(kind.name for kind in FORMATS)}."
_MOST_REASONS = 5


def calls_in(path: str) -> list[Recorded]:
    """What each call in the file adds to a script. At least one of them has a step."""
    try:
        source = _read_source(path)
        kind, calls = _read(source)
    except Unreadable as error:
        raise ScriptError(error.message, _EXPECTED) from None
    if source.torn_line:
        calls.append(Recorded(None, [f"line {source.torn_line}, which is cut short or not JSON"]))
    if not any(call.step for call in calls):
        reasons = [message for call in calls for message in call.messages()]
        lines = [f"{path} is {kind.name}, but has no answer to make a step of."]
        raise ScriptError("\n".join(lines + reasons[:_MOST_REASONS]), kind.hint)
    return calls


def _read(source: Source) -> tuple[Format, list[Recorded]]:
    for kind in FORMATS:
        calls = kind.read(source)
        if calls is not None:
            return kind, calls
    raise Unreadable(f"{source.path} is not of a kind that import reads.")
