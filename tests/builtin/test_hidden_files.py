import pytest
from support import told

from toolturn import Agent
from toolturn.builtin import file_tools
from toolturn.testing import Scripted, calls


@pytest.fixture
def root(tmp_path):
    root = tmp_path / ".projects" / "shop"
    (root / ".git").mkdir(parents=True)
    for name in ".env", ".git/config":
        (root / name).write_text("key=1")
    (root / "plan.md").write_text("key points")
    (root / "settings").symlink_to(root / ".env")
    (root / "history").symlink_to(root / ".git")
    (root / ".alias").symlink_to(root / "plan.md")
    return root


def use(root, *made, **options):
    tools = file_tools(root, **options)
    return Agent(Scripted(list(made), "."), tools=tools, approver=lambda _: True).run("Go").calls


@pytest.mark.parametrize(
    "path",
    [".env", ".git", "x/../.env", "settings", "history/config", ".alias", "a/.new/b", "{}/.env"],
)
def test_hidden_paths_are_refused(root, path):
    path = path.format(root)
    made = use(
        root,
        calls("list_files", path=path),
        calls("read_file", path=path),
        calls("search_files", text="key", path=path),
        calls("write_file", path=path, content="x"),
        calls("edit_file", path=path, old="key", new="x"),
    )
    assert [call.error for call in made] == ["permission"] * 5
    assert (root / ".env").read_text() == "key=1"
    assert not (root / "a").exists()


def test_they_are_seen_only_by_choice(root):
    looks = calls("list_files"), calls("search_files", text="key")
    listed, found = map(told, use(root, *looks))
    assert (listed, found) == (["history", "plan.md", "settings"], ["plan.md:1: key points"])
    listed, found, read = use(root, *looks, calls("read_file", path=".env"), hidden=True)
    assert ".git/" in told(listed)
    assert ".git/config:1: key=1" in told(found)
    assert read.result.text == "key=1"
