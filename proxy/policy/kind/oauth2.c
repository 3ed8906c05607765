/* The kind `oauth2`: client credentials, or a refresh token (RFC 6749 sections 4.4 and 6). */
#include <string.h>

#include "proxy/policy/kind/minter.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"

enum part {
    GRANT, /* a copy of the refresh token, or else of the client's secret */
    CLIENT_SECRET,
    CLIENT_ID,
    REFRESH_TOKEN,
};

static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    buffer_append(value, given);
    return kind_check_object(given, error);
}

static bool read_value(const struct secret *value, struct kind_key *key, struct error *error)
{
    struct secret **parts = key->parts;
    if (!kind_read_member(value, "client_id", true, &parts[CLIENT_ID], error) ||
        !kind_read_member(value, "client_secret", false, &parts[CLIENT_SECRET], error) ||
        !kind_read_member(value, "refresh_token", false, &parts[REFRESH_TOKEN], error))
        return false;
    const struct secret *grant = parts[REFRESH_TOKEN] ? parts[REFRESH_TOKEN] : parts[CLIENT_SECRET];
    if (!grant)
        return error_set(error, "the value has neither \"client_secret\" nor \"refresh_token\"");
    /* RFC 7591 section 3.2.1, where 0 means never. The endpoint enforces it. */
    if (parts[CLIENT_SECRET])
        key->expires_ms = kind_find_moment_ms(secret_expose(value), "/client_secret_expires_at");
    parts[GRANT] = secret_retain(grant);
    return parts[GRANT] || error_set(error, "out of memory");
}

static bool check_client_auth(const char *text, struct error *error)
{
    return strcmp(text, "basic") == 0 || strcmp(text, "body") == 0 ||
           error_set(error, "expected basic or body");
}

static bool check_parameter(const char *text, struct error *error)
{
    static const char *const ours[] = {"grant_type", "client_id", "client_secret", "refresh_token",
                                       "scope"};
    struct slice value = slice_of(text);
    struct slice name = slice_cut(&value, '=');
    if (!name.length || !value.length)
        return error_set(error, "expected NAME=VALUE, as in audience=https://api.example.com");
    for (size_t i = 0; i < COUNT_OF(ours); i++) {
        if (slice_equal(name, slice_of(ours[i])))
            return error_set(error, "%s is set from the value and the other options", ours[i]);
    }
    return minter_check_text(text, error);
}

static bool make_placeholder(struct buffer *out)
{
    return minter_make_placeholder(out, "");
}

static const char *token_url(const struct secret_record *secret)
{
    return kind_option_at(secret, "token-url", 0);
}

static const struct secret *find_refresh_token(const struct kind_key *key)
{
    return key->parts[REFRESH_TOKEN];
}

/* Section 2.3.1. */
static void authenticate(const struct kind_key *key, struct token_request *request)
{
    struct slice id = secret_expose(key->parts[CLIENT_ID]);
    const struct secret *secret = key->parts[CLIENT_SECRET];
    if (!secret || !kind_option_admits(key->record, "client-auth", SLICE("basic"))) {
        token_request_add_parameter(request, SLICE("client_id"), id);
        if (secret)
            token_request_add_parameter(request, SLICE("client_secret"), secret_expose(secret));
        return;
    }
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    percent_encode(&pair, id, "");
    buffer_append_byte(&pair, ':');
    percent_encode(&pair, secret_expose(secret), "");
    buffer_append_text(&request->authorization, "Basic ");
    base64_encode(&request->authorization, buffer_view(&pair));
    request->authorization.failed |= pair.failed;
}

static bool ask(const struct kind_key *key, const struct secret *refresh_token, int64_t now_ms,
                struct token_request *request, struct error *error)
{
    (void)now_ms;
    buffer_append_text(&request->url, token_url(key->record));
    token_request_add_parameter(request, SLICE("grant_type"),
                                slice_of(refresh_token ? "refresh_token" : "client_credentials"));
    if (refresh_token)
        token_request_add_parameter(request, SLICE("refresh_token"), secret_expose(refresh_token));
    authenticate(key, request);

    SCOPED(buffer_release) struct buffer scopes = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    minter_append_scopes(&scopes, key->record);
    if (buffer_length(&scopes))
        token_request_add_parameter(request, SLICE("scope"), buffer_view(&scopes));
    const char *parameter = NULL;
    for (size_t i = 0; (parameter = kind_option_at(key->record, "param", i)); i++) {
        struct slice value = slice_of(parameter);
        struct slice name = slice_cut(&value, '=');
        token_request_add_parameter(request, name, value);
    }
    return !scopes.failed || error_set(error, "the scopes are too long");
}

const struct kind oauth2_kind = {
    .name = "oauth2",
    .options =
        (const struct kind_option[]){
            {"token-url", .required = true, .check = minter_check_url},
            {"scope", .check = minter_check_text},
            {"client-auth", .check = check_client_auth},
            {"param", .check = check_parameter},
            {0},
        },
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1 << GRANT | 1 << CLIENT_SECRET,
    .check = minter_check_slots,
    .make_placeholder = make_placeholder,
    .minter = &(const struct minter){ask, "access_token", find_refresh_token, token_url},
};
