/*
 * What anybody could send the console, through its real connections and into the API on a scratch
 * home. Each request gets one answer, which shows no secret, and only the right role changes
 * anything. No subprocess is started.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "proxy/api/api.h"
#include "proxy/base/file.h"
#include "proxy/console/internal.h"
#include "proxy/http/http1_reader.h"
#include "proxy/ipc/peer.h"
#include "proxy/store/records.h"
#include "tests/fuzz/support/bait.h"
#include "tests/fuzz/support/scratch_home.h"
#include "tokenizer/base/encode.h"

enum {
    INPUTS_PER_HOME = 200,
    INPUT_MAX = 64 * 1024, /* which a socket takes at once */
    CALLS_MAX = INPUT_MAX,
    ROLE_COUNT = OPERATOR_ADMIN + 1,
    LINK = ROLE_COUNT, /* among the tokens */
    NOBODY,
};

static struct error error;
static struct metrics metrics;
static struct console_link link_of_page;
static struct api api = {.metrics = &metrics, .link = &link_of_page};
static struct console console;
/* seeds/api.py makes the same ones. */
static char tokens[NOBODY][OPERATOR_TOKEN_SIZE];
/* What no answer may hold, unless an input has brought it. */
static struct text_list hidden;
static bool is_home_spent;

/* Of this input. */
static bool call_is_head[CALLS_MAX];
static size_t call_count;
static bool is_cut;

/* These also take the place of LMDB's calls. No input needs a disk, and each would wait for it. */
int fsync(int fd)
{
    return fd < 0 ? -1 : 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

/* The home. */

static void make_token(size_t holder, const char *prefix, const char *label)
{
    FUZZ_TEXT(token);
    buffer_append_text(&token, prefix);
    hex_encode(&token, slice_of(bait_make(label).text));
    REQUIRE(slice_to_string(buffer_view(&token), tokens[holder], sizeof tokens[holder]));
}

static void add_operator(struct store_txn *txn, enum operator_role role)
{
    SCOPED(operator_record_release) struct operator_record record = {.role = role};
    make_token(role, OPERATOR_TOKEN_PREFIX, operator_role_name(role));
    SUCCEED(record_init(&record.record, operator_role_name(role), 1, &error), &error);
    SUCCEED(operator_record_set_token(&record, tokens[role], &error), &error);
    REQUIRE(role != OPERATOR_ISSUER || text_list_add(&record.secrets, "key"));
    REQUIRE(text_list_add(&hidden, record.token_hash));
    SUCCEED(record_write(&operator_record_type, txn, &record.record, &error), &error);
}

static void make_home(void)
{
    if (api.home)
        scratch_home_discard();
    api.home = scratch_home();
    is_home_spent = false;
    text_list_clear(&hidden);
    REQUIRE(text_list_add(&hidden, bait_make("key").text));
    struct store_txn *txn = store_begin(home_store(api.home), STORE_WRITE, &error);
    SUCCEED(txn, &error);
    scratch_add_secrets(txn, &(struct scratch_secret){"key", .hosts = "api.test"}, 1);
    scratch_allow(txn, "other.test", false);
    for (enum operator_role role = 0; role <= OPERATOR_ADMIN; role++)
        add_operator(txn, role);
    SUCCEED(store_commit(&txn, &error), &error);
}

/* It waits for the jobs of the one before. One thread serves all the queues. */
static void replace_runner(void)
{
    job_runner_free(&console.queues[0]);
    struct job_runner *runner = job_runner_new();
    REQUIRE(runner);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        console.queues[i] = runner;
}

static void prepare(void)
{
    static unsigned inputs;
    if (inputs++ % INPUTS_PER_HOME == 0 || is_home_spent)
        make_home();
    if (console.loop)
        return;
    static const int channels[IPC_CHANNELS];
    make_token(LINK, "", "link");
    REQUIRE(slice_to_string(slice_of(tokens[LINK]), link_of_page.token, CONSOLE_TOKEN_SIZE));
    console = (struct console){loop_new(), .channels = channels, .conns_max = 8,
                               .site.health = &metrics.health};
    TAILQ_INIT(&console.conns);
    REQUIRE(console.loop &&
            console_token_digest(slice_of(tokens[LINK]), console.site.token_digest));
    replace_runner();
}

/* keyd's side. */

static uint64_t generation(void)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(api.home), STORE_READ, &error);
    SUCCEED(txn, &error);
    return store_generation(txn);
}

static void check_authority(const struct ipc_console *served, bool has_changed)
{
    const struct api_route *route =
        api_route_find(slice_of(served->method), slice_of(served->path));
    size_t holder = 0;
    while (holder < NOBODY && !slice_equal(slice_of(served->token), slice_of(tokens[holder])))
        holder++;
    enum operator_role role = holder == LINK ? OPERATOR_APPROVER : (enum operator_role)holder;
    REQUIRE(served->is_authenticated == (holder != NOBODY));
    if (holder == NOBODY && !(route && route->needs == PERMIT_PUBLIC))
        REQUIRE(served->status == 401);
    else if (route && holder != NOBODY && !role_has_permission(role, route->needs))
        REQUIRE(served->status == 403);
    if (!has_changed)
        return;
    REQUIRE(route && served->status / 100 == 2 &&
            !slice_equal(slice_of(route->method), SLICE("GET")));
    REQUIRE(holder == OPERATOR_ADMIN ||
            (holder == OPERATOR_ISSUER && route->type == &agent_record_type));
    /* The tokens may now have other roles. */
    is_home_spent = route->type == &operator_record_type;
}

/* The linker chooses these names. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(ipc_exchange) __wrap_ipc_exchange;
__typeof__(console_call_begin) __wrap_console_call_begin, __real_console_call_begin;
__typeof__(console_call_advance) __wrap_console_call_advance, __real_console_call_advance;

/* Both messages go over the wire, since keyd would kill a console that broke its bounds. */
bool __wrap_ipc_exchange(int channel, struct ipc_request *request)
{
    (void)channel;
    FUZZ_TEXT(message);
    ipc_request_write(&(struct wire){.out = &message}, request);
    SCOPED(ipc_request_free) struct ipc_request *read = ipc_request_read(buffer_view(&message));
    REQUIRE(read);
    uint64_t before = generation();
    api_serve(&api, read);
    if (!is_home_spent)
        check_authority(&read->console, generation() != before);

    buffer_clear(&message);
    read->succeeded = true;
    ipc_wire_answer(&(struct wire){.out = &message}, read);
    struct wire answer = {.in = buffer_view(&message)};
    ipc_wire_answer(&answer, request);
    REQUIRE(wire_is_sound(&answer));
    return true;
}

enum console_phase __wrap_console_call_begin(struct console_conn *conn, struct channel *channel,
                                             struct channel_event event)
{
    REQUIRE(call_count < CALLS_MAX);
    call_is_head[call_count++] =
        event.kind == CHANNEL_HEAD && slice_equal(event.head->method, SLICE("HEAD"));
    return __real_console_call_begin(conn, channel, event);
}

enum console_phase __wrap_console_call_advance(struct console_conn *conn)
{
    enum console_phase next = __real_console_call_advance(conn);
    is_cut |= next == CONSOLE_CLOSED;
    return next;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* The client's side. */

static void on_answer(evutil_socket_t fd, short events, void *received)
{
    (void)events;
    char piece[INPUT_MAX];
    ssize_t size = read(fd, piece, sizeof piece);
    if (size > 0)
        buffer_append(received, (struct slice){piece, (size_t)size});
    else
        loop_stop(console.loop);
}

static void talk(struct slice input, struct buffer *received)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    SCOPED(file_close) int client = ends[0];
    REQUIRE(file_write(client, input) && shutdown(client, SHUT_WR) == 0);
    struct event event;
    event_assign(&event, loop_base(console.loop), client, EV_READ | EV_PERSIST, on_answer,
                 received);
    REQUIRE(event_add(&event, NULL) == 0);
    console_conn_start(&console, ends[1], &(struct ip){0});
    loop_run(console.loop);
    event_del(&event);
    if (console.conn_count)
        console_conn_free(TAILQ_FIRST(&console.conns));
}

/* False if there is no whole one. */
static bool check_answer(struct buffer *received, bool is_head)
{
    SCOPED(http1_reader_free)
    struct http1_reader *reader =
        http1_reader_new(is_head ? HTTP1_EXPECT_RESPONSE_TO_HEAD : HTTP1_EXPECT_RESPONSE, received);
    FUZZ_TEXT(body);
    const struct http_head *head = NULL;
    struct channel_event event = http1_reader_peek(reader);
    for (; event.kind == CHANNEL_HEAD || event.kind == CHANNEL_DATA;
         event = http1_reader_peek(reader)) {
        head = event.kind == CHANNEL_HEAD ? event.head : head;
        buffer_append(&body, event.data);
        http1_reader_take(reader, event.data.length);
    }
    if (event.kind != CHANNEL_END)
        return false;
    REQUIRE(head && !head->ends_connection);
    if (!is_head && slice_ends_with(http_value(head, SLICE("Content-Type")), SLICE("json"))) {
        SCOPED(json_free) cJSON *json = cJSON_ParseWithOpts(buffer_string(&body), NULL, true);
        REQUIRE(json && utf8_is_valid(buffer_view(&body)));
    }
    return true;
}

static void converse(struct slice input)
{
    FUZZ_TEXT(received);
    input = slice_take(input, INPUT_MAX);
    call_count = 0;
    is_cut = false;
    talk(input, &received);
    /* A job may still be running for a connection that was cut. */
    if (is_cut)
        replace_runner();
    for (size_t i = 0; i < hidden.count; i++) {
        struct slice text = slice_of(hidden.items[i]);
        bool is_brought = slice_contains(input, text);
        is_home_spent |= is_brought;
        REQUIRE(is_brought || !slice_contains(buffer_view(&received), text));
    }
    size_t answered = 0;
    while (answered < call_count && check_answer(&received, call_is_head[answered]))
        answered++;
    REQUIRE(is_cut || (answered == call_count && !buffer_length(&received)));
}

static void bytes(struct slice input)
{
    prepare();
    converse(input);
}

/* A byte for a row of the table and one for a token; lines for a name and a query; and a body. */
static void route(struct slice input)
{
    prepare();
    size_t count = 1;
    while (api_route_at(count))
        count++;
    if (input.length < 2)
        return;
    const struct api_route *chosen = api_route_at((unsigned char)input.data[0] % count);
    size_t holder = (unsigned char)input.data[1] % (NOBODY + 1);
    input = slice_drop(input, 2);
    struct slice name = slice_cut(&input, '\n');
    struct slice query = slice_cut(&input, '\n');
    struct slice rest = slice_of(chosen->path);
    struct slice start = slice_cut(&rest, '{');
    name = slice_cut(&rest, '}').length ? name : SLICE("");
    input = chosen->body ? input : SLICE("");

    FUZZ_TEXT(request);
    buffer_printf(&request, "%s %.*s%.*s%.*s?%.*s HTTP/1.1\r\nHost: localhost\r\n", chosen->method,
                  SLICE_ARGS(start), SLICE_ARGS(name), SLICE_ARGS(rest), SLICE_ARGS(query));
    buffer_printf(&request, "Authorization: Bearer %s\r\nContent-Length: %zu\r\n\r\n",
                  holder == NOBODY ? "wrong" : tokens[holder], input.length);
    buffer_append(&request, input);
    converse(buffer_view(&request));
}

const struct fuzz_parser fuzz_parsers[] = {{'b', bytes}, {'r', route}, {0}};
