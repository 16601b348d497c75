import os

# Set before NumPy loads, and inherited by the servers that tests start: parallel tests must not each claim every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
