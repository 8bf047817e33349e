"""YAML and JSON text to plain data, read as `oc` reads it."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypedDict

import msgspec
import yaml

from gpu_autoscale.cli.input.limits import DEEPEST, check_value_count, checked_yaml, too_deep
from gpu_autoscale.codec.raw_json import cut_nesting, nests_deeper_than
from gpu_autoscale.model.errors import UserError

RAW = object()  # as a key, which no file can have
_LONGEST_NUMBER = 1000
_SPACE = re.compile(r"\s*")
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _ItemMeta(TypedDict, total=False):
    name: str
    namespace: str
    annotations: dict[str, msgspec.Raw]


class _Item(TypedDict):
    apiVersion: str
    kind: str
    metadata: _ItemMeta


_item = msgspec.json.Decoder(_Item)


class _Loader(_Base):  # type: ignore[misc]
    """Gives only what JSON can hold."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            key.tag = "tag:yaml.org,2002:str"
        mapping: dict[str, Any] = super().construct_mapping(node, deep)
        return mapping

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """PyYAML reads 18:00 as a number in base 60, in quadratic time. To `oc` it is text."""
        if ":" in node.value:
            return node.value
        if len(node.value) > _LONGEST_NUMBER:
            raise ValueError(f"a number of {len(node.value):,} digits")
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


def parse_documents(text: str, name: str, *, cut_deep_values: bool = False) -> list[Any]:
    """With `cut_deep_values`, what nests past the limit becomes null, and does not make the whole text an error."""
    json_error = None
    if text.lstrip().startswith("{{"):
        raise _template_error(name, text[: text.index("{{")].count("\n") + 1)
    if text.lstrip().startswith(("{", "[")):
        check_value_count(text, name, is_json=True)
        try:
            return _shallow_json_documents(text, name, cut_deep_values)
        except json.JSONDecodeError as error:
            json_error = _syntax_error(name, error.lineno, error.msg)  # unless it is YAML in flow style
        except (RecursionError, ValueError):
            raise UserError(f"{name} is nested too deeply, or holds a number that is too long.") from None
    try:
        check_value_count(text, name, is_json=False)
    except UserError as error:
        raise json_error or error from None
    try:
        return list(yaml.load_all(checked_yaml(text, name, _Loader, cut_deep_values=cut_deep_values), _Loader))
    except yaml.MarkedYAMLError as error:
        raise json_error or _yaml_error(error, text, name) from None
    except yaml.reader.ReaderError as error:
        line = text.encode(errors="replace")[: error.position].count(b"\n") + 1
        raise _syntax_error(name, line, "it holds a control character, so it may not be a text file") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UserError(f"{name} holds a value that cannot be read: {str(error)[:80]}.") from None


def _shallow_json_documents(text: str, name: str, cut_deep_values: bool) -> list[Any]:
    data = text.encode(errors="replace")
    if not nests_deeper_than(data, DEEPEST):
        return (cut_deep_values and _list_of_raw_items(text)) or _json_documents(text)
    if not cut_deep_values:
        raise too_deep(name)
    return _json_documents(cut_nesting(data, DEEPEST).decode())


def _list_of_raw_items(text: str) -> list[Any]:
    """A dump's items are decoded later, each by its kind. So only what names them is decoded here, beside RAW."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        raws = msgspec.json.decode(fields.pop("items", b"0"), type=list[msgspec.Raw])
        items: list[Any] = [{**_item.decode(raw), RAW: raw} for raw in raws]
        document = {key: msgspec.json.decode(raw) for key, raw in fields.items()}
    except (msgspec.DecodeError, UnicodeEncodeError):
        return []
    return [] if any(each["kind"].endswith(("List", "Snapshot")) for each in items) else [document | {"items": items}]


def _json_documents(text: str) -> list[Any]:
    try:
        return [msgspec.json.decode(text)]
    except msgspec.DecodeError:
        return list(_json_stream(text))


def _json_stream(text: str) -> Iterator[Any]:
    """The output of several `oc get -o json`, one after another."""
    reader, at = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
        document, at = reader.raw_decode(text, at)
        yield document


def _yaml_error(error: yaml.MarkedYAMLError, text: str, name: str) -> UserError:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    source = "".join(text.splitlines()[line - 1 : line])
    if source.startswith("```"):
        return _syntax_error(name, line, "it is a Markdown code fence", "Take it out.")
    if "\xa0" in "".join(text.splitlines()[max(0, line - 2) : line]):
        return _syntax_error(name, line, "it or the line before has a no-break space", "Type a plain space there.")
    if "{{" in source:
        return _template_error(name, line)
    if "\t" in source[: len(source) - len(source.lstrip())]:
        return _syntax_error(name, line, "it is indented with a tab", "YAML needs spaces.")
    begun = error.context_mark
    context = f" {error.context} from line {begun.line + 1}" if begun and begun.line + 1 != line else ""
    return _syntax_error(name, line, f"{error.problem}{context}")


def _template_error(name: str, line: int) -> UserError:
    return _syntax_error(name, line, "it is a template", "Render it first, and pipe the result to `-f -`.")


def _syntax_error(name: str, line: int, problem: str, cure: str = "") -> UserError:
    return UserError(f"{name}, line {line}: {problem}.", cure)
