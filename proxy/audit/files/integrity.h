/*
 * Checks one record, at a cost that does not grow with the log: each of its lines must lead, hash
 * by hash, to a good signature. It says nothing of other records, or of lost ones; verify.h does.
 */
#pragma once

#include "proxy/audit/files/source.h"

/* From the best to the worst. */
enum audit_integrity {
    AUDIT_SIGNED,
    AUDIT_UNSIGNED,    /* not yet, or its writer died first; or its end may lie out of reach */
    AUDIT_UNCONFIRMED, /* the log is damaged near it, so it may have been rewritten */
    AUDIT_ALTERED,     /* a line of it does not match its hash */
};

/* As the enum, and then NULL. */
extern const char *const audit_integrity_names[];

/* Where the lines are that a record was made from. */
struct audit_record_lines {
    struct audit_name chain;
    struct audit_place start;
    struct audit_place end; /* no place unless it is a request with an `end` or a `release` */
};

MUST_CHECK bool audit_integrity_check(const struct home *home,
                                      const struct audit_record_lines *lines,
                                      enum audit_integrity *integrity, struct error *error);
