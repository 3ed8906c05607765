/* The kind `oauth2`: client credentials, or a refresh token (RFC 6749 sections 4.4 and 6). */
#include <string.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/credential/internal.h"

enum oauth2_part {
    GRANT, /* a copy of the refresh token, or else of the client's secret */
    CLIENT_SECRET,
    CLIENT_ID,
    REFRESH_TOKEN,
};

static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    buffer_append(value, given);
    return check_object(given, error);
}

static bool read_value(const struct secret *value, struct kind_key *key, struct error *error)
{
    struct slice json = secret_expose(value);
    struct secret **parts = key->parts;
    if (!member_read(json, "client_id", true, &parts[CLIENT_ID], error) ||
        !member_read(json, "client_secret", false, &parts[CLIENT_SECRET], error) ||
        !member_read(json, "refresh_token", false, &parts[REFRESH_TOKEN], error))
        return false;
    const struct secret *grant = parts[REFRESH_TOKEN] ? parts[REFRESH_TOKEN] : parts[CLIENT_SECRET];
    if (!grant)
        return error_set(error, "the value has neither \"client_secret\" nor \"refresh_token\"");
    /* RFC 7591 section 3.2.1, where 0 means never. The endpoint enforces it. */
    if (parts[CLIENT_SECRET])
        key->expires_ms = member_moment_ms(json, "/client_secret_expires_at");
    parts[GRANT] = secret_retain(grant);
    key->refresh_token = parts[REFRESH_TOKEN];
    return true;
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
    return token_check_option(text, error);
}

static const char *token_url(const struct text_list *options)
{
    return kind_option_at(options, "token-url", 0);
}

static void add_parameter(struct buffer *form, struct slice name, struct slice value)
{
    buffer_append_text(form, buffer_length(form) ? "&" : "");
    percent_encode(form, name, "");
    buffer_append_byte(form, '=');
    percent_encode(form, value, "");
}

/* RFC 6749 section 2.3.1: the id and the secret are form-encoded before they go into Basic. */
static void authenticate(const struct kind_key *key, struct token_request *request)
{
    struct slice id = secret_expose(key->parts[CLIENT_ID]);
    const struct secret *secret = key->parts[CLIENT_SECRET];
    if (!secret || !kind_option_admits(key->options, "client-auth", SLICE("basic"))) {
        add_parameter(&request->body, SLICE("client_id"), id);
        if (secret)
            add_parameter(&request->body, SLICE("client_secret"), secret_expose(secret));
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

static bool request_token(const struct kind_key *key, const struct secret *refresh_token,
                          int64_t now_ms, struct token_request *request, struct error *error)
{
    (void)now_ms;
    buffer_append_text(&request->url, token_url(key->options));
    add_parameter(&request->body, SLICE("grant_type"),
                  slice_of(refresh_token ? "refresh_token" : "client_credentials"));
    if (refresh_token)
        add_parameter(&request->body, SLICE("refresh_token"), secret_expose(refresh_token));
    authenticate(key, request);

    SCOPED(buffer_release) struct buffer scopes = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    if (!token_append_scopes(&scopes, key->options, error))
        return false;
    if (buffer_length(&scopes))
        add_parameter(&request->body, SLICE("scope"), buffer_view(&scopes));
    const char *parameter = NULL;
    for (size_t i = 0; (parameter = kind_option_at(key->options, "param", i)); i++) {
        struct slice value = slice_of(parameter);
        struct slice name = slice_cut(&value, '=');
        add_parameter(&request->body, name, value);
    }
    return true;
}

const struct kind oauth2_kind = {
    .name = "oauth2",
    .options =
        (const struct kind_option[]){
            {"token-url", .required = true, .is_url = true},
            {"scope", .check = token_check_option},
            {"client-auth", .check = check_client_auth},
            {"param", .check = check_parameter},
            {0},
        },
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1 << GRANT | 1 << CLIENT_SECRET,
    .make_placeholder = token_make_placeholder,
    .request_token = request_token,
    .token_member = "access_token",
    .sdk_token_url = token_url,
};
