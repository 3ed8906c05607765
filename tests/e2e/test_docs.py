"""The manual names only commands, options and pages that exist, and its lists are complete."""

import re
import shlex
from itertools import takewhile

import pytest

from support.cli import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The program, and not the container or the service that is named after it.
INVOCATION = re.compile(r"(?<![\w./-])(?<!exec )(?<!service )coatcheck ((?:'[^']*'|[^|>)&#'])+)")
LINK = re.compile(r"""\]\(([^)\s]+)\)|(?:src|srcset)="([^"]+)\"""")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(name):
    return (REPOSITORY / name).read_text()


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def invocations_in(page):
    """The arguments of each `coatcheck` in a shell block, or that opens a span of code."""
    scripts = [text for kind, text in BLOCK.findall(page.read_text()) if kind in ("sh", "console")]
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]
    scripts += [span.replace(r"\|", "|") for span in spans if span.startswith("coatcheck ")]
    for script in scripts:
        for line in script.replace("\\\n", " ").splitlines():
            for rest in INVOCATION.findall(line.split(" # ")[0]):
                yield shlex.split(rest)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_line_parses(cli):
    lines = {tuple(words) for page in PAGES for words in invocations_in(page)}
    assert ("log", "verify") in lines
    for words in lines - {("COMMAND", "--help"), ("--version",)}:
        # All that follows the name of `run`'s command is that command's, --help too.
        ends = ("--", "claude", "codex", "gemini", "opencode") if words[0] == "run" else ("--",)
        end = len(list(takewhile(lambda word, ends=ends: word not in ends, words)))
        result = cli(*words[:end], "--help", status=None)
        assert result.returncode == 0, f"coatcheck {shlex.join(words)}\n{result.stderr}"
        # With --help, a misspelt verb would pass for an argument of the noun's own command.
        if bare := re.match(r"Usage: coatcheck (.*) \[OPTIONS\]\n", result.stdout):
            assert " ".join(takewhile(lambda word: word[0] != "-", words)) == bare[1]
    assert not cli.home.exists()


@each_page
def test_every_link_leads_somewhere(page):
    for link in map("".join, LINK.findall(prose_of(page))):
        if link.startswith("https://"):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", read("README.md"), re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_concepts_walk_through_the_commands_of_the_demo():
    demo = read("docs/demo/run")
    commands = re.findall(r"^\$ (.*)", read("docs/concepts.md"), re.MULTILINE)
    # The demo's proxy has a random port, so its call of `env` differs.
    missing = [command for command in commands if f"show '{command}'" not in demo]
    assert missing == ['eval "$(coatcheck env builder)"']


def test_the_guide_explains_every_reason_with_its_status():
    reasons = re.findall(r'\{"(\w+)", (\d+)\}', read("proxy/base/reason.c"))
    assert ("secret_leak", "403") in reasons
    lines = read("docs/guide.md").split("## Refusals")[1].splitlines()
    for name, status in reasons:
        mentions = [line for line in lines if f"`{name}`" in line]
        assert mentions, name
        assert status == "0" or any(status in row.split("`")[0] for row in mentions), name


def test_the_architecture_gives_every_folder_its_job():
    folders = {
        f"{source.parent.relative_to(REPOSITORY)}/"
        for top in ("ca", "tokenizer", "proxy")
        for source in (REPOSITORY / top).rglob("*.c")
    }
    layout = read("docs/architecture.md").split("\n## ")[1]
    first_cells = "".join(re.findall(r"^\| (.*?) \|", layout, re.MULTILINE))
    assert folders - set(re.findall(r"`(.*?)`", first_cells)) == set()


def test_the_architecture_names_only_files_that_exist():
    tops = [REPOSITORY / top for top in ("ca", "tokenizer", "proxy", "tests")]
    paths = [f"/{path.relative_to(REPOSITORY)}" for top in tops for path in top.rglob("*.*")]
    named = set(re.findall(r"`([\w/]+\.(?:c|h|py))`", read("docs/architecture.md")))
    examples = {"tokenizer/credential/stamped.c", "proxy/exchange/user_agent.c"}
    assert {name for name in named if not any(p.endswith(f"/{name}") for p in paths)} == examples


def test_the_example_of_a_preset_works(cli):
    preset = re.search(r"```json\n(.*?)```", read("docs/architecture.md"), re.DOTALL)[1]
    cli("agent", "list")
    (cli.home / "presets").mkdir()
    (cli.home / "presets/acme.json").write_text(preset)
    cli.add_secret("ACME_API_KEY", "--preset", "acme")
    assert cli.json("secret", "show", "ACME_API_KEY")["hosts"] == ["api.acme.example"]
