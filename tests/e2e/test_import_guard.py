"""`secret import` guards what it calls secret, and nothing that is public."""

import json
import uuid

import pytest

from support import made_up_secret
from support.client import Client
from support.compounds import DB, each_compound, key_of, password
from support.material import Mirror
from support.vendors import digits, github_token, hexadecimal, mixed, openssl, private_key


@pytest.fixture
def mirror(cli, proxy, other):
    cli("allow", "other.test")
    return Mirror(Client(proxy, cli.add_agent("builder")), other)


def run_import(cli, text):
    return cli("secret", "import", "-", stdin=text.encode())


def stored(cli):
    return [secret["name"] for secret in cli.json("secret", "list")]


def is_refused(mirror, text):
    return "secret_leak" in (mirror.fault_of(text.encode()) or "")


@pytest.mark.parametrize(
    ("line", "make"),
    [
        ("DB_PASSWORD=§", password),
        ("JWT_SECRET='§'", lambda: f"correct horse {mixed(5)} staple"),
        ("apiKey2=§", lambda: hexadecimal(40)),
        ("API_KEY_PROD=§", lambda: str(uuid.uuid4())),
        ("SECRET_KEY_BASE=§", lambda: hexadecimal(128)),
        ("VAULT_SECRET_ID=§", lambda: str(uuid.uuid4())),
        ("AWS_SECRET_ACCESS_KEY=§", lambda: f"/{key_of(30)()}"),
        ("HEROKU=§", lambda: str(uuid.uuid4())),
        ("VITE_GITHUB=§", github_token),
        ("-odd.name.token=§", password),
        (f"{'LONG_' * 40}TOKEN=§", password),
        (f"DATABASE_URL=postgres://app:§@{DB}/app", password),
        (f"DB_HOST=jdbc:mysql://{DB}/app?user=a&password=§", password),
        (f"CONNECTION=Server={DB};Pwd=§", password),
        (f"DATABASE_PUBLIC_URL=postgres://app:§@{DB}/app", password),
        ("PAGER_ROUTING_KEY=§", lambda: hexadecimal(32)),
        ("JWT_SECRET=§", lambda: f"my-super-secret-key-{digits(4)}"),
        ("HOOK=https://hooks.test/T0/§/slack", password),
        ("RPC_URL=https://mainnet.node.test/v3/§", lambda: hexadecimal(32)),
        ('SETTINGS="{\\"password\\": \\"§\\"}"', password),
        ('ARGS="--verbose --token § --retries 3"', password),
        ("DB_PASSWORD=§", lambda: f"{mixed(9)}$ü&({mixed(9)}"),
        ("DB_PASSWORD=§#note", password),
        ("DB_PASSWORD='§'", lambda: "${" + password()),
        ("DB_PASSWORD='§'", lambda: "$(" + password()),
        ("DB_PASSWORD=${DB_PASS:-§}", password),
        (f"DATABASE_URL=${{SCHEME}}://app:§@{DB}/app", password),
        ("PUB_SUB_TOKEN=§", password),
        ("CACHE_PASS=§", lambda: f"correct-horse-battery-{digits(4)}"),
        ("API_TOKEN_ACCOUNT=§", password),
        ("AUTH_HEADER=§", password),
        ("OTEL_EXPORTER_OTLP_HEADERS=x-vendor-team=§", password),
        ("# OPENAI_API_KEY=§", password),
        ("# the old key was §.", lambda: hexadecimal(40)),
        ("PORT=80 # was §", password),
        ("DB_PASS=abc # was §", password),
        ("§=", lambda: f"{password()}{password()}"),
    ],
)
def test_what_is_left_out_as_secret_cannot_leave(cli, mirror, line, make):
    private = make()
    result = run_import(cli, line.replace("§", private))
    assert private not in result.stdout + result.stderr
    assert "now guarded as the guard-only secret" in result.stderr
    assert "OPENAI_API_KEY" not in stored(cli)
    assert is_refused(mirror, private)


def test_each_reading_of_a_value_is_guarded(cli, mirror):
    first, second = mixed(9), mixed(9)
    run_import(cli, f'DB_PASSWORD="{first}\\${second}"')
    assert is_refused(mirror, f"{first}${second}")
    assert is_refused(mirror, f"{first}\\${second}")


@pytest.mark.parametrize("escape", ["\\'", "'\\''", "'\"'\"'"])
def test_a_password_with_an_escaped_quote_is_guarded(cli, mirror, escape):
    first, second = mixed(9), mixed(9)
    assert run_import(cli, f"DB_PASSWORD='{first}{escape}{second}'").stdout == ""
    assert is_refused(mirror, f"{first}'{second}")


@pytest.mark.parametrize("line_end", ["\n", "\\n"])
def test_a_private_key_is_guarded(cli, mirror, line_end):
    pem = private_key("EC")
    run_import(cli, 'SIGNING="' + pem.replace("\n", line_end) + '"')
    assert stored(cli) == ["SIGNING"]
    assert is_refused(mirror, pem)


def test_every_compound_value_is_guarded(cli, mirror):
    compounds = {k: v for k, v in each_compound().items() if "'" not in v.value}
    run_import(cli, "".join(f"{name}-secret='{c.value}'\n" for name, c in compounds.items()))
    assert [name for name, c in compounds.items() if not is_refused(mirror, c.private)] == []
    assert [name for name, c in compounds.items() if is_refused(mirror, c.sibling)] == []


def test_what_is_public_is_not_guarded(cli):
    certificate = openssl("pkey", "-pubout", stdin=private_key("EC"))
    settings = {
        "STRIPE_PUBLISHABLE_KEY": f"pk_live_{mixed(99)}",
        "STRIPE_KEY": f"pk_test_{mixed(99)}",
        "NEXT_PUBLIC_SUPABASE_ANON_KEY": each_compound()["jwt"].value,
        "VITE_FIREBASE_API_KEY": f"AIza{mixed(35)}",
        "RECAPTCHA_SITE_KEY": mixed(40),
        "JWT_KEY": certificate,
        "AWS_ACCESS_KEY_ID": f"AKIA{mixed(16)}",
        "GIT_COMMIT": hexadecimal(40),
        "SENTRY_RELEASE": hexadecimal(40),
        "AZURE_TENANT_ID": uuid.uuid4(),
        "AUTH0_CLIENT_ID": mixed(32),
        "AUTH0_DOMAIN": "dev-a1b2c3d4e5.eu.auth0.com",
        "TOKEN_ENDPOINT": f"https://login.test/{uuid.uuid4()}/oauth2/v2.0/token",
        "SHEET_URL": f"https://docs.test/spreadsheets/d/{mixed(44)}/edit",
        "SOURCE": f"https://forge.test/a/b/commit/{hexadecimal(40)}",
        "DATABASE_DSN": f"postgres://application_user@{DB}/production_database",
        "DATABASE_URL": f"postgres://app:${{DATABASE_PASSWORD}}@{DB}/app",
        "KEY_VAULT_NAME": "my-production-vault-westeurope",
        "COOKIE_DOMAIN": DB,
        "GOOGLE_APPLICATION_CREDENTIALS": "/home/someone/keys/service-account.json",
        "JWT_SECRET": "your-secret-key-change-in-production",
        "SERVICE_TOKEN": "x" * 32,
        "OTHER_TOKEN": "$SOME_OTHER_SERVICE_TOKEN",
        "POSTGRES_PASSWORD": "postgres",
        "PARTITION_KEY": "customer_account_number",
        "FIREBASE_CREDENTIALS": "config/service-account.json",
        "SSH_KEY": "deploy_production.pem",
        "CDN": f"d{hexadecimal(24)}.cloudfront.net",
        "STRIPE_PRICE": f"price_{mixed(24)}",
        "API_KEY_HEADER": "X-Application-Api-Key",
        "SIGNING_PUB_KEY": mixed(40),
        "THIRD_TOKEN": "${SOME_OTHER_TOKEN:-}",
        "TOKEN_LIFETIME": "15m0s",
        "KMS_KEY": "alias/production-database",
        "S3_KEY": "uploads/images/profile-picture.png",
        "NEXT_AUTH": "https://app.test/authentication-callback",
        "AWS_ACCESS_KEY": f"AKIA{mixed(16).upper()}",
    }
    text = "".join(f"{name}='{value}'\n" for name, value in settings.items())
    text += f"# pinned at {hexadecimal(40)}, see https://docs.test/d/{mixed(30)}\n"
    result = run_import(cli, text)
    assert stored(cli) == []
    assert "looks secret" not in result.stderr


def test_a_second_import_changes_nothing_and_another_project_loses_nothing(cli, mirror):
    first, second = password(), password()
    text = f"DB_PASSWORD={first}\nPGPASSWORD={first}\n# old: {password()}\nPORT=80\n"
    printed = run_import(cli, text).stdout
    again = run_import(cli, text)
    assert again.stdout == printed == "\nPORT=80\n"
    assert "PGPASSWORD: it looks secret, and is guarded already as DB_PASSWORD" in again.stderr
    assert len(cli.records(kind="change", action="import")) == 1
    for _ in range(2):
        run_import(cli, f"DB_PASSWORD={second}")
    assert stored(cli) == ["DB_PASSWORD", "DB_PASSWORD_2", "IMPORTED"]
    assert is_refused(mirror, first)
    assert is_refused(mirror, second)


def test_a_copy_of_a_key_or_of_its_placeholder_is_not_stored(cli):
    key = made_up_secret()
    printed = run_import(cli, f"LLM_KEY={key}\nOPENAI_API_KEY={key}\n").stdout
    run_import(cli, printed.replace("OPENAI_API_KEY", "LLM_KEY"))
    assert stored(cli) == ["OPENAI_API_KEY"]


def test_values_of_any_length_import_and_say_what_holds(cli):
    result = run_import(cli, f"A_PASS=aB1\nB_PASS={mixed(8)}\nC_PASS={mixed(17000)}\n")
    assert stored(cli) == ["B_PASS"]
    assert "B_PASS is too short" in result.stderr
    assert result.stderr.count("4 bytes to 16 KiB") == 2


def test_a_guarded_value_can_be_given_a_destination(cli):
    advice = run_import(cli, f"SERVICE_TOKEN={password()}").stderr
    command = "secret edit NAME --no-guard-only --host HOST"
    assert command in advice
    cli(*command.replace("NAME", "SERVICE_TOKEN").replace("HOST", "api.test").split())
    assert "api.test" in json.dumps(cli.json("secret", "show", "SERVICE_TOKEN"))


def test_too_many_secrets_are_refused_at_once(cli):
    text = "".join(f"K{number}_SECRET={password()}\n" for number in range(1025))
    assert "1024 secrets" in cli("secret", "import", "-", stdin=text.encode(), status=1).stderr


def test_run_hides_the_imported_secrets_of_a_project_and_shows_the_rest(user):
    long, short, commit = password(), mixed(8), hexadecimal(40)
    url = f"jdbc:postgresql://{DB}/app?user=application&password="
    text = f"DB={url}{long}\nSMTP_PASS={short}\nPGPASSWORD=postgres\nGIT_SHA={commit}\nPORT=80\n"
    public = f"Connect to {url}PASSWORD as postgres, at {commit}.\n"
    user.write(".env", text)
    user.write("README", public)
    user.write("notes", f"It is {long}, I think.\n")
    user("secret", "import", "-", stdin=text.encode())
    script = 'cat README notes .env; echo "user=$PGUSER db=$DB"'
    shown = user.shell(script, env={"PGUSER": "postgres", "DB": url + long}).stdout
    assert shown.startswith(f"{public}It is {'X' * len(long)}, I think.\n")
    assert "PORT=80\nuser=postgres db=coatcheck" in shown
    assert long not in shown
    assert short not in shown


def test_run_hides_passwords_in_lines_with_odd_quoting(user):
    a, b, c, d = (mixed(8) for _ in range(4))
    public = 'DATA="C:\\data\\"\n'
    text = f'A_PASS=\'{a}\\\'{b}\'\ndeclare -x B_PASS="{c}"\n{public}C_PASS={d}\nCOLOUR="#fff"\n'
    user.write(".env", text)
    shown = user.shell("cat .env").stdout
    assert [part for part in (a, b, c, d) if part in shown] == []
    assert public in shown
