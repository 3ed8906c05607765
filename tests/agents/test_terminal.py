"""Each agent's first start on a terminal, with an API key, up to an answered prompt."""

from logins import serve_claudes_greetings
from makers import CLAUDE, CODEX, GEMINI, OPENAI, OPENCODE, PROMPT, using
from screen import DOWN, ENTER, UP

from support import made_up_secret


def converse(desk, screen, key, farewell):
    screen.say(PROMPT)
    screen.expect(desk.model.last_word)
    assert desk.credentials_sent(desk.agent.api.host, desk.agent.api.header) == {key}
    screen.say(farewell)


@using(CLAUDE)
def test_claude_gets_through_its_first_questions(desk):
    key = desk.give_key()
    serve_claudes_greetings(desk)
    with desk.on_a_terminal() as screen:
        screen.answer("Choose the text style", ENTER)
        screen.answer("use this API key", UP, ENTER)
        screen.answer("Press Enter to continue", ENTER)
        screen.answer("trust this folder", DOWN, ENTER)
        screen.expect("for shortcuts|shift.tab")
        converse(desk, screen, key, "/exit")

    desk.model.plan()
    with desk.on_a_terminal(folder=desk.new_project("second")) as screen:
        screen.answer("trust this folder", DOWN, ENTER)
        screen.expect("for shortcuts|shift.tab")
        converse(desk, screen, key, "/exit")


@using(CODEX)
def test_codex_starts_logged_in(desk):
    key = desk.give_key()
    with desk.on_a_terminal() as screen:
        screen.answer("[Tt]rust", ENTER)
        screen.expect("for shortcuts")
        converse(desk, screen, key, "/quit")


@using(CODEX)
def test_codex_stays_logged_in_with_a_key_from_the_environment(desk):
    OPENAI.serve(desk.model, desk.site(OPENAI.host))
    key = desk.guard(made_up_secret(OPENAI.key_prefix), OPENAI.host, header=OPENAI.header)
    desk.work(env={OPENAI.secret: key})
    desk.model.plan()
    with desk.on_a_terminal(env={OPENAI.secret: key}) as screen:
        screen.answer("[Tt]rust", ENTER)
        screen.expect("for shortcuts")
        converse(desk, screen, key, "/quit")


@using(GEMINI)
def test_gemini_finds_its_key(desk):
    key = desk.give_key()
    with desk.on_a_terminal() as screen:
        screen.expect("Do you trust")
        screen.press(ENTER)
        screen.answer("Existing API key detected", ENTER)
        screen.answer("Enter Gemini API Key", ENTER)
        screen.expect("(?s)restarting.*Type your message")
        converse(desk, screen, key, "/quit")


@using(OPENCODE)
def test_opencode_finds_its_key(desk):
    key = desk.give_key()
    with desk.on_a_terminal() as screen:
        screen.expect("Ask anything")
        converse(desk, screen, key, "/exit")
