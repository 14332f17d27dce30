"""The Home Assistant app: the Dockerfile's command, with a stand-in Supervisor. No image is built."""

import asyncio
import contextlib
import getpass
import json
import re
import shutil
import subprocess
import sys
import urllib.parse

import numpy as np
import pytest
import yaml

import rtsv
from rtsv.cli.serve import serve
from rtsv.server.supervisor_api import SupervisorClient
from tests.server.browser import Page, assert_eventually, run_virtual_microphone, start_chromium
from tests.server.mqtt_broker import run_broker, subscribe_to_broker
from tests.server.stub_supervisor import GATEWAY_ADDRESS, INGRESS_PREFIX, SUPERVISOR_TOKEN, run_supervisor
from tests.server.support import Client, find_free_port, run_server_command
from tests.server.test_wyoming import IMPOSTOR_AUDIO, TARGET_AUDIO, run_transcriber, send_command
from tests.support import (
    DEMO_DIRECTORY,
    ROOT,
    assert_error,
    enrol_clip,
    load_clip,
    require_dependency,
    run_cli,
    wait_until,
    write_wav,
)

CONFIG = yaml.safe_load((ROOT / "config.yaml").read_text())
DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
IMAGE_COMMAND = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
IMAGE_ARGUMENTS = dict(zip(IMAGE_COMMAND[3::2], IMAGE_COMMAND[4::2], strict=True))
MQTT_USERNAME, MQTT_PASSWORD = "addons", "p@ss/w:rd#%41?"


def build_arguments(supervisor_port, directory, **options):
    """Write the options file, and return the image's arguments with every address replaced by one on loopback."""
    options = {**CONFIG["options"], "transcriber": f"tcp://127.0.0.1:{find_free_port()}", **options}
    (options_file := directory / "options.json").write_text(json.dumps(options))
    values = {
        "--options-file": options_file,
        "--supervisor-url": f"http://127.0.0.1:{supervisor_port}",
        "--ingress-gateway": GATEWAY_ADDRESS,
        "--host": "127.0.0.1",
        "--port": 0,
        "--wyoming-port": 0,
    }
    assert values.keys() == IMAGE_ARGUMENTS.keys()
    return [f"{name}={value}" for name, value in values.items()]


@contextlib.contextmanager
def run_addon(supervisor, directory, **options):
    command_line = [sys.executable, *IMAGE_COMMAND[1:3], *build_arguments(supervisor.port, directory, **options)]
    store_directory = directory / "voiceprints"
    variables = {"SUPERVISOR_TOKEN": SUPERVISOR_TOKEN, "RTSV_STORE": str(store_directory)}
    with run_server_command(command_line, store_directory, variables) as server:
        supervisor.app_port = server.port
        yield server


@pytest.fixture
def supervisor():
    with run_supervisor() as supervisor:
        yield supervisor


def test_config_matches_the_package_and_the_dockerfile():
    assert CONFIG["version"] == rtsv.__version__
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-slim" in DOCKERFILE
    assert str(CONFIG["ingress_port"]) == IMAGE_ARGUMENTS["--port"]
    assert "RTSV_STORE=/data/" in DOCKERFILE
    assert CONFIG["panel_admin"]
    assert not CONFIG.keys() & {"ports", "host_network"}  # Wyoming has no authentication
    labels = yaml.safe_load((ROOT / "translations/en.yaml").read_text())["configuration"]
    assert CONFIG["options"].keys() <= CONFIG["schema"].keys() == labels.keys()
    assert CONFIG["schema"].keys() <= {parameter.name for parameter in serve.params}


def test_discovered_proxy_publishes_to_the_supervisors_broker(supervisor, tmp_path):
    broker_port, subscriber_port, transcriber_port = (find_free_port() for _ in range(3))
    with run_transcriber(transcriber_port), contextlib.ExitStack() as stack:
        password_file, config_file = tmp_path / "passwords", tmp_path / "mosquitto.conf"
        require_dependency(shutil.which("mosquitto_passwd"), "mosquitto")
        subprocess.run(["mosquitto_passwd", "-c", "-b", password_file, MQTT_USERNAME, MQTT_PASSWORD], check=True)
        config_file.write_text(
            f"user {getpass.getuser()}\nper_listener_settings true\n"
            f"listener {broker_port} 127.0.0.1\npassword_file {password_file}\n"
            f"listener {subscriber_port} 127.0.0.1\nallow_anonymous true\n"
        )
        stack.enter_context(run_broker("-c", config_file))
        messages = stack.enter_context(subscribe_to_broker(subscriber_port, "rtsv/default/#"))
        credentials = {"username": MQTT_USERNAME, "password": MQTT_PASSWORD}
        supervisor.mqtt_service = {"host": "127.0.0.1", "port": broker_port, "ssl": False, **credentials}
        rtsv.Store(tmp_path / "voiceprints")["Ada"] = enrol_clip()
        options = {"transcriber": f"tcp://127.0.0.1:{transcriber_port}", "strangers": "block", "mqtt": ""}
        server = stack.enter_context(run_addon(supervisor, tmp_path, **options))

        expected_discovery = {"service": "wyoming", "config": {"uri": f"tcp://127.0.0.1:{server.wyoming_port}"}}
        assert wait_until(lambda: supervisor.discovery_messages) == [expected_discovery]
        assert messages.get(timeout=10).payload == b"online"
        assert send_command(server, TARGET_AUDIO)[-1] == str(len(TARGET_AUDIO))
        assert send_command(server, IMPOSTOR_AUDIO) == [""]
        assert [json.loads(messages.get(timeout=10).payload)["name"] for _ in range(2)] == ["Ada", None]
    assert server.process.returncode == 0
    assert MQTT_PASSWORD not in server.log


def test_only_administrators_are_served_and_only_through_the_gateway(supervisor, tmp_path):
    supervisor.discovery_status = 500
    with run_addon(supervisor, tmp_path) as server:
        server.store["Ada"], ingress = enrol_clip(), Client(supervisor.port)

        def get_export_status(headers=None):
            return ingress.request("GET", f"{INGRESS_PREFIX}/speakers/export", None, headers, name="Ada").status

        assert get_export_status() == 200
        forwarded_headers = {"X-Remote-User-Groups": "system-admin", "X-Forwarded-For": GATEWAY_ADDRESS}
        for path in ("/", "/speakers", "/metrics"):
            assert "ingress" in server("GET", path, None, forwarded_headers, status=403)["error"]
        for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
            assert get_export_status(headers) == 403
        assert get_export_status({"Origin": "https://home.example:8443", "Host": "home.example"}) == 200
        assert get_export_status({"Origin": "https://home.example", "X-Forwarded-Host": "home.example"}) == 200
        for groups, expected_status in {"system-users": 403, None: 403, "system-users,system-admin": 200}.items():
            supervisor.user_groups = groups
            assert get_export_status() == expected_status
        assert wait_until(lambda: supervisor.discovery_messages)
    assert "There is no MQTT broker" in server.log
    assert "Wyoming discovery failed" in server.log


def test_page_works_in_an_iframe_behind_ingress(supervisor, tmp_path):
    speech_file = write_wav(tmp_path / "speech.wav", np.tile(load_clip("owner-enrol"), 2), subtype="PCM_16")
    download_directory = tmp_path / "downloads"
    with (
        run_virtual_microphone() as microphone,
        start_chromium(microphone.environment, download_directory) as driver,
        run_addon(supervisor, tmp_path) as server,
    ):
        page = Page(driver, download_directory)
        driver.get(f"http://127.0.0.1:{supervisor.port}/panel")
        driver.switch_to.frame(0)

        def record_speech(name, seconds):
            page.press_button("Enrol someone")
            page.fill_input("#enrol-name", name)
            page.press_button("Record")
            assert_eventually(lambda: page.evaluate("document.getElementById('enrol-progress').value") > seconds, True)

        with microphone.play_file(speech_file):
            record_speech("Ada", 6)
            page.press_button("Finish now")
            page.expect_texts("#voices .name", "Ada")
        page.press_button("Enrol someone")
        page.fill_input("#enrol-name", "Bob")
        page.choose_files("#files", DEMO_DIRECTORY / "stranger-2.opus")
        page.expect_texts("#voices .name", "Ada", "Bob")
        assert list(server.store) == ["Ada", "Bob"]
        page.press_button("Export: Ada")
        exported_file, expected_bytes = download_directory / "Ada.voiceprint", server.store["Ada"].to_bytes(name="Ada")
        assert_eventually(lambda: exported_file.exists() and exported_file.read_bytes() == expected_bytes, True)

        with microphone.play_file(speech_file):
            record_speech("Cy", 0.1)
            server.process.terminate()
            page.expect_texts("#enrol-error", "The server does not answer. Check that rtsv is running, then try again.")
        supervisor.is_session_valid = False
        page.expect_texts("#connection-status", "You are no longer signed in. Reload the page.")
        assert page.script_errors == []


def test_mqtt_url_of_a_tls_service_without_credentials(supervisor):
    supervisor.mqtt_service = {"host": "127.0.0.1", "port": 8883, "ssl": True}
    client = SupervisorClient(f"http://127.0.0.1:{supervisor.port}", SUPERVISOR_TOKEN)
    url = urllib.parse.urlsplit(asyncio.run(client.fetch_mqtt_url()))
    assert (url.scheme, url.username, url.hostname, url.port) == ("mqtts", "", "127.0.0.1", 8883)


def test_start_up_errors_are_one_line(supervisor, tmp_path):
    def run_entry_point(port=supervisor.port, token=SUPERVISOR_TOKEN, **options):
        arguments = build_arguments(port, tmp_path, **options)
        return run_cli(*arguments, program=IMAGE_COMMAND[2], env={"SUPERVISOR_TOKEN": token})

    assert_error(run_entry_point(port=find_free_port()), "/info failed")
    assert_error(run_entry_point(token="wrong"), "status 401")
    assert_error(run_entry_point(mqtt=f"mqtt://127.0.0.1:{find_free_port()}", false_accept_rate="often"), "'often'")
    supervisor.version = "2026.10.3"
    assert_error(run_entry_point(), "2026.10.4 or later")
