import doctest
import inspect
from pathlib import Path

import pytest

import guidance
from tests.manual_files import supply

REFERENCE = (Path(__file__).parents[2] / "docs/library.md").read_text()


@pytest.mark.parametrize("name", guidance.__all__)
def test_each_public_name_is_in_the_reference_and_its_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(guidance, name)
    assert f"`{name}" in REFERENCE and public.__doc__
    examples = [found for found in doctest.DocTestFinder().find(public, name, globs={}) if found.examples]
    assert examples or inspect.isclass(public)
    for found in examples:
        supply(found.docstring)
        assert not doctest.DocTestRunner().run(found).failed
