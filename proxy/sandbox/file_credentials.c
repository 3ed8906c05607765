#include "proxy/sandbox/file_credentials.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/preset/probe.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/programs.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"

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
    credential_mask(&(struct scan_rules){.shared = registered}, buffer_bytes(&reader.masked),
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
    struct error ignored;
    if (!git_has_entry(top, ".git") || probe_run(words, NULL, answer, &ignored) != PROBE_ANSWERED)
        buffer_clear(answer);
}

bool file_credentials_list_tracked(const struct mounts *mounts, const struct text_list *paths,
                                   struct text_list *tracked, struct error *error)
{
    char git[PATH_MAX];
    if (!paths->count || !programs_find(mounts, "git", git))
        return true;
    for (size_t next = 0; next < paths->count;) {
        SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(TRACKED_TEXT_MAX);
        ask_git(git, paths, &next, &answer);
        if (!add_lines(tracked, buffer_view(&answer)))
            return error_set(error, "out of memory");
    }
    text_list_sort(tracked);
    return true;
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

bool file_credentials_are_tracked(const struct text_list *tracked, struct slice text)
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

/* `openssl pkcs12` puts attributes first. A key for SSH or PGP serves no development server. */
bool file_credentials_is_key_file(struct slice text)
{
    return (slice_starts_with(text, SLICE("-----BEGIN ")) ||
            slice_starts_with(text, SLICE("Bag Attributes"))) &&
           !slice_contains(text, SLICE("BEGIN OPENSSH ")) &&
           !slice_contains(text, SLICE("BEGIN PGP "));
}

/* What precedes the host of a URL, with its @. `rest` is what follows the scheme's slashes. */
static struct slice login_of(struct slice rest)
{
    size_t length = 0;
    for (size_t i = 0; i < rest.length && !ascii_is_one_of(rest.data[i], "/ \t\n"); i++)
        length = rest.data[i] == '@' ? i + 1 : length;
    return slice_take(rest, length);
}

/* With a mask for a password git would send that, and never ask for the token that is granted. */
static void append_without_logins(const struct judge *judge, struct slice text, struct buffer *out)
{
    while (text.length) {
        size_t length = slice_find(text, SLICE("://")) + strlen("://");
        buffer_append(out, slice_take(text, length));
        text = slice_drop(text, length);
        const struct slice login = login_of(text);
        struct slice password = slice_take(login, login.length - 1);
        const struct slice user = slice_cut(&password, ':');
        if (login.length && (judge_is_secret(judge, SLICE(""), user) ||
                             (judge_is_secret(judge, SLICE("password"), password) &&
                              !slice_equal(password, SLICE("x-oauth-basic")))))
            text = slice_drop(text, login.length);
    }
}

enum redaction file_credentials_drop_logins(const struct judge *judge, struct buffer *text)
{
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(text->limit);
    struct slice rest = buffer_view(text);
    SCOPED(git_config_release) struct git_config config = git_config_start(rest);
    while (git_config_next(&config)) {
        if (!git_config_is(&config, "http*.extraheader") ||
            !judge_is_secret(judge, SLICE(""), buffer_view(&config.value)))
            continue;
        size_t before = (size_t)(config.written.data - rest.data);
        append_without_logins(judge, slice_take(rest, before), &kept);
        buffer_append_text(&kept, slice_ends_with(config.written, SLICE("\n")) ? "\n" : "");
        rest = slice_drop(rest, before + config.written.length);
    }
    append_without_logins(judge, rest, &kept);
    if (kept.failed || slice_equal(buffer_view(&kept), buffer_view(text)))
        return kept.failed ? REDACTION_FAILED : REDACTION_NONE;
    buffer_clear(text);
    buffer_append(text, buffer_view(&kept));
    return REDACTION_MADE;
}
