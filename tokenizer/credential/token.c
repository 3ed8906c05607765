/* Requests to a token endpoint, and its answers, for the kinds whose value is traded for a token.
 */
#include <string.h>

#include "tokenizer/credential/internal.h"
#include "tokenizer/swap/placeholder.h"

enum {
    LIFETIME_UNSTATED_S = 10 * 60,
    LIFETIME_MAX_S = 24 * 60 * 60,

    PLACEHOLDER_LENGTH = 40,
};

bool credential_token_request(struct token_request *request, const struct kind_key *key,
                              const struct secret *refresh_token, int64_t now_ms,
                              struct error *error)
{
    const struct buffer empty = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    *request = (struct token_request){empty, empty, empty, "application/x-www-form-urlencoded"};
    return key->kind->request_token(key, refresh_token, now_ms, request, error) &&
           (!(request->url.failed || request->authorization.failed || request->body.failed) ||
            error_set(error, "the token request is too long"));
}

void token_request_release(struct token_request *request)
{
    buffer_release(&request->url);
    buffer_release(&request->authorization);
    buffer_release(&request->body);
}

static struct secret *read_token(struct slice body, const char *name)
{
    struct secret *token = NULL;
    if (member_read(body, name, true, &token, ERROR_IGNORED) &&
        secret_length(token) < SECRET_LENGTH_MIN)
        secret_free(&token);
    return token;
}

/*
 * Some endpoints put the time of expiry in `expires_in`, and GitHub gives only `expires_at`. A
 * token that was just issued has not run out: zero or less means no expiry, or that the clocks
 * differ.
 */
static int64_t find_lifetime_s(struct slice body, int64_t now_ms)
{
    double seconds = member_number(body, "/expires_in");
    int64_t if_moment_s = (member_moment_ms(body, "/expires_in") - now_ms) / 1000;
    if (if_moment_s > -LIFETIME_MAX_S)
        seconds = (double)if_moment_s;
    if (seconds < 1) {
        int64_t left_s = member_moment_ms(body, "/expires_at") / 1000 - now_ms / 1000;
        seconds = left_s < 1 ? LIFETIME_UNSTATED_S : (double)left_s;
    }
    return seconds < LIFETIME_MAX_S ? (int64_t)seconds : LIFETIME_MAX_S;
}

/* RFC 6749 section 5.2. Any other text of the endpoint's might repeat what it was sent. */
static bool explain_refusal(unsigned status, struct slice body, struct error *error)
{
    static const char *const codes[] = {
        "\"invalid_request\"", "\"invalid_client\"",         "\"invalid_grant\"",
        "\"invalid_scope\"",   "\"unsupported_grant_type\"", "\"unauthorized_client\"",
    };
    struct slice code = member_find(body, "/error");
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        if (slice_equal(code, slice_of(codes[i])))
            return error_set(error, "the token endpoint answered %u, %s", status, codes[i]);
    }
    return error_set(error, "the token endpoint answered %u, with no usable token", status);
}

bool credential_token_parse(struct token_answer *answer, const struct kind *kind, unsigned status,
                            struct slice body, int64_t now_ms, struct error *error)
{
    if (status / 100 == 2) {
        answer->refresh_token = read_token(body, "refresh_token");
        answer->token = read_token(body, kind->token_member);
    }
    /* The token goes into a header, to which an endpoint must not be able to add a line. */
    if (answer->token && !is_one_word(answer->token))
        secret_free(&answer->token);
    if (!answer->token)
        return explain_refusal(status, body, error);

    answer->lifetime_ms = 1000 * find_lifetime_s(body, now_ms);
    return true;
}

void token_answer_release(struct token_answer *answer)
{
    secret_free(&answer->token);
    secret_free(&answer->refresh_token);
}

bool token_check_option(const char *text, struct error *error)
{
    struct slice line = slice_of(text);
    if (http_has_control(line) || strchr(text, '\t') || line.length > KIND_OPTION_LENGTH_MAX)
        return error_set(error, "expected one line of up to %d bytes", KIND_OPTION_LENGTH_MAX);
    return true;
}

bool token_make_prefixed_placeholder(struct buffer *out, struct slice prefix)
{
    char text[PLACEHOLDER_LENGTH];
    memset(text, 'x', sizeof text);
    slice_copy(text, prefix);
    SCOPED(secret_free) struct secret *model = secret_new((struct slice){text, sizeof text});
    return model && placeholder_make(model, out);
}

bool token_make_placeholder(struct buffer *out)
{
    return token_make_prefixed_placeholder(out, SLICE(""));
}

bool token_append_scopes(struct buffer *out, const struct text_list *options, struct error *error)
{
    const char *scope = NULL;
    for (size_t i = 0; (scope = kind_option_at(options, "scope", i)); i++)
        buffer_printf(out, "%s%s", i ? " " : "", scope);
    return !out->failed || error_set(error, "the scopes are too long");
}
