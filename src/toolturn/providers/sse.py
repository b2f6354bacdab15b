"""Server-sent events, by the WHATWG standard."""

_LF, _CR = b"\n\r"


class ErrorEvent(bytes):
    """The data of an event that is named `error`, which may not say so itself."""


def _plain_events(block: bytes) -> list[bytes] | None:
    """The data of whole events, if each is one `data:` line, as most are."""
    if block[:6] != b"data: " or _CR in block:
        return None
    events = block[6:-2].split(b"\n\ndata: ")
    return None if _LF in b"".join(events) else events


class EventStream:
    """Turns bytes, cut anywhere, into the data of each event."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False
        self._started = self._failed = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that these bytes complete."""
        start, end = 0, chunk.rfind(b"\n\n") + 2
        if self._partial or self._data or self._failed:  # an event has begun
            start = chunk.find(b"\n\n") + 2
        whole = _plain_events(chunk[start:end])
        if whole is None:
            return self._feed_lines(chunk)
        events = self._feed_lines(chunk[:start]) + whole if start else whole
        self._started, self._after_return = True, False
        return events + self._feed_lines(chunk[end:]) if end < len(chunk) else events

    def _feed_lines(self, chunk: bytes) -> list[bytes]:
        if self._after_return and chunk:
            self._after_return = False
            chunk = chunk.removeprefix(b"\n")
        lines = chunk.splitlines()
        if not lines:
            return []
        last = chunk[-1]
        self._after_return = last == _CR
        rest = None if last in (_LF, _CR) else lines.pop()
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest:
            self._partial.append(rest)
        if lines and not self._started:
            self._started = True
            lines[0] = lines[0].removeprefix(b"\xef\xbb\xbf")

        events: list[bytes] = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    whole = b"\n".join(data)
                    events.append(ErrorEvent(whole) if self._failed else whole)
                    data.clear()
                self._failed = False
            elif line[:6] == b"data: ":
                data.append(line[6:])
            elif line[:5] in (b"data:", b"data"):
                data.append(line[5:])
            elif line in (b"event: error", b"event:error"):
                self._failed = True
            elif line[:6] == b"error:":  # llama.cpp
                self._failed = True
                data.append(line[6:])
        return events

    def rest(self) -> list[bytes]:
        """The last event, where the stream ended without its blank line. It may be incomplete."""
        return self.feed(b"\n\n\n")
