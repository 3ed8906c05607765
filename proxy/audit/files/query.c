#include "proxy/audit/files/query.h"

#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/reason.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/path.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/duration.h"
#include "tokenizer/base/glob.h"

enum {
    STATUS_MIN = 100,
    STATUS_MAX = 999,
    STATUS_CLASS_SIZE = 100,
};

static bool is_verdict(const char *word)
{
    return strcmp(word, "allowed") == 0 || strcmp(word, "refused") == 0 ||
           strcmp(word, "failed") == 0 || strcmp(word, "incomplete") == 0;
}

static bool set_status(struct audit_query *query, struct slice text, struct error *error)
{
    bool is_class = slice_equal_nocase(slice_drop(text, 1), SLICE("xx"));
    uint64_t number = 0;
    bool is_number = slice_to_number(is_class ? slice_take(text, 1) : text, STATUS_MAX, &number);
    query->status_min = (unsigned)number * (is_class ? STATUS_CLASS_SIZE : 1);
    query->status_max = query->status_min + (is_class ? STATUS_CLASS_SIZE - 1 : 0);
    return (is_number && query->status_min >= STATUS_MIN) ||
           error_set(error, "takes an HTTP status (403) or a class of them (4xx)");
}

static bool set_moment(struct audit_query *query, int64_t *bound_ms, const char *text,
                       struct error *error)
{
    if (!moment_parse(text, clock_wall_ms(), bound_ms, error))
        return false;
    if (*bound_ms < 1) /* 0 would be no bound */
        *bound_ms = 1;
    return !query->until_ms || query->since_ms <= query->until_ms ||
           error_set(error, "makes the period end before it begins");
}

static bool set_text(const char **field, const char *value, struct error *error)
{
    *field = value;
    return *value || error_set(error, "cannot be empty");
}

/* Unlike a rule's glob, this one may be `push:?`, or have a star in its kind, as `*:main` has. */
static bool add_action(struct audit_query *query, const char *glob, struct error *error)
{
    struct slice name = slice_of(glob);
    bool has_kind = strcspn(glob, "*") < strcspn(glob, ":") ||
                    (action_cut_kind(&name) < ACTION_KINDS && name.length);
    if (!has_kind || strlen(glob) > GLOB_LENGTH_MAX)
        return error_set(error, "takes KIND:GLOB, as in 'push:agent/*'");
    if (query->action_count == AUDIT_QUERY_ACTIONS_MAX)
        return error_set(error, "can be given at most %d times", AUDIT_QUERY_ACTIONS_MAX);
    query->actions[query->action_count++] = glob;
    return true;
}

bool audit_query_set(struct audit_query *query, const char *name, const char *value,
                     struct error *error)
{
    int64_t time_ms = 0;
    if (strcmp(name, "agent") == 0)
        return set_text(&query->agent, value, error);
    if (strcmp(name, "secret") == 0)
        return set_text(&query->secret, value, error);
    if (strcmp(name, "actor") == 0)
        return set_text(&query->actor, value, error);
    if (strcmp(name, "name") == 0)
        return set_text(&query->name, value, error);
    if (strcmp(name, "method") == 0)
        return strpbrk(value, ", *") ? error_set(error, "takes one method, such as GET")
                                     : set_text(&query->method, value, error);
    if (strcmp(name, "verdict") == 0)
        return is_verdict(value) ? set_text(&query->verdict, value, error)
                                 : error_set(error, "takes allowed, refused, failed or incomplete");
    if (strcmp(name, "reason") == 0)
        return reason_is_name(value) ? set_text(&query->reason, value, error)
                                     : error_set(error, "takes a reason, such as host_not_allowed");
    if (strcmp(name, "host") == 0)
        return pattern_parse(slice_of(value), PATTERN_DENY, &query->pattern, error) &&
                       pattern_check_literal(&query->pattern, error)
                   ? set_text(&query->host, value, error)
                   : error_prefix(error, "takes a pattern");
    if (strcmp(name, "action") == 0)
        return add_action(query, value, error);
    if (strcmp(name, "id") == 0)
        return audit_id_time(slice_of(value), &time_ms)
                   ? set_text(&query->id, value, error)
                   : error_set(error, "takes the 26 letters and digits of a record's id");
    if (strcmp(name, "run") == 0)
        return (audit_id_time(slice_of(value), &time_ms) &&
                slice_to_string(slice_of(value), query->run, sizeof query->run)) ||
               error_set(error, "takes the 26 letters and digits of a run's id");
    if (strcmp(name, "status") == 0)
        return set_status(query, slice_of(value), error);
    if (strcmp(name, "since") == 0)
        return set_moment(query, &query->since_ms, value, error);
    if (strcmp(name, "until") == 0)
        return set_moment(query, &query->until_ms, value, error);
    if (strcmp(name, "limit") == 0)
        return (slice_to_number(slice_of(value), INT64_MAX, &query->limit) && query->limit) ||
               error_set(error, "takes a whole number above zero");
    return error_set(error, "is not a filter");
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
    if (!scheme_parse(audit_json_text(record, "scheme"), &to.scheme) ||
        !slice_to_string(host, to.host.name, sizeof to.host.name) || !pattern_covers(pattern, &to))
        return false;
    /*
     * The filter selects what a deny rule with its pattern would cover. A path that servers read in
     * several ways is matched as it is written.
     */
    struct slice target = audit_json_text(record, "path");
    SCOPED(path_release) struct path path = {.sent = slice_cut(&target, '?')};
    return pattern_matches(pattern, &to, path.sent) ||
           path_match(&path, pattern->path, true) == MATCH_YES;
}

static bool has_action(const cJSON *record, const struct audit_query *query)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(record, "actions")) {
        struct slice action = slice_of(cJSON_GetStringValue(item));
        for (size_t i = 0; i < query->action_count; i++) {
            if (glob_matches_name(slice_of(query->actions[i]), action, false))
                return true;
        }
    }
    return false;
}

static bool is_name_character(char c)
{
    return ascii_is_alnum(c) || c == '_' || c == '-' || c == '.';
}

/* A name does not begin with a dot, so one may follow the dots that continue a detail. */
static bool has_word(struct slice text, const char *word)
{
    for (size_t at = 0; at < text.length; at++) {
        if (text.data[at] == '.')
            continue;
        size_t start = at;
        while (at < text.length && is_name_character(text.data[at]))
            at++;
        /* An edit is written as old->new. */
        bool is_old = at > start && slice_starts_with(slice_drop(text, at - 1), SLICE("->"));
        if (slice_equal((struct slice){text.data + start, at - start - is_old}, slice_of(word)))
            return true;
    }
    return false;
}

static bool changes(const cJSON *record, const char *name)
{
    return has_text(record, "kind", "change") &&
           (has_word(audit_json_text(record, "name"), name) ||
            has_word(audit_json_text(record, "detail"), name));
}

static bool is_step(const cJSON *record)
{
    return cJSON_GetArraySize(cJSON_GetObjectItemCaseSensitive(record, "actions")) ||
           cJSON_GetObjectItemCaseSensitive(record, "usage") ||
           has_text(record, "verdict", "refused") || has_text(record, "kind", "run") ||
           has_text(record, "kind", "gap");
}

bool audit_query_accepts(const struct audit_query *query, const cJSON *record)
{
    const cJSON *folded = cJSON_GetObjectItemCaseSensitive(record, "reasons");
    uint64_t status = audit_json_number(record, "status");
    return (!query->agent || has_text(record, "agent", query->agent)) &&
           (!query->run[0] || has_text(record, "run", query->run)) &&
           (!query->only_run_starts ||
            (has_text(record, "kind", "run") && has_text(record, "action", "start"))) &&
           (!query->verdict || has_text(record, "verdict", query->verdict)) &&
           (!query->reason || has_text(record, "reason", query->reason) ||
            audit_json_number(folded, query->reason)) &&
           (!query->method ||
            slice_equal_nocase(audit_json_text(record, "method"), slice_of(query->method))) &&
           (!query->status_min || (status >= query->status_min && status <= query->status_max)) &&
           (!query->secret || involves_secret(record, query->secret)) &&
           (!query->actor || has_text(record, "actor", query->actor)) &&
           (!query->name || changes(record, query->name)) &&
           (!query->only_steps || is_step(record)) &&
           (!query->action_count || has_action(record, query)) &&
           (!query->host || goes_to(record, &query->pattern));
}

/* Whether JSON spells the text as it is. */
static bool is_plain(const char *text)
{
    while (is_name_character(*text))
        text++;
    return !*text;
}

static bool may_mention(const char *wanted, struct slice start, struct slice end)
{
    return !wanted || slice_contains(end, slice_of(wanted)) ||
           slice_contains(start, slice_of(wanted)) || !is_plain(wanted);
}

/* A host's name ends with the pattern's, and then its string does. */
static bool may_go_to(const struct pattern *pattern, struct slice start, struct slice end)
{
    char ending[sizeof pattern->host.name + 1];
    (void)snprintf(ending, sizeof ending, "%s\"", pattern->host.name);
    return slice_contains(start, slice_of(ending)) || slice_contains(end, slice_of(ending)) ||
           !is_plain(pattern->host.name);
}

static bool may_be_step(struct slice start, struct slice end)
{
    return audit_kind_of(start) != AUDIT_KIND_BEGIN || may_mention("actions", start, end) ||
           may_mention("usage", start, end) || may_mention("refused", start, end);
}

bool audit_query_may_accept_start(const struct audit_query *query, struct slice start)
{
    return (!query->id || slice_equal_nocase(audit_line_id(start), slice_of(query->id))) &&
           may_mention(query->agent, start, SLICE("")) &&
           (!(query->actor || query->name) || audit_kind_of(start) != AUDIT_KIND_REQUEST) &&
           (!query->run[0] || may_mention(query->run, start, SLICE(""))) &&
           (!query->only_run_starts || audit_kind_of(start) == AUDIT_KIND_RUN);
}

bool audit_query_may_accept(const struct audit_query *query, struct slice start, struct slice end)
{
    bool wants_incomplete = slice_equal(slice_of(query->verdict), SLICE("incomplete"));
    return may_mention(query->secret, start, end) && may_mention(query->reason, start, end) &&
           (!query->action_count || may_mention("actions", start, end)) &&
           (!query->host || may_go_to(&query->pattern, start, end)) &&
           (!query->only_steps || may_be_step(start, end)) &&
           ((wants_incomplete && audit_kind_of(end) != AUDIT_KIND_END) ||
            may_mention(query->verdict, start, end));
}
