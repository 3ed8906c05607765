/*
 * The response of an endpoint that issues tokens. It is held whole and decoded, so that each token
 * can be replaced, and it is sent all or not at all. Its head is narrowed too, since a field could
 * carry a token past us.
 */
#include "proxy/exchange/internal.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"
#include "tokenizer/unpack/chain.h"

enum {
    BODY_MAX = 1024 * 1024,
    REWRITTEN_MAX = BODY_MAX + 3 * ISSUED_PLACES_MAX * PLACEHOLDER_LENGTH_MAX,
};

/* In a list, a final `*` stands for any rest. */
static bool is_listed(const char *const *list, struct slice name)
{
    for (; *list; list++) {
        struct slice listed = slice_of(*list);
        bool is_prefix = slice_ends_with(listed, SLICE("*"));
        listed.length -= is_prefix;
        if (slot_names_alike(is_prefix ? slice_take(name, listed.length) : name, listed))
            return true;
    }
    return false;
}

static bool is_partial_or_conditional(struct slice name)
{
    static const char *const names[] = {"Range", "Request-Range", "If-*", "A-IM", "Want-*", NULL};
    return is_listed(names, name);
}

/* These describe the body as it was, or are credentials of their own. */
static bool is_never_passed(struct slice name)
{
    static const char *const names[] = {
        "Content-Encoding", "Content-Range", "Content-MD5", "Content-Digest", "Repr-Digest",
        "Digest",           "ETag",          "Set-Cookie",  "Location",       "Content-Location",
        "Refresh",          "Trailer",       NULL};
    return is_listed(names, name);
}

/* The list is what a client needs of an error, or of "not yet". */
static bool is_not_needed(struct slice name)
{
    static const char *const names[] = {"Content-Type",
                                        "Content-Language",
                                        "Date",
                                        "Cache-Control",
                                        "Pragma",
                                        "Expires",
                                        "Vary",
                                        "Allow",
                                        "Retry-After",
                                        "WWW-Authenticate",
                                        "DPoP-Nonce",
                                        "Access-Control-*",
                                        "RateLimit*",
                                        "X-RateLimit-*",
                                        "X-Request-Id",
                                        "X-Content-Type-Options",
                                        NULL};
    return !is_listed(names, name);
}

void token_response_narrow_request(struct http_head *head)
{
    head_remove_fields(head, is_partial_or_conditional);
}

void token_response_narrow(struct http_head *head, bool tokens_are_known)
{
    head_remove_fields(head, tokens_are_known ? is_never_passed : is_not_needed);
}

enum step token_response_withhold(struct exchange *exchange, const char *problem)
{
    return stop_because(exchange, REASON_UNSCANNABLE,
                        "The response (status %u) is withheld: this endpoint issues tokens, and %s",
                        exchange->download.head->status, problem);
}

static bool charge(struct exchange *exchange)
{
    struct download *download = &exchange->download;
    return !download->whole.failed &&
           budget_charge_up_to(account_memory(exchange->client->account), &download->whole_charged,
                               buffer_length(&download->whole));
}

static enum step read_body(struct exchange *exchange)
{
    struct buffer *body = &exchange->download.whole;
    while (http_has_content(exchange->download.head)) {
        struct channel_event event = channel_peek(exchange->origin_channel);
        if (event.kind == CHANNEL_NOTHING)
            return STEP_WAIT;
        if (event.kind == CHANNEL_END)
            break;
        if (event.kind != CHANNEL_DATA)
            return stop_for_origin(exchange, event);
        if (event.data.length > BODY_MAX - buffer_length(body))
            return token_response_withhold(exchange, "it is longer than 1 MiB");
        buffer_append(body, event.data);
        channel_take_data(exchange->origin_channel, event.data.length);
        if (!charge(exchange))
            return stop_without_memory(exchange);
    }
    return STEP_NEXT;
}

static enum step decode_body(struct exchange *exchange)
{
    struct buffer *body = &exchange->download.whole;
    SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(exchange->download.head, SLICE("Content-Encoding"), &names);
    if (names.failed)
        return stop_without_memory(exchange);
    if (!buffer_length(body))
        return STEP_NEXT;
    struct coding_list codings;
    if (coding_list_parse(&codings, buffer_view(&names)))
        return token_response_withhold(exchange, "its content coding cannot be read");
    if (!codings.count)
        return STEP_NEXT;

    SCOPED(buffer_release) struct buffer coded = *body;
    *body = BUFFER_UP_TO(BODY_MAX);
    enum unpack_status status = unpack_whole(&codings, buffer_view(&coded),
                                             account_memory(exchange->client->account), body);
    if (status == UNPACK_NO_MEMORY || !charge(exchange))
        return stop_without_memory(exchange);
    if (status == UNPACK_EXPANDS_TOO_FAR)
        return token_response_withhold(exchange, "it is longer than 1 MiB");
    return status == UNPACK_OK ? STEP_NEXT
                               : token_response_withhold(exchange, "it cannot be decompressed");
}

enum step token_response_read(struct exchange *exchange)
{
    unsigned status = exchange->download.head->status;
    if (status == 206 || status == 226)
        return token_response_withhold(exchange, "it is only a part of the answer");
    /* The token could be in the Location, or be issued there. */
    if (status >= 300 && status < 400)
        return token_response_withhold(exchange, "a redirect could lead past the capture");
    exchange->download.whole.limit = BODY_MAX;
    enum step step = read_body(exchange);
    return step == STEP_NEXT ? decode_body(exchange) : step;
}

const char *token_response_find(const struct exchange *exchange, struct issued *issued,
                                bool claims_form)
{
    struct matcher_entry carried[SWAPS_MAX];
    const struct issued_body body = {
        .text = buffer_view(&exchange->download.whole),
        .claims_form = claims_form,
        .is_error = exchange->download.head->status >= 400,
        .carried = carried,
        .carried_count = exchange_list_values(exchange, carried),
    };
    return issued_find(issued, body);
}

enum step token_response_send(struct exchange *exchange, const struct issued *issued)
{
    struct http_head *head = exchange->download.head;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(REWRITTEN_MAX);
    issued_rewrite(issued, buffer_view(&exchange->download.whole), &body);
    size_t length = buffer_length(&body);
    const struct scan_rules rules = response_guard_options(exchange).rules;
    if (body.failed || (length && scan_mask(&rules, buffer_bytes(&body), length) == SCAN_FAILED))
        return stop_without_memory(exchange);
    if (response_mask_fields(exchange, head, PLACE_RESPONSE_HEADER) != STEP_NEXT)
        return STEP_FAILED;

    token_response_narrow(head, issued->value_count > 0);
    if (head->body != HTTP_BODY_NONE) {
        head->body = HTTP_BODY_SIZED;
        head->length = length;
    }
    channel_send_head(exchange->client_channel, head);
    relay_send(&exchange->download.relay, exchange->client_channel, buffer_view(&body));
    channel_send_end(exchange->client_channel, NULL);
    exchange->log.status = head->status;
    return STEP_REPLIED;
}
