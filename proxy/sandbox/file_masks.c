#include "proxy/sandbox/file_masks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/preset/probe.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/mounts.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/programs.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"

/*
 * Credentials that nobody registered, in files that are no dotenv files.
 *
 * One that has a vendor's shape is masked unless git tracks it, as it does a test's fixture. That
 * one is in the history anyway. It is the token that counts and not the file's
 * name, so a command cannot uncover one by adding its file to the index.
 */

enum {
    TRACKED_TEXT_MAX = 256 * 1024 * 1024,
    PATHS_PER_QUESTION = 128,
};

/* Finds the credentials of a text by comparing it with a masked copy. */
struct credential_reader {
    struct slice text;
    struct buffer masked;
    size_t at;
};

static struct credential_reader reader_start(const struct matcher *registered, struct slice text)
{
    struct credential_reader reader = {text, .masked = BUFFER_UP_TO(text.length)};
    buffer_append(&reader.masked, text);
    detect_mask(&(struct scan_rules){.shared = registered}, buffer_bytes(&reader.masked),
                buffer_length(&reader.masked));
    return reader;
}

static void reader_release(struct credential_reader *reader)
{
    buffer_release(&reader->masked);
}

/* The private part of the next one, within the text. Empty at the end. */
static struct slice reader_next(struct credential_reader *reader)
{
    struct slice masked = buffer_view(&reader->masked);
    while (reader->at < masked.length && masked.data[reader->at] == reader->text.data[reader->at])
        reader->at++;
    size_t start = reader->at;
    while (reader->at < masked.length && masked.data[reader->at] == 'X')
        reader->at++;
    return slice_drop(slice_take(reader->text, reader->at), start);
}

/* A key is compared line by line, since a checkout may have other line ends than the index. */
static struct slice next_line(struct slice *rest)
{
    struct slice line = slice_cut(rest, '\n');
    return slice_trim(slice_cut(&line, '\r'));
}

static bool add_lines(struct text_list *lines, struct slice text)
{
    SCOPED(reader_release) struct credential_reader reader = reader_start(NULL, text);
    for (struct slice found; (found = reader_next(&reader)).length;) {
        while (found.length) {
            SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(text.length);
            buffer_append(&line, next_line(&found));
            if (!text_list_append(lines, buffer_string(&line)))
                return false;
        }
    }
    return !reader.masked.failed;
}

/* On the host, since a repository above the working folder tracks its fixtures too. */
static void find_top(const char *path, char top[static PATH_MAX])
{
    path_parent(top, path);
    while (top[1] && !git_has_entry(top, ".git"))
        path_parent(top, top);
}

/*
 * Asks about the paths from `*next` on that share a checkout. A repository's settings could make
 * this command run a monitor of files, or fetch a missing object; neither is allowed.
 */
static void ask_git(const char *git, const struct text_list *paths, size_t *next,
                    struct buffer *answer)
{
    char top[PATH_MAX];
    char other[PATH_MAX];
    find_top(paths->items[*next], top);
    const char *const lead[] = {git,
                                "-C",
                                top,
                                "-c",
                                "core.fsmonitor=",
                                "--literal-pathspecs",
                                "grep",
                                "--cached",
                                "--no-recurse-submodules",
                                "--no-color",
                                "--no-line-number",
                                "--no-column",
                                "-ah",
                                "-e",
                                "",
                                "--"};
    const char *words[COUNT_OF(lead) + PATHS_PER_QUESTION + 1] = {0};
    memcpy((void *)words, (const void *)lead, sizeof lead);
    for (size_t i = 0; i < PATHS_PER_QUESTION && *next < paths->count; i++) {
        find_top(paths->items[*next], other);
        if (i && strcmp(top, other) != 0)
            break;
        words[COUNT_OF(lead) + i] = paths->items[(*next)++];
    }
    if (!git_has_entry(top, ".git") ||
        probe_run(words, NULL, answer, ERROR_IGNORED) != PROBE_ANSWERED)
        buffer_clear(answer);
}

static int compare_lines(const void *line, const void *item)
{
    return slice_compare(*(const struct slice *)line, slice_of(*(char *const *)item));
}

static bool is_tracked(const struct text_list *tracked, struct slice credential)
{
    bool found = tracked->count > 0;
    while (found && credential.length) {
        const struct slice line = next_line(&credential);
        found = !line.length || bsearch(&line, (const void *)tracked->items, tracked->count,
                                        sizeof *tracked->items, compare_lines);
    }
    return found;
}

/* Whether that goes for every credential of a text. */
static bool file_credentials_are_tracked(const struct text_list *tracked, struct slice text)
{
    SCOPED(reader_release) struct credential_reader reader = reader_start(NULL, text);
    struct slice found = reader_next(&reader);
    while (found.length && is_tracked(tracked, found))
        found = reader_next(&reader);
    return !found.length;
}

enum redaction file_credentials_mask(const struct snapshot *snapshot,
                                     const struct text_list *tracked, struct buffer *text)
{
    SCOPED(reader_release)
    struct credential_reader reader = reader_start(snapshot_matcher(snapshot), buffer_view(text));
    enum redaction redaction = reader.masked.failed ? REDACTION_FAILED : REDACTION_NONE;
    for (struct slice found; (found = reader_next(&reader)).length;) {
        if (is_tracked(tracked, found))
            continue;
        char *bytes = buffer_bytes(text) + (found.data - reader.text.data);
        for (size_t i = 0; i < found.length; i++)
            bytes[i] = (char)(ascii_is_one_of(bytes[i], " \t\r\n") ? bytes[i] : 'X');
        redaction = REDACTION_MADE;
    }
    return redaction;
}

/*
 * Whether a text is a file of PEM blocks, as a development server has for TLS or to sign its
 * cookies. Such a key is of use only as it is, and nothing tells it from one that opens a service.
 * `openssl pkcs12` puts attributes first. A key for SSH or PGP serves no development server. */
static bool file_credentials_is_key_file(struct slice text)
{
    return (slice_starts_with(text, SLICE("-----BEGIN ")) ||
            slice_starts_with(text, SLICE("Bag Attributes"))) &&
           !slice_contains(text, SLICE("BEGIN OPENSSH ")) &&
           !slice_contains(text, SLICE("BEGIN PGP "));
}

/* With a mask for a password git would send that, and never ask for the token that is granted. */
static void append_without_logins(const struct setting_filter *filter, struct slice text,
                                  struct buffer *out)
{
    while (text.length) {
        size_t length = slice_find(text, SLICE("://")) + strlen("://");
        buffer_append(out, slice_take(text, length));
        text = slice_drop(text, length);
        struct slice login = slice_take(text, 0); /* what precedes the host, with its @ */
        for (size_t i = 0; i < text.length && !ascii_is_one_of(text.data[i], "/ \t\n"); i++)
            login.length = text.data[i] == '@' ? i + 1 : login.length;
        struct slice password = slice_take(login, login.length - 1);
        const struct slice user = slice_cut(&password, ':');
        if (login.length && (setting_filter_is_secret(filter, SLICE(""), user) ||
                             (setting_filter_is_secret(filter, SLICE("password"), password) &&
                              !slice_equal(password, SLICE("x-oauth-basic")))))
            text = slice_drop(text, login.length);
    }
}

enum redaction file_credentials_drop_logins(const struct setting_filter *filter,
                                            struct buffer *text)
{
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(text->limit);
    struct slice rest = buffer_view(text);
    SCOPED(git_config_release) struct git_config config = git_config_start(rest);
    while (git_config_next(&config)) {
        if (!git_config_is(&config, "http*.extraheader") ||
            !setting_filter_is_secret(filter, SLICE(""), buffer_view(&config.value)))
            continue;
        size_t before = (size_t)(config.written.data - rest.data);
        append_without_logins(filter, slice_take(rest, before), &kept);
        buffer_append_text(&kept, slice_ends_with(config.written, SLICE("\n")) ? "\n" : "");
        rest = slice_drop(rest, before + config.written.length);
    }
    append_without_logins(filter, rest, &kept);
    if (kept.failed || slice_equal(buffer_view(&kept), buffer_view(text)))
        return kept.failed ? REDACTION_FAILED : REDACTION_NONE;
    buffer_clear(text);
    buffer_append(text, buffer_view(&kept));
    return REDACTION_MADE;
}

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
struct masked_copy {
    const struct file_masks *masks;
    const struct snapshot *snapshot;
    const char *path; /* where the search found it */
    int fd;
    struct buffer text;
    bool must_be_empty; /* no mask would do */
    bool shows_key;
};

static void copy_release(struct masked_copy *copy)
{
    file_close(&copy->fd);
    buffer_release(&copy->text);
}

/* Where it has no unregistered secret, the text stays as the file has it. */
static enum redaction mask_dotenv(struct masked_copy *copy)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(COPY_MAX);
    /* Shells and most libraries read on past a NUL, so such a file is judged as it stands. */
    if (lseek(copy->fd, 0, SEEK_SET) ||
        !text_file_read(copy->fd, copy->path, &lines, ERROR_IGNORED)) {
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

static enum redaction mask_credentials(struct masked_copy *copy)
{
    const struct setting_filter filter = {copy->snapshot,
                                          {.preset_list = copy->masks->preset_list}};
    const struct slice text = buffer_view(&copy->text);
    if (file_credentials_is_key_file(text)) {
        copy->shows_key = !file_credentials_are_tracked(&copy->masks->tracked, text);
        return REDACTION_NONE;
    }
    enum redaction logins = git_is_config(copy->path)
                                ? file_credentials_drop_logins(&filter, &copy->text)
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

static enum redaction make_copy(struct masked_copy *copy, struct error *error)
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
    struct masked_copy copy = {masks, search->snapshot, path,
                               path_open(search->root, path, O_RDONLY),
                               .text = BUFFER_UP_TO(COPY_MAX)};
    if (copy.fd < 0 && errno == EACCES) /* as for any file that cannot be searched */
        return (!text_list_has(&search->dotenvs, path) ||
                remember_dotenv(search, path, path_identity(AT_FDCWD, path), error)) &&
               (text_list_add(&search->unreadable, path) || error_no_memory(error));
    /* One that is gone may only have been moved, by another run's command. */
    if (copy.fd < 0)
        error_set_errno(error, "cannot open it");
    enum redaction redaction = copy.fd < 0 ? REDACTION_FAILED : make_copy(&copy, error);
    if (redaction == REDACTION_NONE)
        return !copy.shows_key || text_list_add(&masks->keys, path) || error_no_memory(error);
    if (redaction == REDACTION_MADE &&
        (!mounts_is(search->mounts, path, MOUNT_WRITE) ||
         history_add(HISTORY_COVERED, &search->covered, path_identity(copy.fd, "").text, error)) &&
        overmounts_replace(masks->overmounts, path, buffer_view(&copy.text), error))
        return text_list_append(copy.must_be_empty ? &masks->hidden : &masks->masked, path) ||
               error_no_memory(error);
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

/*
 * Lists, in order, the lines of the credentials that git's index has in the files that were found.
 * Where git is missing or fails, there are none. Nearly every project has git's own configuration
 * among these files, which is never tracked. It starts programs.
 */
static bool list_tracked(struct file_masks *masks, struct error *error)
{
    const struct text_list *found = &masks->search->credentials;
    SCOPED(text_list_clear) struct text_list paths = {0};
    for (size_t i = 0; i < found->count; i++) {
        if (!git_is_config(found->items[i]) && !text_list_append(&paths, found->items[i]))
            return error_no_memory(error);
    }
    char git[PATH_MAX];
    if (!paths.count || !programs_find(masks->search->mounts, "git", git))
        return true;
    for (size_t next = 0; next < paths.count;) {
        SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(TRACKED_TEXT_MAX);
        ask_git(git, &paths, &next, &answer);
        if (!add_lines(&masks->tracked, buffer_view(&answer)))
            return error_no_memory(error);
    }
    text_list_sort(&masks->tracked);
    return true;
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
            covered = overmounts_freeze(masks->overmounts, search->links.items[i], error);
    }
    for (size_t i = 0; covered && i < search->unreadable.count; i++)
        covered = overmounts_hide(masks->overmounts, search->unreadable.items[i], error);
    for (size_t i = 0; covered && i < search->closed.count; i++)
        covered = overmounts_hide(masks->overmounts, search->closed.items[i], error);
    if (!covered)
        return false;
    announce("read-only, with their secrets masked", &masks->masked);
    announce("hidden, since their secrets cannot be masked", &masks->hidden);
    announce("hidden, since they cannot be searched for secrets", &search->unreadable);
    announce("in sight, though only partly searched for secrets", &search->partly_read);
    announce("in sight, though they hold private keys (see --hide)", &masks->keys);
    return text_list_add_all(&masks->masked, &masks->hidden) || error_no_memory(error);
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
        !overmounts_locate(masks->overmounts, path, place) ||
        !mounts_shows(masks->search->mounts, place))
        return;
    SCOPED(copy_release)
    struct masked_copy copy = {masks, snapshot, path, path_open(AT_FDCWD, place, O_RDONLY),
                               .text = BUFFER_UP_TO(COPY_MAX)};
    if (make_copy(&copy, ERROR_IGNORED) == REDACTION_MADE)
        (void)!overmounts_replace(masks->overmounts, path, buffer_view(&copy.text), ERROR_IGNORED);
}
