"""The last release that wrote a store of format 3, and a home that uses all that it stores."""

import copy
import hmac
import json
import os
import shutil
import ssl
import subprocess

from support import aws, made_up_secret, wait_for
from support.approvals import waiting
from support.cli import Cli
from support.client import Client
from support.issuers import GitHub, Google, Issuer, form, pem, service_account
from support.proxy import Proxy
from support.wire import request

JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
LEAK = (403, "secret_leak")
PRESET = {
    "summary": "Our forge",
    "secret": {
        "variables": ["FORGE_TOKEN"],
        "hosts": ["forge.test"],
        "git_user": "forge-user",
        "env": {"FORGE_URL": "{origin}"},
        "env_elsewhere": {"FORGE_ELSEWHERE": "{host}"},
        "files": {"FORGE_FILE": "token={placeholder}"},
    },
    "rules": [{"allow": "docs.forge.test", "methods": ["GET"]}],
}
SECRETS = {
    "PLAIN": "--host api.test",
    "NARROW": "--host api.test/narrow/** --companion cdn.test --method POST --env NARROW_VARIABLE"
    " --in header:X-Narrow --in query:narrow --in form:narrow --in json:/narrow --in ws:/narrow"
    " --ttl 30d --placeholder chosen-placeholder-text --private --on-leak mask --allow-foreign"
    " --keep-cookies --require-json /model=small-*",
    "IN_PATH": "--host api.test --in path:/bot{}/**",
    "GUARDED": "--guard-only",
    "PAUSED": "--host api.test",
    "EXPIRED": "--host api.test --ttl 1s",
    "COUNTED": "--host api.test --uses 2",
    "SLOW": "--host api.test --rate 1/1h",
    "FORGE_TOKEN": "",
    "SIGNING": "--kind hmac --host hooks.test --in header:X-Signature --hash sha512"
    " --signature v1={hex}",
}
AWS = "--preset aws --region eu-west-1 --service sts --bucket build-logs --mask-toward bedrock"
OAUTH = "--kind oauth2 --host api.test --token-url"
RULES = [
    "allow other.test",
    "allow auth.test",
    "allow api.test",
    "allow narrow.test/v1/** --agent builder --method POST --private --on-leak mask"
    " --require-json /model=small-*",
    "allow pinned.test:443 --tunnel",
    "allow --preset forge",
    "deny other.test/admin/** --agent builder --method GET,DELETE",
    "ask other.test/approved/**",
    "ask other.test/held/** --method GET",
    "capture auth.test/token --field /access_token --field /refresh_token --host api.test"
    " --in header:Authorization --agent builder --ttl 10d",
]
AGENTS = {
    "keyless": "--keyless --from 127.0.0.77 --secret PLAIN",
    "limited": "--from 127.0.0.0/24 --strict --watch --rate 1/1h --ttl 30d",
    "expired": "--ttl 1s",
    "paused": "",
}
HOSTS = ("api", "other", "auth", "hooks", "forge", "pinned", "login", "machine", "broken", "github")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def connect_outcome(client, authority="other.test:443"):
    wire = client.dial()
    wire.send(request("CONNECT", authority, authority, client.credentials))
    return wire.read_head().outcome


def outcome(client, url="https://other.test/", headers=None):
    """Of the CONNECT, if that is refused already."""
    early = connect_outcome(client, url.split("/")[2] + ":443")
    return client.get(url, headers).outcome if early[0] == 200 else early


class Release(Cli):
    """The released program, on the home of `cli`."""

    def __init__(self, cli):
        vars(self).update(vars(cli))

    def start(self, *arguments, env=None, wrapper=(), **popen):
        words = [*wrapper, os.environ["COATCHECK_RELEASE"], *map(str, arguments)]
        return subprocess.Popen(words, env=self._environment(env), cwd=self.folder, **popen)

    def serve(self, test, *options):
        """As the fixture `serve`, for the test with this `request`."""
        routes, authority = map(test.getfixturevalue, ("routes", "authority"))
        routing = [word for route in routes for word in ("--connect-to", route)]
        proxy = Proxy(self, ["--upstream-ca", authority.file, *routing, *options])
        test.addfinalizer(proxy.finish)
        proxy.wait_until_listening()
        return proxy


def views(cli):
    """All that the commands say of a home's policy."""
    said = {noun: cli.json(noun, "list") for noun in ("secret", "agent", "rule", "capture")}
    for noun in ("secret", "agent"):
        for listed in said[noun]:
            said[f"{noun} {listed['name']}"] = cli.json(noun, "show", listed["name"])
    return said | {
        "policy": json.loads(cli("policy", "export").stdout),
        "ca": cli.json("ca", "show"),
        "certificates": cli("ca", "export").stdout,
    }


def differences(old, new, where=""):
    """What `old` says and `new` does not. `new` may say more."""
    if isinstance(old, dict) and isinstance(new, dict):
        pairs = [(key, value, new.get(key, "(absent)")) for key, value in old.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(index, *pair) for index, pair in enumerate(zip(old, new, strict=True))]
    else:
        return [] if old == new else [f"{where}: {old!r} became {new!r}"]
    return [found for key, a, b in pairs for found in differences(a, b, f"{where}/{key}")]


class FullHome:
    """The release fills the home, and the methods assert_* try it with today's program."""

    def __init__(self, old, test):
        self.old, self.witness = old, old.witness
        make_origin = test.getfixturevalue("make_origin")
        self.origins = {name: make_origin(f"{name}.test") for name in HOSTS}
        self.api = self.origins["api"]
        self.sts = make_origin("sts.eu-west-1.amazonaws.com")
        self.issuers = {
            "LOGIN": Issuer(self.origins["login"], self.witness),
            "MACHINE": Issuer(self.origins["machine"], self.witness),
            "APP": GitHub(self.origins["github"], self.witness),
            "GCP": Google(make_origin("oauth2.googleapis.com"), self.witness),
        }
        self.origins["broken"].reply(400, body='{"error": "invalid_client"}')
        self.retired = []  # Values that are no longer sent, and still guarded.

        self._add_secrets()
        self._add_agents_and_rules()
        self._replace_the_ca()
        self._fill_the_log(test)
        self._use(test)
        old("key", "rotate")
        old("log", "compress")
        old("backup", "saved")
        shutil.copy(old.home / "master.key", old.folder / "saved.key")
        (old.folder / "checkpoint").write_text(old("log", "checkpoint").stdout)
        wait_for(
            lambda: old("check", "expired", "GET", "https://api.test/", status=None).returncode
        )
        self.views = views(old)
        self.environment = old.json("env", "builder", "--dir", old.folder / "files")
        self.log = old("log", "--json").stdout

    def _value(self):
        return self.witness.guard(made_up_secret())

    def _add_secrets(self):
        old = self.old
        old("ca", "export")
        (old.home / "presets").mkdir()
        (old.home / "presets/forge.json").write_text(json.dumps(PRESET))
        self.secrets = {name: old.add_secret(name, *SECRETS[name].split()) for name in SECRETS}
        self.retired += [self.secrets["PLAIN"].value, self.secrets["GUARDED"].value]
        self.secrets["PLAIN"] = old.rotate_secret("PLAIN")
        old("secret", "pause", "PAUSED")
        self.aws_key = aws.add_key(old, *AWS.split())

        def client(**more):
            return json.dumps({"client_id": "app", "client_secret": self._value(), **more})

        self.issuers["LOGIN"].refresh_token = self._value()
        self.retired += [self.issuers["LOGIN"].refresh_token, self.aws_key.secret]
        self.login = client(refresh_token=self.issuers["LOGIN"].refresh_token)
        minted = {
            "LOGIN": (self.login, f"{OAUTH} https://login.test/token"),
            "MACHINE": (
                client(),
                f"{OAUTH} https://machine.test/token --scope contacts.read --client-auth body"
                " --param audience=machines",
            ),
            "BROKEN": (client(), f"{OAUTH} https://broken.test/token"),
            "APP": (
                pem(),
                "--kind github-app --app-id 12 --installation 7 --repository website"
                " --permission contents=read --api-url https://github.test/api/v3 --host api.test",
            ),
            "GCP": (
                service_account(),
                "--kind google --host api.test --scope https://scope.test/read"
                " --subject person@example.test --project our-project",
            ),
        }
        for name, (value, options) in minted.items():
            self.secrets[name] = old.add_secret(name, *options.split(), value=value)

    def _add_agents_and_rules(self):
        old = self.old
        granted = [name for name in (*self.secrets, "AWS") if name != "GUARDED"]
        self.revoked = old.add_agent("builder", *(f"--secret={name}" for name in granted))
        old("agent", "rotate", "builder")
        self.agents = {name: old.add_agent(name, *AGENTS[name].split()) for name in AGENTS}
        self.agents["builder"] = old.agent("builder")
        old("agent", "pause", "paused")
        for rule in RULES:
            old(*rule.split())

    def _replace_the_ca(self):
        making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 900"
        making += " -addext keyUsage=critical,keyCertSign"
        for options in (
            "-subj /CN=root -keyout root.key -out root.pem",
            "-subj /CN=ours -keyout ca.key -out ca.pem -CA root.pem -CAkey root.key",
        ):
            words = f"{making} {options}".split()
            subprocess.run(words, cwd=self.old.folder, check=True, capture_output=True)
        self.old("ca", "import", "--cert", "ca.pem", "--key", "ca.key", "--chain", "root.pem")
        self.old("ca", "rotate", "--overlap", "30d")

    def _fill_the_log(self, test):
        client = Client(self.old.serve(test, "--log-file-size", "8K"), self.agents["builder"])

        def write_files():
            count = len(list(self.old.home.glob("audit/*"))) + 2
            url = "https://other.test/" + "page/" * 300
            wait_for(lambda: client.get(url) and len(list(self.old.home.glob("audit/*"))) >= count)

        write_files()
        client.get("https://other.test/kept")
        kept = self.old.record(path="/kept")
        write_files()
        client.proxy.stop()
        assert self.old.json("log", "prune", "--before", kept["time"])["files"]

    def _use(self, test):
        old = self.old
        client = Client(old.serve(test), self.agents["builder"])
        for name in ("COUNTED", "SLOW", *self.issuers):
            self.sent_for(client, self.secrets[name].placeholder)
        self.retired += [self.issuers["LOGIN"].tokens[0], self.issuers["LOGIN"].refresh_token]
        old("secret", "edit", "LOGIN", "--scope", "second")
        self.sent_for(client, self.secrets["LOGIN"].placeholder)
        assert len(self.issuers["LOGIN"].tokens) == 2
        assert client.get("https://api.test/", self.secrets["BROKEN"].bearer).status == 502
        assert outcome(Client(client.proxy, self.agents["limited"])) == (200, None)

        self.captured = {"access_token": self._value(), "refresh_token": self._value()}
        self.origins["auth"].reply(200, JSON, body=json.dumps(self.captured))
        self.placeholders = client.post("https://auth.test/token", body="").json()

        wire = client.send("GET", "https://other.test/approved/1")
        old("approval", "allow", waiting(old)[0]["id"], "--for", "1h")
        assert wire.read_response().status == 200
        # A server that is killed leaves a waiting request behind in the store.
        client.send("GET", "https://other.test/held/1")
        waiting(old)
        self.trusted = client.tls
        client.proxy.kill()

    def sent_for(self, client, placeholder):
        assert client.get("https://api.test/", bearer(placeholder)).outcome == (200, None)
        return self.api.last["Authorization"].removeprefix("Bearer ")

    def client(self, proxy, agent="builder", **options):
        """It trusts only what the release exported."""
        client = Client(proxy, self.agents.get(agent), **options)
        client.tls = self.trusted
        return client

    def assert_says_the_same(self, cli, keeps_counts):
        """The release's backups have no counts of uses or rates, so a new home starts afresh."""
        expected = copy.deepcopy(self.views)
        for listed in expected["secret"]:
            for secret in (listed, expected[f"secret {listed['name']}"]):
                # Two things are told otherwise on purpose: the expiry that an AWS key has in its
                # value is shown, and a captured token no longer lets other credentials pass.
                if secret["name"] == "AWS":
                    secret["expires"] = "2100-01-01T00:00:00Z"
                if secret["captured_for"]:
                    secret["allow_foreign"] = False
                if not keeps_counts:
                    secret["uses_left"] = secret["uses"]
        changed = differences(expected, views(cli))
        assert not changed, "\n".join(changed)
        environment = cli.json("env", "builder", "--dir", cli.folder / "files")
        assert differences(self.environment, environment) == []
        assert cli.json("preset", "show", "forge")["summary"] == PRESET["summary"]
        assert cli.json("approval", "list") == []

    def assert_swaps_the_same(self, client):
        secrets, api = self.secrets, self.api
        assert self.sent_for(client, secrets["PLAIN"].placeholder) == secrets["PLAIN"].value
        client.get(f"https://api.test/bot{secrets['IN_PATH'].placeholder}/me")
        assert api.last.target == f"/bot{secrets['IN_PATH'].value}/me"
        client.get("https://forge.test/", secrets["FORGE_TOKEN"].bearer)
        assert secrets["FORGE_TOKEN"].value in self.origins["forge"].last["Authorization"]

        narrow = secrets["NARROW"]
        for model, status in (("large-1", 403), ("small-1", 200)):
            body = json.dumps({"model": model, "narrow": narrow.placeholder})
            assert client.post("https://api.test/narrow/x", JSON, body=body).status == status
        assert api.last.json()["narrow"] == narrow.value

        assert client.post("https://hooks.test/", body="event").status == 200
        signature = hmac.new(secrets["SIGNING"].value.encode(), b"event", "sha512").hexdigest()
        assert self.origins["hooks"].last["X-Signature"] == f"v1={signature}"

        signed = aws.AWSRequest(
            "GET", "https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity"
        )
        ids = (self.environment[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
        aws.auth.SigV4Auth(aws.Credentials(*ids), "sts", "eu-west-1").add_auth(signed)
        assert client.get(signed.url, dict(signed.headers)).outcome == (200, None)
        assert aws.check_signature(self.sts.last, self.aws_key) == ("eu-west-1", "sts")

    def assert_guards_the_same(self, client):
        tokens = [issuer.tokens[-1] for issuer in self.issuers.values()]
        current = [self.secrets["PLAIN"].value, self.issuers["LOGIN"].refresh_token, pem()]
        for number, value in enumerate([*self.retired, *current, *tokens, *self.captured.values()]):
            assert client.post("https://other.test/", body=value).outcome == LEAK, number

    def assert_tokens_go_on(self, cli, client):
        for name, issuer in self.issuers.items():
            calls, token = len(issuer.origin.requests), issuer.tokens[-1]
            assert self.sent_for(client, self.secrets[name].placeholder) == token, name
            assert len(issuer.origin.requests) == calls, name

        # The value has the first refresh token, which is spent. Giving it again changes nothing.
        login = self.issuers["LOGIN"]
        latest = login.refresh_token
        cli.rotate_secret("LOGIN", json.dumps(json.loads(self.login) | {"client_id": "renamed"}))
        assert self.sent_for(client, self.secrets["LOGIN"].placeholder) == login.tokens[2]
        assert form(login.origin.last)["refresh_token"] == latest
        for name in ("MACHINE", "APP", "GCP"):
            cli("secret", "edit", name, "--add-host", "later.test")
            earlier = list(self.issuers[name].tokens)
            assert self.sent_for(client, self.secrets[name].placeholder) not in earlier, name

        auth, access = self.origins["auth"], self.placeholders["access_token"]
        assert self.sent_for(client, access) == self.captured["access_token"]
        fresh = {"access_token": self._value(), "refresh_token": self._value()}
        auth.reply(200, JSON, body=json.dumps(fresh))
        body = f"refresh_token={self.placeholders['refresh_token']}"
        assert client.post("https://auth.test/token", FORM, body=body).json() == self.placeholders
        assert form(auth.last) == {"refresh_token": self.captured["refresh_token"]}
        assert self.sent_for(client, access) == fresh["access_token"]

    def assert_decides_the_same(self, cli, client, keeps_counts):
        def using(name):
            return client.get("https://api.test/", self.secrets[name].bearer).outcome[1]

        def as_agent(name, **options):
            return outcome(self.client(client.proxy, name, **options))[1]

        assert [using("PAUSED"), using("EXPIRED")] == ["secret_paused", "secret_expired"]
        left = 1 if keeps_counts else 2
        assert [using("COUNTED") for _ in range(left + 1)] == [None] * left + ["secret_exhausted"]
        first = "rate_limited" if keeps_counts else None
        assert [using("SLOW"), using("SLOW")] == [first, "rate_limited"]
        assert [as_agent("limited"), as_agent("limited")] == [first, "rate_limited"]
        assert [as_agent("paused"), as_agent("expired")] == ["agent_paused", "agent_expired"]
        assert as_agent("limited", source="127.0.1.1") == "source_not_allowed"
        assert as_agent("keyless", source="127.0.0.77") is None
        assert connect_outcome(Client(client.proxy, self.revoked))[0] == 407

        assert client.get("https://other.test/admin/users").status == 403
        # The release's timed approvals name no host, so on purpose they now cover none.
        for path in ("held", "approved"):
            wire = client.send("GET", f"https://other.test/{path}/2")
            cli("approval", "allow", waiting(cli)[0]["id"], "--for", "1h")
            assert wire.read_response().status == 200
            assert client.get(f"https://other.test/{path}/3").status == 200

    def assert_tunnels(self, client, authority):
        client.tls = ssl.create_default_context(cafile=authority.file)
        assert client.get("https://pinned.test/").status == 200
