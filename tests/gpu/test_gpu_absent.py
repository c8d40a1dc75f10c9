"""Asking for a GPU that is not there."""

import os
import subprocess
import sys

import pytest
from planted import BLOBS

import bimodal


def run_python(code, **variables):
    command, env = [sys.executable, "-c", code], os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_without_cupy_the_error_names_the_extra(monkeypatch):
    model = bimodal.fit(BLOBS, 3)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"needs CuPy.*bimodal\[cuda13\]"):
        bimodal.fit(BLOBS, 3, device="cuda")
    with pytest.raises(ImportError, match="needs CuPy"):
        model.predict(BLOBS, device="cuda")


def test_without_a_gpu_the_error_says_so():
    pytest.importorskip("cupy", reason="needs CuPy")
    code = "import bimodal; bimodal.fit([[0.0], [1.0]], 2, device='cuda')"
    assert "found no NVIDIA GPU" in run_python(code, CUDA_VISIBLE_DEVICES="").stderr


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="device is 'tpu', but must be 'cpu', 'cuda' or None"):
        bimodal.fit(BLOBS, 3, device="tpu")


def test_a_fit_on_the_cpu_imports_nothing_of_the_gpus():
    code = "import sys, bimodal; bimodal.fit([[0.0], [1.0]], 2); print(*sys.modules)"
    modules = run_python(code).stdout.split()
    assert "bimodal.api" in modules
    assert not {"cupy", "bimodal.gpu"} & set(modules)
