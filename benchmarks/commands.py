"""Times the commands and the ready-made tools, at a usual size and at ten times that.

The figures are wall time. A command's includes starting Python, and the model is a mock.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import figure, markdown

from toolturn import Agent, tool
from toolturn.builtin import file_tools, search_documents
from toolturn.testing import Scripted, calls

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("aeioubcdglmnprst", k=7)) for _ in range(5000)]
TOOL = '''
@tool(effect="read")
def get_{name}(key: str, limit: int = 10) -> str:
    """Get {about}. Use when asked for {name}.

    Args:
        key: Its key, such as "A7".
        limit: The most to return.
    """
'''


def words(count):
    return " ".join(RANDOM.choices(WORDS, k=count))


def timed(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def command(*arguments, allowed=(0,)):
    def run():
        done = subprocess.run(
            [sys.executable, "-m", "toolturn", *arguments], capture_output=True, input=b""
        )
        assert done.returncode in allowed and b"Traceback" not in done.stderr, done.stderr

    return min(timed(run) for _ in range(3))


def cases(folder, url):
    model = ["--model", "compatible:m", "--base-url", url]

    def tools(size):
        path = folder / f"tools_{size}.py"
        bodies = (TOOL.format(name=name, about=words(12)) for name in WORDS[:size])
        path.write_text("from toolturn import tool\n" + "".join(bodies))
        return path

    def evaluate(size):
        path = folder / f"cases_{size}.jsonl"
        path.write_text(
            "\n".join(json.dumps({"input": words(9), "expect": "none"}) for _ in range(size))
        )
        return command("eval", path, "--tools", tools(10), *model, "--json")

    def store(size):
        path = folder / f"runs_{size}.db"
        if not path.exists():
            script = Scripted(*[calls("look"), "Done."] * size)
            with Agent(script, tools=[tool(lambda: words(100), name="look")], store=path) as agent:
                for _ in range(size):
                    agent.run(words(9))
        return "--store", path

    def documents(size):
        path = folder / f"documents_{size}"
        path.mkdir(exist_ok=True)
        for number in range(size):
            (path / f"{number}.md").write_text("\n\n".join(words(60) for _ in range(10)))
        return path

    def through_agent(made, name, **arguments):
        agent = Agent(Scripted(calls(name, **arguments), "Done."), tools=made)
        results = []
        elapsed = timed(lambda: results.append(agent.run("go")))
        assert results[0].calls[0].error is None
        return elapsed

    def search(size):
        return through_agent(
            [search_documents(documents(size))], "search_documents", query=words(4)
        )

    def grep(size):
        return through_agent(file_tools(documents(size)), "search_files", text="absent")

    page = folder / "runs.html"
    yield (
        "`run`: tools",
        100,
        lambda n: command("run", words(9), "-t", tools(n), *model, "--no-store"),
    )
    yield "`tools`: tools", 100, lambda n: command("tools", tools(n), "--dialect", "anthropic")
    yield "`lint`: tools", 100, lambda n: command("lint", tools(n), "--json", allowed=(0, 1))
    yield "`eval`: cases", 100, evaluate
    yield "`runs`: stored runs", 200, lambda n: command("runs", *store(n), "--limit", str(n))
    yield (
        "`view --export`: stored runs",
        200,
        lambda n: command("view", *store(n), "--limit", str(n), "--export", page),
    )
    yield "`search_documents`, first call: files of 5 KB", 100, search
    yield "`search_files`: files of 5 KB", 100, grep


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    from support.server import Server, completion

    rows = [["Case", "Size", "Wall ms", "At ten times the size"]]
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        server.fallback = completion("Done.")
        for label, size, measure in cases(Path(folder), server.url):
            rows.append([label, str(size), figure(measure(size)), figure(measure(10 * size))])
    print(markdown(rows))


if __name__ == "__main__":
    main()
