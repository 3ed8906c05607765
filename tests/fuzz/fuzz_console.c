/* The audit files that the console's answers are read from. fuzz_api.c has its requests. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/api/api.h"
#include "proxy/audit/files/catalog.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/file.h"
#include "tests/fuzz/support/bait.h"
#include "tests/fuzz/support/scratch_home.h"

/* The route is found and the token accepted, and the answer is JSON. */
static void read_log(const char *path, struct slice query)
{
    const struct bait half = bait_make("console");
    struct console_link link = {0};
    (void)snprintf(link.token, sizeof link.token, "%s%s", half.text, half.text);
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_CONSOLE_QUERY);
    REQUIRE(request);
    struct ipc_console *console = &request->console;
    console->method = strdup("GET");
    console->path = strdup(path);
    console->query = strndup(query.length ? query.data : "", query.length);
    console->token = strdup(link.token);
    api_serve(&(struct api){scratch_home(), .link = &link}, request);
    REQUIRE(console->status != 401 && console->status != 404);
    SCOPED(json_free) cJSON *json = cJSON_Parse(buffer_string(&console->answer));
    REQUIRE(json);
}

static void ignore_remark(void *context, const struct audit_remark *remark)
{
    (void)context, (void)remark;
}

static void check_last_records(void)
{
    SCOPED(audit_reader_close)
    struct audit_reader *reader =
        audit_reader_open(scratch_home(), (struct audit_query){.limit = 4}, ERROR_IGNORED);
    while (reader) {
        SCOPED(json_free) cJSON *listed = NULL;
        if (!audit_reader_next(reader, &listed, ERROR_IGNORED) || !listed)
            return;
        struct slice id = audit_json_text(listed, "id");
        SCOPED(json_free) cJSON *found = NULL;
        enum audit_integrity integrity = AUDIT_SIGNED;
        if (id.length && audit_find(scratch_home(), id.data, &found, &integrity, ERROR_IGNORED))
            REQUIRE(!found || integrity != AUDIT_SIGNED);
    }
}

/* A line with a query, then a file of the log. No line of it passes for signed. */
static void log_file(struct slice input)
{
    static const char *const readers[] = {"/v1/log", "/v1/log/traffic", "/v1/log/usage"};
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
    check_last_records();
    struct audit_totals totals = {0};
    REQUIRE(!audit_verify(scratch_home(), ignore_remark, NULL, &totals, &error) ||
            totals.problems || totals.lines == totals.unsigned_lines);
    REQUIRE(unlink(path) == 0);
}

const struct fuzz_parser fuzz_parsers[] = {{'l', log_file}, {0}};
