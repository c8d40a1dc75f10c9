"""What a new process compiles, and what it loads."""

import errno
import importlib
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import bimodal
from bimodal.kernels import jit
from bimodal.kernels.assignment.nearest import label_rows, tally_rows
from bimodal.kernels.search.shakes import improve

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
    kernels = label_rows, tally_rows, improve
    assert max(len(kernel.signatures) for kernel in kernels) <= 2


@pytest.fixture
def compile_afresh(tmp_path, monkeypatch):
    """Calls a kernel as a new process would, and tells whether it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def call(factor):
        (tmp_path / "scaling.py").write_text(f"def scale(x):\n    return {factor} * x\n")
        sys.modules.pop("scaling", None)
        importlib.invalidate_caches()
        jit._stamp.cache_clear()
        scale = jit.kernel(importlib.import_module("scaling").scale)
        assert scale(7) == 7 * factor
        return bool(scale.stats.cache_hits)

    yield call
    del sys.modules["scaling"]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_cache_is_compiled_again_and_mended(compile_afresh, tmp_path, damage):
    assert [compile_afresh(2), compile_afresh(2)] == [False, True]
    (file,) = (tmp_path / "cache").rglob("*.nb?")
    content = bytearray(file.read_bytes())
    content[len(content) // 4] ^= 1
    file.write_bytes({"empty": b"", "cut": file.read_bytes()[:-9], "flipped": content}[damage])
    assert [compile_afresh(2), compile_afresh(2)] == [False, True]


def test_a_full_disk_leaves_neither_older_code_nor_part_of_an_entry(
    compile_afresh, tmp_path, monkeypatch
):
    def fill_up(file, content, write=Path.write_bytes):
        write(file, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    compile_afresh(2)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        assert not compile_afresh(3)
    assert not [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert [compile_afresh(3), compile_afresh(3)] == [False, True]
