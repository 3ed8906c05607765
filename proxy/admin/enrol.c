#include "proxy/admin/enrol.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/admin/describe.h"
#include "proxy/admin/inherit.h"
#include "proxy/audit/files/open.h"
#include "proxy/base/clock.h"
#include "proxy/environment/credentials.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/hmac.h"

enum {
    NAME_PART_MAX = 40,
    /* More than a run's name has, so that no identity's agent can be taken for one of those. */
    NAME_DIGITS = 10,
    FULL_IDENTITY_RETRY_MS = 60 * 1000,
};

/* The end of a subject tells most: the service account, or the branch. */
static void append_last_word(struct buffer *name, const char *subject)
{
    size_t end = strlen(subject);
    size_t start = end;
    while (start && end - start < NAME_PART_MAX &&
           (ascii_is_alnum(subject[start - 1]) || strchr("_-.", subject[start - 1])))
        start--;
    if (start < end)
        buffer_printf(name, "%s-", subject + start);
}

/* As in ci-builder-3fa9c1d207. */
static bool begin_agent(struct enrolment *enrolment, struct error *error)
{
    char digits[NAME_DIGITS + 1];
    if (!record_random_text(digits, sizeof digits, error))
        return false;
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(RECORD_NAME_LENGTH_MAX + 1);
    buffer_printf(&name, "%.*s-", NAME_PART_MAX, enrolment->identity->record.name);
    append_last_word(&name, enrolment->subject);
    buffer_append_text(&name, digits);
    return (!name.failed || error_no_memory(error)) &&
           agent_record_init(&enrolment->agent, buffer_string(&name), clock_wall_ms(), error);
}

/* An identity that is removed and added again has another uid, and so other subjects. */
static bool set_subject(struct agent_record *agent, const struct enrolment *enrolment,
                        struct error *error)
{
    const struct record *identity = &enrolment->identity->record;
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer uid = BUFFER_UP_TO(RECORD_UID_SIZE);
    hmac_append(&digest, HASH_SHA256, slice_of(identity->uid), slice_of(enrolment->subject));
    hex_encode(&uid, slice_take(buffer_view(&digest), RECORD_UID_SIZE / 2));
    return !digest.failed && !uid.failed &&
           record_set_text(&agent->subject_uid, buffer_string(&uid), error) &&
           record_set_text(&agent->subject, enrolment->subject, error) &&
           record_set_text(&agent->identity, identity->name, error);
}

static bool draft_agent(struct batch *batch, const struct enrolment *enrolment,
                        struct agent_record *agent)
{
    struct error *error = &batch->error->text;
    const struct identity_record *identity = enrolment->identity;
    if (!record_copy(&agent_record_type, &agent->record, &enrolment->agent.record))
        return batch_lacks_memory(batch);
    agent->expires_ms = batch->now_ms + identity_lifetime_ms(identity);
    agent->strict = identity->strict;
    return (text_list_add_all(&agent->secrets, &identity->secrets) &&
            text_list_add_all(&agent->sources, &identity->sources) &&
            text_list_add_all(&agent->actions, &identity->actions) &&
            record_set_text(&agent->rate, identity->rate, error) &&
            record_set_text(&agent->token_budget, identity->token_budget, error) &&
            set_subject(agent, enrolment, error)) ||
           batch_lacks_memory(batch);
}

/* Gives a reason to the error that is set. */
static bool refuse(struct batch *batch, struct enrolment *enrolment, enum reason reason)
{
    enrolment->refusal = reason;
    return batch_fail(batch, ADMIN_DENIED);
}

/* Any change counts, and not only a new uid, since it may be one of the claims. */
static bool check_identity_stands(struct batch *batch, const struct identity_record *verified)
{
    const struct batch_entry *entry =
        batch_find(batch, &identity_record_type, verified->record.name);
    if (!entry)
        return false;
    if (entry->after && strcmp(entry->after->uid, verified->record.uid) == 0 &&
        record_same(&identity_record_type, entry->after, &verified->record))
        return true;
    error_set(&batch->error->text, "the identity %s has been changed or removed", entry->name);
    return batch_fail(batch, ADMIN_CONFLICT);
}

/* Those that have not expired. */
static bool load_siblings(struct batch *batch, const struct agent_record *agent,
                          struct agent_records *live)
{
    SCOPED(agent_records_release) struct agent_records all = {0};
    if (!batch_load_linked(batch, &agent_record_type, LINK_SUBJECT, agent->subject_uid, &all.all))
        return false;
    for (size_t i = 0; i < all.count; i++) {
        if (!record_is_expired(all.items[i].expires_ms, batch->now_ms) &&
            !record_append(&agent_record_type, &live->all, &all.items[i].record))
            return batch_lacks_memory(batch);
    }
    return true;
}

static bool check_subject_may_enrol(struct batch *batch, struct enrolment *enrolment,
                                    const struct agent_records *siblings)
{
    struct error *error = &batch->error->text;
    int64_t first_end_ms = INT64_MAX;
    for (size_t i = 0; i < siblings->count; i++) {
        const struct agent_record *sibling = &siblings->items[i];
        if (sibling->paused) {
            error_set(error, "its agent %s is paused", sibling->record.name);
            return refuse(batch, enrolment, REASON_AGENT_PAUSED);
        }
        if (sibling->expires_ms)
            first_end_ms = MIN(first_end_ms, sibling->expires_ms);
    }
    int64_t most = enrolment->identity->max_agents;
    if ((int64_t)siblings->count < (most ? most : IDENTITY_AGENTS_USUAL))
        return true;
    enrolment->retry_after_ms = first_end_ms == INT64_MAX ? 0 : first_end_ms - batch->now_ms;
    error_set(error, "it has as many agents as one subject may (%zu)", siblings->count);
    return refuse(batch, enrolment, REASON_TOO_MANY_AGENTS);
}

/* The index cannot tell which have expired, but keyd removes those within seconds. */
static bool check_identity_has_room(struct batch *batch, struct enrolment *enrolment)
{
    struct error *error = &batch->error->text;
    SCOPED(text_list_clear) struct text_list names = {0};
    if (!record_list_linked(&agent_record_type, batch->txn, LINK_IDENTITY,
                            enrolment->identity->record.name, &names, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    if (names.count < IDENTITY_AGENTS_IN_ALL_MAX)
        return true;
    enrolment->retry_after_ms = FULL_IDENTITY_RETRY_MS;
    error_set(error, "its identity has as many agents as one may (%d)", IDENTITY_AGENTS_IN_ALL_MAX);
    return refuse(batch, enrolment, REASON_TOO_MANY_AGENTS);
}

static bool check_peer(struct batch *batch, struct enrolment *enrolment,
                       const struct agent_record *agent)
{
    bool is_admitted = !agent->sources.count;
    for (size_t i = 0; i < agent->sources.count; i++) {
        struct cidr range;
        is_admitted |= cidr_parse(slice_of(agent->sources.items[i]), &range, ERROR_IGNORED) &&
                       cidr_contains(&range, &enrolment->peer);
    }
    if (is_admitted)
        return true;
    error_set(&batch->error->text, "its agents may not connect from this address");
    return refuse(batch, enrolment, REASON_ENROLMENT_NOT_ALLOWED);
}

/* This comes before the commit, so that no agent is left whose key could not be handed out. */
static bool write_credentials(struct batch *batch, const struct enrolment *enrolment,
                              const struct agent_record *agent)
{
    buffer_clear(enrolment->credentials);
    return credentials_write(&(struct json_writer){.out = enrolment->credentials}, batch->txn,
                             agent, enrolment->proxy, &batch->error->text) ||
           batch_fail(batch, ADMIN_UNAVAILABLE);
}

bool stage_enrol(struct batch *batch, const struct admin_op *op)
{
    struct enrolment *enrolment = op->context;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(agent_records_release) struct agent_records siblings = {0};
    if (!check_identity_stands(batch, enrolment->identity) ||
        !draft_agent(batch, enrolment, &agent) || !check_peer(batch, enrolment, &agent) ||
        !load_siblings(batch, &agent, &siblings) ||
        !check_subject_may_enrol(batch, enrolment, &siblings) ||
        !check_identity_has_room(batch, enrolment))
        return false;

    SCOPED(buffer_release) struct buffer summary = BUFFER_UP_TO(STORE_SIZE_MAX);
    SCOPED(text_list_clear) struct text_list rules = {0};
    enrolment->refusal = REASON_ENROLMENT_NOT_ALLOWED; /* if its limits cannot be inherited */
    if (!inherit_limits(batch, &agent, &siblings) || !check_peer(batch, enrolment, &agent) ||
        !batch_put(batch, &agent_record_type, &agent.record) ||
        !inherit_rules(batch, &agent, &siblings, &rules) ||
        !write_credentials(batch, enrolment, &agent))
        return false;
    struct properties properties =
        describe_record(&agent_record_type, &agent.record, batch->now_ms);
    properties_add(&properties,
                   (struct property){"inherited_rules", PROPERTY_LIST, .list = &rules});
    properties_append_summary(&summary, &properties);
    return batch_log(batch, agent.record.name, &summary);
}

/* This role can make no other change. */
static struct actor actor_of_identity(const struct identity_record *identity)
{
    struct actor actor = {.role = OPERATOR_AUDITOR};
    (void)snprintf(actor.name, sizeof actor.name, "identity:%s", identity->record.name);
    return actor;
}

bool admin_record_fetch(const struct admin *admin, const struct identity_record *identity,
                        struct error *error)
{
    const struct actor actor = actor_of_identity(identity);
    const struct audit_change fetch = {"fetch", "keys", identity->record.name, identity->issuer,
                                       actor.name};
    SCOPED(audit_close) struct audit_writer *writer = audit_open(admin->home, error);
    return writer && audit_change(writer, &fetch, error);
}

bool admin_enrol(const struct admin *admin, struct enrolment *enrolment, struct admin_error *error)
{
    const struct actor actor = actor_of_identity(enrolment->identity);
    const struct admin_op op = {ADMIN_ENROL, &agent_record_type, .context = enrolment};
    SCOPED(admin_result_release) struct admin_result result = {0};
    error->code = ADMIN_UNAVAILABLE;
    return begin_agent(enrolment, &error->text) &&
           admin_apply(admin, &actor, &op, 1, false, &result, error);
}

void enrolment_release(struct enrolment *enrolment)
{
    agent_record_release(&enrolment->agent);
}
