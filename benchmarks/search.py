"""How often tool search finds the right tool, and how long it takes.

The data is that of the Berkeley Function Calling Leaderboard (Apache 2.0, by the Gorilla team at
UC Berkeley), read from the package bfcl-eval, which pip downloads into a cache folder once.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import platformdirs

from toolturn import Tool, Toolbox

VERSION = "2026.3.23"
POOLS = {
    "multiple": ["multiple", "live_multiple"],
    "parallel": ["parallel", "parallel_multiple", "live_parallel", "live_parallel_multiple"],
    "simple": ["simple_python", "live_simple"],
    "java": ["simple_java", "simple_javascript"],
}
TYPES = {"dict": "object", "float": "number", "tuple": "array"}
JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean")


def wheel(cache):
    path = cache / f"bfcl_eval-{VERSION}-py3-none-any.whl"
    if not path.exists():
        download = ["download", "--quiet", "--no-deps", f"bfcl-eval=={VERSION}", "--dest", cache]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    return zipfile.ZipFile(path)


def json_schema(node):
    """BFCL names its types as Python, Java and JavaScript do."""
    schema = {key: node[key] for key in ("description", "enum", "default") if key in node}
    if (kind := TYPES.get(node.get("type"), node.get("type"))) in JSON_TYPES:
        schema["type"] = kind
    if "properties" in node:
        schema["properties"] = {k: json_schema(v) for k, v in node["properties"].items()}
    if "items" in node:
        schema["items"] = json_schema(node["items"])
    return schema


def pool(archive, categories):
    """One tool for each name (its first definition), and each question with the names it needs."""
    functions, questions = {}, []
    for category in categories:
        cases, answers = (
            map(json.loads, archive.read(f"bfcl_eval/data/{path}.json").splitlines())
            for path in (f"BFCL_v4_{category}", f"possible_answer/BFCL_v4_{category}")
        )
        for case, answer in zip(cases, answers, strict=True):
            for function in case["function"]:
                functions.setdefault(function["name"], function)
            text = " ".join(m["content"] for m in case["question"][0] if m["role"] == "user")
            questions.append((text, {name for call in answer["ground_truth"] for name in call}))
    tools = [
        Tool.from_schema(name, f["description"], json_schema(f["parameters"]), print)
        for name, f in functions.items()
    ]
    return tools, questions


def measure(tools, questions, embeddings):
    toolbox = Toolbox(tools, embeddings=embeddings)
    began = time.perf_counter()
    toolbox.search("first")
    indexing = time.perf_counter() - began
    times, recall = [], {1: [], 5: [], 10: []}
    for text, needed in questions:
        began = time.perf_counter()
        found = toolbox.search(text, 10)
        times.append(time.perf_counter() - began)
        for k, shares in recall.items():
            shares.append(len(needed & {tool.name for tool in found[:k]}) / len(needed))
    seconds = statistics.median(times), statistics.quantiles(times, n=100)[-1], indexing
    return [
        *(f"{statistics.mean(shares):.1%}" for shares in recall.values()),
        *(f"{each * 1000:.2f} ms" for each in seconds),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one pool, and no embeddings")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("toolturn"))
    arguments = parser.parse_args()
    archive = wheel(arguments.cache / "bfcl")
    columns = (
        "Pool | Tools | Questions | Ranking | Recall at 1 | at 5 | at 10 | Median | p99 | Index"
    )
    print(f"| {columns} |\n{'|---' * 10}|")
    for name in ["multiple"] if arguments.quick else POOLS:
        tools, questions = pool(archive, POOLS[name])
        for ranking in ["default"] if arguments.quick else ["default", "embeddings"]:
            figures = measure(tools, questions, ranking == "embeddings")
            row = name, len(tools), len(questions), ranking, *figures
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
