"""A subscription's login, made inside, is captured, is refreshed, and lasts."""

import urllib.request

from logins import LONG_LIFE, ChatGptLogin, ClaudeLogin, GoogleLogin
from makers import CLAUDE, CODEX, GEMINI, OPENAI, OPENCODE, PROMPT, using
from screen import DOWN, ENTER

from support import made_up_secret


def assert_the_login_lasts(desk, login):
    """It is refreshed in a second folder, and the first then has the new tokens too."""
    assert login.grants[0] == "authorization_code"
    login.grants.clear()
    login.lifetime = LONG_LIFE
    for folder in (desk.new_project("second"), desk.project):
        desk.sites[login.model_host].requests.clear()
        desk.work(folder=folder)
        assert desk.credentials_sent(login.model_host, "authorization") == {
            login.latest["access_token"]
        }
        assert set(login.grants) == {"refresh_token"}


def paste_claudes_code(screen, login):
    screen.expect("Paste code")
    screen.press(f"{login.code}#state", ENTER)
    screen.expect("Login successful")


@using(CLAUDE)
def test_claude_logs_in_with_a_pasted_code(desk):
    login = ClaudeLogin(desk)
    with desk.on_a_terminal("auth", "login") as screen:
        paste_claudes_code(screen, login)
    assert_the_login_lasts(desk, login)


@using(CLAUDE)
def test_claude_offers_the_login_at_its_first_start(desk):
    login = ClaudeLogin(desk)
    login.lifetime = LONG_LIFE
    with desk.on_a_terminal() as screen:
        screen.answer("Choose the text style", ENTER)
        screen.answer("Select login method", ENTER)
        paste_claudes_code(screen, login)
        screen.answer("Login successful", ENTER)
        screen.answer("Press Enter to continue", ENTER)
        screen.answer("trust this folder", DOWN, ENTER)
        screen.expect("for shortcuts|shift.tab")
        screen.say(PROMPT)
        screen.expect(desk.model.last_word)
        screen.say("/exit")
    tokens = desk.credentials_sent(login.model_host, "authorization")
    assert tokens == {login.latest["access_token"]}


@using(CLAUDE)
def test_the_key_that_a_console_login_creates_is_captured(desk):
    login = ClaudeLogin(desk, scope="org:create_api_key user:profile")
    login.lifetime = LONG_LIFE
    with desk.on_a_terminal("auth", "login", "--console") as screen:
        paste_claudes_code(screen, login)
    desk.work(folder=desk.new_project("second"))
    assert desk.credentials_sent(login.model_host, "x-api-key") == {login.key}


@using(CODEX)
def test_codex_logs_in_with_a_device_code(desk):
    login = ChatGptLogin(desk)
    _, stderr = desk.run("login", "--device-auth")
    desk.assert_receipt_is_clean(stderr)
    assert_the_login_lasts(desk, login)


@using(CODEX)
def test_a_run_with_a_key_leaves_codexs_login_alone(desk):
    login = ChatGptLogin(desk)
    desk.run("login", "--device-auth")
    OPENAI.serve(desk.model, desk.site(OPENAI.host))
    key = desk.guard(made_up_secret(OPENAI.key_prefix), OPENAI.host, header=OPENAI.header)
    desk.work(folder=desk.new_project("billed"), env={OPENAI.secret: key})
    assert desk.credentials_sent(OPENAI.host, OPENAI.header) == {key}
    assert_the_login_lasts(desk, login)


@using(CODEX)
def test_codex_logs_in_with_a_browser_through_a_published_port(desk):
    login = ChatGptLogin(desk)
    with desk.on_a_terminal("login", options=("--publish", "1455")) as screen:
        state = screen.expect(r"state=([\w-]+)")[1]
        callback = f"http://127.0.0.1:1455/auth/callback?code={login.code}&state={state}"
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(callback).close()
        screen.expect("Successfully logged in")
    assert_the_login_lasts(desk, login)


@using(GEMINI)
def test_gemini_logs_in_with_a_pasted_code(desk):
    login = GoogleLogin(desk)
    with desk.on_a_terminal("--skip-trust") as screen:
        screen.answer("Sign in with Google", ENTER)
        screen.expect("Enter the authorization code")
        screen.press(login.code, ENTER)
        screen.expect("(?s)Signed in with Google.*Type your message")
        screen.say("/quit")
    assert_the_login_lasts(desk, login)


@using(OPENCODE)
def test_opencode_logs_in_to_chatgpt_with_a_device_code(desk):
    login = ChatGptLogin(desk)
    login.lifetime = 1
    method = "ChatGPT Pro/Plus (headless)"
    _, stderr = desk.run("auth", "login", "--provider", "openai", "--method", method)
    desk.assert_receipt_is_clean(stderr)
    assert_the_login_lasts(desk, login)
