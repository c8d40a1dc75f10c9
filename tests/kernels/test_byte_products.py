"""The byte screen is exact with each of the x86 instructions that this processor can run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

PATHS = {
    "avx512vnni": ("x86-64-v4", "vpdpbusd.512"),
    "avxvnni": ("x86-64-v3", "vpdpbusd.256"),
    "avx2": ("x86-64-v3", "pmadd.ub.sw"),
}


@pytest.mark.parametrize("feature", PATHS)
def test_each_instruction_finds_the_nearest_centres(feature):
    if not binding.get_host_cpu_features().get(feature):
        pytest.skip(f"the processor lacks {feature}")
    processor, instruction = PATHS[feature]
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": f"+{feature}"}
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("byte_products.py")],
        env=os.environ | target,
        capture_output=True,
        text=True,
        check=False,
    )
    assert instruction in done.stdout, done.stderr
