#include "proxy/cli/run_files.h"

#include "proxy/sandbox/git_review.h"
#include "proxy/sandbox/system_files.h"
#include "proxy/sandbox/user_settings.h"

/* Were a folder above a hidden path renamed, the next run would not find what to hide. */
static bool complete_hiding(struct covers *covers, const struct mounts *mounts, struct error *error)
{
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount *mount = &mounts->items[i];
        const struct mount *above = mount->kind >= MOUNT_HIDE ? mounts_above(mounts, mount) : NULL;
        if (!above)
            continue;
        bool is_movable = above->kind == MOUNT_WRITE || above->kind == MOUNT_SHOW;
        if ((is_movable && !covers_pin_way(covers, above->path, mount->path, error)) ||
            (!mount_is_folder(mount) && !covers_hide(covers, mount->path, error)))
            return false;
    }
    return true;
}

bool run_files_cover(struct run_files *files, const struct run_plan *plan,
                     const struct sandbox_access *access, const struct snapshot *snapshot,
                     struct error *error)
{
    const struct mounts *mounts = &plan->sandbox.mounts;
    files->clean = clean_files_load(&plan->own_home, snapshot);
    if (!files->clean)
        return error_set(error, "out of memory");
    files->covers = covers_new(access->root, access->helper, plan->covers_folder, error);
    files->search = (struct file_search){access->root, mounts, snapshot, .clean = files->clean};
    files->masks = (struct file_masks){&files->search, &plan->preset_list, .covers = files->covers};
    files->git =
        (struct git_guard){mounts, files->covers, .hook_paths = &files->git_user.hook_paths};
    return files->covers && complete_hiding(files->covers, mounts, error) &&
           system_files_cover(access->root, files->covers, &plan->own_home, error) &&
           file_search_run(&files->search, error) && file_masks_apply(&files->masks, error) &&
           git_user_read(&files->git_user, mounts, error) &&
           git_guard_start(&files->git, plan->sandbox.folder, &files->search.git_marks, error);
}

bool run_files_give(const struct run_files *files, const struct run_plan *plan,
                    const struct agent *agent, struct environment *environment, struct error *error)
{
    const struct own_home *home = &plan->own_home;
    const struct user_settings settings = {home, files->search.snapshot, &plan->preset_list,
                                           &agent_record_of(agent)->secrets, environment};
    const struct git_setup git = {&files->git_user,     home,
                                  files->covers,        settings.snapshot,
                                  &files->masks.masked, &files->git.guarded};
    return (!plan->preset || user_settings_give_agents(&settings, &plan->preset->run, error)) &&
           user_settings_give_registries(&settings, error) &&
           git_setup_apply(&git, environment, error) &&
           system_files_keep_path(files->covers, home, environment, error);
}

bool run_files_renew(const struct run_files *files, const struct home *home,
                     const struct overlay *overlay, struct error *error)
{
    SCOPED(text_list_clear) struct text_list changed = {0};
    if (!covers_renew(files->covers, &changed, error))
        return false;
    struct error ignored; /* The earlier copies then stay. */
    SCOPED(snapshot_release)
    struct snapshot *now = changed.count ? snapshot_load(home, overlay, &ignored) : NULL;
    for (size_t i = 0; now && i < changed.count; i++)
        file_masks_renew(&files->masks, now, changed.items[i]);
    return true;
}

void run_files_finish(const struct run_files *files, const struct run_plan *plan)
{
    git_review(&files->git);
    clean_files_save(files->clean, &plan->own_home);
}

void run_files_release(struct run_files *files)
{
    git_guard_release(&files->git);
    git_user_release(&files->git_user);
    file_masks_release(&files->masks);
    file_search_release(&files->search);
    clean_files_free(&files->clean);
    covers_free(&files->covers);
}
