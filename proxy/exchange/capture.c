/* A response that a capture names: its tokens are stored, and the agent gets placeholders. */
#include <stdlib.h>
#include <string.h>

#include "proxy/exchange/internal.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

_Static_assert(ISSUED_FIELDS_MAX / CAPTURE_FIELDS_MAX >= DECISION_CAPTURES_MAX,
               "every field of every capture has a place");

struct haul {
    struct snapshot *snapshot; /* which all that is borrowed here comes from */
    struct issued issued;
    /* Parallel to the fields of `issued`. */
    const struct capture_record *captures[ISSUED_FIELDS_MAX];
    const char *names[ISSUED_FIELDS_MAX]; /* of the secrets, once they are stored */

    struct ipc_request *request;
    struct job *job;
};

static struct haul *haul_new(struct snapshot *snapshot, const struct agent *agent,
                             const struct decision *decision)
{
    struct haul *haul = calloc(1, sizeof *haul);
    if (!haul)
        return NULL;
    haul->request = ipc_request_new(IPC_CAPTURE);
    if (!haul->request) {
        free(haul);
        return NULL;
    }
    haul->snapshot = snapshot_retain(snapshot);
    haul->request->capture.agent = record_ref_of(&agent_record_of(agent)->record);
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
    job_free(&self->job);
    ipc_request_free(&self->request);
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
        struct ipc_capture *capture = &haul->request->capture;
        const char *session = find_session(haul, decision, haul->captures[i]);
        struct ipc_token *token = &capture->tokens[capture->count++];
        *token = (struct ipc_token){
            .capture = record_ref_of(&haul->captures[i]->record),
            .field = strdup(field->pointer.data),
            .value = secret_retain(field->value),
            .session = session ? strdup(session) : NULL,
            .shows_claims = may_show_claims(field->value, tokens),
        };
        if (!token->field || (session && !token->session))
            return "there is no memory for its tokens";
    }
    return NULL;
}

static void note_placeholder(struct haul *haul, const struct ipc_token *token)
{
    for (size_t i = 0; i < haul->issued.field_count; i++) {
        if (haul->issued.fields[i].value == token->value) {
            haul->issued.fields[i].placeholder = slice_of(token->placeholder);
            haul->names[i] = token->name;
        }
    }
}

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

static enum step take_tokens(struct exchange *exchange, struct haul **kept)
{
    const struct http_head *head = exchange->download.head;
    SCOPED(haul_free)
    struct haul *haul =
        haul_new(exchange->decided_under, exchange->request.agent, &exchange->decision);
    if (!haul)
        return stop_without_memory(exchange);
    bool claims_form = slice_starts_with_nocase(http_value(head, SLICE("Content-Type")),
                                                SLICE("application/x-www-form-urlencoded"));
    const char *problem = token_response_find(exchange, &haul->issued, claims_form);
    problem = problem ? problem : haul_prepare(haul, exchange);
    if (problem)
        return token_response_withhold(exchange, problem);
    if (!haul->request->capture.count)
        return send_answer(exchange, haul);
    if (!account_count_capture(exchange->client->account))
        return stop_for_pace(exchange);

    haul->job = ipc_start(exchange->services->ipc, haul->request, exchange->client->account,
                          &exchange->task);
    *kept = haul;
    haul = NULL;
    return (*kept)->job ? STEP_WAIT : stop_without_memory(exchange);
}

/* The state of STAGE_CAPTURE is the haul. */
static enum step capture(struct exchange *exchange)
{
    struct haul **kept = stage_state(exchange, STAGE_CAPTURE);
    if (!exchange->decision.capture_count)
        return STEP_NEXT;
    if (!*kept) {
        enum step step = token_response_read(exchange);
        return step == STEP_NEXT ? take_tokens(exchange, kept) : step;
    }
    const struct ipc_request *request = job_result((*kept)->job);
    if (!request)
        return STEP_WAIT;
    for (size_t i = 0; request->succeeded && i < request->capture.count; i++)
        note_placeholder(*kept, &request->capture.tokens[i]);
    if (request->succeeded)
        return send_answer(exchange, *kept);
    stop_because(exchange, REASON_OVERLOADED,
                 "The response is withheld, since its tokens could not be stored");
    return stop_with_detail(exchange, "%s", request->error.text);
}

static void release_job(struct exchange *exchange)
{
    haul_free(stage_state(exchange, STAGE_CAPTURE));
}

const struct stage capture_stage = {capture, .state_size = sizeof(struct haul *),
                                    .release = release_job};
