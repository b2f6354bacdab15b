"""One step of an Interactions reply, put together from its deltas."""

from typing import Any

from msgspec import Raw, Struct, field

from toolturn._util.text import is_object
from toolturn.core.messages import Text, ToolCall
from toolturn.providers.codec import Json
from toolturn.providers.google.replies import ANYTHING, argument_text, load_exactly


class Draft(Struct):
    step: Json
    arguments: str = "{}"
    """A call's, as the step itself gave them."""
    finished: bool = False
    pieces: list[str] = field(default_factory=list)
    """The text or arguments that have come, and are not yet in `step`."""
    signature: list[str] = field(default_factory=list)
    annotations: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, step: dict[str, Raw], *, finished: bool = False) -> "Draft":
        is_call = load_exactly(ANYTHING, step.get("type", Raw(b"null"))) == "function_call"
        arguments = argument_text(step.pop("arguments", Raw())) if is_call else "{}"
        fields = {key: load_exactly(ANYTHING, raw) for key, raw in step.items()}
        return cls(given(fields), arguments, finished)

    @property
    def kind(self) -> Any:
        return self.step.get("type")

    def settled(self) -> Json:
        """The step, with what has been streamed."""
        step = self.step
        if self.signature:
            step["signature"] = "".join(self.signature)
            self.signature.clear()
        if self.pieces and self.kind != "function_call":
            content = step.setdefault("summary" if self.kind == "thought" else "content", [])
            content.append({"type": "text", "text": "".join(self.pieces)})
            self.pieces.clear()
        if self.annotations and step.get("content"):
            step["content"][-1].setdefault("annotations", []).extend(self.annotations)
            self.annotations.clear()
        return step

    def call(self) -> ToolCall:
        step = self.settled()
        streamed = "".join(self.pieces)
        whole = is_object(streamed)
        arguments = argument_text(Raw(streamed)) if whole else streamed or self.arguments
        kept = _without(step, "type", "id", "name") or None
        cut_off = not (self.finished or whole)
        return ToolCall(
            str(step.get("id", "")), str(step.get("name", "")), arguments, kept, cut_off
        )

    def text(self) -> Text:
        step = self.settled()
        kept = _without(step, "type")
        if all(item.keys() <= {"type", "text"} for item in kept.get("content", ())):
            kept.pop("content", None)
        return Text(text_of(step.get("content")), kept or None)


def given(fields: Json) -> Json:
    """A streamed step starts with an empty signature, which an unstreamed one does not have."""
    return {k: v for k, v in fields.items() if v is not None and (k, v) != ("signature", "")}


def _without(step: Json, *known: str) -> Json:
    return {key: value for key, value in step.items() if key not in known}


def text_of(content: list[Json] | None) -> str:
    return "".join(item.get("text") or "" for item in content or () if item.get("type") == "text")
