"""Handing what an interrupted run has found to its `KeyboardInterrupt`, however often it comes."""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bimodal.clock import Deadline
from bimodal.display.progress import in_notebook
from bimodal.fitting.run import Run

# Gives the attributes for a `KeyboardInterrupt`: from what is at hand, or if given some seconds
# to wait for the workers, from the rows read so far.
Rescue = Callable[[Run, float | None], dict[str, Any]]


def attempt(rescue: Rescue, run: Run | None, patience: float | None = None) -> dict[str, Any]:
    """What is at hand, or with `patience`, what the workers give in so many seconds.

    Either is soon over, so a further interrupt only starts it again.
    """
    end = Deadline.after(patience or 0.0)
    while run is not None:
        try:
            return rescue(run, patience and max(end.seconds_left, 1e-3))
        except KeyboardInterrupt:
            if patience and end.passed:
                break
        except Exception:  # nothing may take the interrupt's place
            break
    return {}


def attach(interrupt: KeyboardInterrupt, found: dict[str, Any]) -> None:
    found = {"model": None, "sweep": None} | found
    _attach_to_the_next(found)
    vars(interrupt).update(found)
    if name := next((name for name in ("sweep", "model") if found[name]), None):
        interrupt.add_note(
            f"The fit stopped early. The best {name} so far is this exception's `{name}`: "
            f"at a prompt, `sys.last_value.{name}`."
        )


def _attach_to_the_next(found: dict[str, Any]) -> None:
    """A second press while Jupyter draws the traceback replaces `sys.last_value`.

    The kernel sets its own handler again when the cell ends.
    """

    def interrupt_again(*_: object) -> None:
        interrupt = KeyboardInterrupt()
        vars(interrupt).update(found)
        raise interrupt

    if in_notebook() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with suppress(ValueError):  # only the main thread may
            signal.signal(signal.SIGINT, interrupt_again)
