/* The commands that look after the log's files: `log verify`, `checkpoint`, `compress` and `prune`.
 */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "proxy/audit/files/retention.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/input.h"
#include "tokenizer/base/duration.h"

enum {
    REMARKS_SHOWN_MAX = 100 /* of problems, and again of notes */
};

static const struct cli_option checkpoint_option = {
    "checkpoint", "FILE", .help = "Also hold the log to these checkpoints; - for stdin"};
static const struct cli_option public_key_option = {
    "public-key", "HEX", .help = "Check with this key alone, without the master key or the store"};
static const struct cli_option dir_option = {
    "dir", "DIR", .help = "Check a copy of the audit folder, without a home", .is_local = true};

struct verify_report {
    struct call *call;
    uint64_t problems, notes;
};

static void add_remark(void *context, const struct audit_remark *remark)
{
    struct verify_report *report = context;
    struct call *call = report->call;
    if (++*(remark->is_problem ? &report->problems : &report->notes) > REMARKS_SHOWN_MAX)
        return;
    if (call->as_json) {
        json_open(&call->json, NULL, '{');
        json_bool(&call->json, "problem", remark->is_problem);
        json_string(&call->json, "file", remark->file);
        json_number(&call->json, "line", remark->line);
        json_string(&call->json, "text", remark->text);
        json_close(&call->json, '}');
        return;
    }
    buffer_printf(&call->text, "audit/%s", remark->file);
    if (remark->line)
        buffer_printf(&call->text, ":%" PRIu64, remark->line);
    buffer_printf(&call->text, ": %s%s\n", remark->is_problem ? "" : "note: ", remark->text);
}

static bool print_json(struct json_writer *json, const struct audit_totals *totals,
                       struct error *error)
{
    json_close(json, ']');
    json_bool(json, "intact", !totals->problems);
    json_number(json, "problems", totals->problems);
    json_number(json, "chains", totals->chains);
    json_number(json, "files", totals->files);
    json_number(json, "records", totals->lines);
    json_number(json, "unsigned", totals->unsigned_lines);
    json_close(json, '}');
    return output_json(json, error);
}

static void add_count(struct buffer *text, const char *before, uint64_t count, const char *noun)
{
    buffer_printf(text, "%s%" PRIu64 " %s%s", before, count, noun, count == 1 ? "" : "s");
}

static bool print_text(struct verify_report *report, const struct audit_totals *totals,
                       struct error *error)
{
    struct buffer *text = &report->call->text;
    if (report->problems > REMARKS_SHOWN_MAX || report->notes > REMARKS_SHOWN_MAX)
        buffer_printf(text, "Only the first %d problems and notes are shown.\n", REMARKS_SHOWN_MAX);
    if (totals->problems)
        add_count(text, "The log is damaged: ", totals->problems, "problem");
    add_count(text, totals->problems ? " in " : "The log is intact: ", totals->lines, "record");
    add_count(text, ", ", totals->files, "file");
    add_count(text, ", ", totals->chains, "chain");
    if (totals->unsigned_lines)
        buffer_printf(text, "; %" PRIu64 " not signed", totals->unsigned_lines);
    buffer_append_text(text, ".\n");
    return output_text(text, error);
}

static const struct input checkpoints_input = {"checkpoints", AUDIT_CHECKPOINTS_SIZE_MAX,
                                               .is_text_file = true, .option = &checkpoint_option};

static bool read_checkpoints(struct call *call, struct audit_checkpoints *checkpoints)
{
    SCOPED(buffer_release) struct buffer text = {0};
    return input_get(call, &checkpoints_input, &text) &&
           (audit_checkpoints_parse(checkpoints, buffer_view(&text), &call->error) ||
            error_prefix(&call->error, "%s", call_value(call, &checkpoint_option)));
}

/* Sets the inspection's folder if the check is to do without the home's store and keys. */
static bool choose_folder(struct call *call, struct audit_inspection *inspection,
                          char folder[static PATH_MAX])
{
    bool has_key = inspection->public_key || inspection->checkpoints;
    inspection->folder = call_value(call, &dir_option);
    if (inspection->folder || !has_key || (call->served && !inspection->public_key))
        return has_key || !inspection->folder ||
               call_misuse(call, "--dir needs --checkpoint or --public-key");
    char home[PATH_MAX];
    char key_path[PATH_MAX];
    char store[PATH_MAX];
    if (!home_choose(call_value(call, &home_option), home, &call->error) ||
        !home_choose_key(home, key_path, &call->error) ||
        !path_join(store, home, "store", &call->error) ||
        !path_join(folder, home, "audit", &call->error))
        return false;
    if (inspection->public_key || access(key_path, R_OK) != 0 || access(store, R_OK) != 0)
        inspection->folder = folder;
    return true;
}

static bool inspect(struct call *call, struct audit_inspection inspection,
                    struct audit_totals *totals)
{
    char folder[PATH_MAX];
    if (!choose_folder(call, &inspection, folder))
        return false;
    SCOPED(home_close) struct home *home = inspection.folder ? NULL : call_open_home(call);
    if (!inspection.folder && !home)
        return false;
    inspection.home = home;
    struct progress_line line;
    inspection.progress = progress_line_start(&line, "Verifying");
    struct error error; /* also set on the way by what is no failure */
    bool done = audit_inspect(&inspection, totals, &error);
    progress_line_end(&line);
    if (done && !home)
        text_notice("checked with the public key alone, so records that no checkpoint covers "
                    "could have been cut off");
    return done || error_set(&call->error, "%s", error.text);
}

static bool run_verify(struct call *call)
{
    const char *path = call_value(call, &checkpoint_option);
    SCOPED(audit_checkpoints_release) struct audit_checkpoints checkpoints = {0};
    if (path && !read_checkpoints(call, &checkpoints))
        return false;
    struct verify_report report = {.call = call};
    json_open(&call->json, NULL, '{');
    json_open(&call->json, "remarks", '[');
    const struct audit_inspection inspection = {
        .public_key = call_value(call, &public_key_option),
        .checkpoints = path ? &checkpoints : NULL,
        .sink = add_remark,
        .context = &report,
    };
    struct audit_totals totals;
    return inspect(call, inspection, &totals) &&
           (call->as_json ? print_json(&call->json, &totals, &call->error)
                          : print_text(&report, &totals, &call->error)) &&
           !totals.problems;
}

const struct command log_verify_command = {
    .name = "log verify",
    .summary = "Check that the audit log has not been altered",
    .details = "Finds edited, removed and reordered records and removed files, names the place,\n"
               "and then exits with 1. A note says where no signature vouches for the records.\n"
               "A checkpoint holds the public key, so with one the master key is not needed.",
    .example = "coatcheck log verify --checkpoint kept.json",
    .options = OPTIONS(&checkpoint_option, &public_key_option, &dir_option, &json_option),
    .run = run_verify,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ, .inputs = INPUTS(&checkpoints_input)},
};

static bool run_checkpoint(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(AUDIT_CHECKPOINTS_SIZE_MAX);
    struct error error; /* also set on the way by what is no failure */
    if (home && !audit_checkpoint_make(home, &text, &error))
        return error_set(&call->error, "%s", error.text);
    return home && output_text(&text, &call->error);
}

const struct command log_checkpoint_command = {
    .name = "log checkpoint",
    .summary = "Print the audit log's signed head, to keep elsewhere",
    .details = "One line of JSON, with the public key and no secret. With it, 'log verify' finds\n"
               "a cut or rewritten log even if whoever did that had the whole home.",
    .example = "coatcheck log checkpoint >> kept.json",
    .options = OPTIONS(&json_option),
    .run = run_checkpoint,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static const struct cli_option before_option = {
    "before", "WHEN", .help = "This long ago (90d), or this time (2026-01-31); required"};
static const struct cli_option dry_run_option = {"dry-run",
                                                 .help = "Only say what would be removed"};

static bool print_result(struct call *call, const struct audit_retention_result *result,
                         const char *verb, const char *if_none)
{
    if (call->as_json) {
        json_open(&call->json, NULL, '{');
        json_number(&call->json, "files", result->files);
        json_number(&call->json, "bytes_before", result->bytes_before);
        json_number(&call->json, "bytes_after", result->bytes_after);
        json_close(&call->json, '}');
        return output_json(&call->json, &call->error);
    }
    if (!result->files)
        return output_line(if_none, &call->error);
    buffer_append_text(&call->text, verb);
    add_count(&call->text, " ", result->files, "file");
    buffer_append_text(&call->text, " of ");
    output_append_size(&call->text, result->bytes_before);
    if (result->bytes_after) {
        buffer_append_text(&call->text, " to ");
        output_append_size(&call->text, result->bytes_after);
    }
    buffer_append_text(&call->text, ".\n");
    return output_text(&call->text, &call->error);
}

static bool run_compress(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct progress_line line;
    struct audit_retention_result result = {0};
    const struct audit_progress progress = progress_line_start(&line, "Compressing");
    bool done = home && audit_compress(home, progress, &result, &call->error);
    progress_line_end(&line);
    return done &&
           print_result(call, &result, "Compressed", "No finished file is left to compress.");
}

const struct command log_compress_command = {
    .name = "log compress",
    .summary = "Compress the audit log's finished files",
    .details = "They become NAME.jsonl.zst, which every log command and zstd can read. It works\n"
               "while serving, and also indexes any finished file that is not indexed yet.",
    .example = "coatcheck log compress",
    .options = OPTIONS(&json_option),
    .run = run_compress,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool run_prune(struct call *call)
{
    struct progress_line line;
    const struct actor actor = call_actor(call);
    struct audit_pruning pruning = {
        .actor = actor.name,
        .is_dry_run = call_switch(call, &dry_run_option, false),
        .progress = progress_line_start(&line, "Reading"),
    };
    const char *before = call_value(call, &before_option);
    struct error error;
    if (!before)
        return call_misuse(call, "--before is required");
    if (!moment_parse(before, clock_wall_ms(), &pruning.before_ms, &error))
        return call_misuse(call, "--before %s", error.text);
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct audit_retention_result result = {0};
    bool done = home && audit_prune(home, &pruning, &result, &call->error);
    progress_line_end(&line);
    if (result.damaged)
        text_notice("warning: damaged files stay, since their age is in doubt (%" PRIu64 "); "
                    "see 'coatcheck log verify'",
                    result.damaged);
    if (result.without_inode)
        text_notice("warning: the disk has no inode for a new file, so a chain's only file stays; "
                    "remove any other file from it, and prune again");
    const char *if_none = result.damaged || result.without_inode
                              ? "Nothing else to remove."
                              : "Nothing to remove: every file has newer records, or is in use.";
    return done &&
           print_result(call, &result, pruning.is_dry_run ? "Would remove" : "Removed", if_none);
}

const struct command log_prune_command = {
    .name = "log prune",
    .summary = "Remove the audit log's old files",
    .details = "Only whole files go, and only those with no record from WHEN or later. The\n"
               "pruning is signed first, and what remains still verifies. It also works on a\n"
               "full disk.",
    .example = "coatcheck log prune --before 90d",
    .options = OPTIONS(&before_option, &dry_run_option, &json_option),
    .run = run_prune,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
