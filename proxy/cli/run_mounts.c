#include "proxy/cli/run_mounts.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/programs.h"
#include "proxy/sandbox/user_files.h"

static void forbid(struct mounts *mounts, const char *path)
{
    char real[PATH_MAX];
    if (path && realpath(path, real))
        mounts_add(mounts, MOUNT_FORBID, real, NULL);
}

/* A key that is alone in its folder can then be rotated while the command runs. */
static void forbid_key(struct mounts *mounts, const char *path)
{
    char folder[PATH_MAX];
    if (!realpath(path, folder))
        return;
    path_parent(folder, folder);
    SCOPED(folder_close) DIR *listing = opendir(folder);
    bool is_alone = listing && folder_next(listing) && !folder_next(listing);
    forbid(mounts, is_alone ? folder : path);
}

/* These matter only where the working folder or an option would show them. */
static bool forbid_our_own(struct mounts *mounts, const struct home *home, struct error *error)
{
    char path[PATH_MAX];
    struct error none;
    forbid(mounts, home_path(home));
    forbid_key(mounts, home_key_path(home));
    forbid(mounts, HOME_OF_SERVICE);
    forbid(mounts, getenv("COATCHECK_HOME"));
    if (path_of_xdg(path, "XDG_STATE_HOME", ".local/state", &none))
        forbid(mounts, path);
    if (user_home() && path_from(path, user_home(), SLICE(".local/state/coatcheck")))
        forbid(mounts, path);
    if (!history_folder(path, error))
        return false;
    forbid(mounts, path);
    return true;
}

static bool add_given(struct call *call, const struct cli_option *option, enum mount_kind kind,
                      struct sandbox_plan *plan)
{
    const char *given = NULL;
    for (size_t i = 0; (given = call_value_at(call, option, i)); i++) {
        char path[PATH_MAX];
        char real[PATH_MAX];
        if (!realpath(given, real) || !path_from(path, plan->folder, slice_of(given))) {
            error_set_errno(&call->error, "cannot find %s", given);
            return call_blame(call, option);
        }
        char followed[PATH_MAX];
        if (kind != MOUNT_HIDE &&
            !(mounts_follow(&plan->mounts, path, followed) && strcmp(followed, real) == 0))
            return call_misuse(call,
                               "--%s: %s leads through a link that a command could have made; if "
                               "you mean %s, name that",
                               option->name, given, real);
        if (kind != MOUNT_HIDE && mounts_is(&plan->mounts, real, MOUNT_HIDE) &&
            text_list_has(&plan->mounts.hidden, real))
            return call_misuse(call, "--%s: %s is also given to --hide", option->name, given);
        if (kind != MOUNT_HIDE && mounts_is(&plan->mounts, real, MOUNT_FORBID))
            return call_misuse(
                call,
                "--%s: the home, the master key and the homes of other commands are never shown",
                option->name);
        mounts_add(&plan->mounts, kind, real, NULL);
    }
    return true;
}

static bool add_working_folder(struct sandbox_plan *plan, struct error *error)
{
    const struct passwd *account = getpwuid(geteuid());
    if (path_holds(plan->folder, account ? account->pw_dir : NULL) ||
        path_holds(plan->folder, user_home()))
        return error_set(error,
                         "the command would get all of your home, with its logins and keys, since "
                         "it works in %s; change to a project's folder, and add other paths with "
                         "--read or --show",
                         plan->folder);
    struct stat status;
    if (geteuid() == 0 && stat(plan->folder, &status) == 0 && status.st_uid &&
        !(status.st_mode & S_IWOTH))
        text_notice("warning: %s belongs to user %u, and root's command has no power over "
                    "another's files; to let it write there, run coatcheck as that user",
                    plan->folder, (unsigned)status.st_uid);
    /* Where the shell came here through a link, $PWD must lead here inside too. */
    char real[PATH_MAX];
    const char *spelled = getenv("PWD");
    if (spelled && realpath(spelled, real) && strcmp(real, plan->folder) == 0)
        (void)!mounts_follow(&plan->mounts, spelled, real);
    mounts_add(&plan->mounts, MOUNT_WRITE, plan->folder, NULL);
    if (!mounts_shows(&plan->mounts, plan->folder))
        return error_set(error, "the current folder, %s, would be hidden", plan->folder);
    git_add_outer_folder(&plan->mounts, plan->folder);
    for (size_t i = 0; i < plan->mounts.count; i++) {
        const struct mount *mount = &plan->mounts.items[i];
        char digest[PATH_DIGEST_SIZE];
        if (mount->kind != MOUNT_WRITE)
            continue;
        if (!path_digest(mount->path, digest))
            return error_set(error, "out of memory");
        if (!history_add(HISTORY_FOLDERS, &plan->mounts.ever_writable, digest, error))
            return false;
    }
    return true;
}

/* By its uid, so that a later agent of the same name inherits nothing. */
static bool add_private_home(struct call *call, const struct home *home, struct run_plan *plan)
{
    struct mounts *mounts = &plan->sandbox.mounts;
    const char *folder = plan->sandbox.folder;
    if (!plan->agent)
        return private_home_open(&plan->private_home, mounts, path_name(folder), folder,
                                 &call->error);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && agent_record_get(txn, plan->agent, &agent, &call->error) &&
           private_home_open(&plan->private_home, mounts, plan->agent, agent.record.uid,
                             &call->error);
}

static void add_temporary(struct mounts *mounts, const char *variable)
{
    char real[PATH_MAX];
    const char *path = getenv(variable);
    if (path && mounts_follow(mounts, path, real) && !mounts_shows(mounts, real) &&
        !mounts_hides(mounts, real))
        mounts_add(mounts, MOUNT_TEMPORARY, real, NULL);
}

static void add_presets_files(struct run_plan *plan)
{
    struct mounts *mounts = &plan->sandbox.mounts;
    for (size_t i = 0; plan->preset && i < plan->preset->run.read.count; i++) {
        const char *name = plan->preset->run.read.items[i];
        char path[PATH_MAX];
        char real[PATH_MAX];
        if (user_file_path(path, name) && mounts_resolve(mounts, path, real) &&
            !mounts_hides(mounts, real) && !user_path_is_general(real) &&
            path_from(path, plan->private_home.place, slice_of(name)) &&
            !mounts_shows(mounts, path))
            mounts_add(mounts, MOUNT_READ, path, strcmp(path, real) == 0 ? NULL : real);
    }
}

static bool add_trust(struct run_plan *plan, struct error *error)
{
    if (!path_join(plan->overmounts_folder, plan->trust_folder, "run", error) ||
        !folder_make(plan->overmounts_folder, S_IRWXU, error))
        return false;
    mounts_add(&plan->sandbox.mounts, MOUNT_SYSTEM, plan->trust_folder, NULL);
    mounts_add(&plan->sandbox.mounts, MOUNT_HIDE, plan->overmounts_folder, NULL);
    return true;
}

bool run_mounts_plan(struct call *call, const struct home *home, struct run_plan *plan)
{
    struct error *error = &call->error;
    struct sandbox_plan *sandbox = &plan->sandbox;
    struct mounts *mounts = &sandbox->mounts;
    if (!getcwd(sandbox->folder, sizeof sandbox->folder))
        return error_set_errno(error, "cannot find the current folder");
    if (!history_read(HISTORY_FOLDERS, &mounts->ever_writable, error) ||
        !forbid_our_own(mounts, home, error) ||
        !add_given(call, &hide_option, MOUNT_HIDE, sandbox) ||
        !add_given(call, &read_option, MOUNT_READ, sandbox) ||
        !add_given(call, &show_option, MOUNT_SHOW, sandbox) ||
        !add_working_folder(sandbox, error) || !add_private_home(call, home, plan) ||
        !add_trust(plan, error))
        return false;
    programs_add_system(mounts);
    add_temporary(mounts, "TMPDIR");
    add_temporary(mounts, "XDG_RUNTIME_DIR");
    add_presets_files(plan);
    programs_add_users(mounts, sandbox->folder, call->operands[0]);
    return mounts_settle(mounts, error) && private_home_prepare(&plan->private_home, error);
}
