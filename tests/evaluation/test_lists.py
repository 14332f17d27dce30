import pytest

from rtsv import RtsvError
from rtsv.evaluation.manifest import read_manifest
from rtsv.evaluation.trials import read_trials


@pytest.fixture
def write_list(tmp_path):
    for name in ("ann/a.wav", "ann/b c.wav", "bob/1/a.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def write_file(text, name="list"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    "text",
    [
        "path,speaker,sex\nann/b c.wav,Ann,f\nbob/1/a.wav,Bob,m\n",
        "\ufeffMy corpus;;\r\n;;\r\nSpeaker; PATH ;Gender\r\nAnn;ann\\b c.wav;Female\r\n;;\r\nBob;bob/1/a.wav;M;;\r\n",
        'sep=,\n"path","speaker","sex"\n"ann/b c.wav","Ann","f"\n\n"bob/1/a.wav","Bob","m"',
        "n\tpath\tspeaker\tsex\r1\tann/b c.wav\tAnn\tf\r2\tbob/1/a.wav\tBob\tm\r",
    ],
)
def test_manifest_dialects_are_parsed(write_list, text):
    assert [
        (recording.path.name, recording.speaker, recording.sex) for recording in read_manifest(write_list(text))
    ] == [
        ("b c.wav", "Ann", "f"),
        ("a.wav", "Bob", "m"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,speaker\nann/a.wav,Ann\n\nann/gone.wav,Ann\n", "line 4: there is no file .*gone.wav"),
        ("path,speaker\nann/a.wav,\n", "line 2: the path or the speaker"),
        ("path,speaker\nann/a.wav,Lee, Ann\n", "line 2: 3 cells"),
        ("path,speaker\nann/a.wav,Ann\nbob/1/a.wav,ann\n", "only in case"),
        ("ann/a.wav,Ann\n", "header line"),
        ("path,speaker\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_manifests_raise_with_the_cause(write_list, text, cause):
    with pytest.raises(RtsvError, match=cause):
        read_manifest(write_list(text))


def test_directory_per_speaker(write_list, tmp_path):
    assert [(recording.speaker, recording.session) for recording in read_manifest(tmp_path)] == [
        ("ann", "a.wav"),
        ("ann", "b c.wav"),
        ("bob", "1"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        '1 ann/a.wav "ann/b c.wav"\n0  ann/a.wav  bob/1/a.wav\n',
        "ann/a.wav\tann/b c.wav\tTarget\nann/a.wav\tbob/1/a.wav\tNONTARGET",
        "\ufeffTrials of May\r\nlabel;enrol;test\r\n1;ann\\a.wav;ann\\b c.wav\r\n;;\r\n0;ann\\a.wav;bob/1/a.wav\r\n",
        'Test,notes,Label,Enrolment\nann/b c.wav,"two\nlines",1.0,ann/a.wav\nbob/1/a.wav,,0,ann/a.wav\n',
        "# comment\nann/a.wav, ann/b c.wav, 1\nann/a.wav, bob/1/a.wav, 0\n",
    ],
)
def test_trial_list_dialects_are_parsed(write_list, tmp_path, text):
    trials = read_trials(write_list(text))
    assert list(trials.enrolments.values()) == [(tmp_path / "ann/a.wav",)]
    assert ([path.name for path in trials.tests.values()], trials.is_target.tolist()) == (
        ["b c.wav", "a.wav"],
        [True, False],
    )
    claimed_speakers, test_speakers = trials.infer_speakers()
    assert (claimed_speakers == test_speakers).tolist() == [True, False]


def test_kaldi_ids_and_enrolment_from_several_files(write_list):
    scp, spk2utt = (
        write_list("u1 ann/a.wav\nu2 ann/b c.wav\nu3 bob/1/a.wav\n", "wav.scp"),
        write_list("ann u1 u2\n", "spk2utt"),
    )
    trials = read_trials(write_list("ann u1 target\nann u3 nontarget\n"), wav_scp=scp, enrolments=spk2utt)
    assert [path.name for path in trials.enrolments["ann"]] == ["a.wav", "b c.wav"]
    with pytest.raises(RtsvError, match="not run"):
        read_trials(write_list("u1 u1 target\n"), wav_scp=write_list("u1 cat a.wav |\n", "wav.scp"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 ann/a.wav ann/a.wav\n0 ann/a.wav gone.wav\n", "line 2: there is no file"),
        ("2 ann/a.wav ann/a.wav\n0 ann/a.wav bob/1/a.wav\n", "line 1: expected"),
        ("1 ann/a.wav ann/a.wav\n0 ann/a.wav ann/b c.wav\n", "line 2: expected"),
        ("1 ann/a.wav ann/a.wav\n", "both target and non-target"),
        ("", "no trials"),
    ],
)
def test_invalid_trial_lists_raise_with_the_cause(write_list, text, cause):
    with pytest.raises(RtsvError, match=cause):
        read_trials(write_list(text))


def test_name_starting_with_a_hash_is_distinguished_from_a_comment(tmp_path):
    for name in ("#1.wav", "a.wav", "b.wav"):
        (tmp_path / name).touch()
    (tmp_path / "list").write_text("# about a.wav\n#1.wav a.wav target\n#a.wav b.wav target\nb.wav #1.wav nontarget\n")
    assert list(read_trials(tmp_path / "list").enrolments) == ["#1.wav", "b.wav"]
    manifests = {
        "path,speaker\n#1.wav,ann\n#a.wav,ann\n# a note, of sorts\nb.wav,#2\n": [("#1.wav", "ann"), ("b.wav", "#2")],
        "speaker,path\n#7,a.wav\n# bob,b.wav\n#a note\n": [("a.wav", "#7")],
    }
    for text, expected in manifests.items():
        (tmp_path / "m.csv").write_text(text)
        assert [(recording.path.name, recording.speaker) for recording in read_manifest(tmp_path / "m.csv")] == expected
    (tmp_path / "m.csv").write_text("speaker,path\nbob,a.wav\n#bob,b.wav\n")
    with pytest.raises(RtsvError, match="commented out"):
        read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize("cell", ["#N/A", "#DIV/0!", "#NAME?"])
def test_spreadsheet_error_value_is_not_a_comment(write_list, cell):
    with pytest.raises(RtsvError, match="line 2: the label"):
        read_trials(write_list(f"1,ann/a.wav,ann/a.wav\n{cell},ann/a.wav,bob/1/a.wav\n0,ann/a.wav,bob/1/a.wav\n"))
    with pytest.raises(RtsvError, match="line 2: there is no file"):
        read_manifest(write_list(f"path,speaker\n{cell},bob\nann/a.wav,ann\n"))


def test_wav_scp_paths_may_be_relative_to_the_working_directory_as_in_kaldi(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (data := tmp_path / "data").mkdir()
    for name in "ab":
        (data / f"{name}.wav").touch()
    (data / "wav.scp").write_text("a data/a.wav\nb b.wav\n")
    (data / "trials").write_text("a a target\na b nontarget\n")
    files = read_trials(data / "trials", wav_scp=data / "wav.scp").list_files()
    assert {file.resolve() for file in files} == {data / "a.wav", data / "b.wav"}
