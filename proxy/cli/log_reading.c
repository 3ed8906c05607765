#include "proxy/cli/log_reading.h"

#include <poll.h>
#include <unistd.h>

#include "proxy/audit/files/reader.h"
#include "proxy/base/text.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/served.h"

enum {
    FOLLOW_POLL_MS = 100
};

const struct cli_option log_follow_option = {"follow",
                                             .help = "Keep printing, each request when it ends"};

const struct cli_option log_after_option = {
    "after", "CURSOR", .help = "Only what follows this cursor from --json, or 'start'"};

struct log_reading {
    struct log_printer printer;
    struct audit_reader *reader;
    struct progress_line progress;
    bool shares_terminal; /* with that line */
};

static void reading_release(struct log_reading *reading)
{
    progress_line_end(&reading->progress);
    audit_reader_close(&reading->reader);
}

static bool print_json(void *line, const cJSON *record, struct error *error)
{
    struct json_writer json = {.out = line};
    buffer_clear(line);
    json_tree(&json, NULL, record);
    return output_json(&json, error);
}

static bool print_available(struct log_reading *reading, struct error *error)
{
    const struct log_printer *printer = &reading->printer;
    for (;;) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!audit_reader_next(reading->reader, &record, error))
            return false;
        if (!record)
            break;
        if (reading->shares_terminal)
            progress_line_erase(&reading->progress);
        if (!printer->print(printer->context, record, error))
            return false;
    }
    progress_line_end(&reading->progress);
    return (!printer->flush || printer->flush(printer->context, error)) && output_flush(error);
}

bool log_print_records(struct call *call, struct audit_query query, struct log_printer printer)
{
    query.waits_for_ends = call_switch(call, &log_follow_option, false);
    if (query.waits_for_ends && query.until_ms)
        return call_misuse(call, "--follow has no end, and so takes no --until");
    const char *after = call_value(call, &log_after_option);
    if (after && query.limit)
        return call_misuse(call,
                           "--limit takes the newest records, and so would skip some --after");
    query.wants_cursors = call->as_json;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    SCOPED(reading_release)
    struct log_reading reading = {
        .printer = call->as_json ? (struct log_printer){print_json, .context = &line} : printer,
        .shares_terminal = isatty(STDOUT_FILENO),
    };
    query.progress = progress_line_start(&reading.progress, "Reading");
    bool is_refused = false;
    reading.reader = after ? audit_reader_resume(home, query, after, &is_refused, &call->error)
                           : audit_reader_open(home, query, &call->error);
    if (!reading.reader)
        return is_refused && error_prefix(&call->error, "--after");
    uint64_t damage_reported = 0;
    uint64_t gaps_reported = 0;
    do {
        if (!print_available(&reading, &call->error))
            return false;
        uint64_t damaged = audit_reader_damaged_lines(reading.reader);
        log_report_damage(damaged - damage_reported);
        damage_reported = damaged;
        if (audit_reader_gaps(reading.reader) > gaps_reported)
            text_notice("warning: records were pruned, removed or damaged before they were read; "
                        "a gap stands in their place; see 'coatcheck log verify'");
        gaps_reported = audit_reader_gaps(reading.reader);
        /* The pause ends early only if whoever read our output has gone, as after `| head`. */
        if (!query.waits_for_ends ||
            poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_POLL_MS) > 0)
            return true;
    } while (audit_reader_refresh(reading.reader, &call->error) && served_go_on(call));
    return false;
}
