#include "proxy/run/files.h"

#include <fcntl.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/environment/environment.h"
#include "proxy/sandbox/overmounts.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/sandbox/user_settings.h"

/* The few files of the system that must read otherwise inside a sandbox. */

#define RESOLVER_FILE "/etc/resolv.conf"
#define ROOT_ENTRY "root:x:" SANDBOX_ROOT_ID ":"

/*
 * Puts text before and after what the host's file has. Where the file is a link, as into /run, the
 * link itself is covered.
 */
static bool cover_with_more(const struct run_files *files, const char *path, const char *before,
                            const char *after, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    buffer_append_text(&text, before);
    if (fd >= 0 && !file_read(fd, path, &text, error))
        return false;
    buffer_append_text(&text, after);
    if (text.failed)
        return error_set(error, "%s is too long", path);
    SCOPED(file_close) int present = path_open(files->search.root, path, O_PATH);
    return present < 0 || overmounts_replace(files->overmounts, path, buffer_view(&text), error);
}

/* The resolver's settings, the computer's own name, and for root its account. */
static bool system_files_cover(const struct run_files *files, struct error *error)
{
    SCOPED(buffer_release) struct buffer hosts = BUFFER_UP_TO(PATH_MAX);
    SCOPED(buffer_release) struct buffer account = BUFFER_UP_TO(2 * PATH_MAX);
    char computer[HOST_NAME_MAX + 1] = "";
    (void)gethostname(computer, HOST_NAME_MAX);
    buffer_printf(&hosts, "127.0.0.1 localhost %s\n", computer);
    buffer_printf(&account, ROOT_ENTRY SANDBOX_ROOT_ID "::%s:/bin/bash\n",
                  files->search.home->place);
    SCOPED(file_close) int resolver = path_open(files->search.root, RESOLVER_FILE, O_PATH);
    return (resolver < 0 || overmounts_replace(files->overmounts, RESOLVER_FILE,
                                               SLICE("nameserver 127.0.0.1\nsearch .\n"), error)) &&
           cover_with_more(files, "/etc/hosts", buffer_string(&hosts), "", error) &&
           (geteuid() != 0 ||
            (cover_with_more(files, "/etc/passwd", "", buffer_string(&account), error) &&
             cover_with_more(files, "/etc/group", "", ROOT_ENTRY "\n", error)));
}

/* A login shell, as Codex starts for each command, would lose the PATH to /etc/profile. */
static bool system_files_keep_path(struct overmounts *overmounts, const struct private_home *home,
                                   const struct environment *environment, struct error *error)
{
    const struct variable *search_path = environment_find(environment, "PATH");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    if (search_path) {
        buffer_append_text(&text, "PATH=");
        text_append_shell_word(&text, slice_of(search_path->value));
        buffer_append_byte(&text, '\n');
    }
    char path[PATH_MAX];
    if (!overmounts_publish(overmounts, "profile", buffer_view(&text), path, error))
        return false;
    buffer_clear(&text);
    buffer_append_text(&text, ". ");
    text_append_shell_word(&text, slice_of(path));
    buffer_append_byte(&text, '\n');
    return private_home_give(home, ".profile", buffer_view(&text), false, error);
}

/* Were a folder above a hidden path renamed, the next run would not find what to hide. */
static bool complete_hiding(struct overmounts *overmounts, const struct mounts *mounts,
                            struct error *error)
{
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount *mount = &mounts->items[i];
        const struct mount *above = mount->kind >= MOUNT_HIDE ? mounts_above(mounts, mount) : NULL;
        if (!above)
            continue;
        bool is_movable = above->kind == MOUNT_WRITE || above->kind == MOUNT_SHOW;
        if ((is_movable && !overmounts_pin_way(overmounts, above->path, mount->path, error)) ||
            (!mount_is_folder(mount) && !overmounts_hide(overmounts, mount->path, error)))
            return false;
    }
    return true;
}

bool run_files_cover(struct run_files *files, const struct run_plan *plan,
                     const struct sandbox_access *access, const struct snapshot *snapshot,
                     struct error *error)
{
    const struct mounts *mounts = &plan->sandbox.mounts;

    files->overmounts =
        overmounts_new(access->root, access->helper, plan->overmounts_folder, error);
    files->search =
        (struct file_search){access->root, mounts, snapshot, .home = &plan->private_home};
    files->masks =
        (struct file_masks){&files->search, &plan->preset_list, .overmounts = files->overmounts};
    files->git =
        (struct git_guard){mounts, files->overmounts, .hook_paths = &files->git_user.hook_paths};
    return files->overmounts && complete_hiding(files->overmounts, mounts, error) &&
           system_files_cover(files, error) && file_search_run(&files->search, error) &&
           file_masks_apply(&files->masks, error) &&
           git_user_read(&files->git_user, mounts, error) &&
           git_guard_start(&files->git, plan->sandbox.folder, &files->search.git_marks, error);
}

bool run_files_give(const struct run_files *files, const struct run_plan *plan,
                    const struct agent *agent, struct environment *environment, struct error *error)
{
    const struct private_home *home = &plan->private_home;
    const struct user_settings settings = {home, files->search.snapshot, &plan->preset_list,
                                           &agent_record_of(agent)->secrets, environment};
    const struct git_setup git = {&files->git_user,     home,
                                  files->overmounts,    settings.snapshot,
                                  &files->masks.masked, &files->git.guarded};
    return (!plan->preset || user_settings_give_agents(&settings, &plan->preset->run, error)) &&
           user_settings_give_registries(&settings, error) &&
           git_setup_apply(&git, environment, error) &&
           system_files_keep_path(files->overmounts, home, environment, error);
}

void run_files_release(struct run_files *files)
{
    git_guard_release(&files->git);
    git_user_release(&files->git_user);
    file_masks_release(&files->masks);
    file_search_release(&files->search);

    overmounts_free(&files->overmounts);
}
