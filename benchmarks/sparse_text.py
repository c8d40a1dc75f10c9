"""tf-idf of short texts beside scikit-learn, and ten million hashed rows on small workers.

    python benchmarks/sparse_text.py wordnet 20 100
    python benchmarks/sparse_text.py gcide 20 1000 --starts 1 --step 4
    python benchmarks/sparse_text.py hashed

It needs Debian's wordnet-base and dict-gcide. A peer's result is kept in a file, and measured again
only if that is deleted. With --starts, KMeans runs so many single starts.
"""

import argparse
import gzip
import json
import time
from importlib.util import find_spec

import dask.array as da
import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from wide_datasets import CACHE, WORDNET

import bimodal

N_HASHED, HASHED_WIDTH, HASHED_CHUNK = 10**7, 2**20, 250_000


def wordnet():
    """The definitions and examples of Princeton's WordNet 3.0."""
    lines = (line for file in sorted(WORDNET.glob("data.*")) for line in file.open())
    return [line.split("|")[1] for line in lines if "|" in line]


def gcide():
    """Every third paragraph of the GNU Collaborative International Dictionary of English."""
    with gzip.open("/usr/share/dictd/gcide.dict.dz", "rt", errors="replace") as file:
        return file.read().split("\n\n")[::3]


def tfidf(name):
    if not (path := CACHE / f"{name}-tfidf.npz").exists():
        texts = {"wordnet": wordnet, "gcide": gcide}[name]()
        X = TfidfVectorizer(stop_words="english", min_df=3, dtype=np.float32).fit_transform(texts)
        CACHE.mkdir(parents=True, exist_ok=True)
        scipy.sparse.save_npz(path, X[X.getnnz(axis=1) > 0], compressed=False)
    return scipy.sparse.load_npz(path)


def inertia(X, centers):
    X, columns = X.astype(np.float64), np.ascontiguousarray(centers.T, np.float64)
    norms = np.einsum("ij,ij->j", columns, columns)
    strips = (X[first : first + 4096] for first in range(0, X.shape[0], 4096))
    return X.data @ X.data + sum((norms - 2 * (strip @ columns)).min(1).sum() for strip in strips)


def timed(X, fit):
    began = time.perf_counter()
    centers = fit()
    return time.perf_counter() - began, float(inertia(X, centers))


def peers(X, k, n_starts):
    def sparsekmeans():
        import sparsekmeans

        model = sparsekmeans.LloydKmeans(n_clusters=k, random_state=0, verbose=False)
        labels = model.fit(X.astype(np.float64))
        members = scipy.sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
        return (members @ X).toarray() / members.sum(axis=1).clip(1)[:, None]

    yield "MiniBatchKMeans", lambda: MiniBatchKMeans(k, random_state=0).fit(X).cluster_centers_
    for seed in range(n_starts):
        yield f"KMeans {seed}", lambda s=seed: KMeans(k, random_state=s).fit(X).cluster_centers_
    if find_spec("sparsekmeans"):
        yield "sparsekmeans", sparsekmeans


def compare(name, ks, n_starts, step):
    X = tfidf(name)[::step]
    X = X[:, X.getnnz(axis=0) > 0]
    print(f"{name}: {X.shape[0]:,} x {X.shape[1]:,}, {X.nnz:,} values")
    for k in ks:
        bimodal.fit(X[:30_000], k, effort=0.1)  # loads the kernels
        for effort in (0.1, 1):
            options = {"effort": effort, "random_state": 0}
            took, found = timed(X, lambda k=k, o=options: bimodal.fit(X, k, **o).centers)
            print(f"k={k} effort={effort}: {took:.2f} s, inertia {found:,.0f}", flush=True)
        path = CACHE / f"{name}-{step}-{k}-peers.json"
        kept = json.loads(path.read_text()) if path.exists() else {}
        for peer, fit in peers(X, k, n_starts) if n_starts else ():
            if peer not in kept:
                kept[peer] = timed(X, fit)
                path.write_text(json.dumps(kept))
            print(f"k={k} {peer}: {kept[peer][0]:.2f} s, inertia {kept[peer][1]:,.0f}", flush=True)


def hashed_chunk(block_id=None):
    """Twelve words a row by Zipf's law: half from one of 20 topics, and half from all words."""
    random, shape = np.random.default_rng(block_id[0]), (HASHED_CHUNK, 12)
    words = (HASHED_WIDTH ** random.random(shape)).astype(np.int64)
    words[:, :6] += HASHED_WIDTH // 21 * random.integers(1, 21, (HASHED_CHUNK, 1))
    features = (words * 2654435761 % HASHED_WIDTH).astype(np.int32).ravel()
    values, starts = np.full(len(features), 12**-0.5, np.float32), np.arange(HASHED_CHUNK + 1) * 12
    return scipy.sparse.csr_array((values, features, starts), (HASHED_CHUNK, HASHED_WIDTH))


def hashed():
    import resource

    from distributed import Client

    chunks = ((HASHED_CHUNK,) * (N_HASHED // HASHED_CHUNK), (HASHED_WIDTH,))
    meta = scipy.sparse.csr_array((0, 0), dtype=np.float32)
    X = da.map_blocks(hashed_chunk, chunks=chunks, meta=meta, dtype=np.float32)
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with Client(**workers, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        processes, began = client.nthreads(), time.perf_counter()
        model = bimodal.fit(X, 20, random_state=0)
        print(f"{model!r}, exact={model.exact}, {time.perf_counter() - began:.1f} s")
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
        print("peak of each worker:", [f"{peak / 1e9:.2f} GB" for peak in peaks.values()])
        print("no worker was restarted:", processes.keys() == peaks.keys())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["wordnet", "gcide", "hashed"])
    parser.add_argument("ks", type=int, nargs="*")
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--step", type=int, default=1, help="take one row in so many")
    given = parser.parse_args()
    hashed() if given.data == "hashed" else compare(given.data, given.ks, given.starts, given.step)
