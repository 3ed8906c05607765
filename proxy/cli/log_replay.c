#include "proxy/cli/log_replay.h"

#include "proxy/audit/files/reader.h"

static bool read_request(const cJSON *record, struct past_request *request)
{
    *request = (struct past_request){
        .record = record,
        .agent = audit_json_text(record, "agent"),
        .method = audit_json_text(record, "method"),
        .target = audit_json_text(record, "path"),
        .destination.port = (uint16_t)audit_json_number(record, "port"),
        .is_lookup = slice_equal(audit_json_text(record, "protocol"), SLICE("DNS")),
    };
    bool is_plain = slice_equal(audit_json_text(record, "scheme"), SLICE("http"));
    request->destination.scheme = is_plain ? SCHEME_HTTP : SCHEME_HTTPS;
    if (request->is_lookup) {
        request->method = SLICE("GET");
        request->target = SLICE("/");
        request->destination.port = scheme_default_port(SCHEME_HTTPS);
    }
    request->methods.own = request->method;
    methods_add_overrides(&request->methods, audit_json_text(record, "other_methods"));
    /* Content shows in its size or in a 101 too, also where no rule had a use for that fact. */
    if (methods_only_reads(request->method) &&
        (audit_json_number(record, "bytes_up") || audit_json_number(record, "status") == 101))
        methods_add_overrides(&request->methods, SLICE("POST"));
    return request->agent.length && request->method.length && request->destination.port &&
           host_parse(audit_json_text(record, "host"), &request->destination.host);
}

bool past_each(const struct home *home, struct audit_query query, past_visitor *visit,
               void *context, struct error *error)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    while (reader) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!audit_reader_next(reader, &record, error))
            return false;
        if (!record)
            return true;
        struct past_request request;
        if (read_request(record, &request) && !visit(context, &request, error))
            return false;
    }
    return false;
}

struct policy_request past_question(const struct past_request *request)
{
    return (struct policy_request){
        .method = request->method,
        .destination = &request->destination,
        .message = {.target = request->target},
        .body = BODY_UNREAD,
        .body_overrides = request->methods.overrides,
    };
}
