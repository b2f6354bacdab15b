"""Turning stored runs into eval cases."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from toolturn._util.schemas import Schema
from toolturn._util.text import parse_arguments
from toolturn.events import RunState
from toolturn.messages import Assistant, Media, ToolCall, ToolsAdded, User
from toolturn.quality._internal import INTERNAL_TOOLS, coerce
from toolturn.store import StoreLocation, open_store


def cases_from_runs(
    store: StoreLocation, run_ids: Iterable[str] = (), *, limit: int = 1000
) -> list[dict[str, Any]]:
    """A case for each run, expecting what the model did. By default, the latest completed runs.

    Calls that were invalid are left out, and so are runs whose prompt is not plain text.

    Args:
        store: A store, the path of its file, or a `postgresql://` URL.
        run_ids: The runs to take, in place of the latest.
        limit: How many of the latest runs to take.
    """
    opened = open_store(store)
    try:
        ids = list(run_ids)
        if not ids:
            newest_first = opened.runs(status="completed", limit=limit)
            ids = [run.id for run in reversed(newest_first)]
        cases = (_case(RunState.replay(opened.read(run_id))) for run_id in ids)
        return [case for case in cases if case]
    finally:
        if opened is not store:
            opened.close()


def _case(state: RunState) -> dict[str, Any] | None:
    start = state.start
    *earlier, prompt = start.messages or (None,)
    if not isinstance(prompt, User) or any(isinstance(part, Media) for part in prompt.parts):
        return None
    valid = {
        id(call.request): call
        for call in state.calls
        if call.error not in ("validation", "unknown_tool") and call.name not in INTERNAL_TOOLS
    }
    schemas = {tool.name: tool.schema for tool in (*start.tools, *state.added.values())}
    steps: list[list[dict[str, Any]]] = []
    results: dict[str, list[str]] = {}
    for entry in state.replies:
        calls = [valid[id(request)] for request in entry.reply.calls if id(request) in valid]
        for call in calls:
            results.setdefault(call.name, []).append(call.result.text if call.result else "")
        if calls:
            steps.append([_expected(call.request, schemas.get(call.name, {})) for call in calls])
    case: dict[str, Any] = {"id": start.id, "input": prompt.text, "expect": None}
    if steps:
        case["expect"] = {"sequence": steps} if len(steps) > 1 else steps[0]
    if len(steps) > 1:
        case["results"] = {n: r[0] if len(r) == 1 else {"$each": r} for n, r in results.items()}
    if start.instructions:
        case["instructions"] = start.instructions
    if kept := [m for m in earlier if m and not isinstance(m, ToolsAdded)]:
        case["history"] = msgspec.to_builtins(
            [m.portable() if isinstance(m, Assistant) else m for m in kept]
        )
    return case


def _expected(call: ToolCall, schema: Schema) -> dict[str, Any]:
    try:
        sent = coerce(parse_arguments(call.arguments), schema).value  # "true" for true, say
    except ValueError:  # refused before it was read
        sent = {}
    # An object's own keys might be taken for matchers.
    literal = {k: {"$equals": v} if '"$' in json.dumps(v) else v for k, v in sent.items()}
    return {"tool": call.name, "arguments": literal}
