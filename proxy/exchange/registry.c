/* A container registry's 401, its realm's answer, and the tokens from it. See realms.h. */
#include "proxy/exchange/internal.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/unpack/chain.h"

enum {
    PLACEHOLDER_MAX = HTTP_HEAD_MAX
};

enum {
    TOKEN,
    ACCESS_TOKEN,
    REFRESH_TOKEN,
    TOKEN_FIELDS
};

/* The note is stored and logged as it is, so it may hold no secret, nor the request's token. */
static bool read_note(const struct exchange *exchange, const struct http_head *head,
                      struct buffer *note)
{
    SCOPED(buffer_release) struct buffer challenges = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(head, SLICE("WWW-Authenticate"), &challenges);
    const struct scan_rules rules = exchange_record_rules(exchange);
    struct scan_rules carried = rules;
    carried.own = exchange->download.own_values;
    return realms_read_challenge(&exchange->request.question, buffer_view(&challenges),
                                 http_find(head, SLICE("Docker-Distribution-Api-Version")), note) &&
           scan_text(&rules, buffer_view(note)) == SCAN_CLEAN &&
           scan_text(&carried, buffer_view(note)) == SCAN_CLEAN;
}

/* A 401 waits until its realm is stored, so that every process knows of it in time. */
static enum step note_realm(struct exchange *exchange)
{
    const struct http_head *head = exchange->download.head;
    struct job **job = stage_state(exchange, STAGE_NOTE_REALM);
    if (*job)
        return job_result(*job) ? STEP_NEXT : STEP_WAIT;
    SCOPED(buffer_release) struct buffer note = BUFFER_UP_TO(REALM_NOTE_MAX - 1);
    if (head->status != 401 || !read_note(exchange, head, &note))
        return STEP_NEXT;
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_NOTE_REALM);
    if (!request)
        return STEP_NEXT;
    request->notes.agent = record_ref_of(&agent_record_of(exchange->request.agent)->record);
    realms_list_new_notes(exchange_policy(exchange), exchange_agent(exchange),
                          &exchange->request.destination, buffer_string(&note),
                          &request->notes.lines);
    /* Storing makes a new policy for all, so it comes out of the same ration as a capture. */
    if (request->notes.lines.count && account_count_capture(exchange->client->account))
        *job = exchange_ask(exchange, request);
    return *job ? STEP_WAIT : STEP_NEXT;
}

static void release_job(struct exchange *exchange)
{
    job_free(stage_state(exchange, STAGE_NOTE_REALM));
}

const struct stage note_realm_stage = {note_realm, .state_size = sizeof(struct job *),
                                       .release = release_job};

static const char *find_tokens(const struct exchange *exchange, struct issued *issued)
{
    *issued = (struct issued){
        .fields = {[TOKEN] = {.pointer = SLICE("/token")},
                   [ACCESS_TOKEN] = {.pointer = SLICE("/access_token")},
                   [REFRESH_TOKEN] = {.pointer = SLICE("/refresh_token")}},
        .field_count = TOKEN_FIELDS,
    };
    const char *problem = token_response_find(exchange, issued, false);
    /* The call was let past the lists of minting calls, for the sake of a token alone. */
    if (!problem && exchange->download.head->status < 400 && !issued->fields[TOKEN].value &&
        !issued->fields[ACCESS_TOKEN].value)
        return "it has no token";
    return problem;
}

/*
 * A refresh token is left empty. A client would keep it in place of the password, and could use it
 * only in a POST.
 */
static bool wrap_tokens(const struct exchange *exchange, struct issued *issued,
                        struct buffer placeholders[static REFRESH_TOKEN])
{
    const struct request *request = &exchange->request;
    const struct issued_field *first = &issued->fields[TOKEN];
    for (size_t i = 0; i < REFRESH_TOKEN; i++) {
        struct issued_field *field = &issued->fields[i];
        if (!field->value)
            continue;
        if (field != first && first->value && secret_equal(first->value, field->value))
            field->placeholder = first->placeholder;
        else if (realms_wrap(exchange->decision.grant.realm, request->agent, &request->destination,
                             field->value, &placeholders[i]))
            field->placeholder = buffer_view(&placeholders[i]);
        else
            return false;
    }
    return true;
}

static enum step send_tokens(struct exchange *exchange, struct issued *issued)
{
    struct matcher_entry tokens[TOKEN_FIELDS];
    size_t count = 0;
    for (size_t i = 0; i < TOKEN_FIELDS; i++) {
        if (issued->fields[i].value)
            tokens[count++] = (struct matcher_entry){.name = "a registry's token",
                                                     .value = issued->fields[i].value,
                                                     .source = VALUE_ISSUED};
    }
    struct buffer placeholders[] = {BUFFER_UP_TO(PLACEHOLDER_MAX), BUFFER_UP_TO(PLACEHOLDER_MAX)};
    /* The rest of the answer may repeat a token. */
    bool is_ready = (!count || watch_add(&exchange->watch, tokens, count, MATCHER_OWN)) &&
                    wrap_tokens(exchange, issued, placeholders);
    enum step step =
        is_ready ? token_response_send(exchange, issued) : stop_without_memory(exchange);
    for (size_t i = 0; i < COUNT_OF(placeholders); i++)
        buffer_release(&placeholders[i]);
    return step;
}

static enum step answer_named_realm(struct exchange *exchange)
{
    if (!exchange->decision.grant.realm.named.length)
        return STEP_NEXT;
    enum step step = token_response_read(exchange);
    if (step != STEP_NEXT)
        return step;
    SCOPED(issued_release) struct issued issued = {0};
    const char *problem = find_tokens(exchange, &issued);
    return problem ? token_response_withhold(exchange, problem) : send_tokens(exchange, &issued);
}

const struct stage realm_token_stage = {.run = answer_named_realm};

static void judge_member(void *context, struct slice key, struct slice value)
{
    (void)value;
    static const char *const known[] = {
        "\"token\"",     "\"access_token\"", "\"refresh_token\"", "\"expires_in\"",
        "\"issued_at\"", "\"token_type\"",   "\"scope\"",         NULL};
    *(bool *)context &= slice_is_among_nocase(key, known);
}

static void judge_members(void *context, struct slice object, bool exact)
{
    (void)exact;
    if (!json_each(object, judge_member, context))
        *(bool *)context = false;
}

/* What the relay holds is left as it is, to be sent on if it is anything else. */
static bool holds_only_tokens(struct exchange *exchange, struct issued *issued)
{
    struct download *download = &exchange->download;
    struct buffer *body = &download->whole;
    *body = BUFFER_UP_TO(GUARD_WHOLE_MAX);
    struct slice held = buffer_view(&download->relay.cleared);
    struct coding_list codings;
    if (coding_list_parse(&codings, http_value(download->head, SLICE("Content-Encoding"))))
        return false;
    if (!codings.count)
        buffer_append(body, held);
    else if (unpack_whole(&codings, held, download->relay.budget, body) != UNPACK_OK)
        return false;
    bool is_usual = true;
    return json_locate(buffer_view(body), SLICE(""), judge_members, &is_usual) && is_usual &&
           !find_tokens(exchange, issued);
}

/* No 401 has named this realm, so only the answer can tell whether it is one. */
static enum step answer_unnamed_realm(struct exchange *exchange)
{
    struct download *download = &exchange->download;
    if (!exchange->decision.grant.realm.credential || download->head->status != 200)
        return STEP_NEXT;
    enum step step = range_check_body(exchange, relay_hold(&download->relay, GUARD_WHOLE_MAX));
    if (step != STEP_NEXT)
        return step;
    relay_describe(&download->relay, download->head);
    SCOPED(issued_release) struct issued issued = {0};
    return download->relay.ended && holds_only_tokens(exchange, &issued)
               ? send_tokens(exchange, &issued)
               : STEP_NEXT;
}

const struct stage guess_realm_stage = {.run = answer_unnamed_realm};
