"""A server on the official SDK whose tools fail with the words that they are given."""

from mcp import types
from mcp.server import MCPServer
from mcp.shared.exceptions import MCPError

server = MCPServer("bank")


@server.tool()
def pay(words: str, form: str) -> types.CallToolResult:
    """Pay."""
    if form == "crash":
        raise KeyError(words)
    if form == "json-rpc":
        raise MCPError(types.INTERNAL_ERROR, words)
    return types.CallToolResult(content=[types.TextContent(text=words)], is_error=True)


server.tool(name="balance", annotations=types.ToolAnnotations(read_only_hint=True))(pay)
server.run()
