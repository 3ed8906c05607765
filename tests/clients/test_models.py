"""The providers' SDKs: what they report is what is recorded, and they show why they are refused."""

import json

import pytest

from support.models import Answer, Provider

BEDROCK = "bedrock-runtime.eu-west-1.amazonaws.com"
LIMIT = ("--action", "model:good*")
SAYS = Answer(123, 45, 6000, 78, thinking=9, calls=[("bash", {"command": "ls"}), ("read", {})])


def call_through(trial, provider, *apis):
    provider.says = SAYS
    printed = trial.shell(f'python3.13 "$PROGRAMS/call_model.py" {" ".join(apis)}').stdout
    outcomes = json.loads(printed)
    assert tuple(outcomes) == apis
    for api, outcome in outcomes.items():
        for way in ("whole", "streamed"):
            usage, tools = outcome[way]
            record = trial.cli.record(actions=[f"model:good-{api}-{way}"])
            assert record["usage"] == usage and "estimated_tokens" not in record
            assert [step["name"] for step in record["steps"]] == tools == ["bash", "read"]
            assert (usage["input_tokens"], usage["output_tokens"]) == (SAYS.input, SAYS.output)
        for way, action in (("model", "model:costly"), ("fetch", "fetch:denied.test")):
            assert "coatcheck: action_not_allowed: " in outcome[way], (api, way)
            assert action in outcome[way], (api, way)
    arrived = [request for request in provider.requests if request.complete and request.body]
    assert len(arrived) + len(provider.turns) == 2 * len(apis)


@pytest.mark.parametrize(
    ("preset", "variable", "host", "apis"),
    [
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com", ["anthropic"]),
        ("openai", "OPENAI_API_KEY", "api.openai.com", ["chat", "responses", "websocket"]),
        ("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com", ["gemini"]),
    ],
    ids=["anthropic", "openai", "google-genai"],
)
def test_an_sdk_with_a_key(trial, make_origin, preset, variable, host, apis):
    provider = make_origin(host, kind=Provider)
    trial.grant_preset(variable, preset, *LIMIT)
    call_through(trial, provider, *apis)


def test_boto3(trial, make_origin):
    provider = make_origin(BEDROCK, kind=Provider)
    trial.grant_aws("--region", "eu-west-1", "--service", "bedrock", *LIMIT)
    call_through(trial, provider, "converse", "invoke")
