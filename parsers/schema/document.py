"""Turns a client's JSON Schema into what grammar engines enforce correctly.

xgrammar ignores some keywords, and any that stand beside `$ref` or `anyOf`, and refuses an entire
grammar over one malformed value. What no grammar expresses is left out here, for a validator to
check. A strict schema with a malformed part is refused, and any other loses that part alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from parsers.schema.algebra import (
    LOWER_BOUNDS,
    UPPER_BOUNDS,
    SchemaError,
    intersect,
    split_by_type,
    types_of,
)
from parsers.schema.budget import BYTES_PER_PART, BYTES_PER_SCHEMA, Budget, own_size
from parsers.schema.keywords import NOT_IN_GRAMMARS, WELL_FORMED, modernized
from parsers.schema.order import Order
from parsers.schema.patterns import anchored, needs_escapes
from renderers.conversation import Json

MAX_DEPTH = 48
_BYTES_PER_LISTED_VALUE = 40
_MOST_PROPERTIES_IN_OWN_ORDER = 32  # Each further order of an object takes time to compile.

_COMBINATORS = ("$ref", "allOf", "anyOf", "oneOf")
_UNEVALUATED = {"unevaluatedProperties": "additionalProperties", "unevaluatedItems": "items"}


class Schema:
    """One schema document. Its methods take any part of it, and follow its references."""

    def __init__(
        self, root: Json, strict: bool, budget: Budget | None = None, shown: Sequence[Order] = ()
    ) -> None:
        """`shown` are the orders that the prompt may give properties, if not the schema's own."""
        self.root = root
        self._shown = shown
        self._strict = strict
        self._budget = budget or Budget()
        self._left = BYTES_PER_SCHEMA

    def branches(self, node: Json | bool) -> list[Json]:
        """What `node` allows, as schemas with no combinator at the top and at most one type."""
        found: list[Json] = []
        for flat in self._flatten(node, ()):
            self.spend(len(flat.get("enum", ())) * _BYTES_PER_LISTED_VALUE)
            found += split_by_type(flat, self._budget.matching)
        return found

    def orders(self, shape: Json) -> list[tuple[str, ...]]:
        """The orders in which an object's properties may be written. No two are the same."""
        own = tuple(properties(shape))
        required = set(shape.get("required", ()))
        found = [tuple(order(own, required)) for order in self._shown]
        if not found or len(own) <= _MOST_PROPERTIES_IN_OWN_ORDER:
            found.append(own)
        return list(dict.fromkeys(found))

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
        written |= definitions.shared
        return document | {"$defs": written} if written else document

    def _rewrite(self, node: Json | bool, definitions: _Definitions, depth: int) -> Json:
        if node is False:
            raise SchemaError("a part of it allows no value")
        schema = self._for_engines(node, depth)
        constraints = schema.keys() & WELL_FORMED.keys()
        # Engines ignore what stands beside a combinator or a list of values.
        beside = len(constraints) > 1 and constraints.intersection(_COMBINATORS)
        listed = constraints & {"enum", "const"} and len(constraints - {"type"}) > 1
        if (
            beside
            or listed
            or "allOf" in schema
            or False in (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
        ):
            return definitions.refer(node, merge=True)
        if "$ref" in schema:
            reference = schema["$ref"]
            return schema | definitions.refer(self.resolve(reference), reference=reference)

        def inner(part: Json | bool) -> Json:
            return self._rewrite(part, definitions, depth + 1)

        # xgrammar bars every escape, and so quotes and newlines, from a string that has these.
        schema.pop("minLength", None)
        schema.pop("maxLength", None)
        if needs_escapes(schema.get("pattern", "")):
            del schema["pattern"]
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
        return self._in_each_order(schema, definitions) if "properties" in schema else schema

    def _in_each_order(self, schema: Json, definitions: _Definitions) -> Json:
        """An object's schema, as a union with one branch for each order of its properties."""
        orders = self.orders(schema)
        parts = schema["properties"]
        if len(orders) > 1:
            # The branches share their parts, or the size would double with each level of nesting.
            schema = {key: value for key, value in schema.items() if key in WELL_FORMED}
            parts = {name: definitions.share(part) for name, part in parts.items()}
            if isinstance(schema.get("additionalProperties"), dict):
                schema["additionalProperties"] = definitions.share(schema["additionalProperties"])
            if "patternProperties" in schema:
                matched = schema["patternProperties"].items()
                schema["patternProperties"] = {key: definitions.share(p) for key, p in matched}
        branches = [
            schema | {"properties": {name: parts[name] for name in order}} | definitions.mark(order)
            for order in orders
        ]
        return branches[0] if len(branches) == 1 else {"anyOf": branches}

    def _flatten(self, node: Json | bool, path: tuple[int, ...]) -> list[Json]:
        if node is False or id(node) in path:  # A cycle that passes through no value adds none.
            return []
        schema = self._for_engines(node, len(path))
        path = (*path, id(node))
        found = [{key: value for key, value in schema.items() if key not in _COMBINATORS}]
        groups = [[part] for part in schema.get("allOf", ())]
        groups += [schema[key] for key in ("anyOf", "oneOf") if key in schema]
        groups += [[self.resolve(schema["$ref"])]] if "$ref" in schema else []
        for group in groups:
            options = [flat for part in group for flat in self._flatten(part, path)]
            # Each pair holds a copy of both. One copy of each option is already paid for.
            self.spend(len(options) * sum(map(own_size, found)))
            if len(found) > 1:
                self.spend((len(found) - 1) * sum(map(own_size, options)))
            both = (intersect(first, second) for first in found for second in options)
            found = [merged for merged in both if merged is not None]
        return found

    def _for_engines(self, node: Json | bool, depth: int) -> Json:
        """A shallow copy of `node` with only what engines take."""
        given = self.keywords(node, depth)
        schema = {key: value for key, value in given.items() if key not in NOT_IN_GRAMMARS}
        schema.pop("contentSchema", None)
        for unevaluated, additional in _UNEVALUATED.items():
            if given.get(unevaluated, False) is not False:
                schema.setdefault(additional, True)
        if "pattern" in schema:
            self.spend(len(schema["pattern"]) * BYTES_PER_PART)
            schema["pattern"] = anchored(schema["pattern"])
            if schema["pattern"] is None:
                del schema["pattern"]
        name_patterns = schema.get("patternProperties", ())
        self.spend(sum(map(len, name_patterns)) * BYTES_PER_PART)
        if not all(map(anchored, name_patterns)):
            del schema["patternProperties"]
            schema["additionalProperties"] = True
        return _integer_bounds(schema)

    def keywords(self, node: Json | bool, depth: int) -> Json:
        """A shallow copy of `node` in the current draft, with no malformed keyword."""
        if depth > MAX_DEPTH:
            raise SchemaError(f"it nests more than {MAX_DEPTH} deep")
        given = {} if isinstance(node, bool) else modernized(node)
        given.pop("$defs", None)
        given.pop("definitions", None)
        self.spend(own_size(given))
        schema: Json = {}
        for key, value in given.items():
            if key in ("$dynamicRef", "$recursiveRef"):
                self._give_up(f"{key!r} is not supported")
            elif key not in WELL_FORMED or WELL_FORMED[key](value):
                schema[key] = value
            elif value is not None:
                self._give_up(f"{key!r} has an invalid value")
        for lower, upper in zip(LOWER_BOUNDS, UPPER_BOUNDS, strict=True):
            if schema.get(lower, -math.inf) > schema.get(upper, math.inf):
                self._give_up(f"no value fits between {lower!r} and {upper!r}")
                del schema[lower], schema[upper]
        return schema

    def resolve(self, reference: str) -> Json | bool:
        """The target of a `$ref`. Only pointers into this document count: nothing is fetched."""
        start, *steps = unquote(reference).split("/")
        target: Any = self.root if start == "#" else None
        for step in steps:
            if isinstance(target, list):
                is_index = step.isdecimal() and len(step) < 9 and int(step) < len(target)
                target = target[int(step)] if is_index else None
                continue
            name = step.replace("~1", "/").replace("~0", "~")
            target = target.get(name) if isinstance(target, dict) else None
        if isinstance(target, dict | bool):
            return target
        self._give_up(f"the reference {reference!r} does not point into the schema")
        return True

    def _give_up(self, reason: str) -> None:
        if self._strict:
            raise SchemaError(reason)

    @property
    def spent(self) -> int:
        return BYTES_PER_SCHEMA - self._left

    def spend(self, size: int) -> None:
        self._left -= size
        self._budget.spend(size)
        if self._left < 0:
            raise SchemaError(f"it expands to more than {BYTES_PER_SCHEMA >> 20} MB")


class _Definitions:
    """The `$defs` of a document being written."""

    def __init__(self) -> None:
        self.wanted: list[tuple[str, Json | bool, bool]] = []
        self.shared: dict[str, Json] = {}
        self._names: dict[tuple[int, bool], str] = {}
        self._taken: set[str] = set()
        self._orders: dict[frozenset[str], dict[tuple[str, ...], int]] = {}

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

    def mark(self, order: tuple[str, ...]) -> Json:
        """A keyword that sets an object apart from those with its properties in another order.

        xgrammar would take them for one schema, and give them all the order of the first.
        """
        numbers = self._orders.setdefault(frozenset(order), {})
        number = numbers.setdefault(order, len(numbers))
        return {"x-order": number} if number else {}

    def share(self, written: Json) -> Json:
        """A short schema that stands for one which is already rewritten."""
        constraints = written.keys() & WELL_FORMED.keys()
        if constraints <= {"type", "$ref"}:
            return {key: written[key] for key in constraints}
        name = f"shared-{len(self.shared)}"
        self.shared[name] = written
        return {"$ref": f"#/$defs/{name}"}


def properties(schema: Json) -> dict[str, Json | bool]:
    """The members that an object may have by name: those described, and those only required."""
    found = dict(schema.get("properties", {}))
    for name in schema.get("required", ()):
        found.setdefault(name, schema.get("additionalProperties") or True)
    return {name: part for name, part in found.items() if part is not False}


def _integer_bounds(schema: Json) -> Json:
    """The schema, with an integer's bounds rounded to the 64-bit integers that xgrammar needs."""
    if "integer" in types_of(schema) and "number" not in types_of(schema):
        roundings = (math.ceil, math.floor, math.floor, math.ceil)
        for key, rounded in zip(LOWER_BOUNDS[:2] + UPPER_BOUNDS[:2], roundings, strict=True):
            if key in schema:
                schema[key] = max(-(2**63) + 1, min(2**63 - 1, rounded(schema[key])))
    return schema
