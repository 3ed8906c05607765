#include "proxy/sandbox/file_masks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/redact.h"
#include "proxy/store/file.h"
#include "proxy/store/text_file.h"

/* In the command's home, out of its sight: a line for each dotenv file that was ever masked. */
#define KNOWN_DOTENVS "masked-dotenvs"

enum {
    COPY_MAX = 2 * FILE_SEARCH_TEXT_MAX, /* Placeholders may be longer than their secrets. */
    IDENTITY_SIZE = 48,
};

void file_masks_release(struct file_masks *masks)
{
    text_list_clear(&masks->masked);
}

/* Where it has no unregistered secret, `text` stays as the file has it. */
static enum redaction mask_dotenv(const struct file_masks *masks, int fd, const char *path,
                                  struct buffer *text)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(COPY_MAX);
    struct error no_text;
    /* Shells and most libraries read on past a NUL, so such a file is judged as it stands. */
    if (lseek(fd, 0, SEEK_SET) || !text_file_read(fd, path, &lines, &no_text)) {
        buffer_clear(&lines);
        buffer_append(&lines, buffer_view(text));
    }
    enum redaction redaction =
        redact_dotenv(masks->search->snapshot, masks->shelf, path_name(path), &lines);
    if (redaction == REDACTION_MADE) {
        buffer_clear(text);
        buffer_append(text, buffer_view(&lines));
    }
    return redaction;
}

static enum redaction make_copy(const struct file_masks *masks, int fd, const char *path,
                                struct buffer *text, struct error *error)
{
    struct stat status;
    if (fd < 0 || fstat(fd, &status) || !S_ISREG(status.st_mode))
        return REDACTION_NONE;
    if (!file_read(fd, path, text, error))
        return REDACTION_FAILED;
    enum redaction unregistered = text_list_has(&masks->search->dotenvs, path)
                                      ? mask_dotenv(masks, fd, path, text)
                                      : REDACTION_NONE;
    enum redaction registered = redact_registered(masks->search->snapshot, text);
    if (registered == REDACTION_FAILED || unregistered == REDACTION_FAILED)
        error_set(error, "it is too long, or there is no memory");
    return registered > unregistered ? registered : unregistered;
}

static bool mask_file(struct file_masks *masks, const char *path, struct error *error)
{
    SCOPED(file_close) int fd = path_open(masks->search->root, path, O_RDONLY);
    if (fd < 0 && errno == EACCES) /* as for any file that cannot be searched */
        return text_list_add(&masks->search->unreadable, path) || error_set(error, "out of memory");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(COPY_MAX);
    enum redaction redaction =
        fd < 0 && errno != ENOENT ? REDACTION_FAILED : make_copy(masks, fd, path, &text, error);
    if (fd < 0)
        error_set_errno(error, "cannot open it");
    if (redaction == REDACTION_NONE)
        return true;
    if (redaction == REDACTION_MADE &&
        covers_replace(masks->covers, path, buffer_view(&text), error))
        return text_list_append(&masks->masked, path) || error_set(error, "out of memory");
    return error_prefix(error, "%s may hold a secret, and cannot be masked; move it, or --hide it",
                        path);
}

/*
 * Published packages bring dotenv files of their own, which are public, and a mount would keep npm
 * from removing them. A command could move the user's among those, so each that is masked is noted.
 */
static bool mask_dotenvs(struct file_masks *masks, struct error *error)
{
    struct text_list *dotenvs = &masks->search->dotenvs;
    SCOPED(buffer_release) struct buffer known = BUFFER_UP_TO(OWN_HOME_FILE_MAX);
    own_home_recall(masks->home, KNOWN_DOTENVS, &known);
    size_t known_length = buffer_length(&known);
    for (size_t i = 0; i < dotenvs->count;) {
        const char *path = dotenvs->items[i];
        struct stat status = {0};
        char identity[IDENTITY_SIZE];
        (void)lstat(path, &status);
        (void)snprintf(identity, sizeof identity, "<%ju:%ju>\n", (uintmax_t)status.st_dev,
                       (uintmax_t)status.st_ino);
        bool is_known = slice_contains(buffer_view(&known), slice_of(identity));
        const char *within = path + strlen(mounts_find(masks->search->mounts, path)->path);
        if (!is_known && (strstr(within, "/node_modules/") || strstr(within, "/site-packages/"))) {
            text_list_remove(dotenvs, path);
            continue;
        }
        if (!mask_file(masks, path, error))
            return false;
        if (!is_known && (text_list_has(&masks->masked, path) ||
                          text_list_has(&masks->search->unreadable, path)))
            buffer_append_text(&known, identity);
        i++;
    }
    return buffer_length(&known) == known_length ||
           own_home_remember(masks->home, KNOWN_DOTENVS, buffer_view(&known), error);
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
    text_list_announce(&names, "%s", what);
}

bool file_masks_apply(struct file_masks *masks, struct error *error)
{
    const struct file_search *search = masks->search;
    bool covered = mask_dotenvs(masks, error);
    for (size_t i = 0; covered && i < search->secrets.count; i++) {
        const char *path = search->secrets.items[i];
        covered = text_list_has(&search->dotenvs, path) || mask_file(masks, path, error);
    }
    /* Without its link, the next run would not know such a file for a dotenv file. */
    for (size_t i = 0; covered && i < search->links.count; i++) {
        char real[PATH_MAX];
        if (realpath(search->links.items[i], real) && text_list_has(&masks->masked, real))
            covered = covers_freeze(masks->covers, search->links.items[i], error);
    }
    for (size_t i = 0; covered && i < search->unreadable.count; i++)
        covered = covers_hide(masks->covers, search->unreadable.items[i], error);
    for (size_t i = 0; covered && i < search->closed.count; i++)
        covered = covers_hide(masks->covers, search->closed.items[i], error);
    if (covered) {
        announce("read-only, with their secrets masked", &masks->masked);
        announce("hidden, since they cannot be searched for secrets", &search->unreadable);
    }
    return covered;
}

/* The earlier copy is in place already, and stays if a new one cannot be made. */
void file_masks_renew(const struct file_masks *masks, const char *path)
{
    if (!text_list_has(&masks->masked, path) || !mounts_shows(masks->search->mounts, path))
        return;
    SCOPED(file_close) int fd = path_open(AT_FDCWD, path, O_RDONLY);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(COPY_MAX);
    struct error ignored;
    if (fd >= 0 && make_copy(masks, fd, path, &text, &ignored) != REDACTION_FAILED)
        (void)!covers_replace(masks->covers, path, buffer_view(&text), &ignored);
}
