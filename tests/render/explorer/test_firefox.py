"""The explorer in Firefox."""

import itertools
import json
from contextlib import closing

import pytest

from examples.cnn import Net
from tests.models import summary
from tests.render.explorer.servers import serving


@pytest.fixture
def firefox(need, tmp_path):
    """Send WebDriver BiDi commands to a tab. Playwright drives only its own build of Firefox."""
    websocket = pytest.importorskip("websocket")
    offline = {"HOME": str(tmp_path), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    offline["MOZ_REMOTE_SETTINGS_DEVTOOLS"] = (
        "1"  # or it ignores the setting that stops its updates
    )
    command = [need("firefox-esr"), "--headless", "--profile", tmp_path]
    command += ["--remote-debugging-port", "0"]
    with serving(command, tmp_path, "WebDriverBiDiServer.json", **offline) as server:
        address, numbers = f"ws://127.0.0.1:{server['ws_port']}/session", itertools.count()
        with closing(websocket.create_connection(address, 90, suppress_origin=True)) as socket:

            def send(method, **params):
                socket.send(json.dumps({"id": next(numbers), "method": method, "params": params}))
                answer = json.loads(socket.recv())
                assert answer["type"] == "success", answer
                return answer["result"]

            send("session.new", capabilities={})
            tab = send("browsingContext.create", type="tab")["context"]
            yield lambda method, **params: send(
                method, context=tab, target={"context": tab}, **params
            )


def test_firefox_opens_and_searches(firefox, tmp_path):
    summary(Net().eval(), (1, 3, 64, 64), depth=1).save(tmp_path / "net.html")
    firefox("browsingContext.navigate", url=(tmp_path / "net.html").as_uri(), wait="complete")
    keys = [
        {"type": k, "value": key} for key in "/blocks.2.norm\ue007" for k in ("keyDown", "keyUp")
    ]
    firefox("input.performActions", actions=[{"type": "key", "id": "keys", "actions": keys}])
    look = """{
        const root = document.querySelector(".summarize-explorer").shadowRoot;
        `${root.querySelector("h2").innerText} ${root.querySelectorAll(".wire").length}`
    }"""
    seen = firefox("script.evaluate", expression=look, awaitPromise=False)["result"]["value"]
    assert seen.split() == ["blocks.2.norm", "BatchNorm2d", "9"]
