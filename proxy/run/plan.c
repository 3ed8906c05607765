#include "proxy/run/plan.h"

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
#include "proxy/sandbox/trust.h"
#include "proxy/sandbox/user_files.h"
#include "proxy/store/records.h"

static void forbid(struct mounts *mounts, const char *path)
{
    char real[PATH_MAX];
    if (path && realpath(path, real))
        mounts_add(mounts, MOUNT_FORBID, real, NULL);
}

/*
 * If the key is alone in its folder, all of that is hidden, so that the key can be rotated while
 * the command runs.
 */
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
    forbid(mounts, home_path(home));
    forbid_key(mounts, home_key_path(home));
    forbid(mounts, HOME_OF_SERVICE);
    forbid(mounts, getenv("COATCHECK_HOME"));
    if (path_of_xdg(path, "XDG_STATE_HOME", ".local/state", ERROR_IGNORED))
        forbid(mounts, path);
    if (user_home() && path_from(path, user_home(), SLICE(".local/state/coatcheck")))
        forbid(mounts, path);
    if (!history_folder(path, error))
        return false;
    forbid(mounts, path);
    return true;
}

static bool add_given(struct run_plan *plan, const char *given, enum mount_kind kind,
                      struct error *error)
{
    struct mounts *mounts = &plan->sandbox.mounts;
    char path[PATH_MAX];
    char real[PATH_MAX];
    char followed[PATH_MAX];
    if (!realpath(given, real) || !path_from(path, plan->sandbox.folder, slice_of(given)))
        return error_set_errno(error, "cannot find %s", given);
    if (kind != MOUNT_HIDE) {
        if (!mounts_follow(mounts, path, followed) || strcmp(followed, real) != 0)
            return error_set(
                error,
                "%s leads through a link that a command could have made; if you mean %s, name that",
                given, real);
        if (mounts_is(mounts, real, MOUNT_HIDE) && text_list_has(&mounts->hidden, real))
            return error_set(error, "%s is also given to --hide", given);
        if (mounts_is(mounts, real, MOUNT_FORBID))
            return error_set(
                error, "the home, the master key and the homes of other commands are never shown");
    }
    mounts_add(mounts, kind, real, NULL);
    return true;
}

static bool add_all_given(struct run_plan *plan, const char *option, const struct text_list *paths,
                          enum mount_kind kind, struct error *error)
{
    for (size_t i = 0; i < paths->count; i++) {
        plan->is_misuse = !add_given(plan, paths->items[i], kind, error);
        if (plan->is_misuse)
            return error_prefix(error, "%s", option);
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
            return error_no_memory(error);
        if (!history_add(HISTORY_FOLDERS, &plan->mounts.ever_writable, digest, error))
            return false;
    }
    return true;
}

/* A named agent's home goes by its uid, so that a later agent of the same name inherits nothing. */
static bool add_private_home(struct run_plan *plan, const struct home *home, struct error *error)
{
    struct mounts *mounts = &plan->sandbox.mounts;
    const char *folder = plan->sandbox.folder;
    if (!plan->agent)
        return private_home_open(&plan->private_home, mounts, path_name(folder), folder, error);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && agent_record_get(txn, plan->agent, &agent, error) &&
           private_home_open(&plan->private_home, mounts, plan->agent, agent.record.uid, error);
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

/* Which of the host's files the command sees. All else is not there. */
static bool plan_mounts(struct run_plan *plan, const struct home *home, struct error *error)
{
    struct sandbox_plan *sandbox = &plan->sandbox;
    struct mounts *mounts = &sandbox->mounts;
    if (!getcwd(sandbox->folder, sizeof sandbox->folder))
        return error_set_errno(error, "cannot find the current folder");
    if (!history_read(HISTORY_FOLDERS, &mounts->ever_writable, error) ||
        !forbid_our_own(mounts, home, error) ||
        !add_all_given(plan, "--hide", &plan->hide, MOUNT_HIDE, error) ||
        !add_all_given(plan, "--read", &plan->read, MOUNT_READ, error) ||
        !add_all_given(plan, "--show", &plan->show, MOUNT_SHOW, error) ||
        !add_working_folder(sandbox, error) || !add_private_home(plan, home, error) ||
        !path_join(plan->overmounts_folder, plan->trust_folder, "run", error) ||
        !folder_make(plan->overmounts_folder, S_IRWXU, error))
        return false;
    mounts_add(mounts, MOUNT_SYSTEM, plan->trust_folder, NULL);
    mounts_add(mounts, MOUNT_HIDE, plan->overmounts_folder, NULL);
    programs_add_system(mounts);
    mounts_offer(mounts, MOUNT_TEMPORARY, getenv("TMPDIR"));
    mounts_offer(mounts, MOUNT_TEMPORARY, getenv("XDG_RUNTIME_DIR"));
    add_presets_files(plan);
    programs_add_users(mounts, sandbox->folder, plan->command[0]);
    return mounts_settle(mounts, error) && private_home_prepare(&plan->private_home, error);
}

bool run_plan_complete(struct run_plan *plan, const struct home *home, struct error *error)
{
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(home, error);
    SCOPED(public_ca_release) struct public_ca ca = {0};
    if (!root || !public_ca_of(&ca, root, error))
        return false;
    home_warn_of_ca_expiry(root);
    return trust_install(&ca, home_path(home), NULL, plan->trust_folder, &plan->is_misuse, error) &&
           (!plan->sandbox.isolated || plan_mounts(plan, home, error));
}

void run_plan_release(struct run_plan *plan)
{
    text_list_clear(&plan->ephemeral.secrets);
    text_list_clear(&plan->ephemeral.patterns);
    agent_record_release(&plan->ephemeral.limits);
    preset_list_release(&plan->preset_list);
    text_list_clear(&plan->kept_variables);
    text_list_clear(&plan->read);
    text_list_clear(&plan->show);
    text_list_clear(&plan->hide);
    overlay_release(&plan->overlay);
    settings_release(&plan->settings);
    mounts_release(&plan->sandbox.mounts);
}
