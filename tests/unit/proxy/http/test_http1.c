/* HTTP/1 on the wire: what is read does not depend on how it arrives, and framing is our own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/http/http1.h"
#include "proxy/http/http1_reader.h"

enum {
    TEXT_MAX = 4096
};

#define POST "POST / HTTP/1.1\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"

static void write_data(struct http1_writer *writer, struct slice data, struct buffer *out)
{
    if (!http1_open_data(writer, data.length, out))
        return;
    buffer_append(out, data);
    http1_close_data(writer, out);
}

/* Writes again what the reader has. True once the message has ended or failed. */
static bool copy_events(struct http1_reader *reader, struct http1_writer *writer,
                        struct buffer *body, struct buffer *out)
{
    for (;;) {
        struct channel_event event = http1_reader_peek(reader);
        switch (event.kind) {
        case CHANNEL_NOTHING:
            return false;
        case CHANNEL_HEAD:
            http1_write_head(writer, event.head, out);
            http1_reader_take(reader, 0);
            break;
        case CHANNEL_DATA:
            buffer_append(body, slice_take(event.data, 1));
            http1_reader_take(reader, 1);
            break;
        case CHANNEL_END:
            if (buffer_length(body))
                write_data(writer, buffer_view(body), out);
            http1_write_end(writer, event.head, out);
            assert_true(writer->ended);
            return true;
        case CHANNEL_FAILED:
            buffer_clear(out);
            buffer_append_text(out, event.fault == FAULT_MALFORMED ? "malformed" : "cut");
            return true;
        }
    }
}

/* Feeds `first` bytes, then `step` at a time, then closes. What follows the message goes last. */
static void relay(enum http1_expecting expecting, struct slice wire, size_t first, size_t step,
                  struct buffer *out)
{
    SCOPED(buffer_release) struct buffer input = BUFFER_UP_TO(TEXT_MAX);
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(TEXT_MAX);
    SCOPED(http1_reader_free) struct http1_reader *reader = http1_reader_new(expecting, &input);
    struct http1_writer writer = {0};
    for (size_t size = first; !copy_events(reader, &writer, &body, out); size = step) {
        if (!wire.length)
            http1_reader_input_ended(reader, IO_CLOSED, "closed");
        buffer_append(&input, slice_take(wire, size));
        wire = slice_drop(wire, size);
    }
    if (writer.ended) {
        buffer_append(out, buffer_view(&input));
        buffer_append(out, wire);
    }
}

static void expect(enum http1_expecting expecting, const char *text, const char *wanted)
{
    struct slice wire = slice_of(text);
    const size_t steps[] = {1, wire.length};
    for (size_t first = 0; first <= wire.length; first++) {
        for (size_t i = 0; i < COUNT_OF(steps); i++) {
            SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(TEXT_MAX);
            relay(expecting, wire, first, steps[i], &out);
            if (!slice_equal(buffer_view(&out), slice_of(wanted)))
                fail_msg("%s\nsplit at %zu gave\n%s", text, first, buffer_string(&out));
        }
    }
}

static void a_plain_message_passes_unchanged(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "GET /a%2fb?c=d HTTP/1.1\r\nhOsT: a\r\nEmpty: \r\nB: 1\r\nB: 2\r\n\r\nnext",
        "1-up /caf\xc3\xa9?{\xff}#a HTTP/1.1\r\n\r\nnext",
        "CONNECT a:443 HTTP/1.1\r\n\r\n\x16\x03",
        POST "content-LENGTH: 4\r\nAfter: it\r\n\r\nbodynext",
        POST "Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 4\r\n\r\nbodynext",
        POST CHUNKED "4\r\nbody\r\n0\r\nSum: 1\r\n\r\nnext",
    };
    static const char *const responses[] = {
        "HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n" OK "Content-Length: 2\r\n\r\noknext",
        "HTTP/1.1 304 \r\nContent-Length: 4\r\n\r\nnext",
        OK CHUNKED "0\r\n\r\nnext",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        expect(HTTP1_EXPECT_REQUEST, requests[i], requests[i]);
    for (size_t i = 0; i < COUNT_OF(responses); i++)
        expect(HTTP1_EXPECT_RESPONSE, responses[i], responses[i]);
    expect(HTTP1_EXPECT_RESPONSE_TO_HEAD, OK "Content-Length: 4\r\n\r\nnext",
           OK "Content-Length: 4\r\n\r\nnext");
}

static void framing_is_written_anew(void **state)
{
    (void)state;
    expect(HTTP1_EXPECT_REQUEST, "\r\n" POST "Content-Length:  002 \r\n\r\nab",
           POST "Content-Length: 2\r\n\r\nab");
    expect(HTTP1_EXPECT_REQUEST,
           POST CHUNKED "01;a=b;c;d=\"e; \\\"\"\r\nx\r\nA\r\n0123456789\r\n00\r\n\r\n",
           POST CHUNKED "b\r\nx0123456789\r\n0\r\n\r\n");
    expect(HTTP1_EXPECT_RESPONSE, "HTTP/1.0 200 OK\r\n\r\nall", OK CHUNKED "3\r\nall\r\n0\r\n\r\n");
    expect(HTTP1_EXPECT_RESPONSE, "HTTP/1.1 204 \r\nContent-Length: 4\r\n\r\nnext",
           "HTTP/1.1 204 \r\n\r\nnext");
}

static void what_servers_read_differently_is_malformed(void **state)
{
    (void)state;
    static const char *const requests[] = {
        "GET  / HTTP/1.1\r\n\r\n",
        "GET /a\tb HTTP/1.1\r\n\r\n",
        "GET /\r\n\r\n",
        "POST / HTTP/1.0\r\n" CHUNKED "0\r\n\r\n",
        "CONNECT a:1 HTTP/1.1\r\nContent-Length: 1\r\n\r\na",
        "GET /\x7f HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1 \r\n\r\n",
        "GET / HTTP/1.2\r\n\r\n",
        "\n" POST "\r\n",
        POST "\n",
        POST "A: b\r\r\n\r\n",
        POST "Content-Length: 1, 1\r\n\r\na",
        POST "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
        POST "Transfer-Encoding: identity\r\n\r\n",
        POST "Transfer-Encoding: chunked\r\n" CHUNKED "0\r\n\r\n",
        POST CHUNKED "1\r\na\n0\r\n\r\n",
        POST CHUNKED "1;a\rb\r\na\r\n0\r\n\r\n",
        POST CHUNKED "1 \r\na\r\n0\r\n\r\n",
        POST CHUNKED "1x\r\na\r\n0\r\n\r\n",
        POST CHUNKED "1;\r\na\r\n0\r\n\r\n",
        POST CHUNKED "1;a b\r\na\r\n0\r\n\r\n",
        POST CHUNKED "1;a=\"b\\\"\r\n\"\r\n0\r\n\r\n",
        POST CHUNKED "1;a=\"b\"c\r\na\r\n0\r\n\r\n",
        POST CHUNKED " 1\r\na\r\n0\r\n\r\n",
        POST CHUNKED "0x1\r\na\r\n0\r\n\r\n",
        POST CHUNKED "\r\n",
        POST CHUNKED "0\r\n\n",
        POST "A: b\nC: d\r\n\r\n",
        POST "A: b\rC: d\r\n\r\n",
        POST "A: b\r\n c\r\n\r\n",
        POST "Content-Length : 1\r\n\r\na",
        POST "Content-Length:\r\n\r\n",
        POST "Content-Length: +1\r\n\r\na",
        POST "Content-Length: 1 1\r\n\r\na",
        POST "Content-Length: 18446744073709551617\r\n\r\na",
        POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        POST "Content-Length: 5\r\n" CHUNKED "0\r\n\r\n",
        POST "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        POST "Transfer-Encoding:\r\n\r\n",
        POST CHUNKED "1\na\r\n0\r\n\r\n",
        POST CHUNKED "1\r\nabc0\r\n\r\n",
        POST CHUNKED "10000000000000001\r\na\r\n0\r\n\r\n",
        POST CHUNKED "0\r\nContent-Length: 1\r\n\r\n",
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        expect(HTTP1_EXPECT_REQUEST, requests[i], "malformed");
}

static void a_sloppy_response_is_repaired(void **state)
{
    (void)state;
#define SIZED "Content-Length: 2\r\n\r\nok"
#define CHUNKS "2\r\nok\r\n0\r\n\r\n"
    static const char *const cases[][2] = {
        {"\r\n\n HTTP/1.1 200 OK\nContent-Length: 2\n\nok", OK SIZED},
        {"http/2.0 \t200\r\r\n" SIZED, "HTTP/1.1 200 \r\n" SIZED},
        {"HTTP/1.1 999O\x1b\xff\r\n" SIZED, "HTTP/1.1 999 O \xff\r\n" SIZED},
        {OK " A\t: b \r\n  c\n \n\td\r\n" SIZED, OK "A: b c d\r\n" SIZED},
        {OK "A:\r\n b\r\nnone\r\n c: d\r\n: e\r\n\xe9: f\r\n" SIZED, OK "A: b\r\n" SIZED},
        {OK "A: \x01z\rz\x7f\r\n" SIZED, OK "A: z z\r\n" SIZED},
        {OK "Content-Length: +02, 2.0\r\nContent-Length:\r\n" SIZED "next", OK SIZED "next"},
        {OK "Content-Length: -2\r\n\r\nok", OK CHUNKED CHUNKS},
        {OK "Transfer-Encoding: identity\r\n" SIZED, OK SIZED},
        {OK "Transfer-Encoding: Chunked, chunked,\r\n\r\n" CHUNKS, OK CHUNKED CHUNKS},
        {OK "Content-Length: 1\r\n" CHUNKED CHUNKS "next", OK CHUNKED CHUNKS "next"},
        {OK CHUNKED "00000000000000000002 ; a\nok\r\r\n0\nContent-Length: 1\nb\n\n",
         OK CHUNKED CHUNKS},
        {"HTTP/1.1 304 \r\nContent-Length: 1, 2\r\n\r\n", "HTTP/1.1 304 \r\n\r\n"},
        {OK "Content-Length: 2, 1\r\n\r\nok", "malformed"},
        {OK "Transfer-Encoding: gzip, gzip\r\n\r\n", "malformed"},
        {OK CHUNKED "0x2\r\nok\r\n0\r\n\r\n", "malformed"},
        {"HTTP/1.1 2000 OK\r\n\r\n", "malformed"},
        {"ICY 200 OK\r\n\r\n", "malformed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(HTTP1_EXPECT_RESPONSE, cases[i][0], cases[i][1]);
}

static void no_part_of_a_message_passes_for_all_of_it(void **state)
{
    (void)state;
    const struct slice responses[] = {
        SLICE("HTTP/1.1 100 Continue\r\n\r\n" OK "Content-Length: 2\r\n\r\nok"),
        SLICE(OK CHUNKED "2\r\nok\r\n0\r\nSum: 1\r\n\r\n"),
    };
    for (size_t i = 0; i < COUNT_OF(responses); i++) {
        for (size_t length = 0; length < responses[i].length; length++) {
            char part[TEXT_MAX];
            assert_true(slice_to_string(slice_take(responses[i], length), part, sizeof part));
            expect(HTTP1_EXPECT_RESPONSE, part, "cut");
        }
    }
}

static void a_body_that_belies_its_length_never_ends(void **state)
{
    (void)state;
    const struct slice bodies[] = {SLICE("a"), SLICE("abc")};
    const struct http_head head = {.status = 200, .body = HTTP_BODY_SIZED, .length = 2};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(TEXT_MAX);
        struct http1_writer writer = {0};
        http1_write_head(&writer, &head, &out);
        buffer_clear(&out);
        write_data(&writer, bodies[i], &out);
        http1_write_end(&writer, NULL, &out);
        assert_false(writer.ended);
        assert_true(buffer_length(&out) < head.length);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_message_passes_unchanged),
        cmocka_unit_test(framing_is_written_anew),
        cmocka_unit_test(what_servers_read_differently_is_malformed),
        cmocka_unit_test(a_sloppy_response_is_repaired),
        cmocka_unit_test(no_part_of_a_message_passes_for_all_of_it),
        cmocka_unit_test(a_body_that_belies_its_length_never_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
