/* The kind `google`: a service account's key file, traded for an access token (RFC 7523). */
#include <string.h>

#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/credential/internal.h"
#include "tokenizer/crypto/jwt.h"

#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define ALL_OF_CLOUD "https://www.googleapis.com/auth/cloud-platform"

enum {
    ASSERTION_LIFETIME_S = 60 * 60
};

enum google_part {
    PRIVATE_KEY,
    KEY_ID,
    EMAIL,
};

/* Only the key is written anew: its line ends may have been escaped twice, or lost. */
static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    if (!check_object(given, error))
        return false;
    if (member_find(given, "/installed").length || member_find(given, "/web").length)
        return error_set(error, "the value is an OAuth client's file, not a service account's key");
    struct slice member = member_find(given, "/private_key");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_append(value, given);
    if (!member.length || !json_unquote_utf8(&text, member))
        return true; /* read_value says what is wrong. */
    if (!accept_private_key(buffer_view(&text), &key, error))
        return error_prefix(error, "the value's \"private_key\"");
    if (slice_equal(buffer_view(&key), buffer_view(&text)))
        return true;
    size_t start = (size_t)(member.data - given.data);
    buffer_truncate(value, start);
    json_append_string(value, buffer_view(&key));
    buffer_append(value, slice_drop(given, start + member.length));
    value->failed |= key.failed;
    return true;
}

static bool read_value(const struct secret *value, struct kind_key *key, struct error *error)
{
    struct slice json = secret_expose(value);
    struct secret **parts = key->parts;
    SCOPED(secret_free) struct secret *type = NULL;
    if (!member_read(json, "type", false, &type, error))
        return false;
    if (type && !secret_equal_bytes(type, SLICE("service_account")))
        return error_set(error, "the value is not a service account's key; for a user's refresh "
                                "token, use --kind oauth2");
    SCOPED(secret_free) struct secret *url = NULL;
    if (!member_read(json, "private_key", true, &parts[PRIVATE_KEY], error) ||
        !member_read(json, "private_key_id", false, &parts[KEY_ID], error) ||
        !member_read(json, "client_email", true, &parts[EMAIL], error) ||
        !member_read(json, "token_uri", false, &url, error))
        return false;
    key->token_url = url ? strndup(secret_expose(url).data, secret_length(url)) : NULL;
    if (url && !key->token_url)
        return error_no_memory(error);
    return jwt_algorithm(parts[PRIVATE_KEY], error) != NULL;
}

static void append_variables(const struct text_list *options, const char *placeholder,
                             struct buffer *lines)
{
    const char *project = kind_option_at(options, "project", 0);
    buffer_printf(lines, "CLOUDSDK_AUTH_ACCESS_TOKEN=%s\n", placeholder);
    if (project)
        buffer_printf(lines, "GOOGLE_CLOUD_PROJECT=%s\nCLOUDSDK_CORE_PROJECT=%s\n", project,
                      project);
}

/* A user's login, since with a service account's file a library would sign tokens of its own. */
static void append_login(const char *placeholder, struct buffer *line)
{
    buffer_printf(line,
                  "{\"type\": \"authorized_user\", \"client_id\": \"coatcheck\", "
                  "\"client_secret\": \"coatcheck\", \"refresh_token\": \"%s\"}",
                  placeholder);
}

static const char *sdk_token_url(const struct text_list *options)
{
    (void)options;
    return TOKEN_URL;
}

static bool request_token(const struct kind_key *key, const struct secret *refresh_token,
                          int64_t now_ms, struct token_request *request, struct error *error)
{
    (void)refresh_token;
    struct secret *const *parts = key->parts;
    struct slice url = slice_of(key->token_url ? key->token_url : TOKEN_URL);
    buffer_append(&request->url, url);

    SCOPED(buffer_release) struct buffer scopes = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    if (!token_append_scopes(&scopes, key->options, error))
        return false;
    const struct jwt_claims claims = {
        .key_id = parts[KEY_ID] ? secret_expose(parts[KEY_ID]) : SLICE(""),
        .issuer = secret_expose(parts[EMAIL]),
        .subject = slice_of(kind_option_at(key->options, "subject", 0)),
        .audience = url,
        .scope = buffer_length(&scopes) ? buffer_view(&scopes) : SLICE(ALL_OF_CLOUD),
        .issued_s = now_ms / 1000,
        .expires_s = now_ms / 1000 + ASSERTION_LIFETIME_S,
    };
    return jwt_sign_grant(&request->body, parts[PRIVATE_KEY], &claims, error);
}

const struct kind google_kind = {
    .name = "google",
    .options =
        (const struct kind_option[]){
            {"scope", .check = token_check_option},
            {"subject", .check = token_check_option},
            {"project", .check = token_check_option},
            {0},
        },
    .variable = "GOOGLE_OAUTH_ACCESS_TOKEN",
    .domain = ".googleapis.com",
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1 << PRIVATE_KEY,
    .make_placeholder = token_make_placeholder,
    .append_variables = append_variables,
    .login_variable = "GOOGLE_APPLICATION_CREDENTIALS",
    .append_login = append_login,
    .request_token = request_token,
    .token_member = "access_token",
    .sdk_token_url = sdk_token_url,
};
