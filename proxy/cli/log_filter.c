#include "proxy/cli/log_filter.h"

#include <string.h>
#include <time.h>

#include "proxy/base/clock.h"
#include "proxy/cli/duration.h"
#include "tokenizer/base/ascii.h"

const struct cli_option log_agent_option = {
    .name = "agent",
    .value = "NAME",
    .help = "Only this agent's requests",
};
const struct cli_option log_host_option = {
    .name = "host",
    .value = "PATTERN",
    .help = "Only requests to these destinations",
};
const struct cli_option log_secret_option = {
    .name = "secret",
    .value = "NAME",
    .help = "Only requests that used this secret, or in which it was found",
};
const struct cli_option log_verdict_option = {
    .name = "verdict",
    .value = "VERDICT",
    .help = "Only allowed, refused, failed or incomplete requests",
};
const struct cli_option log_since_option = {
    .name = "since",
    .value = "WHEN",
    .help = "From this long ago (15m), or this time (2026-01-31T09:30Z)",
};

static const char *const VERDICTS[] = {"allowed", "refused", "failed", "incomplete"};

static bool is_verdict(const char *word)
{
    for (size_t i = 0; i < COUNT_OF(VERDICTS); i++) {
        if (strcmp(word, VERDICTS[i]) == 0)
            return true;
    }
    return false;
}

/* Steps over `format` if the text starts with it; else leaves everything as it was. */
static bool take_part(const char **text, const char *format, struct tm *parts)
{
    struct tm attempt = *parts;
    const char *rest = strptime(*text, format, &attempt);
    if (rest) {
        *text = rest;
        *parts = attempt;
    }
    return rest != NULL;
}

static int64_t take_fraction_ms(const char **text)
{
    int64_t ms = 0;
    if (**text != '.')
        return 0;
    for (int64_t weight = 100; ascii_is_digit(*++*text); weight /= 10)
        ms += (**text - '0') * weight;
    return ms;
}

/* RFC 3339, of which all but the date may be left out. With no zone it is UTC, as in the log. */
static bool parse_moment(const char *text, int64_t *ms)
{
    struct tm parts = {0};
    int64_t fraction_ms = 0;
    if (!take_part(&text, "%Y-%m-%d", &parts))
        return false;
    if (take_part(&text, "T%H:%M", &parts) || take_part(&text, " %H:%M", &parts)) {
        if (take_part(&text, ":%S", &parts))
            fraction_ms = take_fraction_ms(&text);
        take_part(&text, "%z", &parts);
    }
    const struct tm typed = parts;
    *ms = (timegm(&parts) - typed.tm_gmtoff) * 1000 + fraction_ms;
    /* timegm would turn 30 February into a day in March. */
    return !*text && parts.tm_mday == typed.tm_mday;
}

static bool parse_since(struct call *call, int64_t *since_ms)
{
    const char *text = call_value(call, &log_since_option);
    if (!text || parse_moment(text, since_ms))
        return true;
    int64_t ago_ms = 0;
    if (!duration_parse(slice_of(text), &ago_ms, &call->error))
        return call_misuse(call, "--since takes a duration (90s, 15m, 12h, 30d), a date "
                                 "(2026-01-31) or a time (2026-01-31T09:30:00Z)");
    *since_ms = clock_wall_ms() - ago_ms;
    return true;
}

bool log_filter_parse(struct call *call, struct log_filter *filter)
{
    *filter = (struct log_filter){
        .agent = call_value(call, &log_agent_option),
        .secret = call_value(call, &log_secret_option),
        .verdict = call_value(call, &log_verdict_option),
        .host = call_value(call, &log_host_option),
    };
    if (filter->verdict && !is_verdict(filter->verdict))
        return call_misuse(call, "--verdict takes allowed, refused, failed or incomplete");
    if (filter->host &&
        !pattern_parse(slice_of(filter->host), PATTERN_DENY, &filter->pattern, &call->error))
        return call_blame(call, &log_host_option);
    return parse_since(call, &filter->since_ms);
}

static bool has_text(const cJSON *object, const char *key, const char *wanted)
{
    return slice_equal(audit_json_text(object, key), slice_of(wanted));
}

static bool involves_secret(const cJSON *record, const char *name)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(record, "secrets")) {
        if (slice_equal(slice_of(cJSON_GetStringValue(item)), slice_of(name)))
            return true;
    }
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(record, "findings")) {
        if (has_text(item, "secret", name))
            return true;
    }
    return false;
}

static bool goes_to(const cJSON *record, const struct pattern *pattern)
{
    struct destination to = {.port = (uint16_t)audit_json_number(record, "port")};
    struct slice host = audit_json_text(record, "host");
    struct ip ip;
    to.host.is_ip = ip_parse(host, &ip);
    return scheme_parse(audit_json_text(record, "scheme"), &to.scheme) &&
           slice_to_string(host, to.host.name, sizeof to.host.name) &&
           pattern_matches(pattern, &to, audit_json_text(record, "path"));
}

bool log_filter_accepts(const struct log_filter *filter, const cJSON *record)
{
    return (!filter->agent || has_text(record, "agent", filter->agent)) &&
           (!filter->verdict || has_text(record, "verdict", filter->verdict)) &&
           (!filter->secret || involves_secret(record, filter->secret)) &&
           (!filter->host || goes_to(record, &filter->pattern));
}
