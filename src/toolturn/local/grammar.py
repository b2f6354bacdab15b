"""llguidance grammars that hold a model's output to JSON Schemas."""

import functools
import json
import logging
from collections.abc import Sequence

from toolturn._util.schemas import Schema, nodes, transform
from toolturn.messages import Declaration
from toolturn.providers.text.calls import CLOSE, OPEN

log = logging.getLogger("toolturn")

_HEADER = "%llguidance {}\n"
# Free whitespace lets a small model pad for ever. `lenient` skips keywords that no grammar can
# express; validation still holds the arguments to them.
_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_COMBINING = frozenset({"if", "anyOf", "oneOf", "$ref", "patternProperties"})


def calls_grammar(tools: Sequence[Declaration], most: int) -> str:
    """One to `most` calls, as the text protocol writes them."""
    more = f' ("\\n" tagged){{0,{most - 1}}}' if most > 1 else ""
    rules = [
        f"start: tagged{more}",
        f'tagged: "{OPEN}" call "{CLOSE}"',
        "call: " + " | ".join(f"call{number}" for number in range(len(tools))),
    ]
    for number, tool in enumerate(tools):
        head = _literal(f'{{"name": {_literal(tool.name)}, "arguments": ')
        rules.append(f'call{number}: {head} arguments{number} "}}"')
        rules.append(f"arguments{number}: {_json_rule(tool.name, json.dumps(tool.schema))}")
    return _HEADER + "\n".join(rules)


def answer_grammar(schema: Schema) -> str:
    return f"{_HEADER}start: {_json_rule('the answer', json.dumps(schema))}"


def opening_grammar(first_words: str) -> str:
    """Any text that starts with these words."""
    return f"{_HEADER}start: {_literal(first_words)} /(?s:.+)/"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@functools.lru_cache(1024)
def _json_rule(owner: str, schema_json: str) -> str:
    from llguidance import LLMatcher

    def rule(schema: Schema) -> str:
        return f"%json {json.dumps({'type': 'object', **schema, 'x-guidance': _STYLE})}"

    schema = json.loads(schema_json)
    # llama.cpp silently runs unconstrained under a grammar that does not compile.
    for candidate in (rule(_closed(schema)), rule(schema)):
        failed, problems = LLMatcher.validate_grammar_with_warnings(f"start: {candidate}")
        if not failed:
            return candidate
    why = problems[0].partition("\n")[0]
    log.warning("The schema of %s has no grammar (%s), so any JSON object may come.", owner, why)
    return rule({})


def _closed(schema: Schema) -> Schema:
    """Left open, an object invites a small model to make up keys."""

    def close(node: Schema) -> Schema:
        return {"additionalProperties": False, **node} if node.get("properties") else node

    # Where an object's keys are spread over several nodes, closing one would forbid the others'.
    spread = any(
        "allOf" in node or ("properties" in node and _COMBINING & node.keys())
        for node, _ in nodes(schema)
    )
    return schema if spread else transform(schema, close)
