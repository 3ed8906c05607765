/* A response that a capture names: its tokens are stored, and the agent gets placeholders. */
#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/exchange/internal.h"

_Static_assert(ISSUED_FIELDS_MAX / CAPTURE_FIELDS_MAX >= DECISION_CAPTURES_MAX,
               "every field of every capture has a place");

/* Few responses are captured, so the state of STAGE_CAPTURE is only a pointer to this. */
struct capturing {
    struct issued issued;
    /* Parallel to the fields of `issued`. */
    const struct capture_record *captures[ISSUED_FIELDS_MAX];
    const char *names[ISSUED_FIELDS_MAX]; /* of the secrets, once they are stored */

    size_t field_of[ISSUED_FIELDS_MAX]; /* for each token that the job stores */
    struct job *job;
};

static enum step stop_for_pace(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED,
                        "This agent has been issued too many tokens lately; wait some seconds");
}

/* Before the request goes, since a refresh token may be spent on an answer that is withheld. */
static enum step check_quota(struct exchange *exchange)
{
    return !exchange->decision.grant.capture_count || account_may_capture(exchange->client->account)
               ? STEP_NEXT
               : stop_for_pace(exchange);
}

const struct stage capture_quota_stage = {.run = check_quota};

static void list_fields(struct capturing *self, const struct decision *decision)
{
    for (size_t i = 0; i < decision->grant.capture_count; i++) {
        const struct text_list *pointers = &decision->grant.captures[i]->fields;
        for (size_t k = 0; k < pointers->count; k++) {
            size_t at = self->issued.field_count++;
            self->issued.fields[at].pointer = slice_of(pointers->items[k]);
            self->captures[at] = decision->grant.captures[i];
            self->names[at] = "a captured token";
        }
    }
}

/* The new tokens, however short, and the values that the request carried. NULL without memory. */
static struct matcher *index_tokens(const struct exchange *exchange, const struct capturing *self)
{
    struct matcher_entry entries[ISSUED_FIELDS_MAX + SWAPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < self->issued.field_count; i++) {
        const struct issued_field *field = &self->issued.fields[i];
        if (field->value)
            entries[count++] = (struct matcher_entry){
                .name = self->names[i], .value = field->value, .placeholder = field->placeholder};
    }
    count += exchange_list_values(exchange, entries + count);
    return matcher_new(entries, count, MATCHER_OWN);
}

/* NULL unless the secret was captured. */
static const struct provenance *provenance_of(const struct exchange *exchange, const char *name)
{
    const struct secret_record *secret = snapshot_secret(exchange_policy(exchange), slice_of(name));
    return secret && secret->captured.agent ? &secret->captured : NULL;
}

/* The last counts, so that a refresh token in the body wins over an access token in the head. */
static const char *find_session(const struct exchange *exchange,
                                const struct capture_record *capture)
{
    for (size_t i = exchange->decision.grant.secret_count; i--;) {
        const struct provenance *from =
            provenance_of(exchange, exchange->decision.grant.secret_names[i]);
        if (from && text_equal(from->capture, capture->record.name))
            return from->session;
    }
    return NULL;
}

/* An endpoint may hand back a refresh token that the operator registered. It stays what it is. */
static bool adopt_registered(const struct exchange *exchange, struct capturing *self, size_t at)
{
    struct issued_field *field = &self->issued.fields[at];
    struct matcher_entry carried[SWAPS_MAX];
    for (size_t i = 0, count = exchange_list_values(exchange, carried); i < count; i++) {
        if (provenance_of(exchange, carried[i].name) ||
            !secret_equal(carried[i].value, field->value))
            continue;
        field->placeholder = carried[i].placeholder;
        self->names[at] = carried[i].name;
        return true;
    }
    return false;
}

/* Lists the tokens that are to be stored. Returns NULL, or why the response must be withheld. */
static const char *list_new_tokens(const struct exchange *exchange, struct capturing *self,
                                   struct ipc_capture *out)
{
    static const char no_memory[] = "there is no memory for its tokens";
    SCOPED(matcher_free) struct matcher *tokens = index_tokens(exchange, self);
    if (!tokens)
        return no_memory;
    const struct scan_rules registered = {.shared = snapshot_matcher(exchange_policy(exchange))};
    out->agent = record_ref_of(&agent_record_of(exchange->request.agent)->record);
    for (size_t i = 0; i < self->issued.field_count; i++) {
        const struct issued_field *field = &self->issued.fields[i];
        if (!field->value || adopt_registered(exchange, self, i))
            continue;
        /* Stored, it would be granted to this agent, and go to the capture's hosts. */
        if (scan_secret(&registered, field->value) != SCAN_CLEAN)
            return "a token holds a registered secret";
        const char *session = find_session(exchange, self->captures[i]);
        self->field_of[out->count] = i;
        struct ipc_token *token = &out->tokens[out->count++];
        *token = (struct ipc_token){
            .capture = record_ref_of(&self->captures[i]->record),
            .field = strdup(field->pointer.data),
            .value = secret_retain(field->value),
            .session = session ? strdup(session) : NULL,
            .shows_claims = placeholder_may_show_claims(field->value, tokens),
        };
        if (!token->field || (session && !token->session))
            return no_memory;
    }
    return NULL;
}

/* The new tokens may be in no policy that this worker has yet, or too short to be guarded there. */
static enum step send_answer(struct exchange *exchange, const struct capturing *self)
{
    struct download *download = &exchange->download;
    matcher_free(&download->own_values);
    download->own_values = index_tokens(exchange, self);
    enum step step = download->own_values ? token_response_send(exchange, &self->issued)
                                          : stop_without_memory(exchange);
    matcher_free(&download->own_values); /* It borrows from `self`. */
    return step;
}

static enum step take_tokens(struct exchange *exchange, struct capturing *self)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_CAPTURE);
    if (!request)
        return stop_without_memory(exchange);
    list_fields(self, &exchange->decision);
    bool claims_form =
        slice_starts_with_nocase(http_value(exchange->download.head, SLICE("Content-Type")),
                                 SLICE("application/x-www-form-urlencoded"));
    const char *problem = token_response_find(exchange, &self->issued, claims_form);
    problem = problem ? problem : list_new_tokens(exchange, self, &request->capture);
    if (problem)
        return token_response_withhold(exchange, problem);
    if (!request->capture.count)
        return send_answer(exchange, self);
    if (!account_count_capture(exchange->client->account))
        return stop_for_pace(exchange);
    self->job = exchange_ask(exchange, request);
    return self->job ? STEP_WAIT : stop_without_memory(exchange);
}

static enum step await_storing(struct exchange *exchange, struct capturing *self)
{
    const struct ipc_request *stored = job_result(self->job);
    if (!stored)
        return STEP_WAIT;
    if (!stored->succeeded) {
        stop_because(exchange, REASON_OVERLOADED,
                     "The response is withheld, since its tokens could not be stored");
        return stop_with_detail(exchange, "%s", stored->error.text);
    }
    for (size_t i = 0; i < stored->capture.count; i++) {
        const struct ipc_token *token = &stored->capture.tokens[i];
        self->issued.fields[self->field_of[i]].placeholder = slice_of(token->placeholder);
        self->names[self->field_of[i]] = token->name;
    }
    return send_answer(exchange, self);
}

static enum step capture(struct exchange *exchange)
{
    struct capturing **self = stage_state(exchange, STAGE_CAPTURE);
    if (!exchange->decision.grant.capture_count)
        return STEP_NEXT;
    if (*self)
        return await_storing(exchange, *self);
    enum step step = token_response_read(exchange);
    if (step != STEP_NEXT)
        return step;
    *self = calloc(1, sizeof **self);
    return *self ? take_tokens(exchange, *self) : stop_without_memory(exchange);
}

static void release(struct exchange *exchange)
{
    struct capturing *self = *(struct capturing **)stage_state(exchange, STAGE_CAPTURE);
    if (!self)
        return;
    job_free(&self->job);
    issued_release(&self->issued);
    free(self);
}

const struct stage capture_stage = {capture, .state_size = sizeof(struct capturing *),
                                    .release = release};
