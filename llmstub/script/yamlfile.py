"""YAML 1.2 as JSON's types, built from the parser's nodes.

Working from nodes keeps each value's line, leaves dates as the text they were, refuses tags and
repeated keys, and counts what aliases expand to before they can fill the memory.
"""

import base64
import io
import re
import warnings
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from llmstub.core import limits
from llmstub.core.errors import ScriptError
from llmstub.script.document import Document, Path

_TAG = "tag:yaml.org,2002:"
_TYPED = ("null", "bool", "int", "float")
_AS_WRITTEN = ("str", "timestamp", "value", "merge", "map", "seq")
_ALIAS_CHARACTERS = 4 * limits.SCRIPT_BYTES
# This is how programs write a number. Those that follow YAML 1.1 leave texts such as 08540 and
# 12e4 without quotes, which 1.2 would take for numbers.
_WRITTEN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?")


def parse_yaml(text: str, origin: str, foreign: bool) -> Document:
    yaml = YAML(typ="safe", pure=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            root = yaml.compose(text)
            builder = _Builder(yaml, Document(None, origin), foreign)
            if root is None:
                raise ScriptError(f"{origin} is empty.")
            builder.check_aliases(root)
            builder.document.data = builder.build(root, ())
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"{origin}, line {mark.line + 1}"
        if "another document" in str(error.problem):
            raise ScriptError(f"{where}: a second YAML document begins.") from None
        message = f"column {mark.column + 1}: not valid YAML: {error.problem or error.context}."
        hint = "Indent with spaces, and put quotes around text that has ': ' or ' #' in it."
        if "\xa0" in text:
            hint = "The file has no-break spaces, as from a web page; YAML needs plain ones."
        raise ScriptError(f"{where}, {message}", hint) from None
    except RecursionError:
        raise ScriptError(f"{origin} is nested too deeply, or an alias holds itself.") from None
    except ScriptError:
        raise
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = str(error).partition("\n")[0]
        raise ScriptError(f"{origin}, line {line}: not valid YAML: {problem}.") from None
    return builder.document


class _Builder:
    def __init__(self, yaml: YAML, document: Document, foreign: bool) -> None:
        self.yaml = yaml
        self.document = document
        self.foreign = foreign
        self.sizes: dict[int, tuple[int, int]] = {}

    def fail(self, node: Node, message: str) -> ScriptError:
        return ScriptError(f"{self.document.origin}, line {node.start_mark.line + 1}: {message}")

    def size(self, node: Node) -> tuple[int, int]:
        """The values and characters under a node with its aliases expanded, without expanding."""
        if id(node) not in self.sizes:
            if isinstance(node, ScalarNode):
                self.sizes[id(node)] = 1, len(node.value)
            else:
                pairs = isinstance(node, MappingNode)
                inner = [n for pair in node.value for n in pair] if pairs else node.value
                sizes = [self.size(child) for child in inner]
                self.sizes[id(node)] = 1 + sum(s[0] for s in sizes), sum(s[1] for s in sizes)
        return self.sizes[id(node)]

    def check_aliases(self, root: Node) -> None:
        values, characters = self.size(root)
        from_aliases = values - len(self.sizes)
        if from_aliases > limits.ALIAS_VALUES or (from_aliases and characters > _ALIAS_CHARACTERS):
            limit = f"{limits.ALIAS_VALUES:,} values or {_ALIAS_CHARACTERS // limits.MB} MB"
            raise self.fail(root, f"its aliases expand past the limit of {limit}.")

    def build(self, node: Node, path: Path) -> Any:
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        tag = str(node.tag).removeprefix(_TAG)
        if tag not in _TYPED + _AS_WRITTEN and not self.foreign:
            raise self.fail(node, f"the tag {tag} is not allowed: a script is plain data.")
        if isinstance(node, SequenceNode):
            return [self.build(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self.mapping(node, path)
        if tag in ("binary", "!binary"):  # The second is Ruby's.
            return base64.b64decode(node.value)
        if self.foreign and tag in ("int", "float") and not _WRITTEN_NUMBER.fullmatch(node.value):
            return node.value
        if tag not in _TYPED:
            # YAML leaves an escaped surrogate pair as two halves; JSON joins them.
            halves: bytes = node.value.encode("utf-16", "surrogatepass")
            return halves.decode("utf-16", "surrogatepass")
        if tag != "null":
            self.document.spellings[path] = node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.fail(node, f"{node.value[:40]!r} is not a valid {tag}.") from None

    def mapping(self, node: MappingNode, path: Path) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in self.pairs(node).values():
            self.document.lines[(*path, key.value)] = key.start_mark.line + 1
            result[key.value] = self.build(value, (*path, key.value))
        return result

    def pairs(self, node: Node) -> dict[str, tuple[Node, Node]]:
        if not isinstance(node, MappingNode):
            raise self.fail(node, "only a mapping can be merged with <<.")
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.fail(key, "a key must be text; put quotes around {{...}}.")
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self.pairs(source) | merged
            elif key.value in own:
                raise self.fail(key, f"the key {key.value!r} is given twice.")
            else:
                own[key.value] = key, value
        return merged | own


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        # A block is the pleasant form for lines of text, and exact only for printable ones.
        printable = text.replace("\n", "").isprintable()
        block = "\n" in text.strip() and text[0] not in " \n" and not text.endswith("\n\n")
        style = None
        if printable and block:
            style = "|"
        elif not text.isprintable():
            style = '"'
        return self.represent_scalar(_TAG + "str", text, style=style)

    def items(self, items: list[Any]) -> Any:
        numbers = all(type(item) is int for item in items)
        return self.represent_sequence(_TAG + "seq", items, flow_style=numbers)


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(list, _Representer.items)


def dump_yaml(value: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 30
    out = io.StringIO()
    yaml.dump(value, out)
    return out.getvalue()
