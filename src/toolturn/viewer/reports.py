"""The eval reports in some files and folders, read again when they change."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from toolturn.errors import UsageError
from toolturn.quality import Report


class Reports:
    def __init__(self, places: Sequence[Path]) -> None:
        self._places = places
        self._loaded: dict[tuple[Path, int, int], Report | None] = {}
        for place in places:
            if not place.is_dir():
                Report.load(place)  # a file given by name must be a report

    def by_name(self) -> dict[str, Report]:
        """The newest first. A folder's other JSON files are passed over."""
        known, self._loaded = self._loaded, {}
        for place in self._places:
            for path in sorted(place.glob("*.json")) if place.is_dir() else [place]:
                with contextlib.suppress(OSError):
                    status = path.stat()
                    key = path, status.st_mtime_ns, status.st_size
                    self._loaded[key] = known[key] if key in known else _report(path)
        named: dict[str, Report] = {}
        for (path, _, _), report in self._loaded.items():
            if report:
                name = path.name if path.name not in named else str(path)
                named[name.encode(errors="replace").decode()] = report
        return dict(sorted(named.items(), key=lambda item: -item[1].created))


def _report(path: Path) -> Report | None:
    try:
        return Report.load(path)
    except UsageError:
        return None
