"""`toolturn view`: stored runs and eval reports in a browser."""

import contextlib
import os
import threading
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import typer

from toolturn._util.private import make_private
from toolturn.cli.loading import load_agent
from toolturn.cli.options import StoreOption, existing_store, store_location
from toolturn.cli.terminal import safe
from toolturn.errors import UsageError

app = typer.Typer(add_completion=False)

PortOption = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="By default, a free one.")
]
BrowseOption = Annotated[bool, typer.Option("--open/--no-open", help="Open a browser.")]


@app.command()
def view(
    run_id: Annotated[str | None, typer.Argument(metavar="RUN", help="Begin here.")] = None,
    store: StoreOption = None,
    report: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE_OR_FOLDER", help="Reports from `toolturn eval`."),
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_MODULE:NAME", help="Use its model settings and its store."),
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one HTML file, and serve nothing.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="Runs in a page or export.")] = 200,
    port: PortOption = 0,
    browse: BrowseOption = True,
) -> None:
    """Step through stored runs in a browser. Nothing can be changed from there."""
    from toolturn.cli.suggestions import Suggestions
    from toolturn.providers.prices import price_library
    from toolturn.viewer.page import page
    from toolturn.viewer.server import Viewer
    from toolturn.viewer.source import Source

    if run_id and not store and (os.path.isfile(run_id) or "://" in run_id):
        raise UsageError("RUN is the id of a run. Name a store with --store.")
    loaded = load_agent(agent) if agent else None
    opened = loaded.store if loaded and not store else None
    only_reports = report and not (store or run_id) and (export or not _has_default_store())
    if opened is None and not only_reports:
        opened = existing_store(store)
    suggest = Suggestions(opened, store, agent)
    source = Source(opened, report or (), agent=loaded, limit=limit, suggest=suggest)
    if export:
        return _write(export, page(source.everything(run_id)))
    source.index(run_id)  # a wrong store or id is told here, not on the page
    price_library()  # imported now, so that the first run opens at once
    with Viewer(source, port) as server, contextlib.suppress(KeyboardInterrupt):
        announce(server.url + (f"#{urlencode({'run': run_id})}" if run_id else ""), browse)
        server.serve_forever()


def announce(url: str, browse: bool) -> None:
    print(f"{url}\nPress Ctrl-C to stop.", flush=True)
    if browse:
        threading.Thread(target=_open_browser, args=(url,), daemon=True).start()


def _has_default_store() -> bool:
    return os.path.exists(store_location(None))


def _open_browser(url: str) -> None:
    import webbrowser

    webbrowser.open(url)


def _write(path: Path, html: bytes) -> None:
    if path.suffix.lower() not in (".html", ".htm"):  # so that it never replaces a store or report
        raise UsageError(f"--export takes the name of an .html file, not {path.name!r}.")
    make_private(path)
    try:
        path.write_bytes(html)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {safe(str(path))}")
