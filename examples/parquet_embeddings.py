"""Group text embeddings, kept as a list column of a Parquet file, by direction."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import bimodal


def write_embeddings(path):
    """40,000 stand-ins for embeddings: 64 numbers each, of any length, about eight topics."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(8, 64))[rng.integers(8, size=40_000)] + rng.normal(size=(40_000, 64))
    vectors *= rng.lognormal(size=(40_000, 1))
    embeddings = pa.FixedSizeListArray.from_arrays(vectors.astype("float32").ravel(), 64)
    table = pa.table({"id": np.arange(40_000), "embedding": embeddings})
    pq.write_table(table, path, row_group_size=10_000)


with tempfile.TemporaryDirectory() as folder:
    documents, topics = Path(folder, "documents.parquet"), Path(folder, "topics.parquet")
    write_embeddings(documents)

    model = bimodal.fit(documents, k=8, columns=["embedding"], metric="cosine", random_state=0)
    print(model)

    bimodal.write_labels(model.predict(documents), topics)
    print(pd.read_parquet(topics).value_counts())
