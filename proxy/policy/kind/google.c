/* The kind `google`: a service account's key file, traded for an access token (RFC 7523). */
#include "proxy/policy/kind/minter.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/crypto/jwt.h"
#include "tokenizer/secret_private.h"

#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define ALL_OF_CLOUD "https://www.googleapis.com/auth/cloud-platform"

enum {
    ASSERTION_LIFETIME_S = 60 * 60
};

enum part {
    PRIVATE_KEY,
    KEY_ID,
    EMAIL,
    TOKEN_URI,
};

static bool check_token_uri(const struct secret *uri, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_append(&text, secret_expose(uri));
    return minter_check_url(buffer_string(&text), error) ||
           error_prefix(error, "the value's \"token_uri\"");
}

/* Only the key is written anew: its line ends may have been escaped twice, or lost. */
static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    if (!kind_check_object(given, error))
        return false;
    if (kind_find_member(given, "/installed").length || kind_find_member(given, "/web").length)
        return error_set(error, "the value is an OAuth client's file, not a service account's key");
    struct slice member = kind_find_member(given, "/private_key");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_append(value, given);
    if (!member.length || !json_unquote_utf8(&text, member))
        return true; /* read_value says what is wrong. */
    if (!kind_accept_private_key(buffer_view(&text), &key, error))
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
    struct secret **parts = key->parts;
    SCOPED(secret_free) struct secret *type = NULL;
    if (!kind_read_member(value, "type", false, &type, error))
        return false;
    if (type && !slice_equal(secret_expose(type), SLICE("service_account")))
        return error_set(error, "the value is not a service account's key; for a user's refresh "
                                "token, use --kind oauth2");
    return kind_read_member(value, "private_key", true, &parts[PRIVATE_KEY], error) &&
           kind_read_member(value, "private_key_id", false, &parts[KEY_ID], error) &&
           kind_read_member(value, "client_email", true, &parts[EMAIL], error) &&
           kind_read_member(value, "token_uri", false, &parts[TOKEN_URI], error) &&
           (!parts[TOKEN_URI] || check_token_uri(parts[TOKEN_URI], error)) &&
           jwt_algorithm(parts[PRIVATE_KEY], error);
}

static bool make_placeholder(struct buffer *out)
{
    return minter_make_placeholder(out, "");
}

static bool add_line(struct text_list *lines, const char *name, const char *value)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    buffer_printf(&line, "%s=%s", name, value);
    const char *text = buffer_string(&line);
    return !line.failed && text_list_append(lines, text);
}

static bool add_variables(const struct secret_record *secret, struct text_list *variables)
{
    const char *project = kind_option_at(secret, "project", 0);
    return add_line(variables, "CLOUDSDK_AUTH_ACCESS_TOKEN", secret->placeholder) &&
           (!project || (add_line(variables, "GOOGLE_CLOUD_PROJECT", project) &&
                         add_line(variables, "CLOUDSDK_CORE_PROJECT", project)));
}

/* A user's login, since with a service account's file a library would sign tokens of its own. */
static void write_login(const struct secret_record *secret, struct buffer *line)
{
    buffer_printf(line,
                  "{\"type\": \"authorized_user\", \"client_id\": \"coatcheck\", "
                  "\"client_secret\": \"coatcheck\", \"refresh_token\": \"%s\"}",
                  secret->placeholder);
}

static const char *stand_in_url(const struct secret_record *secret)
{
    (void)secret;
    return TOKEN_URL;
}

static bool ask(const struct kind_key *key, const struct secret *refresh_token, int64_t now_ms,
                struct token_request *request, struct error *error)
{
    (void)refresh_token;
    struct secret *const *parts = key->parts;
    struct slice url = parts[TOKEN_URI] ? secret_expose(parts[TOKEN_URI]) : SLICE(TOKEN_URL);
    buffer_append(&request->url, url);

    SCOPED(buffer_release) struct buffer scopes = BUFFER_UP_TO(TOKEN_TEXT_MAX);
    minter_append_scopes(&scopes, key->record);
    if (scopes.failed)
        return error_set(error, "the scopes are too long");
    const struct jwt_claims claims = {
        .key_id = parts[KEY_ID] ? secret_expose(parts[KEY_ID]) : SLICE(""),
        .issuer = secret_expose(parts[EMAIL]),
        .subject = slice_of(kind_option_at(key->record, "subject", 0)),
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
            {"scope", .check = minter_check_text},
            {"subject", .check = minter_check_text},
            {"project", .check = minter_check_text},
            {0},
        },
    .variable = "GOOGLE_OAUTH_ACCESS_TOKEN",
    .domain = ".googleapis.com",
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1 << PRIVATE_KEY,
    .check = minter_check_slots,
    .make_placeholder = make_placeholder,
    .add_variables = add_variables,
    .login_variable = "GOOGLE_APPLICATION_CREDENTIALS",
    .write_login = write_login,
    .minter = &(const struct minter){ask, "access_token", .stand_in_url = stand_in_url},
};
