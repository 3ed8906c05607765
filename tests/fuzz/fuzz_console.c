/* The console's requests, and the audit files that its answers are read from. */
#include <fcntl.h>
#include <stdio.h>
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

static struct console_api api;
static unsigned replies;

/* The linker chooses the name. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(reply_send) __wrap_reply_send;

void __wrap_reply_send(struct channel *client, const struct http_head *request,
                       const struct reply *reply)
{
    (void)client, (void)request;
    REQUIRE(!slice_contains(reply->body, slice_of(api.link.token)));
    replies++;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* What is said to be JSON is JSON. */
static void run_job(const struct console_route *route, struct slice query)
{
    static struct metrics metrics;
    const struct console_sources sources = {scratch_home(), .metrics = &metrics};
    struct console_job *job = api_job_new(route, sources, &(struct endpoint){0}, query);
    REQUIRE(job);
    api_job_type.run(job);
    if (job->status == 200 && slice_contains(slice_of(route->type), SLICE("json"))) {
        SCOPED(json_free) cJSON *json = cJSON_Parse(buffer_string(&job->answer));
        REQUIRE(json);
    }
    api_job_type.release(job);
}

/* A request gets one answer, and reaches nothing but /metrics without the token. */
static void request(struct slice input)
{
    const struct bait half = bait_make("console");
    (void)snprintf(api.link.token, sizeof api.link.token, "%s%s", half.text, half.text);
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
        slice_ends_with(http_value(event.head, SLICE("Authorization")), slice_of(api.link.token)));
    run_job(route, query);
}

static void ignore_remark(void *context, const struct audit_remark *remark)
{
    (void)context, (void)remark;
}

/* A line with a query, then a file of the log. No line of it passes for signed. */
static void log_file(struct slice input)
{
    static const char *const readers[] = {"/api/records", "/api/traffic", "/api/usage"};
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
        run_job(api_find_route(slice_of(readers[i])), query);
    struct audit_totals totals = {0};
    REQUIRE(!audit_verify(scratch_home(), ignore_remark, NULL, &totals, &error) ||
            totals.problems || totals.lines == totals.unsigned_lines);
    REQUIRE(unlink(path) == 0);
}

const struct fuzz_parser fuzz_parsers[] = {{'q', request}, {'l', log_file}, {0}};
