"""The five strategies at equal time, and two workers against one.

python benchmarks/strategies.py [compare] [workers]
"""

import argparse
import time

import data
import numpy as np
from clusters import local_cluster, planted
from peers import inertia

import bimodal
from bimodal.events import BlocksRead, LegFinished

STRATEGIES = ("sequential", "inner", "competitive", "collective", "hybrid")
SETS = ("d15112", "pla85900", "skin", "shuttle", "shuttle_norm", "eeg_norm")


def compare(options):
    """Percent above the lowest published inertia: the mean over sets and seeds."""
    sets = {name: data.load(name)[0] for name in SETS}
    print("| Algorithm |", " | ".join(STRATEGIES), "| Longest call over the limit |")
    for algorithm in options.algorithms:
        errors, longest = {strategy: [] for strategy in STRATEGIES}, 0.0
        for name, rows in sets.items():
            for strategy in STRATEGIES:
                settings = {"algorithm": algorithm, "strategy": strategy}
                if not errors[strategy]:
                    bimodal.fit(sets["skin"], options.k, time_limit=options.seconds, **settings)
                for seed in range(options.seeds):
                    began = time.perf_counter()
                    model = bimodal.fit(
                        rows, options.k, time_limit=options.seconds, random_state=seed, **settings
                    )
                    longest = max(longest, time.perf_counter() - began)
                    found = inertia(rows, model.centers)
                    errors[strategy].append(
                        100 * found / data.lowest_published(name, options.k) - 100
                    )
        means = " | ".join(f"{np.mean(errors[strategy]):.3f}" for strategy in STRATEGIES)
        print(f"| {algorithm} | {means} | {longest / options.seconds - 1:.0%} |")


def workers(options):
    rows, rates = np.random.default_rng(0).random((50_000, 8)), []
    for n_workers in (1, 2):
        with local_cluster(n_workers):
            bimodal.fit(rows, 25, time_limit=0.5)
            events = []
            bimodal.fit(rows, 25, time_limit=4, random_state=0, callback=events.append)
            steps = sum(event.n_steps for event in events if isinstance(event, LegFinished))
            history = bimodal.fit(planted(32, 4_000_000), 10, max_passes=1).history
            read = next(event.seconds for event in history if isinstance(event, BlocksRead))
        print(f"{n_workers} worker(s): {steps:,} steps in 4 s; 128M rows read in {read:.2f} s")
        rates.append(np.array([steps, 1 / read]))
    print("two against one: steps {:.2f}x, reading {:.2f}x".format(*rates[1] / rates[0]))


def main():
    parts = {part.__name__: part for part in (compare, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--algorithms", nargs="*", default=["auto", "bimodalclust", "bigmeans"])
    parser.add_argument("--seconds", type=float, default=0.15)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("-k", type=int, default=25)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
