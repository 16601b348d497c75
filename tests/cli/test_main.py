import subprocess
import sys

import pytest

from guidance import __version__
from guidance.cli import main


def printed(monkeypatch, capsys, *words):
    monkeypatch.setattr(sys, "argv", ["guidance", *words])
    with pytest.raises(SystemExit) as ended:
        main()
    assert not ended.value.code
    return capsys.readouterr().out


def test_version(monkeypatch, capsys):
    assert printed(monkeypatch, capsys, "--version") == f"guidance {__version__}\n"


@pytest.mark.parametrize("words", ["", "serve", "bone track"])
def test_no_flag_is_listed_as_taking_a_value(monkeypatch, capsys, words):
    text = printed(monkeypatch, capsys, *words.split(), "--help")
    assert "--help" in text and "bool" not in text.lower()


@pytest.mark.parametrize(
    ("module", "slow"),
    [
        ("guidance.cli; guidance.cli.build()", "numpy"),
        ("guidance.formats.runs", "cv2"),
        ("guidance.archive.batch", "numba"),
    ],
)
def test_a_slow_library_is_not_loaded_before_it_is_needed(module, slow):
    script = f"import sys; import {module}; print(*sys.modules)"
    assert slow not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
