import urllib.parse

from pandas._libs.parsers import STR_NA_VALUES
from pyannote.database.util import load_rttm

import rtsv
from rtsv.cli.segments import _format_rttm_line

NAMES = [*sorted(STR_NA_VALUES - {""}), "%4EA", "Nan", "007", "True", "a b", '"a', "<other>", "#1", "a\\", "名"]


def test_pyannote_reads_back_every_speaker_and_recording_name(tmp_path):
    turn = rtsv.Result(rtsv.Verdict.ACCEPT, 5.0, 0.5, None, 1.0, None)._replace(start_seconds=1.0, end_seconds=2.0)
    lines = [_format_rttm_line(name, turn._replace(name=name)) for name in NAMES]
    (tmp_path / "a.rttm").write_text("\n".join(lines), encoding="utf-8")
    labels = {uri: annotation.labels() for uri, annotation in load_rttm(tmp_path / "a.rttm").items()}
    decoded = {urllib.parse.unquote(uri): [urllib.parse.unquote(str(name)) for name in labels[uri]] for uri in labels}
    assert decoded == {name: [name] for name in NAMES}
    assert labels["Nan"] == ["Nan"]
