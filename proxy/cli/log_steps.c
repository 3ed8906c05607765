/*
 * `log steps`: what an agent did, in order. Agents and models chose much of the text. It is made
 * printable and never reaches the margin of times and labels, so it cannot pass for an entry.
 */
#include <inttypes.h>
#include <sys/param.h>
#include <unistd.h>

#include "proxy/audit/tokens.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/log_reading.h"
#include "proxy/cli/record_text.h"
#include "tokenizer/base/encode.h"

#define CUT_MARK "[...]"

enum {
    DATE_LENGTH = sizeof "2026-01-31" - 1,
    CLOCK_LENGTH = sizeof "09:30:00" - 1,
    LABEL_WIDTH = sizeof "refused" - 1,
    MARGIN = CLOCK_LENGTH + 2 + LABEL_WIDTH + 2,
    /* Of the lines on which a text goes on. */
    HANGING_INDENT = 2,
    COLUMNS_USUAL = 100,
    COLUMNS_MIN = 40,
    /* No character before this takes two columns. */
    FIRST_WIDE_CHARACTER = 0x1100,
    STEP_LINES_MAX = 2,
    TEXT_LINES_MAX = 4,
    ACTIONS_SHOWN = 6,
};

static const struct cli_option full_option = {"full", .help = "Neither wrap nor cut long lines"};

struct step_listing {
    size_t width; /* of what follows the margin */
    size_t actions_shown;
    struct buffer out;
    struct buffer text;    /* of the line that is being made */
    struct buffer heading; /* the last one that was printed */
    struct token_sum tokens;
};

static void listing_release(struct step_listing *listing)
{
    buffer_release(&listing->out);
    buffer_release(&listing->text);
    buffer_release(&listing->heading);
}

/* Layout. */

static size_t terminal_columns(const struct call *call)
{
    return call->columns ? MAX(call->columns, COLUMNS_MIN) : COLUMNS_USUAL;
}

/* The start of the text that fits. In doubt a character is wide, so no terminal wraps a line. */
static struct slice take_columns(struct slice text, size_t columns)
{
    size_t length = 0;
    for (size_t used = 0; length < text.length;) {
        uint32_t code = 0;
        size_t size = utf8_decode(slice_drop(text, length), &code);
        used += code < FIRST_WIDE_CHARACTER ? 1 : 2;
        if (used > columns)
            break;
        length += MAX(size, 1);
    }
    return slice_take(text, length);
}

/* Ends the line at a space, if that leaves more than half of it. */
static struct slice take_words(struct slice text, size_t columns)
{
    struct slice line = take_columns(text, columns);
    for (size_t end = line.length; line.length < text.length && end > line.length / 2; end--) {
        if (text.data[end] == ' ')
            return slice_take(text, end);
    }
    return line;
}

/* Moves the listing's text to its output, on at most `lines` lines. */
static void put_text(struct step_listing *listing, struct slice clock, const char *label,
                     size_t lines)
{
    struct buffer *out = &listing->out;
    buffer_printf(out, "%-*.*s  %-*s  ", CLOCK_LENGTH, SLICE_ARGS(clock), LABEL_WIDTH, label);
    struct slice rest = buffer_view(&listing->text);
    for (size_t width = listing->width;; width = listing->width - HANGING_INDENT) {
        struct slice line = take_words(rest, width);
        bool is_cut = !--lines && line.length < rest.length;
        buffer_append(out, is_cut ? take_columns(rest, width - SLICE(CUT_MARK).length) : line);
        buffer_append_text(out, is_cut ? CUT_MARK "\n" : "\n");
        rest = slice_trim(slice_drop(rest, line.length));
        if (is_cut || !rest.length)
            break;
        buffer_printf(out, "%*s", MARGIN + HANGING_INDENT, "");
    }
    out->failed |= listing->text.failed;
    buffer_clear(&listing->text);
}

/* The part of a record's time, if that is one. */
static struct slice time_part(const cJSON *record, size_t start, size_t length)
{
    struct slice time = audit_json_text(record, "time");
    return text_is_visible(time) ? slice_take(slice_drop(time, start), length) : SLICE("");
}

static void put_entry(struct step_listing *listing, const cJSON *record, const char *label)
{
    put_text(listing, time_part(record, DATE_LENGTH + 1, CLOCK_LENGTH), label, TEXT_LINES_MAX);
}

/* A further line of an entry. */
static void put_more(struct step_listing *listing, size_t lines)
{
    if (buffer_length(&listing->text))
        put_text(listing, SLICE(""), "", lines);
}

/* The day and the agent, whenever either changes. */
static void put_heading(struct step_listing *listing, const cJSON *record)
{
    struct buffer *text = &listing->text;
    buffer_append(text, time_part(record, 0, DATE_LENGTH));
    if (!record_append_text(text, "  ", record, "agent"))
        record_append_text(text, "  ", record, "client");
    if (!slice_equal(buffer_view(text), buffer_view(&listing->heading))) {
        struct slice fitting = take_columns(buffer_view(text), MARGIN + listing->width);
        buffer_printf(&listing->out, "%s%.*s\n", buffer_length(&listing->heading) ? "\n" : "",
                      SLICE_ARGS(fitting));
        buffer_clear(&listing->heading);
        buffer_append(&listing->heading, buffer_view(text));
    }
    buffer_clear(text);
}

/* Entries. */

/* Arguments may be indented JSON, which reads better on one line than with its breaks escaped. */
static void append_arguments(struct buffer *text, struct slice arguments)
{
    while (arguments.length) {
        struct slice line = slice_trim(slice_cut(&arguments, '\n'));
        buffer_append_text(text, line.length ? " " : "");
        text_append_printable(text, line);
    }
}

static void put_steps(struct step_listing *listing, const cJSON *record)
{
    const cJSON *step = NULL;
    cJSON_ArrayForEach (step, cJSON_GetObjectItemCaseSensitive(record, "steps")) {
        if (!record_append_text(&listing->text, "> ", step, "name"))
            buffer_append_text(&listing->text, "> ?");
        append_arguments(&listing->text, audit_json_text(step, "arguments"));
        if (audit_json_is_true(step, "arguments_truncated"))
            buffer_append_text(&listing->text, CUT_MARK);
        put_more(listing, STEP_LINES_MAX);
    }
    uint64_t omitted = audit_json_number(record, "steps_omitted");
    if (omitted)
        buffer_printf(&listing->text, "and %" PRIu64 " more that were not recorded", omitted);
    put_more(listing, 1);
}

/* The detail says more than a reason's meaning, where there is one. */
static void put_reason(struct step_listing *listing, const cJSON *record)
{
    struct buffer *text = &listing->text;
    const char *meaning = record_meaning(audit_json_text(record, "reason"));
    if (record_append_text(text, "", record, "reason") &&
        !record_append_text(text, ": ", record, "detail") && meaning)
        buffer_printf(text, ": %s", meaning);
    put_more(listing, TEXT_LINES_MAX);
}

/* A request that was let through may still have been turned down by its origin. */
static void append_error_status(struct buffer *text, const cJSON *record)
{
    uint64_t status = audit_json_number(record, "status");
    if (status >= 300 && !audit_json_text(record, "reason").length)
        buffer_printf(text, "  [answered %" PRIu64 "]", status);
}

/* The fetches that a call asked for, and any model past its first. */
static void put_other_actions(struct step_listing *listing, const cJSON *record, const char *model)
{
    size_t count = 0;
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(record, "actions")) {
        struct slice action = slice_of(cJSON_GetStringValue(item));
        bool is_named = model && slice_drop(action, SLICE("model:").length).data == model;
        if (is_named || count++ >= listing->actions_shown)
            continue;
        buffer_append_text(&listing->text, count > 1 ? ", " : "with ");
        text_append_printable(&listing->text, action);
    }
    if (count > listing->actions_shown)
        buffer_printf(&listing->text, " and %zu more", count - listing->actions_shown);
    put_more(listing, TEXT_LINES_MAX);
}

static void put_call(struct step_listing *listing, const cJSON *record,
                     const struct token_sum *tokens)
{
    struct buffer *text = &listing->text;
    const char *model = audit_json_model(record);
    text_append_printable(text, slice_of(model ? model : "?"));
    buffer_append_text(text, "  ");
    token_sum_describe(tokens, text);
    append_error_status(text, record);
    put_entry(listing, record, "model");
    put_other_actions(listing, record, model);
    put_steps(listing, record);
}

static const char *label_of(const cJSON *record)
{
    static const char *const labels[] = {"allowed", "refused", "failed"};
    struct slice verdict = audit_json_text(record, "verdict");
    for (size_t i = 0; i < COUNT_OF(labels); i++) {
        if (slice_equal(verdict, slice_of(labels[i])))
            return labels[i];
    }
    return record_is_unanswered(record) ? "held" : "begun";
}

static void put_request(struct step_listing *listing, const cJSON *record)
{
    struct buffer *text = &listing->text;
    uint64_t count = audit_json_number(record, "count");
    if (record_has_actions(record))
        record_append_actions(text, record, listing->actions_shown);
    else if (!record_append_text(text, "", record, "method"))
        buffer_append_text(text, "a connection");
    if (audit_json_text(record, "host").length)
        buffer_append_text(text, record_has_actions(record) ? " at " : " ");
    record_append_place(text, record);
    append_error_status(text, record);
    if (count)
        buffer_printf(text, "  [stands for %" PRIu64 "]", count);
    put_entry(listing, record, label_of(record));
}

static void put_run(struct step_listing *listing, const cJSON *record)
{
    bool is_start = slice_equal(audit_json_text(record, "action"), SLICE("start"));
    if (is_start)
        record_append_text(&listing->text, "", record, "command");
    else if (cJSON_IsNumber(cJSON_GetObjectItemCaseSensitive(record, "exit_status")))
        buffer_printf(&listing->text, "status %" PRIu64, audit_json_number(record, "exit_status"));
    else
        buffer_append_text(&listing->text, "status unknown");
    put_entry(listing, record, is_start ? "run" : "exit");
}

static bool print_record(void *context, const cJSON *record, struct error *error)
{
    struct step_listing *listing = context;
    struct slice kind = audit_json_text(record, "kind");
    struct token_sum tokens = {0};
    buffer_clear(&listing->out);
    put_heading(listing, record);
    if (slice_equal(kind, SLICE("run"))) {
        put_run(listing, record);
    } else if (slice_equal(kind, SLICE("gap"))) {
        buffer_printf(&listing->text, "%" PRIu64 " lost while the log could not be written",
                      audit_json_number(record, "count"));
        put_entry(listing, record, "gap");
    } else if (token_sum_add_record(&tokens, record)) {
        token_sum_add_record(&listing->tokens, record);
        put_call(listing, record, &tokens);
    } else {
        put_request(listing, record);
    }
    put_reason(listing, record);
    return output_text(&listing->out, error);
}

static bool print_total(struct step_listing *listing, struct error *error)
{
    uint64_t calls = listing->tokens.calls;
    if (!calls)
        return true;
    buffer_clear(&listing->out);
    buffer_append_byte(&listing->out, '\n');
    buffer_printf(&listing->text, "%" PRIu64 " model call%s  ", calls, calls > 1 ? "s" : "");
    token_sum_describe(&listing->tokens, &listing->text);
    put_text(listing, SLICE(""), "total", TEXT_LINES_MAX);
    return output_text(&listing->out, error);
}

static bool run_steps(struct call *call)
{
    struct audit_query query;
    if (!log_filter_parse(call, &query))
        return false;
    query.only_steps = true;
    bool is_full = call_switch(call, &full_option, false);
    SCOPED(listing_release)
    struct step_listing listing = {
        .width = is_full ? OUTPUT_MAX : terminal_columns(call) - MARGIN,
        .actions_shown = is_full ? SIZE_MAX : ACTIONS_SHOWN,
        .out = BUFFER_UP_TO(OUTPUT_MAX),
        .text = BUFFER_UP_TO(OUTPUT_MAX),
        .heading = BUFFER_UP_TO(OUTPUT_MAX),
    };
    return log_print_records(call, query,
                             (struct log_printer){print_record, .context = &listing}) &&
           print_total(&listing, &call->error);
}

const struct command log_steps_command = {
    .name = "log steps",
    .summary = "Print what agents did: model calls, tools, actions and refusals",
    .details = "Each call to a model has its tokens, and a > for each tool that the model asked\n"
               "for, with its arguments under --record steps. Times are in UTC.",
    .example = "coatcheck log steps --last-run",
    .options = OPTIONS(&log_follow_option, &full_option, &json_option, LOG_FILTER_OPTIONS),
    .run = run_steps,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};
