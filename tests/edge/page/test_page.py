"""The set-up page, from the installed command, through HTTP and a real browser."""

import base64
import http.client
import json
import re
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from edge.daemon.config import Config
from edge.page.display import Display
from edge.page.server import Page
from edge.page.settings import PageSettings
from edge.sim.broker import LOOPBACK
from tests.helpers import write_oracle
from tests.rigs.site import HttpCamera, eventually, herd_of
from tests.simulation.past import write_past

CAMERA, CLASS = "<script>", "<img src=x onerror=alert(1)>"
ANY_PORT = "[page]\nport = 0\n"


def address(site, latest=1):
    found = eventually(lambda: re.findall(r"the page is at (\S+)", site.log.read_text())[latest - 1 :])
    return urlsplit(found[0])


def ask(where, path="/status", method="GET", host=None, password=None):
    headers = {"Host": host} if host else {}
    if password:
        headers["Authorization"] = "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()
    connection = http.client.HTTPConnection(LOOPBACK, where.port, timeout=20)
    connection.request(method, path, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read()


@pytest.fixture
def barn(site):
    """A camera with three animals, and its table for the configuration."""
    write_oracle(site.folder / "model.onnx", names=(CLASS,))
    with HttpCamera(herd_of(3), rate=5) as camera:
        yield (
            camera,
            f'[classes]\n"{CLASS}" = "cattle"\n'
            f'[cameras."{CAMERA}"]\nsource = "{camera.url}"\nmodel = "model.onnx"\n',
        )


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        offline = ["--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]
        yield driver.chromium.launch(executable_path=program, args=offline)


@pytest.mark.slow
def test_an_installer_watches_the_count_and_draws_a_gate_and_a_zone(site, barn, browser):
    camera, table = barn
    (site.folder / "secret").write_text("hunter2 é\n")
    site.configure(
        f'{ANY_PORT}password_file = "secret"\n{table}expected = 6\nflags.missing.duration_s = 10\n'
    )
    login = {"username": "me", "password": "hunter2 é"}
    page, faults = browser.new_page(viewport={"width": 390, "height": 844}, http_credentials=login), []
    for event in ("dialog", "pageerror"):
        page.on(event, lambda fault: faults.append(fault))

    def shows(selector, text):
        page.locator(selector, has_text=text).first.wait_for(timeout=60_000)

    def draw(button, name, *points):
        page.click(button)
        page.fill("input", name)
        box = page.locator(".frame").bounding_box()
        for x, y in points:
            page.click(".frame", position={"x": x * box["width"], "y": y * box["height"]})
        return page.input_value("textarea")

    with site.running(inference_s=0) as daemon:
        page.goto(address(site).geturl())
        shows(".total", "3 animals")
        shows(".alerts", "missing")
        page.wait_for_function(
            "() => [...document.images].filter(it => it.naturalWidth === 640).length === 2"
        )
        assert page.get_attribute(".boxes path", "d").count("M") == 3
        camera.show(herd_of(5))
        shows(".total", "5 animals")
        shows(".span", "3 to 5")
        shows("#health", "connected")

        assert draw(".gate", "a/b", (0.5, 0.01), (0.5, 0.99), (0.9, 0.5)) == ""
        assert draw(".gate", "door", (0.5, 0.1), (0.5, 0.9), (0.5, 0.5)) == ""
        lines = draw(".gate", 'the "北" <b>door', (0.5, 0.01), (0.5, 0.99), (0.9, 0.5))
        assert re.search(r"line = \[\[0.[45]\d\d, 0.000\], \[0.[45]\d\d, 1.000\]\]", lines)
        draw(".zone", "left.pen", (0.01, 0.01), (0.33, 0.01), (0.33, 0.5), (0.01, 0.5))
        page.select_option("select", "feed")
        site.config.write_text(site.config.read_text() + lines + page.input_value("textarea"))
        daemon.send_signal(signal.SIGHUP)
        state = site.heard.wait_for(f"{CAMERA}/state", zones={"left.pen": 2})
        assert (list(state["gates"]), "low_feeding" in state["flags"]) == (['the "北" <b>door'], True)
        shows(".labels", 'the "北" <b>door: in')

        shows(".counts dt", CLASS)
        assert page.inner_text(".name") == CAMERA
        assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [1, 390]
    shows(".total", "unknown")
    assert faults == []


@pytest.mark.slow
def test_a_farmer_reads_the_charts_and_opens_the_report(tmp_path, browser, caplog):
    write_past(tmp_path, time.time(), 2, cameras=2, cows=5)
    display = Display("farm")
    display.site = Config.model_validate({"cameras": {CAMERA: {"source": "a.mp4"}}}).reported_site(tmp_path)
    page, faults = browser.new_page(viewport={"width": 390, "height": 844}), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    with closing(Page(display)) as server, caplog.at_level("INFO"):
        server.serve(PageSettings(port=0))
        page.goto(url := re.search(r"the page is at (\S+)", caplog.text)[1])
        page.click("text=4 weeks")
        page.wait_for_selector("#charts .dates")
        assert page.locator("#charts h2").all_inner_texts() == [CAMERA, "barn 1", "race"]
        assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [1, 390]
        charts = page.locator("#charts figcaption b").all_inner_texts()
        page.goto(url + page.get_attribute("#past a", "href"))
        assert page.locator(".chart figcaption b").all_inner_texts() == charts
        assert page.evaluate("document.images[0].naturalWidth") == 640
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert (ask(urlsplit(url), "/report?since=never")[0], faults) == (404, [])


@pytest.mark.slow
def test_a_tag_readers_problem_is_shown(browser, caplog):
    display, page = Display("farm"), browser.new_page()
    display._system = {"backend": "none", "cameras": {"lane": {"tag_problem": "plug the reader in"}}}
    with closing(Page(display)) as server, caplog.at_level("INFO"):
        server.serve(PageSettings(port=0))
        page.goto(re.search(r"the page is at (\S+)", caplog.text)[1])
        page.wait_for_selector("#health >> text=tag reader: plug the reader in")


def test_by_default_it_is_for_this_device_alone_and_only_reads(site, barn):
    with socket.create_server((LOOPBACK, 0)) as taken:
        site.configure(f"[page]\nport = {taken.getsockname()[1]}\n{barn[1]}")
        with site.running(inference_s=0):
            where = address(site)
            assert (where.hostname, where.port != taken.getsockname()[1]) == (LOOPBACK, True)
            site.heard.wait_for(f"{CAMERA}/state", total=3)
            code, body = ask(where, host="localhost:80")
            assert (code, json.loads(body)["cameras"][0]["state"]["total"], b"hunter2" in body) == (
                200,
                3,
                False,
            )
            assert json.loads(body)["history"]
            for host in ("farm.example", "localhost.example", f"{LOOPBACK}.example"):
                assert ask(where, host=host)[0] == 403
            assert ask(where, host="[")[0] == 400
            for path in ("/../settings.py", "/server.py", "/camera", "/camera?name=x", "/snapshot?id=1"):
                assert ask(where, path)[0] == 404
            assert ask(where, method="POST")[0] == 405


@pytest.mark.slow
def test_a_password_guards_everything_and_a_reload_changes_it(site, barn):
    (secret := site.folder / "secret").write_text("hunter2")
    site.configure(f'{ANY_PORT}password_file = "secret"\n{barn[1]}')
    with site.running(inference_s=0) as daemon:
        where = address(site)
        assert {
            ask(where, path)[0] for path in ("/", "/status", "/camera?name=<script>", "/report", "/absent")
        } == {401}
        assert [ask(where, password=guess)[0] for guess in ("hunter", "hunter2")] == [401, 200]
        assert ask(where, host="farm.example", password="hunter2")[0] == 403
        secret.unlink()
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: "not reloaded" in site.log.read_text())
        assert (ask(where)[0], ask(where, password="hunter2")[0]) == (401, 200)
        secret.write_text("hunter22")
        daemon.send_signal(signal.SIGHUP)
        assert [ask(address(site, 2), password=guess)[0] for guess in ("hunter2", "hunter22")] == [401, 200]


@pytest.fixture
def served(tmp_path, caplog):
    """A page with a password, in this process."""
    (tmp_path / "secret").write_text("hunter2")
    with closing(Page(Display("farm"))) as page, caplog.at_level("INFO"):
        page.serve(PageSettings(port=0, password_file=tmp_path / "secret"))
        yield urlsplit(re.search(r"the page is at (\S+)", caplog.text)[1])


def test_an_upgrade_without_the_web_libraries_costs_only_the_page(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "waitress", None)
    with closing(Page(Display("farm"))) as page:
        page.serve(PageSettings(port=0))
    assert "no page, because waitress is missing" in caplog.text


def test_every_answer_has_the_protective_headers(served):
    login = {"Authorization": "Basic " + base64.b64encode(b"me:hunter2").decode()}
    for path, headers, code in (
        ("/", login, 200),
        ("/page.js", login, 200),
        ("/absent.js", login, 404),
        ("/<b>", login, 404),
        ("/", {}, 401),
        ("/", {"Authorization": "Basic ?"}, 401),
        ("/", login | {"Host": "farm.example"}, 403),
    ):
        with closing(http.client.HTTPConnection(LOOPBACK, served.port, timeout=20)) as connection:
            connection.request("GET", path, headers=headers)
            answer = connection.getresponse()
        assert (answer.status, "WWW-Authenticate" in answer.headers) == (code, code == 401)
        assert (answer.headers["X-Content-Type-Options"], answer.headers["Cache-Control"]) == (
            "nosniff",
            "no-store",
        )
        assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
        assert code == 200 or answer.headers["Content-Type"] == "text/plain"


def test_wrong_passwords_are_slowed_for_all_clients_together(served):
    started = time.monotonic()
    with ThreadPoolExecutor(3) as clients:
        assert set(clients.map(lambda guess: ask(served, password=guess)[0], "abc")) == {401}
    assert time.monotonic() - started >= 1.5


def test_connections_are_limited_and_idle_ones_are_closed(request, monkeypatch):
    monkeypatch.setattr("edge.page.server.MAX_CONNECTIONS", 2)
    monkeypatch.setattr("edge.page.server.MAX_IDLE_S", 2)
    where, started = request.getfixturevalue("served"), time.monotonic()
    with ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((LOOPBACK, where.port), 20)) for _ in range(2)]
        assert ask(where, password="hunter2")[0] == 200
        assert time.monotonic() - started >= 2
        assert [each.recv(1) for each in idle] == [b"", b""]


@pytest.mark.parametrize(
    ("keys", "cure"),
    [('address = "0.0.0.0"', "add a `password_file`"), ('address = "barn:80"', "give an IP address")],
)
def test_an_address_that_others_can_reach_needs_a_password(cli, tmp_path, keys, cure):
    (path := tmp_path / "site.toml").write_text(f'[page]\n{keys}\n[cameras.barn]\nsource = "a.mp4"\n')
    assert cure in cli("edge-herd", "run", path, code=1).err
