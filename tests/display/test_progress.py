import io
import os
import subprocess
import sys

import numpy as np
import pytest
from tqdm import tqdm

import bimodal
from bimodal import events
from bimodal.display import progress
from bimodal.display.status import MAX_LANES, MAX_POINTS, Status
from bimodal.display.watching import watch

ROWS = np.random.default_rng(0).random((6000, 2))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_bar_gives_the_phase_the_blocks_the_inertia_and_the_time_left():
    status = Status.after(
        [
            events.NewIncumbent(1.0, 1234.5, 0),
            events.PhaseStarted(2.0, "pass", 80),
            events.BlocksRead(5.0, "pass", 20, 80),
        ]
    )
    assert (status.doing, status.fraction(5.0)) == ("exact pass", 0.25)
    assert status.details(5.0) == "20/80 blocks, inertia ~1234.5, 5.0 s, 9.0 s left"


def test_a_search_against_the_clock_counts_down_to_its_limit():
    status = Status.after([events.PhaseStarted(2.0, "search", None, time_limit=10.0)])
    assert status.seconds_left(4.0) == pytest.approx(6.0)


def test_a_sweep_has_one_bar_for_all_its_searches():
    status = Status()
    for done, k in enumerate([2, 3]):
        status.add(events.SweepStep(1.0 + done, k, done, 4))
        status.add(events.PhaseStarted(1.0 + done, "search", 10))
    assert status.details(2.0) == "k=3 (2/4), 2.0 s, 3.0 s left"


def test_the_record_of_a_long_fit_is_bounded_and_spans_all_of_it():
    status = Status.after(
        events.LegFinished(leg / 10, lane, leg, 1 / (leg + 1), 1, (1, 0), lane)
        for leg in range(20_000)
        for lane in (0, leg)
    )
    assert len(status.lanes) == MAX_LANES
    trace = status.lanes[0]
    assert MAX_POINTS / 4 < len(trace.seconds) <= MAX_POINTS
    assert (trace.seconds[0], trace.seconds[-1], trace.inertias[-1]) == (0, 1999.9, 1 / 20_000)
    assert np.diff(trace.seconds).max() < 2000 / 50
    assert status.accepted == {1: 40_000, 2: 0}


@pytest.mark.parametrize(
    ("stream", "option", "delay", "drawn"),
    [
        (Terminal, None, 0.0, True),
        (Terminal, None, 1000.0, False),
        (Terminal, False, 0.0, False),
        (io.StringIO, None, 0.0, False),
        (io.StringIO, True, 1000.0, True),
    ],
)
def test_when_a_bar_is_drawn(monkeypatch, stream, option, delay, drawn):
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(sys, "stderr", stream())
    model = bimodal.fit(ROWS, 5, random_state=0, progress=option, client=False)
    text = sys.stderr.getvalue()
    if drawn:
        assert text.split("\r")[-1].startswith("finished")
        assert f"inertia {model.inertia:.6g}," in text
    else:
        assert text == ""


def test_the_bar_moves_while_no_event_comes_and_says_how_the_fit_ended(monkeypatch, eventually):
    monkeypatch.setattr(sys, "stderr", Terminal())

    def stall():
        with watch(True, None) as (tell,):
            tell(events.PhaseStarted(0.0, "read", 9))
            eventually(lambda: sys.stderr.getvalue().count("0/9 blocks") > 1)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stall()
    assert sys.stderr.getvalue().split("\r")[-1].startswith("interrupted")


def test_a_broken_terminal_does_not_fail_the_fit(monkeypatch):
    class Broken(Terminal):
        def write(self, text):
            raise RuntimeError("gone")

    monkeypatch.setattr(sys, "stderr", Broken())
    assert bimodal.fit(ROWS, 5, progress=True, client=False).exact
    lock = tqdm.get_lock().locks[-1]
    assert lock.acquire(timeout=5), "the user's own bars would hang"
    lock.release()


def test_a_display_that_gets_no_thread_does_not_fail_the_fit(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("bimodal.display.watching._Drawer.start", refuse)
    assert bimodal.fit(ROWS, 5, progress=True, client=False).exact


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_in_a_real_terminal_only_a_slow_fit_draws_or_imports_a_display_library():
    import termios

    script = """
import sys, time, bimodal
from bimodal.display import progress
rows, delay, progress.DELAY = [[0.0], [1.0], [5.0]], progress.DELAY, 1000
bimodal.fit(rows, 2)
print(sorted({"tqdm", "bokeh", "matplotlib", "IPython", "distributed"} & set(sys.modules)))
progress.DELAY = delay
pauses = [1.5]
bimodal.fit(rows, 2, callback=lambda event: time.sleep(pauses.pop()) if pauses else None)
"""
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, check=True)
    text = os.read(screen, 2**16).decode()
    os.close(screen), os.close(terminal)
    assert done.stdout == "[]\n"
    assert "reading" in text
    assert text.count("finished") == 1
