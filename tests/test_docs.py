import re
import runpy
import subprocess
import sys

import pytest
from support import ROOT, missing

import toolturn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RELEASE = "6be2135"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks_in(text, label):
    return re.findall(rf"(?ms)^```{label}\n(.*?)^```", text)


def blocks(page, label):
    return blocks_in(page.read_text(encoding="utf-8"), label)


def run_blocks(text, folder):
    (folder / "page.py").write_text("\n".join(blocks_in(text, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")


def released_pages():
    """The release's pages that have code, as `commit:path`. [None] where git lacks the commit."""
    try:
        return git("grep", "-l", "^```python$", RELEASE, "--", "README.md", "docs").splitlines()
    except (OSError, subprocess.CalledProcessError):
        return [None]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path):
    run_blocks(page.read_text(encoding="utf-8"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", released_pages())
def test_the_code_blocks_of_the_release_still_run(page, tmp_path):
    if page is None:
        missing(f"the commit {RELEASE}")
    run_blocks(git("show", page), tmp_path)


@every_page
def test_links_lead_somewhere_and_other_blocks_compile(page):
    for block in blocks(page, "python no-run"):
        compile(block, page.name, "exec")
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [
        page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme
    ] == []


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(ROOT / "scripts" / "api_reference.py")
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["render"](), "Run `python start.py docs`."


def test_every_public_name_imports_and_is_in_the_reference():
    reference = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    for name in toolturn.__all__:
        assert getattr(toolturn, name) is not None
        assert re.search(rf"`{name}\b", reference), name


def test_every_field_of_every_event_is_documented():
    page = (ROOT / "docs/reference/events.md").read_text(encoding="utf-8")
    kinds = [getattr(toolturn.events, name) for name in toolturn.events.__all__]
    for kind in kinds:
        if hasattr(kind, "__struct_fields__"):
            names = {kind.__name__, *kind.__struct_fields__}
            assert [name for name in names if f"`{name}`" not in page] == []
