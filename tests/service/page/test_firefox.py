"""The main path in Firefox, over its Marionette protocol: Playwright needs a patched build."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.service.harness import until
from tests.service.tiny import MODEL, SAMPLES

# Any free port, and no word to a server other than ours.
PREFERENCES = {
    "marionette.port": 0,
    "network.proxy.type": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
IS_SEEN = """const box = arguments[0].getClientRects()[0];
    return document.elementFromPoint(box.x + 1, box.y + box.height / 2) === arguments[0];"""


class Marionette:
    """Each message is its length, a colon, and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession", timeouts={"implicit": 60_000})

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)) not in (b":", b""):
            length += byte
        return json.loads(self._stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error["message"]
        return result.get("value")

    def find(self, selector):
        """Waits for it."""
        return self.send("FindElement", using="css selector", value=selector)

    def on(self, selector, command, **parameters):
        (element,) = self.find(selector).values()
        return self.send(command, id=element, **parameters)


@pytest.fixture
def firefox(tmp_path_factory):
    path, profile = shutil.which("firefox-esr"), tmp_path_factory.mktemp("firefox")
    if not path:
        pytest.skip("needs firefox-esr on PATH")
    lines = (f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}) as process:
        try:
            told = profile / "MarionetteActivePort"
            port = int(until(lambda: told.exists() and told.read_text()))
            with (
                socket.create_connection(("127.0.0.1", port), timeout=120) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Marionette(stream)
        finally:
            process.terminate()


def test_a_job_is_started_and_its_passes_are_searched(firefox, steered, tmp_path):
    for name, content in {"dense.tflite": MODEL, "rows.npy": SAMPLES}.items():
        (tmp_path / name).write_bytes(content)
    firefox.send("Navigate", url=steered.url)
    firefox.on(".drop input", "ElementSendKeys", text="\n".join(map(str, tmp_path.iterdir())))
    firefox.find(".inspection[aria-busy=false] p")
    firefox.on(".button.large", "ElementClick")
    assert "Output SQNR" in firefox.on(".verdict", "GetElementText")
    link = firefox.send("GetCurrentURL")
    firefox.send("Navigate", url=f"{link}?pass=legalize-to-tosa")
    firefox.find(".diff .added")
    firefox.on(".finder input", "ElementSendKeys", text="tosa.rescale")
    assert firefox.on(".current mark", "GetElementText") == "tosa.rescale"
    assert firefox.send("ExecuteScript", script=IS_SEEN, args=[firefox.find(".current mark")])
