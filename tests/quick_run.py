"""A pytest plugin for scripts/test-versions: the quick tests that lean on other libraries."""

import re

import pytest

# Left out of those environments, since they are slow to install or have no wheel there.
ABSENT = re.compile(r"(?:No module named '|NetCDF needs )(dask_ml|h5netcdf|h5py|moto|s3fs)\b")
WANTED = (
    "src/",
    "tests/cli/",
    "tests/display/test_dashboard.py",
    "tests/display/test_plots.py",
    "tests/display/test_progress.py",
    "tests/estimator/",
    "tests/execution/test_annotations.py",
    "tests/execution/test_cluster.py",
    "tests/outputs/",
    "tests/sources/",
    "tests/storage/",
    "tests/test_compat.py",
    "tests/test_metrics.py",
    "tests/test_nearest_and_exemplars.py",
)


def pytest_ignore_collect(collection_path, config):
    path = collection_path.relative_to(config.rootpath).as_posix()
    return True if collection_path.is_file() and not path.startswith(WANTED) else None


def pytest_collection_modifyitems(items):
    """Of each test's cases, only the first and the last."""
    ends = {}
    for item in items:
        name = item.nodeid.partition("[")[0]
        ends[name] = (ends.get(name, [item])[0], item)
    wanted = {item for pair in ends.values() for item in pair}
    items[:] = [item for item in items if item in wanted]


def skip_if_a_package_is_absent(report):
    if report.failed and (absent := ABSENT.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {absent[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_if_a_package_is_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_if_a_package_is_absent((yield))
