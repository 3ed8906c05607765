/* What peers send before any policy applies: HTTP/1, HTTP/2's fields, a ClientHello, DNS. */
#include <string.h>

#include "proxy/exchange/locate.h"
#include "proxy/http/h2_stream.h"
#include "proxy/http/http1.h"
#include "proxy/http/http1_reader.h"
#include "proxy/http/websocket.h"
#include "proxy/net/tls.h"
#include "proxy/origin/parent.h"
#include "proxy/server/dns.h"
#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/base/http_message.h"

static bool breaks_a_line(struct slice text)
{
    return slice_contains(text, SLICE("\r")) || slice_contains(text, SLICE("\n")) ||
           slice_contains(text, SLICE("\0"));
}

static void inspect(const struct http_head *head)
{
    REQUIRE(head->field_count <=
            (head->method.length ? HTTP_FIELDS_MAX : HTTP_RESPONSE_FIELDS_MAX));
    REQUIRE(!breaks_a_line(head->target) && !breaks_a_line(head->phrase));
    for (size_t i = 0; i < head->field_count; i++)
        REQUIRE(http_is_token(head->fields[i].name) && !breaks_a_line(head->fields[i].value));
    if (!head->method.length)
        return;
    (void)websocket_is_offered(head);
    const struct location location = locate(head, NULL);
    REQUIRE(location.refusal.reason || location.destination.port);
}

/* Reads one message, and writes it again as the proxy would. False if it is refused or cut. */
static bool copy_message(enum http1_expecting expecting, struct slice wire, fuzz_cutter *cut,
                         struct buffer *out)
{
    FUZZ_TEXT(input);
    FUZZ_TEXT(body);
    SCOPED(http1_reader_free) struct http1_reader *reader = http1_reader_new(expecting, &input);
    struct http1_writer writer = {0};
    struct channel_event event;
    while ((event = http1_reader_peek(reader)).kind < CHANNEL_END) {
        if (event.kind == CHANNEL_HEAD) {
            inspect(event.head);
            http_remove_hop_fields(event.head);
            http1_write_head(&writer, event.head, out);
            http1_reader_take(reader, 0);
        } else if (event.kind == CHANNEL_DATA) {
            struct slice piece = cut(&event.data);
            buffer_append(&body, piece);
            http1_reader_take(reader, piece.length);
        } else if (wire.length) {
            buffer_append(&input, cut(&wire));
        } else {
            http1_reader_input_ended(reader, IO_CLOSED, "closed");
        }
    }
    if (event.kind == CHANNEL_FAILED)
        return false;
    if (buffer_length(&body)) {
        REQUIRE(http1_open_data(&writer, buffer_length(&body), out));
        buffer_append(out, buffer_view(&body));
        http1_close_data(&writer, out);
    }
    if (event.head)
        inspect(event.head);
    http1_write_end(&writer, event.head, out);
    buffer_append(out, buffer_view(&input));
    buffer_append(out, wire);
    return true;
}

/* A split changes nothing, and what we write is read as the same message, ending where it did. */
static void read_message(enum http1_expecting expecting, struct slice wire)
{
    FUZZ_TEXT(whole);
    FUZZ_TEXT(split);
    FUZZ_TEXT(again);
    bool taken = copy_message(expecting, wire, fuzz_cut_whole, &whole);
    REQUIRE(copy_message(expecting, wire, fuzz_cut_small, &split) == taken);
    if (!taken)
        return;
    REQUIRE_SAME(&whole, &split);
    /* Our own framing field can take a head past the limit on fields. */
    if (wire.length >= HTTP_FIELDS_MAX * strlen("a:\r\n"))
        return;
    REQUIRE(copy_message(expecting, buffer_view(&whole), fuzz_cut_whole, &again));
    REQUIRE_SAME(&whole, &again);
}

static void request(struct slice input)
{
    read_message(HTTP1_EXPECT_REQUEST, input);
}

static void response(struct slice input)
{
    read_message(HTTP1_EXPECT_RESPONSE, input);
}

static void response_to_head(struct slice input)
{
    read_message(HTTP1_EXPECT_RESPONSE_TO_HEAD, input);
}

/* Lines of a name, a space and a value. nghttp2 checks the characters of a client's. */
static void read_fields(enum http_peer peer, struct slice input)
{
    SCOPED(h2_block_release) struct h2_block block = h2_block_make(peer);
    while (input.length) {
        struct slice value = slice_cut(&input, '\n');
        struct slice name = slice_cut(&value, ' ');
        if (peer == HTTP_ORIGIN ||
            (nghttp2_check_header_name((const uint8_t *)name.data, name.length) &&
             nghttp2_check_header_value((const uint8_t *)value.data, value.length)))
            h2_block_add(&block, name, value);
    }
    SCOPED(http_head_free) struct http_head *head = h2_block_finish(&block);
    if (!head)
        return;
    inspect(head);
    if (peer == HTTP_ORIGIN)
        (void)http_repair_length(head);
    h2_describe_body(head, false, false);
    http_remove_hop_fields(head);
    SCOPED(h2_list_release) struct h2_list list = {0};
    REQUIRE(h2_list_make(&list, head, SCHEME_HTTPS));
}

static void http2_fields(struct slice input)
{
    read_fields(HTTP_CLIENT, input);
    read_fields(HTTP_ORIGIN, input);
}

/* More bytes never change an answer that was given. */
static void parents_answer(struct slice input)
{
    struct parent_answer whole, early;
    enum io state = parent_read_answer(input, &whole);
    if (state == IO_OK)
        REQUIRE(whole.status >= 200 && fuzz_is_within(whole.head, input) &&
                fuzz_is_within(whole.rest, input));
    enum io early_state = parent_read_answer(slice_take(input, input.length * 3 / 4), &early);
    REQUIRE(early_state == IO_WAIT || early_state == state);
    REQUIRE(early_state != IO_OK || slice_equal(early.head, whole.head));
}

static void hello(struct slice input)
{
    char name[HELLO_NAME_SIZE];
    if (input.length && hello_read_name(input, name) == IO_OK)
        REQUIRE(strnlen(name, sizeof name) < sizeof name);
}

/* A reply amplifies by one record at most, and is never taken for a query. */
static void dns(struct slice input)
{
    enum {
        RECORD_SIZE = 16
    };
    struct dns_query query;
    struct ip address;
    if (!dns_query_read(slice_take(input, DNS_MESSAGE_MAX), &query))
        return;
    REQUIRE(ip_parse(SLICE("127.0.0.1"), &address) && dns_query_type_name(&query));
    FUZZ_TEXT(reply);
    dns_reply_write(&reply, &query, query.code, &address);
    REQUIRE(buffer_length(&reply) <= input.length + RECORD_SIZE);
    REQUIRE(!dns_query_read(buffer_view(&reply), &query));
}

const struct fuzz_parser fuzz_parsers[] = {
    {'q', request},
    {'r', response},
    {'h', response_to_head},
    {'2', http2_fields},
    {'p', parents_answer},
    {'t', hello},
    {'d', dns},
    {0},
};
