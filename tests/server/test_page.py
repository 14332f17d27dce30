"""The page in headless Chromium and Firefox. Set RTSV_SCREENSHOTS to a directory to save images."""

import re
import time
import urllib.parse

import numpy as np
import pytest
from selenium.webdriver import Keys

from tests.server.browser import Page, assert_eventually, run_virtual_microphone, start_chromium, start_firefox
from tests.server.request_metrics import count_requests
from tests.server.support import encode_pcm, run_server
from tests.server.tcp_relay import run_relay
from tests.support import DEMO_DIRECTORY, IMPOSTOR_FILE, TARGET_FILE, enrol_clip, load_clip, make_noise, write_wav

TOKEN = "0123456789+abc/%def="
MARKUP_NAME = '<img src=x onerror="document.title=1"> Zoë'
SECOND_SPEAKER_FILE = DEMO_DIRECTORY / "stranger-2.opus"
NOTICES, VOICES, DIALOG_ERROR = "#notice span", "#voices .name", "#dialog-error"
RECORD_AUDIO_CONTEXT = """window.AudioContext = class extends AudioContext {
    constructor() { super(); window.audioContext = this; } }, null"""


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("served"), token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def microphone():
    with run_virtual_microphone() as microphone:
        yield microphone


@pytest.fixture(scope="module", params=[start_chromium, start_firefox], ids=["chromium", "firefox"])
def tab(request, microphone, tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("downloads")
    with request.param(microphone.environment, download_directory) as driver:
        tab = Page(driver, download_directory)
        tab.set_viewport(360, 640)
        yield tab


def build_url(port, token=TOKEN):
    return f"http://127.0.0.1:{port}/" + (f"#token={urllib.parse.quote(token, safe='+/=')}" if token else "")


@pytest.fixture
def page(tab, server):
    """The page on a phone's screen, authenticated, with only the speaker "owner" enrolled."""
    tab.script_errors.clear()
    tab.open_url(build_url(server.port))
    tab.expect_texts(VOICES, "owner")
    yield tab
    assert (tab.script_errors, tab.driver.title) == ([], "rtsv: voices")


def add_command(server, clip_name, index=0):
    """Stream the `index`th three seconds of `clip_name`, and return the command that the server lists for them."""
    samples = load_clip(clip_name)[24000 * index : 24000 * (index + 1)]
    server.stream_audio(encode_pcm(samples), 16000, rate=8000, remember=True)
    return server("GET", "/commands")["commands"][0]


def enrol_from_files(page, name, *paths):
    page.press_button("Enrol someone")
    page.fill_input("#enrol-name", name)
    page.choose_files("#files", *paths)


def test_enrolling_and_listening_with_the_microphone(page, server, microphone, tmp_path):
    server.store.clear()
    speech_file = write_wav(tmp_path / "speech.wav", np.tile(load_clip("owner-enrol"), 2), subtype="PCM_16")
    page.press_button("Enrol someone")
    page.fill_input("#enrol-name", MARKUP_NAME)
    page.press_button("Record")
    with microphone.play_file(speech_file):
        assert_eventually(lambda: page.evaluate("document.getElementById('enrol-progress').value > 6"), True)
        page.check_layout("recording")
        page.press_button("Finish now")
        page.expect_texts(VOICES, MARKUP_NAME)
        page.press_button("Listen")
        page.expect_texts("#verdict-name", MARKUP_NAME)
        page.check_layout("listening")
    page.press_button("Stop")
    page.expect_texts("#verdict-name", "Not listening")
    assert {path.suffix for path in server.store.folder.rglob("*")} <= {"", ".model", ".voiceprint"}


def test_exported_voiceprint_can_be_imported(page, server):
    page.press_button("Export: owner")
    path = page.download_directory / "owner.voiceprint"
    assert_eventually(lambda: list(page.download_directory.iterdir()) == [path] and path.stat().st_size > 0, True)
    server.store["owner"] = enrol_clip(name="stranger-2")
    page.choose_files("#voiceprint-file", path)
    page.press_button("Import")
    page.expect_texts("#dialog-submit", "Replace their voiceprint")
    page.check_layout("import")
    assert server.store["owner"].to_bytes() != enrol_clip().to_bytes()
    page.press_button("Replace their voiceprint")
    page.expect_texts("dialog h2")
    assert server.store["owner"].to_bytes() == enrol_clip().to_bytes()
    page.choose_files("#voiceprint-file", path)
    page.submit_dialog("copy")
    page.expect_texts(VOICES, "copy", "owner")
    page.choose_files("#voiceprint-file", TARGET_FILE)
    page.press_button("Import")
    page.expect_texts(
        DIALOG_ERROR, "This is not a voiceprint that this server can read. Choose a file that Export saved."
    )


def test_added_speech_can_be_undone(page, server):
    page.press_button("Add speech: owner")
    page.choose_files("#files", TARGET_FILE)
    page.expect_texts("#voices .undo", "Undo addition")
    page.expect_focus("Add speech: owner")
    page.check_layout("voices")
    assert server.store["owner"].sessions == 2
    page.press_button("Undo addition: owner")
    page.press_button("Undo")
    page.expect_texts("#voices .undo")
    assert server.store["owner"].sessions == 1


def test_cancelled_upload_stores_nothing(page, server):
    request_count = count_requests(server, "enrol")
    with server.store.hold_lock():  # keeps the request pending
        enrol_from_files(page, "Bob", SECOND_SPEAKER_FILE)
        time.sleep(0.5)
        page.press_button("Cancel")
        time.sleep(0.5)
    assert_eventually(lambda: count_requests(server, "enrol"), request_count + 1)
    assert list(server.store) == ["owner"]


def test_command_can_be_undone_and_reassigned_after_a_rename(page, server):
    server.store["Bob"] = enrol_clip(name="stranger-2")
    assert add_command(server, "stranger-1")["verdict"] == "reject"
    page.expect_texts("#commands li:first-child .name", "Someone else")
    page.press_button("Assign: Someone else")
    assert page.evaluate("document.getElementById('dialog-input').value") == ""
    page.submit_dialog("Bob")
    page.expect_texts(DIALOG_ERROR, "This sounds like someone else. Check the name.")
    page.press_button("It is them: assign anyway")
    page.expect_focus("Undo: Bob")
    page.press_button("Rename: Bob")
    page.submit_dialog("Rob")
    page.expect_texts("#commands li:has(.undo) .name", "Rob")
    page.press_button("Undo: Rob")
    page.expect_focus("Assign: Someone else")
    assert server.store["Rob"].sessions == 1


def test_two_speaker_error_cites_commands_as_the_dialog_shows_them(page, server):
    earlier_ids = {command["id"] for command in server("GET", "/commands")["commands"]}
    for clip_name in ("stranger-1", "stranger-2"):
        for index in range(3):
            add_command(server, clip_name, index)
    command_ids = [command["id"] for command in server("GET", "/commands")["commands"]]
    assert_eventually(lambda: page.evaluate("+document.querySelector('#commands li')?.dataset.key"), command_ids[0])
    page.press_button("Assign: Someone else")
    for command_id in set(command_ids) - earlier_ids:
        page.evaluate(f"document.querySelector('#dialog-choices [value=\"{command_id}\"]')?.click()")
    page.submit_dialog("Cy")
    page.expect_texts("#dialog-submit", "It is one person: assign anyway")
    page.check_layout("assign")
    citations = re.match(r"This sounds like two people, at (.+) and at (.+)\. Tick", page.get_texts(DIALOG_ERROR)[0])
    shown_text = " ".join(page.get_texts("#dialog-text, #dialog-choices label"))
    assert all(citation in shown_text for citation in citations.groups())


def test_enrolment_errors_say_what_to_do_on_the_page(page, tmp_path):
    (text_file := tmp_path / "notes.txt").write_text("not audio\n" * 99)
    enrol_from_files(page, "owner", TARGET_FILE)
    page.expect_texts(
        "#enrol-error", "That name is already enrolled. Choose another name, or press Add speech beside theirs."
    )
    page.fill_input("#enrol-name", "Bob")
    page.choose_files("#files", SECOND_SPEAKER_FILE, text_file)
    page.expect_texts(
        "#enrol-error",
        "notes.txt: This is not a recording that can be read. Choose a sound file, such as WAV, MP3 or M4A.",
    )
    page.check_layout("enrolment-error")
    page.press_button("Cancel")
    page.press_button("Add speech: owner")
    page.choose_files("#files", IMPOSTOR_FILE)
    page.expect_texts(
        "#enrol-error", "stranger-1.opus: This sounds like someone else. Check the name, or add a longer recording."
    )


def test_file_that_is_left_out_is_named(page, server, tmp_path):
    enrol_from_files(page, "Bob", SECOND_SPEAKER_FILE, write_wav(tmp_path / "silence.wav", make_noise(2)))
    page.expect_texts(NOTICES, "Left out, with too little speech: silence.wav. The rest was used.")
    del server.store["Bob"]
    page.expect_texts(NOTICES)


def test_names_that_differ_only_in_case_get_a_warning(page, server):
    page.press_button("Enrol someone")
    page.fill_input("#enrol-name", "Owner")
    page.expect_texts("#enrol-warning", "“owner” is already enrolled. “Owner” would be a second person.")
    page.press_button("Cancel")
    server.store["Owner"] = enrol_clip(name="stranger-2")
    page.expect_texts(NOTICES, "“Owner” and “owner” are enrolled as two people. Rename one, or remove it.")
    server.store.rename("Owner", "Bob")
    page.expect_texts(NOTICES)


def test_notices_stay_in_view_until_their_cause_has_gone(page, server):
    for index in range(8):
        server.store[f"speaker {index}"] = enrol_clip()
    (corrupt_file := server.store.folder / "voiceprints" / "corrupt.voiceprint").write_bytes(b"corrupt")
    with run_relay(server.port) as relay:
        try:
            page.open_url(build_url(relay.port))
            page.expect_texts(
                NOTICES, "Voiceprints that cannot be read: 1. Run “rtsv speakers” on the server to see which."
            )
        finally:
            corrupt_file.unlink()
        page.expect_texts(NOTICES)
        relay.is_online = False
        page.expect_texts("#connection-status", "The server does not answer. Trying again.")
        page.press_button("Export: speaker 7")
        page.expect_texts(NOTICES, "The server does not answer. Check that rtsv is running, then try again.")
        assert page.evaluate("scrollY") > 300
        assert page.is_in_viewport("#connection-status")
        assert page.is_in_viewport(NOTICES)
        page.check_layout("offline")
        relay.is_online = True
        page.expect_texts(f"#connection-status, {NOTICES}")


def test_focus_follows_a_rename_and_a_removal(page, server):
    server.store["Bob"] = enrol_clip(name="stranger-2")
    page.press_button("Rename: Bob")
    page.submit_dialog("zed")
    page.expect_focus("Rename: zed")
    for name, expected_label in (("zed", "Remove: owner"), ("owner", "Enrol someone")):
        page.press_button(f"Remove: {name}")
        page.press_button("Remove")
        page.expect_focus(expected_label)
    page.check_layout("empty")
    assert not server.store


def test_enrolment_dialog_fits_a_small_screen(page):
    page.press_button("Enrol someone")
    assert_eventually(lambda: bool(page.get_texts("#passage")), True)
    page.check_layout("enrolment")
    assert all(map(page.is_in_viewport, ("#enrol-name", "#record", "#enrol-progress", "#passage")))


def test_token_in_the_fragment_is_removed_from_the_address(page, server):
    assert page.driver.current_url == build_url(server.port, None)
    page.open_url(build_url(server.port, None))
    page.expect_texts("#dialog-title", "Token")
    page.evaluate("location.assign(arguments[0])", build_url(server.port))
    page.expect_texts(VOICES, "owner")
    assert page.driver.current_url == build_url(server.port, None)


def test_token_dialog_reopens_after_escape_and_after_an_invalid_token(page, server):
    page.open_url(build_url(server.port, None))
    page.expect_texts("#dialog-title", "Token")
    page.press_keys(Keys.ESCAPE)
    page.expect_texts("#dialog-title")
    page.check_layout("token")
    page.press_button("Enter token")
    for invalid_token in ("wrong", "wr“o”ng"):
        page.submit_dialog(invalid_token)
        page.expect_texts(DIALOG_ERROR, "That is not this server's token. Copy it again, with nothing around it.")
    page.driver.refresh()
    page.submit_dialog(f"“{TOKEN}”")
    page.expect_texts(VOICES, "owner")
    page.expect_texts("#connection-status")


def test_suspended_audio_context_is_resumed_or_reported(page):
    page.evaluate(RECORD_AUDIO_CONTEXT)
    page.press_button("Listen")
    assert_eventually(lambda: page.evaluate("window.audioContext?.currentTime > 0.2"), True)
    assert page.evaluate("audioContext.suspend().then(() => true)")
    assert_eventually(lambda: page.evaluate("audioContext.state"), "running")
    # A browser that does not allow the context to start leaves the promise of `resume` pending.
    page.evaluate("audioContext.resume = () => new Promise(() => {}), audioContext.suspend()")
    page.expect_texts(
        NOTICES, "The browser has paused the microphone. Keep this tab open, allow it to play sound, then try again."
    )
    page.expect_texts("#listen", "Listen")


def test_unplugged_microphone_is_reported(page, microphone):
    page.press_button("Listen")
    assert_eventually(lambda: page.get_texts("#verdict-name") != ["Not listening"], True)
    microphone.disconnect()
    try:
        page.expect_texts(
            NOTICES, "The microphone has stopped. Check that it is plugged in and not muted, then try again."
        )
        page.expect_texts("#verdict-name", "Not listening")
    finally:
        microphone.connect()
