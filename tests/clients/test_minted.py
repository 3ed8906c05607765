"""Clients that hold a placeholder for a token which the proxy mints."""

from support.issuers import GitHub, Google, pem, service_account
from support.wire import response

GOOGLE_AUTH = """python -c '
import google.auth
from google.auth.transport.requests import AuthorizedSession
credentials, project = google.auth.default()
answer = AuthorizedSession(credentials).get("https://api.test/")
answer.raise_for_status()
print(project, answer.text)
'"""


def test_google_auth_logs_in_and_recovers_from_a_revoked_token(trial, make_origin, origin, witness):
    google = Google(make_origin("oauth2.googleapis.com"), witness)
    trial.grant_value(service_account(), "--kind", "google", "--host", "api.test", "--project", "p")

    @origin.answer
    def answer(request):
        known = request["Authorization"].removeprefix("Bearer ") in google.tokens[1:]
        return response(200 if known else 401, body="rows")

    assert trial.run("google-auth", GOOGLE_AUTH) == "p rows\n"
    assert len(google.origin.requests) == 2


def test_gh_acts_as_an_installation(trial, make_origin, witness):
    github = GitHub(make_origin("api.github.com"), witness)
    trial.grant_value(pem(), "--kind", "github-app", "--app-id", "1", "--installation", "7")
    script = "gh api installation/repositories --jq .total_count"
    assert trial.run("gh", script, refusing="api.github.com") == "1\n"
    assert len(github.tokens) == 1
