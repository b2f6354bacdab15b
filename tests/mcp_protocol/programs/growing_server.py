"""An SDK server that announces a new tool to those who have subscribed."""

from mcp.server import CacheHint, MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("growing", cache_hints={"tools/list": CacheHint(ttl_ms=3_600_000)})


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "here", name="grown")
    await ctx.notify_tools_changed()
    return "grew"


server.run()
