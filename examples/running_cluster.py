"""Fit on a Dask cluster that is already running, and follow the fit's events.

    python running_cluster.py tcp://scheduler:8786

bimodal must be installed on the scheduler and on every worker.
"""

import argparse

import dask.array as da
from distributed import Client

import bimodal
from bimodal.events import NewIncumbent


def report(event):
    if isinstance(event, NewIncumbent):
        print(f"{event.seconds:6.2f} s: inertia about {event.inertia:,.1f}")


parser = argparse.ArgumentParser(description="Fit on a running Dask cluster.")
parser.add_argument("address", help="the scheduler's address")

with Client(parser.parse_args().address) as client:
    print("Watch the fit at", bimodal.dashboard_link(client))
    X = da.random.default_rng(0).random((1_000_000, 4), chunks=(125_000, 4))
    print(bimodal.fit(X, k=20, random_state=0, callback=report))
