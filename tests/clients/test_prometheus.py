"""The alerts in deploy/prometheus and the real /metrics, as Prometheus's own tool judges them."""

import os
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.cli import REPOSITORY
from support.console import Console

SETUP = REPOSITORY / "deploy/prometheus"
# deploy/install-deps unpacks it here, except on a system that has its own.
SEARCH_PATH = os.pathsep.join([str(REPOSITORY / "build/deps/usr/bin"), os.environ["PATH"]])


def promtool(*words, stdin=""):
    environment = {**os.environ, "PATH": SEARCH_PATH}
    result = subprocess.run(
        ["promtool", *words],
        input=stdin,
        cwd=SETUP,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def rules():
    groups = yaml.safe_load((SETUP / "alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


@pytest.fixture
def proxy(serve):
    return serve("--console", "127.0.0.1:0")


@pytest.fixture
def page(cli, client, other):
    """/metrics after one request that failed, since a reason has no series before it occurs."""
    other.answer(lambda _: b"not HTTP\r\n\r\n")
    client.get("https://other.test/")
    cli.record(verdict="failed")
    return Console(cli).request("GET", "/metrics").text


def test_the_rules_are_sound_and_pass_their_tests():
    promtool("check", "rules", "--lint-fatal", "alerts.yml")
    promtool("test", "rules", "alerts_test.yml")


def test_each_alert_is_seen_firing_and_quiet():
    tests = yaml.safe_load((SETUP / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    seen = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert seen == {(rule["alert"], fires) for rule in rules() for fires in (True, False)}


def test_the_metrics_are_well_formed(page):
    promtool("check", "metrics", stdin=page)


def test_all_that_the_rules_name_is_served(page):
    samples = [each for family in text_string_to_metric_families(page) for each in family.samples]
    for rule in rules():
        selectors = re.findall(r"\b(coatcheck_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert selectors or rule["alert"] == "CoatcheckDown"
        for name, matchers in selectors:
            pairs = [re.fullmatch(r'(\w+)="(.*)"', each) for each in matchers.split(", ") if each]
            wanted = dict(pair.groups() for pair in pairs).items()
            assert any(s.name == name and s.labels.items() >= wanted for s in samples), rule["expr"]
