"""https://git.test, as the remote of a desk's project."""

import subprocess

from support.cli import basic
from support.git_server import serve_git

GIT_USER = "x-access-token"


class Forge:
    """Without a token, it lets anyone push."""

    def __init__(self, desk, folder, token=None):
        self._site = desk.site("git.test")
        self._token = token
        self._repository = serve_git(self, folder, token, GIT_USER)
        desk.user.outside("git remote add origin https://git.test/project.git")

    def answer(self, backend):
        """For serve_git, which always wants a login."""

        def admit(request):
            if self._token is None:
                request.headers.append(("Authorization", basic(GIT_USER, None)))
            return backend(request)

        self._site.route("/project.git/.*", admit)

    def last_commit(self, branch):
        words = ["git", "-C", self._repository, "log", "-1", "--format=%an: %s", branch, "--"]
        return subprocess.run(words, capture_output=True, text=True, check=False).stdout.strip()
