/* Why a request was refused or failed. Scripts rely on the names, which never change. */
#pragma once

#include <stdbool.h>

enum reason {
    REASON_NONE,
    REASON_BAD_REQUEST,
    REASON_AMBIGUOUS_PATH,
    REASON_HOST_NOT_ALLOWED,
    REASON_RULE_DENIED,
    REASON_ADDRESS_NOT_ALLOWED,
    REASON_SECRET_NOT_GRANTED,
    REASON_SECRET_EXPIRED,
    REASON_PLACEHOLDER_MISDIRECTED,
    REASON_FOREIGN_CREDENTIAL,
    REASON_SECRET_LEAK,
    REASON_UNSCANNABLE,
    REASON_UNSIGNABLE,
    REASON_MINTS_CREDENTIAL,
    REASON_UNAUTHENTICATED,
    REASON_AGENT_EXPIRED,
    REASON_SOURCE_NOT_ALLOWED,
    REASON_BODY_TOO_LARGE,
    REASON_TARGET_TOO_LARGE,
    REASON_HEAD_TOO_LARGE,
    REASON_HOST_MISMATCH,
    REASON_ORIGIN_UNREACHABLE,
    REASON_ORIGIN_TLS,
    REASON_ORIGIN_PROTOCOL,
    REASON_ORIGIN_TIMEOUT,
    REASON_PARENT_REFUSED,
    REASON_CREDENTIAL_UNAVAILABLE,
    REASON_AUDIT_UNAVAILABLE,
    REASON_OVERLOADED,
    /* These reach only the log: there is no one to answer. */
    REASON_CLIENT_TLS,
    REASON_CLIENT_GONE,
    REASON_CLIENT_TIMEOUT,
    REASON_SHUTDOWN,
};

/* NULL for REASON_NONE. */
const char *reason_name(enum reason reason);
bool reason_is_name(const char *text);
/* The HTTP status of the answer, or 0 where there is none. */
unsigned reason_status(enum reason reason);
