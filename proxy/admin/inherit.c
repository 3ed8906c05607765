#include "proxy/admin/inherit.h"

#include "proxy/policy/model/action.h"
#include "proxy/policy/model/rate.h"

bool warn_of_siblings(struct batch *batch, const struct batch_entry *entry)
{
    const struct agent_record *agent = (const struct agent_record *)entry->after;
    if (entry->type != &agent_record_type || !agent->subject_uid)
        return true;
    SCOPED(text_list_clear) struct text_list names = {0};
    if (!record_list_linked(&agent_record_type, batch->txn, LINK_SUBJECT, agent->subject_uid,
                            &names, &batch->error->text))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    return names.count < 2 ||
           batch_warn(batch,
                      "the subject of %s has %zu more agent%s, which this does not reach; a change "
                      "of the identity %s reaches all",
                      entry->name, names.count - 1, names.count == 2 ? "" : "s", agent->identity);
}

/* Limits. Each narrow_ function is false without memory. */

typedef bool rate_reader(const char *text, struct rate *rate, struct error *error);

/* The smaller count in the longer window is within both. */
static bool narrow_rate(char **own, const char *other, rate_reader *read)
{
    struct rate ours, theirs;
    if (!other)
        return true;
    if (!*own || !read(*own, &ours, ERROR_IGNORED) || !read(other, &theirs, ERROR_IGNORED))
        return record_set_text(own, other, ERROR_IGNORED);
    struct slice count = slice_of(ours.count < theirs.count ? *own : other);
    struct slice window = slice_of(ours.window_ms > theirs.window_ms ? *own : other);
    count = slice_take(count, slice_find_byte(count, '/'));
    window = slice_drop(window, slice_find_byte(window, '/'));
    SCOPED(buffer_release) struct buffer both = BUFFER_UP_TO(count.length + window.length);
    buffer_append(&both, count);
    buffer_append(&both, window);
    return !both.failed && record_set_text(own, buffer_string(&both), ERROR_IGNORED);
}

/* Whether `limit` lets through all that one item of such a list does. */
typedef bool item_is_within(const struct text_list *limit, const char *item);

static bool secret_is_within(const struct text_list *granted, const char *name)
{
    return text_list_has(granted, name);
}

static bool source_is_within(const struct text_list *ranges, const char *text)
{
    struct cidr inner, outer;
    for (size_t i = 0; i < ranges->count; i++) {
        if (cidr_parse(slice_of(text), &inner, ERROR_IGNORED) &&
            cidr_parse(slice_of(ranges->items[i]), &outer, ERROR_IGNORED) &&
            outer.bits <= inner.bits && cidr_contains(&outer, &inner.first))
            return true;
    }
    return !ranges->count;
}

/* Keeps each item of either list that is within the other. */
static bool narrow_list(struct text_list *own, const struct text_list *other,
                        item_is_within *is_within)
{
    SCOPED(text_list_clear) struct text_list before = *own;
    *own = (struct text_list){0};
    for (size_t i = 0; i < before.count; i++) {
        if (is_within(other, before.items[i]) && !text_list_add(own, before.items[i]))
            return false;
    }
    for (size_t i = 0; i < other->count; i++) {
        if (is_within(&before, other->items[i]) && !text_list_add(own, other->items[i]))
            return false;
    }
    return true;
}

bool narrow_limits(struct agent_record *agent, const struct agent_record *limits,
                   const char **emptied)
{
    bool has_sources = agent->sources.count || limits->sources.count;
    unsigned families =
        action_globs_families(&agent->actions) | action_globs_families(&limits->actions);
    agent->strict |= limits->strict;
    agent->records_steps |= limits->records_steps;
    if (!narrow_rate(&agent->rate, limits->rate, rate_parse) ||
        !narrow_rate(&agent->token_budget, limits->token_budget, token_budget_parse) ||
        !narrow_list(&agent->sources, &limits->sources, source_is_within) ||
        !narrow_list(&agent->actions, &limits->actions, action_glob_is_within))
        return false;
    *emptied = has_sources && !agent->sources.count                 ? "--from"
               : action_globs_families(&agent->actions) != families ? "--action"
                                                                    : NULL;
    return true;
}

static bool narrow_to(struct batch *batch, struct agent_record *heir,
                      const struct agent_record *sibling)
{
    const char *emptied = NULL;
    if (!narrow_list(&heir->secrets, &sibling->secrets, secret_is_within) ||
        !narrow_limits(heir, sibling, &emptied))
        return batch_lacks_memory(batch);
    if (!emptied)
        return true;
    error_set(&batch->error->text,
              "the %s of its agent %s has nothing in common with what a new agent would get",
              emptied, sibling->record.name);
    return batch_fail(batch, ADMIN_DENIED);
}

bool inherit_limits(struct batch *batch, struct agent_record *heir,
                    const struct agent_records *siblings)
{
    for (size_t i = 0; i < siblings->count; i++) {
        if (siblings->items[i].is_edited && !narrow_to(batch, heir, &siblings->items[i]))
            return false;
    }
    return true;
}

/* Rules. One that was inherited is known by being exactly as old as its agent. */

/*
 * An allow that restricts, as with --require-json, also opens its destination, and that is not to
 * be handed on. So the heir is denied the destination.
 */
static bool copy_rule(struct rule_record *copy, const struct rule_record *rule,
                      const struct agent_record *heir, struct error *error)
{
    bool is_allow = rule->action == RULE_ALLOW;
    return rule_record_init(copy, is_allow ? RULE_DENY : rule->action, rule->pattern,
                            heir->record.created_ms, error) &&
           record_set_text(&copy->agent, heir->record.name, error) &&
           text_list_add_all(&copy->methods, &rule->methods) &&
           (is_allow || text_list_add_all(&copy->actions, &rule->actions));
}

static bool is_pending(const struct batch *batch, const struct rule_record *rule)
{
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        if (entry->type == &rule_record_type && entry->after &&
            rule_record_same((const struct rule_record *)entry->after, rule))
            return true;
    }
    return false;
}

static bool inherit_rule(struct batch *batch, const struct agent_record *heir,
                         const struct rule_record *rule, struct text_list *originals)
{
    SCOPED(rule_record_release) struct rule_record copy = {0};
    if (!copy_rule(&copy, rule, heir, &batch->error->text) ||
        !text_list_append(originals, rule->record.name))
        return batch_lacks_memory(batch);
    return is_pending(batch, &copy) || batch_put(batch, &rule_record_type, &copy.record);
}

bool inherit_rules(struct batch *batch, const struct agent_record *heir,
                   const struct agent_records *siblings, struct text_list *originals)
{
    for (size_t i = 0; i < siblings->count; i++) {
        const struct record *sibling = &siblings->items[i].record;
        SCOPED(rule_records_release) struct rule_records rules = {0};
        if (!batch_load_linked(batch, &rule_record_type, LINK_AGENT, sibling->name, &rules.all))
            return false;
        for (size_t k = 0; k < rules.count; k++) {
            const struct rule_record *rule = &rules.items[k];
            bool restricts = rule->action != RULE_ALLOW || rule_record_restricts(rule);
            if (restricts && rule->record.created_ms != sibling->created_ms &&
                !inherit_rule(batch, heir, rule, originals))
                return false;
        }
    }
    return true;
}
