"""Classify the pixels of a multi-band image with a cloud mask, and get a map back."""

import numpy as np
import xarray as xr

import bimodal


def make_image():
    """Four bands of stripes of water, forest and sand, with one corner under cloud."""
    spectra = np.array([[0.06, 0.05, 0.03, 0.01], [0.03, 0.07, 0.04, 0.45], [0.2, 0.3, 0.4, 0.5]])
    cover = np.add.outer(np.arange(400), np.arange(600)) // 90 % 3
    pixels = spectra[cover] + np.random.default_rng(0).normal(0, 0.01, (400, 600, 4))
    coords = {"y": np.arange(400), "x": np.arange(600), "band": ["blue", "green", "red", "nir"]}
    image = xr.DataArray(pixels, coords, ("y", "x", "band")).chunk(y=200, x=200)
    return image.where(image.y + image.x > 100)


image = make_image()
model = bimodal.fit(image, k=3, feature_dim="band", random_state=0)
print(model)
print(model.labeled_centers().round(2))

cover = model.predict(image)  # lazy, on (y, x), and -1 under the cloud
print(cover.isel(y=0, x=slice(None, None, 60)).compute())
