"""Hostile versions of a good input. They are the same on every run."""

import json
import random

NUMBERS = [
    *("0", "-1", "0.5", "1e-99", "1e99", "1e999", "9" * 19, "9" * 1000, "9" * 5000),
    *(str(2**bits - less) for bits in (31, 63) for less in (0, 1)),
    *("0." + "0" * 5000 + "1", "NaN", "Infinity"),
]
WORDS = [
    *("", " ", "*", "x" * 5000, "\0", "\ud800", "é\n", "٣", "²", "nan", ".inf", "1e999999999"),
    *("1ns", "9" * 18 + "h", "9" * 5000, "8Ei", "[" * 3000, "9999-99-99T00:00:00Z"),
]
SHAPES = ["null", "true", "[]", "{}", "[null]", "[[1]]", '{"a": {"b": []}}', '{"kind": []}']
HOSTILE = [*NUMBERS, *map(json.dumps, WORDS), *SHAPES]
"""As JSON text, which is also YAML."""

_MARK = "@@hostile@@"


def replaced(document, values=HOSTILE, most=None):
    """The document as JSON, with each part in turn replaced by each value; or `most` of those."""
    cases = [(text, value) for text in map(json.dumps, _marked(document)) for value in values]
    if most is not None and most < len(cases):
        cases = random.Random(0).sample(cases, most)
    return (text.replace(f'"{_MARK}"', value) for text, value in cases)


def _marked(part):
    yield _MARK
    if isinstance(part, dict):
        for key, value in part.items():
            yield from ({**part, key: each} for each in _marked(value))
    elif isinstance(part, list):
        for at, value in enumerate(part):
            yield from ([*part[:at], each, *part[at + 1 :]] for each in _marked(value))


def damaged(text, count):
    """The text as bytes, with pieces cut, repeated and overwritten."""
    rng, data = random.Random(0), text.encode()
    junk = [bytes([byte]) for byte in b"{}[]:,;-&*!|>'\"\\\n\r\t #%~.e0\0\xff\xc3"]
    junk += [b"\xff\xfe", b"\xef\xbb\xbf", b"\xef\xbf\xbe", b"!!binary ", b"9" * 400, b"---\n"]
    for _ in range(count):
        at, other = rng.randrange(len(data)), rng.randrange(len(data))
        piece = rng.choice([data[other : other + 30], b"".join(rng.choices(junk, k=3)), b""])
        yield data[:at] + piece + data[at + rng.randrange(8) :]


def accepted(parse, cases, refusal):
    """What `parse` makes of each case that it does not refuse. Any other error names the case."""
    for case in cases:
        try:
            yield parse(case)
        except refusal as error:
            assert len(str(error)) < 1000, f"the message for {_short(case)} is too long to read"
            str(error).encode()
        except Exception as error:
            error.add_note(f"the input was {_short(case)}")
            raise


def _short(case):
    text = ascii(case)
    return text if len(text) < 3000 else f"{text[:1500]} ... {text[-1500:]}"
