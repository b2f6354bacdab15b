"""What a probe found."""

import os
from typing import Any, Literal

from msgspec import Struct

from toolturn.quality.files import write_json

Verdict = Literal["works", "refused", "ignored", "unknown", "absent"]
"""`absent` means that the dialect has no way to ask for the feature."""


class Check(Struct, frozen=True):
    verdict: Verdict
    evidence: str
    certain: bool = True
    """False where the model's own behaviour, or a passing fault, could explain what was seen."""

    @property
    def works(self) -> bool:
        return self.verdict == "works"

    @property
    def fails(self) -> bool:
        return self.verdict in ("refused", "ignored")

    def __str__(self) -> str:
        return self.verdict if self.certain or self.verdict == "unknown" else f"{self.verdict}?"


def unknown(evidence: str) -> Check:
    return Check("unknown", evidence, certain=False)


class Probe(Struct, frozen=True, kw_only=True):
    kind: Literal["toolturn.probe"] = "toolturn.probe"
    model: str
    requests: int
    checks: dict[str, Check]
    profile: dict[str, Any]
    """For `Model(..., quirks=)`. What the probe could not settle is left out."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the profile."""
        write_json(path, self.profile)
