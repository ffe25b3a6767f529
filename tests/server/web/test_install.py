import io

import httpx
from PIL import Image

from tests.server.web.conftest import Visitor
from tests.server.web.tab import PHONE


def test_the_browser_would_add_the_page_to_a_home_screen(browser, server):
    visitor = Visitor(browser, server.url, **PHONE)  # loopback is a secure context
    with visitor.context as context:
        devtools = context.new_cdp_session(page := visitor.open().page)
        manifest = devtools.send("Page.getAppManifest")
        obstacles = devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]
        apple_icon = page.locator("[rel=apple-touch-icon]").evaluate("(link) => link.href")
    assert (manifest["errors"], visitor.faults) == ([], [])
    assert {each["errorId"] for each in obstacles} <= {"in-incognito"}
    assert manifest["manifest"]["startUrl"] == f"{server.url}/"
    listed = httpx.get(manifest["url"]).json()["icons"]
    icons = {f"{server.url}/page/{icon['src']}": icon["sizes"] for icon in listed}
    assert apple_icon in icons
    for url, sizes in icons.items():
        assert "{}x{}".format(*Image.open(io.BytesIO(httpx.get(url).content)).size) == sizes
