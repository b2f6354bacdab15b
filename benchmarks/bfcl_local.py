"""The embedded model's accuracy on a fixed sample of BFCL.

The cases are those of the Berkeley Function Calling Leaderboard (Gorilla project, UC Berkeley,
Apache-2.0), from its bfcl-eval package. toolturn's own matcher scores them, so the figures are
not the leaderboard's. Progress is saved after each case, and a second run goes on from there.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

from toolturn import Model
from toolturn.quality import evaluate, load_cases
from toolturn.quality.evaluating.statistics import wilson

VERSION = "2026.3.23"
CATEGORIES = ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"]
MAX_TOKENS = 512


def case_files(cache: Path) -> list[Path]:
    data = cache / "bfcl_eval" / "data"
    files = [data / f"BFCL_v4_{category}.json" for category in CATEGORIES]
    if not all(file.exists() for file in files):
        wheel = cache / f"bfcl_eval-{VERSION}-py3-none-any.whl"
        if not wheel.exists():
            download = ["download", "--no-deps", "--only-binary=:all:", "--dest", str(cache)]
            command = [sys.executable, "-m", "pip", *download, f"bfcl-eval=={VERSION}"]
            subprocess.run(command, check=True, stdout=sys.stderr)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(cache, [n for n in archive.namelist() if "/data/" in n])
    return files


def table(rows: list[dict]) -> str:
    total = Counter(row["category"] for row in rows)
    right = Counter(row["category"] for row in rows if row["outcome"] == "right")
    cells = [f"{right[category]}/{total[category]}" for category in CATEGORIES]
    low, high = wilson(right.total() / len(rows), len(rows))
    cells += [f"{right.total()}/{len(rows)}", f"{low:.0%} to {high:.0%}"]
    outcomes = Counter(row["outcome"] for row in rows)
    lines = [
        f"| {' | '.join(CATEGORIES)} | All | 95% interval |",
        "|---" * 7 + "|",
        f"| {' | '.join(cells)} |",
        "",
        ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()),
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local:")
    parser.add_argument("--sample", type=int, default=20, help="cases from each category")
    parser.add_argument("--quick", action="store_true", help="one case from each category")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "toolturn-bfcl")
    parser.add_argument("--fresh", action="store_true", help="forget the saved progress")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    saved = options.cache / f"results-{hashlib.sha256(options.model.encode()).hexdigest()[:8]}.json"
    done = json.loads(saved.read_text()) if saved.exists() and not options.fresh else {}
    sample = 1 if options.quick else options.sample
    groups = [load_cases(file, sample=sample, seed=0) for file in case_files(options.cache)]
    cases = [group[i] for i in range(sample) for group in groups if i < len(group)]
    model = Model(options.model, threads=options.threads, max_tokens=MAX_TOKENS)
    for number, case in enumerate(cases, 1):
        if case.id in done:
            continue
        (trial,) = evaluate(case, model).cases[0].trials
        if trial.outcome == "error":
            sys.exit(f"{case.id}: {trial.why}")
        calls = [[call.tool, call.arguments] for call in trial.calls]
        done[case.id] = {
            "category": case.tag,
            "outcome": trial.outcome,
            "why": trial.why,
            "calls": calls,
        }
        saved.with_suffix(".partial").write_text(json.dumps(done, indent=1))
        saved.with_suffix(".partial").replace(saved)
        print(f"{number}/{len(cases)} {case.id}: {trial.outcome}", file=sys.stderr)
    print(table([done[case.id] for case in cases]))


if __name__ == "__main__":
    main()
