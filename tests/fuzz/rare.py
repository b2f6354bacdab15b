"""Seeds for the events and keywords that ordinary replies and schemas do not have."""

from support.server import chunk

ERROR = {"error": {"code": 429, "type": "rate_limit", "message": "Slow down."}}
FUNCTION = {"name": "look_up", "arguments": {"n": 1}}


def _block(content, *deltas):
    start = {"type": "content_block_start", "index": 0, "content_block": content}
    return [start, *({"type": "content_block_delta", "index": 0, "delta": d} for d in deltas)]


def _item(item):
    return [{"type": f"response.output_item.{when}", "item": item} for when in ("added", "done")]


def _parts(*parts):
    return [{"candidates": [{"content": {"parts": [part]}}]} for part in parts]


def _step(step, *deltas):
    start = {"event_type": "step.start", "index": 0, "step": step}
    return [start, *({"event_type": "step.delta", "index": 0, "delta": d} for d in deltas)]


def _converse(start, *deltas):
    rest = ({"contentBlockDelta": {"delta": delta}} for delta in deltas)
    return [{"contentBlockStart": {"start": start}}, *rest]


RARE = {
    "openai-chat": [
        [ERROR],
        [chunk(reasoning_details=[{"type": "reasoning.text", "text": "a"}], content="b")] * 2,
        [chunk(content=[{"type": "thinking", "thinking": [{"text": "a"}]}, {"text": "b"}])],
        [chunk(reasoning="a", refusal="no"), chunk(reasoning_content="b", extra_content={"a": 1})],
        [chunk(tool_calls=[{"id": "c", "function": FUNCTION, "extra_content": {"a": 1}}])] * 2,
    ],
    "openai-responses": [
        [ERROR],
        _item({"type": "web_search_call", "id": "w", "status": "completed"}),
        _item({"type": "function_call", "call_id": "c", "status": "incomplete", **FUNCTION}),
        _item({"type": "message", "content": [{"type": "refusal", "annotations": [{}]}]}),
        [{"type": "response.function_call_arguments.delta", "delta": "{}"}],
    ],
    "anthropic": [
        [ERROR],
        _block(
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"q":"\\ud83d"}'},
        )
        + _block({"type": "web_search_tool_result", "tool_use_id": "s", "content": []}),
        _block({"type": "text", "text": "a"}, {"type": "citations_delta", "citation": {"a": 1}}),
        _block({"type": "compaction"}, {"type": "compaction_delta", "content": "a"}),
        _block({"type": "tool_use", "id": "c", "name": "key", "toolset_name": "computer"}),
        [{"type": "message_delta", "delta": {"container": {"id": "k"}, "stop_details": {"a": 1}}}],
    ],
    "gemini": [
        [ERROR],
        [{"promptFeedback": {"blockReason": "SAFETY", "blockReasonMessage": "no"}}],
        _parts({"executableCode": {"code": "1"}}, {"text": "", "thoughtSignature": "c2ln"}),
        _parts(
            {"functionCall": {"name": "look_up", "willContinue": True}},
            {"functionCall": {"partialArgs": [{"jsonPath": "$.a[0]['b']", "stringValue": "x"}]}},
            {"functionCall": {"name": "click", "args": {"safety_decision": {}}}},
        ),
    ],
    "gemini-interactions": [
        [ERROR],
        _step(
            {"type": "model_output"},
            {"type": "text", "text": "a"},
            {"type": "text_annotation_delta", "annotations": [{}]},
            {"type": "image", "data": "AAAA"},
        ),
        _step({"type": "thought"}, {"type": "thought_summary", "content": {"text": "a"}}),
        _step({"type": "function_call", "id": "c", **FUNCTION})
        + _step({"type": "function_result", "call_id": "c"}, {"type": "function_result"}),
    ],
    "bedrock": [
        [{"throttlingException": {"message": "Slow down."}}],
        _converse(
            {"toolUse": {"toolUseId": "s", "name": "search", "type": "server_tool_use"}},
            {"toolUse": {"input": "{}"}},
        )
        + _converse({"toolResult": {"toolUseId": "s"}}, {"toolResult": [{"text": "a"}]}),
        _converse({}, *[{"reasoningContent": {"redactedContent": "AAAA"}}] * 2, {"text": "a"}),
    ],
}
_OLD_FIELDS = {
    "a": {"type": "array", "items": [{"$ref": "#/definitions/b"}], "additionalItems": False},
    "c": {"type": "object", "dependencies": {"a": ["c"]}, "prefixItems": [{}], "const": {}},
}
RARE_SCHEMAS = [
    {
        "$schema": f"http://json-schema.org/draft-0{draft}/schema#",
        "properties": _OLD_FIELDS,
        "definitions": {"b": {"type": "string"}},
    }
    for draft in (4, 7)
] + [
    {"properties": {"a": {"$ref": "#/x/0"}}, "x": [{"type": "object", "required": ["a"]}]},
    {"properties": {"a": {"$ref": "#b"}, "b": {"$anchor": "b", "if": {}, "then": {"enum": [1]}}}},
]
