"""A fit's progress in one file, which is always either whole or recognisably damaged."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import os
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bimodal.device import on_gpu, to_gpu
from bimodal.parallel.tree import MOST_FAN_IN
from bimodal.sources.source import Batch

# Entries pickle records by module and name, with their fields in order. A record may gain a last
# field that has a default. After any other change, the old form must still be read.
_MAGIC = b"bimodal checkpoint 1\n"
_DIGEST_BYTES = hashlib.sha256().digest_size
# Saves come at least this many seconds apart, and take at most this share of the time.
_LEAST_INTERVAL, _MOST_SHARE = 1.0, 0.05
_NUMPY_PARTS = {"_frombuffer", "_reconstruct", "dtype", "ndarray", "scalar"}


class _DataOnly(pickle.Unpickler):
    """Builds arrays and our own records, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if module in ("numpy", "numpy._core.numeric", "numpy._core.multiarray"):
            if name in _NUMPY_PARTS:
                return super().find_class(module, name)
        elif (module, name) == (to_gpu.__module__, to_gpu.__name__):
            return to_gpu
        elif package == "bimodal" and name.isidentifier() and "__" not in module:
            found = super().find_class(module, name)
            if isinstance(found, type) and (
                issubclass(found, tuple) or dataclasses.is_dataclass(found)
            ):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} has no place in a checkpoint")


class _Saver(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (to_gpu, (value.get(),)) if on_gpu(value) else NotImplemented


def _dumps(value: Any) -> bytes:
    _Saver(file := io.BytesIO(), 5).dump(value)
    return file.getvalue()


def _loads(data: bytes) -> Any:
    return _DataOnly(io.BytesIO(data)).load()


class Checkpoint:
    """Named values. A file that is not a sound checkpoint is never overwritten."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.resumed = self.path.exists()
        self._entries: dict[str, bytes] = self._read() if self.resumed else {}
        self._pending: dict[str, Callable[[], Any]] = {}
        self._due = 0.0

    def _read(self) -> Any:
        with self.path.open("rb") as file:
            if file.read(len(_MAGIC)) == _MAGIC:
                digest, body = file.read(_DIGEST_BYTES), file.read()
                if hashlib.sha256(body).digest() == digest:
                    return _loads(body)
        raise ValueError(
            f"{self.path} is damaged, or is not a checkpoint that this bimodal can read. "
            "Delete it to start again, or give another path."
        )

    def get(self, name: str) -> Any:
        return _loads(self._entries[name]) if name in self._entries else None

    def put(self, name: str, make_value: Callable[[], Any]) -> None:
        """Save soon. The value is fetched only then, since that may mean gathering a pool."""
        self._pending[name] = make_value
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if not self._pending:
            return
        began = time.monotonic()
        self._entries |= {name: _dumps(make()) for name, make in self._pending.items()}
        body = pickle.dumps(self._entries, 5)
        partial = self.path.with_name(f".{self.path.name}.partial")
        with partial.open("wb") as file:
            file.writelines([_MAGIC, hashlib.sha256(body).digest(), body])
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.path)
        self._pending.clear()
        now = time.monotonic()
        self._due = now + max(_LEAST_INTERVAL, (now - began) / _MOST_SHARE)

    def claim(self, identity: Mapping[str, Any]) -> None:
        """Record what is being fitted, or check that the file is of the same fit."""
        if not self.resumed:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            return self.put("identity", lambda: dict(identity))
        saved = self.get("identity")
        differences = [
            f"{name} was {_brief(saved.get(name))} and is now {_brief(identity.get(name))}"
            for name in {**saved, **identity}
            if saved.get(name) != identity.get(name)
        ]
        if differences:
            raise self.refusal("; ".join(differences))
        return None

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} belongs to another fit: {reason}. "
            "Delete it to start again, or give another path."
        )


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:50]} ... {text[-25:]}"


def name_read(
    number: int,
    batches: Sequence[Batch],
    order: Sequence[int] | None,
    fan_in: int | None,
    args: Sequence[Any],
) -> str:
    """A read's entry. A release that would batch, merge or sample otherwise finds none."""
    plan = ([batch.where for batch in batches], order, fan_in or MOST_FAN_IN, args)
    return f"read {number} {hashlib.sha256(repr(plan).encode()).hexdigest()[:16]}"
