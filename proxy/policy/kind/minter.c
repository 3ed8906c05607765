#include "proxy/policy/kind/minter.h"

#include <string.h>

#include "proxy/base/address.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

enum {
    LIFETIME_UNSTATED_S = 10 * 60,
    LIFETIME_MAX_S = 24 * 60 * 60,
    OPTION_LENGTH_MAX = 2048,
    PLACEHOLDER_LENGTH = 40,
};

struct token_request token_request_empty(void)
{
    const struct buffer empty = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    return (struct token_request){empty, empty, empty, "application/x-www-form-urlencoded"};
}

void token_request_release(struct token_request *request)
{
    buffer_release(&request->url);
    buffer_release(&request->authorization);
    buffer_release(&request->body);
}

void token_request_add_parameter(struct token_request *request, struct slice name,
                                 struct slice value)
{
    if (buffer_length(&request->body))
        buffer_append_byte(&request->body, '&');
    percent_encode(&request->body, name, "");
    buffer_append_byte(&request->body, '=');
    percent_encode(&request->body, value, "");
}

static struct secret *read_token(const struct secret *body, const char *name)
{
    struct secret *token = NULL;
    struct error ignored;
    if (kind_read_member(body, name, true, &token, &ignored) &&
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
    double seconds = kind_find_number(body, "/expires_in");
    int64_t if_moment_s = (kind_find_moment_ms(body, "/expires_in") - now_ms) / 1000;
    if (if_moment_s > -LIFETIME_MAX_S)
        seconds = (double)if_moment_s;
    if (seconds < 1) {
        int64_t left_s = kind_find_moment_ms(body, "/expires_at") / 1000 - now_ms / 1000;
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
    struct slice code = kind_find_member(body, "/error");
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        if (slice_equal(code, slice_of(codes[i])))
            return error_set(error, "the token endpoint answered %u, %s", status, codes[i]);
    }
    return error_set(error, "the token endpoint answered %u, with no usable token", status);
}

bool token_answer_read(struct token_answer *answer, const struct minter *minter, unsigned status,
                       struct slice body, int64_t now_ms, struct error *error)
{
    SCOPED(secret_free) struct secret *text = status / 100 == 2 ? secret_new(body) : NULL;
    if (text) {
        answer->refresh_token = read_token(text, "refresh_token");
        answer->token = read_token(text, minter->token_member);
    }
    /* It goes into a header. */
    if (answer->token && !text_is_visible(secret_expose(answer->token)))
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

bool minter_check_url(const char *url, struct error *error)
{
    struct slice text = slice_of(url);
    struct destination destination;
    struct slice authority;
    struct slice target;
    return (text.length <= OPTION_LENGTH_MAX && text_is_visible(text) &&
            url_parse(text, &destination, &authority, &target) &&
            destination.scheme == SCHEME_HTTPS) ||
           error_set(error, "expected an https:// URL, with no user, space or fragment");
}

bool minter_check_text(const char *text, struct error *error)
{
    for (size_t i = 0; text[i]; i++) {
        if (ascii_is_control(text[i]) || i == OPTION_LENGTH_MAX)
            return error_set(error, "expected one line of up to %d bytes", OPTION_LENGTH_MAX);
    }
    return true;
}

bool minter_check_slots(const struct secret_record *secret, struct error *error)
{
    for (size_t i = 0; i < secret->slots.count; i++) {
        struct slot slot;
        if (slot_parse(slice_of(secret->slots.items[i]), &slot, error) &&
            slot.kind == SLOT_WEBSOCKET)
            return error_set(error, "a minted token cannot go into a WebSocket message");
    }
    return true;
}

bool minter_make_placeholder(struct buffer *out, const char *vendor_prefix)
{
    char text[PLACEHOLDER_LENGTH];
    memset(text, 'x', sizeof text);
    memcpy(text, vendor_prefix, slice_of(vendor_prefix).length);
    SCOPED(secret_free) struct secret *model = secret_new((struct slice){text, sizeof text});
    return model && placeholder_make(model, out);
}

void minter_append_scopes(struct buffer *out, const struct secret_record *secret)
{
    const char *scope = NULL;
    for (size_t i = 0; (scope = kind_option_at(secret, "scope", i)); i++)
        buffer_printf(out, "%s%s", i ? " " : "", scope);
}
