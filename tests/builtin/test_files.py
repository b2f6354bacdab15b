import os

import pytest
from support import told

from toolturn import Agent, UsageError
from toolturn.builtin import file_tools
from toolturn.testing import Scripted, calls


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "notes").mkdir(parents=True)
    (tmp_path / "root" / "notes" / "plan.md").write_text("one\ntwo\nthree\n")
    (tmp_path / "root-other").mkdir()
    (tmp_path / "root-other" / "private.txt").write_text("private")
    return tmp_path / "root"


def use(root, *made, approve=True):
    agent = Agent(Scripted(list(made), "Done."), tools=file_tools(root), approver=lambda _: approve)
    return agent.run("Go").calls


def test_listing_reading_and_searching(root):
    top, notes, whole, part, found = use(
        root,
        calls("list_files"),
        calls("list_files", path="notes"),
        calls("read_file", path=str(root / "notes/plan.md")),
        calls("read_file", path="notes/../notes/plan.md", first_line=2, line_count=1),
        calls("search_files", text="TWO"),
    )
    assert (told(top), told(notes)) == (["notes/"], ["notes/plan.md"])
    assert (whole.result.text, part.result.text) == ("one\ntwo\nthree\n", "two\n")
    assert told(found) == ["notes/plan.md:2: two"]


def test_nothing_outside_the_root_is_reached_or_put_to_a_person(root):
    other = root.parent / "root-other"
    (root / "file").symlink_to(other / "private.txt")
    (root / "folder").symlink_to(other)
    (root / "dangling").symlink_to(other / "new.txt")
    (root / "loop").symlink_to(root / "loop")
    paths = ["../root-other/private.txt", str(other / "private.txt"), "file", "folder/private.txt"]
    paths += ["dangling", "folder/new/deep.txt", "loop/../folder/private.txt", ".."]
    for path in paths:
        attempts = [
            calls("read_file", path=path),
            calls("list_files", path=path),
            calls("search_files", path=path, text="private"),
            calls("write_file", path=path, content="x"),
            calls("edit_file", path=path, old="private", new="x"),
        ]
        result = Agent(Scripted(attempts, "Done."), tools=file_tools(root)).run("Go")
        assert result.status == "completed"
        assert [told(call)["error"] for call in result.calls] == ["permission"] * 5, path
    assert told(use(root, calls("search_files", text="private"))[0])["result"] == []
    assert [(p.name, p.read_text()) for p in other.iterdir()] == [("private.txt", "private")]


def test_a_link_within_the_root_works_and_a_hard_link_is_not_written_through(root):
    (root / "plan").symlink_to("notes/plan.md")
    os.link(private := root.parent / "root-other" / "private.txt", root / "twin")
    use(root, *(calls("write_file", path=path, content="new") for path in ("plan", "twin")))
    assert (root / "notes/plan.md").read_text() == (root / "twin").read_text() == "new"
    assert (root / "plan").is_symlink() and private.read_text() == "private"


def test_a_write_waits_for_approval_and_shows_a_diff(root):
    plan = root / "notes/plan.md"
    edit = calls("edit_file", path="notes/plan.md", old="two", new="2")
    agent = Agent(Scripted(edit, "Done."), tools=file_tools(root))
    paused = agent.run("Go")
    assert paused.pending[0].preview == "Change notes/plan.md, from line 1\n one\n-two\n+2\n three"
    assert "two" in plan.read_text()
    agent.resume(paused, approve=[paused.pending[0].id])
    assert plan.read_text() == "one\n2\nthree\n"


def test_the_path_is_checked_again_after_approval(root):
    write = calls("write_file", path="new/a.txt", content="x")
    agent = Agent(Scripted(write, "Done."), tools=file_tools(root))
    paused = agent.run("Go")
    assert paused.pending[0].preview == "Create new/a.txt\n+x"
    (root / "new").symlink_to(root.parent / "root-other")
    done = agent.resume(paused, approve=[paused.pending[0].id])
    assert told(done.calls[0])["error"] == "permission" and not (root / "new/a.txt").exists()


@pytest.mark.parametrize("path", ["notes/plan.md", "new.txt"])
def test_a_write_does_not_replace_what_its_diff_did_not_show(root, path):
    agent = Agent(
        Scripted(calls("write_file", path=path, content="x"), "?"), tools=file_tools(root)
    )
    paused = agent.run("Go")
    (root / path).write_text("an hour's work")
    again = agent.resume(paused, approve=paused.pending)
    assert "-an hour's work" in again.pending[0].preview
    assert (root / path).read_text() == "an hour's work"
    agent.resume(again, approve=again.pending)
    assert (root / path).read_text() == "x"


def test_a_hit_far_along_a_line_is_in_its_excerpt(root):
    (root / "long").write_text("ß" * 300 + "needle" + "z" * 300, encoding="utf-8")
    assert "needle" in told(use(root, calls("search_files", text="NEEDLE"))[0])[0]


def test_a_denied_write_changes_nothing_and_read_only_offers_none(root):
    use(root, calls("write_file", path="a/b.txt", content="x"), approve=False)
    assert not (root / "a").exists()
    assert {tool.effect for tool in file_tools(root, read_only=True)} == {"read"}


def test_an_edit_keeps_line_endings_the_byte_order_mark_and_the_mode(root):
    (script := root / "run.bat").write_bytes("\ufeffa\r\nb\r\n中\r\n".encode())
    script.chmod(0o750)
    use(root, calls("edit_file", path="run.bat", old="a\nb", new="x\ny"))
    use(root, calls("edit_file", path="run.bat", old="y", new="y\nz"))
    assert script.read_bytes() == "\ufeffx\r\ny\r\nz\r\n中\r\n".encode()
    assert script.stat().st_mode & 0o777 == 0o750
    assert sorted(os.listdir(root)) == ["notes", "run.bat"]


def test_a_read_only_file_is_not_replaced_even_by_root(root):
    (plan := root / "notes/plan.md").chmod(0o444)
    write = calls("write_file", path="notes/plan.md", content="x")
    edit = calls("edit_file", path="notes/plan.md", old="two", new="2")
    assert all("read-only" in told(call)["details"] for call in use(root, write, edit))
    assert plan.read_text() == "one\ntwo\nthree\n"


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give a file away")
def test_an_edit_keeps_the_owner(root):
    os.chown(plan := root / "notes/plan.md", 1234, 4321)
    use(root, calls("edit_file", path="notes/plan.md", old="two", new="2"))
    assert (plan.stat().st_uid, plan.stat().st_gid) == (1234, 4321)
    assert plan.read_text() == "one\n2\nthree\n"


def test_each_failure_is_explained_without_the_roots_location(root):
    (root / "image.png").write_bytes(b"\x89PNG\xff")
    os.mkfifo(root / "pipe")
    with (root / "huge.txt").open("wb") as huge:
        huge.truncate(11 << 20)
    expected = {
        "There is no": calls("read_file", path="missing"),
        "not UTF-8": calls("read_file", path="image.png"),
        '"pipe" is not a file': calls("read_file", path="pipe"),
        "over 10 MB": calls("read_file", path="huge.txt"),
        "not a valid path": calls("read_file", path="a\0b"),
        "too long": calls("read_file", path="a" * 5000),
        "ends at line 3": calls("read_file", path="notes/plan.md", first_line=9),
        "Not a directory": calls("list_files", path="image.png"),
        '"notes" is not a file': calls("write_file", path="notes", content=""),
        "File exists": calls("write_file", path="image.png/a", content=""),
        "not in the file": calls("edit_file", path="notes/plan.md", old="four", new=""),
        "more than once": calls("edit_file", path="notes/plan.md", old="t", new=""),
    }
    for why, call in zip(expected, use(root, *expected.values()), strict=True):
        assert why in told(call)["details"] and str(root) not in call.result.text


def test_a_search_with_many_hits_says_that_there_are_more(root):
    (root / "log").write_text("hit\n" * 500)
    hits = told(use(root, calls("search_files", text="hit"))[0])
    assert len(hits) == 51 and "more" in hits[-1]


def test_a_missing_root_is_refused_at_once(tmp_path):
    with pytest.raises(UsageError, match="no folder"):
        file_tools(tmp_path / "absent")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_search_names_the_files_that_it_could_not_read(root, encoding):
    (root / "old.txt").write_bytes("Café two".encode(encoding))
    assert told(use(root, calls("search_files", text="two"))[0]) == [
        "notes/plan.md:2: two",
        '[Not searched: "old.txt" is not UTF-8 text.]',
    ]


@pytest.mark.parametrize("line", ["Cafe\u0301 42", "CAFÉ\xa042", "Café \t ４２", "Ca\xadfé 42"])
def test_a_search_ignores_how_accents_and_spaces_are_encoded(root, line):
    (root / "bill").write_text(line, encoding="utf-8")
    assert told(use(root, calls("search_files", text="café 42"))[0]) == [f"bill:1: {line}"]
