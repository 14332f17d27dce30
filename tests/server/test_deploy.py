"""The configurations in docs/deploy, run with only their ports and paths changed."""

import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.server.support import TOKEN, Client, encode_pcm, find_free_port, run_server
from tests.support import ROOT, TARGET_FILE, load_clip, require_dependency, wait_until

DEPLOY = ROOT / "docs/deploy"


def is_port_open(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def test_two_processes_behind_nginx_share_one_store(store, tmp_path):
    require_dependency(nginx := shutil.which("nginx", path="/usr/sbin:/usr/bin"), "nginx")
    with run_server(store.folder, token=TOKEN) as first, run_server(store.folder, token=TOKEN) as second:
        site_config = (
            (DEPLOY / "nginx.conf").read_text().replace("8765", str(first.port)).replace("8766", str(second.port))
        )
        site_config = site_config.replace("443 ssl", f"127.0.0.1:{(port := find_free_port())}").replace(
            " ssl_", " # ssl_"
        )
        temp_paths = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (tmp_path / "conf").write_text(
            f"daemon off; master_process off; pid p; events {{}} http {{{temp_paths}\n{site_config}}}"
        )
        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "conf", "-e", "stderr"]) as proxy:
            try:
                assert wait_until(lambda: is_port_open(port))
                proxy_client = Client(port, TOKEN)
                proxy_client(
                    "POST", "/speakers/rename", None, {"Origin": f"http://127.0.0.1:{port}"}, name="owner", to="Ada"
                )
                assert [
                    proxy_client.stream_audio(encode_pcm(load_clip()), rate=8000)[-1]["name"] for _ in range(4)
                ] == ["Ada"] * 4
                assert all(b'route="stream"' in backend.request("GET", "/metrics").body for backend in (first, second))
                proxy_client.stream_audio(encode_pcm(load_clip()), rate=8000, remember=True)
                assert proxy_client("GET", "/commands")["commands"]
                assert proxy_client("POST", "/identify", Path(TARGET_FILE).read_bytes())["name"] == "Ada"
                Client(port)("GET", "/speakers", status=401)
            finally:
                proxy.terminate()


def test_systemd_unit_is_valid_and_its_command_starts_the_server(tmp_path):
    require_dependency(shutil.which("systemd-analyze"), "systemd")
    unit = (DEPLOY / "rtsv@.service").read_text().replace("/opt/rtsv/bin", str(Path(sys.executable).parent))
    (file := tmp_path / "rtsv@8765.service").write_text(unit)
    verification = subprocess.run(["systemd-analyze", "verify", file], capture_output=True, text=True, check=False)
    assert (verification.returncode, "rtsv@" in verification.stderr) == (0, False), verification.stderr
    start_command = unit.partition("ExecStart=")[2].splitlines()[0].replace("/var/lib/rtsv", str(tmp_path / "store"))
    with subprocess.Popen(shlex.split(start_command.replace("%i", str(port := find_free_port())))) as service:
        assert wait_until(lambda: is_port_open(port), 120)
        service.terminate()
    assert service.returncode == 0
