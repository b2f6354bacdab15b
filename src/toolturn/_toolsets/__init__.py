"""What the toolsets for MCP servers and REST APIs have in common."""
