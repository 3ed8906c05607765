/*
 * Holds a request that needs a person's approval: read its body, post what the person is to be
 * shown, record it, open it to answers, and wait. All that is shown is masked and printable, as
 * JSON.
 *
 * The store decides between an answer and any other end of the wait. Before a request runs out of
 * time or goes under a timed approval, it is closed there. An answer that came before that is
 * followed, and one that comes after fails, so nobody is told that a lost answer has counted.
 */
#include <stdio.h>

#include "proxy/audit/flood.h"
#include "proxy/audit/json.h"
#include "proxy/audit/line.h"
#include "proxy/base/clock.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/exchange/internal.h"
#include "proxy/origin/webhook.h"
#include "proxy/policy/eval/mentions.h"
#include "proxy/policy/eval/override.h"

enum {
    LINE_MAX_LENGTH = 8 * HTTP_HEAD_MAX,
    DECODING_STEPS_MAX = 64,
    /* A gRPC stream may send no more until it has been answered. */
    MESSAGES_TIMEOUT_MS = 2000,
    /* Of actions and their URLs. Escaped, it fits APPROVAL_SHOWN_MAX beside the largest head. */
    ACTION_BYTES_MAX = 96 * 1024,
};

/* How much of the request is held while it waits. */
enum approval_extent {
    EXTENT_WHOLE,
    EXTENT_LONG_BODY,
    EXTENT_OPEN_STREAM,
    EXTENT_WEBSOCKET,
};

struct approval_wait {
    int64_t began_ms, deadline_ms; /* on the steady clock; 0 unless the request has had to wait */
    struct text_list asks;         /* the uids of the rules that held it then */
    struct job *post, *open, *look, *close;
    struct webhook *webhook;
    bool is_announced;
    bool was_overdue; /* when it was closed */
    uint64_t stamp;   /* of the store, when it was last looked at */
    struct approval_answer answer;
    uint64_t generation; /* of a policy that is no older than the answer */
};

static struct approval_wait *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_APPROVE);
}

/* Adds to an array if `key` is NULL. */
static bool add_line(cJSON *parent, const char *key, const struct scan_rules *masks,
                     struct buffer *line)
{
    SCOPED(buffer_release) struct buffer printable = BUFFER_UP_TO(LINE_MAX_LENGTH);
    if (!mask_for_record(masks, line))
        return false;
    text_append_printable(&printable, buffer_view(line));
    const char *text = buffer_string(&printable);
    if (printable.failed)
        return false;
    return key ? cJSON_AddStringToObject(parent, key, text) != NULL
               : cJSON_AddItemToArray(parent, cJSON_CreateString(text));
}

static bool add_moment(cJSON *shown, const char *key, int64_t wall_ms)
{
    char text[AUDIT_TIME_SIZE];
    audit_stamp_time(wall_ms, text);
    return cJSON_AddStringToObject(shown, key, text);
}

/* Who asks, and what holds the request, which is also what a timed approval would cover. */
static bool add_parties(cJSON *shown, const struct exchange *exchange,
                        const struct scan_rules *masks, const char *destination)
{
    const struct record *agent = &agent_record_of(exchange->request.agent)->record;
    const char *subject = exchange->request.subject;
    const struct decision *decision = &exchange->decision;
    const struct rule_record *rule = decision->grant.ask.rule;
    char client[AUTHORITY_TEXT_SIZE];
    endpoint_format(&exchange->client->peer, client);
    /* The agent chose this host, so it is masked like the rest of the request. */
    SCOPED(buffer_release) struct buffer host = BUFFER_UP_TO(EXEMPTION_DESTINATION_SIZE);
    buffer_append_text(&host, destination);
    return cJSON_AddStringToObject(shown, "agent", agent->name) &&
           cJSON_AddStringToObject(shown, "agent_uid", agent->uid) &&
           (!subject || cJSON_AddStringToObject(shown, "subject", subject)) &&
           cJSON_AddStringToObject(shown, "client", client) &&
           add_line(shown, "host", masks, &host) &&
           cJSON_AddStringToObject(shown, "rule", rule ? rule->record.name : RULE_ASK_UNLISTED) &&
           cJSON_AddStringToObject(shown, "pattern",
                                   rule ? rule->pattern : audit_json_text(shown, "host").data) &&
           cJSON_AddItemToObject(shown, "secrets",
                                 cJSON_CreateStringArray(decision->grant.secret_names,
                                                         (int)decision->grant.secret_count));
}

static bool add_request_line(cJSON *shown, const struct policy_request *request,
                             const struct scan_rules *masks)
{
    SCOPED(buffer_release) struct buffer method = BUFFER_UP_TO(HTTP_HEAD_MAX);
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(LINE_MAX_LENGTH);
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(LINE_MAX_LENGTH);
    buffer_append(&method, request->method);
    if (!audit_target_mask(&target, request->message.target) || target.failed)
        return false;
    buffer_append_text(&url, origin_text_of(request->destination).text);
    buffer_append(&url, buffer_view(&target));
    return add_line(shown, "method", masks, &method) && add_line(shown, "url", masks, &url);
}

/* The fetch that holds the request comes first. */
static const struct action *nth_shown(struct action_span actions, size_t fetch, size_t index)
{
    return &actions.items[index >= fetch ? index : index ? index - 1 : fetch - 1];
}

/* Two fetches from one host have the same text. */
static bool repeats_earlier(struct action_span actions, size_t fetch, size_t index)
{
    const struct action *action = nth_shown(actions, fetch, index);
    for (size_t i = 0; action->kind == ACTION_FETCH && i < index; i++) {
        if (text_equal(nth_shown(actions, fetch, i)->text, action->text))
            return true;
    }
    return false;
}

static bool add_actions(cJSON *shown, struct action_span actions, size_t fetch,
                        const struct scan_rules *masks)
{
    cJSON *texts = cJSON_AddArrayToObject(shown, "actions");
    cJSON *urls = cJSON_AddArrayToObject(shown, "fetch_urls");
    size_t done = 0;
    for (size_t bytes = 0; done < actions.count && bytes < ACTION_BYTES_MAX; done++) {
        const struct action *action = nth_shown(actions, fetch, done);
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(LINE_MAX_LENGTH);
        SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(LINE_MAX_LENGTH);
        buffer_append_text(&text, action->text);
        if ((!repeats_earlier(actions, fetch, done) && !add_line(texts, NULL, masks, &text)) ||
            (action->url && !(audit_target_mask(&url, slice_of(action->url)) &&
                              add_line(urls, NULL, masks, &url))))
            return false;
        bytes += buffer_length(&text) + buffer_length(&url);
    }
    return texts && urls &&
           cJSON_AddNumberToObject(shown, "actions_omitted", (double)(actions.count - done));
}

static bool add_fields(cJSON *shown, const char *key, const struct scan_rules *masks,
                       const struct http_head *head)
{
    /* Credentials that coatcheck does not hold travel in fields with such names. */
    static const char *const words[] = {"authorization", "cookie", "key", "password",
                                        "secret",        "token",  NULL};
    cJSON *lines = cJSON_AddArrayToObject(shown, key);
    for (size_t i = 0; lines && head && i < head->field_count; i++) {
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(LINE_MAX_LENGTH);
        buffer_printf(&line, "%.*s: ", SLICE_ARGS(head->fields[i].name));
        buffer_append(&line, mentions_any(head->fields[i].name, words) ? SLICE("***")
                                                                       : head->fields[i].value);
        if (!add_line(lines, NULL, masks, &line))
            return false;
    }
    return lines != NULL;
}

/* Uses a guard that masks outbound, since that always decodes. False if some is left unshown. */
static bool decode(const struct scan_rules *masks, struct slice codings, struct slice rest,
                   struct buffer *body)
{
    struct guard_options options = {*masks, GUARD_MASK_OUTBOUND, .codings = codings};
    options.rules.credentials = CREDENTIALS_IGNORED;
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    SCOPED(buffer_release)
    struct buffer decoded = BUFFER_UP_TO(APPROVAL_BODY_MAX + GUARD_OUTPUT_MAX);
    enum guard_status status = guard ? GUARD_BUSY : GUARD_OVERLOADED;
    for (int i = 0; i < DECODING_STEPS_MAX && status == GUARD_BUSY &&
                    buffer_length(&decoded) <= APPROVAL_BODY_MAX;
         i++)
        status = guard_step(guard, &rest, GUARD_END, &decoded);
    buffer_append(body, slice_take(buffer_view(&decoded), APPROVAL_BODY_MAX));
    return status == GUARD_DONE && !decoded.failed && buffer_length(&decoded) <= APPROVAL_BODY_MAX;
}

static void add_sentence(struct buffer *note, const char *sentence)
{
    buffer_printf(note, "%s%s", buffer_length(note) ? " " : "", sentence);
}

/* An agent could show one request, and count on the origin to read another. */
static void note_other_readings(struct buffer *note, const struct policy_request *request,
                                struct slice body, bool is_decoded)
{
    struct form_reader form;
    if (form_reader_start(&form, request->method, &request->message))
        form_reader_feed(&form, body);
    form_reader_finish(&form);
    if (is_decoded)
        add_sentence(note, "The body is shown decoded; an origin that ignores Content-Encoding "
                           "reads other text in it.");
    if (override_find_methods(request->method, &request->message).overrides ||
        request->body_overrides || form.found)
        add_sentence(note, "A header, parameter or field asks the origin to use another method.");
    if (override_replaces_path(&request->message))
        add_sentence(note, "A header asks the origin to use another path.");
}

/* Also fills `body` with what is held of the request's, decoded and masked. */
static bool add_extent(cJSON *shown, struct exchange *exchange, const struct scan_rules *masks,
                       enum approval_extent extent, struct buffer *body)
{
    static const char *const warnings[] = {
        [EXTENT_WHOLE] = "",
        [EXTENT_LONG_BODY] = "Only the start of the body is shown: it is longer than 1 MiB, and "
                             "the rest will go on unseen.",
        [EXTENT_OPEN_STREAM] = "Only what has come so far is shown: it opens a stream, whose later "
                               "messages will go on unseen.",
        [EXTENT_WEBSOCKET] = "Only the head is being approved: it opens a WebSocket, whose "
                             "messages will go on unseen.",
    };
    const struct relay *relay = &exchange->upload.relay;
    struct slice held = slice_take(buffer_view(&relay->cleared), APPROVAL_BODY_MAX);
    /* A guard that masks has decoded the body already. */
    SCOPED(buffer_release) struct buffer codings = BUFFER_UP_TO(HTTP_HEAD_MAX);
    if (!relay->guard || !guard_commit(relay->guard))
        http_join(exchange->request.head, SLICE("Content-Encoding"), &codings);
    bool is_coded = buffer_length(&codings) && held.length;
    bool is_head_only = extent != EXTENT_WHOLE;
    if (!is_coded)
        buffer_append(body, held);
    else if (!decode(masks, buffer_view(&codings), held, body) && extent == EXTENT_WHOLE)
        extent = EXTENT_LONG_BODY;
    SCOPED(buffer_release) struct buffer note = BUFFER_UP_TO(LINE_MAX_LENGTH);
    buffer_append_text(&note, warnings[extent]);
    if (audit_json_number(shown, "actions_omitted"))
        add_sentence(&note, "It has more actions than can be shown.");
    note_other_readings(&note, &exchange->request.question, buffer_view(body), is_coded);
    /*
     * An agent can hide the end of any body, by padding it or by pausing in it. It cannot make a
     * WebSocket of a call that is none, and a handshake is shown whole.
     */
    bool is_partial = extent == EXTENT_LONG_BODY || extent == EXTENT_OPEN_STREAM;
    return !codings.failed && mask_for_record(masks, body) &&
           cJSON_AddBoolToObject(shown, "head_only", is_head_only) &&
           cJSON_AddBoolToObject(shown, "partial", is_partial) &&
           cJSON_AddNumberToObject(shown, "body_bytes", (double)held.length) &&
           (buffer_length(&note) ? add_line(shown, "note", masks, &note)
                                 : !note.failed && cJSON_AddNullToObject(shown, "note"));
}

/* False without memory. */
static bool describe(struct exchange *exchange, enum approval_extent extent,
                     struct ipc_approval *approval)
{
    const struct request *request = &exchange->request;
    const struct scan_rules masks = exchange_record_rules(exchange);
    int64_t expires_ms = clock_wall_ms() + state_of(exchange)->deadline_ms - clock_steady_ms();
    /* If a fetch holds the request, a timed approval is for the fetched host. */
    size_t fetch = exchange->decision.grant.ask.fetch;
    struct destination destination = request->destination;
    if (fetch && !action_locate_fetch(&request->question.actions.items[fetch - 1], &destination,
                                      &(struct slice){0}))
        return false;
    exemption_name_destination(&destination, approval->destination);
    cJSON *shown = approval->shown = cJSON_CreateObject();
    return cJSON_AddStringToObject(shown, "id", exchange->log.id) &&
           add_moment(shown, "time", exchange->log.time_ms) &&
           add_moment(shown, "expires", expires_ms) &&
           add_actions(shown, request->question.actions, fetch, &masks) &&
           add_parties(shown, exchange, &masks, approval->destination) &&
           add_request_line(shown, &request->question, &masks) &&
           add_fields(shown, "headers", &masks, request->head) &&
           add_fields(shown, "trailers", &masks, exchange->upload.relay.trailers) &&
           add_extent(shown, exchange, &masks, extent, &approval->body);
}

static enum step hold_body(struct exchange *exchange, enum approval_extent *extent)
{
    struct relay *relay = &exchange->upload.relay;
    if (exchange->request.question.kind == REQUEST_WEBSOCKET)
        *extent = EXTENT_WEBSOCKET;
    else if (!relay->ended && relay->framer &&
             clock_steady_ms() - state_of(exchange)->began_ms > MESSAGES_TIMEOUT_MS)
        *extent = EXTENT_OPEN_STREAM;
    if (*extent != EXTENT_WHOLE)
        return STEP_NEXT;

    enum step step = relay->ended ? STEP_NEXT : request_hold_body(exchange, APPROVAL_BODY_MAX);
    if (!relay->ended || buffer_length(&relay->cleared) > APPROVAL_BODY_MAX)
        *extent = EXTENT_LONG_BODY;
    return step;
}

/* About the request that has been posted. NULL without memory. */
static struct job *ask_keyd(struct exchange *exchange, enum ipc_request_kind kind)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(kind);
    if (request)
        slice_copy(request->approval.id, slice_of(exchange->log.id));
    return exchange_ask(exchange, request);
}

/* `job` is NULL if it could not be started. */
static enum step await_keyd(struct exchange *exchange, const struct job *job)
{
    if (!job)
        return stop_without_memory(exchange);
    const struct ipc_request *request = job_result(job);
    if (!request)
        return STEP_WAIT;
    return request->succeeded
               ? STEP_NEXT
               : stop_because(exchange, REASON_OVERLOADED,
                              "The request needs approval, and cannot wait for it: %s",
                              request->error.text);
}

static enum step post(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    if (account_owe_records(exchange->client->account, 0) >= AUDIT_FLOOD_RECORDS_MAX)
        return stop_because(exchange, REASON_OVERLOADED,
                            "The request needs approval, and cannot wait for it: too many of this "
                            "agent's requests have just ended without an answer");
    if (!wait->post) {
        enum approval_extent extent = EXTENT_WHOLE;
        enum step step = hold_body(exchange, &extent);
        if (step != STEP_NEXT)
            return step;
        SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_APPROVAL_POST);
        if (request && describe(exchange, extent, &request->approval))
            wait->post = exchange_ask(exchange, request);
    }
    return await_keyd(exchange, wait->post);
}

/* Nothing has named the request yet, so its record takes the id under which keyd has posted it. */
static enum step record(struct exchange *exchange)
{
    const struct ipc_request *request = job_result(state_of(exchange)->post);
    const struct ipc_approval *posted = &request->approval;
    slice_copy(exchange->log.id, slice_of(posted->id));
    cJSON_SetValuestring(cJSON_GetObjectItemCaseSensitive(posted->shown, "id"), posted->id);
    return access_log_hold(exchange);
}

static void announce(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    const struct services *services = exchange->services;
    wait->is_announced = true;
    if (services->approval_webhook) {
        const struct ipc_request *posted = job_result(wait->post);
        const struct webhook_setup setup = {services->approval_webhook, exchange->task.loop,
                                            exchange->list->pool, services->audit};
        wait->webhook = webhook_start(&setup, posted->approval.shown);
    }
}

/* STEP_NEXT once a person can answer. By then the request is in the log. */
static enum step open_to_answers(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    if (!wait->open) {
        enum step step = post(exchange);
        if (step == STEP_NEXT)
            step = record(exchange);
        if (step != STEP_NEXT)
            return step;
        wait->open = ask_keyd(exchange, IPC_APPROVAL_OPEN);
    }
    enum step step = await_keyd(exchange, wait->open);
    if (step == STEP_NEXT && !wait->is_announced)
        announce(exchange);
    return step;
}

/* An answer is a commit, so there is nothing to look for while the store's stamp stays. */
static void look_for_answer(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    const struct ipc_request *look = wait->look ? job_result(wait->look) : NULL;
    if (look) {
        wait->answer = look->succeeded ? look->approval.answer : wait->answer;
        wait->generation = look->approval.generation;
        wait->stamp = look->succeeded ? wait->stamp : 0;
        job_free(&wait->look);
        return;
    }
    uint64_t stamp = ipc_stamp(exchange->services->ipc);
    if (wait->look || wait->answer.outcome != APPROVAL_PENDING || stamp == wait->stamp)
        return;
    wait->look = ask_keyd(exchange, IPC_APPROVAL_LOOK);
    wait->stamp = wait->look ? stamp : 0;
}

/* What cannot be cleared away now, the next posting clears. */
static void withdraw(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    job_free(&wait->open);
    job_free(&wait->look);
    job_free(&wait->close);
    if (!wait->post)
        return;
    job_free(&wait->post);
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_APPROVAL_TIDY);
    job_free(&(struct job *){exchange_ask(exchange, request)});
}

/* For secrets that were registered while the request waited. */
static enum step scan_again(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    const struct scan_rules rules = {.watch = &exchange->watch, .guards_issued = true};
    enum scan_result result = scan_text(&rules, request->target);
    request->line_is_clean &= result == SCAN_CLEAN;
    for (size_t i = 0; result == SCAN_CLEAN && i < request->head->field_count; i++)
        result = scan_text(&rules, request->head->fields[i].value);
    struct slice body = buffer_view(&exchange->upload.relay.cleared);
    if (result == SCAN_CLEAN)
        result = scan_text(&rules, slice_take(body, APPROVAL_BODY_MAX));
    return stop_if_leak(exchange, result);
}

/* The request is then decided again, by the policy as it is now. */
static enum step let_go(struct exchange *exchange)
{
    withdraw(exchange);
    if (exchange_reauthorize(exchange) != STEP_NEXT || scan_again(exchange) != STEP_NEXT)
        return STEP_FAILED;
    exchange->upload.is_approved = true;
    return STEP_REWIND;
}

/* Who has given a timed approval that covers the request, or NULL. */
static const char *find_exemption(const struct exchange *exchange)
{
    return asks_find_exemption(exchange_policy(exchange), &exchange->decision.grant,
                               &exchange->request.question, clock_wall_ms(),
                               &state_of(exchange)->asks);
}

static bool policy_is_as_new_as_answer(const struct exchange *exchange)
{
    return snapshot_generation(exchange_policy(exchange)) >= state_of(exchange)->generation;
}

static bool is_overdue(const struct exchange *exchange)
{
    return clock_steady_ms() > state_of(exchange)->deadline_ms;
}

static enum step stop_for_timeout(struct exchange *exchange)
{
    return stop_because(exchange, REASON_APPROVAL_TIMEOUT,
                        "This request needs a person's approval, and none came in time");
}

static enum step follow_answer(struct exchange *exchange)
{
    const struct approval_answer *answer = &state_of(exchange)->answer;
    exchange->log.decided_by = answer->person;
    if (answer->outcome == APPROVAL_DENIED)
        return stop_because(exchange, REASON_APPROVAL_DENIED, "A person refused this request");
    return policy_is_as_new_as_answer(exchange) ? let_go(exchange) : STEP_WAIT;
}

static enum step follow_exemption(struct exchange *exchange)
{
    if (!policy_is_as_new_as_answer(exchange))
        return STEP_WAIT;
    const char *person = find_exemption(exchange);
    if (!person)
        return stop_because(exchange, REASON_RULE_DENIED,
                            "The timed approval for this request ended before it could be sent");
    struct approval_answer *answer = &state_of(exchange)->answer;
    (void)snprintf(answer->person, sizeof answer->person, "%s", person);
    exchange->log.decided_by = person[0] ? answer->person : NULL;
    return let_go(exchange);
}

static enum step close_to_answers(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    if (!wait->close) {
        wait->was_overdue = is_overdue(exchange);
        wait->close = ask_keyd(exchange, IPC_APPROVAL_CLOSE);
    }
    enum step step = await_keyd(exchange, wait->close);
    if (step != STEP_NEXT)
        return step == STEP_FAILED && wait->was_overdue ? stop_for_timeout(exchange) : step;
    const struct ipc_request *closed = job_result(wait->close);
    wait->answer = closed->approval.answer;
    wait->generation = closed->approval.generation;
    if (wait->answer.outcome != APPROVAL_PENDING)
        return follow_answer(exchange);
    return wait->was_overdue ? stop_for_timeout(exchange) : follow_exemption(exchange);
}

/* Only a person's decision lets it go: an answer to this request, or an exemption for it. */
static enum step await_decision(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    if (!wait->close)
        look_for_answer(exchange);
    if (wait->answer.outcome != APPROVAL_PENDING)
        return follow_answer(exchange);
    return wait->close || is_overdue(exchange) || find_exemption(exchange)
               ? close_to_answers(exchange)
               : STEP_WAIT;
}

/*
 * Elsewhere an HTTP/1 client that has closed its direction gets a moment for its answer. No person
 * is that quick, and one who said yes would send a request that its client has given up.
 */
static bool client_has_left(const struct exchange *exchange)
{
    return channel_is_gone(exchange->client_channel) ||
           channel_left_with_all(exchange->client_channel);
}

/* An exemption must last until the request goes, however slowly its body came. */
static bool needs_person(const struct exchange *exchange)
{
    if (exchange->decision.grant.ask.state == ASK_NONE)
        return false;
    return exchange->decision.grant.ask.state == ASK_HOLDS ||
           decide_asks(exchange_policy(exchange), &exchange->decision.grant,
                       &exchange->request.question, clock_wall_ms());
}

static enum step approve(struct exchange *exchange)
{
    struct approval_wait *wait = state_of(exchange);
    if (!wait->began_ms && needs_person(exchange)) {
        wait->began_ms = clock_steady_ms();
        wait->deadline_ms = wait->began_ms + exchange->services->approval_ms;
        if (!asks_list(exchange_policy(exchange), &exchange->decision.grant,
                       &exchange->request.question, clock_wall_ms(), &wait->asks))
            return stop_without_memory(exchange);
    }
    if (!wait->began_ms || exchange->upload.is_approved) {
        /* A request that goes under an exemption is recorded with the person who gave that. */
        const char *person = exchange->decision.grant.ask.person;
        if (!exchange->log.decided_by && person && person[0])
            exchange->log.decided_by = person;
        return STEP_NEXT;
    }
    if (wait->post && client_has_left(exchange))
        return stop_because(exchange, REASON_CLIENT_GONE, "The client left before an answer came");
    enum step step = open_to_answers(exchange);
    if (step == STEP_NEXT)
        return await_decision(exchange);
    return step == STEP_WAIT && !wait->open && is_overdue(exchange) ? stop_for_timeout(exchange)
                                                                    : step;
}

static enum step review(struct exchange *exchange)
{
    if (exchange->request_at == STAGE_APPROVE)
        task_wake(&exchange->task);
    return STEP_NEXT;
}

static void release(struct exchange *exchange)
{
    withdraw(exchange);
    text_list_clear(&state_of(exchange)->asks);
    webhook_free(&state_of(exchange)->webhook);
}

const struct stage approve_stage = {approve, .rewinds_to = STAGE_DECIDE,
                                    .state_size = sizeof(struct approval_wait), .review = review,
                                    .release = release};
