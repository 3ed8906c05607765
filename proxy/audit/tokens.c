#include "proxy/audit/tokens.h"

#include <inttypes.h>

void token_sum_add(struct token_sum *sum, const struct token_sum *more)
{
    sum->calls += more->calls;
    sum->usage.input += more->usage.input;
    sum->usage.output += more->usage.output;
    sum->usage.cache_read += more->usage.cache_read;
    sum->usage.cache_write += more->usage.cache_write;
    sum->estimated_calls += more->estimated_calls;
    sum->estimated_tokens += more->estimated_tokens;
}

void token_sum_add_call(struct token_sum *sum, const struct audit_call *call)
{
    const struct token_sum one = {.calls = 1,
                                  .usage = call->usage ? *call->usage : (struct usage){0},
                                  .estimated_calls = call->estimated_tokens > 0,
                                  .estimated_tokens = call->estimated_tokens};
    token_sum_add(sum, &one);
}

bool token_sum_add_record(struct token_sum *sum, const cJSON *record)
{
    const cJSON *counts = cJSON_GetObjectItemCaseSensitive(record, "usage");
    if (!counts)
        return false;
    const struct usage usage = {
        .input = audit_json_number(counts, "input_tokens"),
        .output = audit_json_number(counts, "output_tokens"),
        .cache_read = audit_json_number(counts, "cache_read_tokens"),
        .cache_write = audit_json_number(counts, "cache_write_tokens"),
    };
    const struct audit_call call = {
        .usage = &usage, .estimated_tokens = audit_json_number(record, "estimated_tokens")};
    token_sum_add_call(sum, &call);
    return true;
}

static void append_count(struct buffer *out, const char *before, uint64_t count, const char *after)
{
    uint64_t unit = 1;
    while (count / unit >= 1000)
        unit *= 1000;
    buffer_printf(out, "%s%" PRIu64, before, count / unit);
    for (unit /= 1000; unit; unit /= 1000)
        buffer_printf(out, ",%03" PRIu64, count / unit % 1000);
    buffer_append_text(out, after);
}

void token_sum_describe(const struct token_sum *sum, struct buffer *out)
{
    const struct usage *usage = &sum->usage;
    if (usage_counted(usage) || usage->cache_read) {
        append_count(out, "", usage->input, " in");
        append_count(out, ", ", usage->output, " out");
    } else {
        buffer_append_text(out, "no tokens reported");
    }
    if (usage->cache_read)
        append_count(out, ", ", usage->cache_read, " cache read");
    if (usage->cache_write)
        append_count(out, ", ", usage->cache_write, " cache write");
    if (!sum->estimated_calls)
        return;
    buffer_append_text(out, "; ");
    if (sum->calls > 1)
        append_count(out, "", sum->estimated_calls,
                     sum->estimated_calls > 1 ? " calls " : " call ");
    append_count(out, "estimated at ", sum->estimated_tokens, "");
}
