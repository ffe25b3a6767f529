import os
import re
import tomllib
from pathlib import Path

import pytest

from keepwarm.engine.types.settings import Settings
from keepwarm.server.config import options
from keepwarm.server.config.load import Config, ConfigError, load_config
from keepwarm.server.config.settings import ServerSettings
from tests.standins import ROOT


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("KEEPWARM_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        path = tmp_path / "etc/my.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config({"config": str(path), **flags})

    return load


def test_with_nothing_set_the_defaults_hold():
    assert load_config({}) == Config(Settings(), ServerSettings())


def test_the_example_loads_and_shows_every_setting():
    path = ROOT / "config.example.toml"
    config = load_config({"config": str(path)})
    model = config.engine.for_model("Qwen3.5-0.8B-Q8_0")
    assert (model.thinking, model.context, model.aliases) == (False, 8192, ("qwen", "gpt-4o-mini"))
    assert (model.sampling.presence_penalty, model.sampling.top_k) == (1.5, 40)

    shown = tomllib.loads(re.sub(r"# (\w+ = )", r"\1", path.read_text()))
    assert shown.keys() - {"sampling", "model"} == options.TOP_LEVEL.keys()
    assert shown["sampling"].keys() == options.SAMPLING.keys()


def test_the_manual_has_every_setting():
    named = re.findall(r"`(\w+)`", (ROOT / "docs/reference/configuration.md").read_text())
    assert options.ALL.keys() | options.ONE_MODEL.keys() <= set(named)


def test_a_flag_beats_a_variable_which_beats_the_file(load, monkeypatch):
    text = 'context = 100\n[model."m"]\ncontext = 200'

    def contexts(**flags):
        settings = load(text, **flags).engine
        return [settings.for_model(name).context for name in ("m", "other")]

    assert contexts() == [200, 100]
    monkeypatch.setenv("KEEPWARM_CONTEXT", "300")
    assert contexts() == [300, 300]
    assert contexts(context="400") == [400, 400]


def test_the_usual_file_is_read_unless_another_is_named(tmp_path, monkeypatch):
    (tmp_path / ".config/keepwarm").mkdir(parents=True)
    (tmp_path / ".config/keepwarm/config.toml").write_text("port = 1")
    (tmp_path / "other.toml").write_text("port = 2")
    assert load_config({}).server.port == 1
    monkeypatch.setenv("KEEPWARM_CONFIG", "~/other.toml")
    assert load_config({}).server.port == 2
    with pytest.raises(ConfigError, match=r"absent\.toml: No such file"):
        load_config({"config": "absent.toml"})


def test_variables_hold_lists_truths_and_nothing(monkeypatch, caplog):
    variables = {"MODELS": "/a:/b", "ALLOW_ORIGIN": "http://a:1, http://b", "THINKING": "off"}
    for name, value in (variables | {"PORT": "", "TOP_K": "5", "CONTXT": "9"}).items():
        monkeypatch.setenv(f"KEEPWARM_{name}", value)

    config = load_config({})

    assert config.engine.models == (Path("/a"), Path("/b"))
    assert config.server == ServerSettings(allow_origin=("http://a:1", "http://b"))
    assert (config.engine.defaults.thinking, config.engine.defaults.sampling.top_k) == (False, 5)
    assert caplog.messages == ["KEEPWARM_CONTXT is ignored. Did you mean KEEPWARM_CONTEXT?"]


@pytest.mark.parametrize(
    ("key", "written", "value"),
    [
        ("max_disk", '"2GB"', 2 * 10**9),
        ("max_disk", '"1.5 gib"', 3 << 29),
        ("max_disk", '"500M"', 5 * 10**8),
        ("max_disk", "1_000_000", 10**6),
        ("max_disk", "0", 0),
        ("expire_after", '"30d"', 30 * 86400),
        ("unload_after", '"1.5h"', 5400),
        ("unload_after", "90", 90),
    ],
)
def test_sizes_and_durations(load, key, written, value):
    assert getattr(load(f"{key} = {written}").engine, key) == value


def test_paths_start_from_home_the_file_or_the_working_folder(load, tmp_path):
    settings = load('models = ["~/m", "near"]', state="here").engine
    assert settings.models == (tmp_path / "m", tmp_path / "etc/near")
    assert settings.state == Path.cwd() / "here"


def test_a_file_that_names_the_approximate_head_still_loads(load):
    config = load('approximate_head = false\nbatch = 64\n[model."m"]\napproximate_head = true')
    assert config.engine.for_model("m").batch == 64


def test_a_file_from_notepad_loads(load):
    assert load('\ufeffport = 9\r\nallow_host = "a"\r\n').server == ServerSettings(
        port=9, allow_host=("a",)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("contxt = 1", "contxt is not a setting. Did you mean context?"),
        ("max-disk = 1", "Did you mean max_disk?"),
        ("[models.m]\ncontext = 99", "models must be text in quotes"),
        ("temperature = 1", "Move it under [sampling]"),
        ("[sampling]\nport = 1", "sampling.port is not a setting. Move it above"),
        ('aliases = ["a"]', 'Move it under [model."ID"]'),
        ("[model.qwen2.5]\ncontext = 99", "needs quotes"),
        ('model = "m.gguf"', "model must be a table"),
        ("[model.m]\nthreads = 0", 'model."m".threads must be at least 1, not 0.'),
        ("[model.m.sampling]\ntop_p = 2", 'model."m".sampling.top_p must be at most 1'),
        ("[sampling]\ntemperature = nan", "temperature must be a number"),
        ("port = 70000", "port must be at most 65535"),
        ("context = 9999999999", "context must be at most"),
        ("threads = true", "threads must be a whole number"),
        ("threads = 1.5", "threads must be a whole number"),
        ('thinking = "maybe"', "thinking must be true or false"),
        ('kv_type = "q5"', "kv_type must be f16 or q8_0 or q4_0, not 'q5'."),
        ('max_disk = "1,5GB"', "max_disk must be a size"),
        ("max_disk = 2", "max_disk must be a size"),
        ('expire_after = "soon"', "expire_after must be a duration"),
        ('host = ""', "host must be one line of text"),
        ("api_key = 12345", "api_key must be text in quotes."),
        ('template = "absent.jinja"', "template must be a file"),
        ("[model.a]\naliases = 'x'\n[model.b]\naliases = 'X'", "aliases of a and b both have"),
        ("port = 1\nhost = localhost", "line 2"),
        ("port = 1".encode("utf-16"), "Save it as UTF-8"),
        pytest.param("a = " + "[" * 9999, "not valid TOML", id="deep"),
        pytest.param(b"#" * (2 << 20), "over 1 MiB", id="huge"),
    ],
)
def test_a_mistake_names_the_key_and_the_file(load, text, message):
    with pytest.raises(ConfigError, match=rf"my\.toml: .*{re.escape(message)}"):
        load(text)


def test_a_mistake_elsewhere_names_the_flag_or_the_variable(monkeypatch):
    with pytest.raises(ConfigError, match="--max-disk must be a size"):
        load_config({"max_disk": "lots"})
    monkeypatch.setenv("KEEPWARM_PORT", "http")
    with pytest.raises(ConfigError, match="KEEPWARM_PORT must be a whole number, not 'http'"):
        load_config({})


def test_a_draft_models_path_starts_from_the_config_files_folder(tmp_path):
    (tmp_path / "small.gguf").touch()
    for written, meant in ("./small.gguf", str(tmp_path / "small.gguf")), ("small", "small"):
        (file := tmp_path / "config.toml").write_text(f'draft_model = "{written}"')
        assert load_config({"config": str(file)}).engine.defaults.draft_model == meant
