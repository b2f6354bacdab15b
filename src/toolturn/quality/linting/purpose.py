"""Rules about one tool's name, its description and what it may do."""

import json
from collections.abc import Iterator

from toolturn.quality.linting.findings import Finding, Subject
from toolturn.quality.linting.language import (
    MARKETING,
    WHEN_TO_USE,
    canonical,
    estimate_tokens,
    in_other_script,
    name_words,
    pattern,
    singular,
    terms,
    words_of,
)

_EMPTY_WORDS = words_of(
    """a action api bar baz call data do execute fn foo func function get go handle handler helper
    info input it item main manage manager method misc my new object op operation perform process
    run something stuff task temp test the thing tmp tool util utility v value work
    helpers things utils 工具 处理 處理 函数 函式 数据 資料 操作 执行 執行 处理数据 處理資料"""
)
_DESTRUCTIVE = words_of(
    """delete remove erase destroy drop purge wipe truncate kill terminate uninstall revoke refund
    overwrite pay charge transfer withdraw shutdown 删除 刪除 移除 清空 退款 转账 轉帳 支付"""
)
_PERHAPS_DESTRUCTIVE = words_of("cancel send reset clear trash deploy publish 取消 发送 發送 寄送")
_HARMLESS_OBJECTS = words_of(
    "reaction label tag filter duplicate whitespace background agent human"
)
_ONLY_MOVES = pattern(r"^(drop|remove)s? [^.]*\b(onto|from (a|the|its) (parent|cart|playlist))\b")
_IRREVERSIBLE = pattern(
    r"\b(permanently (delet|remov|eras)|irreversibl|can(not|['’]t) be undone)",
    r"永久(删除|刪除)|不可(逆|恢复|恢復|撤)|[无無]法(恢复|恢復|復原|撤)",
)
_INTERPRETERS = words_of("shell bash sh zsh powershell terminal cmd eval exec repl")
_PROGRAMS = words_of("command code script python javascript js 命令 指令 代码 程式碼 脚本 腳本")
_RUNS_CODE = pattern(
    r"^\W*(run|execute|evaluate)s?\s+(\w+\s+){0,3}?(shell|bash|terminal|system|arbitrary|python|"
    r"javascript)\b(?! (test|version))",
    r"^\W*(run|execute)s?\s+(an?\s+|any\s+|the\s+given\s+)?(command|code|script)",
    r"^[^。]{0,12}([执執]行|[运運]行)[^。]{0,14}(命令|指令|代[码碼]|程式碼|[脚腳]本)",
)
_LIMITS = words_of("limit max maximum top page cursor offset count size num n k first last tail")
_STATES_A_BOUND = pattern(
    r"\b(at most|up to|top|first|latest|last|max(imum)?( of)?|limited to|no more than)\s+"
    r"(\d+|three|five|ten|twenty)\b|\bthe \d+ |\bpaginat",
    r"最多|至多|前\s*[\d十五三]+|分[页頁]",
)
_GROWING = words_of(
    """user customer order message email mail file record row log event issue ticket product item
    transaction invoice document payment comment post contact commit note employee article"""
)
_EVERYTHING = pattern(r"\b(all|every)\b|所有|全部")


def check(tool: Subject) -> Iterator[Finding]:
    if not tool.native:  # a provider's own tool is known to the model by name
        yield from _name(tool)
        yield from _description(tool)
    if _runs_code(tool):
        yield _shell(tool)
    elif not tool.approval:
        yield from _destructive(tool)
    yield from _limit(tool)


def token_cost(tool: Subject) -> Finding:
    declared = [tool.name, tool.description, tool.schema]
    tokens = estimate_tokens(json.dumps(declared, ensure_ascii=False, default=str))
    fix = "Shorten it, or load it by search." if tokens > 500 else "Nothing to fix."
    return tool.found("token-cost", "declaration", f"About {tokens} tokens in each request.", fix)


def _name(tool: Subject) -> Iterator[Finding]:
    words = tool.name_words
    fix = "Name the action and its object, as in get_weather."
    if all(map(_says_nothing, words)):
        # `get_task` and `run_test` are fine where tasks and tests are the subject.
        if not (tool.verb and len(words) > 1 and words[-1] in ("task", "test", "item")):
            yield tool.found("vague-name", "name", "The name says nothing of the task.", fix)
    elif tool.verb is None:
        # The list of verbs cannot be whole, so be sure only of a word that is used as a noun.
        used = {singular(word) for word in name_words(tool.description)[1:]}
        nouns = len(words) == 1 or singular(words[0]) in used
        yield tool.found("not-verb-noun", "name", "The name has no verb.", fix, certain=nouns)
    elif len(words) == 1:
        message = f"The name does not say what to {tool.verb}."
        yield tool.found("not-verb-noun", "name", message, fix, certain=False)


def _says_nothing(word: str) -> bool:
    is_letter = len(word) < 2 and word.isascii()
    return word in _EMPTY_WORDS or word.isdigit() or is_letter


def _description(tool: Subject) -> Iterator[Finding]:
    text = tool.description.strip()
    if not terms(text) - {"todo", "tbd", "description", "none"}:
        fix = "Say what it does, when to use it and what it returns."
        yield tool.found("no-description", "description", "There is no description.", fix)
        return
    if not WHEN_TO_USE.search(text):
        message = "The description does not say when to use the tool."
        fix = 'Add "Use when ...".'
        readable = not in_other_script(text)
        yield tool.found("no-when-to-use", "description", message, fix, certain=readable)
    if boasts := list(dict.fromkeys(match[0] for match in MARKETING.finditer(text))):
        message = f"Marketing words tell a model nothing: {', '.join(boasts)}."
        yield tool.found("marketing", "description", message, "Say what it does instead.")


def _runs_code(tool: Subject) -> bool:
    words = {singular(word) for word in tool.name_words}
    runs = canonical(tool.verb or "run") in ("run", "evaluate", "eval")
    named = runs and words & (_INTERPRETERS | _PROGRAMS)
    return bool(tool.properties and (named or _RUNS_CODE.search(tool.description)))


def _shell(tool: Subject) -> Finding:
    message = "It runs whatever the model writes, so any text that the model reads can run code."
    fix = "Offer narrow tools instead, or sandbox it and set approval=True."
    return tool.found("shell-tool", "name", message, fix, certain=not tool.approval)


def _destructive(tool: Subject) -> Iterator[Finding]:
    words = {singular(word) for word in tool.name_words}
    verb = canonical(tool.verb or "")
    opening = singular(next(iter(name_words(tool.description[:40])), ""))
    acts = {tool.verb, opening}
    harmless = words & _HARMLESS_OBJECTS or _ONLY_MOVES.search(tool.description)
    final = verb not in ("get", "list", "search") and _IRREVERSIBLE.search(tool.description)
    destroys = final or (acts & _DESTRUCTIVE and not harmless)
    if destroys or acts & _PERHAPS_DESTRUCTIVE:
        known = tool.approval is False
        why = "needs no approval" if known else "a declaration cannot show that it needs approval"
        yield tool.found(
            "destructive-without-approval",
            "approval",
            f"It looks hard to undo, and {why}.",
            "Set approval=True, or a function that says which calls need it.",
            certain=destroys and known and not tool.reads,
        )


def _limit(tool: Subject) -> Iterator[Finding]:
    verb = canonical(tool.verb or "")
    lists = verb in ("list", "search") or (verb == "get" and "all" in tool.name_words)
    if not lists or "replace" in tool.name_words or _STATES_A_BOUND.search(tool.description):
        return
    if any(_LIMITS.intersection(name_words(name)) for name in tool.properties):
        return
    is_unfiltered = verb != "search" or _EVERYTHING.search(tool.description[:80])
    grows = singular(tool.name_words[-1]) in _GROWING
    yield tool.found(
        "no-limit",
        "parameters",
        "It returns a list, and nothing limits its length.",
        "Add a limit parameter with a default, or state the most that it returns.",
        certain=grows and is_unfiltered,
    )
