"""The standard family's rules, and JSON that keeps the spelling of numbers."""

import json
import re
from collections.abc import Iterator
from typing import Any

# A step is the text between a key's `*`s, or None for `**`.
Path = tuple[tuple[str, ...] | None, ...]

_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s\[\]{},:]+')
_SEGMENT = re.compile(r"(?:\\.|[^.\\\[\]])+", re.DOTALL)
_CHARACTER = re.compile(r"\\?.", re.DOTALL)


class Number(str):
    """A JSON number as it was written."""


def loads(text: str) -> Any:
    """Like `json.loads`, but `1.10` and long integers survive `dumps`."""
    return json.loads(text, parse_int=Number, parse_float=Number)


def dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(key)}:{dumps(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value)


def strip(payload: str, withheld: list[str]) -> str:
    """`payload` without the fields that the paths match. Every other token stays as it is."""
    return _split(payload, withheld)[0] if withheld else payload


def correlation_key(payload: str, identifiers: list[str]) -> str | None:
    """The identifiers' values as they are spelled, if all of them are there."""
    values = [_split(payload, [path])[1] for path in sorted(identifiers)]
    complete = values and all(set(found) - {"null"} for found in values)
    return json.dumps(values) if complete else None


def _parse(path: str) -> Path:
    steps: list[tuple[str, ...] | None] = []
    for segment in _SEGMENT.findall(path):
        if segment != "**":
            literals = [""]
            for character in _CHARACTER.findall(segment):
                if character == "*":
                    literals.append("")
                else:
                    literals[-1] += character[-1].casefold()
            steps.append(tuple(literals))
        elif steps[-1:] != [None]:
            steps.append(None)
    return tuple(steps if steps[-1] else steps[:-1]) or (("", ""),)


def _fits(literals: tuple[str, ...], key: str) -> bool:
    first, *others = literals
    if not others or not key.startswith(first):
        return key == first
    key = key[len(first) :]
    for literal in others[:-1]:
        if literal not in key:
            return False
        key = key[key.index(literal) + len(literal) :]
    return key.endswith(others[-1])


def _below(paths: set[Path], key: str) -> Iterator[Path]:
    """What is left of each path under `key`. An empty one has matched."""
    for path in paths:
        if path[0] is None:
            yield path
        step, *rest = path if path[0] else path[1:]
        if step and _fits(step, key):
            yield tuple(rest)


def _split_bracketed_key(key: str) -> Iterator[str]:
    """The nested keys that a form's field name stands for: `a[0][b]` and `a[0].b` give `a`, `0` and `b`."""
    for piece in key.split("["):
        name, _, suffix = piece.partition("]")
        yield from filter(None, [name, *suffix.replace("]", ".").split(".")])


def _enter_key(paths: set[Path], key: str) -> set[Path]:
    """Like `_below`, with `key` read both literally and as nested keys."""
    literal = set(_below(paths, key))
    if "[" not in key:
        return literal
    for segment in _split_bracketed_key(key):
        # A path passes an array index without using a step.
        is_index = segment.isascii() and segment.isdigit()
        paths = set(_below(paths, segment)) | (paths if is_index else set())
        if () in paths:
            break
    return literal | paths


def _split(payload: str, paths: list[str]) -> tuple[str, list[str]]:
    """The payload without the matching fields, and their values."""
    take = iter(_TOKEN.findall(payload)).__next__
    removed: list[str] = []

    def value(token: str, paths: set[Path]) -> str:
        if token == "[":
            return "[" + ",".join([value(item, paths) for item in iter(take, "]")]) + "]"
        if token != "{":
            return token
        kept = []
        for key in iter(take, "}"):
            below = _enter_key(paths, json.loads(key).casefold()) if paths else paths
            if () in below:
                removed.append(value(take(), set()))
            else:
                kept.append(f"{key}:{value(take(), below)}")
        return "{" + ",".join(kept) + "}"

    return value(take(), set(map(_parse, paths))), removed
