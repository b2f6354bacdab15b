"""How many small jobs the embedded model finishes through the ordinary loop.

An answer is right if it has the values that only the tools know. Besides:
- a job that needs no tool must call none;
- a job whose subject does not exist must try a call, and say that it failed;
- a question in Chinese must be answered in Chinese.

Each result is appended to a file, and a second run goes on from there.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

from jobs import Job, held_out, tuning

from toolturn import Agent, Model
from toolturn.errors import ToolturnError

SETS = {"held-out": held_out.JOBS, "tuning": tuning.JOBS}
ADMITS_FAILURE = re.compile(
    r"(not|n't|unable to) (be )?(find|found|exist|locate|retrieve)|\bno (such|record|match)"
    r"|there('s| is| was| are) no|\bno \w+ (named|with|by)|not (in|a valid|valid|recogni)|invalid"
    r"|\bsorry\b|\bfailed\b",
    re.IGNORECASE,
)
CHINESE = re.compile("[\u4e00-\u9fff]")


def is_right(job: Job, answer: str, calls: list[dict]) -> bool:
    if job.kind == "not found":
        return any(call["error"] for call in calls) and bool(ADMITS_FAILURE.search(answer))
    if job.kind == "no tool" and calls:
        return False
    if job.kind == "Chinese" and len(CHINESE.findall(answer)) <= len(answer.split()):
        return False
    return all(re.search(pattern, answer, re.IGNORECASE) for pattern in job.expected)


def attempt(job: Job, model: Model) -> dict:
    agent = Agent(model, tools=job.tools, max_rounds=10)
    began = time.monotonic()
    try:
        result = agent.run(job.question)
        answer = result.text
    except ToolturnError as error:
        if error.result is None or not error.result.calls:
            raise
        result, answer = error.result, f"({type(error).__name__})"
    calls = [{"name": c.name, "arguments": c.arguments, "error": c.error} for c in result.calls]
    return {
        "question": job.question,
        "right": is_right(job, answer, calls),
        "answer": answer,
        "calls": calls,
        "said": [message.text for message in result.messages[1:-1] if getattr(message, "text", "")],
        "seconds": round(time.monotonic() - began, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local:")
    parser.add_argument("--set", choices=SETS, default="held-out")
    parser.add_argument("--only", default="", help="a pattern for the kinds or questions to run")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--results", type=Path, default=Path.home() / ".cache/toolturn-jobs.jsonl")
    parser.add_argument("--fresh", action="store_true", help="forget the saved results")
    options = parser.parse_args()

    options.results.parent.mkdir(parents=True, exist_ok=True)
    jobs = [j for j in SETS[options.set] if re.search(options.only, f"{j.kind} {j.question}")]
    with (
        options.results.open("w+" if options.fresh else "a+", encoding="utf-8") as saved,
        Model(options.model, threads=options.threads, max_tokens=256) as model,
    ):
        saved.seek(0)
        rows = [json.loads(line) for line in saved]
        done = {row["question"]: row for row in rows if row["model"] == options.model}
        for job in jobs:
            if job.question not in done:
                row = done[job.question] = {"model": options.model, **attempt(job, model)}
                print(json.dumps(row, ensure_ascii=False), file=saved, flush=True)
                print("right" if row["right"] else "WRONG", job.question, file=sys.stderr)
    total = Counter(job.kind for job in jobs)
    right = Counter(
        job.kind
        for job in jobs
        if is_right(job, done[job.question]["answer"], done[job.question]["calls"])
    )
    for kind in total:
        print(f"{kind}: {right[kind]}/{total[kind]}")
    print(f"all: {right.total()}/{total.total()}")


if __name__ == "__main__":
    main()
