"""Takes JSON apart without decoding it, so that one value that cannot be decoded does not spoil its neighbours.

The API server accepts, and passes on unchanged, JSON that msgspec refuses even to skip over: nesting up to 10,000
deep, or half of a surrogate pair in a string. These functions are slow, and are only for after msgspec has failed.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec

from gpu_autoscale.codec.meta import Json

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_AS_SQUARE, _NOT_STRUCTURE = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'"[]{}'))
_STRING_OR_PUNCTUATION = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[][{},:]')


def fields_of(raw: Json) -> dict[str, bytes]:
    """The raw value of each field of an object."""
    parts = _split(raw, b"{")
    names = [msgspec.json.decode(name, type=str) for name in parts[::2]]
    return dict(zip(names, parts[1::2], strict=False))


def items_of(raw: Json) -> list[bytes]:
    """The raw items of an array."""
    return _split(raw, b"[")


def readable_part(raw: Json, levels: int = 2) -> Any:
    """An object without the fields that cannot be decoded. Two levels reach `metadata.name` and `spec.nodeName`."""
    with suppress(*UNDECODABLE):
        return msgspec.json.decode(raw)
    if levels == 0:
        return None
    try:
        fields = fields_of(raw)
    except UNDECODABLE:
        return None
    values = {name: readable_part(value, levels - 1) for name, value in fields.items()}
    return {name: value for name, value in values.items() if value is not None}


def cut_nesting(data: bytes, levels: int) -> bytes:
    """The same JSON, with null in place of each object or array that lies more than `levels` deep."""
    pieces, copied_to, depth = [], 0, 0
    for token in _STRING_OR_PUNCTUATION.finditer(data):
        character = data[token.start()]
        if character in b"[{":
            depth += 1
            if depth == levels + 1:
                pieces.append(data[copied_to : token.start()])
        elif character in b"]}":
            depth -= 1
            if depth == levels:
                copied_to = token.end()
    if depth > levels:
        raise msgspec.DecodeError("The JSON is cut off")
    return b"null".join([*pieces, data[copied_to:]])


def nests_deeper_than(data: bytes, levels: int) -> bool:
    """Unlike the others here it is fast: it keeps only the brackets, and takes away the innermost, level by level."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"', b"", marks)
    for _ in range(levels):
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or b"[" * (levels + 1) in brackets


def _split(raw: Json, opening: bytes) -> list[bytes]:
    """What lies between the commas and colons of the outermost object or array."""
    data = bytes(raw).strip()
    if not data.startswith(opening):
        raise msgspec.DecodeError(f"Expected JSON that starts with {opening.decode()}")
    parts: list[bytes] = []
    start, depth = 1, 0
    for token in _STRING_OR_PUNCTUATION.finditer(data):
        character = data[token.start()]
        if character in b"[{":
            depth += 1
        elif character in b"]}":
            depth -= 1
            if depth == 0:
                last = data[start : token.start()]
                return [*parts, last] if last.strip() else parts
        elif depth == 1 and character in b",:":
            parts.append(data[start : token.start()])
            start = token.end()
    raise msgspec.DecodeError("The JSON is cut off")
