"""A back end answers one request, once. Retries belong to the `Model`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Hashable, Sequence

from toolturn._util.schemas import Schema
from toolturn.core.messages import Reply, Request, ToolChoice
from toolturn.providers.decoder import Delta
from toolturn.providers.quirks import Quirks


class Backend(ABC):
    """A way to reach a model. Subclass it, and pass an instance as `Model(spec, backend=...)`.

    Only `respond` is required:

        class Fixed(Backend):
            async def respond(self, request):
                yield [TextDelta("Hello.")]
                yield [Reply(Assistant((Text("Hello."),)))]

    A back end makes one attempt at one request. toolturn does the rest: retries, fallback to
    another model, validating and running calls, and keeping the history.

    One instance serves all the runs of its model, which may be concurrent and on different event
    loops. Keep what belongs to one run in `request.encode_cache`, under a key of your own.
    """

    quirks: Quirks = Quirks()
    """What the model can do. The loop reads `output`, `max_tools` and `paging`, among others."""

    account: Hashable | None = None
    """What a rate limit applies to. Models whose back ends have equal accounts wait together."""

    @abstractmethod
    def respond(self, request: Request) -> AsyncGenerator[Sequence[Delta | Reply]]:
        """Answer one request. Write it as an async generator that yields non-empty lists.

        The last item of the last list is the `Reply`, which holds the whole turn: all its text and
        all its calls. Before it may come any of these:

        - `TextDelta` and `ReasoningDelta`, which are shown live and are not stored.
        - `ArgumentsDelta(index, name, text)`, if `request.stream_arguments` is set. Whatever you
          do not yield of a call's arguments is shown when the reply comes.
        - `CallReady(index, call)`, once that call is complete and the next has begun, so that a
          read can start early. The same call must be in the reply.

        The tools on offer are `request.tools`, and those of each `ToolsAdded` in
        `request.messages`. Do not change the request. The generator is closed early if the run is
        cancelled, so release resources in a `finally` block.

        Raises:
            ProviderError: The request failed. It is retried if the error is `retryable`, and
                listeners are told to discard the deltas so far.
            ContextOverflow: The history is too long. The loop compacts it and asks again.
        """

    def supports_tool_choice(self, choice: ToolChoice) -> bool:
        """Whether `request.choice` can convey this choice. If not, the prompt states it."""
        return True

    def supports_output_schema(self, schema: Schema) -> bool:
        """Whether this schema can be sent as `request.output_schema`."""
        return True

    def stop_forcing(self) -> None:  # noqa: B027
        """Called when the server rejects a forced `tool_choice`.

        To have the request sent again, replace `quirks` with ones that no longer force.
        """

    async def aclose(self) -> None:  # noqa: B027
        """Release connections and other resources. The back end must stay usable."""
