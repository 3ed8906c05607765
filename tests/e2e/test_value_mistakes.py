"""A pasted value is the key alone, or is refused with its cause, by every route. § is the key."""

import base64
import json
import os

import pytest

from support import made_up_secret, random_text
from support.client import Client
from support.sealed import Keys

HMAC = ("--kind", "hmac", "--in", "header:X-Signature")
# By a word that the refusal must have.
MISTAKES = {
    "begins with a name": [
        "OPENAI_API_KEY=§",
        "KEY=§",
        "api_key = §",
        "MY_SERVICE=§",
        'export KEY="§"',
        "export x=§",
        "set KEY=§",
        'set "KEY=§"',
        'setx KEY "§"',
        '$env:KEY = "§"',
        "KEY: §",
        "API key: §",
        "OPENAI_API_KEY:§",
        '"api_key": "§",',
        "'apiKey':'§'",
        "Authorization: Bearer §",
        "x-api-key: §",
        "X-Api-Key:§",
        "-H 'Authorization: Bearer §'",
        "//registry.example/:_authToken=§",
        "Error: you are not signed in",
    ],
    "clients add": ["Bearer §", "bearer  §", "token §", "Basic §==", "Bearer FlyV1 §"],
    "in quotes": ['"§"', "'§'", "`§`", "\u201c§\u201d", "\u2018§\u2019", '"§",', '"§', "§'"],
    "angle brackets": ["<§>", "<your-api-key>", "sk-<key>"],
    "comma or a semicolon": ["§,", "§==;"],
    "written as text": ["§\\n", "§\\r\\n"],
    "cannot be seen": [
        "§\u00a0",
        "\u200b§",
        "§\u200b§",
        "§\ufeff",
        "§\u200e",
        "\u2060§",
        "§\u00ad",
    ],
    "long dash": ["proj\u2013§"],
    "terminal": ["\x1b[200~§\x1b[201~", "\x1b[32m§\x1b[0m", "^[[200~§^[[201~"],
    "is broken": ["§\n§", "§\r\n  §", "§ §"],
    "twice": ["§§"],
    "a comment": ["§ # mine"],
    "masked": [
        "sk-...abcd",
        "sk-proj-\u2026abcd",
        "sk-****",
        "sk-ab********cd",
        "\u2022" * 8,
        "ghp_" + "x" * 36,
        "X" * 51,
        "[REDACTED]",
        "(sensitive value)",
    ],
    "sample": [
        "your-key-here",
        "YourApiKey",
        "YOUR_API_KEY",
        "sk-your-openai-key",
        "changeme",
        "REPLACE_ME",
    ],
    "found no key": ["null", "undefined", "None", "<no value>", "[object Object]"],
    "reference": [
        "op://Work/My Key/credential",
        "${OTHER}",
        "${OTHER:-}",
        "$OTHER",
        "$env:OTHER",
        "$(pass show key)",
        "%OTHER%",
        "vault:secret/data/ai#key",
        "ref+awssecrets://team/key",
        "bws://0a1b2c3d",
        "sm://project/key",
        "projects/1/secrets/key/versions/latest",
        "arn:aws:secretsmanager:us-east-1:123456789012:secret:key-a1B2c3",
        "@Microsoft.KeyVault(SecretUri=https://v.example/secrets/key)",
        "{{resolve:secretsmanager:key}}",
        "{{ .Values.key }}",
        "${{ secrets.KEY }}",
        "os.environ/OTHER",
        "file:/etc/key",
        "/run/secrets/key",
    ],
    "encrypted": [
        "encrypted:BDq§/+==",
        "ENC[AES256_GCM,data:§,iv:§=,tag:§==,type:str]",
        "ENC(§==)",
        "$ANSIBLE_VAULT;1.1;AES256",
        "vault:v1:§",
        "{cipher}§",
    ],
    "placeholder": ["sk-coatcheck" + "a1B2" * 10],
}
REAL = [
    "§=",
    "§==",
    "AB_KEY==",
    "Host=db.test;Password=§",
    "SERVER=db.test;PWD=§;",
    "AccountKey=§==;EndpointSuffix=example.test",
    "session=§",
    "JSESSIONID=§",
    "FlyV1 fm2_§==,fm2_§",
    "user:§",
    "apikey:§",
    "x-access-token:§",
    '{"key": "§", "note": "a: b"}',
    "postgres://app:§@db.test/app",
    "vault://app:§@vault.test",
    "https://hooks.test/T0/§",
    "$2b$12$§",
    "$ecret-§",
    "%§",
    "p<a>ß\"w'ö`rd, §;",
    "basic needs come first 4 me",
    "/§+/==",
    "ollama",
    "acme-enterprise-key-prod",
    "replacement-secret-value",
    "enter-the-game",
    "`%§'",
]


@pytest.fixture
def key(witness):
    return witness.guard(made_up_secret())


def each_mistake(key, *causes):
    return [(c, form.replace("§", key)) for c in causes or MISTAKES for form in MISTAKES[c]]


def is_refused(result, cause):
    return result.returncode == 1 and cause in result.stderr and "--as-is" in result.stderr


def sent(cli, serve, origin, names):
    """What the origin gets for each secret's placeholder."""
    client = Client(serve(), cli.add_agent("builder", *(f"--secret={name}" for name in names)))
    values = []
    for secret in sorted(cli.json("secret", "list"), key=lambda s: names.index(s["name"])):
        assert (
            client.get("https://api.test/", {"Authorization": secret["placeholder"]}).status == 200
        )
        values.append(origin.last["Authorization"])
    return values


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(cli, key, cause):
    add = ("secret", "add", "KEY", "--host", "api.test", "--in", "json:/key")
    answers = {text: cli(*add, stdin=text, status=None) for _, text in each_mistake(key, cause)}
    assert {t: a.stderr for t, a in answers.items() if not is_refused(a, cause)} == {}
    assert cli.json("secret", "list") == []


def test_every_route_refuses_alike(cli, secret, key, tmp_path):
    seal = ("seal", "--seal-key", Keys(tmp_path).seal_key, "--host", "api.test", "--anyone")
    routes = [
        ("secret", "add", "OPENAI_API_KEY"),
        ("secret", "add", "KEY", "--host", "api.test", "--from-env", "GIVEN"),
        ("secret", "add", "KEY", "--host", "api.test", "--from-file", "given"),
        ("secret", "add", "KEY", "--host", "api.test", *HMAC),
        ("secret", "rotate", secret.name),
        ("secret", "sync", secret.name, "--every", "1s", "--", "cat", "given"),
        seal,
    ]
    for cause, text in [
        ("begins with a name", f"OPENAI_API_KEY={key}"),
        ("clients add", f"Bearer {key}"),
        ("found no key", "null"),
    ]:
        (cli.folder / "given").write_text(text + "\r\n", encoding="utf-16")
        for route in routes:
            assert is_refused(cli(*route, stdin=text, env={"GIVEN": text}, status=None), cause)
    assert [(s["name"], s["rotated"]) for s in cli.json("secret", "list")] == [(secret.name, None)]
    cli(*seal, "--format", "%s", stdin=f"Bearer {key}")
    cli(*seal, "--as-is", stdin=f"Bearer {key}")


def test_odd_but_real_values_arrive_whole(cli, serve, origin):
    values = [form.replace("§", random_text(40)) for form in REAL]
    names = [f"K{number}" for number in range(len(values))]
    for name, value in zip(names, values, strict=True):
        cli("secret", "add", name, "--host", "api.test", stdin=value + "\n")
    assert sent(cli, serve, origin, names) == [v.encode().decode("latin-1") for v in values]


def test_as_is_stores_exactly_what_was_given(cli, serve, origin, key):
    cli("secret", "add", "A", "--host", "api.test", "--as-is", stdin=f"Bearer {key}\n")
    cli.add_secret("B", "--host", "api.test")
    other = f'"{made_up_secret()}"'
    cli("secret", "rotate", "B", "--as-is", stdin=other)
    assert sent(cli, serve, origin, ["A", "B"]) == [f"Bearer {key}", other]


def test_a_cookie_and_a_binary_key_need_no_option(cli, key):
    cookie = ("secret", "add", "A", "--host", "api.test", "--in", "header:Cookie")
    cli(*cookie, stdin=f"auth_token={key}")
    binary = b" \xff\xc2\xa0" + os.urandom(28) + b" "
    cli("secret", "add", "B", "--host", "api.test", *HMAC, stdin=binary)


def test_a_guard_only_value_guards_the_key_or_is_refused(cli):
    cli("agent", "add", "builder")
    forms = [form for forms in MISTAKES.values() for form in forms if form.count("§") == 1] + [
        " § "
    ]
    reasons = {}
    for number, form in enumerate(forms):
        key = random_text(20)
        add = ("secret", "add", f"K{number}", "--guard-only")
        if cli(*add, stdin=form.replace("§", key), status=None).returncode == 0:
            answer = cli.json("check", "builder", "GET", f"https://a.test/{key}", status=1)
            reasons[form] = answer["reason"]
    assert [form for form in reasons if reasons[form] != "secret_leak"] == []
    assert "Bearer §" in reasons


def test_space_is_dropped_around_a_token_and_refused_around_a_password(cli, serve, origin):
    for text in (" hunter2!", "hunter2! ", "hunter2!\t\n"):
        result = cli("secret", "add", "K", "--host", "api.test", stdin=text, status=None)
        assert is_refused(result, "white space")
    keys = {}
    for number, form in enumerate((" §", "§ \n", "§\r", "\n\t§\r\n  \r\n")):
        key = keys[f"K{number}"] = made_up_secret()
        cli("secret", "add", f"K{number}", "--host", "api.test", stdin=form.replace("§", key))
    assert sent(cli, serve, origin, list(keys)) == list(keys.values())


def test_a_vendor_gets_only_what_can_be_its_key(cli):
    for name, value, cause in [
        ("OPENAI_API_KEY", made_up_secret("sk-proj-\n"), "no vendor's key"),
        ("OPENAI_API_KEY", made_up_secret("sk-\u0430"), "no vendor's key"),
        ("OPENAI_API_KEY", json.dumps({"key": made_up_secret()}), "no vendor's key"),
        *[
            ("OPENAI_API_KEY", form.replace("§", made_up_secret()), "no vendor's key")
            for form in ("§%", "§\\", "**§**", "?key=§")
        ],
        ("OPENAI_API_KEY", "https://api.openai.com/v1", "an address"),
        ("OPENAI_API_KEY", "~/keys/openai", "a file's name"),
        ("OPENAI_API_KEY", "OPENAI_API_KEY", "own name"),
    ]:
        assert is_refused(cli("secret", "add", name, stdin=value, status=None), cause), cause
    fly = base64.b64encode(os.urandom(100)).decode()
    cli("secret", "add", "FLY_API_TOKEN", stdin=f"FlyV1 fm2_{fly},fm2_{fly}")
    gateway = ("secret", "add", "OPENAI_API_KEY", "--host", "gateway.test")
    cli(*gateway, stdin=made_up_secret("sk-or-v1-") + ":1")


def test_import_stores_no_mistake_for_a_preset(cli, key):
    for cause, text in each_mistake(key, "reference", "encrypted", "sample", "clients add"):
        for quote in ("", '"', "'") if cause in ("reference", "encrypted") else "'":
            lines = f"DB_PASSWORD={made_up_secret()}\nOPENAI_API_KEY={quote}{text}{quote}\n"
            result = cli("secret", "import", "-", stdin=lines, status=1)
            assert "line 2: " in result.stderr
            assert cause in result.stderr, text
            assert "OPENAI_API_KEY" in result.stderr
            assert result.stdout == ""
    assert cli.json("secret", "list") == []
    cli("secret", "import", "-", "--as-is", stdin=f"OPENAI_API_KEY='Bearer {key}'")


def test_import_guards_no_reference_and_no_ciphertext(cli):
    mistakes = each_mistake(random_text(40), "reference", "encrypted")
    lines = [f"K{number}_SECRET='{text}'\n" for number, (_, text) in enumerate(mistakes)]
    assert "now guarded" not in cli("secret", "import", "-", stdin="".join(lines)).stderr


def test_run_refuses_a_mistake_in_a_coding_agents_key(user, make_origin, key):
    origin = make_origin("api.anthropic.com")
    script = 'curl -s https://api.anthropic.com/v1/models -H "X-Api-Key: $ANTHROPIC_API_KEY"'
    for cause, text in [("reference", "op://Work/a/b"), ("in quotes", f'"{key}"')]:
        env = {"ANTHROPIC_API_KEY": text}
        result = user.shell(script, "--preset", "claude", env=env, status=None)
        assert (result.returncode != 0, cause in result.stderr) == (True, True)
    user.shell(script, "--preset", "claude", env={"ANTHROPIC_API_KEY": key + "\r"})
    assert [request["X-Api-Key"] for request in origin.requests] == [key]
    local = {"ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": "http://localhost:11434"}
    user.shell("true", "--preset", "claude", env=local)
