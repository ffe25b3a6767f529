"""Firefox, driven by WebDriver BiDi. Playwright can only drive a build of its own."""

import json
import subprocess
from contextlib import contextmanager, suppress

from websockets.sync.client import connect

from tests.server.web.tab import HOST
from tests.serving import wait_until

ENTER = "\ue007"
# No name but the server's resolves, so none of its background services can reach anything.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.dns.localDomains": HOST,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "dom.security.https_first": False,
    "fission.autostart": False,  # fewer processes to start
    "ui.prefersReducedMotion": 1,
    "ui.primaryPointerCapabilities": 6,  # a mouse, which it lacks when it is headless
}


class GoneError(Exception):
    pass


class Firefox:
    def __init__(self, socket):
        self._socket, self.faults = socket, []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self._context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **parameters):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        while (message := json.loads(self._socket.recv(120)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        if message.get("error") in ("move target out of bounds", "no such node"):
            raise GoneError(message)
        assert message["type"] == "success", message
        return message["result"]

    def in_tab(self, method, **parameters):
        return self.call(method, context=self._context, **parameters)

    def _run(self, expression):
        target = {"context": self._context}
        outcome = self.call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return outcome["result"]

    def value(self, expression):
        return json.loads(
            self._run(f"(async () => JSON.stringify(await ({expression})))()")["value"]
        )

    def find(self, selector, text=""):
        """Waits for one that is shown and has that text."""
        seek = f"""new Promise(requestAnimationFrame).then(() => [
            ...document.querySelectorAll({json.dumps(selector)})
        ].find((e) => e.checkVisibility() && !e.disabled
            && e.innerText.includes({json.dumps(text)})))"""
        return {"sharedId": wait_until(lambda: self._run(seek).get("sharedId"))}

    def click(self, selector, text=""):
        """The page may replace an element before the pointer has reached it."""

        def has_reached():
            origin = {"type": "element", "element": self.find(selector, text)}
            with suppress(GoneError):
                self._act("pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}])
                return True

        wait_until(has_reached)
        self._act("pointer", [{"type": f"pointer{way}", "button": 0} for way in ("Down", "Up")])

    def type(self, text):
        self._act(
            "key", [{"type": f"key{way}", "value": key} for key in text for way in ("Down", "Up")]
        )

    def choose(self, selector, *files):
        field = {
            "sharedId": self._run(f"document.querySelector({json.dumps(selector)})")["sharedId"]
        }
        self.in_tab("input.setFiles", element=field, files=list(map(str, files)))

    def _act(self, kind, actions):
        self.in_tab(
            "input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}]
        )


@contextmanager
def running(program, profile):
    lines = (
        f"user_pref({json.dumps(name)}, {json.dumps(value)});"
        for name, value in PREFERENCES.items()
    )
    (profile / "user.js").write_text("\n".join(lines))
    command = [
        program,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port=0",
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env={"HOME": profile}
    ) as process:
        try:
            told = next(line for line in process.stderr if "WebDriver BiDi listening on" in line)
            with connect(f"{told.split()[-1]}/session", proxy=None, max_size=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
