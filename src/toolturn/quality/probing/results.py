"""What a probe found."""

import os
from typing import Any, Literal

from msgspec import Struct

from toolturn.quality.files import write_json

Verdict = Literal["works", "refused", "ignored", "unknown", "absent"]
"""`absent` means that the dialect has no way to ask for the feature."""


class Check(Struct, frozen=True):
    """What the probe found about one feature."""

    verdict: Verdict
    """What the server did with the feature."""
    evidence: str
    """What was observed, in words."""
    certain: bool = True
    """False where the model's own behaviour, or a transient error, could explain what was seen."""

    @property
    def works(self) -> bool:
        """The server honoured the feature."""
        return self.verdict == "works"

    @property
    def fails(self) -> bool:
        """The server refused or ignored the feature."""
        return self.verdict in ("refused", "ignored")

    def __str__(self) -> str:
        return self.verdict if self.certain or self.verdict == "unknown" else f"{self.verdict}?"


def unknown(evidence: str) -> Check:
    """An inconclusive check."""
    return Check("unknown", evidence, certain=False)


class Probe(Struct, frozen=True, kw_only=True):
    """The report of `probe`."""

    kind: Literal["toolturn.probe"] = "toolturn.probe"
    """Identifies the report in JSON."""
    model: str
    """The spec that was probed."""
    requests: int
    """How many requests were made, not counting retries."""
    checks: dict[str, Check]
    """The checks, by feature."""
    profile: dict[str, Any]
    """For `Model(..., quirks=)`. What the probe could not determine is left out."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the profile as JSON, for `Model(..., quirks=path)`."""
        write_json(path, self.profile)
