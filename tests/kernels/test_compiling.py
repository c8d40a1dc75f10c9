"""What a new process compiles, and what it loads."""

import subprocess
import sys

import numpy as np

import bimodal
from bimodal.kernels.exact import label_rows, tally_rows
from bimodal.kernels.shaking import improve

ROWS = np.random.default_rng(0).normal(size=(6000, 4))


def test_a_second_process_compiles_nothing_and_imports_no_heavy_library():
    bimodal.fit(ROWS, 5, client=False)
    program = """
import sys, numpy as np, bimodal
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    bimodal.fit(np.random.default_rng(0).normal(size=(6000, 4)), 5)
heavy = {"distributed", "dask", "pandas", "xarray", "sklearn", "zarr", "scipy.linalg"}
print(len(compiles.buffer), sorted(heavy & set(sys.modules)))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "0 []"


def test_each_kernel_is_compiled_once_for_each_float_type():
    frozen = ROWS.copy()
    frozen.flags.writeable = False
    for rows in (ROWS, frozen, np.asfortranarray(ROWS), ROWS[::2], ROWS.astype("f4")):
        bimodal.fit(rows, 3, client=False, sample_weight=np.ones(len(rows))).predict(rows)
    kernels = label_rows, tally_rows.__wrapped__, improve
    assert max(len(kernel.signatures) for kernel in kernels) <= 2
