"""A back end answers one request, once. Retries belong to the `Model`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence

from toolturn._util.schemas import Schema
from toolturn.core.messages import Reply, Request, ToolChoice
from toolturn.providers.decoder import Delta
from toolturn.providers.quirks import Quirks


class Backend(ABC):
    quirks: Quirks

    @abstractmethod
    def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        """Yield batches of deltas. The last item of the last batch is the reply."""

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        """Whether the request alone tells the model of this choice."""
        return True

    def supports_output_schema(self, schema: Schema) -> bool:
        """Whether this schema can be sent as the answer's format."""
        return True

    def stop_forcing(self) -> None:  # noqa: B027
        """Force no more, since the server refused it."""

    async def aclose(self) -> None:  # noqa: B027
        """Release what is held. The back end stays usable."""
