"""`secret import`: .env files as people write them."""

import pytest

from support import made_up_secret
from support.client import Client
from support.wire import response


@pytest.fixture
def key(witness):
    return witness.guard(made_up_secret())


def run_import(cli, text, encoding="utf-8", **options):
    return cli("secret", "import", "-", stdin=text.encode(encoding), **options)


def placeholder(cli, name="OPENAI_API_KEY"):
    return cli.json("secret", "show", name)["placeholder"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_file_is_printed_again_with_placeholders(cli, key, encoding, end):
    rest = '\n\n# Café\nMOTD="two\nlines \\" # here"\nPORT=80 # web\nEMPTY= # none\nHF_TOKEN=\n'
    text = f"export OPENAI_API_KEY = '{key}' # mine{rest}"
    result = run_import(cli, text.replace("\n", end), encoding)
    assert result.stdout == f"export OPENAI_API_KEY = {placeholder(cli)} # mine{rest}"
    assert "api.openai.com" in result.stderr
    assert "line 6: kept PORT" in result.stderr
    assert len(cli.json("secret", "list")) == 1


@pytest.mark.parametrize("form", ["{}", '"{}"', "'{}'", " {}\t", "{} # note", '"{}"# note'])
def test_the_origin_gets_the_value_alone(cli, key, make_origin, serve, form):
    origin = make_origin("api.openai.com")
    origin.answer(lambda request: response(200, body=str(request["Authorization"] == key)))
    run_import(cli, "OPENAI_API_KEY=" + form.format(key))
    client = Client(serve(), cli.add_agent("builder", "--secret", "OPENAI_API_KEY"))
    header = f"Authorization: {placeholder(cli)}"
    assert client.curl("-H", header, "https://api.openai.com/").stdout == b"True"


@pytest.mark.parametrize(
    "line",
    [
        "DB_PASSWORD=hunter2",
        "PGPASSWORD=1234",
        "apiKey2=short",
        "NPM_TOKEN=abcd",
        "DATABASE_URL=postgres://app:hunter2@db.test/app",
        "DATABASE_URL=postgres://app:hünter2@db.test/app",
        "DATABASE_URL=postgres://app:it's@db.test/app",
        "SMTP=smtp://ops@a.test:hunter2@mail.test",
        "NODES=ops@a.test,redis://:hunter2@b.test",
        "DB_PASSWORD_PROD=20481234",
        "MYSQL=app:hunter2@tcp(db.test)/app",
        "CONNECTION='Server=db.test;Pwd=hunter2'",
        'SETTINGS=\'{"password": "hunter2"}\'',
        "HOOK=https://hooks.test/T0/aB3dE5gH7jK9mN1pQ3",
        "HEROKU=01234567-89ab-cdef-0123-456789abcdef",
        'PEM="-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----"',
        "COPY=KEY!",
        "KEY!=",
        "# OPENAI_API_KEY=an-old-one",
        "# it was KEY!",
    ],
)
def test_what_looks_secret_is_left_out(cli, key, line):
    result = run_import(cli, f"OPENAI_API_KEY={key}\n{line.replace('KEY!', key)}\n")
    assert result.stdout.split() == [f"OPENAI_API_KEY={placeholder(cli)}"]
    assert "line 2: left out" in result.stderr


def test_quotes_and_backslashes_end_no_line_early_or_late(cli, key):
    lines = r"""
GREETING='it\'s fine'
SHELLS='it'\''s fine' # note
QUOTED='it'"'"'s fine'
SAID="a\"b"
TICKS=`it's "fine"`
declare -x LANG="C"
app.log-level=debug
OUT='C:\out\'
DATA="C:\data\"
OPENAI_API_KEY={}
COLOUR="#fff"
"""
    assert run_import(cli, lines.format(key)).stdout == lines.format(placeholder(cli))


def test_a_password_is_left_out_wherever_it_recurs(cli):
    assert run_import(cli, "ARGS=-phunter2\nDB_PASS=hunter2\nA=b\n").stdout == "A=b\n"


def test_ordinary_settings_stay(cli):
    text = (
        "MAX_TOKENS=4096\nMODEL=claude-3-5-sonnet-20241022\nUSE_AUTH=true\nKEY_FILE=/etc/app.pem\n"
        "PASSWORD_MIN_LENGTH=12\nREPO=ssh://git@a.test:22/b\n"
        "BASE_URL=https://api.test:8443/v1\nMAIL=ops@a.test\nAPI_KEY=${OPENAI_API_KEY}\n"
    )
    assert run_import(cli, text).stdout == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("KEY!", "NAME=VALUE"),
        ("GH_TOKEN", "a name with no value"),
        ("A='Let's go'", "needs a backslash"),
        ('A="KEY!\\"', "a backslash escapes"),
        ("GH_TOKEN='KEY!\\'s'", "escaped quote"),
        ("GH_TOKEN=<your-token>", "ambiguous"),
        ("GH_TOKEN=KEY!&", "ambiguous"),
        ("GH_TOKEN: KEY!", "a colon"),
        ('GH_TOKEN="KEY!', "never closed"),
        ('GH_TOKEN="KEY!\nB="c"', "follows the closing quote"),
        ("GH_TOKEN=KEY!\\", "backslash"),
        ("GH_TOKEN=${OTHER}", "expand"),
        ('GH_TOKEN="$(touch made)"', "expand"),
        ("GH_TOKEN=KEY!#note", "may or may not end"),
        ("GH_TOKEN=KEY! B=c", "may or may not end"),
        ("GH_TOKEN=\u201cKEY!\u201d", "curly quotes"),
        ("GH_TOKEN=abc", "4 bytes"),
        ("GH_TOKEN='KEY!\nmore'", "control character"),
        ("OPENAI_API_KEY=other-KEY!", "another value on line 1"),
    ],
)
def test_an_ambiguous_line_stops_everything(cli, key, line, cause):
    text = f'OPENAI_API_KEY={key}\nA="b\nc"\n{line.replace("KEY!", key)}\n'
    result = run_import(cli, text, status=1)
    assert "line 4: " in result.stderr
    assert cause in result.stderr
    assert (result.stdout, cli.json("secret", "list")) == ("", [])


def test_a_second_import_changes_nothing_and_never_overwrites(cli, key):
    (cli.folder / ".env").write_text(f"OPENAI_API_KEY={key}\n")
    printed = cli("secret", "import", ".env").stdout
    assert cli("secret", "import", ".env").stdout == printed
    assert run_import(cli, printed).stdout == printed
    assert len(cli.records(kind="change", action="import")) == 1
    changed = f"GH_TOKEN={made_up_secret()}\nOPENAI_API_KEY={made_up_secret()}"
    assert "secret rotate OPENAI_API_KEY" in run_import(cli, changed, status=1).stderr
    assert len(cli.json("secret", "list")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("A=\0", "not text"), ("#" * 300_000, "too long"), ("\n" * 5000, "4096 lines")],
    ids=["empty", "binary", "long", "lines"],
)
def test_what_is_no_env_file_is_refused(cli, text, cause):
    assert cause in run_import(cli, text, status=1).stderr
