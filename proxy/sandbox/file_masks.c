#include "proxy/sandbox/file_masks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/base/text_file.h"
#include "proxy/sandbox/file_credentials.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/redact.h"

enum {
    COPY_MAX = 2 * FILE_MASKED_MAX, /* Placeholders may be longer than their secrets. */
};

void file_masks_release(struct file_masks *masks)
{
    text_list_clear(&masks->tracked);
    text_list_clear(&masks->masked);
    text_list_clear(&masks->hidden);
    text_list_clear(&masks->keys);
}

/* One file on its way to a masked copy. */
struct copy {
    const struct file_masks *masks;
    const struct snapshot *snapshot;
    const char *path; /* where the search found it */
    int fd;
    struct buffer text;
    bool must_be_empty; /* no mask would do */
    bool shows_key;
};

static void copy_release(struct copy *copy)
{
    file_close(&copy->fd);
    buffer_release(&copy->text);
}

/* Where it has no unregistered secret, the text stays as the file has it. */
static enum redaction mask_dotenv(struct copy *copy)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(COPY_MAX);
    struct error no_text;
    /* Shells and most libraries read on past a NUL, so such a file is judged as it stands. */
    if (lseek(copy->fd, 0, SEEK_SET) || !text_file_read(copy->fd, copy->path, &lines, &no_text)) {
        buffer_clear(&lines);
        buffer_append(&lines, buffer_view(&copy->text));
    }
    bool is_known = text_list_has(&copy->masks->search->known, path_identity(copy->fd, "").text);
    enum redaction redaction = redact_dotenv(copy->snapshot, copy->masks->preset_list,
                                             is_known ? NULL : path_name(copy->path), &lines);
    if (redaction == REDACTION_MADE) {
        buffer_clear(&copy->text);
        buffer_append(&copy->text, buffer_view(&lines));
    }
    return redaction;
}

static enum redaction mask_credentials(struct copy *copy)
{
    const struct judge judge = {copy->snapshot, {.preset_list = copy->masks->preset_list}};
    const struct slice text = buffer_view(&copy->text);
    if (file_credentials_is_key_file(text)) {
        copy->shows_key = !file_credentials_are_tracked(&copy->masks->tracked, text);
        return REDACTION_NONE;
    }
    enum redaction logins = git_is_config(copy->path)
                                ? file_credentials_drop_logins(&judge, &copy->text)
                                : REDACTION_NONE;
    enum redaction tokens =
        file_credentials_mask(copy->snapshot, &copy->masks->tracked, &copy->text);
    return MAX(logins, tokens);
}

/* A command could move it, with its folder, to where the next run would not know it by its name. */
static bool remember_dotenv(struct file_search *search, const char *path,
                            struct file_identity identity, struct error *error)
{
    return !mounts_is(search->mounts, path, MOUNT_WRITE) ||
           history_add(HISTORY_DOTENVS, &search->known, identity.text, error);
}

static enum redaction make_copy(struct copy *copy, struct error *error)
{
    struct file_search *search = copy->masks->search;
    struct stat status;
    if (fstat(copy->fd, &status) || !S_ISREG(status.st_mode))
        return REDACTION_NONE;
    bool has_secret = text_list_has(&search->secrets, copy->path);
    bool is_too_long = has_secret && status.st_size > FILE_MASKED_MAX;
    if (!is_too_long && !file_read(copy->fd, copy->path, &copy->text, error))
        return REDACTION_FAILED;
    copy->must_be_empty =
        is_too_long || (has_secret && !file_scan_is_maskable(snapshot_matcher(copy->snapshot),
                                                             buffer_view(&copy->text)));
    if (copy->must_be_empty) {
        buffer_clear(&copy->text);
        return REDACTION_MADE;
    }
    enum redaction unregistered =
        text_list_has(&search->dotenvs, copy->path) ? mask_dotenv(copy) : REDACTION_NONE;
    enum redaction credentials =
        text_list_has(&search->credentials, copy->path) ? mask_credentials(copy) : REDACTION_NONE;
    enum redaction registered = redact_registered(copy->snapshot, &copy->text);
    if (MAX(MAX(unregistered, credentials), registered) == REDACTION_FAILED)
        error_set(error, "it is too long, or there is no memory");
    if (unregistered == REDACTION_MADE &&
        !remember_dotenv(search, copy->path, path_identity(copy->fd, ""), error))
        return REDACTION_FAILED;
    return MAX(MAX(unregistered, credentials), registered);
}

static bool mask_file(struct file_masks *masks, const char *path, struct error *error)
{
    struct file_search *search = masks->search;
    if (text_list_has(&masks->masked, path) || text_list_has(&masks->hidden, path))
        return true;
    SCOPED(copy_release)
    struct copy copy = {masks, search->snapshot, path, path_open(search->root, path, O_RDONLY),
                        .text = BUFFER_UP_TO(COPY_MAX)};
    if (copy.fd < 0 && errno == EACCES) /* as for any file that cannot be searched */
        return (!text_list_has(&search->dotenvs, path) ||
                remember_dotenv(search, path, path_identity(AT_FDCWD, path), error)) &&
               (text_list_add(&search->unreadable, path) || error_set(error, "out of memory"));
    /* One that is gone may only have been moved, by another run's command. */
    if (copy.fd < 0)
        error_set_errno(error, "cannot open it");
    enum redaction redaction = copy.fd < 0 ? REDACTION_FAILED : make_copy(&copy, error);
    if (redaction == REDACTION_NONE)
        return !copy.shows_key || text_list_add(&masks->keys, path) ||
               error_set(error, "out of memory");
    if (redaction == REDACTION_MADE &&
        (!mounts_is(search->mounts, path, MOUNT_WRITE) ||
         history_add(HISTORY_COVERED, &search->covered, path_identity(copy.fd, "").text, error)) &&
        covers_replace(masks->covers, path, buffer_view(&copy.text), error))
        return text_list_append(copy.must_be_empty ? &masks->hidden : &masks->masked, path) ||
               error_set(error, "out of memory");
    return error_prefix(error, "%s may hold a secret, and cannot be masked; move it, or --hide it",
                        path);
}

/* Paths in the working folder are named as a person there would. */
static void announce(const char *what, const struct text_list *paths)
{
    char folder[PATH_MAX];
    size_t length = getcwd(folder, sizeof folder) ? strlen(folder) : 0;
    SCOPED(text_list_clear) struct text_list names = {0};
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (!text_list_append(&names, length && path_is_within(path, folder) && path[length]
                                          ? path + length + 1
                                          : path))
            break;
    }
    text_notice_list(&names, "%s", what);
}

/* Nearly every project has git's own configuration among these files, which is never tracked. */
static bool list_tracked(struct file_masks *masks, struct error *error)
{
    const struct text_list *found = &masks->search->credentials;
    SCOPED(text_list_clear) struct text_list paths = {0};
    for (size_t i = 0; i < found->count; i++) {
        if (!git_is_config(found->items[i]) && !text_list_append(&paths, found->items[i]))
            return error_set(error, "out of memory");
    }
    return file_credentials_list_tracked(masks->search->mounts, &paths, &masks->tracked, error);
}

bool file_masks_apply(struct file_masks *masks, struct error *error)
{
    const struct file_search *search = masks->search;
    bool covered = list_tracked(masks, error);
    for (size_t i = 0; covered && i < search->dotenvs.count; i++)
        covered = mask_file(masks, search->dotenvs.items[i], error);
    for (size_t i = 0; covered && i < search->secrets.count; i++)
        covered = mask_file(masks, search->secrets.items[i], error);
    for (size_t i = 0; covered && i < search->credentials.count; i++)
        covered = mask_file(masks, search->credentials.items[i], error);
    text_list_sort(&masks->masked);
    /* Without its link, a later run might not know such a file for a dotenv file. */
    for (size_t i = 0; covered && i < search->links.count; i++) {
        char real[PATH_MAX];
        if (realpath(search->links.items[i], real) &&
            (text_list_has(&masks->masked, real) || text_list_has(&search->unreadable, real)))
            covered = covers_freeze(masks->covers, search->links.items[i], error);
    }
    for (size_t i = 0; covered && i < search->unreadable.count; i++)
        covered = covers_hide(masks->covers, search->unreadable.items[i], error);
    for (size_t i = 0; covered && i < search->closed.count; i++)
        covered = covers_hide(masks->covers, search->closed.items[i], error);
    if (!covered)
        return false;
    announce("read-only, with their secrets masked", &masks->masked);
    announce("hidden, since their secrets cannot be masked", &masks->hidden);
    announce("hidden, since they cannot be searched for secrets", &search->unreadable);
    announce("in sight, though only partly searched for secrets", &search->partly_read);
    announce("in sight, though they hold private keys (see --hide)", &masks->keys);
    return text_list_add_all(&masks->masked, &masks->hidden) || error_set(error, "out of memory");
}

/*
 * The earlier copy is in place already, and stays if no new one is made. A key that was just
 * changed may not be registered yet, and only in a dotenv file would it be found all the same.
 */
void file_masks_renew(const struct file_masks *masks, const struct snapshot *snapshot,
                      const char *path)
{
    char place[PATH_MAX];
    if (!text_list_has(&masks->masked, path) || !text_list_has(&masks->search->dotenvs, path) ||
        !covers_locate(masks->covers, path, place) || !mounts_shows(masks->search->mounts, place))
        return;
    SCOPED(copy_release)
    struct copy copy = {masks, snapshot, path, path_open(AT_FDCWD, place, O_RDONLY),
                        .text = BUFFER_UP_TO(COPY_MAX)};
    struct error ignored;
    if (make_copy(&copy, &ignored) == REDACTION_MADE)
        (void)!covers_replace(masks->covers, path, buffer_view(&copy.text), &ignored);
}
