"""Sets up a virtual environment in this folder, on first use, and runs toolturn in it.

python start.py demo [QUESTION]      or any other toolturn command
python start.py test [PYTEST ARGS]
python start.py check                ruff, mypy and import-linter
python start.py docs                 the manual, as a site in site/
python start.py bench [NAME] [ARGS]  against the peers, or benchmarks/NAME.py
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROJECT = ROOT / "pyproject.toml"
PEERS = ROOT / "benchmarks" / "requirements.txt"
PARALLEL = "-n auto --maxprocesses 4 --dist loadfile"  # by file, as its tests share servers


def environment(folder, extra, *requirements):
    """The programs' folder of an environment that has toolturn with an extra."""
    import venv

    home = ROOT / folder
    programs = home / ("Scripts" if os.name == "nt" else "bin")
    stamp = home / f"installed-{extra or 'base'}"
    wanted = PROJECT.read_bytes() + PEERS.read_bytes()
    if not (stamp.exists() and stamp.read_bytes() == wanted):
        print(f"Installing toolturn in {folder} ...", file=sys.stderr)
        if not any(home.glob("installed-*")):
            venv.create(home, with_pip=True, symlinks=os.name != "nt")
        project = f".[{extra}]" if extra else "."
        install = [programs / "python", "-m", "pip", "install", "-q", "-e", project, *requirements]
        if subprocess.call(install, cwd=ROOT, stdout=sys.stderr):
            sys.exit("The installation failed. pip's message is above.")
        stamp.write_bytes(wanted)
    return programs


def development():
    import tomllib

    tools = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["dependency-groups"]["dev"]
    return environment(".venv", "all", *tools)


def run(programs, name, *arguments, cwd=ROOT):
    path = f"{programs}{os.pathsep}{os.environ.get('PATH', '')}"
    with subprocess.Popen(
        [programs / name, *arguments], cwd=cwd, env={**os.environ, "PATH": path}
    ) as child:
        while True:
            try:
                return child.wait()
            except KeyboardInterrupt:  # the child gets it too, and decides
                pass


def main(command="--help", *arguments):
    if command in ("--help", "-h"):
        return print(__doc__)
    if command == "test":
        return run(development(), "pytest", *PARALLEL.split(), *arguments)
    if command == "check":
        checks = ["ruff check", "ruff format --check", "lint-imports"]
        checks += [f"mypy --platform {name}" for name in ("linux", "darwin", "win32")]
        return max(run(development(), *check.split()) for check in checks)
    if command == "docs":
        steps = ["python scripts/api_reference.py", "zensical build --clean --strict"]
        return max(run(development(), *step.split()) for step in steps)
    if command == "bench":
        import compileall

        # As pip does for the peers. Where Python may not write bytecode, each start would compile.
        compileall.compile_dir(ROOT / "src", quiet=1)
    if command == "bench" and arguments and not arguments[0].startswith("-"):
        name, *arguments = arguments
        own = ROOT / "benchmarks" / f"{name}-requirements.txt"
        programs = environment(f".venv-{name}", "", "-r", own) if own.exists() else development()
        return run(programs, "python", f"benchmarks/{name}.py", *arguments)
    if command == "bench":
        return run(
            environment(".venv-bench", "", "-r", PEERS), "python", "benchmarks/run.py", *arguments
        )
    return run(environment(".venv", "local"), "toolturn", command, *arguments, cwd=None)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("toolturn needs Python 3.11 or later.")
    sys.exit(main(*sys.argv[1:]))
