"""The model families, each with its own package and configuration class."""

# Importing a configuration class registers it. These modules import no Numba, so listing speakers stays fast.
from rtsv.models.gmm.config import GmmConfig
from rtsv.models.neural.config import NeuralConfig

__all__ = ["GmmConfig", "NeuralConfig"]
