import os
import subprocess
import sys

from benchmarks.service.processes import ROOT
from guidance.pipeline.compiling import KERNELS

SCRIPT = """
import gc
from guidance.messages import LoadPatient
from guidance.pipeline.session import Session
from guidance.pipeline.warmup import warm_up
from simulators.coronary import scenario

def compiled():
    kernels = [each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher"]
    return {(k.__name__, str(s)) for k in kernels if k.__module__.startswith("guidance") for s in k.signatures}

warm_up()
before = compiled()
fading, dual = scenario(2, "fade", bits=12, seconds=6), scenario(1, "dual", seconds=2)
for made, with_ct in ((fading, True), (dual, True), (scenario(2), False)):
    session = Session()
    session.handle(LoadPatient(made.ct if with_ct else None))
    for message in made.messages():
        session.handle(message)
print(len(before) > 20, sorted(compiled() - before))
"""


def test_after_the_warm_up_no_frame_waits_for_the_compiler():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "True []"


def test_the_list_of_kernels_foretells_most_of_those_that_are_called():
    """If it does not, write it again as benchmarks/kernels.py says."""
    listed = KERNELS.read_text().splitlines()
    called = subprocess.check_output([sys.executable, "-m", "benchmarks.kernels"], text=True, cwd=ROOT).splitlines()
    assert len(set(listed) & set(called)) > 0.75 * len(listed) > 20


FIRST_RUN = """
import pathlib, numpy as np
from guidance.pipeline import compiling
from small import first, second
compiling.KERNELS = pathlib.Path("kernels.txt")
(values := np.ones((2, 2), np.float32)).flags.writeable = False
with compiling.FirstRun(lambda _: print("said"), "bones").listening():
    print(first(), second(values, True), len(second.stats.cache_hits))
print(compiling.line_for("bones", second, second.signatures[0]))
"""


def test_a_listed_kernel_is_compiled_ahead_by_another_process_and_a_stale_line_does_no_harm(tmp_path):
    (tmp_path / "small.py").write_text(
        "from guidance.compiled import kernel\n@kernel\ndef first(): return 1\n"
        "@kernel\ndef second(values, flag): return values[0, 0] + flag"
    )
    line = "bones small:second float32,2,C,0 bool"
    (tmp_path / "kernels.txt").write_text(f"bones small:gone int64\n{line}\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, tmp_path)))}
    printed = subprocess.check_output([sys.executable, "-c", FIRST_RUN], cwd=tmp_path, env=environment, text=True)
    assert printed.splitlines() == ["said", "1 2.0 1", line]
