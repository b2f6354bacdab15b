"""The providers' schema rules restated from their documentation, and random schemas and values.

Nothing here uses toolturn, so it can judge what toolturn sends.
"""

import json
import re

from jsonschema import Draft202012Validator, FormatChecker

from support import need_shared

FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
NEVER_STRICT = {"oneOf", "not", "if", "patternProperties", "propertyNames", "minProperties"}
NEVER_STRICT |= {"maxProperties", "uniqueItems", "contains", "prefixItems", "dependentRequired"}
NEVER_STRICT |= {"unevaluatedItems", "unevaluatedProperties"}
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
NOT_GEMINI = {"const", "discriminator", "examples", "exclusiveMinimum", "exclusiveMaximum"}
NOT_GEMINI |= {"minLength", "maxLength", "uniqueItems", "contains", "minProperties"}
LOOKAROUND = r"(?<!\\)\(\?<?[=!]"
CHECKER = FormatChecker(["date"])
CHECKER.checks("uri")(lambda value: not isinstance(value, str) or "://" in value)


def real_tools():
    """The declarations of 14 MCP servers, each name prefixed with its server's."""
    return [
        {**tool, "name": f"{path.stem}_{tool['name']}"}
        for path in sorted(need_shared("tool-schemas").glob("*.json"))
        for tool in json.loads(path.read_bytes())["tools"]
    ]


def walk(node):
    yield node
    if isinstance(node, dict):
        for keyword in "properties", "$defs":
            for child in node.get(keyword, {}).values():
                yield from walk(child)
        for keyword in "anyOf", "oneOf", "allOf", "prefixItems":
            for child in node.get(keyword, ()):
                yield from walk(child)
        for keyword in "items", "additionalProperties":
            if isinstance(node.get(keyword), dict):
                yield from walk(node[keyword])


def kinds(node):
    declared = node.get("type", [])
    return [declared] if isinstance(declared, str) else declared


def followed(node, root):
    while isinstance(node, dict) and "$ref" in node:
        target = root
        for step in node["$ref"].split("/")[1:]:
            target = target[step]
        node = {**target, **{k: v for k, v in node.items() if k != "$ref"}}
    return node


def written_out(node, root, within=()):
    """Every node at every use. Fails on recursion."""
    for inner in walk({k: v for k, v in node.items() if k != "$defs"}):
        yield inner
        if reference := inner.get("$ref"):
            assert reference not in within, "recursion"
            target = root["$defs"][reference.removeprefix("#/$defs/")]
            yield from written_out(target, root, (*within, reference))


def check(schema, target, strict):
    assert schema["type"] == "object" and isinstance(schema["properties"], dict)
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref", "$schema"}
    for node in walk(schema):
        if not isinstance(node, dict):
            assert not strict
            continue
        if "$ref" in node:
            assert node["$ref"].removeprefix("#/$defs/") in schema["$defs"]
        if "array" in kinds(node):
            assert "items" in node
        if target == "gemini":
            assert not node.keys() & NOT_GEMINI
        if target == "llama-cpp":
            assert re.fullmatch(r"\^[^\\(]*\$", node.get("pattern", "^$"))
        if strict:
            check_strict_node(node, target)
    if strict and target == "anthropic":
        assert list(written_out(schema, schema))


def check_strict_node(node, target):
    assert not node.keys() & NEVER_STRICT
    assert node.keys() & {"type", "anyOf", "$ref", "enum"}
    assert not re.search(LOOKAROUND, node.get("pattern", ""))
    assert node.get("format", "date") in FORMATS | ({"uri"} if target == "anthropic" else set())
    if "object" in kinds(node) or "properties" in node:
        assert node["additionalProperties"] is False
    if "array" in kinds(node):
        assert node["items"] and isinstance(node["items"], dict)
    if target == "anthropic":
        assert not node.keys() & (BOUNDS | {"minLength", "maxLength", "maxItems"})
        assert node.get("minItems", 0) <= 1
        assert not ("anyOf" in node and node.keys() & {"type", "properties"})
        assert not any(isinstance(option, list | dict) for option in node.get("enum", ()))
        assert not re.search(r"\\[b1-9]", node.get("pattern", ""))
    else:
        assert not node.keys() & {"default", "allOf"}
        assert "$ref" not in node or len(node) == 1
        assert set(node.get("required", ())) == set(node.get("properties", ()))


def accepts(root, node, value):
    return Draft202012Validator(root, format_checker=CHECKER).evolve(schema=node).is_valid(value)


def with_nulls(value, node, root):
    """A value as a model in OpenAI's strict mode writes it: null for what it leaves out."""
    node = followed(node, root)
    if "anyOf" in node:
        written = ((with_nulls(value, branch, root), branch) for branch in node["anyOf"])
        return next((v for v, branch in written if accepts(root, branch, v)), value)
    if isinstance(value, dict) and value.keys() <= node.get("properties", {}).keys():
        fields = node.get("properties", {}).items()
        return {k: with_nulls(value[k], s, root) if k in value else None for k, s in fields}
    if isinstance(value, list) and "items" in node:
        return [with_nulls(item, node["items"], root) for item in value]
    return value


def same_but_for_nulls(received, sent):
    """Equal, except that a field whose default is null may arrive as null."""
    if isinstance(sent, dict) and isinstance(received, dict):
        return sent.keys() <= received.keys() and all(
            same_but_for_nulls(item, sent[key]) if key in sent else item is None
            for key, item in received.items()
        )
    if isinstance(sent, list) and isinstance(received, list):
        return len(sent) == len(received) and all(map(same_but_for_nulls, received, sent))
    return received == sent


SAMPLES = {
    "string": ["", "a", "abc", "two words", "a=b"],
    "integer": [0, 1, 2, 50, -3],
    "number": [0.5, 1, 2.25],
    "boolean": [True, False],
    "null": [None],
}
FORMATTED = {"uri": "https://example.com/", "uuid": "12345678-1234-4234-8234-123456789abc"}
FORMATTED |= {"date": "2026-01-31"}


def some_value(rng, node, root, depth=0):
    """Likely, though not sure, to be valid."""
    node = followed(node, root)
    if not isinstance(node, dict) or depth > 6:
        return rng.choice([None, "x", 1, [], {"free": [1]}])
    if branches := node.get("anyOf") or node.get("oneOf") or node.get("allOf"):
        rest = {k: v for k, v in node.items() if k not in ("anyOf", "oneOf", "allOf")}
        branch = followed(rng.choice(branches), root)
        properties = rest.get("properties", {}) | branch.get("properties", {})
        return some_value(rng, {**rest, **branch, "properties": properties}, root, depth + 1)
    if "const" in node or "enum" in node:
        return rng.choice(node.get("enum") or [node["const"]])
    kind = rng.choice(kinds(node) or [*SAMPLES, "object", "array"])
    if kind == "array":
        rest = [node.get("items", {})] * rng.randrange(3) if node.get("items") is not False else []
        return [some_value(rng, s, root, depth + 1) for s in node.get("prefixItems", []) + rest]
    if kind != "object":
        return FORMATTED.get(node.get("format")) or rng.choice(SAMPLES[kind])
    fields = {
        name: child
        for name, child in node.get("properties", {}).items()
        if name in node.get("required", ()) or rng.random() < 0.5
    }
    if depth and (others := node.get("additionalProperties", {})) is not False:
        fields |= {"x_extra": others} if rng.random() < 0.4 else {}
    return {name: some_value(rng, child, root, depth + 1) for name, child in fields.items()}


LEAVES = [
    {"type": "string"},
    {"type": "string", "minLength": 1, "maxLength": 3000, "pattern": r"^(?!z)\w+$"},
    {"type": "string", "format": "uri"},
    {"type": "string", "format": "date", "default": "2026-01-01"},
    {"type": "integer", "exclusiveMinimum": 0, "default": 10},
    {"type": "number", "exclusiveMaximum": 2.5},
    {"type": ["boolean", "null"]},
    {"type": ["integer", "null"], "default": None},
    {"type": ["string", "null"], "enum": ["a"]},
    {"enum": [1, 2]},
    {"enum": ["a", 1, None], "default": None},
    {"const": "fixed"},
    {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 2},
    {"$ref": "#/$defs/Shared"},
    {"$ref": "#/$defs/Shared", "description": "Beside a reference."},
    {"allOf": [{"$ref": "#/$defs/Shared"}], "description": "Wrapped."},
    {"allOf": [{"type": "number"}, {"type": "integer", "minimum": 0}]},
    {"type": "string", "anyOf": [{"minLength": 2}, {"const": "a"}]},
]
ODD_LEAVES = [
    {},
    {"type": "object"},
    {"type": "array"},
    {"enum": [[1], {"type": "null"}]},
    {"type": "object", "additionalProperties": {"type": "integer"}},
    {"type": "object", "patternProperties": {"^x_": {}}, "additionalProperties": False},
    {"type": "string", "not": {"const": "a"}},
]
# Named like keywords, to catch a walker that takes them for keywords.
NAMES = ["type", "default", "properties", "$ref", "title", "items"]


def some_schema(rng):
    def node(depth, leaves):
        roll = rng.random() if depth < 3 else 1
        if roll < 0.15:
            return record(depth + 1, leaves)
        if roll < 0.25:
            return {"type": "array", "items": node(depth + 1, leaves)}
        if roll < 0.28:
            leading = [node(depth + 1, leaves), node(depth + 1, leaves)]
            return {"type": "array", "prefixItems": leading, "items": False}
        if roll < 0.34:
            return {"anyOf": [node(depth + 1, leaves), node(depth + 1, leaves)]}
        if roll < 0.38:
            return {"oneOf": [record(depth + 1, leaves), record(depth + 1, leaves)]}
        return rng.choice(ODD_LEAVES if rng.random() < 0.05 else leaves)

    def record(depth, leaves):
        names = rng.sample(NAMES, rng.randint(1, 3))
        return {
            "type": "object",
            "properties": {name: node(depth, leaves) for name in names},
            "required": [name for name in names if rng.random() < 0.5],
            **({"additionalProperties": False} if rng.random() < 0.9 else {}),
        }

    shared = record(2, LEAVES if rng.random() < 0.3 else LEAVES[:12])
    return {**record(0, LEAVES), "$defs": {"Shared": shared}}
