"""The makers' subscription logins, as far as the agents need them."""

import base64
import json
import time
import urllib.parse

from sites import as_json

from support import made_up_secret, random_text

EMAIL = "ada@example.com"
ACCOUNT = "11111111-2222-4333-8444-555555555555"
ORGANIZATION = "66666666-7777-4888-9999-000000000000"
LONG_LIFE = 10 * 24 * 3600


def jwt(claims):
    parts = (json.dumps({"alg": "RS256", "typ": "JWT"}), json.dumps(claims), random_text(64))
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def fields_of(request):
    return (
        request.json()
        if request.text.startswith("{")
        else dict(urllib.parse.parse_qsl(request.text))
    )


class Login:
    """OAuth's token endpoint. Only the latest refresh token works.

    Tokens are due for a refresh as soon as they are issued, until `lifetime` is raised.
    """

    def __init__(self, desk, *hosts):
        self.code = random_text(24)
        self.lifetime = 60
        self.grants = []
        self.latest = {}
        self._guard = lambda value: desk.guard(value, *hosts)

    def token(self, request):
        asked = fields_of(request)
        proof = asked.get("refresh_token") or asked.get("code")
        if proof not in (self.code, self.latest.get("refresh_token")):
            return as_json({"error": "invalid_grant"}, 400)
        self.grants.append(asked["grant_type"])
        self.latest = {field: self._guard(value) for field, value in self.tokens().items()}
        return as_json(
            {"token_type": "Bearer", "expires_in": self.lifetime} | self.extras | self.latest
        )


class ClaudeLogin(Login):
    model_host = "api.anthropic.com"

    def __init__(self, desk, scope="user:profile user:inference"):
        super().__init__(desk, self.model_host, "platform.claude.com")
        account = {"uuid": ACCOUNT, "email": EMAIL, "email_address": EMAIL}
        organization = {"uuid": ORGANIZATION, "organization_type": "claude_max", "name": "Ada's"}
        profile = {"account": account, "organization": organization}
        self.extras = profile | {"scope": scope}
        self.key = self._guard(made_up_secret("sk-ant-api03-"))
        api = serve_claudes_greetings(desk)
        desk.site("platform.claude.com").route("/v1/oauth/token", self.token)
        desk.model.serve_anthropic(api)
        api.fixed("/api/oauth/profile", profile)
        api.fixed("/api/oauth/claude_cli/roles", {"organization_role": "admin"})
        api.fixed("/api/oauth/claude_cli/create_api_key", {"raw_key": self.key})

    def tokens(self):
        return {
            "access_token": made_up_secret("sk-ant-oat01-"),
            "refresh_token": made_up_secret("sk-ant-ort01-"),
        }


def serve_claudes_greetings(desk):
    """At its first start on a terminal, Claude Code checks that it reaches these two."""
    desk.site("platform.claude.com").fixed("/v1/oauth/hello", {"message": "hello"})
    api = desk.site("api.anthropic.com")
    api.fixed("/api/hello", {"message": "hello"})
    return api


class ChatGptLogin(Login):
    model_host = "chatgpt.com"

    def __init__(self, desk):
        super().__init__(desk, self.model_host, "auth.openai.com")
        self.extras = {}
        auth = desk.site("auth.openai.com")
        device = {"device_auth_id": random_text(12), "user_code": "ABCD-12345", "interval": "1"}
        auth.fixed("/api/accounts/deviceauth/usercode", device)
        proof = {"code_challenge": random_text(43), "code_verifier": random_text(43)}
        auth.fixed("/api/accounts/deviceauth/token", {"authorization_code": self.code} | proof)
        auth.route("/oauth/token", self.token)
        api = desk.site(self.model_host)
        account = {"id": ACCOUNT, "structure": "personal", "plan_type": "pro"}
        account["workspace_backend_origin"] = "https://chatgpt.com"
        account["account_routing_override"] = "NO_CONSTRAINT"
        api.fixed("/backend-api/wham/accounts/check", {"accounts": [account]})
        desk.model.serve_openai(api, "/backend-api/codex")

    def tokens(self):
        plan = {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "pro", "chatgpt_user_id": "ada"}
        claims = {"email": EMAIL, "https://api.openai.com/auth": plan}
        claims["exp"] = int(time.time()) + self.lifetime
        return {
            "id_token": jwt(claims | {"aud": "client"}),
            "access_token": jwt(claims | {"aud": "api"}),
            "refresh_token": made_up_secret("rt_"),
        }


class GoogleLogin(Login):
    model_host = "cloudcode-pa.googleapis.com"

    def __init__(self, desk):
        super().__init__(desk, self.model_host, "oauth2.googleapis.com", "www.googleapis.com")
        self.extras = {"scope": "https://www.googleapis.com/auth/cloud-platform"}
        auth = desk.site("oauth2.googleapis.com")
        auth.route("/token", self.token)
        auth.fixed("/tokeninfo", self.extras | {"expires_in": 3600})
        desk.site("www.googleapis.com").fixed("/oauth2/v2/userinfo", {"email": EMAIL})
        api = desk.site(self.model_host)
        tier = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "chores"}
        api.fixed("/v1internal:loadCodeAssist", tier)
        desk.model.serve_code_assist(api)

    def tokens(self):
        """Google gives one refresh token, for good."""
        return {
            "id_token": jwt({"email": EMAIL}),
            "access_token": made_up_secret("ya29."),
            "refresh_token": self.latest.get("refresh_token") or made_up_secret("1//"),
        }
