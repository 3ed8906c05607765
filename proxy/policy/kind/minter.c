#include "proxy/policy/kind/minter.h"

#include <string.h>
#include <time.h>

#include "proxy/base/address.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/json_locate.h"
#include "tokenizer/placeholder.h"
#include "tokenizer/slot.h"

enum {
    LIFETIME_MIN_S = 1,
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

static void note_value(void *context, struct slice value, bool exact)
{
    if (exact)
        *(struct slice *)context = value;
}

/* As it is written, quotes and all. Empty if there is none. */
static struct slice find_value(struct slice body, struct slice pointer)
{
    struct slice value = {0};
    return json_locate(body, pointer, note_value, &value) ? value : SLICE("");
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

/* Some endpoints quote the number, or give it a fraction. GitHub gives a time instead. */
static int64_t stated_lifetime_s(struct slice body, int64_t now_ms)
{
    struct slice text = find_value(body, SLICE("/expires_in"));
    text = slice_drop(text, slice_starts_with(text, SLICE("\"")));
    text = slice_cut(&text, '"');
    uint64_t seconds = 0;
    if (slice_to_number(slice_cut(&text, '.'), INT64_MAX, &seconds))
        return (int64_t)seconds;

    char moment[sizeof "\"2026-01-31T09:30:00Z\""];
    struct tm parts = {0};
    if (slice_to_string(find_value(body, SLICE("/expires_at")), moment, sizeof moment) &&
        strptime(moment, "\"%Y-%m-%dT%H:%M:%SZ\"", &parts))
        return timegm(&parts) - now_ms / 1000;
    return LIFETIME_UNSTATED_S;
}

/* RFC 6749 section 5.2. Any other text of the endpoint's might repeat what it was sent. */
static bool explain_refusal(unsigned status, struct slice body, struct error *error)
{
    static const char *const codes[] = {
        "\"invalid_request\"", "\"invalid_client\"",         "\"invalid_grant\"",
        "\"invalid_scope\"",   "\"unsupported_grant_type\"", "\"unauthorized_client\"",
    };
    struct slice code = find_value(body, SLICE("/error"));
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

    int64_t seconds = stated_lifetime_s(body, now_ms);
    seconds = seconds < LIFETIME_MIN_S ? LIFETIME_MIN_S : seconds;
    answer->lifetime_ms = 1000 * (seconds > LIFETIME_MAX_S ? LIFETIME_MAX_S : seconds);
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
