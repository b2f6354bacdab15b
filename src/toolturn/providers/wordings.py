"""What servers' errors mean, whatever their words."""

import re
from typing import Literal, NamedTuple

Meaning = Literal[
    "overflow",
    "no credit",
    "spent",
    "bad key",
    "malformed call",
    "short period",
    "long period",
    "allowance",
    "minute quota",
    "lasting quota",
    "about attachments",
    "roles must alternate",
    "stream options",
    "streamed tools",
    "stale thinking",
    "binding controls",
    "inline tools",
    "strict schemas",
    "cache markers",
]


class Wording(NamedTuple):
    """An error has the meaning if it matches all the patterns, in any order, and not `unless`."""

    meaning: Meaning
    patterns: tuple[str, ...]
    unless: str = ""


_MAX_READ = 8000  # characters
_INPUT = (
    r"\bcontext\b|\bn_ctx\b|\b(prompt|input|messages?|conversation|history|sequence|total|request)"
    r"(.s)?[ _]\(?(\w+ )?(tokens?|length|text)"
    r"|\b(prompt|inputs?|messages?|conversation|history)( \([^)]{1,40}\))?"
    r"( is| are| was)? (too|exceed|longer)"
    r"|(length|size) of (\w+ ){0,2}(prompt|input|messages)"
    r"|tokens in (the|your) (prompt|input|request|messages)|token (count|limit)"
    r"|上下文|输入|prompt ?超"
)
_TOO_MUCH = (
    r"exceed|too[ _](long|large|big|many)|(longer|larger|greater|more) than|overflow|\bis full"
    r"|(over|above|beyond) the|(not|n't) fit|context.{0,12}limit|超[过出长限]|过长"
)
_ANOTHER_LIMIT = (
    r"per.?(min|sec|hour|day)|\b[tr]p[md]\b|rate.?limit|quota|deadline|\bwait\b|images?\b|schema"
    r"|description|\btools?[.\[]|(output|completion).tokens?.limit|daily|monthly"
)
_MONEY = r"\bcredits?\b|\bbalance\b|\bfunds\b|\bbudget\b|(usage|spend(ing)?|billing) (limit|cap)"
_SPENT = (
    r"insufficient|not enough|too low|exhausted|depleted|exceeded|reached|used (up|all)"
    r"|out of|\bno (more |remaining )?(credit|funds)|have any credit"
)
_KEY = (
    r"api[ _-]?(key|token)|(access|auth\w*|bearer|security|session) (key|token)|credentials?\b"
    r"|authenticat|令牌|密钥|身份验证|鉴权"
)
_NOT_ACCEPTED = (
    r"invalid|incorrect|wrong|not valid|expired|revoked|disabled|missing|not (found|provided)"
    r"|\bfail|无效|过期|错误|失败|不正确"
)
_UNKNOWN = r"extra|unknown|unrecogni|unexpected|unsupported|additional|not (support|allow|permit)"
_SHORT_PERIOD = r"minute|per.?(min|sec)|concurren|temporar|shortly"
_LONG_PERIOD = r"(per.?|/ ?)(day|week|month)|daily|weekly|monthly"

WORDINGS = (
    Wording("overflow", (_INPUT, _TOO_MUCH), unless=_ANOTHER_LIMIT),
    Wording("overflow", (r"context.(length|window).exceeded|exceed_context_size_error",)),
    Wording("overflow", (r"(prompt|input)( is)? too long|input token count",)),
    Wording("overflow", (r"maximum (context|prompt) length|context length of only",)),
    Wording("overflow", (r"exceeds? (the )?(available |model's )?context",)),
    Wording("overflow", (r"number of tokens allowed|reduce the length of the messages",)),
    Wording("overflow", (r"max_new_tokens. must be|range of input length",)),
    Wording("overflow", (r"too many (input )?tokens",), unless=r"\bwait\b"),
    Wording("overflow", (r"no user query found in messages",)),  # the server cut it off
    Wording(
        "spent", (_MONEY, _SPENT), unless=r"thinking|token.budget|retry.budget|load.bal|schema"
    ),
    Wording("no credit", (r"insufficient.(quota|balance|credit)|exceeded_current_quota",)),
    Wording("no credit", (r"billing_(hard_limit|not_active)|spend_limit_(exceeded|reached)",)),
    Wording("no credit", (r"credit.balance.exhausted|arrear|overdue|余额不足|欠费",)),
    Wording("no credit", (r"free.?(tier|quota|trial)", r"exhausted|expired"), "resource.exhausted"),
    Wording("bad key", (_KEY, _NOT_ACCEPTED), unless=r"schema|\btools?[.\[]|\bmcp\b|function"),
    Wording("bad key", (r"authentication[ _]error",), unless=r"\btools?[.\[]|\bmcp\b"),
    Wording("malformed call", (r"tool_use_failed|output_parse_failed",)),
    Wording("malformed call", (r"invalid sequence as part of ToolUse|error parsing tool call",)),
    # What a 429 with no telling code says about its limit.
    Wording("short period", (_SHORT_PERIOD,)),
    Wording("long period", (_LONG_PERIOD,)),
    Wording("allowance", (r"billing|credit|balance\b|funds|budget|spending|usage.limit",)),
    Wording("allowance", (r"your.{1,20}quota|quota.{1,12}(exhausted|used up)|out of quota",)),
    # Alibaba gives its limit by the minute the code and the words of OpenAI's spent credit.
    Wording("minute quota", (r"allocated quota|allocationquota|aliyun|alibabacloud",)),
    Wording("lasting quota", (r"\bfree|arrear|overdue|balance|\b(hour|day|daily|week|month)",)),
    Wording("about attachments", (r"image|audio|video|multi.?modal|\bvision|\bmedia|mime",)),
    Wording("about attachments", (r"\bpdf|attachment|\bfile_(url|data|id)|图[片像]",)),
    Wording("about attachments", (r"(?<!/)document(?!ation|ed)",)),  # not a pointer to the manual
    Wording("about attachments", (r"\bcontent\b", r"string|array|\blist\b|\bparts?\b")),
    Wording("roles must alternate", (r"role|user|assistant", r"alternat|successive|consecutive")),
    Wording("roles must alternate", (r"(unexpected|expected last) role",)),
    # With its value after it, the name is only part of an echo of the request.
    Wording("stream options", (r"(stream_options|include_usage)(?!\W{1,2}: ?(\{|true))", _UNKNOWN)),
    # What a request to Claude or Bedrock can do without.
    Wording("streamed tools", (r"\btool", r"\bstream", r"support")),
    Wording("stale thinking", (r"bound to a different conversation",)),
    Wording("binding controls", (r"block_binding|thinking-binding|invalid beta flag",)),
    Wording("inline tools", (r"inline-tools|tool_addition|tool_definition",)),
    Wording("strict schemas", (r"grammar|too complex|too many (strict|optional|parameters)",)),
    Wording("strict schemas", (r"compil", r"schema", r"time")),
    Wording("strict schemas", (r"strict: extra|support (the )?strict|structured.outputs?",)),
    Wording("cache markers", (r"cache_control|cachePoint",)),
)


def means(text: str, meaning: Meaning) -> bool:
    """Whether an error's text has this meaning."""

    def has(pattern: str) -> bool:
        return bool(re.search(pattern, text[:_MAX_READ], re.IGNORECASE))

    return any(
        all(map(has, row.patterns)) and not (row.unless and has(row.unless))
        for row in WORDINGS
        if row.meaning == meaning
    )
