"""For testing an agent with no provider: scripted and recorded models, and a block on real ones."""

from toolturn.testing.blocking import allow_real_models, block_real_models
from toolturn.testing.recorded import Recorded, RequestChanged
from toolturn.testing.scripted import Scripted, calls

__all__ = [
    "Recorded",
    "RequestChanged",
    "Scripted",
    "allow_real_models",
    "block_real_models",
    "calls",
]
