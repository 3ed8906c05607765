/* One blocking request, against a server on a thread that says what each test has written down. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "proxy/http/fetch.h"

enum {
    LARGE = 32 << 20,
    ANSWER_MAX = 16,
};

#define WHOLE "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"

struct script {
    const char *tunnel_reply; /* to a first head, unless NULL */
    size_t awaited;           /* bytes of body, before the reply */
    const char *reply;
    bool stays; /* open, and reading nothing, until the test ends */

    int listener, peer;
    struct endpoint address;
    char heads[1024];
    unsigned status;
    char answer[ANSWER_MAX + 1];
    struct error error;
};

static void answer_head(struct script *script, size_t awaited, const char *reply)
{
    size_t length = strlen(script->heads);
    while (recv(script->peer, &script->heads[length++], 1, 0) == 1 &&
           !slice_ends_with(slice_of(script->heads), SLICE("\r\n\r\n")))
        continue;
    char piece[BLOCKING_PIECE_MAX];
    for (ssize_t size = 0; awaited && (size = recv(script->peer, piece, sizeof piece, 0)) > 0;)
        awaited -= (size_t)size;
    (void)send(script->peer, reply, strlen(reply), MSG_NOSIGNAL);
}

static void *serve(void *context)
{
    struct script *script = context;
    script->peer = accept(script->listener, NULL, NULL);
    if (script->peer < 0)
        return NULL;
    if (script->tunnel_reply)
        answer_head(script, 0, script->tunnel_reply);
    answer_head(script, script->awaited, script->reply);
    if (!script->stays) {
        close(script->peer);
        script->peer = -1;
    }
    return NULL;
}

static bool play(struct script *script, struct fetch fetch)
{
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    assert_true(endpoint_parse(SLICE("127.0.0.1:0"), &script->address));
    socklen_t size = endpoint_to_socket(&script->address, &storage);
    script->listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(script->listener, address, size), 0);
    assert_int_equal(listen(script->listener, 1), 0);
    assert_int_equal(getsockname(script->listener, address, &size), 0);
    assert_true(endpoint_from_socket(address, &script->address));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, serve, script), 0);

    const struct destination here = {SCHEME_HTTP, {.name = "localhost"}, script->address.port};
    fetch.server = here;
    if (script->tunnel_reply) {
        fetch.parent = &here;
        fetch.server = (struct destination){SCHEME_HTTP, {.name = "keys.test"}, 80};
    }
    fetch.method = fetch.body.length ? "POST" : "GET";
    fetch.target = fetch.target.length ? fetch.target : SLICE("/");
    fetch.silence_ms = fetch.silence_ms ? fetch.silence_ms : 20000;
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(ANSWER_MAX);
    bool is_whole = fetch_run(&fetch, &script->status, &answer, &script->error);
    assert_true(slice_to_string(buffer_view(&answer), script->answer, sizeof script->answer));

    shutdown(script->listener, SHUT_RDWR);
    pthread_join(thread, NULL);
    close(script->listener);
    if (script->peer >= 0)
        close(script->peer);
    return is_whole;
}

static void assert_fails(struct script script, struct fetch fetch, const char *words)
{
    assert_false(play(&script, fetch));
    if (!strstr(script.error.text, words))
        fail_msg("\"%s\" does not say \"%s\"", script.error.text, words);
}

static void every_framing_gives_the_same_body(void **state)
{
    (void)state;
    static const char *const replies[] = {
        WHOLE,
        ("HTTP/1.1 100 Continue\r\n\r\n" WHOLE),
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
        "HTTP/1.0 200 OK\r\n\r\nhi",
    };
    for (size_t i = 0; i < COUNT_OF(replies); i++) {
        struct script script = {.reply = replies[i]};
        assert_true(play(&script, (struct fetch){.target = SLICE("http://far.test/a?b")}));
        assert_int_equal(script.status, 200);
        assert_string_equal(script.answer, "hi");
        assert_string_equal(script.heads, "GET http://far.test/a?b HTTP/1.1\r\nHost: far.test\r\n"
                                          "Connection: close\r\n\r\n");
    }
}

static void what_is_not_a_whole_answer_is_an_error(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "no answer came"},
        {"SSH-2.0-OpenSSH\r\n", "no valid answer"},
        {"HTTP/1.1 200 OK\r\nContent-Le", "only part"},
        {"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nhi", "only part"},
        {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n", "only part"},
        {"HTTP/1.1 200 OK\r\n\r\n0123456789abcdefg", "longer than 16 bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails((struct script){.reply = cases[i][0]}, (struct fetch){0}, cases[i][1]);
    assert_fails((struct script){.reply = "HTTP/1.0 200 OK\r\n\r\nh", .stays = true},
                 (struct fetch){.silence_ms = 30}, "silent");
}

static void a_large_body_is_sent_unless_the_answer_comes_first(void **state)
{
    (void)state;
    char *body = calloc(1, LARGE);
    const struct fetch fetch = {.body = {body, LARGE}};
    assert_true(play(&(struct script){.awaited = LARGE, .reply = WHOLE}, fetch));
    for (int stays = 0; stays < 2; stays++) {
        struct script early = {.reply = "HTTP/1.1 413 No\r\nContent-Length: 3\r\n\r\nbig",
                               .stays = stays};
        assert_true(play(&early, fetch));
        assert_int_equal(early.status, 413);
        assert_string_equal(early.answer, "big");
    }
    free(body);
}

static bool refuse(void *context, const struct endpoint *address, struct error *error)
{
    (void)context;
    assert_true(ip_is_loopback(&address->ip));
    return error_set(error, "not there");
}

static void a_refused_address_or_a_field_with_a_line_break_gets_nothing(void **state)
{
    (void)state;
    struct script script = {.reply = WHOLE};
    assert_false(play(&script, (struct fetch){.admit = refuse}));
    assert_string_equal(script.error.text, "not there");
    assert_string_equal(script.heads, "");

    const struct field field = {SLICE("Authorization"), SLICE("a\r\nb: c")};
    assert_false(play(&script, (struct fetch){.fields = &field, .field_count = 1}));
    assert_string_equal(script.heads, "");
}

static void a_parent_is_asked_for_a_tunnel(void **state)
{
    (void)state;
    struct script script = {.tunnel_reply = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
                            .reply = WHOLE};
    assert_true(play(&script, (struct fetch){.parent_credentials = SLICE("Basic YTpi")}));
    assert_string_equal(script.answer, "hi");
    assert_string_equal(script.heads, "CONNECT keys.test:80 HTTP/1.1\r\nHost: keys.test:80\r\n"
                                      "Proxy-Authorization: Basic YTpi\r\n\r\n"
                                      "GET / HTTP/1.1\r\nHost: keys.test\r\n"
                                      "Connection: close\r\n\r\n");
    assert_fails((struct script){.tunnel_reply = "HTTP/1.1 407 No\r\n\r\n", .reply = WHOLE},
                 (struct fetch){0}, "refused a tunnel to keys.test:80 (407)");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_framing_gives_the_same_body),
        cmocka_unit_test(what_is_not_a_whole_answer_is_an_error),
        cmocka_unit_test(a_large_body_is_sent_unless_the_answer_comes_first),
        cmocka_unit_test(a_refused_address_or_a_field_with_a_line_break_gets_nothing),
        cmocka_unit_test(a_parent_is_asked_for_a_tunnel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
