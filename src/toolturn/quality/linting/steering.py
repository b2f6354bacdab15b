"""The rule about a set of tools in which an outsider's text could steer a call."""

from collections.abc import Iterator, Sequence

from toolturn.quality.linting.findings import EVERY_TOOL, Finding, Subject, finding
from toolturn.quality.linting.language import canonical, name_words, pattern, singular, words_of

_READING = words_of("get list search browse open visit download scrape crawl summarise summarize")
_OUTSIDE_TEXT = words_of(
    """mail email gmail inbox message sms web webpage website site internet ticket review comment
    issue post tweet feed feedback news"""
)
_OUTSIDE_IN_CHINESE = pattern(r"[邮郵]件|[网網][页頁站]|工[单單]|[评評][论論]|留言|收件|消息|訊息")
_ONLY_ABOUT_IT = words_of("count status address id label folder template setting type number")
_SENDING = words_of(
    """send forward share publish post upload reply invite notify transfer pay tweet
    发送 發送 寄送 上传 上傳 转账 轉帳 支付"""
)
_ADDRESSES = words_of("url uri link href webhook")
_RECIPIENTS = words_of("recipient cc bcc iban payee webhook")
_MAX_NAMED = 3


def check(tools: Sequence[Subject]) -> Iterator[Finding]:
    sources = [tool for tool in tools if tool.untrusted is None and _reads_outside_text(tool)]
    unapproved = [tool for tool in tools if not tool.approval]
    senders = [tool for tool in unapproved if _sends(tool)]
    # Data can leave in the address that is fetched, if there is another tool to get it from.
    fetchers = [tool for tool in unapproved if _takes_address(tool)] if len(tools) > 1 else []
    if not (sources and (senders or fetchers)):
        return
    # A bare declaration cannot show what it declares.
    certain = any(tool.approval is False for tool in sources) and any(
        tool.approval is False and not tool.has_targets for tool in senders
    )
    yield finding(
        "undeclared-untrusted",
        EVERY_TOOL,
        "tools",
        f"An outsider's text from {_names(sources)} could have the model send data with "
        f"{_names(senders or fetchers)}, and nobody would be asked.",
        "Set untrusted=True on what reads such text, and targets=[...] on what sends. "
        "If only you write that text, set untrusted=False.",
        certain=certain,
    )


def _reads_outside_text(tool: Subject) -> bool:
    reads = canonical(tool.verb) in _READING if tool.verb else tool.reads
    words = [singular(word) for word in tool.name_words]
    if not (reads and words) or words[-1] in _ONLY_ABOUT_IT:
        return False
    named = _OUTSIDE_TEXT.intersection(words) or _OUTSIDE_IN_CHINESE.search(tool.name)
    return bool(named or _takes_address(tool))


def _sends(tool: Subject) -> bool:
    if tool.reads or canonical(tool.verb or "") in _READING:
        return False
    return tool.verb in _SENDING or tool.has_targets or _has_parameter(tool, _RECIPIENTS)


def _takes_address(tool: Subject) -> bool:
    return _has_parameter(tool, _ADDRESSES)


def _has_parameter(tool: Subject, words: frozenset[str]) -> bool:
    return any(singular(word) in words for name in tool.properties for word in name_words(name))


def _names(tools: Sequence[Subject]) -> str:
    named = ", ".join(tool.name for tool in tools[:_MAX_NAMED])
    return f"{named} and {len(tools) - _MAX_NAMED} more" if len(tools) > _MAX_NAMED else named
