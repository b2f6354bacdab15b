"""`Tool` and the `tool` decorator."""

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Concatenate, Generic, Self, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from toolturn._util.calling import is_async
from toolturn._util.log import log
from toolturn._util.options import check_each, check_limit, check_number
from toolturn._util.schemas import Schema, may_have
from toolturn._util.text import fix_surrogates
from toolturn.core.calls import REPEATABLE
from toolturn.core.events import Effect
from toolturn.core.messages import Declaration
from toolturn.errors import ToolDefinitionError, UsageError
from toolturn.tools.callbacks import Callback
from toolturn.tools.context import Context, is_context
from toolturn.tools.validation import SchemaValidator, Validator

P = ParamSpec("P", default=...)
Q = ParamSpec("Q", default=...)
R = TypeVar("R", default=Any)

MIN_RESULT_BYTES = 256
MIN_TIMEOUT = 1e-6


class ToolOptions(TypedDict, total=False):
    """The options of `tool`, `Tool.from_schema` and `Tool.replace`."""

    effect: Effect | None
    """What the tool does to the world: `read`, `idempotent` or `write`."""
    approval: bool | Callable[..., Any]
    """True to ask a person before each call, or a predicate that says when to."""
    preview: Callable[..., Any] | None
    """Describes a call for the person who approves it."""
    reconcile: Callable[..., Any] | None
    """Finds out whether a call of unknown outcome took effect."""
    external: bool
    """The application runs the tool, and gives its result to `resume`."""
    timeout: float | None
    """Seconds for each call, in place of the agent's `tool_timeout`."""
    retries: int | None
    """Further tries after a transient error. 2 by default, for reads and idempotent tools."""
    max_result_bytes: int | None
    """The size at which this tool's results are truncated."""
    scopes: Iterable[str]
    """The run must have all of these."""
    exclusive: bool
    """No other call of the run runs at the same time."""
    inline: bool
    """A blocking function runs on the caller's thread, with no time limit."""
    strict: bool | None
    """False keeps the tool out of the provider's strict mode."""
    cancellable: bool
    """A cancel stops this write, and does not wait for it."""
    pinned: bool
    """The tool is always declared, even in a large catalogue."""
    batch: str | None
    """Once a call fails, later calls of its reply with the same `batch` are skipped."""
    native: dict[str, Any] | None
    """By dialect, a provider's own tool that stands in for this one."""
    final: bool
    """A successful call ends the run, and its value is the run's `output`."""
    untrusted: bool | None
    """True if its results may have an outsider's text. None if they only vouch for nothing."""
    targets: Iterable[str] | None
    """The parameters that say where its effect or data goes. `body.to` names a nested one."""
    exempt: bool
    """Untrusted text never makes its calls need approval. `approval=False` implies it."""
    inner_tools: "Sequence[Tool]"
    """Tools that the model is not told of, for this one to use through `Context.call`."""
    read_only_hint: bool
    """Its server says that it only reads. With no `effect`, its failures then stop nothing."""
    abandon: Callable[[Any], Awaitable[object]] | None
    """Gets the state of a `Suspended` call whose run will never resume."""


OWN_READ: ToolOptions = {"effect": "read", "exempt": True, "untrusted": None}
"""For toolturn's own tools, which send nothing anywhere and vouch for nothing."""


class Tool(Generic[P, R]):
    """A function that a model may ask for. Calling it calls the function, with no checks."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str,
        description: str,
        validator: Validator,
        **options: Unpack[ToolOptions],
    ) -> None:
        _check_options(name, description, options)
        self.function, self.name, self.description = function, name, description
        self.validator, self.options = validator, options
        self.is_async = is_async(function)
        self.needs_instance: bool = validator.needs_instance
        self.context_names = validator.context_names
        self._positional = validator.positional

        approval = options.get("approval") or False
        self.approval = approval if isinstance(approval, bool) else self._callback("approval")
        self.preview = self._callback("preview")
        self.reconcile = self._callback("reconcile", keyed=True)
        self.external = options.get("external", False)
        # Whatever is worth asking about has effects.
        self.effect: Effect | None = options.get("effect") or ("write" if approval else None)
        hinted = self.effect is None and options.get("read_only_hint", False)
        self.only_reads = self.effect == "read" or hinted
        self.runs_alone = bool(options.get("exclusive") or approval or self.effect == "write")
        writes = self.effect == "write" or (bool(approval) and self.effect != "read")
        self.cancellable = options.get("cancellable", False)
        self.must_finish = writes and not self.cancellable
        self.scopes = scope_set(options.get("scopes"))
        self.inline = options.get("inline", False)
        self.timeout = options.get("timeout")
        self.max_result_bytes = options.get("max_result_bytes")
        self.pinned = options.get("pinned", False)
        self.batch = options.get("batch")
        self.abandon = options.get("abandon")
        self.final = options.get("final", False)
        self.inner_tools = options.get("inner_tools", ())
        self.untrusted = options.get("untrusted") is True
        self.targets = self._targets()
        own_read = self.only_reads and options.get("untrusted", False) is False
        self.vouches = own_read and self.targets is None
        """The values in its results are trusted."""
        self.exempt = options.get("exempt", self.external or options.get("approval") is False)
        retries = options.get("retries")
        self.retries = (2 if retries is None else retries) if self.effect in REPEATABLE else 0
        if retries and not self.retries:
            log.warning(
                "Tool %r is never retried: retries needs effect='read' or 'idempotent'.", name
            )

    def _targets(self) -> tuple[str, ...] | None:
        given = self.options.get("targets")
        if given is None:
            return None
        targets = (given,) if isinstance(given, str) else tuple(given)
        names = self._parameter_names() if targets else ()
        for target in targets:
            if not (
                isinstance(target, str) and (target in names or self._has_field(target, names))
            ):
                raise ToolDefinitionError(
                    f"Tool {self.name!r}: targets names {target!r}, which is not one of its "
                    f"parameters ({', '.join(names)}) or a field of one, as the model names it."
                )
        return targets

    def _parameter_names(self) -> Collection[str]:
        names: Collection[str] = self.validator.names or self.schema.get("properties", {})
        return names

    def _has_field(self, target: str, names: Collection[str]) -> bool:
        name, *path = target.split(".")
        sent_as = next(iter(self.validator.aliased({name: None})))
        return name in names and may_have(self.schema, self.schema, [sent_as, *path])

    def _callback(self, option: str, keyed: bool = False) -> Any:
        function: Any = self.options.get(option)
        if function is None:
            return None
        names = self._parameter_names()
        return Callback(function, f"Tool {self.name!r}: {option}=", names, keyed=keyed)

    @property
    def schema(self) -> Schema:
        """The JSON Schema of the arguments."""
        return self.validator.schema

    @functools.cached_property
    def declaration(self) -> Declaration:
        """What the model is told. Made on first use, since a schema may be costly to build."""
        text, options = fix_surrogates(self.description), self.options
        return Declaration(
            self.name, text, self.schema, options.get("strict"), options.get("native")
        )

    @property
    def searched(self) -> Declaration:
        """What tool search ranks it by."""
        return self.declaration

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        schema: Mapping[str, Any] | None,
        handler: Callable[..., Any] | None = None,
        *,
        context: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> "Tool":
        """A tool from raw JSON Schema, run as `handler(**arguments)`.

        The handler's `Context` parameter, or the keyword that `context` names, gets the context.
        """
        if handler is None and options.get("external"):
            handler = _supplied_from_outside
        if not callable(handler):
            raise ToolDefinitionError(f"Tool {name!r} needs a handler, or external=True.")
        made: Tool = Tool(
            handler, name, description or "", SchemaValidator(name, schema), **options
        )
        made.context_names = [context] if context else _context_parameters(handler)
        return made

    @classmethod
    def from_declaration(
        cls,
        declaration: Any,
        handler: Callable[..., Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> "Tool":
        """A tool from one declaration in any provider's dialect, or MCP's."""
        from toolturn.tools.declarations import read_declaration

        found = read_declaration(declaration)
        options.setdefault("strict", found.strict)
        return cls.from_schema(found.name, found.description, found.schema, handler, **options)

    def replace(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> "Tool[P, R]":
        """A copy with another name, description or options."""
        text = self.description if description is None else description
        merged: ToolOptions = {**self.options, **options}
        made = type(self)(self.function, name or self.name, text, self.validator, **merged)
        made.context_names, made.needs_instance = self.context_names, self.needs_instance
        return made

    def bind(self, values: dict[str, Any], context: Context) -> Callable[[], Any]:
        """The call, ready to make, on validated values."""
        if self.context_names or self._positional:
            values = {**values, **dict.fromkeys(self.context_names, context)}
        return functools.partial(self.function, *map(values.pop, self._positional), **values)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type
    ) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None or not self.needs_instance:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        bound.needs_instance = False
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


def _supplied_from_outside(**arguments: Any) -> None:
    raise TypeError("An external tool's result comes from resume(results=...).")


def _context_parameters(handler: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(handler).parameters.values()
    except ValueError:  # a builtin
        return []
    return [p.name for p in parameters if is_context(p.annotation)]


def scope_set(scopes: Iterable[str] | None) -> frozenset[str]:
    names = frozenset([scopes] if isinstance(scopes, str) else scopes or ())
    check_each("scopes", names, str, "text")
    return names


def _check_options(name: str, description: str, options: Mapping[str, Any]) -> None:
    def require(condition: object, problem: str) -> None:
        if not condition:
            raise ToolDefinitionError(f"Tool {name!r}: {problem}")

    require(isinstance(name, str) and name.strip(), "a tool needs a name.")
    require(isinstance(description, str), "its description must be text.")
    require(isinstance(options.get("strict"), bool | None), "strict is True, False or None.")
    require(isinstance(options.get("untrusted"), bool | None), "untrusted is True, False or None.")
    known = ToolOptions.__annotations__
    for option in options:
        require(option in known, f"unknown option {option!r}. The options: {', '.join(known)}.")
    effect = options.get("effect")
    effects = (None, *REPEATABLE, "write")
    require(effect in effects, f"effect is 'read', 'idempotent' or 'write', not {effect!r}.")
    try:
        check_limit("timeout", options.get("timeout"), MIN_TIMEOUT)
        check_limit(
            "max_result_bytes", options.get("max_result_bytes"), MIN_RESULT_BYTES, whole=True
        )
        check_number("retries", options.get("retries") or 0, 0, whole=True)
        scope_set(options.get("scopes"))
    except UsageError as error:
        raise ToolDefinitionError(f"Tool {name!r}: {error}") from None


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Make a tool of a function. Its schema comes from the signature and the docstring.

    Args:
        function: Sync or async, with annotated parameters.
        name: By default, the function's.
        description: By default, the docstring without its parameter section.
        options: See `ToolOptions`.
    """
    if function is None:
        return functools.partial(tool, name=name, description=description, **options)
    from toolturn.tools.adapters import adapted

    function = adapted(function) or function
    if isinstance(function, Tool):
        return function.replace(name=name, description=description, **options)
    if not callable(function):
        raise ToolDefinitionError(
            f"A tool is a function, not {function!r}. To name one, use name=."
        )
    from toolturn.tools.signature import Signature, underlying

    target, _ = underlying(function)
    if name is None:
        name = getattr(target, "__name__", None) or getattr(target, "name", type(target).__name__)
    if name == "<lambda>":
        raise ToolDefinitionError("A lambda has no name. Use def, or pass name=.")
    signature = Signature(function, name)
    text = signature.description if description is None else description
    made = Tool(function, name, text, signature, **options)
    return functools.update_wrapper(made, function, updated=())
