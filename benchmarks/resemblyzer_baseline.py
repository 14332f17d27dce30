"""The Resemblyzer baseline.

`python -m benchmarks.resemblyzer_baseline EMBEDDING.npy AUDIO` prints the cosine score, as the counterpart of `rtsv
verify`.
"""

import os
import sys
import warnings
from unittest import mock

import numpy as np


def load_encoder():
    """Return Resemblyzer's encoder, on one thread. Needs the bench extra."""
    warnings.filterwarnings("ignore")
    import torch
    from resemblyzer import VoiceEncoder

    torch.set_num_threads(1)
    # Its checkpoint predates the format that PyTorch loads without pickle. It comes in the package whose code we run.
    with mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
        return VoiceEncoder("cpu", verbose=False)


def load_embedder():
    """Return a function from (samples, sample_rate) to a unit-length embedding.

    Resemblyzer does its own resampling, silence trimming and level normalisation.
    """
    encoder = load_encoder()
    from resemblyzer import preprocess_wav

    return lambda samples, sample_rate=8000: encoder.embed_utterance(preprocess_wav(samples, sample_rate))


if __name__ == "__main__":
    import soundfile

    print(np.load(sys.argv[1]) @ load_embedder()(*soundfile.read(sys.argv[2], dtype="float32")))
