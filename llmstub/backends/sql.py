"""As much of PostgreSQL's SQL as it takes to name a statement, and to leave its values out."""

import re
from functools import cached_property

from llmstub.backends.store import Write, without_ids

# Whatever is left open runs to the end, so that no text is searched twice.
_TOKEN = re.compile(
    r"""
      --[^\n]*+ | /\*.*?(?:\*/|\Z)
    | [eE]'(?:[^'\\]++|\\.|'')*+'? | '[^']*+'?
    | (?P<quote>\$(?:[^\W\d]\w*+)?\$).*?(?:(?P=quote)|\Z)
    | \d[\w.]*+
    | (?P<word>(?:"[^"]*+"?|[^\W\d][\w$]*+)(?:\.(?:"[^"]*+"?|\w[\w$]*+))*+ | ;)
    """,
    re.VERBOSE | re.DOTALL,
)
_VALUES = {"null", "true", "false", "default"}
_CHANGE = re.compile(
    r"(?<!\S)(insert into|merge into|delete from|(?<!for )(?<!for no key )update|^copy)"
    r" (?:only )?(\S+)"
)


class Statement:
    def __init__(self, words: list[str]) -> None:
        self.words = words
        """Its keywords and names, in lower case."""

    @cached_property
    def change(self) -> str:
        """Its first change of rows, such as ``INSERT INTO checkpoints``, even inside a WITH."""
        found = _CHANGE.search(" ".join(self.words))
        if not found or self.words[0] not in ("with", *found[1].split()):
            return ""
        table = without_ids(found[2].replace('"', ""))
        return f"{found[1].upper()} {table}"

    @cached_property
    def _shape(self) -> str:
        """Each word counts once, so that the number of rows in a VALUES does not."""
        words = dict.fromkeys(self.words)
        return without_ids(" ".join(word for word in words if word not in _VALUES))

    def as_write(self, command: str) -> Write:
        return Write(self.change or command, self._shape)


def statements_in(text: bytes) -> list[Statement]:
    statements: list[list[str]] = [[]]
    for _, word in _TOKEN.findall(text.decode(errors="replace")):
        if word == ";":
            statements.append([])
        elif word:
            statements[-1].append(word.lower())
    return [Statement(words) for words in statements if words]
