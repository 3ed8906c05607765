#include "proxy/base/reason.h"

#include <string.h>

#include "tokenizer/base/compiler.h"

static const struct {
    const char *name;
    unsigned status;
} reasons[] = {
    [REASON_NONE] = {NULL, 0},
    [REASON_BAD_REQUEST] = {"bad_request", 400},
    [REASON_AMBIGUOUS_PATH] = {"ambiguous_path", 400},
    [REASON_HOST_NOT_ALLOWED] = {"host_not_allowed", 403},
    [REASON_RULE_DENIED] = {"rule_denied", 403},
    [REASON_ADDRESS_NOT_ALLOWED] = {"address_not_allowed", 403},
    [REASON_SECRET_NOT_GRANTED] = {"secret_not_granted", 403},
    [REASON_SECRET_EXPIRED] = {"secret_expired", 403},
    [REASON_SECRET_EXHAUSTED] = {"secret_exhausted", 403},
    [REASON_SECRET_PAUSED] = {"secret_paused", 403},
    [REASON_AGENT_PAUSED] = {"agent_paused", 403},
    [REASON_BODY_NOT_ALLOWED] = {"body_not_allowed", 403},
    [REASON_ACTION_NOT_ALLOWED] = {"action_not_allowed", 403},
    [REASON_RATE_LIMITED] = {"rate_limited", 429},
    [REASON_BUDGET_EXHAUSTED] = {"budget_exhausted", 429},
    [REASON_PLACEHOLDER_MISDIRECTED] = {"placeholder_misdirected", 403},
    [REASON_FOREIGN_CREDENTIAL] = {"foreign_credential", 403},
    [REASON_SECRET_LEAK] = {"secret_leak", 403},
    [REASON_WRITE_BACK] = {"overwrites_secret", 403},
    [REASON_UNSCANNABLE] = {"unscannable", 403},
    [REASON_APPROVAL_DENIED] = {"approval_denied", 403},
    [REASON_APPROVAL_TIMEOUT] = {"approval_timeout", 403},
    [REASON_UNSIGNABLE] = {"unsignable", 403},
    [REASON_MINTS_CREDENTIAL] = {"mints_credential", 403},
    /* With the statuses that clients of Fly.io's tokenizer expect. */
    [REASON_SEALED_MISDIRECTED] = {"sealed_secret_misdirected", 400},
    [REASON_SEALED_INVALID] = {"sealed_secret_invalid", 502},
    [REASON_UNAUTHENTICATED] = {"unauthenticated", 407},
    [REASON_AGENT_EXPIRED] = {"agent_expired", 407},
    [REASON_SOURCE_NOT_ALLOWED] = {"source_not_allowed", 407},
    [REASON_TOKEN_REJECTED] = {"token_rejected", 401},
    [REASON_ENROLMENT_NOT_ALLOWED] = {"enrolment_not_allowed", 403},
    [REASON_TOO_MANY_AGENTS] = {"too_many_agents", 429},
    [REASON_ENROLMENT_UNAVAILABLE] = {"enrolment_unavailable", 503},
    [REASON_BODY_TOO_LARGE] = {"too_large", 413},
    [REASON_TARGET_TOO_LARGE] = {"too_large", 414},
    [REASON_HEAD_TOO_LARGE] = {"too_large", 431},
    [REASON_HOST_MISMATCH] = {"host_mismatch", 421},
    [REASON_ORIGIN_UNREACHABLE] = {"origin_unreachable", 502},
    [REASON_ORIGIN_TLS] = {"origin_tls", 502},
    [REASON_ORIGIN_PROTOCOL] = {"origin_protocol", 502},
    [REASON_ORIGIN_TIMEOUT] = {"origin_timeout", 504},
    [REASON_PARENT_REFUSED] = {"parent_refused", 502},
    [REASON_CREDENTIAL_UNAVAILABLE] = {"credential_unavailable", 502},
    [REASON_AUDIT_UNAVAILABLE] = {"audit_unavailable", 503},
    [REASON_OVERLOADED] = {"overloaded", 503},
    [REASON_CLIENT_TLS] = {"client_tls", 0},
    [REASON_CLIENT_GONE] = {"client_gone", 0},
    [REASON_CLIENT_TIMEOUT] = {"client_timeout", 0},
    [REASON_SHUTDOWN] = {"shutdown", 0},
};

const char *reason_name(enum reason reason)
{
    return reasons[reason].name;
}

bool reason_is_name(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(reasons); i++) {
        if (reasons[i].name && strcmp(reasons[i].name, text) == 0)
            return true;
    }
    return false;
}

unsigned reason_status(enum reason reason)
{
    return reasons[reason].status;
}
