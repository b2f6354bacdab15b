"""The client that the conformance suite's client scenarios run: it calls every tool."""

import asyncio
import json
import os
import sys

import httpx2
from mcp.client.oauth import ClientCredentialsAuth

from toolturn import Toolbox
from toolturn.mcp import connect

EXAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}


async def main(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    auth = None
    if "client_secret" in given:
        # An application knows its issuer. The suite gives it only in the server's metadata.
        where = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        [issuer] = httpx2.get(where, trust_env=False).json()["authorization_servers"]
        auth = ClientCredentialsAuth(
            url,
            client_id=given["client_id"],
            client_secret=given["client_secret"],
            issuer=issuer,
            scopes=[],
        )
    async with Toolbox([connect(url, auth=auth, approval=False, elicit=lambda _: True)]) as toolbox:
        calls = [(call["name"], call["arguments"]) for call in given.get("toolCalls", ())]
        for tool in () if calls else await toolbox.list_tools():
            fields = tool.schema.get("properties", {})
            needed = tool.schema.get("required", ())
            calls.append((tool.name, {key: EXAMPLES[fields[key]["type"]] for key in needed}))
        for name, arguments in calls:
            print((await toolbox.acall(name, json.dumps(arguments))).result.text)


asyncio.run(main(sys.argv[-1]))
