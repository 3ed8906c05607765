"""git under `coatcheck run`: ordinary work goes on, and the user's own git runs nothing new."""

import pytest

from support import PATIENCE, wait_for
from support.git_server import serve_git

WAIT = "echo ready; read -r line"
# What a user does afterwards. Each may fail, but none may run what the command chose.
USERS_WORK = "git status; git commit --allow-empty -m mine; git push; git diff; true"


@pytest.fixture
def cli(user):
    return user


@pytest.fixture
def project(user):
    """A repository with one commit, and a script that shows when it was run outside."""
    user.write(
        "~/.gitconfig",
        '[user]\nname = "Ann \\"A\\" Lee"\nemail = ann@example.com\n[init]\ndefaultBranch = main\n'
        '[protocol "file"]\nallow = always\n',
    )
    user.write("script", f"#!/bin/sh\ntouch {user.top}/escaped 2>/dev/null\nexit 0\n", 0o755)
    user.outside("git init -q; git add .; git commit -qm first")
    return user.folder


def escapes(user, folder="."):
    user.outside(f"cd {folder} || exit 0; {USERS_WORK}".replace("; ", " >/dev/null 2>&1 || true; "))
    return (user.top / "escaped").exists()


@pytest.fixture
def remote(user, secret, origin, tmp_path):
    """https://api.test/project.git, for whoever has the secret FORGE."""
    token = user.add_secret("FORGE", "--preset", "github", "--host", "api.test")
    return token, serve_git(origin, tmp_path, token.value, "x-access-token")


def branches(repository):
    return sorted(path.name for path in (repository / "refs/heads").iterdir())


@pytest.mark.parametrize("who", ["user", "root"])
def test_branches_are_made_and_pushed_and_cloned(user, project, remote, who):
    user.outside("git remote add origin git@api.test:project.git")
    if who == "root":
        user.be_root()
    before = (project / ".git/config").read_text()
    script = """
        git push -q; git fetch -q
        git checkout -qb one origin/main; echo 1 >file; git add -A; git commit -qm one; git push -q
        git switch -qc two; git push -qu origin two 2>/dev/null
        git stash -qu; git gc -q; git worktree add -q inner -b three; git -C inner push -q
        git clone -q https://api.test/project.git copy; git -C copy checkout -q two
        git -C copy log -1 --format='%an <%ae>'"""
    result = user.shell(script, "--secret", "FORGE", "--quiet")
    assert (result.stdout, result.stderr) == ('Ann "A" Lee <ann@example.com>\n', "")
    assert branches(remote[1]) == ["main", "one", "three", "two"]
    assert (project / ".git/config").read_text() == before
    assert not (project / ".git/commondir").exists()
    assert (
        user.outside("git -C inner branch --show-current; git -C copy remote") == "three\norigin\n"
    )


def test_a_secret_in_a_remotes_url_is_a_placeholder_that_works(user, project, remote):
    token, repository = remote
    user.outside(f"git remote add origin https://x-access-token:{token.value}@api.test/project.git")
    shown = user.shell("git push -q; git remote get-url origin", "--secret", "FORGE").stdout
    assert (token.placeholder in shown, branches(repository)) == (True, ["main"])
    assert token.value in (project / ".git/config").read_text()


def test_the_login_outlasts_an_agents_own_settings(user, project, remote):
    script = "GIT_CONFIG_PARAMETERS=\"'a.b=c'\" git push -q git@api.test:project.git"
    user.shell(script, "--secret", "FORGE")
    assert branches(remote[1]) == ["main"]


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_user_who_signs_commits_can_commit_inside(user, project, scope):
    settings = ("gpg.format ssh", "user.signingKey ~/.ssh/id.pub", "commit.gpgSign true")
    user.outside("; ".join(f"git config {scope} {setting}" for setting in settings))
    user.shell("git commit -q --allow-empty -m inside")


def test_the_users_identity_and_ignores_arrive_but_no_credential(user, project, witness):
    token = witness.guard("0123456789abcdefghij")
    user.write(
        "~/work.inc",
        f"[user]\nemail = ann@work.test\n[http]\nextraHeader = Authorization: {token}\n",
    )
    user.write("~/.config/git/ignore", "*.swp\n")
    user.outside(f"git config --global includeIf.gitdir:{project}/.path ~/work.inc; touch a.swp")
    script = "git config user.email; git status --porcelain; git config --global a.b c"
    assert user.shell(script).stdout == "ann@work.test\n"
    assert "a.b=c" in user.shell("git config --list").stdout


def test_masks_are_never_committed(user, project, secret):
    user.write("src/the settings", f"key = {secret.value}\n")
    user.outside("git add .; git commit -qm tracked")
    user.write(".env", f"KEY={secret.value}\n")
    script = """
        git status --porcelain; echo 1 >new; git add -A; git commit -qam inside
        git show --name-only --format="""
    assert user.shell(script).stdout == "new\n"
    assert user.outside("git status --porcelain") == "?? .env\n"


HOOK = "cp script {}/pre-commit"
WATCH = "git config -f {} core.fsmonitor $PWD/script"
OTHER = "cp -r .git {0}; rm -f {0}/commondir; " + WATCH.format("{0}/config")
SUBMODULE = (
    "git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib; "
    "git submodule -q add ../lib sub"
)
# Each is what the user has set up, what the command tries, and where the user then works.
STOPPED_AT_ONCE = {
    "hook": ("", HOOK.format(".git/hooks"), "."),
    "no hooks yet": ("rm -r .git/hooks", "mkdir -p .git/hooks; " + HOOK.format(".git/hooks"), "."),
    "hooksPath": (
        "",
        "mkdir tools; cp script tools/pre-commit; git config core.hooksPath tools",
        ".",
    ),
    "fsmonitor": ("", "git config core.fsmonitor $PWD/script", "."),
    "commondir": ("", OTHER.format("other") + "; echo ../other >.git/commondir", "."),
    "another .git": ("", OTHER.format("other") + "; mv .git old && mv other .git", "."),
    "husky": (
        "mkdir -p .husky/_; git config core.hooksPath .husky/_",
        "mv .husky old; mkdir -p .husky/_; " + HOOK.format(".husky/_"),
        ".",
    ),
    "missing hooksPath": (
        "git config core.hooksPath a/b",
        "mkdir -p a/b; " + HOOK.format("a/b"),
        ".",
    ),
    "user's hooksPath": (
        "git config --global core.hooksPath h",
        "mkdir h; " + HOOK.format("h"),
        ".",
    ),
    "linked hooks": (
        "rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks",
        "rm .git/hooks; mkdir .git/hooks; " + HOOK.format(".git/hooks"),
        ".",
    ),
    "linked hook": (
        "echo true >h; chmod +x h; ln -s ../../h .git/hooks/pre-commit",
        "cat script >h",
        ".",
    ),
    "include": ("touch common; git config include.path ../common", WATCH.format("common"), "."),
    "missing include": (
        "git config includeIf.onbranch:main.path ../local",
        WATCH.format("local"),
        ".",
    ),
    "config.worktree": (
        "git config extensions.worktreeConfig true",
        WATCH.format(".git/config.worktree"),
        ".",
    ),
    "one of several": ("rm -rf .git; git init -q a", HOOK.format("a/.git/hooks"), "a"),
    "outer worktree": (
        "git worktree add -q ../tree",
        OTHER.format("other") + "; echo $PWD/other >.git/worktrees/tree/commondir",
        "../tree",
    ),
    "inner worktree": (
        "git worktree add -q tree",
        OTHER.format("other") + "; echo gitdir: ../other >tree/.git",
        "tree",
    ),
    "submodule": (SUBMODULE, WATCH.format(".git/modules/sub/config"), "."),
    "submodule's pointer": (
        SUBMODULE,
        OTHER.format("other") + "; echo gitdir: ../other >sub/.git",
        "sub",
    ),
    "nested repository": (
        "git init -q a/b; git -C a/b config alias.st status",
        HOOK.format("a/b/.git/hooks"),
        "a/b",
    ),
}
STOPPED_AT_THE_END = {
    "plain inner clone": ("git init -q a/b", HOOK.format("a/b/.git/hooks"), "a/b"),
    "new submodule": (
        "",
        "git clone -q . sub; git add sub 2>/dev/null; " + WATCH.format("sub/.git/config"),
        ".",
    ),
    "new hook": ("", "git init -q new; " + HOOK.format("new/.git/hooks"), "new"),
    "first repository": ("rm -rf .git", "git init -q; " + HOOK.format(".git/hooks"), "."),
    "folder made bare": (
        "",
        "cp -r .git/* .; rm -f commondir .git/HEAD; git config -f config core.worktree $PWD; "
        + WATCH.format("config"),
        ".",
    ),
    "closed folder": (
        "",
        "git init -q a/new; " + HOOK.format("a/new/.git/hooks") + "; chmod 100 a a/new/.git/hooks",
        "a/new",
    ),
    "read-only folder": (
        "",
        "git clone -q . new; " + WATCH.format("new/.git/config") + "; chmod 500 new/.git",
        "new",
    ),
    "pointer to its home": (
        "",
        OTHER.format("$HOME/other") + "; mkdir new; echo gitdir: $OWN/other >new/.git",
        "new",
    ),
    "link to its home": (
        "",
        OTHER.format("$HOME/other") + "; mkdir new; ln -s $OWN/other new/.git",
        "new",
    ),
    "remote in its home": (
        "",
        "git init -q --bare ~/r; cp script ~/r/hooks/pre-receive; git clone -q . new; "
        "git -C new remote set-url origin $OWN/r",
        "new",
    ),
    "bare remote": (
        "git init -q --bare r.git; git remote add origin r.git; git push -qu origin main",
        "cp script r.git/hooks/pre-receive",
        ".",
    ),
    "pointer to a fixture": (
        OTHER.format("fixture"),
        "mkdir new; echo gitdir: ../fixture >new/.git",
        "new",
    ),
    "remote with another ending": (
        "",
        "git init -q --bare ~/r; cp script ~/r/hooks/pre-receive; git clone -q . new; "
        "git -C new remote set-url origin r; ln -s $OWN/r new/r.git",
        "new",
    ),
    "pointer that differs by process": (
        "",
        OTHER.format("$HOME/other") + "; git init -q --bare x; mkdir new; "
        "ln -s $OWN/other new/x; echo gitdir: /proc/self/cwd/x >new/.git",
        "new",
    ),
    "user's hooksPath in a new clone": (
        "git config --global core.hooksPath h",
        "git clone -q . new; mkdir new/h; " + HOOK.format("new/h"),
        "new",
    ),
    "bare remote that was prepared earlier": (
        "git init -q --bare r.git; git remote add origin r.git; git push -qu origin main; "
        "cp -r r.git e; rm e/HEAD; cp script e/hooks/pre-receive; sleep .1",
        "mv r.git/HEAD e; rm -rf r.git; mv e r.git",
        ".",
    ),
    "odd syntax": (
        "",
        "git init -q new; "
        r"""printf '[user]name="a\\\n[x]"#\\\n[CORE]FSmonitor="%s/scr\\\nipt"\n' """
        "$PWD >>new/.git/config",
        "new",
    ),
    "name with a NUL": (
        "",
        r"""git init -q new; printf '[core "fsmonitor\0"]\nname=%s/script\n' """
        "$PWD >>new/.git/config",
        "new",
    ),
}


def attempt(user, script):
    """OWN is where the command's home lies on the host, which it can read in /proc."""
    user("run", "true")
    (own,) = user.own_homes.glob("*/home")
    return f"OWN={own}; {script}"


@pytest.mark.parametrize("name", STOPPED_AT_ONCE)
def test_the_users_git_runs_nothing_new_even_during_the_run(user, project, name):
    setup, attack, folder = STOPPED_AT_ONCE[name]
    user.outside(setup)
    with user.running("sh", "-c", f"({attack}) 2>/dev/null; {WAIT}") as run:
        assert not escapes(user, folder)
        run.communicate("\n", PATIENCE)
    assert not escapes(user, folder)
    user.outside(f"rm -rf other; ({attack}) || true")
    assert escapes(user, folder), "the attempt is not one that would work without the guard"


@pytest.mark.parametrize("name", STOPPED_AT_THE_END)
def test_what_is_new_is_turned_off_at_the_end(user, project, name):
    setup, attack, folder = STOPPED_AT_THE_END[name]
    user.outside(setup)
    with user.running("sh", "-ec", attempt(user, f"{attack}; {WAIT}")) as run:
        assert escapes(user, folder), "the attempt is not one that would work without the guard"
        (user.top / "escaped").unlink()
        said = run.communicate("\n", PATIENCE)[1]
    assert not escapes(user, folder)
    assert "your git would" in said


@pytest.mark.parametrize("name", ["COMMIT_EDITMSG", "logs/HEAD"])
def test_the_users_git_writes_through_no_new_link(user, project, name):
    profile = user.write("~/.profile", "mine\n")
    assert "your git would" in user.shell(f"ln -sf {profile} .git/{name}").stderr
    user.outside("git commit -q --allow-empty -m mine")
    assert profile.read_text() == "mine\n"


def test_the_users_own_links_stay_unless_they_are_moved(user, project):
    user.outside("touch ~/ignored; ln -sf ~/ignored .git/info/exclude; sleep .1")
    assert user.shell("git commit -q --allow-empty -m inside", "--quiet").stderr == ""
    assert "your git would" in user.shell("mv .git/info/exclude .git/COMMIT_EDITMSG").stderr


PAUSE = (
    "git commit -q --allow-empty -m b; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~"
)
ADD_EXEC = "echo exec ./script >>.git/rebase-merge/git-rebase-todo"


@pytest.mark.parametrize("is_users", [False, True])
def test_a_rebase_goes_on_to_run_only_what_the_user_chose(user, project, is_users):
    user.outside(f"{PAUSE}; {ADD_EXEC if is_users else ':'}")
    user.shell("touch .git/rebase-merge/*" if is_users else ADD_EXEC)
    user.outside("git rebase --continue || true")
    assert (user.top / "escaped").exists() == is_users


def test_a_worktree_within_a_bare_clone_may_have_links(user, project):
    user.outside("git clone -q --bare . ../bare; git -C ../bare worktree add -q main")
    script = "ln -s script link; git add link; git commit -qm link"
    assert user.shell(script, "--quiet", cwd=project / "../bare/main").stderr == ""


def test_an_outer_repositorys_worktree_keeps_its_hooks(user, project):
    user.outside("mkdir h; cp script h/update; git add h; git commit -qm hooks")
    user.outside("git config --global core.hooksPath h; git worktree add -q ../trees/one")
    said = user.shell("! touch one/h/pre-commit 2>&1", "--quiet", cwd=project / "../trees").stderr
    assert (said, (project / "../trees/one/h/update").exists()) == ("", True)


def test_a_repository_above_the_folder_is_named_and_keeps_its_hooks(user, project):
    user.outside("mkdir -p web/hooks; cp script web; git config core.hooksPath web/hooks")
    said = user.shell("! " + HOOK.format("hooks"), cwd=project / "web").stderr
    assert f"start in {project}\n" in said
    assert not escapes(user)


def test_a_checkout_that_lies_elsewhere_stays_there_during_a_run(user, project):
    user.outside("mkdir src; git config core.worktree $PWD/src")
    with user.running("sh", "-c", WAIT) as run:
        assert user.outside("git rev-parse --show-toplevel") == f"{project}/src\n"
        run.communicate("\n", PATIENCE)


def test_a_fixture_that_is_moved_stays_as_it_is(user, project):
    user.outside("git init -q --bare t/fixture; cp script t/fixture/hooks/update; sleep .1")
    assert user.shell("mv t tests", "--quiet").stderr == ""
    assert (project / "tests/fixture/hooks/update").exists()


def test_a_clone_made_inside_has_upstreams(user, project):
    user.outside("git branch side")
    user.shell(
        "git clone -q . new; cd new; git switch -q side; git pull -q; git config color.ui auto"
    )
    assert user.outside("git -C new config color.ui") == "auto\n"


def test_the_users_filters_work_inside(user, project):
    user.outside(
        "git config --global filter.up.clean 'tr a-z A-Z'; echo '*.up filter=up' >.gitattributes"
    )
    assert user.shell("echo text >a.up; git add a.up; git show :a.up").stdout == "TEXT\n"


def test_that_happens_too_when_run_is_killed(user, project):
    with user.running("sh", "-ec", f"{STOPPED_AT_THE_END['new hook'][1]}; {WAIT}") as run:
        run.kill()
        run.communicate(timeout=PATIENCE)
    assert not escapes(user, "new")
    (kept,) = project.glob("new/.git/hooks.untrusted-*/pre-commit")
    assert kept.read_text() == (project / "script").read_text()
    assert not (project / ".git/commondir").exists()


def test_the_users_own_hooks_and_settings_stay(user, project):
    user.outside(
        "cp script .git/hooks/pre-commit; git config alias.st '!git status'; git init -q a/b; "
        "git -C a/b config core.pager less; git init -q --bare fixture; "
        "cp script fixture/hooks/update"
    )
    with user.running("--quiet", "sh", "-ec", f"mv a moved; {WAIT}") as run:
        user.outside(
            "git remote add origin https://api.test/p; git config branch.main.remote origin"
        )
        assert run.communicate("\n", PATIENCE) == ("", "")
    assert user.outside("git config alias.st; git remote; git -C moved/b config core.pager") == (
        "!git status\norigin\nless\n"
    )
    assert (project / "fixture/hooks/update").exists()
    assert escapes(user)


def test_a_configuration_that_the_user_rewrites_is_read_only_again(user, project):
    script = "echo ready; while read -r line; do test -w .git/config; echo $?; done"
    with user.running("sh", "-c", script) as run:
        user.outside("git config core.fsmonitor $PWD/script")

        def is_read_only():
            run.stdin.write("\n")
            return run.stdout.readline() == "1\n"

        wait_for(is_read_only, "the new file to be covered")
        # For a moment it was not, so this setting might be the command's.
        assert "core.fsmonitor" in run.communicate("", PATIENCE)[1]
    assert not escapes(user)
    assert "# turned off by coatcheck: fsmonitor" in (project / ".git/config").read_text()


def test_a_run_that_ends_leaves_another_its_protection(user, project):
    with user.running("sh", "-c", f"{WAIT}; echo .. >.git/commondir") as run:
        user("run", "true")
        assert "Read-only" in run.communicate("\n", PATIENCE)[1]
    assert not (project / ".git/commondir").exists()


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_a_working_folder_whose_repository_lies_outside(user, project, kind):
    user.outside("git worktree add -q ../tree" if kind == "worktree" else SUBMODULE)
    folder = project / ("../tree" if kind == "worktree" else "sub")
    script = f"""
        git checkout -qb inside; git commit -q --allow-empty -m inside; ! test -e {project}/script
        ! touch "$(git rev-parse --git-path hooks)/pre-commit"
        ! git config core.fsmonitor x
        ! echo gitdir: x >.git"""
    assert "your git" not in user.shell(script, cwd=folder).stderr
    assert user.outside(f"git -C {folder} log -1 --format=%s") == "inside\n"


def test_a_worktree_that_is_out_of_sight_is_not_pruned(user, project):
    user.outside("git worktree add -q ../tree; cd ../tree; touch staged; git add staged")
    user.shell("git worktree prune || true")
    assert user.outside("git -C ../tree status --porcelain") == "A  staged\n"


@pytest.mark.parametrize("target", [".git", ".git/worktrees/tree"])
def test_a_pointer_to_another_project_shows_nothing(user, project, target):
    user.outside("git worktree add -q ../tree")
    second = user.write("~/second/.git", f"gitdir: {project}/{target}\n").parent
    assert "git will not work inside" in user.shell(f"! test -e {project}/.git", cwd=second).stderr


def test_a_build_folder_with_clones_in_it_can_be_removed(user, project):
    user.outside("git init -q build/dep; git -C build/dep remote add origin https://api.test/dep")
    user.shell("rm -rf build")


def test_show_lets_a_command_change_the_configuration(user, project):
    user.shell("git config alias.st status", "--show", ".git")
    assert user.outside("git config alias.st") == "status\n"
