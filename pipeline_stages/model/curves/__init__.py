"""Terms that learn something from the training rows, such as ns(x, 4). Each is one class here."""

from . import bins, polynomials, splines
from .curve import Curve, Learnt, Sample

__all__ = ["Curve", "Learnt", "Sample", "bins", "polynomials", "splines"]
