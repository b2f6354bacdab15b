"""Benchmark tool-calling loops against a local mock. See docs/reference/performance.md."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import figure, markdown, target_rows
from worker import CASES

HERE = Path(__file__).resolve().parent
DRIVERS = sorted(p.stem for p in (HERE / "drivers").glob("[!_]*.py"))


def run_worker(python, driver, case, port, args):
    """Return (metrics, error). Metrics reported before a failure or timeout are kept."""
    env = os.environ | {"BENCH_SPAWNED": repr(time.time()), "BENCH_SDK_HTTP": args.sdk_http}
    command = [
        python,
        str(HERE / "worker.py"),
        driver,
        case,
        port,
        "quick" if args.quick else "full",
    ]
    try:
        with tempfile.TemporaryDirectory() as env["BENCH_FOLDER"]:
            done = subprocess.run(command, env=env, capture_output=True, timeout=args.timeout)
        out, error = done.stdout, None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines()
            error = "\n".join(lines[-3:])[-600:] or f"exit status {done.returncode}"
    except subprocess.TimeoutExpired as e:
        out, error = e.stdout or b"", f"stopped after {args.timeout:g} s"
    rows = [
        line.split() for line in out.decode(errors="replace").splitlines() if line.startswith("@ ")
    ]
    return {metric: float(value) for _, metric, value in rows}, error


def takes_part(driver, case):
    if case == "anchor":
        return driver in ("toolturn", "toolturn_unstreamed", "autoagents", "floor_aiohttp")
    if driver == "toolturn_store":
        return case == "turn"
    return driver not in ("toolturn_unstreamed", "autoagents")


def run_case(python, driver, case, port, args):
    if not takes_part(driver, case):
        return {}, None
    if case != "cold":
        return run_worker(python, driver, case, port, args)
    runs = []
    for _ in range(2 if args.quick else 4):
        metrics, error = run_worker(python, driver, case, port, args)
        if error:
            return {}, error
        runs.append(metrics)
    # The first start may have compiled bytecode or filled the page cache.
    return medians(runs[1:]), None


def medians(runs):
    names = dict.fromkeys(metric for run in runs for metric in run)
    return {name: statistics.median(run[name] for run in runs if name in run) for name in names}


def table(results, drivers):
    rows = [["case", "metric", *drivers]]
    for case, by_driver in results.items():
        for metric in dict.fromkeys(m for metrics in by_driver.values() for m in metrics):
            rows.append([case, metric, *(figure(by_driver[d].get(metric)) for d in drivers)])
    return f"{markdown(rows)}\n\n{markdown(target_rows(results))}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drivers", default=",".join(DRIVERS), help="default: %(default)s")
    parser.add_argument("--cases", default=",".join(CASES), help="default: %(default)s")
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="interpreter for one driver, or for 'server'",
    )
    parser.add_argument("--quick", action="store_true", help="smaller sizes, fewer repeats")
    parser.add_argument("--runs", type=int, default=1, help="take the median of this many")
    parser.add_argument("--json", action="store_true", help="print JSON (the table goes to stderr)")
    parser.add_argument(
        "--sdk-http",
        choices=["default", "aiohttp"],
        default="aiohttp",
        help="HTTP backend for drivers built on the openai package",
    )
    parser.add_argument("--timeout", type=float, default=180, help="seconds per subprocess")
    args = parser.parse_args()
    drivers, cases = args.drivers.split(","), args.cases.split(",")
    if not all("=" in item for item in args.python):
        parser.error("--python takes NAME=PATH")
    if args.runs < 1:
        parser.error("--runs is at least 1")
    pythons = dict(item.split("=", 1) for item in args.python)
    if unknown := ({*drivers, *pythons} - {*DRIVERS, "server"}) | (set(cases) - set(CASES)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 4096:  # `many` opens 500 connections
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, hard) if hard > 0 else 4096, hard))

    results, errors, loads = {case: {} for case in cases}, {}, []
    command = [pythons.get("server", sys.executable), str(HERE / "server.py")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        port = server.stdout.readline().strip() or sys.exit("the server did not start")
        for case in cases:
            runs = {driver: [] for driver in drivers}
            for driver in drivers * args.runs:  # in turns, so that the machine's drift hits all
                metrics, error = run_case(
                    pythons.get(driver, sys.executable), driver, case, port, args
                )
                runs[driver].append(metrics)
                results[case][driver] = medians(runs[driver])
                if error:
                    errors[f"{case}/{driver}"] = error
                loads.append(os.getloadavg()[0])
                shown = " ".join(f"{m}={v:.4g}" for m, v in metrics.items())
                print(f"{case}/{driver}: {shown} {error or ''}", file=sys.stderr, flush=True)

    about = {
        "quick": args.quick,
        "runs": args.runs,
        "sdk_http": args.sdk_http,
        "cpus": os.cpu_count(),
        "mean_load": round(statistics.mean(loads), 1),
    }
    lines = [
        table(results, drivers),
        json.dumps(about),
        *(f"FAILED {k}: {e}" for k, e in errors.items()),
    ]
    print(*lines, sep="\n", file=sys.stderr if args.json else sys.stdout)
    if args.json:
        print(json.dumps(about | {"results": results, "errors": errors}, indent=1))
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
