#include "proxy/api/problem.h"

#include "tokenizer/base/http_message.h"
#include "tokenizer/base/json_writer.h"

static const struct {
    unsigned status;
    const char *code;
} problems[PROBLEM_COUNT] = {
    [PROBLEM_UNAVAILABLE] = {503, "unavailable"},
    [PROBLEM_INVALID] = {400, "invalid"},
    [PROBLEM_UNAUTHENTICATED] = {401, "unauthenticated"},
    [PROBLEM_FORBIDDEN] = {403, "forbidden"},
    [PROBLEM_NOT_FOUND] = {404, "not_found"},
    [PROBLEM_METHOD_NOT_ALLOWED] = {405, "method_not_allowed"},
    [PROBLEM_CONFLICT] = {409, "conflict"},
    [PROBLEM_PRECONDITION_FAILED] = {412, "precondition_failed"},
    [PROBLEM_TOO_LARGE] = {413, "too_large"},
    [PROBLEM_IDEMPOTENCY_KEY_REUSED] = {422, "idempotency_key_reused"},
    [PROBLEM_RATE_LIMITED] = {429, "rate_limited"},
};

unsigned problem_status(enum problem problem)
{
    return problems[problem].status;
}

const char *problem_code(enum problem problem)
{
    return problems[problem].code;
}

/* With no "type", the title is the status's phrase: RFC 9457 section 4.2.1. */
void problem_write(struct buffer *out, enum problem problem, const char *detail)
{
    struct json_writer json = {.out = out};
    json_open(&json, NULL, '{');
    json_number(&json, "status", problem_status(problem));
    json_string(&json, "title", http_status_phrase(problem_status(problem)));
    json_string(&json, "code", problem_code(problem));
    json_string(&json, "detail", detail);
    json_close(&json, '}');
    buffer_append_byte(out, '\n');
}
