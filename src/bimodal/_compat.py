"""All use of other libraries' private or undocumented names, where no public way exists.

tests/test_compat.py has a test of each function, and keeps such names out of other files.
Importing this module imports none of those libraries.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

# numba

WITHOUT_REFERENCE_COUNTS: Mapping[str, Any] = {"_nrt": False}  # an option of `njit`


def cache_compiled_code(
    compiled: Any, read: Callable[[Path], bytes | None], write: Callable[[Path, bytes], None]
) -> None:
    """Keep a jitted function's code in numba's cache folder, in one file for each signature.

    Raises `RuntimeError` if no cache folder is writable.
    """
    from numba.core.caching import FunctionCache
    from numba.core.serialize import dumps

    cache = FunctionCache(compiled.py_func)
    codec = cache._impl

    def file_for(signature: Any, codegen: Any) -> Path:
        target = hashlib.sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()
        return Path(cache.cache_path, f"{codec.filename_base}.{target[:16]}.nbc")

    def load(signature: Any, context: Any) -> Any:
        # numba's own loader first imports the whole compiler, which takes a second.
        if (code := read(file_for(signature, context.codegen()))) is not None:
            # The code may name a class that has since been moved.
            with contextlib.suppress(ImportError, AttributeError):
                return codec.rebuild(context, pickle.loads(code))
        return None

    def save(signature: Any, result: Any) -> None:
        if codec.check_cachable(result):
            write(file_for(signature, result.codegen), dumps(codec.reduce(result)))

    cache.load_overload, cache.save_overload = load, save
    compiled._cache = cache


def cpu_target() -> tuple[str, str, str]:
    """The triple, processor and features, such as "+avx2,-sse4a", that numba compiles for."""
    from numba.core import registry

    triple, processor, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return triple, processor, features


# Dask


def reading_task(*arguments: Any) -> Any:
    """A `Task` marked as loading data, which the scheduler starts only once a thread is free."""
    from dask.task_spec import Task

    return Task(*arguments, _data_producer=True)


# distributed


def is_cancelled(worker: Any, key: Hashable) -> bool:
    """Whether the scheduler has stopped wanting a task that this worker is running."""
    task = worker.state.tasks.get(key)
    return task is not None and task.state == "cancelled"


def failed_key(client: Any, future: Any) -> Any:
    """The key of the task whose error made `future` fail, or None."""
    return client.sync(client.scheduler.get_error_cause, keys=[future.key])


def in_lasting_span(name: str) -> contextlib.AbstractContextManager[None]:
    """Like `distributed.span`, but every use of `name` within the caller's span is one span."""
    import dask

    outer = dask.get_annotations().get("span", {"name": (), "ids": ()})
    ids = (*outer["ids"], "-".join([name, *outer["ids"]]))
    return dask.annotate(span={"name": (*outer["name"], name), "ids": ids})


def forget_task_groups(scheduler: Any, name: str, n_kept: int) -> None:
    """Drop all but the latest finished task groups of the outermost lasting span `name`."""
    spans = scheduler.extensions.get("spans")
    if spans is not None and (span := spans.spans.get(name)) is not None:
        gone = [g for g in span.groups if scheduler.task_groups.get(g.name) is not g]
        span.groups.difference_update(sorted(gone, key=lambda g: g.stop)[:-n_kept])


def dashboard_prefix(scheduler: Any) -> str | None:
    """What the paths of the scheduler's dashboard start with, or None if it serves none."""
    dashboard = _dashboard(scheduler)
    return None if dashboard is None else str(dashboard.prefix)


def add_dashboard_page(scheduler: Any, route: str, name: str, draw: Callable[[Any], None]) -> None:
    """Serve ``draw(document)`` from a running dashboard, and list it in the menu."""
    from distributed.dashboard.core import BokehApplication
    from distributed.dashboard.scheduler import template_variables
    from tornado.ioloop import IOLoop

    def page(scheduler: Any, extra: Any, document: Any) -> None:
        draw(document)

    dashboard = _dashboard(scheduler)
    added = BokehApplication({route: page}, scheduler, prefix=dashboard.prefix)
    scheduler.http_application.add_application(added)
    added.initialize(IOLoop.current())
    added.start()
    # Dask lists the pages of its first Bokeh application only.
    dashboard.applications[route] = added.applications[route]
    template_variables(scheduler)["plots"].append({"url": route[1:], "name": name})


def _dashboard(scheduler: Any) -> Any:
    applications = scheduler.http_application.applications
    return next((app for app in applications if hasattr(app, "app_paths")), None)
