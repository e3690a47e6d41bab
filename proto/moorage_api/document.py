"""YAML as a tree whose every node knows its line, within limits on depth and alias expansion.

The tree is built from the parser's events, not by PyYAML's composer, so that a hostile file is
refused before it is expanded, and so that a scalar stays text: a queue may be named `no` or `2024`.
"""

import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import yaml

from moorage_api.errors import ConfigError
from moorage_api.files import check_size, to_text

MAX_NESTING = 200
MAX_VALUES = 500_000
"""Keys and values in a document, counting an alias as all that it stands for."""

_CHARACTERS_PER_VALUE = 64  # Each alias of a long text is read anew, so it counts as many.
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TRUE = frozenset({"true", "yes", "y", "on"})
_FALSE = frozenset({"false", "no", "n", "off"})
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def decode(content: str | bytes) -> str:
    """The text, with no byte order mark and with plain line ends."""
    check_size(len(content))
    text = to_text(content) if isinstance(content, bytes) else content
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def shown(text: str) -> str:
    """A user's text, quoted and short enough for a message of one line."""
    return repr(text if len(text) <= 70 else text[:67] + "...")


def nearest(word: str, choices: Collection[str]) -> str:
    """The end of a message about a word that is not one of the choices."""
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:100].lower(), spellings, n=1)
    return (
        f"did you mean {spellings[close[0]]!r}?"
        if close
        else f"the choices are {', '.join(choices)}"
    )


@dataclass(slots=True, eq=False)
class Node:
    """A scalar, a list or a mapping. A missing key reads as a null on its parent's line."""

    line: int
    value: "str | list[Node] | dict[str, Node] | None" = None
    key: str = "the file"
    key_line: int = 0
    style: str = ""
    size: int = 1
    height: int = 0

    def error(self, cause: str) -> ConfigError:
        return ConfigError(cause, self.line)

    def __getitem__(self, key: str) -> "Node":
        return self.mapping().get(key) or Node(self.line, key=key)

    def mapping(self) -> "dict[str, Node]":
        if self.value is None or isinstance(self.value, dict):
            return self.value or {}
        raise self._wanted("a mapping of keys to values")

    def with_keys(self, *known: str) -> "Node":
        """This mapping, after checking that it has no other key."""
        for key, node in self.mapping().items():
            if key not in known:
                raise ConfigError(f"unknown key {shown(key)}; {nearest(key, known)}", node.key_line)
        return self

    def entries(self) -> "list[Node]":
        if self.value is None or isinstance(self.value, list):
            return [node for node in self.value or () if node.value is not None]
        raise self._wanted("a list (start each entry with '- ')")

    def text(self) -> str:
        if self.value is None or isinstance(self.value, str):
            return self.value or ""
        raise self._wanted("a single value")

    def flag(self, default: bool = False) -> bool:
        if self.value is None:
            return default
        word = self.text().lower()
        if word not in _TRUE and word not in _FALSE:
            raise self._wanted("true or false")
        return word in _TRUE

    def number(self, default: float = 0) -> float:
        """From zero up to, and not including, 2^64."""
        number = default if self.value is None else _number(self.text().replace("_", ""))
        if number is None:
            raise self._wanted("a number, zero or more")
        if number >= 2**64:
            raise self._wanted("a number that fits in 64 bits")
        return number

    def count(self, default: int = 0) -> int:
        """A fraction is dropped, as in YuniKorn; but not down to zero, which may mean no limit."""
        if 0 < (number := self.number(default)) < 1:
            raise self._wanted("a whole number")
        return int(number)

    def integer(self, bits: int) -> int:
        """A whole number of either sign."""
        text, bound = self.text(), 1 << bits - 1
        if not re.fullmatch(r"[+-]?[0-9]{1,20}", text) or not -bound <= int(text) < bound:
            raise self._wanted(f"a whole number that fits in {bits} bits")
        return int(text)

    def plain(self) -> object:
        """As lists, dicts and text."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def _wanted(self, what: str) -> ConfigError:
        if isinstance(self.value, str):
            return self.error(f"{self.key} must be {what}, not {shown(self.value)}")
        found = "a list" if isinstance(self.value, list) else "a mapping"
        return self.error(f"{self.key} must be {what}, not {found}")


def _number(text: str) -> float | None:
    if re.fullmatch(r"\+?(0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}|0b[01]{1,64})", text):
        return int(text, 0)
    if re.fullmatch(r"\+?0[0-7]{1,21}", text):
        return int(text, 8)
    if re.fullmatch(r"\+?[0-9]{1,20}", text):
        return int(text)
    if re.fullmatch(r"\+?([0-9]++(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
        return float(text)
    return None


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    line: int
    anchor: str | None
    is_mapping: bool
    parts: list[Node] = field(default_factory=list)

    def close(self) -> Node:
        height = 1 + max((part.height for part in self.parts), default=0)
        if height > MAX_NESTING:
            raise ConfigError(f"the YAML nests deeper than {MAX_NESTING} levels", self.line)
        size = 1 + sum(part.size for part in self.parts)
        value = _pair_up(self.parts) if self.is_mapping else self.parts
        return Node(self.line, value, size=size, height=height)


def _pair_up(parts: list[Node]) -> dict[str, Node]:
    pairs: dict[str, Node] = {}
    for key, node in zip(parts[::2], parts[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be a single word (is a template left unfilled?)")
        if key.value in pairs:
            first = pairs[key.value].key_line
            raise key.error(f"key {shown(key.value)} is given twice; the first is on line {first}")
        node.key, node.key_line = key.value, key.line
        pairs[key.value] = node
        for entry in node.value if isinstance(node.value, list) else ():
            entry.key = f"an entry of {key.value}"
    merge = pairs.pop("<<", None)
    if merge is not None:
        for base in merge.entries() if isinstance(merge.value, list) else [merge]:
            for name, node in base.mapping().items():
                pairs.setdefault(name, node)
    return pairs


class _Builder:
    def __init__(self, first_line: int, pinned: bool) -> None:
        self._first_line, self._pinned = first_line, pinned
        self._anchors: dict[str, Node] = {}
        self._open: list[_Open] = []
        self._values = 0

    def line_of(self, mark: "yaml.Mark | None") -> int:
        return self._first_line + (0 if self._pinned or mark is None else mark.line)

    def feed(self, event: yaml.Event) -> Node | None:
        """Takes one event, and returns a document when the event completes one."""
        line = self.line_of(event.start_mark)  # type: ignore[arg-type]
        if isinstance(event, yaml.CollectionStartEvent):
            self._count(1, line)
            self._open.append(_Open(line, event.anchor, isinstance(event, yaml.MappingStartEvent)))
            if len(self._open) > MAX_NESTING:
                raise ConfigError(f"the YAML nests deeper than {MAX_NESTING} levels", line)
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self._open.pop()
            return self._add(ended.close(), ended.anchor)
        elif isinstance(event, yaml.ScalarEvent):
            self._count(1, line)
            is_null = event.value in _NULLS and not event.style
            value = None if is_null else event.value
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            return self._add(Node(line, value, style=event.style or "", size=size), event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            return self._add(self._copy(event.anchor or "", line), None)
        return None

    def _copy(self, anchor: str, line: int) -> Node:
        if anchor not in self._anchors:
            raise ConfigError(f"alias {shown('*' + anchor)} names no anchor that ends above", line)
        node = self._anchors[anchor]
        self._count(node.size, line)
        return Node(line, node.value, style=node.style, size=node.size, height=node.height)

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise ConfigError(f"more than {MAX_VALUES:,} values once aliases are expanded", line)

    def _add(self, node: Node, anchor: str | None) -> Node | None:
        if anchor:
            self._anchors[anchor] = node
        if not self._open:
            return node
        self._open[-1].parts.append(node)
        return None


def documents(text: str, first_line: int = 1, pinned: bool = False) -> Iterator[Node]:
    """The documents that are not empty. With `pinned`, all of the text counts as `first_line`."""
    builder = _Builder(first_line, pinned)
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff]", text):
        line = first_line + (0 if pinned else text.count("\n", 0, control.start()))
        raise ConfigError(f"not a text file: it holds the character {control[0]!r}", line)
    try:
        for event in yaml.parse(text, Loader=_Loader):
            document = builder.feed(event)
            if document is not None and document.value is not None:
                yield document
    except yaml.MarkedYAMLError as error:
        line = builder.line_of(error.problem_mark)
        raise ConfigError(_syntax_cause(error, text, builder), line) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"not valid YAML: {str(error).splitlines()[0]}", first_line) from None


def objects(text: str) -> Iterator[Node]:
    """Kubernetes objects: each document, or the items of one that is a list, as kubectl writes."""
    for document in documents(text):
        yield from document["items"].entries() or [document]


def _syntax_cause(error: yaml.MarkedYAMLError, text: str, builder: _Builder) -> str:
    cause = f"not valid YAML: {error.problem}"
    lines = text.split("\n")
    at = error.problem_mark.line if error.problem_mark else len(lines)
    if at < len(lines) and re.match(r" *\t", lines[at]):
        return f"{cause}; indent with spaces, not tabs"
    if at < len(lines) and lines[at].startswith("```"):
        return f"{cause}; remove the Markdown fence"
    if any("\u00a0" in line for line in lines[max(at - 1, 0) : at + 1]):
        return f"{cause}; replace the no-break space here or on the line above with a space"
    if "alias" in (error.context or ""):
        return f'{cause}; a value that starts with * needs quotes, as in "*"'
    if error.context and error.context_mark:
        return f"{cause} ({error.context} from line {builder.line_of(error.context_mark)})"
    return cause
