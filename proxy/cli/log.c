/* `log`. */
#include <poll.h>
#include <unistd.h>

#include "proxy/audit/files/reader.h"
#include "proxy/base/json.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_export.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/log_table.h"
#include "proxy/cli/output.h"
#include "proxy/cli/progress.h"

enum {
    FOLLOW_POLL_MS = 100
};

static const struct cli_option follow_option = {
    .name = "follow",
    .help = "Keep printing, each request when it ends",
};
static const struct cli_option csv_option = {
    .name = "csv",
    .help = "Print CSV that is safe to open in a spreadsheet",
};

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_CSV,
};

struct listing {
    struct audit_reader *reader;
    enum format format;
    struct progress_line progress;
    bool shares_terminal; /* with that line */
    struct log_table table;
    struct buffer line;
    uint64_t damage_reported;
};

static void listing_release(struct listing *listing)
{
    progress_line_end(&listing->progress);
    audit_reader_close(&listing->reader);
    log_table_release(&listing->table);
    buffer_release(&listing->line);
}

static bool print_record(struct listing *listing, const cJSON *record, struct error *error)
{
    if (listing->format == FORMAT_TABLE)
        return log_table_add(&listing->table, record, error);
    buffer_clear(&listing->line);
    if (listing->format == FORMAT_CSV) {
        log_append_csv(&listing->line, record);
    } else {
        log_append_json(&listing->line, record);
        buffer_append_byte(&listing->line, '\n');
    }
    return output_text(&listing->line, error);
}

static bool print_records(struct listing *listing, struct error *error)
{
    for (;;) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!audit_reader_next(listing->reader, &record, error))
            return false;
        if (!record)
            break;
        if (listing->shares_terminal)
            progress_line_erase(&listing->progress);
        if (!print_record(listing, record, error))
            return false;
    }
    progress_line_end(&listing->progress);
    return log_table_print(&listing->table, error) && output_flush(error);
}

static void report_damage(struct listing *listing)
{
    uint64_t damaged = audit_reader_damaged_lines(listing->reader);
    log_report_damage(damaged - listing->damage_reported);
    listing->damage_reported = damaged;
}

/* False if whoever read our output has gone, as after `| head`. */
static bool pause_while_wanted(void)
{
    return poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_POLL_MS) <= 0;
}

static bool read_options(struct call *call, struct audit_query *query, enum format *format)
{
    if (!log_filter_parse(call, query))
        return false;
    query->waits_for_ends = call_switch(call, &follow_option, false);
    bool as_json = call_switch(call, &json_option, false);
    bool as_csv = call_switch(call, &csv_option, false);
    if (as_json && as_csv)
        return call_misuse(call, "choose one of --json and --csv");
    if (query->waits_for_ends && query->until_ms)
        return call_misuse(call, "--follow has no end, and so takes no --until");
    if (as_json || as_csv)
        *format = as_json ? FORMAT_JSON : FORMAT_CSV;
    return true;
}

static bool run_log(struct call *call)
{
    struct audit_query query;
    enum format format = FORMAT_TABLE;
    if (!read_options(call, &query, &format))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(listing_release)
    struct listing listing = {
        .format = format,
        .shares_terminal = isatty(STDOUT_FILENO),
        .table = LOG_TABLE_EMPTY,
        .line = BUFFER_UP_TO(OUTPUT_MAX),
    };
    if (format == FORMAT_CSV)
        log_append_csv_heading(&listing.line);
    query.progress = progress_line_start(&listing.progress, "Reading");
    listing.reader = audit_reader_open(home, query, &call->error);
    if (!listing.reader || !output_text(&listing.line, &call->error))
        return false;
    do {
        if (!print_records(&listing, &call->error))
            return false;
        report_damage(&listing);
        if (!query.waits_for_ends || !pause_while_wanted())
            return true;
    } while (audit_reader_refresh(listing.reader, &call->error));
    return false;
}

const struct command log_command = {
    .name = "log",
    .summary = "Print the audit log, oldest first",
    .details = "One line for each request, for each change to a secret, agent or rule, and for\n"
               "the start and the end of each run. Filters combine. Times are in UTC.",
    .example = "coatcheck log --agent builder --verdict refused --since 12h",
    .options = OPTIONS(&follow_option, &json_option, &csv_option, LOG_FILTER_OPTIONS),
    .run = run_log,
};
