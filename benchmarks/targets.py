"""toolturn's targets, and the table that sets a run's figures against them."""

PEERS = ("agno", "strands", "langchain", "openai_agents", "pydantic_ai", "autoagents")

# A target is ("peer", least times better), ("floor", most times worse) or ("at most", a figure).
TARGETS = [
    ("cold start to first answer, CPU ms", "cold", "cpu_ms", "peer", 3.5),
    ("CPU per request, ms", "turn", "cpu_ms_per_request", "peer", 6),
    ("the same, streamed", "turn", "streamed_cpu_ms_per_request", "peer", 7),
    ("one tool, against the Rust core", "anchor", "1_tools_cpu_ms_per_request", "peer", 1),
    ("200 tools, against the Rust core", "anchor", "200_tools_cpu_ms_per_request", "peer", 1),
    ("200 rounds, CPU ms", "long", "200_rounds_cpu_ms", "peer", 15),
    ("200 tools, CPU ms per request", "wide", "200_tools_cpu_ms_per_request", "peer", 22),
    ("32 calls in a round, CPU ms", "wide", "32_calls_cpu_ms", "peer", 5),
    ("2,000 text chunks in a burst, µs each", "stream", "text_2000_cpu_us_per_chunk", "peer", 11),
    ("8,000 text chunks, µs each", "stream", "text_8000_cpu_us_per_chunk", "peer", 11),
    ("64 KB of arguments, µs a chunk", "stream", "args_64k_cpu_us_per_chunk", "peer", 15),
    ("256 KB of arguments, µs a chunk", "stream", "args_256k_cpu_us_per_chunk", "peer", 15),
    ("paced text, µs a chunk", "stream", "paced_cpu_us_per_chunk", "floor", 1.25),
    ("500 conversations at once, a second", "many", "conversations_per_s", "peer", 6),
    ("the same, peak MB", "many", "rss_mb", "peer", 2),
    ("four streamed reads, wall ms", "overlap", "wall_ms", "at most", 1320),
    ("64 blocking tools, wall ms", "sync_tools", "64_calls_wall_ms", "peer", 1.7),
]
STORED = ("CPU per request with SQLite and writes, ms", "turn", "cpu_ms_per_request", "peer", 2)
UNSTREAMED = ("one tool, with `stream=False`", "anchor", "1_tools_cpu_ms_per_request", "peer", 1)


def figure(value):
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def target_rows(results):
    rows = [["Case", "toolturn", "Best peer", "Bare loop", "Against the peer", "Target", "Met"]]
    variants = [("toolturn_store", STORED), ("toolturn_unstreamed", UNSTREAMED)]
    for driver, target in [*(("toolturn", t) for t in TARGETS), *variants]:
        label, case, metric, against, bound = target
        found = {name: m[metric] for name, m in results.get(case, {}).items() if metric in m}
        peers = {name: found[name] for name in PEERS if name in found}
        if not (peers and {driver, "floor_aiohttp"} <= found.keys()):
            continue
        ours, floor, rate = found[driver], found["floor_aiohttp"], metric.endswith("per_s")
        best = (max if rate else min)(peers, key=peers.get)
        ratio = ours / peers[best] if rate else peers[best] / ours
        wanted, met = {
            "peer": (f"{bound}x", ratio >= bound),
            "floor": (f"{bound}x the bare loop", ours <= bound * floor),
            "at most": (f"{bound:,}", ours <= bound),
        }[against]
        peer = f"{figure(peers[best])} ({best})"
        shown = [figure(ours), peer, figure(floor), f"{ratio:.1f}x", wanted]
        rows.append([label, *shown, "yes" if met else "**missed**"])
    return rows


def markdown(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines)
