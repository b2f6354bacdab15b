"""What a program may use, and how much data may leave its sandbox."""

import math
from typing import Any, NamedTuple

from toolturn.tools.serialization import to_jsonable

MAX_CODE = 100_000
MAX_PRINTED = 1_000_000
MAX_RESULT = 16_000_000
MAX_SENT = 64_000_000
"""The arguments of all of a program's calls."""
_MAX_NESTING = 64
_BYTES_FOR_A_VALUE = 16
_MAX_INTEGER_BITS = 10_000


class Limits(NamedTuple):
    cpu_seconds: float
    memory_bytes: int
    calls: int


class Failed(Exception):
    """The program ends here, and cannot catch this."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind


class Allowance:
    """Counts as it copies: a list that holds another twice is small only until it is JSON."""

    def __init__(self, size: int, what: str, *, finite: bool = False) -> None:
        self._size = self._left = size
        self._what, self._finite = what, finite

    def take(self, value: Any, depth: int = 0) -> Any:
        """A value from the sandbox, as JSON data."""
        self._left -= _BYTES_FOR_A_VALUE + (len(value) if isinstance(value, str | bytes) else 0)
        if self._left < 0:
            raise Failed(f"{self._what} may take about {self._size:,} bytes, and took more.")
        if depth > _MAX_NESTING:
            raise Failed(f"{self._what} may be nested only {_MAX_NESTING} deep.")
        if isinstance(value, int):
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise Failed(
                    f"{self._what} may hold no integer of over {_MAX_INTEGER_BITS:,} bits."
                )
            self._left -= value.bit_length() // 3
            return value
        if self._finite and isinstance(value, float) and not math.isfinite(value):
            raise Failed(f"{self._what} may not hold {value}.")  # in JSON it would become null
        if isinstance(value, str | float | None):
            return value
        if isinstance(value, dict):
            return {self._key(k, depth): self.take(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.take(item, depth + 1) for item in value]
        if isinstance(value, set | frozenset):  # each process has its own order for these
            return sorted((self.take(item, depth + 1) for item in value), key=repr)
        if hasattr(value, "attributes"):  # an instance of the program's own class
            return self.take(value.attributes, depth)
        return self.take(to_jsonable(value), depth)

    def _key(self, key: Any, depth: int) -> str:
        return str(self.take(key, depth + 1))
