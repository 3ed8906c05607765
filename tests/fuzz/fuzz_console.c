/* The console's requests, and the audit files that its answers are read from. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/audit/files/catalog.h"
#include "proxy/audit/files/verify.h"
#include "proxy/audit/json.h"
#include "proxy/base/file.h"
#include "proxy/console/api.h"
#include "proxy/exchange/reply.h"
#include "proxy/http/http1_reader.h"
#include "tests/fuzz/support/bait.h"
#include "tests/fuzz/support/scratch_home.h"

static struct keyd keyd;
static struct console_api api;
static unsigned replies;

/* The linker chooses the name. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(reply_send) __wrap_reply_send;

void __wrap_reply_send(struct channel *client, const struct http_head *request,
                       const struct reply *reply)
{
    (void)client, (void)request;
    REQUIRE(!slice_contains(reply->body, slice_of(keyd.link.token)));
    replies++;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void prepare(void)
{
    static struct metrics metrics;
    const struct bait half = bait_make("console");
    keyd.setup = (struct keyd_setup){scratch_home(), .metrics = &metrics};
    (void)snprintf(keyd.link.token, sizeof keyd.link.token, "%s%s", half.text, half.text);
    REQUIRE(console_token_digest(slice_of(keyd.link.token), api.token_digest));
}

/* keyd accepts what the console has let through. What is said to be JSON is JSON. */
static void run_route(const struct console_route *route, struct ipc_console *query)
{
    console_route_run(&keyd, query);
    REQUIRE(query->status != 401 && query->status != 404);
    if (query->status == 200 && slice_contains(slice_of(route->type), SLICE("json"))) {
        SCOPED(json_free) cJSON *json = cJSON_Parse(buffer_string(&query->answer));
        REQUIRE(json);
    }
}

static void read_log(const char *path, struct slice query)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_CONSOLE_QUERY);
    REQUIRE(request);
    request->console.path = strdup(path);
    request->console.query = strndup(query.length ? query.data : "", query.length);
    request->console.token = strdup(keyd.link.token);
    run_route(console_route_find(slice_of(path)), &request->console);
}

/* A request gets one answer, and reaches nothing but /metrics without the token. */
static void request(struct slice input)
{
    prepare();
    FUZZ_TEXT(wire);
    buffer_append(&wire, input);
    SCOPED(http1_reader_free)
    struct http1_reader *reader = http1_reader_new(HTTP1_EXPECT_REQUEST, &wire);
    struct channel_event event = http1_reader_peek(reader);
    if (event.kind != CHANNEL_HEAD)
        return;
    replies = 0;
    const struct console_route *route = api_answer(&api, NULL, event.head);
    REQUIRE(replies == !route);
    if (!route)
        return;
    struct slice query = event.head->target;
    REQUIRE(
        slice_equal(slice_cut(&query, '?'), SLICE("/metrics")) ||
        slice_ends_with(http_value(event.head, SLICE("Authorization")), slice_of(keyd.link.token)));
    SCOPED(ipc_request_free) struct ipc_request *asked = api_query_new(event.head, &(struct ip){0});
    REQUIRE(asked);
    run_route(route, &asked->console);
}

static void ignore_remark(void *context, const struct audit_remark *remark)
{
    (void)context, (void)remark;
}

/* A line with a query, then a file of the log. No line of it passes for signed. */
static void log_file(struct slice input)
{
    static const char *const readers[] = {"/api/records", "/api/traffic", "/api/usage"};
    prepare();
    struct slice query = slice_cut(&input, '\n');
    enum audit_form form = slice_starts_with(input, SLICE("\x1f\x8b"))   ? AUDIT_FORM_GZIP
                           : slice_starts_with(input, SLICE("\x28\xb5")) ? AUDIT_FORM_ZSTD
                                                                         : AUDIT_FORM_PLAIN;
    const char *folder = home_audit_path(scratch_home());
    (void)mkdir(folder, 0700);
    char path[PATH_MAX];
    struct error error;
    const struct audit_name name = {"000000000000", 1};
    REQUIRE(audit_path(folder, &name, form, path, &error));
    SCOPED(file_close) int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(write(file, input.data, input.length) == (ssize_t)input.length);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        read_log(readers[i], query);
    struct audit_totals totals = {0};
    REQUIRE(!audit_verify(scratch_home(), ignore_remark, NULL, &totals, &error) ||
            totals.problems || totals.lines == totals.unsigned_lines);
    REQUIRE(unlink(path) == 0);
}

const struct fuzz_parser fuzz_parsers[] = {{'q', request}, {'l', log_file}, {0}};
