"""One person's computer: a home, a project, one coding agent, and the servers within reach."""

import contextlib
import json
import re
import subprocess

from models import Model
from screen import Screen
from sites import Site

from support import made_up_secret
from support.cli import assert_no_sanitizer_report
from support.witness import forms_in

# These programs are large, and several start at once.
PATIENCE = 150
MODEL_CALLS = "/messages|/responses|:streamGenerateContent"


class Desk:
    def __init__(self, agent, user, make_origin):
        self.agent = agent
        self.user = user
        self.home = user.user_home
        self.model = Model()
        self.sites = {}
        self._make_origin = make_origin
        self._planted = {}
        self._credentials = []
        self._outputs = []
        self.plant(self.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
        self.project = self.new_project("project")

    def new_project(self, name):
        folder = self.home / name
        self.plant(folder / ".gitignore", ".env\nnode_modules\n")
        self.user.outside("git init -q -b main; git add .; git commit -qm Begin", cwd=folder)
        return folder

    def plant(self, path, text):
        """Writes a file of the user's own, which may hold secrets and must stay as it is."""
        self._planted[self.user.write(path, text)] = text

    def site(self, host):
        if host not in self.sites:
            self.sites[host] = self._make_origin(host, kind=Site)
        return self.sites[host]

    def guard(self, value, *hosts, header=None):
        """The value may turn up only in planted files, and in this header toward these hosts."""
        self._credentials.append((value, hosts, header))
        return value

    def give_key(self, api=None):
        """Starts the API's server, and registers a key for it."""
        api = api or self.agent.api
        api.serve(self.model, self.site(api.host))
        key = self.guard(made_up_secret(api.key_prefix), api.host, header=api.header)
        self.user("secret", "add", api.secret, stdin=key)
        return key

    def words(self, arguments, options):
        return [self.user.binary, "run", *options, self.agent.command, *arguments]

    def run(self, *arguments, options=(), folder=None, env=None, status=0):
        """`coatcheck run AGENT ARGUMENTS`, which must exit with `status`. Returns both outputs."""
        with self.user.spawn(
            *self.words(arguments, options),
            cwd=folder or self.project,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                streams = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        self._outputs += streams
        stdout, stderr = (stream.decode(errors="replace") for stream in streams)
        print(stdout, stderr, sep="\n")
        assert_no_sanitizer_report(stderr)
        assert process.returncode == status
        return stdout, stderr

    def work(self, *arguments, commands=None, **settings):
        """Has the agent run the commands and finish, with no refusal. Returns their outputs."""
        self.model.plan(**commands or {})
        stdout, stderr = self.run(*arguments or self.agent.unattended, **settings)
        assert self.model.last_word in stdout
        self.assert_receipt_is_clean(stderr)
        return self.model.outputs

    @contextlib.contextmanager
    def on_a_terminal(self, *arguments, options=(), folder=None, env=None):
        """The test must end the agent, which must then succeed with no refusal."""
        words = self.words(arguments, options)
        screen = Screen(self.user, words, PATIENCE, env or {}, cwd=folder or self.project)
        self._outputs.append(screen.written)
        with contextlib.closing(screen):
            yield screen
            assert screen.wait() == 0, screen.text
            self.assert_receipt_is_clean(screen.text)

    def assert_receipt_is_clean(self, text):
        _, heading, receipt = text.partition("coatcheck: receipt for ")
        assert heading, f"no receipt in:\n{text}"
        # Gemini CLI logs in with a client secret that is part of its package.
        receipt = re.sub("credential sent +Google client secret to oauth2.google.*", "", receipt)
        # assert_all_is_well() looks at which requests these were.
        receipt = re.sub(r"failed +\S+ client_(gone|tls) \(\d+\)", "", receipt)
        assert not re.search("refused|failed|leak|credential", receipt), receipt

    def credentials_sent(self, host, header):
        """What this header held in the calls of the model, without `Bearer`."""
        return {
            (request[header] or "").removeprefix("Bearer ")
            for request in self.sites[host].requests
            if re.search(MODEL_CALLS, request.target)
        }

    def log(self):
        fields = ("verdict", "reason", "status", "method", "host", "path")
        return "\n".join(
            " ".join(str(record.get(field, "-")) for field in fields)
            for record in self.user.records()
        )

    def _places(self):
        """Yields (name, host, header, bytes) for all that the agent had, and all that it sent."""
        for output in self._outputs:
            yield "the output", None, None, output
        for path in self.user.top.rglob("*"):
            if path not in self._planted and path.is_file() and not path.is_symlink():
                yield str(path), None, None, path.read_bytes()
        for host, site in self.sites.items():
            for data in site.messages:
                yield f"a message to {host}", host, "body", data
            for request in site.requests:
                name = f"{request.start} at {host}"
                yield name, host, "target", request.start.encode()
                yield name, host, "body", request.body
                for header, value in request.headers:
                    yield name, host, header.lower(), value.encode()

    def assert_all_is_well(self):
        leaks = {
            (name, header)
            for name, host, header, data in self._places()
            for value, hosts, its_header in self._credentials
            if not (host in hosts and its_header in (None, header)) and forms_in(data, value)
        }
        assert not leaks
        assert {path: path.read_text() for path in self._planted} == self._planted
        # An agent may cancel a request of its own in the background, but not a call of its model.
        # It may also end in the middle of a handshake with a host that it has no need of.
        unfinished = [
            record
            for record in self.user.records()
            if record["verdict"] in ("failed", "incomplete")
            and (record["reason"] != "client_tls" or record["host"] in self.sites)
            and (record["reason"] != "client_gone" or re.search(MODEL_CALLS, record["path"]))
        ]
        assert not unfinished, json.dumps(unfinished, indent=1)
