"""The stand-in for CuPy refuses what CuPy does, and knows the same kernels as the CUDA source."""

import inspect
import re
from pathlib import Path

import numba
import numpy as np
import pytest
import stand_in
from stand_in import twins
from stand_in.launches import declarations

import bimodal
from bimodal.kernels.rows.scaling import all_finite

GPU = Path(bimodal.__file__).parent / "gpu"
KERNELS = {
    f"{path.stem}.{name}": parameters
    for path in GPU.glob("cuda/*.cu")
    for name, parameters in declarations(path.read_text("utf-8")).items()
}
MISTAKES = {
    "conversion": lambda array: np.asarray(array),
    "host operand": lambda array: array + np.ones(3),
    "host result": lambda array: np.ones(3).__iadd__(array),
    "host argument": lambda array: np.concatenate([array, np.ones((1, 3))]),
    "host values": lambda array: array.__setitem__(0, np.ones(3)),
    "index into the host": lambda array: np.ones(3)[array.argmax(axis=1)],
    "result as a length": lambda array: range(array.argmax()),
    "reduction": lambda array: np.fmin.reduce(array),
    "keyword": lambda array: array.max(initial=0),
    "flag": lambda array: array.flags.writeable,
    "numba": all_finite,
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_what_cupy_refuses_is_refused(cupy, mistake):
    """Where there is a GPU, this shows that CuPy does refuse it."""
    with pytest.raises((TypeError, ValueError, AttributeError, numba.TypingError)):
        MISTAKES[mistake](cupy.ones((2, 3)))


def test_the_kernels_that_are_launched_are_those_in_the_cuda_source():
    code = "".join(path.read_text("utf-8") for path in GPU.glob("*.py"))
    launched = re.findall(r'launch\(\s*"([\w.]+)"', code)
    assert {name if "." in name else f"screen.{name}" for name in launched} == set(KERNELS)


@pytest.mark.parametrize("kernel", sorted(KERNELS))
def test_each_kernel_has_a_twin(kernel):
    twin = getattr(twins, kernel.split(".")[1])
    assert set(inspect.signature(twin).parameters) <= {name for *_, name in KERNELS[kernel]}


@pytest.mark.parametrize(
    ("values", "count", "complaint"),
    [
        (np.ones(4), 4, "not on the GPU"),
        (stand_in.ones(4, "f4"), 4, "holds float32"),
        (stand_in.ones(8)[::2], 4, "not in C order"),
        (stand_in.ones(4), 4.0, "not of type Index"),
    ],
)
def test_a_launch_must_match_its_declaration(values, count, complaint):
    code = "typedef double Row;\n" + (GPU / "cuda/scaling.cu").read_text("utf-8")
    kernel = stand_in.RawModule(code, ()).get_function("find_fault")
    with pytest.raises(AssertionError, match=complaint):
        kernel((1,), (256,), (values, count, stand_in.zeros(1, "i4")))
