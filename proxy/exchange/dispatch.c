/* Writes the request that the origin gets. */
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/http/websocket.h"
#include "proxy/policy/kind/signing.h"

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

/* `authority` is space for a Host field that an HTTP/1.0 client left out. */
static bool complete_fields(const struct request *request, struct http_head *head,
                            char authority[static AUTHORITY_TEXT_SIZE])
{
    const struct destination *destination = &request->destination;
    if (!http_find(head, SLICE("Host"))) {
        bool usual = destination->port == scheme_default_port(destination->scheme);
        authority_format(&destination->host, usual ? 0 : destination->port, authority);
        if (!http_add(head, SLICE("Host"), slice_of(authority)))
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
static bool address_to_parent(const struct exchange *exchange, struct http_head *head,
                              struct buffer *text)
{
    const struct destination *destination = &exchange->request.destination;
    const struct secret *login = NULL;
    if (parent_find_login(&exchange->services->dialler.parent, exchange->snapshot, &login))
        return false;
    char authority[AUTHORITY_TEXT_SIZE];
    bool usual = destination->port == scheme_default_port(destination->scheme);
    authority_format(&destination->host, usual ? 0 : destination->port, authority);
    buffer_printf(text, "http://%s", authority);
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
    for (size_t i = 0; i < decision->join_count; i++) {
        const struct kind_key *key = decision->joins[i].key;
        signing->secret_name = key->record->record.name;
        if (key->kind->sign && !key->kind->sign(key, signing))
            return false;
    }
    if (!signing->head->secret_text.length)
        signing->head->secret_text = buffer_view(&signing->text);
    return true;
}

static void send_request(struct exchange *exchange, const struct http_head *head, struct slice body)
{
    channel_send_head(exchange->origin_channel, head);
    /* A long body that was held goes on under back-pressure, as a streamed one does. */
    if (!exchange->upload.goes_with_head)
        return;
    channel_send_data(exchange->origin_channel, body);
    channel_send_end(exchange->origin_channel, exchange->upload.relay.trailers);
}

static enum stage sign_and_send(struct exchange *exchange, struct signing *signing)
{
    SCOPED(buffer_release) struct buffer new_body = {0};
    struct sealed_problem problem;
    if (exchange->sealed && !sealed_apply(exchange->sealed, signing, &new_body, &problem))
        return sealed_stop(exchange, &problem);
    SCOPED(buffer_release) struct buffer for_parent = BUFFER_UP_TO(16 * (size_t)HTTP_HEAD_MAX);
    if (!sign(&exchange->decision, signing) ||
        (exchange->upload.claim.order.forwarded &&
         !address_to_parent(exchange, signing->head, &for_parent)))
        return stop_without_memory(exchange);
    send_request(exchange, signing->head, signing->body);
    return STAGE_DONE;
}

/* Here a secret joins a request. The copy that holds it ends with this call. */
enum stage dispatch_request(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct relay *relay = &exchange->upload.relay;
    SCOPED(swap_release) struct swapped swapped = {0};
    if (!swap_apply(&exchange->decision.plan, &request->question.message, &swapped))
        return stop_without_memory(exchange);
    const struct swap_message *message = &swapped.message;

    struct field fields[HTTP_FIELDS_MAX + HTTP_FIELDS_SPARE + SIGNING_FIELDS_MAX];
    struct http_head head = *request->head;
    head.target = message->target;
    head.secret_text = buffer_view(&swapped.text);
    head.fields = memcpy(fields, message->fields, message->field_count * sizeof *fields);
    head.field_capacity = COUNT_OF(fields);

    if (capture_applies(exchange))
        capture_narrow_request(&head);

    SCOPED(buffer_release) struct buffer codings = BUFFER_UP_TO(2 * (size_t)HTTP_HEAD_MAX);
    SCOPED(buffer_release) struct buffer grpc_codings = BUFFER_UP_TO(2 * (size_t)HTTP_HEAD_MAX);
    char authority[AUTHORITY_TEXT_SIZE];
    if (!narrow_codings(&head, SLICE("Accept-Encoding"), &codings) ||
        !narrow_codings(&head, SLICE("grpc-accept-encoding"), &grpc_codings) ||
        !range_prepare_request(exchange, &head) || !complete_fields(request, &head, authority))
        return stop_without_memory(exchange);
    range_prepare_trailers(exchange, relay->trailers);
    relay_describe(relay, &head);
    struct slice body =
        request->question.body == BODY_WHOLE ? message->body : buffer_view(&relay->cleared);
    if (relay->ended)
        head.length =
            exchange->upload.goes_with_head
                ? body.length
                : buffer_length(&exchange->upload.copy.bytes) + buffer_length(&relay->cleared);

    SCOPED(signing_release)
    struct signing signing = {&head, body, clock_wall_ms(), request->question.body == BODY_WHOLE,
                              .watch = &exchange->watch};
    return sign_and_send(exchange, &signing);
}
