/* `scan`: the leak guard, run over files. */
#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proxy/cli/commands.h"
#include "proxy/cli/scan_report.h"
#include "proxy/cli/tree.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/guard.h"

enum {
    READ_SIZE = 128 * 1024,
    DECODER_MEMORY_MAX = 256 * 1024 * 1024,
};

static const struct cli_option strict_option = {
    .name = "strict",
    .help = "Also look for unregistered tokens and private keys",
};

static void scan_name(void *context, struct slice path, struct slice name)
{
    struct scan_report *report = context;
    const struct scan_rules *rules = scan_report_begin(report, path, SCAN_PART_NAME);
    if (scan_text(rules, name) == SCAN_FAILED ||
        credential_refuses(rules, (struct credential_window){.text = name}))
        scan_report_failure(report, path, "out of memory");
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

static void scan_file(void *context, struct slice path, int fd)
{
    struct scan_report *report = context;
    struct budget budget = {.limit = DECODER_MEMORY_MAX};
    const struct guard_options options = {
        .rules = *scan_report_begin(report, path, SCAN_PART_CONTENT),
        .mode = GUARD_REFUSE_OUTBOUND,
        .budget = &budget,
    };
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    const char *problem = guard ? read_through(guard, fd) : "out of memory";
    if (problem)
        scan_report_failure(report, path, problem);
    else
        report->files++;
}

static void note_skipped(void *context, struct slice path, const char *why)
{
    scan_report_skip(context, path, why);
}

static void note_failure(void *context, struct slice path, const char *why)
{
    scan_report_failure(context, path, why);
}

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
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_load(home, &call->error);
    if (!snapshot)
        return false;

    const struct scan_rules rules = {
        .shared = snapshot_matcher(snapshot),
        .credentials = strict ? CREDENTIALS_REPORTED : CREDENTIALS_IGNORED,
        .surveys = true,
    };
    SCOPED(scan_report_release) struct scan_report report;
    scan_report_start(&report, &rules, call_switch(call, &json_option, false));
    const struct tree_visitor visitor = {scan_name, scan_file, note_skipped, note_failure, &report};
    for (const char **path = call->operands; *path; path++) {
        if (strcmp(*path, "-") == 0)
            scan_file(&report, SLICE("-"), STDIN_FILENO);
        else
            tree_visit(*path, &visitor);
    }
    return scan_report_finish(&report, &call->error) && !report.findings && !report.failures;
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
