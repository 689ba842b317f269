"""Reading a request that may be of any shape. A wrong one is a BadRequest that names the place."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2b
from typing import Any, TypeVar

from llmstub.core import fastjson, jsontext
from llmstub.core.conversation import Attachment, Message, ToolCall
from llmstub.core.errors import BadRequest
from llmstub.core.text import quote

T = TypeVar("T")
At = str | int
Json = dict[str, Any]

MISSING = "Missing required parameter: '{path}'."
WRONG_TYPE = "Invalid type for '{path}': expected {wanted}, but got {got} instead."


def dotted(path: Sequence[At]) -> str:
    return "".join(f"[{key}]" if type(key) is int else f".{key}" for key in path).lstrip(".")


def wrong(value: Any, wanted: str, *path: At) -> BadRequest:
    words = MISSING if value is None else WRONG_TYPE
    at = dotted(path)
    return BadRequest(words.format(path=at, wanted=wanted, got=jsontext.kind_of(value)), at)


def need(value: Any, kind: type[T], *path: At) -> T:
    if type(value) is kind:
        return value
    raise wrong(value, jsontext.KINDS[kind], *path)


def optional(value: Any, default: T, *path: At) -> T:
    """A value of the default's type, or the default for null."""
    if type(value) is type(default):
        return value
    if value is None:
        return default
    raise wrong(value, jsontext.KINDS[type(default)], *path)


def optional_list(value: Any, *path: At) -> list[Any]:
    return optional(value, [], *path)


def optional_object(value: Any, *path: At) -> Json:
    return optional(value, {}, *path)


def each_object(value: Any, *path: At) -> Iterator[tuple[int, Json]]:
    """The items of a list of objects, each with its index. Null has none."""
    for index, item in enumerate(optional_list(value, *path)):
        yield index, need(item, dict, *path, index)


def between(value: Any, default: int, most: int, *path: At) -> int:
    number = optional(value, default, *path)
    if not 1 <= number <= most:
        at = dotted(path)
        raise BadRequest(f"Invalid '{at}': expected a value between 1 and {most}.", at)
    return number


def one_of(value: Any, known: Collection[str], *path: At) -> str:
    word = need(value, str, *path)
    if word not in known:
        supported = ", ".join(map(repr, known))
        message = f"Invalid value: {quote(word, 60)}. Supported values are: {supported}."
        raise BadRequest(message, dotted(path))
    return word


def attachment(kind: str, part: dict[str, Any]) -> str:
    """A part that is not text, in a form that is short and tells two of them apart."""
    content = {key: value for key, value in part.items() if key != "cache_control"}
    found = Attachment(f"{kind} {blake2b(fastjson.dumps(content), digest_size=4).hexdigest()}")
    found.image_url = _image_url(part)
    return found


def _image_url(part: Json) -> str:
    """Each API has its own way to hold an image."""
    url = object_or_empty(part.get("image_url")).get("url") or part.get("image_url")
    inline = object_or_empty(
        part.get("source") or part.get("inlineData") or part.get("inline_data")
    )
    if type(part.get("image")) is dict:
        image = part["image"]
        data = object_or_empty(image.get("source")).get("bytes")
        inline = {"media_type": f"image/{image.get('format')}", "data": data}
    media_type = inline.get("media_type") or inline.get("mimeType") or inline.get("mime_type")
    if text_or_empty(media_type).startswith("image/") and type(inline.get("data")) is str:
        # Google's SDK writes base64 in the alphabet for URLs.
        url = f"data:{media_type};base64,{inline['data'].replace('-', '+').replace('_', '/')}"
    return url if type(url) is str and url.startswith("data:image/") else ""


_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def content(value: Any, *path: At) -> tuple[str, Sequence[str]]:
    """The text and attachments of content that is a string, null or a list of typed parts."""
    parts, attachments = content_parts(value, *path)
    return "\n".join(parts), attachments


def content_parts(value: Any, *path: At) -> tuple[list[str], Sequence[str]]:
    if type(value) is str or value is None:
        return [value or ""], ()
    if type(value) is not list:
        raise wrong(value, "a string or an array of objects", *path)
    texts, others = [], []
    for index, part in each_object(value, *path):
        kind = need(part.get("type"), str, *path, index, "type")
        if key := _TEXT_KEYS.get(kind):
            texts.append(need(part.get(key), str, *path, index, key))
        else:
            others.append(attachment(kind, part))
    return texts, tuple(others)


def read_content(message: Message, value: Any, *path: At) -> None:
    texts, message.attachments = content_parts(value, *path)
    message.text = "\n".join(texts)
    if len(texts) > 1:
        message.parts = texts


def object_or_empty(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def text_or_empty(value: Any) -> str:
    return value if type(value) is str else ""


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in what should be a list of them, for a look that must not fail."""
    return [item for item in value if type(item) is dict] if type(value) is list else []


def integer_or_none(value: Any) -> int | None:
    return value if type(value) is int else None


def texts_in(value: Any) -> list[str]:
    """The texts that are not empty in what should be a text or a list of them."""
    items = value if type(value) is list else [value]
    return [item for item in items if type(item) is str and item]


class OpenCalls:
    """The calls of one turn that await a result, for the APIs in which a call need not have an id.

    Taking one takes as long in any order.
    """

    def __init__(self) -> None:
        self._open: OrderedDict[int, ToolCall] = OrderedDict()
        self._by_id: dict[str, deque[int]] = defaultdict(deque)
        self._by_name: dict[str, deque[int]] = defaultdict(deque)
        self._added = 0

    def __len__(self) -> int:
        return len(self._open)

    def add(self, call: ToolCall) -> None:
        self._open[self._added] = call
        self._by_id[call.id].append(self._added)
        self._by_name[call.name].append(self._added)
        self._added += 1

    def clear(self) -> None:
        self._open.clear()

    def take(self, call_id: str, name: str) -> ToolCall | None:
        """A result takes the call that it names, or else the next one."""
        for numbers in (self._by_id[call_id], self._by_name[name]):
            while numbers:
                if call := self._open.pop(numbers.popleft(), None):
                    return call
        return self._open.popitem(last=False)[1] if self._open else None
