/* Why an exchange ends early, in words for the agent, and how each kind of client is best told. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proxy/exchange/internal.h"
#include "proxy/http/websocket.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"

enum {
    EXPLANATION_MAX = 4096,
    BODY_MAX = 16 * EXPLANATION_MAX,
    /* gitprotocol-common(5): the digits of a packet's length, and the longest packet. */
    GIT_DIGITS = 4,
    GIT_PACKET_MAX = 65520,
    /* The longest that any git takes on a side band, and the longest error that we write. */
    GIT_BAND_TEXT_MAX = 1000 - GIT_DIGITS - 2,
    GIT_ERROR_MAX = 900,
};

#define GIT_FETCH_RESULT SLICE("application/x-git-upload-pack-result")

enum step stop_because(struct exchange *exchange, enum reason reason, const char *format, ...)
{
    struct refusal *refusal = &exchange->decision.refusal;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(refusal->message, sizeof refusal->message, format, arguments);
    va_end(arguments);
    refusal->reason = reason;
    refusal->detail[0] = refusal->remedy[0] = '\0';
    return STEP_FAILED;
}

enum step stop_with_detail(struct exchange *exchange, const char *format, ...)
{
    struct refusal *refusal = &exchange->decision.refusal;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(refusal->detail, sizeof refusal->detail, format, arguments);
    va_end(arguments);
    return STEP_FAILED;
}

enum step stop_without_memory(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED,
                        "There is no memory for this request now; try again with fewer at once");
}

enum step stop_if_outdated(struct exchange *exchange)
{
    return exchange->list->policy->outdated
               ? stop_because(exchange, REASON_OVERLOADED, "The current policy cannot be loaded")
               : STEP_NEXT;
}

enum step stop_for_sealed(struct exchange *exchange, const struct sealed_problem *problem)
{
    return stop_because(exchange, problem->reason, "The sealed secret cannot be used: %s",
                        problem->error.text);
}

enum step stop_for_client(struct exchange *exchange, struct channel_event failure)
{
    static const enum reason reasons[] = {
        [FAULT_GONE] = REASON_CLIENT_GONE,
        [FAULT_UNANSWERED] = REASON_CLIENT_GONE,
        [FAULT_REFUSED] = REASON_CLIENT_GONE,
        [FAULT_WANTS_HTTP1] = REASON_CLIENT_GONE,
        [FAULT_OVERLOADED] = REASON_OVERLOADED,
        [FAULT_MALFORMED] = REASON_BAD_REQUEST,
        [FAULT_TOO_SLOW] = REASON_BAD_REQUEST,
        [FAULT_TARGET_TOO_LARGE] = REASON_TARGET_TOO_LARGE,
        [FAULT_HEAD_TOO_LARGE] = REASON_HEAD_TOO_LARGE,
    };
    return stop_because(exchange, reasons[failure.fault], "The request cannot be read: %s",
                        failure.problem);
}

enum step stop_for_origin(struct exchange *exchange, struct channel_event failure)
{
    if (failure.fault == FAULT_OVERLOADED)
        return stop_without_memory(exchange);
    bool gone = failure.fault == FAULT_GONE || failure.fault == FAULT_UNANSWERED ||
                failure.fault == FAULT_REFUSED || failure.fault == FAULT_WANTS_HTTP1;
    return stop_because(
        exchange, failure.fault == FAULT_TOO_SLOW ? REASON_ORIGIN_TIMEOUT : REASON_ORIGIN_PROTOCOL,
        gone ? "The connection to %s ended before the response did: %s"
             : "The response from %s cannot be read: %s",
        exchange->request.destination.host.name, failure.problem);
}

static enum step stop_for_write_back(struct exchange *exchange,
                                     const struct placed_finding *substitute)
{
    return stop_because(
        exchange, REASON_WRITE_BACK,
        "%s has returned a real secret, for which you were given a placeholder or a mask. "
        "The %s holds that stand-in, which would overwrite the secret there. "
        "Leave that value out, and send only what you changed",
        exchange->request.destination.host.name, place_name(substitute->place));
}

static enum step stop_for_secret(struct exchange *exchange)
{
    const struct findings *findings = &exchange->log.findings;
    const struct placed_finding *shaped = findings_last(findings, FINDING_CREDENTIAL);
    if (shaped && agent_record_of(exchange->request.agent)->strict)
        return stop_because(exchange, REASON_SECRET_LEAK,
                            "The %s holds a credential (%s), which may not pass",
                            place_name(shaped->place), shaped->name);
    const struct placed_finding *found = findings_last(findings, FINDING_SECRET);
    const struct placed_finding *substitute = findings_last(findings, FINDING_WRITE_BACK);
    if (substitute && (!found || found->place >= PLACE_RESPONSE_STATUS))
        return stop_for_write_back(exchange, substitute);
    if (!found)
        return stop_because(exchange, REASON_SECRET_LEAK, "The message holds a real secret");
    if (slice_starts_with(slice_of(found->name), SLICE(AGENT_KEY_PREFIX)))
        return stop_because(exchange, REASON_SECRET_LEAK,
                            "The %s holds an agent's key for this proxy (%s), as HTTPS_PROXY does, "
                            "which may not pass",
                            place_name(found->place), found->encoding);
    bool granted = text_list_has(&agent_record_of(exchange->request.agent)->secrets, found->name);
    return stop_because(exchange, REASON_SECRET_LEAK, "The %s holds %s%s (%s), which may not pass",
                        place_name(found->place), granted ? "the real value of " : "a real secret",
                        granted ? found->name : "", found->encoding);
}

enum step stop_if_leak(struct exchange *exchange, enum scan_result result)
{
    if (result == SCAN_CLEAN)
        return STEP_NEXT;
    return result == SCAN_SECRET ? stop_for_secret(exchange) : stop_without_memory(exchange);
}

enum step stop_if_relay_failed(struct exchange *exchange, const struct relay *relay,
                               enum relay_status status)
{
    bool outbound = relay == &exchange->upload.relay;
    switch (status) {
    case RELAY_WAITING:
        return STEP_WAIT;
    case RELAY_DONE:
        return STEP_NEXT;
    case RELAY_SOURCE_FAILED:
        return outbound ? stop_for_client(exchange, channel_peek(exchange->client_channel))
                        : stop_for_origin(exchange, channel_peek(exchange->origin_channel));
    case RELAY_LEAK:
        return stop_for_secret(exchange);
    case RELAY_UNSCANNABLE:
        if (exchange->decision.refusal.reason) /* a WebSocket message was judged */
            return STEP_FAILED;
        if (exchange->request.question.kind == REQUEST_TUNNEL)
            return stop_because(exchange, REASON_HOST_MISMATCH, "The tunnel is cut: %s",
                                relay_problem(relay));
        return stop_because(exchange, REASON_UNSCANNABLE, "The %s body cannot be scanned: %s",
                            outbound ? "request" : "response", relay_problem(relay));
    case RELAY_USES_SLOT:
        return stop_because(exchange, REASON_BODY_TOO_LARGE,
                            "The body %s. A credential there is read only in a body of up to 1 MiB",
                            slot_watch_finding(relay->slots));
    case RELAY_OVERLOADED:
        break;
    }
    return stop_without_memory(exchange);
}

enum step exchange_reply(struct exchange *exchange, const struct reply *reply)
{
    reply_send(exchange->client_channel, exchange->request.head, reply);
    exchange->log.status = reply->status;
    return STEP_REPLIED;
}

/* Appends the sentences that the agent is told, on one line. */
static void explain(const struct exchange *exchange, struct buffer *out)
{
    const struct refusal *refusal = &exchange->decision.refusal;
    buffer_printf(out, "coatcheck: %s: %s", reason_name(refusal->reason), refusal->message);
    if (!slice_ends_with(buffer_view(out), SLICE(".")))
        buffer_append_byte(out, '.');
    if (exchange->log.id[0])
        buffer_printf(out, " Request %s.", exchange->log.id);
    if (refusal->remedy[0])
        buffer_printf(out, " To allow this, the operator can run: %s", refusal->remedy);
}

static bool has_type(const struct http_head *head, struct slice type)
{
    return slice_equal_nocase(http_value(head, SLICE("Content-Type")), type);
}

static bool is_for_s3(const struct http_head *request)
{
    return http_find(request, SLICE("X-Amz-Content-Sha256")) ||
           slice_starts_with(http_value(request, SLICE("Authorization")), SLICE("AWS"));
}

/*
 * `gh api` and a publishing npm accept anything, but can show only JSON. To S3, a request's type is
 * that of the object.
 */
static bool expects_json(const struct http_head *request)
{
    bool sends_json = slice_contains(http_value(request, SLICE("Content-Type")), SLICE("json"));
    return slice_contains(http_value(request, SLICE("Accept")), SLICE("json")) ||
           http_find(request, SLICE("Npm-Command")) || (sends_json && !is_for_s3(request));
}

static struct slice grpc_status_for(unsigned status)
{
    const struct slice invalid_argument = SLICE("3");
    const struct slice permission_denied = SLICE("7");
    const struct slice resource_exhausted = SLICE("8");
    const struct slice unavailable = SLICE("14");
    if (status >= 500)
        return unavailable;
    if (status == 403 || status == 407)
        return permission_denied;
    return status == 400 || status == 421 ? invalid_argument : resource_exhausted;
}

/* `space` keeps the message's text. */
static void set_grpc_status(struct field fields[static 2], enum reason reason,
                            struct slice explanation, struct buffer *space)
{
    percent_encode(space, explanation, " :/,'()*");
    fields[0] = (struct field){SLICE("grpc-status"), grpc_status_for(reason_status(reason))};
    fields[1] = (struct field){SLICE("grpc-message"), buffer_view(space)};
}

/* Clients differ in which member they show: npm and the OpenAI SDKs `error`, gh `message`. */
static void append_json(struct buffer *body, const struct exchange *exchange,
                        struct slice explanation)
{
    const struct refusal *refusal = &exchange->decision.refusal;
    struct json_writer json = {.out = body};
    json_open(&json, NULL, '{');
    json_slice(&json, "error", explanation);
    json_slice(&json, "message", explanation);
    json_string(&json, "reason", reason_name(refusal->reason));
    json_string(&json, "id", exchange->log.id);
    if (refusal->remedy[0])
        json_string(&json, "remedy", refusal->remedy);
    json_close(&json, '}');
    buffer_append_byte(body, '\n');
}

static void append_xml(struct buffer *body, const struct exchange *exchange,
                       struct slice explanation)
{
    buffer_printf(body,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error><Code>%s</Code><Message>",
                  reason_name(exchange->decision.refusal.reason));
    for (size_t i = 0; i < explanation.length; i++) {
        char c = explanation.data[i];
        if (c == '<' || c == '>' || c == '&')
            buffer_printf(body, "&#%d;", c);
        else
            buffer_append_byte(body, c);
    }
    buffer_printf(body, "</Message><RequestId>%s</RequestId></Error>\n", exchange->log.id);
}

/* Band 3 is for an error that ends the exchange: see gitprotocol-pack(5). */
static void append_git_band(struct buffer *body, struct slice explanation)
{
    struct slice text = slice_take(explanation, GIT_BAND_TEXT_MAX);
    buffer_printf(body, "%04zx\3%.*s\n0000", GIT_DIGITS + text.length + 2, SLICE_ARGS(text));
}

/* Whether a rule on actions is behind the refusal. */
static bool concerns_action(const struct decision *decision)
{
    enum reason reason = decision->refusal.reason;
    const struct rule_record *ask = decision->grant.ask.rule;
    return decision->is_about_action ||
           ((reason == REASON_APPROVAL_DENIED || reason == REASON_APPROVAL_TIMEOUT) && ask &&
            ask->actions.count);
}

/*
 * Writes the body in the form that the client will show, and returns its type. Git shows nothing of
 * an HTTP error once it has begun to send or fetch a pack, so it gets a 200 that it takes to fail.
 */
static const char *write_body(const struct exchange *exchange, struct slice explanation,
                              struct buffer *body, unsigned *status)
{
    const struct http_head *request =
        exchange->request.head ? exchange->request.head : &(struct http_head){0};
    enum reason reason = exchange->decision.refusal.reason;
    const char *type = concerns_action(&exchange->decision)
                           ? inspection_answer(&exchange->upload.inspection, explanation, body)
                           : NULL;
    if (type && !body->failed) {
        *status = 200;
        return type;
    }
    buffer_clear(body);
    /* A push with no answer of its own asked for no report, and takes any 200 for success. */
    if (has_type(request, SLICE("application/x-git-receive-pack-request")) && *status != 407 &&
        (type || !concerns_action(&exchange->decision))) {
        *status = 200;
        append_git_band(body, explanation);
        return "application/x-git-receive-pack-result";
    }
    if (has_type(request, SLICE("application/x-git-upload-pack-request")) &&
        (reason == REASON_SECRET_LEAK || reason == REASON_UNSCANNABLE)) {
        struct slice text = slice_take(explanation, GIT_ERROR_MAX);
        *status = 200;
        buffer_printf(body, "%04zxERR %.*s", GIT_DIGITS + strlen("ERR ") + text.length,
                      SLICE_ARGS(text));
        return GIT_FETCH_RESULT.data;
    }
    if (expects_json(request)) {
        append_json(body, exchange, explanation);
        return "application/json";
    }
    if (is_for_s3(request)) {
        append_xml(body, exchange, explanation);
        return "application/xml";
    }
    buffer_printf(body, "%.*s\n", SLICE_ARGS(explanation));
    return "text/plain; charset=utf-8";
}

static void send_refusal(struct exchange *exchange, struct slice explanation)
{
    const struct http_head *request = exchange->request.head;
    enum reason reason = exchange->decision.refusal.reason;
    struct reply reply = {
        .status = reason_status(reason),
        .phrase = reason_name(reason),
        .ends_connection = reason == REASON_BAD_REQUEST,
    };
    /* The log has the refusal's own status, even where the client must be sent a 200. */
    exchange->log.status = reply.status;
    struct field *field = reply.fields;
    *field++ = (struct field){SLICE("Coatcheck-Reason"), slice_of(reply.phrase)};
    if (exchange->log.id[0])
        *field++ = (struct field){SLICE("Coatcheck-Id"), slice_of(exchange->log.id)};
    char seconds[sizeof "4294967295"];
    if (exchange->retry_after_s) {
        (void)snprintf(seconds, sizeof seconds, "%u", exchange->retry_after_s);
        *field++ = (struct field){SLICE("Retry-After"), slice_of(seconds)};
    }
    if (reply.status == 401)
        *field++ = (struct field){SLICE("WWW-Authenticate"), SLICE("Bearer realm=\"coatcheck\"")};
    if (reply.status == 407)
        *field++ = (struct field){SLICE("Proxy-Authenticate"), SLICE("Basic realm=\"coatcheck\"")};

    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(RELAY_PIECE_MAX);
    if (request && reply.status != 407 &&
        slice_starts_with_nocase(http_value(request, SLICE("Content-Type")),
                                 SLICE("application/grpc"))) {
        set_grpc_status(field, reason, explanation, &text);
        reply.status = 200;
        reply.type = "application/grpc";
    } else {
        reply.type = write_body(exchange, explanation, &text, &reply.status);
        reply.body = buffer_view(&text);
    }
    reply_send(exchange->client_channel, request, &reply);
}

/* A Close frame has room for few words, so a model's client is first sent the API's own error. */
static void send_error_event(const struct exchange *exchange, struct slice explanation)
{
    const struct relay *down = &exchange->download.relay;
    if (!exchange->upload.inspection.call.has_turns || !down->framer ||
        !framer_websocket_is_between_messages(down->framer) || buffer_length(&down->cleared))
        return;
    enum reason reason = exchange->decision.refusal.reason;
    SCOPED(buffer_release) struct buffer event = BUFFER_UP_TO(BODY_MAX);
    struct json_writer json = {.out = &event};
    json_open(&json, NULL, '{');
    json_string(&json, "type", "error");
    json_number(&json, "status", reason_status(reason));
    json_open(&json, "error", '{');
    json_string(&json, "type", "invalid_request_error");
    json_string(&json, "code", reason_name(reason));
    json_slice(&json, "message", explanation);
    json_close(&json, '}');
    json_close(&json, '}');
    SCOPED(buffer_release) struct buffer frame = BUFFER_UP_TO(WEBSOCKET_HEADER_MAX + BODY_MAX);
    websocket_write(&frame, (struct websocket_frame){.opcode = WEBSOCKET_TEXT, .final = true},
                    buffer_view(&event));
    if (!event.failed && !frame.failed)
        channel_send_data(exchange->client_channel, buffer_view(&frame));
}

static void close_websocket(enum reason reason, struct slice explanation, struct channel *client)
{
    /* RFC 6455 section 7.4.1. Clients try again after the first, and not after the second. */
    const struct slice internal_error = SLICE("\x03\xf3");
    const struct slice policy_violation = SLICE("\x03\xf0");
    SCOPED(buffer_release) struct buffer payload = BUFFER_UP_TO(WEBSOCKET_CONTROL_MAX);
    buffer_append(&payload, reason_status(reason) >= 500 ? internal_error : policy_violation);
    buffer_append(&payload,
                  slice_take(explanation, WEBSOCKET_CONTROL_MAX - buffer_length(&payload)));
    SCOPED(buffer_release)
    struct buffer frame = BUFFER_UP_TO(WEBSOCKET_HEADER_MAX + WEBSOCKET_CONTROL_MAX);
    websocket_write(&frame, (struct websocket_frame){.opcode = WEBSOCKET_CLOSE, .final = true},
                    buffer_view(&payload));
    channel_send_data(client, buffer_view(&frame));
    channel_send_end(client, NULL);
}

static void follow_git_packets(void *context, struct slice sent)
{
    struct git_position *git = context;
    while (git->is_followed && sent.length) {
        size_t taken = 1;
        if (git->digits < GIT_DIGITS) {
            int digit = ascii_hex_value(sent.data[0]);
            git->is_followed = digit >= 0;
            git->left = git->left << 4 | (digit & 15);
            if (++git->digits == GIT_DIGITS)
                git->left = git->left > GIT_DIGITS ? git->left - GIT_DIGITS : 0;
        } else {
            taken = slice_take(sent, git->left).length;
            git->left -= (uint32_t)taken;
            git->has_band = true;
        }
        sent = slice_drop(sent, taken);
        if (git->digits == GIT_DIGITS && !git->left)
            *git = (struct git_position){.is_followed = git->is_followed};
    }
}

void refusal_follow_response(struct exchange *exchange)
{
    struct download *download = &exchange->download;
    /* What is added to a body of declared length could make it look complete. */
    download->git.is_followed = download->head->body == HTTP_BODY_STREAMED &&
                                has_type(download->head, GIT_FETCH_RESULT) &&
                                !http_find(download->head, SLICE("Content-Encoding"));
    if (download->git.is_followed)
        download->relay.observer = (struct relay_observer){follow_git_packets, &download->git};
}

/*
 * Once the response's head has gone, WebSocket and gRPC have a way to say why they stop. Any other
 * response is left with no end, which is how HTTP shows a failure; git is first told why.
 */
static void interrupt_response(struct exchange *exchange, struct slice explanation)
{
    const struct http_head *response = exchange->download.head; /* NULL in a tunnel */
    const struct git_position *git = &exchange->download.git;
    enum reason reason = exchange->decision.refusal.reason;
    struct channel *client = exchange->client_channel;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(BODY_MAX + GIT_PACKET_MAX);
    if (response && response->status == 101) {
        send_error_event(exchange, explanation);
        close_websocket(reason, explanation, client);
    } else if (response && response->version == HTTP_2 && response->body == HTTP_BODY_STREAMED &&
               grpc_is_body_of(response)) {
        struct field fields[2];
        set_grpc_status(fields, reason, explanation, &text);
        channel_send_end(client,
                         &(struct http_head){.fields = fields, .field_count = COUNT_OF(fields)});
    } else if (git->is_followed && (!git->digits || git->has_band)) {
        /* The packet that was begun is filled with zeros. The pack is lost in any case. */
        for (uint32_t i = 0; i < git->left; i++)
            buffer_append_byte(&text, '\0');
        append_git_band(&text, explanation);
        if (!text.failed)
            channel_send_data(client, buffer_view(&text));
    }
}

/* For /why, since some clients show nothing of a refusal. */
static void remember_refusal(const struct exchange *exchange, struct slice explanation)
{
    const struct request *request = &exchange->request;
    SCOPED(buffer_release) struct buffer memo = BUFFER_UP_TO(EXPLANATION_MAX);
    if (request->line_is_clean)
        buffer_printf(&memo, "%.*s %s: ", SLICE_ARGS(request->head->method),
                      request->destination.host.name);
    buffer_printf(&memo, "%.*s\n", SLICE_ARGS(explanation));
    account_remember(exchange->client->account, buffer_view(&memo));
}

void refusal_deliver(struct exchange *exchange)
{
    /* A reason with no status is one that nobody is left to hear. */
    if (!reason_status(exchange->decision.refusal.reason))
        return;
    SCOPED(buffer_release) struct buffer explanation = BUFFER_UP_TO(EXPLANATION_MAX);
    explain(exchange, &explanation);
    if (exchange->request.agent)
        remember_refusal(exchange, buffer_view(&explanation));
    if (!exchange->log.status)
        send_refusal(exchange, buffer_view(&explanation));
    else if (exchange->response_at != STAGES_END)
        interrupt_response(exchange, buffer_view(&explanation));
}
