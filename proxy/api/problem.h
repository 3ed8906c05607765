/* The API's errors, as RFC 9457 has them. Scripts rely on the codes, so none is ever renamed. */
#pragma once

#include "tokenizer/base/buffer.h"

#define PROBLEM_TYPE "application/problem+json"

enum problem {
    PROBLEM_UNAVAILABLE, /* first, for a failure that nobody has blamed on the request */
    PROBLEM_INVALID,
    PROBLEM_UNAUTHENTICATED,
    PROBLEM_FORBIDDEN,
    PROBLEM_NOT_FOUND,
    PROBLEM_METHOD_NOT_ALLOWED,
    PROBLEM_CONFLICT,
    PROBLEM_PRECONDITION_FAILED,
    PROBLEM_TOO_LARGE,
    PROBLEM_IDEMPOTENCY_KEY_REUSED,
    PROBLEM_RATE_LIMITED,
    PROBLEM_COUNT,
};

unsigned problem_status(enum problem problem);
const char *problem_code(enum problem problem);
const char *problem_meaning(enum problem problem);
/* Appends the body of the response. */
void problem_write(struct buffer *out, enum problem problem, const char *detail);
