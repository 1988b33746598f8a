import re

from click.testing import CliRunner

from tfsynth.cli import demo


def test_the_demo_trains_both_models_to_the_bayes_accuracy(monkeypatch):
    monkeypatch.setattr(demo, "_RECORDS", 20_000)
    monkeypatch.setattr(demo, "_HELD_OUT", 20_000)
    shown = CliRunner().invoke(demo.command, catch_exceptions=False).output
    softmax, fitted, best = map(float, re.findall(r"([\d.]+)%", shown))
    assert "Train with tfsynth.fit" in shown and min(softmax, fitted) > best - 1.5
