"""A file that changes after its read was planned gives an error, never other rows."""

import itertools
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from source_helpers import B, blocks, fit

from bimodal.sources import open_source
from bimodal.sources.files.versions import Version

SUFFIXES = ["npy", "parquet", "csv", "csv.gz", "csv.zip"]


def save(path, rows):
    frame = pd.DataFrame(rows, columns=["a", "b"])
    if path.suffix == ".npy":
        np.save(path, rows)
    else:
        (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, index=False)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("other", [B[::-1], B[:100]], ids=["reordered", "shorter"])
def test_a_file_written_again_after_planning(tmp_path, suffix, other):
    path = save(tmp_path / f"a.{suffix}", B)
    os.utime(path, (0, 0))
    labels, reading = fit(B).predict(path), blocks(open_source(path))
    save(path, other)
    for finish in (labels.compute, lambda: list(reading)):
        with pytest.raises(OSError, match=f"a.{suffix} has changed"):
            finish()


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_a_file_written_again_during_a_read(tmp_path, suffix):
    rows = np.tile(B.round(), (100, 1))
    path = save(tmp_path / f"a.{suffix}", rows)
    next(reading := blocks(open_source(path)))
    started = open_source(path).batches[0].read()
    next(started)
    save(path, B)
    with pytest.raises(OSError, match=f"a.{suffix} has changed"):
        list(itertools.chain(started, reading))


def test_a_file_replaced_by_one_of_the_same_size_and_time(tmp_path):
    path, other = save(tmp_path / "a.npy", B), save(tmp_path / "b.npy", -B)
    labels = fit(B).predict(path)
    path.chmod(0o600)
    labels.compute()
    shutil.copystat(path, other)
    os.replace(other, path)
    with pytest.raises(OSError, match="has changed"):
        labels.compute()


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_a_file_that_a_worker_cannot_see(tmp_path, suffix, process_client):
    path = save(tmp_path / f"a.{suffix}", B)
    labels = fit(B).predict(path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match="out of this worker's reach"):
        process_client.compute(labels).result()


def test_hosts_may_number_a_shared_file_differently():
    info = {"size": 9, "mtime": 1.5, "created": 1.5, "ino": 7}
    planned = Version.of(info)
    assert planned.matches(Version.of(info | {"ino": 8}))
    assert planned.matches(Version.of(info | {"created": 3.0})._replace(inode=("other host", 8)))
    assert not planned.matches(Version.of(info | {"mtime": 1.6})._replace(inode=("other host", 8)))
