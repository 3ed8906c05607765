"""A key beside the variable that names its gateway never goes to the vendor by default."""

import pytest

from support import made_up_secret
from support.client import Client
from support.vendors import github_token, hexadecimal

URL = "https://gateway.test/team/v1"
BELOW = [URL + "/**"]
VENDOR = ["api.openai.com"]


@pytest.fixture
def key(witness):
    return witness.guard(made_up_secret())


def run_import(cli, text, **options):
    return cli("secret", "import", "-", stdin=text, **options)


def take_hosts(cli, name="OPENAI_API_KEY"):
    hosts = cli.json("secret", "show", name)["hosts"]
    cli("secret", "rm", name)
    return hosts


@pytest.mark.parametrize("place", ["named", "localhost"])
def test_the_key_reaches_its_gateway_alone(cli, key, make_origin, serve, place):
    vendor = make_origin("api.openai.com")
    gateway = make_origin("gateway.test", tls=place == "named")
    site = "https://gateway.test" if place == "named" else f"http://localhost:{gateway.port}"
    url = f"{site}/{hexadecimal(32)}/v1"
    text = f"OPENAI_API_KEY={key}\nOPENAI_BASE_URL={url}\n"
    printed = run_import(cli, text).stdout
    placeholder = cli.json("secret", "show", "OPENAI_API_KEY")["placeholder"]
    assert printed == text.replace(key, placeholder)
    assert run_import(cli, text).stdout == run_import(cli, printed).stdout == printed

    client = Client(serve(), cli.add_agent("builder", "--secret", "OPENAI_API_KEY"))
    assert cli.json("env", "builder")["OPENAI_BASE_URL"] == url
    cli("allow", "api.openai.com")
    places = [f"{url}/chat/completions", f"{url}0/chat", "https://api.openai.com/v1/chat"]
    words = ("-o", "/dev/null", "-w", "%{http_code}", "--noproxy", "", "--oauth2-bearer")
    answers = [client.curl(*words, placeholder, place).stdout for place in places]
    assert answers == [b"200", b"403", b"403"]
    assert [request["Authorization"] for request in gateway.requests] == [f"Bearer {key}"]
    assert vendor.requests == []


def test_where_the_key_goes(cli, key):
    for lines, hosts in [
        (f"OPENAI_BASE_URL={URL}/", BELOW),
        (f'export OPENAI_API_BASE="{URL}" # ours', BELOW),
        (f"openai_api_base={URL}", BELOW),
        (f"OPENAI_API_URL={URL}/responses", [f"{URL}/responses", f"{URL}/responses/**"]),
        (f"OPENAI_BASE_URL={URL}\nOPENAI_API_BASE={URL}/\nOPENAI_HOST=gateway.test", BELOW),
        (f"OPENAI_BASE_URL={URL}\nOPENAI_API_BASE=", BELOW),
        ("OPENAI_BASE_URL=https://eu.api.openai.com/v1", ["https://eu.api.openai.com/v1/**"]),
        ("OPENAI_BASE_URL=https://api.openai.com.a.test", ["https://api.openai.com.a.test"]),
        (f"# OPENAI_BASE_URL={URL}", VENDOR),
        ("OPENAI_BASE_URL=", VENDOR),
        ("OPENAI_BASE_URL=https://API.openai.com/v1", VENDOR),
        (f"ANTHROPIC_BASE_URL={URL}\nBASE_URL={URL}\nOPENAI_CALLBACK_URL={URL}", VENDOR),
        (f"AZURE_OPENAI_ENDPOINT={URL}\nAZURE_OPENAI_API_KEY={hexadecimal(32)}", VENDOR),
    ]:
        for text in (f"{lines}\nOPENAI_API_KEY={key}", f"OPENAI_API_KEY={key}\n{lines}"):
            run_import(cli, text)
            assert take_hosts(cli) == hosts, lines


def test_other_vendors_have_gateways_too(cli, key):
    for name, variable in [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_API_URL"),
        ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        ("OPENROUTER_API_KEY", "OPENROUTER_API_BASE"),
        ("STRIPE_SECRET_KEY", "STRIPE_API_BASE"),
        ("FLY_API_TOKEN", "FLY_API_BASE_URL"),
    ]:
        run_import(cli, f"{name}={key}\n{variable}={URL}")
        assert take_hosts(cli, name) == BELOW, variable


def test_the_vendors_own_addresses_are_no_gateways(cli):
    lines = [
        f"GITHUB_TOKEN={github_token()}",
        "GITHUB_API_URL=https://api.github.com",
        "GH_HOST=github.com",
        f"SLACK_BOT_TOKEN={made_up_secret('xoxb-')}",
        "SLACK_URL=https://team.slack.com",
        f"STRIPE_SECRET_KEY={made_up_secret('sk_test_')}",
        "STRIPE_ENDPOINT=/webhook",
        "STRIPE_URL=https://buy.stripe.com/a",
        f"GEMINI_API_KEY={made_up_secret()}",
        "GOOGLE_API_URL=https://maps.googleapis.com",
    ]
    run_import(cli, "\n".join(lines))
    assert "api.github.com" in take_hosts(cli, "GITHUB_TOKEN")
    assert "api.stripe.com" in take_hosts(cli, "STRIPE_SECRET_KEY")


def test_a_place_in_doubt_stops_the_import_and_is_named(cli, key):
    for name, lines in [
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL={URL}\nOPENAI_BASE_URL=https://other.test"),
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL=https://api.openai.com/v1\nOPENAI_BASE_URL={URL}"),
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL={URL}\nOPENAI_BASE_URL="),
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL={URL}\nOPENAI_API_BASE=https://other.test"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=${GATEWAY}/v1"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=https://gateway.test/$TEAM/v1"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=op://Work/gateway/url"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL='https://gateway.test/<team>/v1'"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=gateway.test:4000"),
        ("OPENAI_API_KEY", "OPENAI_BASE_URL=http://169.254.7.7"),
        ("OPENAI_API_KEY", f"OPENAI_API_BASE_URLS={URL}"),
        ("GOOGLE_GENERATIVE_AI_API_KEY", f"GOOGLE_GENERATIVE_AI_BASE_URL={URL}"),
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL=https://me:{made_up_secret()}@gateway.test"),
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL={URL}/{made_up_secret()}"),
        ("OPENAI_API_KEY", f"OPENAI_BASE_URL={URL}/{key}/v1"),
        ("OPENAI_API_KEY", f"AZURE_OPENAI_ENDPOINT={URL}"),
        ("OPENAI_API_KEY", f"spring.ai.openai.base-url={URL}"),
        ("HF_TOKEN", f"HF_ENDPOINT={URL}"),
        ("GH_TOKEN", "GH_HOST=git.corp.test"),
        ("GITHUB_TOKEN", "GITHUB_API_URL=https://git.corp.test/api/v3"),
        ("GITLAB_TOKEN", "GITLAB_HOST=git.corp.test"),
        ("GITLAB_TOKEN", "CI_SERVER_URL=https://git.corp.test"),
        ("OPENROUTER_API_KEY", f"OPENROUTER_BASE_URL={URL}"),
        ("CLOUDFLARE_API_TOKEN", f"CLOUDFLARE_API_BASE_URL={URL}"),
    ]:
        result = run_import(cli, f"{name}={key}\n{lines}\n", status=1)
        assert lines.split("=")[0] in result.stderr
        assert f"secret add {name} --host" in result.stderr
    assert cli.json("secret", "list") == []


def test_a_key_that_is_stored_settles_a_doubt_but_not_a_contradiction(cli, key):
    token = cli.add_secret("GITLAB_TOKEN", "--host", "git.corp.test")
    printed = run_import(cli, f"GITLAB_HOST=git.corp.test\nGITLAB_TOKEN={token.value}\n").stdout
    assert printed == f"GITLAB_HOST=git.corp.test\nGITLAB_TOKEN={token.placeholder}\n"
    cli.add_secret("OPENAI_API_KEY", value=key)
    text = f"OPENAI_API_KEY={key}\nOPENAI_BASE_URL={URL}"
    assert "OPENAI_BASE_URL names a gateway" in run_import(cli, text, status=1).stderr
    cli("secret", "edit", "OPENAI_API_KEY", "--host", *BELOW)
    run_import(cli, text)


def test_a_key_from_the_environment_follows_its_gateway(cli, key):
    add = ("secret", "add", "OPENAI_API_KEY")
    env = {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": URL}
    for options, stdin, hosts in [
        (("--from-env", "OPENAI_API_KEY"), "", BELOW),
        ((), key, BELOW),
        ((), made_up_secret(), VENDOR),
        (("--preset", "openai"), key, VENDOR),
        (("--host", "other.test"), key, ["other.test"]),
    ]:
        cli(*add, *options, stdin=stdin, env=env)
        assert take_hosts(cli) == hosts
    env = {"GH_TOKEN": key, "GH_HOST": "git.corp.test"}
    assert "GH_HOST" in cli("secret", "add", "GH_TOKEN", stdin=key, env=env, status=1).stderr
