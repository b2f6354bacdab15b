"""The files that docs/guides/eval.md works through."""

from support import ROOT

from toolturn.cli.loading import load_tools
from toolturn.quality import lint, load_cases

FOLDER = ROOT / "examples" / "tuning"


def test_the_rewrite_mends_the_lint_and_keeps_the_cases_tools():
    vague, clear = (load_tools([str(FOLDER / f"{name}_tools.py")]) for name in ("vague", "clear"))
    expected = {case.expect[0][0].tool for case in load_cases(FOLDER / "cases.csv")}
    assert {tool.name for tool in vague} == {tool.name for tool in clear} == expected
    assert any(finding.severity == "warning" for finding in lint(vague))
    assert all(finding.severity == "note" for finding in lint(clear))
