"""k-means for data too large for memory."""

from bimodal.api import fit
from bimodal.model import Model

__all__ = ["Model", "fit"]
