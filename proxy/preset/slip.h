/*
 * Slips in a value that a person pastes or a script supplies: a label or quotes around the key, or
 * text that is no key at all. Any of them could be somebody's real password, so nothing but
 * white space is mended here. A command refuses the value, and the operator can insist.
 */
#pragma once

#include "proxy/policy/model/secret_record.h"

/* Each is a bit. */
enum slip_sort {
    SLIP_ELSEWHERE = 1, /* a reference to a secret, or its ciphertext */
    SLIP_STAND_IN = 2,  /* a sample, a masked key, or what a script prints for nothing */
    SLIP_MARKS = 4,     /* quotes, and characters that cannot be seen */
    SLIP_SPACE = 8,
    SLIP_LABEL = 16,  /* a variable's name, a header's, or a scheme of authorization */
    SLIP_NO_KEY = 32, /* an address, a path or prose, which the secret of a preset never is */
};

/* What is known to be wrong, as static text that completes "the value ...", or NULL. */
const char *slip_find(struct slice value, unsigned sorts);

/*
 * Looks for the slips that matter to a secret with these settings, but for the `excused` sorts.
 * White space is certain to be no part of a preset's key, or of any long token, and is taken off
 * `*value`. The error never quotes the value.
 */
MUST_CHECK bool slip_check(struct slice *value, const char *name,
                           const struct secret_record *secret, unsigned excused,
                           struct error *error);
