/* The stages that reach the origin: connect, write the request that it gets, and send the body. */
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/http/websocket.h"
#include "tokenizer/credential/credential.h"

static enum dial_protocol choose_protocol(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (request->question.kind != REQUEST_HTTP)
        return request->question.kind == REQUEST_TUNNEL ? DIAL_RAW : DIAL_HTTP1;
    if (exchange->upload.needs_http1)
        return DIAL_HTTP1;
    if (request->destination.scheme == SCHEME_HTTP)
        return request->head->version == HTTP_2 ? DIAL_HTTP2 : DIAL_HTTP1;
    return DIAL_ANY_HTTP;
}

static void order_connection(struct exchange *exchange, struct pool_request *wanted)
{
    const struct request *request = &exchange->request;
    struct account *account = exchange->client->account;
    *wanted = (struct pool_request){
        .order =
            {
                .protocol = choose_protocol(exchange),
                .destination = request->destination,
                .permit = exchange->decision.grant.permit,
                .asker = account,
                .sockets = account_sockets(account),
                .policy = &exchange->list->policy->snapshot,
            },
        .agent_uid = agent_record_of(request->agent)->record.uid,
        .budget = account_memory(account),
        .owner = &exchange->task,
        .wants_new = exchange->upload.needs_new_connection,
    };
    /* A parent would drop an upgrade, and may answer TRACE with our credentials. */
    exchange->upload.is_forwarded = wanted->order.forwarded =
        request->question.kind == REQUEST_HTTP && wanted->order.protocol == DIAL_HTTP1 &&
        !methods_echo((struct request_methods){.own = request->head->method}) &&
        dialler_can_forward(&exchange->services->dialler, &wanted->order);
}

struct connecting {
    struct pool_request wanted;
    bool is_waiting;
};

static enum step connect_origin(struct exchange *exchange)
{
    struct connecting *state = stage_state(exchange, STAGE_CONNECT);
    if (!state->is_waiting)
        order_connection(exchange, &state->wanted);
    struct pool_result result;
    enum io outcome = pool_acquire(exchange->list->pool, &state->wanted, &result);
    state->is_waiting = outcome == IO_WAIT;
    if (state->is_waiting)
        return STEP_WAIT;
    if (outcome != IO_OK) {
        const struct destination *destination = &exchange->request.destination;
        char authority[AUTHORITY_TEXT_SIZE];
        authority_format(&destination->host, destination->port, authority);
        return stop_because(exchange, result.reason, "No %sconnection to %s: %s",
                            result.reason == REASON_ORIGIN_TLS ? "verified TLS " : "", authority,
                            result.problem);
    }
    exchange->origin_channel = result.channel;
    exchange->upload.has_connected = true;
    resend_plan(exchange, &result);
    return STEP_NEXT;
}

static void cancel_order(struct exchange *exchange)
{
    struct connecting *state = stage_state(exchange, STAGE_CONNECT);
    pool_cancel(exchange->list->pool, &state->wanted);
}

const struct stage connect_stage = {connect_origin, .state_size = sizeof(struct connecting),
                                    .release = cancel_order};

/* An item of Accept-Encoding that is empty, or has a weight of 0, asks for nothing. */
static bool may_stay(struct slice item)
{
    struct slice name = slice_trim(slice_cut(&item, ';'));
    struct slice weight = slice_trim(item);
    bool declines =
        weight.length >= strlen("q=0") && slice_starts_with_nocase(SLICE("q=0.000"), weight);
    return !name.length || declines || guard_reads_coding(name);
}

/* Leaves only codings that the guard can read, and touches nothing if all are such. */
static bool narrow_codings(struct http_head *head, struct slice name, struct buffer *kept)
{
    SCOPED(buffer_release) struct buffer offered = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(head, name, &offered);
    bool narrowed = false;
    for (struct slice list = buffer_view(&offered); list.length;) {
        struct slice item = slice_trim(slice_cut(&list, ','));
        if (!may_stay(item)) {
            narrowed = true;
            continue;
        }
        buffer_append_text(kept, buffer_length(kept) ? ", " : "");
        buffer_append(kept, item);
    }
    if (offered.failed || kept->failed || !narrowed)
        return !offered.failed && !kept->failed;
    return http_set(head, name, buffer_length(kept) ? buffer_view(kept) : SLICE("identity"));
}

/* `origin` is space for a Host field that an HTTP/1.0 client left out. */
static bool complete_fields(const struct request *request, struct http_head *head,
                            struct origin_text *origin)
{
    if (!http_find(head, SLICE("Host"))) {
        *origin = origin_text_of(&request->destination);
        if (!http_add(head, SLICE("Host"), slice_of(strrchr(origin->text, '/') + 1)))
            return false;
    }
    if (request->question.kind == REQUEST_WEBSOCKET) {
        /* Compression would make each message depend on the last, so that none could be masked. */
        http_remove(head, SLICE("Sec-WebSocket-Extensions"));
        return websocket_add_upgrade(head);
    }
    return !request->accepts_trailers || http_add(head, SLICE("TE"), SLICE("trailers"));
}

/* For a parent proxy that is to forward the request. `text` is space for what is added. */
static bool address_to_parent(struct exchange *exchange, struct http_head *head,
                              struct buffer *text)
{
    const struct secret *login = NULL;
    if (parent_find_login(&exchange->services->dialler.parent, exchange_policy(exchange), &login))
        return false;
    secret_free(&exchange->parent_login);
    exchange->parent_login = secret_retain(login);
    buffer_append_text(text, origin_text_of(&exchange->request.destination).text);
    if (!slice_equal(head->target, SLICE("*"))) /* RFC 9112 section 3.2.4 */
        buffer_append(text, head->target);
    size_t url_length = buffer_length(text);
    if (login)
        parent_append_credentials(text, login);
    head->target = slice_take(buffer_view(text), url_length);
    return !text->failed && (!login || http_add(head, SLICE("Proxy-Authorization"),
                                                slice_drop(buffer_view(text), url_length)));
}

static bool sign(const struct decision *decision, struct signing *signing)
{
    for (size_t i = 0; i < decision->injection_count; i++) {
        const struct kind_key *key = decision->injections[i].key;
        signing->secret_name = key->record->record.name;
        if (key->kind->sign && !key->kind->sign(key, signing))
            return false;
    }
    if (!signing->head->secret_text.length)
        signing->head->secret_text = buffer_view(&signing->text);
    return true;
}

static enum step sign_and_send(struct exchange *exchange, struct signing *signing)
{
    SCOPED(buffer_release) struct buffer new_body = {0};
    struct sealed_problem problem = {.reason = REASON_BODY_TOO_LARGE};
    if (exchange->sealed && !sealed_apply(exchange->sealed, signing, &new_body, &problem.error))
        return stop_for_sealed(exchange, &problem);
    SCOPED(buffer_release) struct buffer for_parent = BUFFER_UP_TO(16 * (size_t)HTTP_HEAD_MAX);
    if (!sign(&exchange->decision, signing) ||
        (exchange->upload.is_forwarded && !address_to_parent(exchange, signing->head, &for_parent)))
        return stop_without_memory(exchange);
    channel_send_head(exchange->origin_channel, signing->head);
    exchange->log.has_sent_head = true;
    /* A long body that was held goes on under back-pressure, as a streamed one does. */
    if (exchange->upload.goes_with_head) {
        relay_send(&exchange->upload.relay, exchange->origin_channel, signing->body);
        channel_send_end(exchange->origin_channel, exchange->upload.relay.trailers);
    }
    return STEP_NEXT;
}

/* The decision's own swaps, and those of the tokens that have been minted since. */
static bool swap_in_values(const struct exchange *exchange, struct swapped *swapped)
{
    const struct decision *decision = &exchange->decision;
    struct swap_plan plan = decision->plan;
    for (size_t i = 0; i < decision->injection_count; i++) {
        const struct injection *injection = &decision->injections[i];
        struct swap swap = injection->at;
        swap.value =
            exchange
                ->values[grant_find_secret(&decision->grant, injection->key->record->record.name)];
        if (swap.value)
            plan.swaps[plan.count++] = swap;
    }
    return swap_apply(&plan, &exchange->request.question.message, swapped);
}

/* Here secrets enter a copy of the request, which is wiped when this call ends. */
static enum step send_head(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct relay *relay = &exchange->upload.relay;
    SCOPED(swap_release) struct swapped swapped = {0};
    if (!swap_in_values(exchange, &swapped))
        return stop_without_memory(exchange);
    const struct swap_message *message = &swapped.message;

    struct field fields[HTTP_FIELDS_MAX + HTTP_FIELDS_SPARE + SIGNING_FIELDS_MAX];
    struct http_head head = *request->head;
    head.target = message->target;
    head.secret_text = buffer_view(&swapped.text);
    head.fields = memcpy(fields, message->fields, message->field_count * sizeof *fields);
    head.field_capacity = COUNT_OF(fields);

    if (exchange_expects_tokens(exchange))
        token_response_narrow_request(&head);

    SCOPED(buffer_release) struct buffer codings = BUFFER_UP_TO(2 * (size_t)HTTP_HEAD_MAX);
    SCOPED(buffer_release) struct buffer grpc_codings = BUFFER_UP_TO(2 * (size_t)HTTP_HEAD_MAX);
    struct origin_text origin;
    if (!narrow_codings(&head, SLICE("Accept-Encoding"), &codings) ||
        !narrow_codings(&head, SLICE("grpc-accept-encoding"), &grpc_codings) ||
        !range_prepare_request(exchange, &head) || !complete_fields(request, &head, &origin))
        return stop_without_memory(exchange);
    range_prepare_trailers(exchange, relay->trailers);
    relay_describe(relay, &head);
    struct slice body =
        request->question.body == BODY_WHOLE ? message->body : buffer_view(&relay->cleared);
    if (relay->ended)
        head.length = exchange->upload.goes_with_head
                          ? body.length
                          : resend_kept_length(exchange) + buffer_length(&relay->cleared);

    SCOPED(signing_release)
    struct signing signing = {&head, body, clock_wall_ms(), request->question.body == BODY_WHOLE,
                              .watch = &exchange->watch};
    return sign_and_send(exchange, &signing);
}

const struct stage send_head_stage = {.run = send_head};

/*
 * A body that is being read goes on piece by piece, each only once it has been judged. This leaves
 * to STAGE_SEND_BODY what the relay holds at the end, or when nothing reads any more.
 */
static enum step send_read(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    enum step source = STEP_NEXT;
    while (!exchange->upload.goes_with_head &&
           (!exchange->origin_channel || !channel_is_gone(exchange->origin_channel))) {
        /* This is first, since there is no origin while it drains a refused request. */
        enum step step = actions_read_on(exchange);
        if (step == STEP_NEXT)
            step = form_read_on(exchange);
        if (step == STEP_NEXT)
            step = metering_read_on(exchange);
        if (step != STEP_NEXT || relay->ended ||
            !(actions_are_unread(exchange) || form_is_unread(exchange)))
            return step;
        relay_send_cleared(relay, exchange->origin_channel);
        relay_drop_cleared(relay);
        actions_note_sent(exchange);
        form_note_sent(exchange);
        if (source == STEP_WAIT || !channel_has_credit(exchange->origin_channel))
            return STEP_WAIT;
        source = stop_if_relay_failed(exchange, relay, relay_hold(relay, 0));
        if (source == STEP_FAILED)
            return source;
    }
    return STEP_NEXT;
}

const struct stage send_read_stage = {.run = send_read};

static enum step send_body(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    /* An origin that has stopped reading may have said why, which its response will show. */
    if (exchange->upload.goes_with_head || channel_is_gone(exchange->origin_channel))
        return STEP_NEXT;
    enum step step = request_check_body(exchange, relay_pump(relay, exchange->origin_channel));
    if (step != STEP_NEXT)
        return step;
    range_prepare_trailers(exchange, relay->trailers);
    channel_send_end(exchange->origin_channel, relay->trailers);
    return STEP_NEXT;
}

const struct stage send_body_stage = {.run = send_body};
