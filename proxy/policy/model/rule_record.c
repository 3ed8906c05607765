#include "proxy/policy/model/rule_record.h"

#include <string.h>

#include "proxy/policy/model/action.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/requirement.h"

#define AT(member) .offset = offsetof(struct rule_record, member)
#define LIST_SEPARATORS ",;|"

enum {
    RULE_ID_SIZE = 11
};

static const char *const action_names[] = {
    [RULE_ALLOW] = "allow", [RULE_DENY] = "deny", [RULE_ASK] = "ask", NULL};

/* An option that only opens something says so, by narrows_if_cleared: see rule_record_restricts. */
static const struct record_field fields[] = {
    {"action", FIELD_CHOICE, AT(action), .choices = action_names},
    {"pattern", FIELD_TEXT, AT(pattern)},
    {"agent", FIELD_OPTIONAL_TEXT, AT(agent), .absent = "(all)"},
    {"methods", FIELD_LIST, AT(methods), .absent = "any"},
    {"require_json", FIELD_LIST, AT(require_json)},
    {"actions", FIELD_LIST, AT(actions)},
    {"private", FIELD_FLAG, AT(allow_private), narrows_if_cleared},
    {"mask_leaks", FIELD_FLAG, AT(mask_leaks), narrows_if_cleared},
    {"tunnel", FIELD_FLAG, AT(tunnel), narrows_if_cleared},
    {"passes", FIELD_LIST, AT(exemptions), narrows_by_removing, .is_local = true},
};

const struct record_type rule_record_type = {RECORD_RULE, "rule", sizeof(struct rule_record),
                                             fields, COUNT_OF(fields)};

const char *rule_action_name(enum rule_action action)
{
    return action_names[action];
}

bool rule_record_init(struct rule_record *rule, enum rule_action action, const char *pattern,
                      int64_t now_ms, struct error *error)
{
    *rule = (struct rule_record){.action = action};
    char id[RULE_ID_SIZE];
    return record_random_text(id, sizeof id, error) &&
           record_init(&rule->record, id, now_ms, error) &&
           record_set_text(&rule->pattern, pattern, error);
}

bool rule_record_read_pattern(const struct rule_record *rule, struct pattern *pattern,
                              struct error *error)
{
    enum pattern_use use = rule->action == RULE_ALLOW ? PATTERN_ALLOW : PATTERN_DENY;
    if (!pattern_parse(slice_of(rule->pattern), use, pattern, error))
        return false;
    return !rule->allow_private || pattern->hosts != PATTERN_ANY_HOST ||
           error_set(error,
                     "--private needs a host: with * it would open the whole internal network");
}

bool rule_record_pattern(const struct rule_record *rule, struct pattern *pattern,
                         struct error *error)
{
    if (!rule_record_read_pattern(rule, pattern, error))
        return false;
    if (rule->tunnel && (rule->action != RULE_ALLOW || pattern->hosts != PATTERN_ONE_HOST ||
                         !pattern->port || pattern->has_scheme || pattern->path.length))
        return error_set(error,
                         "--tunnel needs an exact HOST:PORT, with no scheme, wildcard or path");
    if (rule->tunnel && (rule->methods.count || rule->mask_leaks))
        return error_set(error,
                         "a tunnel is not inspected, so --method and --on-leak cannot apply");
    if (rule->tunnel && rule->actions.count)
        return error_set(error, "a tunnel is not inspected, so --action cannot apply");
    if (rule->require_json.count && (rule->action != RULE_ALLOW || rule->tunnel))
        return error_set(error, "--require-json belongs to an allow that is no --tunnel");
    return requirements_check(&rule->require_json, error) &&
           action_globs_check_form(&rule->actions, error);
}

/* Whoever closes an address that was pasted with https:// does not mean to leave HTTP open. */
static size_t imply(struct pattern pattern, struct pattern *implied, size_t count)
{
    pattern.has_scheme = pattern.has_scheme && pattern.scheme == SCHEME_HTTP;
    if (implied)
        implied[count] = pattern;
    return count + 1;
}

/* An item that starts with a slash is on the first one's host. A mere word is part of a path. */
static bool read_item(struct slice item, const struct pattern *own, struct pattern *pattern)
{
    *pattern = *own;
    pattern->path = item;
    return slice_starts_with(item, SLICE("/")) ||
           ((slice_contains(item, SLICE("/")) || slice_contains(item, SLICE("."))) &&
            pattern_parse(item, PATTERN_DENY, pattern, ERROR_IGNORED));
}

size_t rule_record_implied(const struct rule_record *rule, const struct pattern *own,
                           struct pattern *implied)
{
    size_t count = 0;
    if (rule->action == RULE_ALLOW)
        return count;
    struct slice rest = own->is_exact ? SLICE("") : own->path;
    struct pattern first = *own;
    first.path = slice_cut_at_any(&rest, LIST_SEPARATORS);
    for (struct pattern item; rest.length;) {
        if (read_item(slice_cut_at_any(&rest, LIST_SEPARATORS), own, &item))
            count = imply(item, implied, count);
    }
    if (count)
        return imply(first, implied, count);
    return own->has_scheme && own->scheme == SCHEME_HTTPS ? imply(*own, implied, count) : count;
}

/* The order of a list does not count, and neither does the spelling of a pattern. */
bool rule_record_same(const struct rule_record *a, const struct rule_record *b)
{
    for (const struct record_field *field = fields; field < fields + COUNT_OF(fields); field++) {
        if (field->is_local || field->offset == offsetof(struct rule_record, pattern))
            continue;
        if (field->type == FIELD_LIST ? !text_list_same(record_field_at(&a->record, field),
                                                        record_field_at(&b->record, field))
                                      : !record_same_field(field, &a->record, &b->record))
            return false;
    }
    struct pattern first;
    struct pattern second;
    return rule_record_pattern(a, &first, ERROR_IGNORED) &&
           rule_record_pattern(b, &second, ERROR_IGNORED) && pattern_equal(&first, &second);
}

bool rule_record_restricts(const struct rule_record *rule)
{
    const struct rule_record bare = {rule->record, rule->action, rule->pattern, rule->agent,
                                     .methods = rule->methods};
    return !record_narrows(&rule_record_type, &rule->record, &bare.record);
}

bool rule_record_check(const struct rule_record *rule, struct error *error)
{
    if (rule->action != RULE_ALLOW && (rule->allow_private || rule->mask_leaks))
        return error_set(error, "--private and --on-leak belong to allow, not to %s",
                         action_names[rule->action]);
    struct pattern pattern;
    return rule_record_pattern(rule, &pattern, error) && methods_check(&rule->methods, error);
}

int rule_record_order(const void *left, const void *right)
{
    const struct record *a = left;
    const struct record *b = right;
    if (a->created_ms != b->created_ms)
        return a->created_ms < b->created_ms ? -1 : 1;
    return strcmp(a->name, b->name);
}

void rule_record_release(struct rule_record *rule)
{
    record_release(&rule_record_type, &rule->record);
}

void rule_records_release(struct rule_records *rules)
{
    record_release_all(&rule_record_type, &rules->all);
}

bool rule_record_closes_tunnel(const struct rule_record *deny, const struct rule_record *tunnel)
{
    struct pattern denied, opened;
    if (deny->action == RULE_ALLOW || !tunnel->tunnel ||
        (deny->agent && tunnel->agent && strcmp(deny->agent, tunnel->agent) != 0) ||
        !pattern_parse(slice_of(deny->pattern), PATTERN_DENY, &denied, ERROR_IGNORED) ||
        !pattern_parse(slice_of(tunnel->pattern), PATTERN_ALLOW, &opened, ERROR_IGNORED))
        return false;
    const struct destination destination = {.scheme =
                                                denied.has_scheme ? denied.scheme : SCHEME_HTTPS,
                                            .host = opened.host,
                                            .port = opened.port};
    return pattern_covers(&denied, &destination);
}
