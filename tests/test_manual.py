"""The manual stays true: each page's commands and Python are run in order, and its links lead somewhere."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.service.processes import free_port
from guidance.cli import build
from tests.manual_files import supply

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_RUN = {
    "pytest": "it is what runs this",
    "npx": "CI runs it",
    "pip install": "it needs the network",
    "python -m benchmarks": "they measure time",
    "curl": "tests/server/test_http.py sends the same request",
    "dask": "it names another machine; tests/archive runs both commands on loopback",
}
if not find_spec("itk"):
    NOT_RUN["guidance model landmarks"] = "it needs the extra ct4d"
PYTHON_NOT_RUN = {"import pandas": "pandas is not a dependency", "async for": "tests/server runs the whole example"}
REWRITTEN = {
    "--seed 4": "--seed 4 --seconds 1.6 --size-px 256",
    "--hearts 30": "--hearts 6",
    "/data/": "",
    "10.0.0.5": "127.0.0.1",
}
OUTPUTS = ("--out", "--report", "--video")
FIRST_WORD = {"serve": "ready", "demo": "ready", "watch": ("anatomy", "status")}  # of commands that run until stopped


def blocks(page):
    """The language and code of each block, whether fenced or indented."""
    for found in re.finditer(r"^```(\w*)\n((?s:.*?))^```|(?<=\n\n)(?: {4}.*\n)+", page.read_text(), re.M):
        yield found[1] or "", found[2] or textwrap.dedent(found[0])


def steps(page):
    """A fragment of Python, which does not begin with its imports, cannot be run."""
    for language, code in blocks(page):
        lines = [line.removeprefix("uv run ") for line in code.replace("\\\n", " ").splitlines() if line.strip()]
        if language == "python":
            if code.startswith(("import ", "from ")) and not any(mark in code for mark in PYTHON_NOT_RUN):
                yield language, code
        elif language in ("sh", "bash") or any(line.startswith("guidance ") for line in lines):
            yield from (("sh", line) for line in lines if not line.startswith((*NOT_RUN, "#")))


class Reader:
    """Types a page's commands. A room stays up for those that follow it, until the next room or the page's end."""

    def __init__(self, room):
        self._room = room
        self._ports = defaultdict(free_port)

    def type(self, line):
        for written, meant in REWRITTEN.items():
            line = line.replace(written, meant)
        assert set(re.findall(r"://([^:/\s]+)", line)) <= {"127.0.0.1"}, f"it names another machine: {line}"
        line = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(self._ports[port[0]]), line)
        program, *words = shlex.split(line, comments=True)
        assert program == "guidance", f"say in NOT_RUN why this cannot be run: {line}"
        supply(" ".join(words))
        words = [str(each) for word in words for each in (sorted(Path().glob(word)) if "*" in word else [word])]
        if words[0] == "serve":
            self._room.close()
            self._room.enter_context(running(words))
        elif words[0] in FIRST_WORD:
            with running(words):
                pass
        else:
            with ExitStack() as needed:
                if "--scheduler" in words:
                    needed.enter_context(cluster(self._ports["8786"]))
                finish(words)


@contextmanager
def running(words):
    with subprocess.Popen([sys.executable, "-m", "guidance", *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith(FIRST_WORD[words[0]]), words
            yield
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0, words


def cluster(port):
    from distributed import LocalCluster

    one_thread = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(scheduler_port=port, scheduler_kwargs={"dashboard": False}, **one_thread, **loopback)


def finish(words):
    result = CliRunner().invoke(build(), words, catch_exceptions=False)
    assert result.exit_code == 0, f"{words}: {result.output}"
    outputs = [Path(name) for option, name in pairwise(words) if option in OUTPUTS]
    assert outputs or result.output, words
    for path in outputs:
        assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, path
        if path.suffix == ".jsonl" and "--patient" in words:
            assert '"state":"tracking"' in path.read_text()


@pytest.mark.timeout(900)  # may be the first to compile the trackers
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda page: page.name)
def test_its_commands_and_python_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as room:
        reader = Reader(room)
        for language, code in steps(page):
            if language == "python":
                supply(" ".join(re.findall(r'"(.*?)"', code)))
                exec(code, {})
            else:
                reader.type(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_escapes_being_run(page):
    written = re.findall(r"^\s*(?:uv run )?(guidance \w+)", page.read_text(), re.M)
    typed = [code for _, code in steps(page)]
    assert [each for each in written if not any(line.startswith(each) for line in typed)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_their_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings], name


def test_the_session_example_tracks(capsys):
    exec(next(code for language, code in blocks(ROOT / "docs/architecture.md") if language == "python"), {})
    assert "tracking" in capsys.readouterr().out


def test_the_notebook_runs_and_is_right(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells, names = json.loads((ROOT / "examples/register.ipynb").read_text())["cells"], {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert np.median(names["table"]["error_mm"]) < 0.6
