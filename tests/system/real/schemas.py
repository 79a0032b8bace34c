"""Varied schemas that a reply must follow exactly."""

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
COLOUR = {"type": "string", "enum": ["red", "green", 'a <b> & "c"']}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def array(items, most=3, **more):
    return {"type": "array", "items": items, "maxItems": most, **more}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


SCHEMAS = {
    "empty": record(),
    "string": record(city=STRING),
    "two strings": record(path=STRING, text=STRING),
    "optional": record(["a"], a=STRING, b=INTEGER, c={"type": "boolean"}),
    "all optional": record([], a=INTEGER, b=COLOUR),
    "integer range": record(n=INTEGER | {"minimum": -3, "maximum": 40}),
    "fractional bound": record(n=INTEGER | {"minimum": 0.5, "maximum": 9.5}),
    "huge bound": record(n=INTEGER | {"minimum": 0, "maximum": 2**64}),
    "multiple": record(n=INTEGER | {"multipleOf": 5, "minimum": 0, "maximum": 100}),
    "number range": record(x={"type": "number", "exclusiveMinimum": 0, "maximum": 1}),
    "boolean and null": record(a={"type": "boolean"}, b={"type": "null"}),
    "enum": record(colour=COLOUR),
    "mixed enum": record(a={"enum": ["1", 1, None, True, 2.5]}),
    "const": record(a={"const": "<b>"}, b={"const": 7}, c={"const": ""}),
    "type list": record(a={"type": ["string", "null"]}, b={"type": ["integer", "boolean"]}),
    "anyOf": record(a={"anyOf": [COLOUR, INTEGER, record(x=INTEGER)]}),
    "oneOf": record(a={"oneOf": [record(k={"const": "a"}), record(k={"const": "b"}, n=INTEGER)]}),
    "allOf": record(a={"allOf": [{"type": "number", "minimum": 2}, INTEGER | {"maximum": 6}]}),
    "beside a union": record(a=array({"minimum": 5, "anyOf": [INTEGER, {"type": "null"}]})),
    "integers": record(a=array(INTEGER, minItems=1)),
    "strings": record(a=array(STRING)),
    "tuple": record(
        a={"type": "array", "prefixItems": [COLOUR, INTEGER], "minItems": 2, "items": False}
    ),
    "matrix": record(a=array(array(INTEGER, 2), 2)),
    "nested": record(a=record(b=record(c=STRING, d=COLOUR))),
    "edits": record(edits=array(record(old=STRING, new=STRING), 2)),
    "reference": record(a=ref("Tag"), b=ref("Colour"))
    | {"$defs": {"Tag": record(n=INTEGER), "Colour": COLOUR}},
    "old reference": record(a={"$ref": "#/definitions/N"}) | {"definitions": {"N": INTEGER}},
    "recursion": record(head=ref("Node"))
    | {"$defs": {"Node": record(next={"anyOf": [ref("Node"), {"type": "null"}]})}},
    "root recursion": record(["n"], n=COLOUR, child={"$ref": "#"}),
    "top-level union": {"anyOf": [record(a=INTEGER), record(b=COLOUR)]},
    "top-level reference": ref("Top") | {"$defs": {"Top": record(a=INTEGER)}},
    "map": record(a={"type": "object", "additionalProperties": INTEGER, "maxProperties": 2}),
    "additional": record(n=COLOUR) | {"additionalProperties": {"type": "boolean"}},
    "only required": {"type": "object", "required": ["a"], "additionalProperties": INTEGER},
    "odd keys": record(**{'say "hi"': INTEGER, "q&a": COLOUR, "城市": STRING, "a<b": INTEGER}),
    "pattern": record(code=STRING | {"pattern": r"^[A-Z]{2}-\d{3}$"}),
    "formats": record(a=STRING | {"format": "uuid"}, b=STRING | {"format": "ipv4"}),
}

# Those that a grammar enforces only in part, so that a validator must check the rest.
CHECKED_SCHEMAS = {
    "short string": record(a=STRING | {"maxLength": 10}),
    "short nested string": record(a=array(STRING | {"minLength": 2, "maxLength": 6}, minItems=1)),
    "not empty": record(a=STRING | {"minLength": 1}),
    "unique": record(a=array(COLOUR, uniqueItems=True)),
    "contains": record(a=array(COLOUR, contains={"const": "red"})),
    "not": record(a=COLOUR | {"not": {"const": "red"}}),
    "overlapping oneOf": record(a={"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}),
    "open pattern": record(a=array(STRING | {"pattern": "^[^a-m]"}, 1, minItems=1)),
    "lookahead": record(a=STRING | {"pattern": "^(?![a-m])"}),
    "dependent": record([], b=COLOUR, a=COLOUR) | {"dependentRequired": {"a": ["b"]}},
    "condition": record(n={"enum": [1, 2]}, c=COLOUR)
    | {"if": {"properties": {"n": {"const": 1}}}, "then": {"properties": {"c": {"const": "red"}}}},
    "few properties": record([], b=COLOUR, a=COLOUR) | {"maxProperties": 1},
}
