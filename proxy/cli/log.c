/* `log`. */
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "proxy/audit/reader.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/log_table.h"
#include "proxy/cli/output.h"
#include "tokenizer/base/utf8.h"

enum {
    FOLLOW_POLL_MS = 100
};

static const struct cli_option follow_option = {
    .name = "follow",
    .help = "Keep printing, each request when it ends",
};

struct listing {
    struct audit_reader *reader;
    bool as_json;
    struct log_table table;
    struct buffer line;
    uint64_t damage_reported;
};

static void listing_release(struct listing *listing)
{
    audit_reader_close(&listing->reader);
    log_table_release(&listing->table);
    buffer_release(&listing->line);
}

/* cJSON escapes only what JSON requires, which leaves some that would steer a terminal. */
static void append_for_terminal(struct buffer *out, struct slice json)
{
    while (json.length) {
        size_t size = 0;
        while (size < json.length && json.data[size] >= ' ' && json.data[size] <= '~')
            size++;
        uint32_t code = ' ';
        size = size ? size : utf8_decode(json, &code);
        if (size && utf8_is_printable(code))
            buffer_append(out, slice_take(json, size));
        else
            buffer_printf(out, "\\u%04x", size ? code : 0xfffd);
        json = slice_drop(json, size ? size : 1);
    }
}

static bool print_json(struct buffer *line, const cJSON *record, struct error *error)
{
    char *json = cJSON_PrintUnformatted(record);
    if (!json)
        return error_set(error, "out of memory");
    buffer_clear(line);
    append_for_terminal(line, slice_of(json));
    buffer_append_byte(line, '\n');
    cJSON_free(json);
    return output_text(line, error);
}

static bool print_records(struct listing *listing, struct error *error)
{
    for (;;) {
        SCOPED(audit_json_free) cJSON *record = NULL;
        if (!audit_reader_next(listing->reader, &record, error))
            return false;
        if (!record)
            return log_table_print(&listing->table, error) && output_flush(error);
        if (!(listing->as_json ? print_json(&listing->line, record, error)
                               : log_table_add(&listing->table, record, error)))
            return false;
    }
}

static void report_damage(struct listing *listing)
{
    uint64_t damaged = audit_reader_damaged_lines(listing->reader);
    if (damaged > listing->damage_reported)
        text_notice("damaged lines were passed over (%" PRIu64 "); run 'coatcheck log verify'",
                    damaged - listing->damage_reported);
    listing->damage_reported = damaged;
}

/* False if whoever read our output has gone, as after `| head`. */
static bool pause_while_wanted(void)
{
    return poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_POLL_MS) <= 0;
}

static bool run_log(struct call *call)
{
    struct audit_query query;
    if (!log_filter_parse(call, &query))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    bool follow = call_switch(call, &follow_option, false);
    query.waits_for_ends = follow;
    SCOPED(listing_release)
    struct listing listing = {
        .reader = audit_reader_open(home, query, &call->error),
        .as_json = call_switch(call, &json_option, false),
        .table = LOG_TABLE_EMPTY,
        .line = BUFFER_UP_TO(OUTPUT_MAX),
    };
    if (!listing.reader)
        return false;
    do {
        if (!print_records(&listing, &call->error))
            return false;
        report_damage(&listing);
        if (!follow || !pause_while_wanted())
            return true;
    } while (audit_reader_refresh(listing.reader, &call->error));
    return false;
}

const struct command log_command = {
    .name = "log",
    .summary = "Print the audit log, oldest first",
    .details = "One line for each request, and for each change to a secret, agent or rule.\n"
               "Filters combine. Times are in UTC.",
    .example = "coatcheck log --agent builder --verdict refused --since 12h",
    .options = OPTIONS(&follow_option, &json_option, LOG_FILTER_OPTIONS),
    .run = run_log,
};
