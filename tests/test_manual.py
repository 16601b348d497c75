"""The manual stays true: its commands are accepted, its links lead somewhere, and its first example runs."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from guidance.cli import build

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language=""):
    return [
        code for kind, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M) if kind == language
    ]


def commands():
    for page in PAGES:
        for code in blocks(page) + blocks(page, "sh") + blocks(page, "bash"):
            yield from re.findall(r"^(?:uv run )?guidance (.*)", code.replace("\\\n", " "), re.M)


@pytest.mark.parametrize("line", sorted(set(commands())))
def test_each_command_and_option_exists(line):
    words, command = shlex.split(line, comments=True), get_command(build())
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    assert {word.split("=")[0] for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_session_example_tracks(capsys):
    exec(blocks(ROOT / "docs/architecture.md", "python")[0], {})
    assert "tracking" in capsys.readouterr().out
