"""The manual's pages on settings, commands and deploying say what the code does."""

import json
import re
from pathlib import Path

from typer.main import get_command

from stepward.cli import build
from stepward.settings import Settings
from tests.support.docs import ROOT, examples


def test_every_setting_is_listed_with_its_default():
    page = (ROOT / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `STEPWARD_(\w+)` \|(?: `([^|]*)`)? \|", page, re.M))

    def shown(default):
        return str(default) if isinstance(default, str | Path) else json.dumps(default).replace("null", "")

    assert listed == {name.upper(): shown(field.default) for name, field in Settings.model_fields.items()}


def test_the_examples_of_settings_load(blank, tmp_path):
    (tmp_path / ".env").write_text(
        (ROOT / ".env.example").read_text() + examples("docs/settings.md", "dotenv")[0]
    )
    settings = Settings.load()
    assert settings.prices["my-tuned-model"].output == 7.5
    assert settings.limits["gemini-3.8-flash"].requests == 1000
    assert (settings.database_url, settings.flower_login) == (None, None)


def test_every_command_is_listed():
    page = (ROOT / "docs/cli.md").read_text()
    commands = get_command(build()).commands
    names = [*commands, *commands["runs"].commands, *commands["reviews"].commands]
    assert [name for name in names if not re.search(rf"`(runs |reviews )?{name}\b", page)] == []


def test_the_example_of_diagnosis_runs(cli):
    cli("migrate")
    scope = {}
    exec(examples("docs/deploying.md")[0], scope)
    assert [check.name for check in scope["faults"]] == ["workers"]
