import shlex

from stepward.settings import Settings
from stepward.testing import answer
from tests.support.docs import ROOT, examples

PAGE = "docs/gemini.md"


def test_the_flow_runs_with_its_settings(play):
    names = {"__name__": __name__}
    exec(examples(PAGE)[0], names)
    h = play(names["flow"], answer(text="Hello."))
    assert h.run({"text": "Hi."}).output.text == "Hello."
    config = h.gemini.requests[0].body["generationConfig"]
    assert (config["maxOutputTokens"], config["thinkingConfig"]) == (2048, {"thinkingLevel": "LOW"})


def test_the_variables_are_read_and_the_live_test_is_where_it_says(monkeypatch):
    *variables, live = examples(PAGE, "sh")
    for assignment in shlex.split("".join(variables)):
        monkeypatch.setenv(*assignment.split("=", 1))
    settings = Settings.load()
    assert (settings.limits["gemini-3.8-flash"].requests, settings.daily_usd) == (1000, 200)
    assert settings.prices["my-tuned-model"].cached == 0.15
    recipe = (ROOT / "Makefile").read_text().partition(f"\n{live.split()[-1]}:")[2].splitlines()[1]
    files = [ROOT / word for word in recipe.split() if word.endswith(".py")]
    assert len(files) == 2 and all(file.is_file() for file in files)
