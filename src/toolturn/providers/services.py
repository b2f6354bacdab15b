"""The service table. Add a row to `SERVICES` to add a service."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from toolturn.errors import UsageError

Families = Sequence[tuple[str, Mapping[str, Any]]]

DIALECTS = {
    "openai-chat": "toolturn.providers.openai.chat:ChatCodec",
    "openai-responses": "toolturn.providers.openai.responses:ResponsesCodec",
    "anthropic": "toolturn.providers.anthropic.codec:AnthropicCodec",
    "gemini": "toolturn.providers.google.gemini:GeminiCodec",
    "gemini-interactions": "toolturn.providers.google.interactions:InteractionsCodec",
    "bedrock": "toolturn.providers.bedrock.codec:BedrockCodec",
}
"""Provisional. Each dialect's `Codec` subclass, as `module:class`. A `Service` names one by key."""


class Service(Struct, frozen=True):
    """Where a service is, how to authenticate, and how it departs from its dialect."""

    base_url: str | None
    """The default address. None where the user must give one."""
    key_variables: Sequence[str] = ()
    """The environment variables that may hold the API key. The first that is set wins."""
    dialect: str = "openai-chat"
    """A key of `toolturn.providers.DIALECTS`."""
    quirks: Mapping[str, Any] = {}
    """Overrides for the dialect's `Quirks`."""
    families: Families = ()
    """More quirks, by a pattern searched for in the model's name. Later rows win."""
    needs_key: bool = True
    """A request without an API key is an error."""
    url_variable: str | None = None
    """The environment variable that overrides `base_url`."""
    header_variables: Mapping[str, str] = {}
    """By header, the environment variable that fills it."""
    prices: str | None = None
    """The provider's id in genai-prices."""
    prepare: str | None = None
    """`module:function` that completes a `ModelConfig`."""
    backend: str | None = None
    """`module:function` that makes a `Backend` from a `ModelConfig`, in place of an HTTP dialect.

    It is given the user's options as they are, and the model's name may be empty.
    """


# A Chat server that we know little about: nothing is sent that it might refuse.
_UNKNOWN = {"strict": False, "output": "alone", "schemas": "inlined"}
_NO_ECHO = {**_UNKNOWN, "echo": ()}
_THINKING = {
    **_UNKNOWN,
    "echo": ("reasoning_content",),
    "demands_reasoning": True,
    "forcing": "none",
    "output": "json_mode",
    "parallel_switch": False,
    "files": False,
}
_LOCAL = {**_UNKNOWN, "files": False}
_OPENAI = Service(
    "https://api.openai.com/v1",
    ["OPENAI_API_KEY"],
    "openai-responses",
    url_variable="OPENAI_BASE_URL",
    header_variables={
        "OpenAI-Organization": "OPENAI_ORG_ID",
        "OpenAI-Project": "OPENAI_PROJECT_ID",
    },
    prices="openai",
)
_AZURE = Service(
    None,
    ["AZURE_OPENAI_API_KEY"],
    "openai-responses",
    quirks={"adds_tools": False},
    prices="azure",
    prepare="toolturn.providers.openai.azure:prepare",
)
_GEMINI = Service(
    "https://generativelanguage.googleapis.com",
    ["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    "gemini",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    prices="google",
)


def _on_chat(service: Service) -> Service:
    """OpenAI's or Azure's Chat Completions, in place of its Responses."""
    quirks = {
        "audio": False,
        "subsets": True,
        "max_tools": 128,
        "max_tokens_field": "max_completion_tokens",
    }
    families = [("audio|gemini", {"audio": True})]
    return replace(service, dialect="openai-chat", quirks=quirks, families=families)


SERVICES: dict[str, Service] = {
    "openai": _OPENAI,
    "openai-chat": _on_chat(_OPENAI),
    "anthropic": Service(
        "https://api.anthropic.com",
        ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        "anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        prices="anthropic",
        prepare="toolturn.providers.anthropic.codec:prepare",
    ),
    "gemini": _GEMINI,
    "gemini-interactions": replace(_GEMINI, dialect="gemini-interactions"),
    "bedrock": Service(
        None,
        ["AWS_BEARER_TOKEN_BEDROCK"],
        "bedrock",
        url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        prices="aws",
        prepare="toolturn.providers.bedrock.aws:prepare",
    ),
    "azure": _AZURE,
    "azure-chat": _on_chat(_AZURE),
    "vertex": Service(
        None, (), "gemini", prices="google", prepare="toolturn.providers.google.vertex:prepare"
    ),
    "deepseek": Service(
        "https://api.deepseek.com",
        ["DEEPSEEK_API_KEY"],
        quirks={**_THINKING, "result_images": False},
        prices="deepseek",
    ),
    "openrouter": Service(
        "https://openrouter.ai/api/v1",
        ["OPENROUTER_API_KEY"],
        quirks={**_UNKNOWN, "echo": ("reasoning_details",)},
        families=[
            ("^anthropic/", {"marks_cache": True}),
            (r"claude-(opus|sonnet)-5[.-][56]|claude-(fable|mythos)", {"forcing": "none"}),
            ("^openai/(?!gpt-oss)", {"strict": True, "schemas": "openai", "output": "with_tools"}),
        ],
        prices="openrouter",
    ),
    "groq": Service(
        "https://api.groq.com/openai/v1",
        ["GROQ_API_KEY"],
        quirks={**_NO_ECHO, "max_tools": 128, "files": False, "output": "json_mode"},
        prices="groq",
    ),
    "mistral": Service(
        "https://api.mistral.ai/v1",
        ["MISTRAL_API_KEY"],
        quirks={
            **_NO_ECHO,
            "id_length": 9,
            "user_after_tool": False,
            "stream_usage": False,
            "files": False,
        },
        prices="mistral",
    ),
    "together": Service(
        "https://api.together.xyz/v1",
        ["TOGETHER_API_KEY"],
        quirks=_UNKNOWN,
        families=[("(?i)deepseek-v4", {"forcing": "none"})],
        prices="together",
    ),
    "xai": Service("https://api.x.ai/v1", ["XAI_API_KEY"], quirks=_UNKNOWN, prices="x-ai"),
    "moonshot": Service(
        "https://api.moonshot.ai/v1",
        ["MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"],
        quirks=_THINKING,
        prices="moonshotai",
    ),
    "qwen": Service(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        ["DASHSCOPE_API_KEY"],
        quirks={
            **_THINKING,
            "demands_reasoning": False,
            "minute_quota": True,
            "parallel_switch": True,
            "states_parallel": True,
        },
    ),
    "zhipu": Service(
        "https://api.z.ai/api/paas/v4",
        ["ZAI_API_KEY"],
        quirks={**_THINKING, "demands_reasoning": False, "stream_fields": {"tool_stream": True}},
        prices="zai",
    ),
    "ollama": Service(
        "http://localhost:11434/v1",
        ["OLLAMA_API_KEY"],
        quirks={**_LOCAL, "echo": ("reasoning",), "forcing": "none", "parallel_switch": False},
        needs_key=False,
    ),
    "vllm": Service(
        "http://localhost:8000/v1",
        ["VLLM_API_KEY"],
        quirks={**_LOCAL, "echo": ("reasoning", "reasoning_content")},
        needs_key=False,
    ),
    "llama-cpp": Service(
        "http://localhost:8080/v1",
        quirks={**_LOCAL, "forcing": "required", "states_parallel": True, "schemas": "llama-cpp"},
        needs_key=False,
    ),
    "lm-studio": Service(
        "http://localhost:1234/v1", quirks={**_LOCAL, "forcing": "required"}, needs_key=False
    ),
    "compatible": Service(None, quirks=_UNKNOWN, needs_key=False),
    "local": Service(None, needs_key=False, backend="toolturn.local:make_backend"),
}
"""The known services, by a spec's part before the colon. Add a `Service` to make one known."""


def find_service(name: str) -> Service | None:
    """Hyphens and dots do not count, so `llama.cpp`, `llamacpp` and `llama-cpp` are one."""
    alike = (service for known, service in SERVICES.items() if _bare(known) == _bare(name))
    return SERVICES.get(name) or next(alike, None)


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def codec_type(dialect: str) -> Any:
    """Import the dialect's `Codec` subclass."""
    if dialect not in DIALECTS:
        raise UsageError(f"Unknown dialect {dialect!r}. The dialects: {', '.join(DIALECTS)}.")
    return pkgutil.resolve_name(DIALECTS[dialect])
