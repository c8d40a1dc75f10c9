"""Which bands of which files are the features, and what they are called."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from bimodal.sources.features import Features, listed
from bimodal.sources.files.geotiff.raster import Raster
from bimodal.sources.reader import Options

NAMES = "band_name"  # the coordinate that holds the names of numbered bands
# Layers that ship beside a scene's bands, and hold flags, classes, angles or a preview.
_NOT_MEASURED = re.compile(
    r"b?qa\d*|qc|quality|scl|f?mask|msk|udm2?|clouds?|cld(prb)?|tci|pvi|[sv][az]a", re.IGNORECASE
)


class Band(NamedTuple):
    raster: Raster
    index_in_file: int
    number: int  # among those of all the files
    name: str | None


def list_bands(rasters: Sequence[Raster]) -> list[Band]:
    """Those of one file are named by their descriptions, and those of several after the files."""
    found: list[Band] = []
    for raster, stem in zip(rasters, short_names(rasters), strict=True):
        for index, name in enumerate(raster.descriptions, 1):
            if len(rasters) > 1:
                name = stem if count_bands(raster) == 1 else f"{stem}_{name or index}"
            if len(rasters) == 1 or count_bands(raster) > 1 or index != raster.alpha:
                found.append(Band(raster, index, len(found) + 1, name))
    return found


def count_bands(raster: Raster) -> int:
    return len(raster.descriptions) - (raster.alpha is not None)


def short_names(rasters: Sequence[Raster]) -> list[str]:
    """The words in which the paths differ: B2 and B3 for LC08_SR_B2.TIF and LC08_SR_B3.TIF."""
    paths = [os.path.splitext(r.stored.file.path.partition("?")[0])[0] for r in rasters]
    words = [re.split(r"([\W_]+)", path) for path in paths]
    for _ in range(2):  # from the start, and from the end
        n_kinds = [len(set(level)) for level in zip(*words, strict=False)]
        shared = next((i for i, n in enumerate(n_kinds) if n > 1), len(n_kinds) - 1)
        words = [own[shared:][::-1] for own in words]
    return ["".join(own) for own in words]


def choose_bands(bands: Sequence[Band], options: Options, are_listed: bool) -> list[Band]:
    """`are_listed` says that the caller named each file."""
    usual = [band for band in bands if band.index_in_file != band.raster.alpha]
    wanted = options.names("variables")
    if options.variables is None and (fitted := fitted_names(options.fitted)):
        if not any(band.name for band in bands):  # only numbers can tell
            is_numbered = wanted and all(str(item).isdigit() for item in wanted)
            wanted = wanted if is_numbered else None
        elif [band.name for band in usual] == fitted:
            return usual
        elif all(len(_matching(bands, name)) == 1 for name in fitted):
            return [_matching(bands, name)[0] for name in fitted]
        else:
            numbers = [band.number for band in usual]
            in_turn = f" If they do so in turn, pass variables={numbers}."
            raise ValueError(
                f"The model was fitted on the bands {listed(fitted)}, but X has {_shown(bands)}. "
                "Say which of these stand for the fitted ones, in that order, with variables=[...]."
                + (in_turn if len(usual) == len(fitted) else "")
            )
    elif wanted is None and options.fitted and options.fitted.names:
        wanted = list(map(int, options.fitted.names))  # as after `sel(band=...)` in rioxarray
        if wanted == list(range(1, len(wanted) + 1)) and len(wanted) < len(usual):
            wanted = None  # it may be another sensor's scene, so their counts must agree
    if wanted is not None:
        chosen = [_find(bands, item) for item in wanted]
        if not chosen or len({band.number for band in chosen}) < len(chosen):
            raise ValueError(f"variables must name each band once, and at least one, not {wanted}.")
        return chosen
    if not are_listed and bands[0].raster is not bands[-1].raster:
        _refuse_other_layers(usual)
    return usual


def fitted_names(fitted: Features | None) -> list[str] | None:
    """The names of a model's bands, unless they have only numbers."""
    if fitted is None:
        return None
    coords = fitted.arrays[0]["coords"] if len(fitted.arrays) == 1 else {}
    if NAMES in coords:
        return list(coords[NAMES]["values"])
    is_numbered = coords.get("band", {}).get("dtype", "").startswith(("int", "uint"))
    is_numbered &= len(fitted.arrays) == 1 and fitted.arrays[0]["dims"] == ["band"]
    return None if is_numbered or fitted.names is None else list(fitted.names)


def _matching(bands: Sequence[Band], name: str) -> list[Band]:
    """The bands of that name, or else the files of one band that have it as a word of theirs."""
    word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
    return [band for band in bands if band.name == name] or [
        band
        for band in bands
        if bands[0].raster is not bands[-1].raster and word.search(band.raster.name)
    ]


def _find(bands: Sequence[Band], item: Any) -> Band:
    is_name = isinstance(item, str) and (not item.isdigit() or any(b.name == item for b in bands))
    numbered = [band for band in bands if str(band.number) == str(item)]
    if len(found := _matching(bands, item) if is_name else numbered) != 1:
        fault = "several bands" if found else "no band"
        raise ValueError(
            f"X has {fault} {item!r}. Its bands are {_shown(bands)}, numbered from 1. Choose among "
            "them with variables=[...]."
        )
    return found[0]


def _shown(bands: Sequence[Band]) -> str:
    return listed([band.name or band.number for band in bands], 40)


def _refuse_other_layers(bands: Sequence[Band]) -> None:
    for band in bands:
        if any(map(_NOT_MEASURED.fullmatch, re.split(r"[\W_]+", band.name or ""))):
            raise ValueError(
                f"{band.raster.name} may hold flags or a preview, not measurements. Choose the "
                f"bands with variables=[...] among {_shown(bands)}, or pass a list of the files."
            )
