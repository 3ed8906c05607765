/*
 * `scan`: the leak guard, run over files. Findings go to stdout, as lines or as one JSON array, and
 * what was not scanned to stderr.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/guard.h"

enum {
    READ_SIZE = 128 * 1024,
    DECODER_MEMORY_MAX = 256 * 1024 * 1024,
    DEPTH_MAX = 256, /* each level holds a descriptor */
    TREE_PATH_MAX = PATH_MAX + (DEPTH_MAX + 1) * (NAME_MAX + 1),
};

static const struct cli_option strict_option = {
    "strict", .help = "Also look for unregistered tokens and private keys"};

struct scan_command_ctx {
    struct scan_rules rules;
    uint64_t files, findings, failures, unread;
    bool as_json;
    struct json_writer *json;
    struct error error; /* of the first output that was lost */

    struct buffer path; /* of what is being scanned */
    unsigned depth;     /* of that, below the path that was given */
    bool in_name;       /* and not in its content */
    struct buffer said; /* of this name or content: a line for each finding */
};

/* A name can hold a secret too, so no path is printed but through this. */
static const char *mask_path(const struct scan_command_ctx *ctx, struct buffer *copy)
{
    struct slice path = buffer_view(&ctx->path);
    const struct scan_rules quiet = {.shared = ctx->rules.shared};
    buffer_append(copy, path);
    if (!buffer_length(copy) || scan_mask(&quiet, buffer_bytes(copy), path.length) == SCAN_FAILED)
        return "";
    detect_mask(&quiet, buffer_bytes(copy), path.length);
    return buffer_string(copy);
}

static bool is_new(struct scan_command_ctx *ctx, const struct finding *finding)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&line, "\n%s\t%s\n", finding->name ? finding->name : "", finding->encoding);
    if (!line.failed && slice_contains(buffer_view(&ctx->said), buffer_view(&line)))
        return false;
    buffer_append(&ctx->said, buffer_view(&line));
    return true;
}

static void note(void *context, const struct finding *finding)
{
    struct scan_command_ctx *ctx = context;
    if (finding->kind == FINDING_PLACEHOLDER || !is_new(ctx, finding))
        return;
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(OUTPUT_MAX);
    const char *file = mask_path(ctx, &copy);
    bool is_unread = finding->kind == FINDING_UNREADABLE_CONTAINER;
    if (is_unread)
        text_notice("%s: a container (%s) is damaged, encrypted or of a kind that is not read",
                    file, finding->encoding);
    ctx->unread += is_unread;
    ctx->findings += !is_unread;
    if (ctx->as_json) {
        json_open(ctx->json, NULL, '{');
        json_string(ctx->json, "file", file);
        json_string(ctx->json, "kind", finding_kind_name(finding->kind));
        json_string(ctx->json, "secret", finding->name);
        json_string(ctx->json, "where", ctx->in_name ? "name" : "content");
        json_string(ctx->json, "encoding", finding->encoding);
        json_close(ctx->json, '}');
    } else if (!is_unread) {
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
        text_append_printable(&line, slice_of(file));
        buffer_printf(&line, ": %s%s (%s)%s\n",
                      finding->kind == FINDING_CREDENTIAL ? "unregistered " : "", finding->name,
                      finding->encoding, ctx->in_name ? ", in its name" : "");
        struct error error;
        if (!output_text(&line, &error) && !ctx->error.text[0])
            ctx->error = error;
    }
}

static void ctx_release(struct scan_command_ctx *ctx)
{
    buffer_release(&ctx->said);
    buffer_release(&ctx->path);
}

/* Findings are reported for this name, or this content, until the next call. */
static void begin_part(struct scan_command_ctx *ctx, bool in_name)
{
    ctx->in_name = in_name;
    buffer_clear(&ctx->said);
}

static void fail(struct scan_command_ctx *ctx, const char *why)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(OUTPUT_MAX);
    const char *file = mask_path(ctx, &copy);
    ctx->failures++;
    text_notice("cannot scan %s: %s", file, why);
    json_open(ctx->json, NULL, '{');
    json_string(ctx->json, "file", file);
    json_string(ctx->json, "kind", "unscannable");
    json_string(ctx->json, "reason", why);
    json_close(ctx->json, '}');
}

/* What has no content is only skipped inside a folder, but fails if it was asked for by name. */
static void skip(struct scan_command_ctx *ctx, const char *why)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(OUTPUT_MAX);
    if (ctx->depth)
        text_notice("skipped %s: %s", mask_path(ctx, &copy), why);
    else
        fail(ctx, why);
}

/* False if any output was lost. */
static bool finish(struct scan_command_ctx *ctx, struct error *error)
{
    json_close(ctx->json, ']');
    if (ctx->error.text[0])
        return error_set(error, "%s", ctx->error.text);
    if ((ctx->as_json && !output_json(ctx->json, error)) || !output_flush(error))
        return false;
    text_notice("files scanned: %" PRIu64 ", findings: %" PRIu64 ", not scannable: %" PRIu64
                ", containers not opened: %" PRIu64,
                ctx->files, ctx->findings, ctx->failures, ctx->unread);
    return true;
}

static void scan_name(struct scan_command_ctx *ctx, struct slice name)
{
    begin_part(ctx, true);
    if (scan_text(&ctx->rules, name) == SCAN_FAILED ||
        detect_refuses(&ctx->rules, (struct detect_window){.text = name}))
        fail(ctx, "out of memory");
}

static enum guard_status digest(struct guard *guard, struct slice input, struct buffer *cleared)
{
    enum guard_edge edge = input.length ? GUARD_FLOWING : GUARD_END;
    enum guard_status status = GUARD_BUSY;
    while (status == GUARD_BUSY) {
        status = guard_step(guard, &input, edge, cleared);
        buffer_clear(cleared);
    }
    return status;
}

/* NULL, or why not all of the file was scanned. */
static const char *read_through(struct guard *guard, int fd)
{
    SCOPED(buffer_release) struct buffer cleared = BUFFER_UP_TO(GUARD_OUTPUT_MAX);
    char bytes[READ_SIZE] UNINITIALIZED;
    size_t used = 0;
    const char *problem = NULL;
    enum guard_status status = GUARD_HUNGRY;
    while (status == GUARD_HUNGRY && !problem) {
        ssize_t count = read(fd, bytes, sizeof bytes);
        if (count >= 0) {
            used = MAX(used, (size_t)count);
            status = digest(guard, (struct slice){bytes, (size_t)count}, &cleared);
        } else if (errno != EINTR) {
            problem = strerror(errno);
        }
    }
    explicit_bzero(bytes, used);
    if (problem)
        return problem;
    if (status == GUARD_OVERLOADED)
        return "out of memory";
    return guard_problem(guard)[0] ? guard_problem(guard) : NULL;
}

static void scan_file(struct scan_command_ctx *ctx, int fd)
{
    begin_part(ctx, false);
    struct budget budget = {.limit = DECODER_MEMORY_MAX};
    const struct guard_options options = {
        .rules = ctx->rules,
        .mode = GUARD_REFUSE_OUTBOUND,
        .budget = &budget,
    };
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    const char *problem = guard ? read_through(guard, fd) : "out of memory";
    if (problem)
        fail(ctx, problem);
    else
        ctx->files++;
}

/* Walking a folder, in order of name. Only a path that was given may be a symbolic link. */

static void visit(struct scan_command_ctx *ctx, int parent, const char *name);

static void visit_link(struct scan_command_ctx *ctx, int parent, const char *name)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(parent, name, target, sizeof target);
    if (length < 0)
        fail(ctx, strerror(errno));
    else
        scan_name(ctx, (struct slice){target, (size_t)length});
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Their files have no end, or change the system when read. */
static bool is_kernel_folder(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC);
}

/* NOLINTBEGIN(misc-no-recursion): bounded by DEPTH_MAX */
static void visit_children(struct scan_command_ctx *ctx, int fd)
{
    struct dirent **entries = NULL;
    int count = scandirat(fd, ".", &entries, is_child, alphasort);
    if (count < 0)
        fail(ctx, strerror(errno));
    size_t length = buffer_length(&ctx->path);
    bool has_slash = slice_ends_with(buffer_view(&ctx->path), SLICE("/"));
    ctx->depth++;
    for (int i = 0; i < count; i++) {
        buffer_printf(&ctx->path, "%s%s", has_slash ? "" : "/", entries[i]->d_name);
        scan_name(ctx, slice_of(entries[i]->d_name));
        visit(ctx, fd, entries[i]->d_name);
        buffer_truncate(&ctx->path, length);
        free(entries[i]);
    }
    ctx->depth--;
    free((void *)entries);
}

static void visit_open(struct scan_command_ctx *ctx, int fd)
{
    struct stat status;
    if (fstat(fd, &status))
        fail(ctx, strerror(errno));
    else if (S_ISREG(status.st_mode))
        scan_file(ctx, fd);
    else if (!S_ISDIR(status.st_mode))
        fail(ctx, "it changed while it was being opened");
    else if (is_kernel_folder(fd))
        skip(ctx, "it is the kernel's");
    else if (ctx->depth == DEPTH_MAX)
        fail(ctx, "folders are nested too deep");
    else
        visit_children(ctx, fd);
}

static void visit(struct scan_command_ctx *ctx, int parent, const char *name)
{
    bool follows = ctx->depth == 0;
    /* Merely opening a device can act on it, so the type is looked at first. */
    struct stat status;
    if (fstatat(parent, name, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW)) {
        fail(ctx, strerror(errno));
    } else if (S_ISLNK(status.st_mode)) {
        visit_link(ctx, parent, name);
    } else if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
        skip(ctx, "it is a FIFO, a socket or a device");
    } else {
        int fd = openat(parent, name,
                        O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (follows ? 0 : O_NOFOLLOW));
        if (fd < 0) {
            fail(ctx, strerror(errno));
            return;
        }
        visit_open(ctx, fd);
        close(fd);
    }
}
/* NOLINTEND(misc-no-recursion) */

/* Against a mistyped home, which is new and empty, every file would look clean. */
static bool require_secrets(struct call *call, const struct home *home)
{
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && secret_records_load(txn, &secrets, &call->error) &&
           (secrets.count || error_set(&call->error, "there is nothing to look for: this home has "
                                                     "no secrets, and --strict was not given"));
}

static bool run_scan(struct call *call)
{
    bool strict = call_switch(call, &strict_option, false);
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home || (!strict && !require_secrets(call, home)))
        return false;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_load(home, NULL, &call->error);
    if (!snapshot)
        return false;

    SCOPED(ctx_release)
    struct scan_command_ctx ctx = {
        .rules =
            {
                .shared = snapshot_matcher(snapshot),
                .credentials = strict ? CREDENTIALS_REPORTED : CREDENTIALS_IGNORED,
                .only_reports = true,
                .sink = {note, &ctx},
            },
        .as_json = call->as_json,
        .json = &call->json,
        .path = BUFFER_UP_TO(TREE_PATH_MAX),
        .said = BUFFER_UP_TO(OUTPUT_MAX),
    };
    json_open(ctx.json, NULL, '[');
    for (const char **path = call->operands; *path; path++) {
        buffer_clear(&ctx.path);
        buffer_append(&ctx.path, slice_take(slice_of(*path), PATH_MAX));
        if (strcmp(*path, "-") == 0)
            scan_file(&ctx, STDIN_FILENO);
        else
            visit(&ctx, AT_FDCWD, *path);
    }
    return finish(&ctx, &call->error) && !ctx.findings && !ctx.failures;
}

const struct command scan_command = {
    .name = "scan",
    .operands = "PATH...",
    .summary = "Look for the real secrets in files and folders",
    .details = "It finds what the leak guard would, in contents, archives and names; - is stdin.\n"
               "Symbolic links inside a folder are not followed. It exits 1 if it finds a\n"
               "secret, or if something could not be scanned.",
    .example = "docker save agent-image | coatcheck scan -",
    .options = OPTIONS(&strict_option, &json_option),
    .run = run_scan,
};
