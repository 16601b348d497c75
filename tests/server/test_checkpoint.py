import numpy as np

from guidance.formats.packed import pack
from guidance.messages import Restore
from guidance.server.checkpoint import Checkpoint


def test_what_the_first_release_learnt_is_taken_up(tmp_path):
    stored = {"version": "0.1.0", "commands": [Restore({"mean": np.arange(3.0)})], "label": "case", "start": b""}
    (tmp_path / "lab.case").write_bytes(pack(stored))
    (command,) = Checkpoint(tmp_path, "lab", []).read().commands
    assert command.learnt["mean"].tolist() == [0, 1, 2]
