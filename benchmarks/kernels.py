"""Lists the kernels that each job calls: `python -m benchmarks.kernels > guidance/pipeline/kernels.txt`.

Run it with everything compiled, or it also lists kernels that only other kernels call.
"""

import gc

from numba.extending import is_jitted

from guidance.bone.shape import Bone
from guidance.pipeline import warmup
from guidance.pipeline.bones import live
from guidance.pipeline.compiling import line_for
from simulators.bone.anatomy import distal_femur
from simulators.coronary import scenario

JOBS = {
    "coronaries": warmup.warm_up,
    "phantom": lambda: next(scenario(0, "occlusion", size_px=128).frames()),
    "bones": lambda: live.warm_up([Bone.known("femur", distal_femur())]),
}

if __name__ == "__main__":
    listed = set()
    for job, work in JOBS.items():
        work()
        kernels = [each for each in gc.get_objects() if is_jitted(each) and not each.__module__.startswith("numba")]
        # The longest first, so that no process is left with one at the end.
        for kernel in sorted(kernels, key=lambda each: (-len(each.__code__.co_code), each.__name__)):
            for signature in kernel.signatures:
                if (kernel, signature) not in listed:
                    listed.add((kernel, signature))
                    print(line_for(job, kernel, signature))
