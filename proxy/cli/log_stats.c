/* `log stats`. */
#include "proxy/audit/files/sums.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "tokenizer/base/duration.h"

#define REQUEST_TITLES "REQUESTS\tALLOWED\tREFUSED\tFAILED\tUP\tDOWN\t"
#define TOKEN_TITLES "INPUT\tOUTPUT\tCACHE-READ\tCACHE-WRITE\tESTIMATED\t"

enum {
    CELL_SIZE = 32
};

static const struct cli_option by_option = {
    "by", "FIELD", .repeats = true,
    .help = "agent (the default), host, secret, reason, method, rule, model or action"};
static const struct cli_option every_option = {"every", "DURATION",
                                               .help = "Also by periods of this length (1h, 1d)"};

static bool read_grouping(struct call *call, struct audit_grouping *grouping)
{
    if (!call_duration(call, &every_option, NULL, &grouping->bucket_ms))
        return false;
    for (size_t i = 0; i < call_count(call, &by_option); i++) {
        struct error error;
        if (!audit_grouping_add(grouping, slice_of(call_value_at(call, &by_option, i)), &error))
            return call_misuse(call, "--by %s", error.text);
    }
    if (!grouping->field_count && !call_has(call, &every_option))
        grouping->fields[grouping->field_count++] = AUDIT_FIELD_AGENT;
    return true;
}

static void add_object(struct json_writer *json, const struct audit_grouping *grouping,
                       const struct audit_sum *sum, bool is_rest)
{
    char period[MOMENT_TEXT_SIZE];
    moment_format(sum->bucket_start_ms, period);
    json_open(json, NULL, '{');
    if (grouping->bucket_ms)
        json_string(json, "period", is_rest ? NULL : period);
    for (size_t i = 0; i < grouping->field_count; i++)
        json_string(json, audit_field_name(grouping->fields[i]),
                    is_rest || !*sum->keys[i] ? NULL : sum->keys[i]);
    if (is_rest)
        json_bool(json, "others", true);
    audit_sum_write(json, sum);
    json_close(json, '}');
}

static void add_amount(struct table *table, void (*append)(struct buffer *, uint64_t),
                       uint64_t amount)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(CELL_SIZE);
    append(&text, amount);
    table_add_cell(table, buffer_view(&text));
}

/* A `label` stands in place of the keys. */
static void add_row(struct table *table, const struct audit_grouping *grouping,
                    const struct audit_sum *sum, const char *label, bool has_tokens)
{
    char period[MOMENT_TEXT_SIZE];
    moment_format(sum->bucket_start_ms, period);
    if (grouping->bucket_ms)
        table_add_cell(table, slice_of(label ? label : period));
    for (size_t i = 0; i < grouping->field_count; i++) {
        if (label)
            table_add_cell(table, slice_of(i || grouping->bucket_ms ? "" : label));
        else
            table_add_cell(table, slice_of(*sum->keys[i] ? sum->keys[i] : "-"));
    }
    add_amount(table, buffer_append_number, sum->requests);
    add_amount(table, buffer_append_number, sum->allowed);
    add_amount(table, buffer_append_number, sum->refused);
    add_amount(table, buffer_append_number, sum->failed);
    add_amount(table, output_append_size, sum->bytes_up);
    add_amount(table, output_append_size, sum->bytes_down);
    if (has_tokens) {
        add_amount(table, buffer_append_number, sum->tokens.usage.input);
        add_amount(table, buffer_append_number, sum->tokens.usage.output);
        add_amount(table, buffer_append_number, sum->tokens.usage.cache_read);
        add_amount(table, buffer_append_number, sum->tokens.usage.cache_write);
        add_amount(table, buffer_append_number, sum->tokens.estimated_tokens);
    }
    table_add_cell(table, slice_of(*sum->last ? sum->last : "-"));
    table_end_row(table);
}

static bool print_sums(struct call *call, const struct audit_sums *sums,
                       const struct audit_grouping *grouping)
{
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    if (grouping->bucket_ms)
        table_add_title(&table, "period");
    for (size_t i = 0; i < grouping->field_count; i++)
        table_add_title(&table, audit_field_name(grouping->fields[i]));
    bool has_tokens = sums->total.tokens.calls > 0;
    table_add_row(&table, has_tokens ? SLICE(REQUEST_TITLES TOKEN_TITLES "LAST")
                                     : SLICE(REQUEST_TITLES "LAST"));
    json_open(&call->json, NULL, '[');
    for (size_t i = 0; i < sums->count + (sums->rest.requests > 0); i++) {
        bool is_rest = i == sums->count;
        const struct audit_sum *sum = is_rest ? &sums->rest : sums->groups[i];
        if (call->as_json)
            add_object(&call->json, grouping, sum, is_rest);
        else
            add_row(&table, grouping, sum, is_rest ? "(others)" : NULL, has_tokens);
    }
    json_close(&call->json, ']');
    add_row(&table, grouping, &sums->total, "(total)", has_tokens);
    return call_print_table(call, &table);
}

static bool run_stats(struct call *call)
{
    struct audit_query query;
    struct audit_grouping grouping = {0};
    if (!log_filter_parse(call, &query) || !read_grouping(call, &grouping))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    struct progress_line progress;
    query.progress = progress_line_start(&progress, "Counting");
    bool counted = home && audit_sums_make(&sums, home, query, &grouping, NULL, &call->error);
    progress_line_end(&progress);
    log_report_damage(sums.damaged_lines);
    return counted && print_sums(call, &sums, &grouping);
}

const struct command log_stats_command = {
    .name = "log stats",
    .summary = "Sum up requests and tokens by agent, host, secret, reason or model",
    .details = "The busiest come first. Up to three fields combine, as in --by agent,secret,host.\n"
               "A request with several secrets or actions counts for each, but once in the\n"
               "total. One with fallbacks or an advisor counts under its own model. ESTIMATED\n"
               "is the whole cost of the calls whose last counts did not come.",
    .example = "coatcheck log stats --by secret,host --agent builder --since 12h",
    .options = OPTIONS(&by_option, &every_option, &json_option, LOG_FILTER_OPTIONS),
    .run = run_stats,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};
