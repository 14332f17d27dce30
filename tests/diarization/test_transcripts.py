import importlib.util
import io
import json

import av
import pytest

import rtsv
from rtsv import Turn
from tests.diarization.support import RATE, stage_conversation
from tests.support import generate_mutations, require_dependency, require_torch

TURNS = [Turn(0.0, 2.0, "Ada", "Ada"), Turn(2.2, 6.0, "speaker 2")]
WORDS = [(" Hello", 0.0, 1.0), (" there.", 1.0, 2.0), (" Hi", 2.2, 3.0)]
WHISPER = {
    "language": "en",
    "segments": [
        {
            "id": 0,
            "start": 0.0,
            "end": 3.0,
            "text": " Hello there. Hi",
            "tokens": [1],
            "words": [{"word": word, "start": start, "end": end} for word, start, end in WORDS],
        },
        {"id": 1, "start": 3.0, "end": 6.0, "text": " Bye."},
    ],
}
SRT = "1\n00:00:00,000 --> 00:00:02,300\n<i>Héllo</i> & more\nthere\n\n2\n00:00:02,300 --> 00:00:06,000\nHi\n"
VTT = (
    "WEBVTT\n\nNOTE kept\n\nfirst\n00:00.000 --> 00:03.000 align:left\n<v Old>Hello <00:01.000>there. <00:02.200>Hi\n\n"
    "00:03.000 --> 00:06.000\nBye.\n"
)


@pytest.fixture
def label_text(tmp_path):
    def label(text, turns=TURNS, encoding="utf-8"):
        (tmp_path / "transcript").write_bytes(text.encode(encoding) if isinstance(text, str) else text)
        return rtsv.label_transcript(tmp_path / "transcript", turns)

    return label


def demux_cues(text, container_format):
    """Return the start in milliseconds and the text of each cue, as FFmpeg reads them."""
    with av.open(io.BytesIO(text.encode()), format=container_format) as container:
        return [(packet.pts, bytes(packet).decode()) for packet in container.demux() if packet.size]


def test_a_whisper_segment_is_split_where_the_speaker_changes(label_text):
    document = json.loads(label_text(json.dumps(WHISPER)))
    assert [[cue[key] for key in ("id", "start", "end", "text", "speaker")] for cue in document["segments"]] == [
        [0, 0.0, 2.0, " Hello there.", "Ada"],
        [1, 2.2, 3.0, " Hi", "speaker 2"],
        [2, 3.0, 6.0, " Bye.", "speaker 2"],
    ]
    assert (document["language"], document["segments"][1]["words"][0]["speaker"]) == ("en", "speaker 2")


def test_the_json_of_whisper_cpp_is_labelled(label_text):
    cues = [{"offsets": {"from": start, "to": end}, "text": "x"} for start, end in ((0, 2000), (2000, 6000))]
    document = json.loads(label_text(json.dumps({"transcription": cues})))
    assert [cue["speaker"] for cue in document["transcription"]] == ["Ada", "speaker 2"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_srt_keeps_its_text_however_it_was_saved(label_text, encoding, newline):
    cues = demux_cues(label_text(SRT.replace("\n", newline), encoding=encoding), "srt")
    assert cues == [(0, "Ada: <i>Héllo</i> & more\nthere"), (2300, "speaker 2: Hi")]


def test_a_webvtt_cue_with_word_times_is_split(label_text):
    text = label_text(VTT)
    assert demux_cues(text, "webvtt") == [
        (0, "<v Ada>Hello <00:01.000>there."),
        (2200, "<v speaker 2>Hi"),
        (3000, "<v speaker 2>Bye."),
    ]
    assert (text.count("NOTE kept"), text.count("first"), text.count("align:left")) == (1, 1, 2)


@pytest.mark.parametrize(("text", "container_format"), [(SRT, "srt"), (VTT, "webvtt")])
def test_a_name_cannot_add_markup_or_cues(label_text, text, container_format):
    name = "<b>{\\an8}\n\n00:00:09,000 --> 00:00:10,000"
    cues = demux_cues(label_text(text, [Turn(0.0, 6.0, name, name)]), container_format)
    assert (len(cues), any("<b>" in cue for _, cue in cues)) == (2, False)


@pytest.mark.parametrize(
    ("turns", "message"),
    [([Turn(50.0, 60.0, "a")], "0 of its 2 cues fall on speech"), ([Turn(0.0, 60.0, "a")], "covers only 12%")],
)
def test_a_transcript_of_other_audio_is_refused(label_text, turns, message):
    with pytest.raises(rtsv.RtsvError, match=message) as caught:
        label_text(SRT, turns)
    assert caught.value.code == "transcript_mismatch"


@pytest.mark.parametrize("text", ["", "plain text", "{}", '{"text": "no times"}', "[1]", "WEBVTT\n", b"\xe9"])
def test_a_file_without_cues_is_refused(label_text, text):
    with pytest.raises(rtsv.RtsvError) as caught:
        label_text(text)
    assert caught.value.code == "unreadable_transcript"


@pytest.mark.parametrize("text", [json.dumps(WHISPER), SRT, VTT], ids=["json", "srt", "vtt"])
def test_a_damaged_transcript_is_labelled_or_refused(label_text, text):
    for data in generate_mutations(text.encode(), 300):
        try:
            assert isinstance(label_text(data), str)
        except rtsv.RtsvError as error:
            assert "transcript" in error.code


def test_the_words_of_whisper_tiny_get_their_speakers(label_text):
    require_torch()
    require_dependency(importlib.util.find_spec("transformers"), "transformers")
    from transformers import pipeline

    samples, reference = stage_conversation(0.8)
    samples = samples[: 17 * RATE]
    recognize = pipeline("automatic-speech-recognition", "openai/whisper-tiny", device="cpu")
    output = recognize(samples, return_timestamps="word", generate_kwargs={"language": "en", "num_beams": 1})
    words = json.loads(label_text(json.dumps(output), rtsv.diarize(samples, RATE)))["chunks"]
    expected = {"owner-enrol": "speaker 1", "stranger-2": "speaker 2", "stranger-1": "speaker 3"}
    matches = [
        word["speaker"] == expected[name]
        for segment, _, name in reference.itertracks(yield_label=True)
        for word in words
        if segment.start < word["timestamp"][0] + 0.1 < segment.end - 0.2
    ]
    assert (len(matches) > 25, sum(matches) > 0.9 * len(matches)) == (True, True)
