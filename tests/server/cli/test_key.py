import os
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from keepwarm import Engine, Settings
from keepwarm.engine.state.key import owners_key
from keepwarm.server.cli import build_parser
from keepwarm.server.config.load import load_config
from tests.server.cli.terminal import Terminal


def test_the_key_is_private_lasts_and_stays_out_of_a_log(user):
    with user.serving() as server:
        key = user.run("key").strip()
        assert httpx.get(f"{server.address}/v1/sessions", headers={"x-api-key": key}).is_success
        assert user.json("sessions") == []
        server.terminate()
        greeting = server.stdout.read()
    assert "`keepwarm key`" in greeting
    assert key not in greeting + server.log
    assert len(key) >= 32
    assert (user.state / "key").stat().st_mode & 0o777 == 0o600
    assert owners_key(user.state) == key
    assert user.run("key", "--api-key", "sesame") == "sesame\n"


def test_a_key_that_the_running_server_would_refuse_is_not_printed(user):
    with user.serving("--api-key", "sesame"):
        assert "--api-key" in user.refusal("key")


def test_callers_that_come_together_get_one_key_even_after_a_kill_left_it_empty(tmp_path):
    (tmp_path / "key").touch(0o644)
    with ThreadPoolExecutor(8) as threads:
        (key,) = set(threads.map(owners_key, [tmp_path] * 8))
    assert key != owners_key(tmp_path / "other")
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


def test_a_key_file_that_cannot_be_written_is_still_the_key(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    (tmp_path / "key").write_text("sesame\n")
    for name in "open", "chmod":  # modes would not stop root
        monkeypatch.setattr(os, name, refuse)
    assert owners_key(tmp_path) == "sesame"


@pytest.mark.parametrize(("api_key", "in_link"), [("", None), ("a b&c", "a%20b%26c")])
def test_a_terminal_gets_the_pages_link_with_the_key(user, api_key, in_link):
    user.env["KEEPWARM_API_KEY"] = api_key
    with Terminal(user, "serve") as server:
        server.expect(r"Page +http://127\.0\.0\.1:\d+/#key=(\S+)\r")
        assert server.match[1] == (in_link or owners_key(user.state))


def test_the_key_is_not_sent_to_the_port_of_a_server_that_was_killed(user):
    with (
        socket.create_server(("127.0.0.1", 0)) as successor,
        Engine(settings=Settings(state=user.state, models=[])),
    ):
        (user.state / "address").write_text(f"http://127.0.0.1:{successor.getsockname()[1]}")
        assert "Another keepwarm" in user.refusal("sessions")


@pytest.mark.parametrize(("flags", "needed"), [([], True), (["--no-key"], False)])
def test_beyond_loopback_the_key_is_needed_unless_it_is_waived(tmp_path, flags, needed):
    (config := tmp_path / "empty.toml").touch()
    words = ["serve", "--host", "0.0.0.0", "--config", str(config), *flags]
    arguments = build_parser(["serve"]).parse_args(words)
    assert load_config(vars(arguments)).server.always_needs_key is needed
