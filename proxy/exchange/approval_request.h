/* What a person is shown of a request that waits: masked, printable, and as JSON. */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/policy/eval/decide.h"
#include "tokenizer/base/http_message.h"
#include "tokenizer/scan/scan.h"

/* How much of the request is held while it waits. */
enum approval_request_extent {
    EXTENT_WHOLE,
    EXTENT_LONG_BODY,
    EXTENT_OPEN_STREAM,
    EXTENT_WEBSOCKET,
};

/* All of it is borrowed for a call. */
struct approval_request_facts {
    const char *id;
    int64_t time_ms, expires_ms;
    const struct agent *agent;
    const struct endpoint *client;
    const struct policy_request *request;
    const struct decision *decision;
    const struct http_head *trailers; /* may be NULL */

    enum approval_request_extent extent;
    struct slice body;    /* or its start, as it will be sent */
    struct slice codings; /* of that body */
    struct scan_rules masks;
};

/* Also appends to `shown` the body, decoded and masked. NULL without memory. */
MUST_CHECK cJSON *approval_request_make(const struct approval_request_facts *facts,
                                        struct buffer *shown);
MUST_CHECK bool approval_request_add_body(cJSON *petition, struct slice shown, struct error *error);
bool approval_request_is_overdue(const cJSON *petition, int64_t now_ms);
