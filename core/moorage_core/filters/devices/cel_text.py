"""What can be learnt from a selector's text, and what must change in it before it is compiled."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')
    | [bB]?(?:\"\"\".*?\"\"\"|'''.*?'''|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | \w+ | \s+ | .""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_STRING = re.compile(r"""(["'])[^"'\\]*\1""")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

_MACROS = ("all", "exists", "exists_one", "existsOne", "map", "filter", "transformList", "sortBy")
_WITH_ONE_VARIABLE = {"existsOne": "exists_one", "transformList": "map"}


def tokens_of(text: str) -> list[str]:
    """Without comments. White space stays, as one blank."""
    found = _TOKEN.findall(text)
    return [" " if each.isspace() else each for each in found if not each.startswith("//")]


def names_read(text: str) -> frozenset[str] | None:
    """Every attribute and capacity that it reads has one of these names. None if that is unclear.

    It is clear while the maps are only asked for names that are spelt out.
    """
    tokens = [each for each in tokens_of(text) if each != " "]
    plain = " ".join("$" if _PLAIN_STRING.fullmatch(each) else each for each in tokens) + " "
    domain = r"device \. (?:attributes|capacity) \[ \$ \]"
    bound = re.findall(rf"cel \. bind \( (\w+) , {domain} ,", plain)
    a_map = "(?:{})".format("|".join([domain, *bound]))
    for harmless in (
        rf"cel \. bind \( \w+ , {domain} ,",
        rf"\b{a_map} (?:\. (?:\? )?\w+ (?!\()|\[ (?:\? )?\$ \])",
        rf"\$ in {a_map} (?![.\[])",
        r"\bdevice \. (?:driver|allowMultipleAllocations) ",
    ):
        plain = re.sub(harmless, "", plain)
    if {"device", *bound}.intersection(plain.split()):
        return None
    return frozenset(each.strip("\"'") for each in tokens)


def strings_in(text: str) -> set[str]:
    return {each[1:-1] for each in tokens_of(text) if _PLAIN_STRING.fullmatch(each)}


def rewritten(text: str) -> str:
    """Each macro counts its items first, and one with two variables goes through pairs."""
    return "".join(_arguments(iter(tokens_of(text)), ""))


def _arguments(tokens: Iterator[str], closer: str) -> list[str]:
    """Reads up to the closing bracket. Each part but the last ends in its comma."""
    parts: list[list[str]] = [[]]
    for token in tokens:
        part = parts[-1]
        if token == closer:
            break
        if token == " " and (not part or part[-1] == "."):
            continue
        if token not in _CLOSERS:
            part.append(token)
            parts += [[]] if token == "," else []
            continue
        inner = _arguments(tokens, _CLOSERS[token])
        while token == "(" and part[-1:] == [" "]:
            part.pop()
        method = part[-1] if token == "(" and part[-2:-1] == ["."] else ""
        if method in _MACROS:
            part[-1] = _macro(method, [each.removesuffix(",") for each in inner])
            continue
        if part[-3:] == ["lists", ".", "range"]:
            part[-3:] = ["range_"]
        elif method in ("indexOf", "lastIndexOf") and len(inner) == 1:
            part.append("_")  # the library's own take only strings
        part += (token, *inner, _CLOSERS[token])
    return ["".join(part) for part in parts]


def _macro(name: str, arguments: list[str]) -> str:
    if len(arguments) < 3 or name == "map":
        return f"counted_().{name}({','.join(arguments)})"
    key, value, *bodies = arguments
    bound = (f"cel.bind({key},pair_[0],cel.bind({value},pair_[1],{body}))" for body in bodies)
    return f"counted_().entries_().{_WITH_ONE_VARIABLE.get(name, name)}(pair_,{','.join(bound)})"
