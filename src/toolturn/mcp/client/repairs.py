"""Repairs to replies that the SDK would refuse whole because of one flaw in them."""

from typing import Any

from anyio.abc import ObjectReceiveStream
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ContentBlock, ErrorData, JSONRPCError
from mcp.types.methods import validate_server_result
from pydantic import TypeAdapter, ValidationError

from toolturn._util.text import encode, preview
from toolturn.mcp.client.requester import current_requester
from toolturn.mcp.shared import log

_block: TypeAdapter[Any] = TypeAdapter(ContentBlock)


class BadRepliesAsErrors(ObjectReceiveStream[Any]):
    """Over stdio the SDK skips a malformed reply, and its request would wait until its timeout."""

    def __init__(self, messages: Any) -> None:
        self._messages = messages

    async def receive(self) -> Any:
        message = await self._messages.receive()
        for problem in message.errors() if isinstance(message, ValidationError) else ():
            match problem:
                case {"loc": (_, "method"), "type": "missing", "input": {"jsonrpc": _, "id": key}}:
                    if type(key) in (int, str):
                        error = ErrorData(code=PARSE_ERROR, message="its reply is not valid MCP")
                        return SessionMessage(JSONRPCError(jsonrpc="2.0", id=key, error=error))
        return message

    async def aclose(self) -> None:
        await self._messages.aclose()


async def repair(message: Any, send: Any) -> Any:
    result = await send(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        version = message.context.protocol_version
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}
        tools = (_tool(declared, result, version) for declared in result["tools"])
        return {**result, "tools": [tool for tool in tools if tool]}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        return _call_result(result)
    return result


def _tool(declared: Any, page: dict[str, Any], version: str) -> dict[str, Any] | None:
    """Only what is used, so that a flaw elsewhere does no harm."""
    name = declared.get("name") if isinstance(declared, dict) else declared
    try:
        hints = declared.get("annotations")
        hints = hints if isinstance(hints, dict) else {}
        schema = {k: v for k, v in (declared.get("inputSchema") or {}).items() if v is not None}
        tool = {
            "name": name,
            "description": declared.get("description") or declared.get("title") or "",
            "inputSchema": {"type": "object", **(schema or {"properties": {}})},
            "annotations": {k: hints.get(k) is True for k in ("readOnlyHint", "idempotentHint")},
        }
        validate_server_result("tools/list", version, {**page, "tools": [tool]})
    except (AttributeError, ValidationError):
        requester = current_requester.get()
        shown = requester.mask(preview(name))
        log.warning("%s: the tool %s is malformed, and is left out.", requester.target, shown)
        return None
    return tool


def _call_result(result: dict[str, Any]) -> dict[str, Any]:
    content = result.get("content") or []
    blocks = [
        _block_or_text(block) for block in (content if isinstance(content, list) else [content])
    ]
    repaired = {**result, "content": blocks, "isError": bool(result.get("isError"))}
    repaired["resultType"] = "complete"
    # The handshake era allows only an object here.
    if not isinstance(structured := result.get("structuredContent"), dict | None):
        repaired["structuredContent"] = {"result": structured}
    return repaired


def _block_or_text(block: Any) -> Any:
    try:
        _block.validate_python(block, by_name=False)
        if "type" in block:
            return block
    except ValidationError:
        pass
    return {"type": "text", "text": block if isinstance(block, str) else encode(block).decode()}
