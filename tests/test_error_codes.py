import pickle

import pytest

from rtsv.errors import EnrolmentError, prefix_errors


def test_error_code_and_details_survive_prefixing_and_pickling():
    with pytest.raises(EnrolmentError) as caught, prefix_errors("a.wav"):
        raise EnrolmentError("too noisy", code="noisy", source="a.wav")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.code, error.details) == ("a.wav: too noisy", "noisy", {"source": "a.wav"})
