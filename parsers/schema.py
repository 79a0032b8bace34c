"""Turns a client's JSON Schema into what grammar engines enforce correctly.

xgrammar ignores some keywords, and any that stand beside `$ref` or `anyOf`, and refuses a whole
grammar over one malformed value. A strict schema with such a part is refused here, with the
reason. Any other schema loses that part alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import msgspec

from parsers.patterns import anchored
from renderers.conversation import Json

MAX_DEPTH = 48
# References can make a small schema huge, so the work on one is limited by its size in bytes.
FREE_STEPS, STEPS_PER_BYTE, MAX_STEPS = 5_000, 4, 500_000

TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
_KINDS = {str: "string", float: "number", int: "integer", bool: "boolean", dict: "object"}
_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_UNENFORCEABLE = frozenset(
    {"not", "if", "contains", "uniqueItems", "dependentRequired", "dependentSchemas"}
    | {"dependencies", "$dynamicRef", "$recursiveRef"}
)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_schemas(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_schema, value))


def _is_schema_map(value: Any) -> bool:
    return isinstance(value, dict) and all(map(_is_schema, value.values()))


def _is_type(value: Any) -> bool:
    return value in TYPES or (isinstance(value, list) and all(name in TYPES for name in value))


# Every keyword that constrains a value, and what its own value must be.
_WELL_FORMED: dict[str, Callable[[Any], bool]] = {
    "type": lambda value: bool(value) and _is_type(value),
    "enum": lambda value: isinstance(value, list) and bool(value),
    "const": lambda value: True,
    "required": lambda value: isinstance(value, list) and all(type(n) is str for n in value),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    **dict.fromkeys(("$ref", "pattern", "format"), lambda value: isinstance(value, str)),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems"), _is_schemas),
    **dict.fromkeys(("properties", "patternProperties"), _is_schema_map),
    **dict.fromkeys(("items", "additionalProperties", "propertyNames"), _is_schema),
    **dict.fromkeys(_LOWER_BOUNDS[:2] + _UPPER_BOUNDS[:2], lambda v: type(v) in (int, float)),
    **dict.fromkeys(_LOWER_BOUNDS[2:] + _UPPER_BOUNDS[2:], lambda v: type(v) is int and v >= 0),
}


class SchemaError(ValueError):
    """The message says what cannot be enforced."""


def kind_of(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), "array")


class Schema:
    """One schema document. Its methods take any part of it, and follow its references."""

    def __init__(self, root: Json, strict: bool) -> None:
        self.root = root
        self._strict = strict
        size = len(msgspec.json.encode(root))
        self._steps_left = min(MAX_STEPS, FREE_STEPS + STEPS_PER_BYTE * size)

    def branches(self, node: Json | bool) -> list[Json]:
        """What `node` allows, as schemas with no combinator at the top and at most one type."""
        return [typed for flat in self._flatten(node, ()) for typed in _split_by_type(flat)]

    def portable(self, node: Json | bool) -> Json:
        """`node` as a document of its own, with the definitions that it needs."""
        definitions = _Definitions()
        document = self._rewrite(node, definitions, 0)
        written: Json = {}
        for name, target, merge in definitions.wanted:  # The list grows as we go.
            parts = self.branches(target) if merge else [target]
            if not parts:
                raise SchemaError("a part of it allows no value")
            bodies = [self._rewrite(part, definitions, 0) for part in parts]
            written[name] = bodies[0] if len(bodies) == 1 else {"anyOf": bodies}
        return document | {"$defs": written} if written else document

    def _rewrite(self, node: Json | bool, definitions: _Definitions, depth: int) -> Json:
        if node is False:
            raise SchemaError("a part of it allows no value")
        schema = self._checked(node, depth)
        constraints = schema.keys() & _WELL_FORMED.keys()
        if "allOf" in schema or (len(constraints) > 1 and constraints.intersection(_COMBINATORS)):
            return definitions.refer(node, merge=True)
        if "$ref" in schema:
            reference = schema["$ref"]
            return schema | definitions.refer(self._resolve(reference), reference=reference)

        def inner(part: Json | bool) -> Json:
            return self._rewrite(part, definitions, depth + 1)

        if schema.get("required") or "properties" in schema:
            schema["properties"] = properties(schema)
        if schema.get("minProperties", 0) > len(schema.get("properties", ())):
            schema.setdefault("additionalProperties", True)
        for key, value in schema.items():
            if key in ("properties", "patternProperties"):
                schema[key] = {name: inner(part) for name, part in value.items()}
            elif key in ("anyOf", "oneOf", "prefixItems"):
                schema[key] = [inner(part) for part in value]
            elif key in ("items", "additionalProperties", "propertyNames"):
                schema[key] = value if isinstance(value, bool) else inner(value)
        return schema

    def _flatten(self, node: Json | bool, path: tuple[int, ...]) -> list[Json]:
        if node is False or id(node) in path:  # A cycle that passes through no value adds none.
            return []
        schema = self._checked(node, len(path))
        path = (*path, id(node))
        found = [{key: value for key, value in schema.items() if key not in _COMBINATORS}]
        groups = [[part] for part in schema.get("allOf", ())]
        groups += [schema[key] for key in ("anyOf", "oneOf") if key in schema]
        groups += [[self._resolve(schema["$ref"])]] if "$ref" in schema else []
        for group in groups:
            options = [flat for part in group for flat in self._flatten(part, path)]
            self._spend(len(found) * len(options))
            both = (_intersect(first, second) for first in found for second in options)
            found = [merged for merged in both if merged is not None]
        return found

    def _checked(self, node: Json | bool, depth: int) -> Json:
        """A shallow copy of `node` with only what engines take."""
        self._spend(1)
        if depth > MAX_DEPTH:
            raise SchemaError(f"it nests more than {MAX_DEPTH} deep")
        if isinstance(node, bool):
            return {}
        schema: Json = {}
        for key, value in _modernized(node).items():
            if key in _UNENFORCEABLE:
                if value is not False:
                    self._give_up(f"no grammar can express {key!r}")
            elif key in _WELL_FORMED and not _WELL_FORMED[key](value):
                if value is not None:
                    self._give_up(f"{key!r} has an invalid value")
            elif key == "pattern":
                if pattern := anchored(value):
                    schema[key] = pattern
                else:
                    self._give_up(f"no grammar can express the pattern {value!r}")
            elif key not in ("$defs", "definitions"):
                schema[key] = value
                self._spend(len(value) // 32 if isinstance(value, str | list | dict) else 0)
        for lower, upper in zip(_LOWER_BOUNDS, _UPPER_BOUNDS, strict=True):
            if schema.get(lower, -math.inf) > schema.get(upper, math.inf):
                self._give_up(f"{lower!r} is above {upper!r}")
                del schema[lower], schema[upper]
        return _whole_bounds(schema)

    def _resolve(self, reference: str) -> Json | bool:
        """Only pointers into this document are followed. Nothing is ever fetched."""
        start, *steps = unquote(reference).split("/")
        target: Any = self.root if start == "#" else None
        for step in steps:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, dict) else None
        if isinstance(target, dict | bool):
            return target
        self._give_up(f"the reference {reference!r} does not point into the schema")
        return True

    def _give_up(self, reason: str) -> None:
        if self._strict:
            raise SchemaError(reason)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise SchemaError("its references and unions expand to too many parts")


class _Definitions:
    """The `$defs` of a document being written."""

    def __init__(self) -> None:
        self.wanted: list[tuple[str, Json | bool, bool]] = []
        self._names: dict[tuple[int, bool], str] = {}
        self._taken: set[str] = set()

    def refer(self, target: Json | bool, merge: bool = False, reference: str = "") -> Json:
        name = self._names.get((id(target), merge))
        if name is None:
            name = reference.rpartition("/")[2]
            if not name.isidentifier() or name in self._taken:
                name = f"part-{len(self.wanted)}"
            self._names[id(target), merge] = name
            self._taken.add(name)
            self.wanted.append((name, target, merge))
        return {"$ref": f"#/$defs/{name}"}


def properties(schema: Json) -> dict[str, Json | bool]:
    """The members that an object may have by name: those described, and those only required."""
    found = dict(schema.get("properties", {}))
    for name in schema.get("required", ()):
        found.setdefault(name, schema.get("additionalProperties") or True)
    return {name: part for name, part in found.items() if part is not False}


def _modernized(node: Json) -> Json:
    """Older drafts' and OpenAPI 3.0's spellings, which generators still write."""
    schema = dict(node)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive):
            schema[exclusive] = schema.pop(bound, None)
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    return schema


def _whole_bounds(schema: Json) -> Json:
    """xgrammar wants an integer's bounds whole, and within 64 bits."""
    if "integer" in _types(schema) and "number" not in _types(schema):
        roundings = (math.ceil, math.floor, math.floor, math.ceil)
        for key, rounded in zip(_LOWER_BOUNDS[:2] + _UPPER_BOUNDS[:2], roundings, strict=True):
            if key in schema:
                schema[key] = max(-(2**63) + 1, min(2**63 - 1, rounded(schema[key])))
    return schema


def _types(schema: Json) -> list[str]:
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else named


def _fits(kind: str, types: list[str]) -> bool:
    return not types or kind in types or (kind == "integer" and "number" in types)


def _split_by_type(schema: Json) -> Iterator[Json]:
    types = _types(schema)
    if "const" in schema or "enum" in schema:
        by_kind: dict[str, list[Any]] = {}
        for value in [schema["const"]] if "const" in schema else schema["enum"]:
            whole = isinstance(value, float) and value.is_integer()
            if _fits("integer" if whole else kind_of(value), types):
                by_kind.setdefault(kind_of(value), []).append(value)
        yield from ({"type": kind, "enum": values} for kind, values in by_kind.items())
    elif types:
        yield from (schema | {"type": name} for name in dict.fromkeys(types))
    elif schema.keys() & {"properties", "required", "additionalProperties"}:
        yield schema | {"type": "object"}
    elif schema.keys() & {"items", "prefixItems"}:
        yield schema | {"type": "array"}
    else:
        yield schema


def _intersect(first: Json, second: Json) -> Json | None:
    """A schema for the values that fit both, or None if there are plainly none."""
    merged = first | second
    for key in first.keys() & second.keys():
        ours, theirs = first[key], second[key]
        if key == "type":
            sides = _types(first), _types(second)
            merged[key] = [name for name in TYPES if all(_fits(name, side) for side in sides)]
        elif key == "enum":
            allowed = set(map(repr, theirs))
            merged[key] = [value for value in ours if repr(value) in allowed]
        elif key == "required":
            merged[key] = list(dict.fromkeys(ours + theirs))
        elif key == "properties":
            merged[key] = ours | {n: _both(ours.get(n, True), part) for n, part in theirs.items()}
        elif key in ("items", "additionalProperties"):
            merged[key] = _both(ours, theirs)
        elif key in _LOWER_BOUNDS or key in _UPPER_BOUNDS:
            merged[key] = (max if key in _LOWER_BOUNDS else min)(ours, theirs)
        if (key in ("type", "enum") and not merged[key]) or (key == "const" and ours != theirs):
            return None
    return merged


def _both(first: Json | bool, second: Json | bool) -> Json | bool:
    if first is False or second is False:
        return False
    if first is True or second is True or first is second:
        return second if first is True else first
    return {"allOf": [first, second]}
