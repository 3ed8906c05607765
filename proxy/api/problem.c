#include "proxy/api/problem.h"

#include "tokenizer/base/http_message.h"
#include "tokenizer/base/json_writer.h"

static const struct {
    unsigned status;
    const char *code, *meaning;
} problems[PROBLEM_COUNT] = {
    [PROBLEM_UNAVAILABLE] = {503, "unavailable", "The server, its store or its log is at fault"},
    [PROBLEM_INVALID] = {400, "invalid", "The request is malformed, or a check refuses it"},
    [PROBLEM_UNAUTHENTICATED] = {401, "unauthenticated", "There is no token, or a bad one"},
    [PROBLEM_FORBIDDEN] = {403, "forbidden", "The role may not, or Host or Origin is foreign"},
    [PROBLEM_NOT_FOUND] = {404, "not_found", "What the request names is not there"},
    [PROBLEM_METHOD_NOT_ALLOWED] = {405, "method_not_allowed", "The path takes other methods"},
    [PROBLEM_CONFLICT] = {409, "conflict", "It clashes with what is stored"},
    [PROBLEM_PRECONDITION_FAILED] = {412, "precondition_failed", "The record has another ETag"},
    [PROBLEM_TOO_LARGE] = {413, "too_large", "The request is too large"},
    [PROBLEM_IDEMPOTENCY_KEY_REUSED] = {422, "idempotency_key_reused",
                                        "Another request had this Idempotency-Key"},
    [PROBLEM_RATE_LIMITED] = {429, "rate_limited", "There were too many requests"},
};

unsigned problem_status(enum problem problem)
{
    return problems[problem].status;
}

const char *problem_code(enum problem problem)
{
    return problems[problem].code;
}

const char *problem_meaning(enum problem problem)
{
    return problems[problem].meaning;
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
