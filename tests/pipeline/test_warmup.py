import subprocess
import sys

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
