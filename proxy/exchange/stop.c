/* Turns each way in which an exchange can go wrong into a reason, and words for the agent. */
#include <stdarg.h>
#include <stdio.h>

#include "proxy/exchange/internal.h"

enum stage stop_because(struct exchange *exchange, enum reason reason, const char *format, ...)
{
    char *message = exchange->decision.message;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof exchange->decision.message, format, arguments);
    va_end(arguments);
    exchange->refusal = (struct refusal){.reason = reason, .message = message};
    return STAGE_STOPPED;
}

enum stage stop_without_memory(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED,
                        "There is no memory for this request now; try again with fewer at once");
}

enum stage stop_for_old_streams(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED,
                        "Too many streams from before changes of policy are open; close some");
}

enum stage stop_for_outdated_policy(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED, "The current policy cannot be loaded");
}

enum stage stop_for_client(struct exchange *exchange, struct channel_event failure)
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

enum stage stop_for_origin(struct exchange *exchange, struct channel_event failure)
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

static enum stage stop_for_write_back(struct exchange *exchange, const struct noted *stand_in)
{
    return stop_because(
        exchange, REASON_WRITE_BACK,
        "%s has returned a real secret, for which you were given a placeholder or a mask. "
        "The %s holds that stand-in, which would overwrite the secret there. "
        "Leave that value out, and send only what you changed",
        exchange->request.destination.host.name, place_name(stand_in->place));
}

static enum stage stop_for_secret(struct exchange *exchange)
{
    const struct findings *findings = &exchange->trail.findings;
    const struct noted *shaped = findings_last(findings, FINDING_CREDENTIAL);
    if (shaped && agent_record_of(exchange->request.agent)->strict)
        return stop_because(exchange, REASON_SECRET_LEAK,
                            "The %s holds a credential (%s), which may not pass",
                            place_name(shaped->place), shaped->name);
    const struct noted *found = findings_last(findings, FINDING_SECRET);
    const struct noted *stand_in = findings_last(findings, FINDING_WRITE_BACK);
    if (stand_in && (!found || found->place >= PLACE_RESPONSE_STATUS))
        return stop_for_write_back(exchange, stand_in);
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

enum stage stop_if_leak(struct exchange *exchange, enum scan_result result)
{
    if (result == SCAN_CLEAN)
        return STAGE_DONE;
    return result == SCAN_SECRET ? stop_for_secret(exchange) : stop_without_memory(exchange);
}

enum stage stop_if_relay_failed(struct exchange *exchange, const struct relay *relay,
                                enum relay_status status)
{
    bool outbound = relay == &exchange->upload.relay;
    switch (status) {
    case RELAY_WAITING:
        return STAGE_WAITING;
    case RELAY_DONE:
        return STAGE_DONE;
    case RELAY_SOURCE_FAILED:
        return outbound ? stop_for_client(exchange, channel_peek(exchange->client_channel))
                        : stop_for_origin(exchange, channel_peek(exchange->origin_channel));
    case RELAY_LEAK:
        return stop_for_secret(exchange);
    case RELAY_UNSCANNABLE:
        if (exchange->refusal.reason) /* a WebSocket message was judged */
            return STAGE_STOPPED;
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
