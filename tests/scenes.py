"""Generated GeoTIFF scenes, and what rasterio reads from them."""

import numpy as np
import rasterio
from rasterio.transform import Affine

NORTH_UP = Affine(28.5, 0, 630534, 0, -28.5, 228114)


def pixels(shape=(3, 70, 90), dtype="uint16", seed=0):
    """Three kinds of ground, with noise."""
    rng = np.random.default_rng(seed)
    ground = rng.choice(3, shape[1:], p=[0.6, 0.3, 0.1])
    means = np.array([40, 120, 200])[(ground + np.arange(shape[0])[:, None, None]) % 3]
    return (means + 9 * rng.random(shape)).astype(dtype)


def save(path, values, mask=None, properties=None, **profile):
    count, height, width = values.shape
    profile = {"crs": "EPSG:32119", "transform": NORTH_UP, "driver": "GTiff"} | profile
    size = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(path, "w", **size, **profile) as dataset:
        for name, value in (properties or {}).items():
            setattr(dataset, name, value)
        dataset.write(values)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def masked_read(path, indexes=None):
    """Real values as (y, x, band), NaN where rasterio masks them."""
    with rasterio.open(path) as dataset:
        indexes = indexes or dataset.indexes
        values = dataset.read(indexes, masked=True).astype("f8").filled(np.nan).transpose(1, 2, 0)
        chosen = np.subtract(indexes, 1)
        return values * np.array(dataset.scales)[chosen] + np.array(dataset.offsets)[chosen]
