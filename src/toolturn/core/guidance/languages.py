"""The languages that their script gives away, and that a small model drifts out of."""

from typing import NamedTuple

from toolturn._util.patterns import lazy_pattern


class Language(NamedTuple):
    """What a model is told, or made to write, so that it answers in one language."""

    reminder: str
    from_results: str
    """The first words of an answer that follows a call."""
    from_failure: str
    """The first words of an answer that follows a failed call."""
    from_memory: str
    """The first words of an answer that follows none."""


JAPANESE = Language("日本語で答えてください。", "結果によると、", "申し訳ありませんが、", "答えは")
KOREAN = Language("한국어로 답해 주세요.", "결과에 따르면", "죄송하지만", "답은")
SIMPLIFIED_CHINESE = Language("请用中文回答。", "根据查询结果，", "抱歉，", "这个问题的答案是")
TRADITIONAL_CHINESE = Language("請用繁體中文回答。", "根據查詢結果，", "抱歉，", "這個問題的答案是")

_SCRIPTS = (  # in this order, since Japanese has Chinese characters too
    (JAPANESE, lazy_pattern(r"[\u3040-\u30ff]")),
    (KOREAN, lazy_pattern(r"[\uac00-\ud7a3]")),
    (SIMPLIFIED_CHINESE, lazy_pattern(r"[\u4e00-\u9fff]")),
)
_NAMES_A_LANGUAGE = lazy_pattern(r"\bin [A-Z][a-z]+(?:ish|ese|an|ch)\b|[英日韓韩][文語语]")


def language_of(text: str) -> Language | None:
    """The text's language, where its script tells. A name in an English sentence does not."""
    for language, script in _SCRIPTS:
        letters = "".join(script.findall(text))
        if len(letters) > len(text.split()):
            is_traditional = language is SIMPLIFIED_CHINESE and _is_traditional(letters)
            return TRADITIONAL_CHINESE if is_traditional else language
    return None


def names_a_language(text: str) -> bool:
    return bool(_NAMES_A_LANGUAGE.search(text))


def _is_traditional(letters: str) -> bool:
    """GB 2312 lacks the traditional forms, and Big5 the simplified."""
    return len(letters.encode("gb2312", "ignore")) < len(letters.encode("big5", "ignore"))
