/* `log compress` and `log prune`. */
#include <inttypes.h>

#include "proxy/audit/files/prune.h"
#include "proxy/base/clock.h"
#include "proxy/base/duration.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"
#include "proxy/cli/progress.h"

static const struct cli_option before_option = {
    .name = "before",
    .value = "WHEN",
    .help = "This long ago (90d), or this time (2026-01-31); required",
};
static const struct cli_option dry_run_option = {
    .name = "dry-run",
    .help = "Only say what would be removed",
};

static bool print_haul(struct call *call, const struct audit_haul *haul, const char *verb,
                       const char *if_none)
{
    if (call_switch(call, &json_option, false)) {
        SCOPED(buffer_release) struct buffer printed = BUFFER_UP_TO(OUTPUT_MAX);
        struct json_writer json = {&printed, .is_indented = true};
        json_open(&json, NULL, '{');
        json_number(&json, "files", haul->files);
        json_number(&json, "bytes_before", haul->bytes_before);
        json_number(&json, "bytes_after", haul->bytes_after);
        json_close(&json, '}');
        return output_json(&json, &call->error);
    }
    if (!haul->files)
        return output_line(if_none, &call->error);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&text, "%s %" PRIu64 " file%s of ", verb, haul->files,
                  haul->files == 1 ? "" : "s");
    output_append_size(&text, haul->bytes_before);
    if (haul->bytes_after) {
        buffer_append_text(&text, " to ");
        output_append_size(&text, haul->bytes_after);
    }
    buffer_append_text(&text, ".\n");
    return output_text(&text, &call->error);
}

static bool run_compress(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct progress_line line;
    struct audit_haul haul = {0};
    const struct audit_progress progress = progress_line_start(&line, "Compressing");
    bool done = home && audit_compress(home, progress, &haul, &call->error);
    progress_line_end(&line);
    return done && print_haul(call, &haul, "Compressed", "No finished file is left to compress.");
}

const struct command log_compress_command = {
    .name = "log compress",
    .summary = "Compress the audit log's finished files",
    .details = "They become NAME.jsonl.zst, which every log command and zstd can read. It works\n"
               "while serving, and also indexes any finished file that is not indexed yet.",
    .example = "coatcheck log compress",
    .options = OPTIONS(&json_option),
    .run = run_compress,
};

static bool read_before(struct call *call, int64_t *before_ms)
{
    const char *text = call_value(call, &before_option);
    struct error error;
    if (!text)
        return call_misuse(call, "--before is required");
    if (!moment_parse(text, clock_wall_ms(), before_ms, &error))
        return call_misuse(call, "--before %s", error.text);
    return true;
}

static bool run_prune(struct call *call)
{
    struct progress_line line;
    struct audit_pruning pruning = {
        .is_rehearsal = call_switch(call, &dry_run_option, false),
        .progress = progress_line_start(&line, "Reading"),
    };
    if (!read_before(call, &pruning.before_ms))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct audit_haul haul = {0};
    bool done = home && audit_prune(home, &pruning, &haul, &call->error);
    progress_line_end(&line);
    if (haul.doubted)
        text_notice("warning: damaged files stay, since their age is in doubt (%" PRIu64 "); "
                    "see 'coatcheck log verify'",
                    haul.doubted);
    if (haul.spared)
        text_notice("warning: the disk has no inode for a new file, so a chain's only file stays; "
                    "remove any other file from it, and prune again");
    const char *if_none = haul.doubted || haul.spared
                              ? "Nothing else to remove."
                              : "Nothing to remove: every file has newer records, or is in use.";
    return done &&
           print_haul(call, &haul, pruning.is_rehearsal ? "Would remove" : "Removed", if_none);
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
};
