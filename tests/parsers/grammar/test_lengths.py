"""xgrammar bans every escape from a string with a length bound or a pattern."""

import pytest

from gateway.engines.structural_tag import structural_tag
from parsers.schema.document import Schema
from tests.support.families import FAMILIES
from tests.support.replies import job_for
from tests.support.vocabulary import tool

BOUNDED = {"type": "string", "minLength": 1, "maxLength": 10}
EVERYWHERE = {
    "type": "object",
    "properties": {
        "bare": BOUNDED,
        "nullable": BOUNDED | {"type": ["string", "null"]},
        "untyped": {"maxLength": 3},
        "list": {"type": "array", "prefixItems": [BOUNDED], "items": {"$ref": "#/$defs/text"}},
        "union": {"type": "array", "items": {"minLength": 2, "anyOf": [BOUNDED, {"const": 1}]}},
        "map": {"type": "object", "additionalProperties": BOUNDED, "propertyNames": BOUNDED},
        "matched": {"type": "object", "patternProperties": {"^x$": BOUNDED}},
        "rest": {"type": "object", "unevaluatedProperties": BOUNDED, "if": {}, "then": BOUNDED},
    },
    "$defs": {"text": BOUNDED},
}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("family", ["kimi-k3", *FAMILIES])
def test_no_length_bound_reaches_the_engine(k3, small, family, strict):
    model = k3 if family == "kimi-k3" else small(family)
    schema = EVERYWHERE | {"properties": dict(EVERYWHERE["properties"])}
    if strict:
        del schema["properties"]["matched"]  # It cannot be checked beside "rest".
    wanted = {"name": "n", "schema": schema, "strict": strict}
    for request in (
        {"tools": [tool("run", schema, strict=strict)], "tool_choice": "required"},
        {"response_format": {"type": "json_schema", "json_schema": wanted}},
    ):
        tag = structural_tag(job_for(model, request).grammar)
        assert "union" in tag and "Length" not in tag


@pytest.mark.parametrize(
    ("pattern", "is_kept"),
    [
        *((each, False) for each in (r"\S", "^fix: ", "^.+$", "^[^<]*$", r"^C:\\\w+$", '^a"b$')),
        *((each, False) for each in (r"^a\nb$", "^a\tb$", r"^[a-z\n]+$")),
        *((each, True) for each in (r"^[A-Z]{2}-\d{3}$", r"^\d+\s\w+$", r"^a\.b\$$", "^(a|b) c$")),
    ],
)
def test_a_pattern_reaches_the_engine_only_if_it_needs_no_escape(pattern, is_kept):
    root = {"type": "array", "items": {"type": "string", "pattern": pattern}}
    assert ("pattern" in Schema(root, strict=True).portable(root)["items"]) == is_kept
