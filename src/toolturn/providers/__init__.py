"""Ways to reach a model.

Subclass `Backend` and pass it as `Model(spec, backend=...)` to reach a model in your own way. To
give it a `service:` prefix, add a `toolturn.Service` whose `backend` names a function that makes it
from a `ModelConfig`.

Provisional, so they may change in any release: `Codec`, `Decoder` and `DIALECTS`, which add an HTTP
dialect, and the types in their signatures, `EncodedHistory`, `Names` and `Outgoing`.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolturn.core.messages import CallReady
    from toolturn.providers.backend import Backend
    from toolturn.providers.codec import Codec, EncodedHistory, Outgoing
    from toolturn.providers.config import ModelConfig
    from toolturn.providers.decoder import Decoder, Delta
    from toolturn.providers.names import Names
    from toolturn.providers.quirks import Quirks
    from toolturn.providers.services import DIALECTS

__all__ = [
    "DIALECTS",
    "Backend",
    "CallReady",
    "Codec",
    "Decoder",
    "Delta",
    "EncodedHistory",
    "ModelConfig",
    "Names",
    "Outgoing",
    "Quirks",
]

# Imported on first use, so that importing one submodule does not load the others.
_MODULES = {
    "DIALECTS": "services",
    "Backend": "backend",
    "CallReady": "decoder",
    "Codec": "codec",
    "Decoder": "decoder",
    "Delta": "decoder",
    "EncodedHistory": "codec",
    "ModelConfig": "config",
    "Names": "names",
    "Outgoing": "codec",
    "Quirks": "quirks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
