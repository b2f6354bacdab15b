"""LangChain's tools, run through their own `run` and `arun`. Nothing of LangChain is imported."""

from collections.abc import Mapping
from typing import Any, get_args

from toolturn._util.schemas import Schema, transform
from toolturn.errors import ToolError
from toolturn.tools.context import Context
from toolturn.tools.serialization import WithArtifact
from toolturn.tools.structure import is_a
from toolturn.tools.tool import Tool

_CONTEXT = "toolturn context"  # no parameter has such a name
_ABSENT: Any = object()


def from_langchain(source: Any) -> Tool:
    adapter = _Adapter(source)
    handler = adapter.arun if _has_async_form(source) else adapter.run
    made = Tool.from_schema(
        source.name, source.description, adapter.schema, handler, context=_CONTEXT
    )
    return made.replace(final=True) if source.return_direct else made


def _has_async_form(source: Any) -> bool:
    if hasattr(source, "coroutine"):
        return source.coroutine is not None
    return not source._arun.__module__.startswith("langchain_core.")


def _without_title(node: Schema) -> Schema:
    node.pop("title", None)
    return node


def _declared_schema(source: Any) -> Schema:
    takes_one_string = source.args_schema is None and is_a(type(source), "langchain_core.Tool")
    if takes_one_string:
        return {"properties": source.args, "required": list(source.args)}
    given = source.tool_call_schema
    if isinstance(given, Mapping):
        schema = dict(given)
    else:
        written = getattr(given, "model_json_schema", None) or given.schema  # pydantic 2 or 1
        schema = {"additionalProperties": False, **transform(written(), _without_title)}
    schema.pop("description", None)  # the tool's own, repeated
    return schema


def _is_call_id(annotation: Any) -> bool:
    kinds = (note if isinstance(note, type) else type(note) for note in annotation)
    return any(is_a(kind, "langchain_core.InjectedToolCallId") for kind in kinds)


class _Adapter:
    def __init__(self, source: Any) -> None:
        self.schema = _declared_schema(source)
        self._name, self._on_error = source.name, source.handle_tool_error
        self._has_artifact = source.response_format == "content_and_artifact"
        # LangChain would give a handled error as a success, and discard the artifact.
        unhandled = {"handle_tool_error": False, "handle_validation_error": False}
        self._giving_message = source.model_copy(update=unhandled)
        self._giving_value = source.model_copy(update={**unhandled, "response_format": "content"})
        is_model = hasattr(source.args_schema, "model_fields")
        self._model = source.args_schema if is_model else None
        self._injected: dict[str, Any] = {}
        """The fields that are hidden from the model."""
        if not isinstance(source.tool_call_schema, Mapping):
            every = getattr(source.get_input_schema(), "model_fields", {})
            shown = getattr(source.tool_call_schema, "model_fields", {})
            self._injected = {name: field for name, field in every.items() if name not in shown}
        for name in getattr(source, "_injected_args_keys", ()):  # only in the function's signature
            self._injected.setdefault(name, None)

    def run(self, /, **arguments: Any) -> Any:
        values, call_id = self._prepared(arguments)
        try:
            return self._result(self._tool(call_id).run(values, tool_call_id=call_id))
        except Exception as error:
            return self._handled(error)

    async def arun(self, /, **arguments: Any) -> Any:
        values, call_id = self._prepared(arguments)
        try:
            return self._result(await self._tool(call_id).arun(values, tool_call_id=call_id))
        except Exception as error:
            return self._handled(error)

    def _tool(self, call_id: str | None) -> Any:
        return self._giving_value if call_id is None else self._giving_message

    def _prepared(self, values: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        """The id is given only to a tool that wants it, since LangChain then makes text of all."""
        context: Context = values.pop(_CONTEXT)
        call_id = None
        for name, field in self._injected.items():
            values.pop(name, None)
            notes = [*field.metadata, *get_args(field.annotation)] if field else []
            if name == "tool_call_id" or _is_call_id(notes):
                values[name] = call_id = context.call_id
            elif (value := _from_deps(context.deps, name)) is not _ABSENT:
                values[name] = value
            elif field and field.is_required():
                raise ToolError(
                    f"Not run: {self._name} needs {name!r} in the run's deps, which has none.",
                    hint="Tell the user that this tool is not set up.",
                )
        self._validate(values)
        return values, call_id

    def _validate(self, values: dict[str, Any]) -> None:
        """The schema's own validators, so that a refusal is known to have had no effect."""
        from pydantic import ValidationError

        try:
            if self._model:
                self._model.model_validate(dict(values))
        except ValidationError as invalid:
            lines = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in invalid.errors())
            raise ToolError("; ".join(lines), kind="validation") from None

    def _result(self, value: Any) -> Any:
        if is_a(type(value), "langchain_core.ToolMessage"):
            if value.status == "error":
                return {"error": "failed", "details": value.content}
            return (
                value.content
                if value.artifact is None
                else WithArtifact(value.content, value.artifact)
            )
        if not self._has_artifact:
            return value
        content, artifact = value
        return WithArtifact(content, artifact)

    def _handled(self, error: Exception) -> Any:
        handler = self._on_error
        if not (handler and is_a(type(error), "langchain_core.ToolException")):
            raise error
        details = (
            handler(error) if callable(handler) else str(error) if handler is True else handler
        )
        return {"error": "failed", "details": details}


def _from_deps(deps: Any, name: str) -> Any:
    return deps.get(name, _ABSENT) if isinstance(deps, Mapping) else getattr(deps, name, _ABSENT)
