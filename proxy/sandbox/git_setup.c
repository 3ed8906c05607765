#include "proxy/sandbox/git_setup.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/preset/probe.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/programs.h"
#include "proxy/sandbox/user_files.h"
#include "proxy/sandbox/user_settings.h"
#include "tokenizer/base/ascii.h"

/* Who the user is, and what decides how their files look to git. */
static const char *const passed_on[] = {
    "user.name",   "user.email", "init.defaultbranch", "core.autocrlf", "core.eol",
    "pull.rebase", "pull.ff",    "safe.directory",     "filter.*",      NULL,
};

/* Where the configuration is read-only, git must not try to write a new branch's upstream there. */
#define NO_UPSTREAMS "[branch]\n\tautoSetupMerge = false\n[push]\n\tautoSetupRemote = false\n"

/* To git, a masked file has what the index has. */
#define FILTER "filter.coatcheck.clean=git cat-file blob :%f 2>/dev/null || cat"

void git_user_release(struct git_user *user)
{
    text_list_clear(&user->settings);
    text_list_clear(&user->hook_paths);
    free(user->ignore_file);
}

static bool take_setting(struct git_user *user, struct slice name, const char *value)
{
    if (slice_equal(name, SLICE("core.hookspath")))
        return text_list_add(&user->hook_paths, value);
    if (slice_equal(name, SLICE("core.excludesfile")))
        return record_set_text(&user->ignore_file, value, ERROR_IGNORED);
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(GIT_CONFIG_MAX);
    buffer_append(&pair, name);
    /* A filter is a command line, which could hold a key. */
    if (!name_fits_any(buffer_string(&pair), passed_on, 0) ||
        (slice_starts_with(name, SLICE("filter.")) && secret_guess_by_text(slice_of(value))))
        return true;
    buffer_printf(&pair, "=%s", value);
    return text_list_append(&user->settings, buffer_string(&pair)) && !pair.failed;
}

bool git_user_read(struct git_user *user, const struct mounts *mounts, struct error *error)
{
    char git[PATH_MAX];
    if (!programs_find(mounts, "git", git))
        return true;
    const char *const words[] = {git, "config", "--list", "--null", "--show-scope", NULL};
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(GIT_CONFIG_MAX);
    if (probe_run(words, NULL, &answer, error) == PROBE_FAILED)
        return false;
    buffer_append_byte(&answer, '\0'); /* whatever git left out */
    /* Each setting is its scope, a NUL, its name, a newline, its value and a NUL. */
    for (struct slice rest = buffer_view(&answer); rest.length;) {
        struct slice scope = slice_cut(&rest, '\0');
        struct slice value = slice_cut(&rest, '\0');
        struct slice name = slice_cut(&value, '\n');
        bool is_users = slice_equal(scope, SLICE("global")) || slice_equal(scope, SLICE("system"));
        if (is_users && value.length && !take_setting(user, name, value.data))
            return error_no_memory(error);
    }
    return true;
}

/*
 * A blank cannot be escaped in a file of attributes, nor `=` in a setting's name; `?` stands for
 * them.
 */
static void append_glob(struct buffer *out, const char *path)
{
    for (; *path; path++) {
        if (ascii_is_one_of(*path, "\\*?["))
            buffer_append_byte(out, '\\');
        buffer_append_byte(
            out, (char)(ascii_is_one_of(*path, " =") || ascii_is_control(*path) ? '?' : *path));
    }
}

static void append_users_ignores(const struct git_setup *setup, struct buffer *out)
{
    char path[PATH_MAX];
    struct slice named = slice_of(setup->user->ignore_file);
    size_t tilde = slice_starts_with(named, SLICE("~/")) ? 2 : 0;
    if (!(named.length ? path_from(path, user_home(), slice_drop(named, tilde))
                       : user_file_path(path, ".config/git/ignore")) ||
        !user_settings_read(setup->home->mounts, path, out))
        buffer_clear(out);
    buffer_append_byte(out, '\n');
}

static bool publish(const struct git_setup *setup, const char *name, struct buffer *text,
                    const char *setting, struct buffer *config, struct error *error)
{
    char path[PATH_MAX];
    if (redact_registered(setup->snapshot, text) == REDACTION_FAILED)
        return error_set(error, "git's settings are too long");
    if (!overmounts_publish(setup->overmounts, name, buffer_view(text), path, error))
        return false;
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(GIT_CONFIG_MAX);
    buffer_printf(&pair, "%s=%s", setting, path);
    git_config_append(config, buffer_view(&pair));
    return true;
}

/*
 * `git add -A` would otherwise commit the masks, and a checkout outside write them over the file.
 */
static bool keep_masks_out(const struct git_setup *setup, struct buffer *config,
                           struct error *error)
{
    SCOPED(buffer_release) struct buffer ignores = BUFFER_UP_TO(GIT_CONFIG_MAX);
    SCOPED(buffer_release) struct buffer attributes = BUFFER_UP_TO(GIT_CONFIG_MAX);
    append_users_ignores(setup, &ignores);
    for (size_t i = 0; i < setup->masked->count; i++) {
        const struct mounts *mounts = setup->home->mounts;
        const char *path = setup->masked->items[i];
        if (!mounts_is(mounts, path, MOUNT_WRITE))
            continue;
        /*
         * gitignore(5) spells a path from the top of its checkout. With no checkout, it is from
         * where the command would run `git init`.
         */
        char top[PATH_MAX];
        path +=
            strlen(git_find_checkout(mounts, path, top) ? top : mounts_find(mounts, path)->path);
        append_glob(&ignores, path);
        buffer_append_byte(&ignores, '\n');
        append_glob(&attributes, path);
        buffer_append_text(&attributes, " filter=coatcheck\n");
    }
    git_config_append(config, SLICE(FILTER));
    return publish(setup, "gitignore", &ignores, "core.excludesFile", config, error) &&
           publish(setup, "gitattributes", &attributes, "core.attributesFile", config, error);
}

static bool turn_off_upstreams(const struct git_setup *setup, struct environment *environment,
                               struct error *error)
{
    char path[PATH_MAX];
    if (!overmounts_publish(setup->overmounts, "gitconfig-no-upstreams", SLICE(NO_UPSTREAMS), path,
                            error))
        return false;
    SCOPED(buffer_release) struct buffer config = BUFFER_UP_TO(GIT_CONFIG_MAX);
    SCOPED(buffer_release) struct buffer setting = BUFFER_UP_TO(GIT_CONFIG_MAX);
    /* Each also with a slash, which stands for the folders of worktrees that are yet to be made. */
    for (size_t i = 0; i < 2 * setup->guarded->count; i++) {
        buffer_append_text(&setting, "includeIf.gitdir:");
        append_glob(&setting, setup->guarded->items[i / 2]);
        buffer_printf(&setting, "%s.path=%s", i % 2 ? "/" : "", path);
        git_config_append(&config, buffer_view(&setting));
        buffer_clear(&setting);
    }
    return overmounts_publish(setup->overmounts, "gitconfig-read-only", buffer_view(&config), path,
                              error) &&
           environment_add_git_setting(environment, error, "include.path=%s", path);
}

static void append_all(struct buffer *config, const struct text_list *settings)
{
    for (size_t i = 0; i < settings->count; i++)
        git_config_append(config, slice_of(settings->items[i]));
}

bool git_setup_apply(const struct git_setup *setup, struct environment *environment,
                     struct error *error)
{
    /*
     * These come after the repository's own settings, and so overrule them. The user's signing key
     * is out of reach.
     */
    if (!environment_add_git_setting(environment, error, "push.default=current") ||
        !environment_add_git_setting(environment, error, "commit.gpgSign=false") ||
        !environment_add_git_setting(environment, error, "tag.gpgSign=false") ||
        !turn_off_upstreams(setup, environment, error))
        return false;
    /* Root's files have another owner inside, and git would take each for changed. */
    if (geteuid() == 0 &&
        !environment_add_git_setting(environment, error, "core.checkStat=minimal"))
        return false;
    /* They go into a file as well, since an agent's own sandbox may replace the variable. */
    SCOPED(buffer_release) struct buffer ours = BUFFER_UP_TO(GIT_CONFIG_MAX);
    SCOPED(buffer_release) struct buffer include = BUFFER_UP_TO(GIT_CONFIG_MAX);
    SCOPED(buffer_release) struct buffer users = BUFFER_UP_TO(GIT_CONFIG_MAX);
    append_all(&ours, &environment->git_settings);
    /* It is never empty, so that `git config --global` writes there and not into the other. */
    buffer_append_text(&users, "# Your own settings for git, as far as a command gets them.\n");
    append_all(&users, &setup->user->settings);
    if (redact_registered(setup->snapshot, &users) == REDACTION_FAILED)
        return error_set(error, "git's settings are too long");
    return keep_masks_out(setup, &ours, error) &&
           publish(setup, "gitconfig", &ours, "include.path", &include, error) &&
           private_home_give(setup->home, ".config/git/config", buffer_view(&include), true,
                             error) &&
           private_home_give(setup->home, ".gitconfig", buffer_view(&users), true, error);
}
