"""Stock Chromium and Firefox under WebDriver, with a PulseAudio source as their microphone."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.support import require_dependency, wait_until

TIMEOUT_SECONDS = 60
_CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-ui-for-media-stream",
)
# geckodriver's own profile disables updates and telemetry. `network.dns.disabled` stops any other background request.
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "media.navigator.permission.disabled": True,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


def _find_program(*names):
    require_dependency(path := next(filter(None, map(shutil.which, names)), None), names[0])
    return path


def start_chromium(environment, download_directory):
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _find_program("chromium"), True
    for flag in (*_CHROMIUM_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(download_directory)})
    return webdriver.Chrome(options, webdriver.ChromeService(_find_program("chromedriver"), env=environment))


def start_firefox(environment, download_directory):
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _find_program("firefox-esr", "firefox"), True
    options.add_argument("-headless")
    for name, value in {**_FIREFOX_PREFERENCES, "browser.download.dir": str(download_directory)}.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_find_program("geckodriver"), env=environment))


class VirtualMicrophone:
    """The only input device of a private PulseAudio server."""

    def __init__(self, environment):
        self.environment = environment

    def run_pactl(self, *arguments):
        return subprocess.run(["pactl", *arguments], env=self.environment, capture_output=True, check=False)

    def connect(self):
        self.run_pactl("load-module", "module-null-sink", "sink_name=input", "rate=48000", "norewinds=1")
        # Browsers do not list a monitor source.
        self.run_pactl("load-module", "module-remap-source", "master=input.monitor", "source_name=microphone")
        self.run_pactl("set-default-source", "microphone").check_returncode()

    def disconnect(self):
        self.run_pactl("unload-module", "module-null-sink").check_returncode()

    @contextlib.contextmanager
    def play_file(self, path):
        with subprocess.Popen(["paplay", "-d", "input", "--latency-msec=200", path], env=self.environment) as player:
            try:
                yield
            finally:
                player.kill()


@contextlib.contextmanager
def run_virtual_microphone():
    command = [_find_program("pulseaudio"), "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no"]
    with tempfile.TemporaryDirectory() as directory:
        environment = {**os.environ, "HOME": directory, "XDG_RUNTIME_DIR": directory}
        environment["PULSE_SERVER"] = f"unix:{directory}/socket"
        command.append(f"--load=module-native-protocol-unix socket={directory}/socket auth-anonymous=1")
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                microphone = VirtualMicrophone(environment)
                assert wait_until(lambda: microphone.run_pactl("info").returncode == 0)
                microphone.connect()
                yield microphone
            finally:
                process.kill()


def assert_eventually(get_actual, expected):
    """Poll `get_actual` until it returns `expected`, and fail with its last value at the timeout."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (actual := get_actual()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert actual == expected, f"expected {expected!r}, got {actual!r}"


class Page:
    """The browser's tab. Every method waits for its element, because the page updates asynchronously."""

    def __init__(self, driver, download_directory):
        self.driver, self.download_directory, self.script_errors = driver, download_directory, []
        driver.script.add_javascript_error_handler(lambda error: self.script_errors.append(error.text))

    def set_viewport(self, width, height):
        viewport = {"width": width, "height": height}
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def open_url(self, url):
        """Load `url` with empty session storage."""
        self.evaluate("location.protocol === 'http:' && sessionStorage.clear()")
        self.driver.get("about:blank")
        self.driver.get(url)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def get_texts(self, selector):
        """Return the text of each rendered element that matches `selector`."""
        script = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)"
        return [text.strip() for text in self.evaluate(script, selector) if text.strip()]

    def expect_texts(self, selector, *expected):
        assert_eventually(lambda: self.get_texts(selector), list(expected))

    def expect_focus(self, expected_label):
        script = "document.activeElement.ariaLabel ?? document.activeElement.textContent.slice(0, 40)"
        assert_eventually(lambda: self.evaluate(script), expected_label)

    def press_button(self, label):
        """Activate, with the keyboard, the first usable button whose accessible name is `label`."""
        script = """[...(document.querySelector("dialog:modal") ?? document).querySelectorAll("button")].find(
            e => e.checkVisibility() && !e.disabled && (e.ariaLabel ?? e.textContent) === arguments[0])"""

        def try_press():
            with contextlib.suppress(StaleElementReferenceException):  # its list has been rendered again
                if button := self.evaluate(script, label):
                    self.evaluate("arguments[0].focus()", button)
                    self.press_keys(Keys.ENTER)
                    return f"pressed {label}"
            return None

        assert_eventually(try_press, f"pressed {label}")

    def press_keys(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def fill_input(self, selector, text):
        element = self.driver.find_element(By.CSS_SELECTOR, selector)
        assert_eventually(element.is_displayed, True)
        element.clear()
        element.send_keys(text)

    def submit_dialog(self, text):
        self.fill_input("#dialog-input", text)
        self.press_keys(Keys.ENTER)

    def choose_files(self, selector, *paths):
        self.driver.find_element(By.CSS_SELECTOR, selector).send_keys("\n".join(map(str, paths)))

    def is_in_viewport(self, selector):
        """Return whether the element is wholly inside the viewport, and is neither clipped nor covered."""
        script = """(element => {
            const box = element.getBoundingClientRect();
            return [box.top + 2, box.bottom - 2].every(
                y => element.contains(document.elementFromPoint(box.left + box.width / 2, y)));
        })(document.querySelector(arguments[0]))"""
        return self.evaluate(script, selector)

    def check_layout(self, name):
        """Assert that there is no horizontal overflow, and save a screenshot called `name` if requested."""
        assert self.evaluate("document.documentElement.scrollWidth <= innerWidth")
        if directory := os.environ.get("RTSV_SCREENSHOTS"):
            self.driver.save_screenshot(f"{directory}/{name}-{self.driver.name}.png")
