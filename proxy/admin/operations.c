/* What each operation does to a batch, and says of itself in the log. */
#include "proxy/admin/describe.h"
#include "proxy/admin/inherit.h"
#include "proxy/base/text.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/model/exemption.h"
#include "proxy/state/approval.h"
#include "tokenizer/base/duration.h"

#define SUMMARY(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(STORE_SIZE_MAX)

/* Adding */

/* The rules or captures for one agent, or with NULL for all, as the batch has left them so far. */
static bool load_siblings(struct batch *batch, const struct record_type *type, const char *agent,
                          struct record_array *siblings)
{
    struct record_array stored = {0};
    bool is_loaded = batch_load_linked(batch, type, LINK_AGENT, agent, &stored);
    for (size_t i = 0; is_loaded && i < stored.count; i++) {
        const struct record *record = record_at(type, stored, i);
        is_loaded = batch_peek(batch, type, record->name) ||
                    record_append(type, siblings, record) || batch_lacks_memory(batch);
    }
    record_release_all(type, &stored);
    for (const struct batch_entry *entry = batch->first; is_loaded && entry; entry = entry->next) {
        if (entry->type == type && entry->after &&
            slice_equal(slice_of(record_agent(type, entry->after)), slice_of(agent)))
            is_loaded = record_append(type, siblings, entry->after) || batch_lacks_memory(batch);
    }
    return is_loaded;
}

static bool warn_if_closed(struct batch *batch, const struct rule_record *tunnel,
                           const struct rule_record *deny)
{
    return !rule_record_closes_tunnel(deny, tunnel) ||
           batch_warn(batch,
                      "the tunnel to %s is refused wherever '%s %s' applies, %ssince it could "
                      "not keep to that rule",
                      tunnel->pattern, rule_action_name(deny->action), deny->pattern,
                      deny->actions.count ? "whatever the action, " : "");
}

static bool has_limits(const struct agent_record *agent)
{
    return agent && (agent->actions.count || agent->token_budget);
}

/* An agent's limits name no host, so they close no tunnel, as those of a rule or a secret do. */
static bool warn_if_unlimited(struct batch *batch, const struct rule_record *rule,
                              const struct agent_record *agent)
{
    /* An issuer may not read the rules. */
    return !rule->tunnel || !has_limits(agent) ||
           batch_warn(batch,
                      "the tunnel to %s is not inspected, so no --action or --tokens of the agent "
                      "%s holds in it",
                      batch->issuer ? "one host" : rule->pattern, agent->record.name);
}

static bool warn_of_agents(struct batch *batch, const struct rule_record *tunnel)
{
    if (tunnel->agent) {
        const struct batch_entry *entry = batch_find(batch, &agent_record_type, tunnel->agent);
        return entry && warn_if_unlimited(batch, tunnel, (const struct agent_record *)entry->after);
    }
    /* A damaged agent is no reason to refuse the rule. */
    SCOPED(agent_records_release) struct agent_records agents = {0};
    if (!record_load_all(&agent_record_type, batch->txn, &agents.all, ERROR_IGNORED))
        return true;
    for (size_t i = 0; i < agents.count; i++) {
        if (has_limits(&agents.items[i]))
            return warn_if_unlimited(batch, tunnel, &agents.items[i]);
    }
    return true;
}

static bool warn_of_new_limits(struct batch *batch, const struct batch_entry *entry)
{
    const struct agent_record *agent = (const struct agent_record *)entry->after;
    if (entry->type != &agent_record_type || !has_limits(agent) ||
        has_limits((const struct agent_record *)entry->before))
        return true;
    SCOPED(rule_records_release) struct rule_records rules = {0};
    bool is_done = load_siblings(batch, &rule_record_type, NULL, &rules.all) &&
                   load_siblings(batch, &rule_record_type, agent->record.name, &rules.all);
    for (size_t i = 0; is_done && i < rules.count; i++)
        is_done = warn_if_unlimited(batch, &rules.items[i], agent);
    return is_done;
}

static bool warn_of_tunnels(struct batch *batch, const struct rule_record *rule)
{
    if (rule->action == RULE_ALLOW && !rule->tunnel)
        return true;
    SCOPED(rule_records_release) struct rule_records others = {0};
    bool is_done = rule->agent
                       ? load_siblings(batch, &rule_record_type, NULL, &others.all) &&
                             load_siblings(batch, &rule_record_type, rule->agent, &others.all)
                       : rule_records_load(batch->txn, &others, &batch->error->text) ||
                             batch_fail(batch, ADMIN_UNAVAILABLE);
    for (size_t i = 0; is_done && i < others.count; i++)
        is_done = warn_if_closed(batch, rule, &others.items[i]) &&
                  warn_if_closed(batch, &others.items[i], rule);
    return is_done && (!rule->tunnel || warn_of_agents(batch, rule));
}

static bool has_all(const struct text_list *list, const struct text_list *wanted)
{
    for (size_t i = 0; i < wanted->count; i++) {
        if (!text_list_has(list, wanted->items[i]))
            return false;
    }
    return true;
}

/* An endpoint has one capture, so one that is there must serve for the new one. */
static bool check_serves(struct batch *batch, const struct capture_record *present,
                         const struct admin_op *op)
{
    const struct capture_record *wanted = (const struct capture_record *)op->record;
    if (op->verb != ADMIN_ADD_SAFEGUARD && !capture_record_same(present, wanted))
        error_set(&batch->error->text,
                  "that endpoint has a capture with other settings; 'coatcheck capture rm %s' "
                  "removes it, and its tokens",
                  present->record.name);
    else if (!has_all(&present->fields, &wanted->fields) ||
             !has_all(&present->hosts, &wanted->hosts))
        error_set(&batch->error->text,
                  "nothing was added: %s has a capture that lacks a field or a host of the "
                  "preset's; 'coatcheck capture rm %s' removes it, and its tokens",
                  wanted->pattern, present->record.name);
    else
        return true;
    return batch_fail(batch, ADMIN_CONFLICT);
}

static bool name_result(struct batch *batch, const struct record *record)
{
    return text_list_append(&batch->result->names, record->name) || batch_lacks_memory(batch);
}

/* A rule or a capture that is there already lends its id, so that a script can be run again. */
static bool find_duplicate(struct batch *batch, const struct admin_op *op, bool *has_duplicate)
{
    bool is_rule = op->type == &rule_record_type;
    const void *wanted = op->record;
    struct record_array siblings = {0};
    bool is_done = load_siblings(batch, op->type, record_agent(op->type, wanted), &siblings);
    for (size_t i = 0; is_done && !*has_duplicate && i < siblings.count; i++) {
        const void *other = record_at(op->type, siblings, i);
        *has_duplicate =
            is_rule ? rule_record_same(other, wanted) : capture_record_conflicts(other, wanted);
        if (*has_duplicate)
            is_done = (is_rule || check_serves(batch, other, op)) && name_result(batch, other);
    }
    record_release_all(op->type, &siblings);
    return is_done && (*has_duplicate || !is_rule || warn_of_tunnels(batch, wanted));
}

static void summarise(struct buffer *summary, const struct batch *batch, const struct admin_op *op,
                      const struct record *record)
{
    struct properties properties = describe_record(op->type, record, batch->now_ms);
    /* Among a preset's rules, a capture says what it is. */
    if (op->verb == ADMIN_ADD_SAFEGUARD) {
        properties_find(&properties, "pattern")->key = "capture";
        properties_find(&properties, "ttl")->incidental = true;
    }
    if (op->verb == ADMIN_IMPORT)
        buffer_printf(summary, "%s:", record->name);
    properties_append_summary(summary, &properties);
}

static bool has_id(const struct record_type *type)
{
    return type == &rule_record_type || type == &capture_record_type;
}

bool stage_add(struct batch *batch, const struct admin_op *op)
{
    bool has_duplicate = false;
    if (has_id(op->type) && !find_duplicate(batch, op, &has_duplicate))
        return false;
    if (has_duplicate)
        return true;
    SUMMARY(summary);
    summarise(&summary, batch, op, op->record);
    const struct batch_entry *entry = batch_put(batch, op->type, op->record);
    return entry && warn_of_new_limits(batch, entry) && name_result(batch, op->record) &&
           batch_log(batch, op->record->name, &summary);
}

/* Changing and removing */

static bool check_uid(struct batch *batch, const struct admin_op *op, const struct record *record)
{
    if (!op->if_uid || text_equal(record->uid, op->if_uid))
        return true;
    error_set(&batch->error->text, "the %s %s was removed and added again", op->type->noun,
              op->name);
    return batch_fail(batch, ADMIN_CONFLICT);
}

static struct batch_entry *begin_edit(struct batch *batch, const struct admin_op *op)
{
    struct batch_entry *entry = batch_edit(batch, op->type, op->name);
    return entry && check_uid(batch, op, entry->after) ? entry : NULL;
}

static bool rotate(struct batch *batch, const struct admin_op *op, struct record *record)
{
    struct error *error = &batch->error->text;
    if (op->type == &secret_record_type)
        return secret_record_rotate((struct secret_record *)record, op->value, batch->now_ms,
                                    error);
    if (op->type == &operator_record_type)
        return operator_record_rotate((struct operator_record *)record, op->token, batch->now_ms,
                                      error);
    if (op->type != &agent_record_type)
        return error_set(error, "no %s has anything to rotate", op->type->noun);
    struct agent_record *agent = (struct agent_record *)record;
    if (agent->keyless)
        return error_set(error,
                         "%s is keyless, so a new key would shut no one out; change its --from, "
                         "or remove it",
                         record->name);
    return agent_record_rotate(agent, error);
}

/* Whoever gives --action for one family may not mean to drop the globs of another. */
static bool warn_of_lifted_limits(struct batch *batch, const struct batch_entry *entry)
{
    const struct record_field *field = record_find_field(entry->type, SLICE("actions"));
    if (!field || !entry->before)
        return true;
    const struct text_list *before = record_field_at(entry->before, field);
    unsigned limited = action_globs_families(record_field_at(entry->after, field));
    for (size_t i = 0; limited && i < before->count; i++) {
        if (!(action_glob_family(before->items[i]) & limited))
            return batch_warn(batch,
                              "%s is no longer limited to %s, since --action replaces the whole "
                              "list; --add-action adds to it",
                              entry->name, before->items[i]);
    }
    return true;
}

/* No item shows the logins that a capture has taken, and any edit makes it another capture. */
bool check_no_login_is_lost(struct batch *batch, const struct capture_record *capture)
{
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    if (!batch_load_linked(batch, &secret_record_type, LINK_CAPTURE, capture->record.name,
                           &secrets.all))
        return false;
    for (size_t i = 0; i < secrets.count; i++) {
        const struct secret_record *secret = &secrets.items[i];
        const struct batch_entry *entry =
            batch_peek(batch, &secret_record_type, secret->record.name);
        if ((entry && entry->is_removed) || record_is_expired(secret->expires_ms, batch->now_ms))
            continue;
        error_set(&batch->error->text,
                  "changing or removing the one for %s would lose the login of %s; if that is "
                  "meant, first run 'coatcheck capture rm %s'",
                  capture->pattern, secret->captured.agent, capture->record.name);
        return batch_fail(batch, ADMIN_CONFLICT);
    }
    return true;
}

static bool check_no_duplicate(struct batch *batch, const struct batch_entry *entry)
{
    const struct record_type *type = entry->type;
    const void *edited = entry->after;
    struct record_array siblings = {0};
    bool is_alone = load_siblings(batch, type, record_agent(type, edited), &siblings);
    for (size_t i = 0; is_alone && i < siblings.count; i++) {
        const struct record *other = record_at(type, siblings, i);
        if (text_equal(other->name, entry->name) ||
            !(type == &rule_record_type ? rule_record_same((const void *)other, edited)
                                        : capture_record_conflicts((const void *)other, edited)))
            continue;
        error_set(&batch->error->text, "that would repeat the %s %s", type->noun, other->name);
        is_alone = batch_fail(batch, ADMIN_CONFLICT);
    }
    record_release_all(type, &siblings);
    return is_alone;
}

bool void_earlier_state(struct batch *batch, const struct batch_entry *entry)
{
    struct rule_record *rule = (struct rule_record *)entry->after;
    struct agent_record *agent = (struct agent_record *)entry->after;
    switch (entry->type->id) {
    case RECORD_SECRET:
        secret_record_void_tokens((struct secret_record *)entry->after);
        return true;
    case RECORD_AGENT:
        if (entry->before && ((const struct agent_record *)entry->before)->ask_unlisted &&
            !agent->ask_unlisted)
            text_list_clear(&agent->exemptions);
        return true;
    case RECORD_RULE:
        text_list_clear(&rule->exemptions);
        return check_no_duplicate(batch, entry) && warn_of_tunnels(batch, rule);
    case RECORD_CAPTURE:
        return check_no_duplicate(batch, entry) &&
               (!entry->before ||
                check_no_login_is_lost(batch, (const struct capture_record *)entry->before)) &&
               batch_remove_captured(batch, entry->name);
    default:
        return true;
    }
}

/* The record of a change to an enrolled agent names its subject. */
static bool log_change(struct batch *batch, const struct batch_entry *entry, struct buffer *summary)
{
    const struct agent_record *agent = (const struct agent_record *)entry->after;
    if (entry->type == &agent_record_type && agent->subject)
        describe_owner(summary, agent);
    return batch_log(batch, entry->name, summary);
}

bool stage_edit(struct batch *batch, const struct admin_op *op)
{
    struct batch_entry *entry = begin_edit(batch, op);
    if (!entry || (op->edit && !op->edit(op->context, entry->after, &batch->error->text)))
        return false;
    if (op->verb == ADMIN_ROTATE && !rotate(batch, op, entry->after))
        return false;
    entry->is_checked = true;
    if (op->verb != ADMIN_ROTATE && !batch_entry_is_changed(entry))
        return true;
    if (!void_earlier_state(batch, entry))
        return false;
    if (op->type == &agent_record_type && op->edit) {
        struct agent_record *agent = (struct agent_record *)entry->after;
        agent->is_edited = agent->identity != NULL;
    }
    SUMMARY(summary);
    describe_changes(&summary, op->type, entry->before ? entry->before : entry->after, entry->after,
                     batch->now_ms);
    return warn_of_new_limits(batch, entry) && warn_of_lifted_limits(batch, entry) &&
           (!op->edit || warn_of_siblings(batch, entry)) && log_change(batch, entry, &summary);
}

/* The record is not checked, so that nothing else in the home can stop a pause. */
bool stage_pause(struct batch *batch, const struct admin_op *op)
{
    if (!record_find_field(op->type, SLICE("paused")))
        return error_set(&batch->error->text, "no %s can be paused", op->type->noun);
    const struct batch_entry *entry = begin_edit(batch, op);
    if (!entry)
        return false;
    struct secret_record *secret = (struct secret_record *)entry->after;
    bool is_secret = op->type == &secret_record_type;
    if (is_secret && secret->captured.agent)
        return error_set(&batch->error->text,
                         "the secret %s was captured, so it can only be removed; or pause the "
                         "agent %s",
                         op->name, secret->captured.agent);
    bool *paused = is_secret ? &secret->paused : &((struct agent_record *)entry->after)->paused;
    if (*paused == (op->verb == ADMIN_PAUSE))
        return true;
    *paused = !*paused;
    SUMMARY(summary);
    return (!*paused || warn_of_siblings(batch, entry)) && log_change(batch, entry, &summary);
}

bool stage_remove(struct batch *batch, const struct admin_op *op)
{
    const struct batch_entry *entry = batch_require(batch, op->type, op->name);
    SCOPED(agent_records_release) struct agent_records holders = {0};
    if (!entry ||
        (op->type == &secret_record_type &&
         !batch_load_linked(batch, &agent_record_type, LINK_SECRET, op->name, &holders.all)))
        return false;
    SUMMARY(summary);
    for (size_t i = 0; i < holders.count; i++)
        buffer_printf(&summary, "%s%s", i ? "," : "withdrawn_from=", holders.items[i].record.name);
    if (has_id(op->type) && entry->after)
        summarise(&summary, batch, op, entry->after);
    if (op->type == &agent_record_type && entry->after)
        describe_owner(&summary, (const struct agent_record *)entry->after);
    return batch_remove(batch, op->type, op->name) && batch_log(batch, op->name, &summary);
}

/* Another server may have come first, and an admin may have renewed the agent. */
bool stage_expire(struct batch *batch, const struct admin_op *op)
{
    const struct batch_entry *entry = batch_find(batch, op->type, op->name);
    if (!entry)
        return false;
    const struct agent_record *agent = (const struct agent_record *)entry->after;
    return !agent || !agent_record_has_owner(agent) ||
           !record_is_expired(agent->expires_ms, batch->now_ms) || stage_remove(batch, op);
}

/* No record, no key. */
bool stage_disclose(struct batch *batch, const struct admin_op *op)
{
    const struct batch_entry *entry = batch_get(batch, op->type, op->name);
    batch->widens = true;
    SUMMARY(summary);
    buffer_append(&summary, slice_of(op->summary));
    return entry && check_uid(batch, op, entry->after) && log_change(batch, entry, &summary);
}

/* Answers */

/* The stored agent need not have --ask-unlisted, which `run` can set for its own server alone. */
static bool exempt(struct batch *batch, const cJSON *shown, int64_t duration_ms)
{
    struct error *error = &batch->error->text;
    SCOPED(buffer_release) struct buffer destination = BUFFER_UP_TO(EXEMPTION_DESTINATION_SIZE);
    if (!approval_get_destination(batch->txn, approval_text(shown, "id"), &destination, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    struct exemption_subject subject = {approval_text(shown, "agent_uid"),
                                        buffer_string(&destination)};
    const char *rule = approval_text(shown, "rule");
    struct text_list *exemptions = NULL;
    if (text_equal(rule, RULE_ASK_UNLISTED)) {
        const struct batch_entry *agent =
            batch_edit(batch, &agent_record_type, approval_text(shown, "agent"));
        if (!agent)
            return false;
        if (!text_equal(agent->after->uid, subject.agent_uid))
            return error_set(error, "the agent that made this request has been removed");
        subject.agent_uid = NULL;
        exemptions = &((struct agent_record *)agent->after)->exemptions;
    } else {
        const struct batch_entry *entry = batch_edit(batch, &rule_record_type, rule);
        if (!entry)
            return error_prefix(error, "a timed approval belongs to the rule that held the "
                                       "request, so this one can only be allowed once");
        exemptions = &((struct rule_record *)entry->after)->exemptions;
    }
    return exemption_issue(exemptions, subject, batch->actor->name, batch->now_ms, duration_ms,
                           error);
}

bool stage_answer(struct batch *batch, const struct admin_op *op)
{
    struct error *error = &batch->error->text;
    bool is_gone = false;
    SCOPED(json_free)
    cJSON *shown = approval_find_waiting(batch->home, batch->txn, op->name, &is_gone, error);
    if (!shown)
        return batch_fail(batch, is_gone ? ADMIN_NOT_FOUND : ADMIN_UNAVAILABLE);
    const char *id = approval_text(shown, "id");
    bool allows = op->verb == ADMIN_ALLOW;
    batch->widens |= allows;
    SUMMARY(summary);
    buffer_printf(&summary, "by=%s agent=%s rule=%s host=%s", batch->actor->name,
                  approval_text(shown, "agent"), approval_text(shown, "rule"),
                  approval_text(shown, "host"));
    if (allows && op->duration_ms) {
        char duration[DURATION_TEXT_SIZE];
        duration_format(op->duration_ms, duration);
        buffer_printf(&summary, " for=%s", duration);
        if (!exempt(batch, shown, op->duration_ms))
            return false;
    }
    struct slice subject = audit_json_text(shown, "subject");
    if (subject.length)
        buffer_printf(&summary, " subject=%.*s", SLICE_ARGS(subject));
    if (batch->is_final && !approval_put_answer(batch->txn, id, allows, batch->actor->name, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    return batch_log(batch, id, &summary);
}
