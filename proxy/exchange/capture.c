/* A response that a capture names: its tokens are stored, and the agent gets placeholders. */
#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/state/capture_store.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

_Static_assert(ISSUED_FIELDS_MAX / CAPTURE_FIELDS_MAX >= DECISION_CAPTURES_MAX,
               "every field of every capture has a place");

enum {
    DETAIL_SIZE = 1024
};

struct haul {
    const struct services *services;
    struct snapshot *snapshot; /* which all that is borrowed here comes from */
    struct issued issued;
    /* Parallel to the fields of `issued`. */
    const struct capture_record *captures[ISSUED_FIELDS_MAX];
    const char *names[ISSUED_FIELDS_MAX]; /* of the secrets, once they are stored */

    struct deposit deposit;
    bool stored;
    struct error error; /* for the operator, if not */
};

static struct haul *haul_new(const struct services *services, struct snapshot *snapshot,
                             const struct agent *agent, const struct decision *decision)
{
    struct haul *haul = calloc(1, sizeof *haul);
    if (!haul)
        return NULL;
    haul->services = services;
    haul->snapshot = snapshot_retain(snapshot);
    haul->deposit.agent = &agent_record_of(agent)->record;
    haul->deposit.login_holder = agent_login_holder(agent);
    for (size_t i = 0; i < decision->capture_count; i++) {
        const struct text_list *pointers = &decision->captures[i]->fields;
        for (size_t k = 0; k < pointers->count; k++) {
            size_t at = haul->issued.field_count++;
            haul->issued.fields[at].pointer = slice_of(pointers->items[k]);
            haul->captures[at] = decision->captures[i];
            haul->names[at] = "a captured token";
        }
    }
    return haul;
}

static void haul_free(struct haul **haul)
{
    struct haul *self = *haul;
    if (!self)
        return;
    for (size_t i = 0; i < self->deposit.count; i++) {
        free(self->deposit.tokens[i].name);
        free(self->deposit.tokens[i].placeholder);
    }
    issued_release(&self->issued);
    snapshot_release(&self->snapshot);
    free(self);
    *haul = NULL;
}

static struct matcher *haul_matcher(const struct haul *haul, const struct exchange *exchange)
{
    struct matcher_entry entries[ISSUED_FIELDS_MAX + SWAPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < haul->issued.field_count; i++) {
        const struct issued_field *field = &haul->issued.fields[i];
        if (field->value)
            entries[count++] = (struct matcher_entry){
                .name = haul->names[i], .value = field->value, .placeholder = field->placeholder};
    }
    count += exchange_list_values(exchange, entries + count);
    return matcher_new(entries, count, MATCHER_OWN);
}

/* NULL unless the secret was captured. */
static const struct provenance *provenance_of(const struct haul *haul, const char *name)
{
    const struct secret_record *secret = snapshot_secret(haul->snapshot, slice_of(name));
    return secret && secret->captured.agent ? &secret->captured : NULL;
}

/* The last counts, so that a refresh token in the body wins over an access token in the head. */
static const char *find_session(const struct haul *haul, const struct decision *decision,
                                const struct capture_record *capture)
{
    for (size_t i = decision->secret_count; i--;) {
        const struct provenance *from = provenance_of(haul, decision->secret_names[i]);
        if (from && slice_equal(slice_of(from->capture), slice_of(capture->record.name)))
            return from->session;
    }
    return NULL;
}

/* An endpoint may hand back a refresh token that the operator registered. It stays what it is. */
static bool adopt_registered(struct haul *haul, const struct decision *decision, size_t at)
{
    struct issued_field *field = &haul->issued.fields[at];
    for (size_t i = 0; i < decision->secret_count; i++) {
        const struct matcher_entry *carried = &decision->secrets[i];
        if (!carried->value || provenance_of(haul, carried->name) ||
            !secret_equal(carried->value, field->value))
            continue;
        field->placeholder = carried->placeholder;
        haul->names[at] = carried->name;
        return true;
    }
    return false;
}

/* A placeholder is public, so claims that quote a token stay hidden. */
static bool may_show_claims(const struct secret *value, const struct matcher *tokens)
{
    struct slice claims = shape_jwt_claims(secret_expose(value));
    return claims.length && shape_is_guardable(value) &&
           scan_text(&(struct scan_rules){.shared = tokens}, claims) == SCAN_CLEAN;
}

static const char *haul_prepare(struct haul *haul, const struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    SCOPED(matcher_free) struct matcher *tokens = haul_matcher(haul, exchange);
    if (!tokens)
        return "there is no memory for its tokens";
    const struct scan_rules registered = {.shared = snapshot_matcher(haul->snapshot)};
    for (size_t i = 0; i < haul->issued.field_count; i++) {
        const struct issued_field *field = &haul->issued.fields[i];
        if (!field->value || adopt_registered(haul, decision, i))
            continue;
        /* Stored, it would be granted to this agent, and go to the capture's hosts. */
        if (scan_text(&registered, secret_expose(field->value)) != SCAN_CLEAN)
            return "a token holds a registered secret";
        haul->deposit.tokens[haul->deposit.count++] = (struct deposit_token){
            .capture = haul->captures[i],
            .field = field->pointer.data,
            .value = field->value,
            .session = find_session(haul, decision, haul->captures[i]),
            .shows_claims = may_show_claims(field->value, tokens),
        };
    }
    return NULL;
}

static bool record(struct haul *haul, const struct deposit_token *token)
{
    char detail[DETAIL_SIZE];
    (void)snprintf(detail, sizeof detail, "agent=%s capture=%s field=%s", haul->deposit.agent->name,
                   token->capture->record.name, token->field);
    const struct audit_change change = {"capture", "secret", token->name, detail};
    return audit_change(haul->services->audit, &change, &haul->error);
}

static void note_placeholder(struct haul *haul, const struct deposit_token *token)
{
    for (size_t i = 0; i < haul->issued.field_count; i++) {
        if (haul->issued.fields[i].value == token->value) {
            haul->issued.fields[i].placeholder = slice_of(token->placeholder);
            haul->names[i] = token->name;
        }
    }
}

static void run(void *context)
{
    struct haul *haul = context;
    const struct home *home = haul->services->home;
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, &haul->error);
    haul->stored =
        txn &&
        deposit_store(&haul->deposit, txn, home_master_key(home), clock_wall_ms(), &haul->error) &&
        store_commit(&txn, &haul->error);
    for (size_t i = 0; haul->stored && i < haul->deposit.count; i++) {
        note_placeholder(haul, &haul->deposit.tokens[i]);
        haul->stored = record(haul, &haul->deposit.tokens[i]);
    }
}

static void release(void *context)
{
    struct haul *haul = context;
    haul_free(&haul);
}

static const struct job_type haul_job = {run, release};

static enum step stop_for_pace(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED,
                        "This agent has been issued too many tokens lately; wait some seconds");
}

/* Before the request goes, since a refresh token may be spent on an answer that is withheld. */
static enum step check_quota(struct exchange *exchange)
{
    return !exchange->decision.capture_count || account_may_capture(exchange->client->account)
               ? STEP_NEXT
               : stop_for_pace(exchange);
}

const struct stage capture_quota_stage = {.run = check_quota};

/* The new tokens are in no snapshot yet, and may be too short to be guarded there. */
static enum step send_answer(struct exchange *exchange, const struct haul *haul)
{
    struct download *download = &exchange->download;
    matcher_free(&download->own_values);
    download->own_values = haul_matcher(haul, exchange);
    enum step step = download->own_values ? token_response_send(exchange, &haul->issued)
                                          : stop_without_memory(exchange);
    matcher_free(&download->own_values); /* It borrows from the haul. */
    return step;
}

static enum step take_tokens(struct exchange *exchange, struct job **job)
{
    const struct http_head *head = exchange->download.head;
    SCOPED(haul_free)
    struct haul *haul = haul_new(exchange->services, exchange->decided_under,
                                 exchange->request.agent, &exchange->decision);
    if (!haul)
        return stop_without_memory(exchange);
    bool claims_form = slice_starts_with_nocase(http_value(head, SLICE("Content-Type")),
                                                SLICE("application/x-www-form-urlencoded"));
    const char *problem = token_response_find(exchange, &haul->issued, claims_form);
    problem = problem ? problem : haul_prepare(haul, exchange);
    if (problem)
        return token_response_withhold(exchange, problem);
    if (!haul->deposit.count)
        return send_answer(exchange, haul);
    if (!account_count_capture(exchange->client->account))
        return stop_for_pace(exchange);

    *job = job_start(exchange->services->jobs, &haul_job, haul, exchange->client->account,
                     &exchange->task);
    haul = NULL;
    return *job ? STEP_WAIT : stop_without_memory(exchange);
}

/* The state of STAGE_CAPTURE is its job. */
static enum step capture(struct exchange *exchange)
{
    struct job **job = stage_state(exchange, STAGE_CAPTURE);
    if (!exchange->decision.capture_count)
        return STEP_NEXT;
    if (!*job) {
        enum step step = token_response_read(exchange);
        return step == STEP_NEXT ? take_tokens(exchange, job) : step;
    }
    const struct haul *haul = job_result(*job);
    if (!haul)
        return STEP_WAIT;
    if (haul->stored)
        return send_answer(exchange, haul);
    stop_because(exchange, REASON_OVERLOADED,
                 "The response is withheld, since its tokens could not be stored");
    return stop_with_detail(exchange, "%s", haul->error.text);
}

static void release_job(struct exchange *exchange)
{
    job_free(stage_state(exchange, STAGE_CAPTURE));
}

const struct stage capture_stage = {capture, .state_size = sizeof(struct job *),
                                    .release = release_job};
