"""From an OpenAPI file to the first request to a model, beside fastmcp.

Each figure is that of a fresh process, imports included. toolturn loads the file and sends an
agent's first request to a loopback mock. fastmcp loads the file and lists its tools as JSON, and
is spared the request. No call is made to the API.

    python -m venv PEER && PEER/bin/pip install -r benchmarks/openapi-requirements.txt
    python benchmarks/openapi.py --peer PEER/bin/python --github FILE --stripe FILE
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TOOLTURN = """
import sys
from toolturn import Agent, Model
from toolturn.openapi import connect

file, url, *prompts = sys.argv[1:]
model = Model("compatible:mock", base_url=url, api_key="none", stream=False)
agent = Agent(model, tools=[connect(file, base_url=url)])
for prompt in prompts:
    assert agent.run(prompt).text == "Done."
"""
ENDING = """
import resource
usage = resource.getrusage(resource.RUSAGE_SELF)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
FASTMCP = """
import asyncio, json, sys
import httpx2
from fastmcp import FastMCP

file, url = sys.argv[1:]
with open(file, "rb") as opened:
    server = FastMCP.from_openapi(json.load(opened), client=httpx2.AsyncClient(base_url=url))
tools = asyncio.run(server.list_tools())
assert tools
json.dumps([[tool.name, tool.description, tool.parameters] for tool in tools])
"""
# Model-written, before any of them was run.
PROMPTS = {
    "github": """Open an issue about the login bug
        List the open pull requests
        Merge pull request 12
        Create a private repository
        Add a comment to issue 7
        Who starred this repository?
        Publish a release for version 2
        Re-run the failed workflow
        Protect the main branch
        Invite Ann as a collaborator
        Search the code for TODO
        Show the latest commits
        Delete the old branch
        Add a webhook for pushes
        Request a review from Bob
        List the members of my organization
        Create a gist of this snippet
        Show the Dependabot alerts
        Add the label bug to issue 3
        Get the contents of the README""",
    "stripe": """Refund the last charge
        Create a customer named Ann
        Start a monthly subscription
        Cancel this subscription
        List the unpaid invoices
        Create a payment intent for 20 dollars
        Make a checkout session
        What is my balance?
        Pay out 100 euros to my bank
        Create a coupon for 10 percent off
        Add a product called Tea
        Change the price of the plan
        Submit evidence for the dispute
        Attach a payment method to the customer
        Send the invoice
        Create a connected account
        Transfer money to the seller
        Add a webhook endpoint
        Issue a virtual card
        Create a tax rate of 20 percent""",
}
REPLY = {"choices": [{"index": 0, "message": {"content": "Done."}, "finish_reason": "stop"}]}


class Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.sizes.append(len(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode())

    def log_message(self, *arguments):
        pass


def measure(python, program, *arguments):
    """CPU seconds and peak megabytes, up to the program's last line."""
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
    env = os.environ | quiet
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled already
    output = subprocess.check_output([python, "-c", program + ENDING, *arguments], env=env)
    return [float(figure) for figure in output.split()]


def report(name, file, server, options):
    url = f"http://127.0.0.1:{server.server_port}"
    prompts = [line.strip() for line in PROMPTS[name].splitlines()]
    server.sizes = []
    measure(sys.executable, TOOLTURN, file, url, *prompts)  # each prompt is a new conversation
    sizes = [size / 1000 for size in server.sizes]
    print(f"{name}: first request {statistics.median(sizes):.1f} KB median, {max(sizes):.1f} most")

    commands = {"toolturn": (sys.executable, TOOLTURN, file, url, prompts[0])}
    if options.peer:
        commands["fastmcp"] = options.peer, FASTMCP, file, url
    runs = [{who: measure(*line) for who, line in commands.items()} for _ in range(options.runs)]
    seconds = {who: statistics.median(run[who][0] for run in runs) for who in commands}
    for who, cpu in seconds.items():
        peak = max(run[who][1] for run in runs)
        print(f"  {who:9}{cpu:6.2f} CPU s {peak:6.0f} MB {cpu / seconds['toolturn']:6.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--github", default=os.environ.get("GITHUB_OPENAPI"))
    parser.add_argument("--stripe")
    parser.add_argument("--peer", help="a Python that has fastmcp")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    files = {name: Path(given) for name in PROMPTS if (given := getattr(options, name))}
    if not files:
        parser.error("give --github, --stripe or both")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server, tempfile.TemporaryDirectory() as to:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name, file in files.items():
            if file.suffix == ".gz":
                plain = Path(to, file.stem)
                plain.write_bytes(gzip.decompress(file.read_bytes()))
                file = plain
            report(name, file, server, options)


if __name__ == "__main__":
    main()
