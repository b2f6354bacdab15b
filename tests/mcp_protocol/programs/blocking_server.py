"""An MCP server with one thread, which answers nothing else during a call."""

import json
import sys

from fake_server import Fake

fake = Fake(json.loads(sys.argv[1]))
for line in sys.stdin:
    message = json.loads(line)
    if message.get("params", {}).get("arguments", {}).get("flood"):
        while True:
            sys.stdout.write("x" * (1 << 20))
    if reply := fake.handle(message):
        print(json.dumps(reply), flush=True)
