/* The kind `github-app`: an app's private key, traded for a token of one installation. */
#include <string.h>

#include "tokenizer/base/json_writer.h"
#include "tokenizer/credential/internal.h"
#include "tokenizer/crypto/jwt.h"
#include "tokenizer/shape/shape.h"

#define API_URL "https://api.github.com"

enum {
    NAME_LENGTH_MAX = 100
};

static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    if (member_find(given, "/client_email").length)
        return error_set(error, "expected the app's private key in PEM; for a service account's "
                                "key, use --kind google");
    return accept_private_key(given, value, error) ||
           error_prefix(error, "expected the app's private key");
}

static bool read_value(const struct secret *value, struct kind_key *key, struct error *error)
{
    const char *algorithm = jwt_algorithm(value, error);
    if (!algorithm)
        return false;
    if (strcmp(algorithm, "RS256") != 0)
        return error_set(error, "a GitHub App's private key is RSA, and this one is not");
    key->parts[0] = secret_retain(value);
    return true;
}

static bool is_name(struct slice text)
{
    return text.length > 0 && text.length <= NAME_LENGTH_MAX && shape_is_made_of(text, "._-");
}

static bool check_app_id(const char *text, struct error *error)
{
    return is_name(slice_of(text)) || error_set(error, "expected the app's ID or its client ID");
}

static bool check_installation(const char *text, struct error *error)
{
    uint64_t number = 0;
    return slice_to_number(slice_of(text), INT64_MAX, &number) ||
           error_set(error, "expected the number that ends the URL of the installation's page");
}

static bool check_repository(const char *text, struct error *error)
{
    return is_name(slice_of(text)) ||
           error_set(error, "expected one repository's name, without its owner");
}

static bool check_permission(const char *text, struct error *error)
{
    struct slice level = slice_of(text);
    return (is_name(slice_cut(&level, '=')) &&
            (slice_equal(level, SLICE("read")) || slice_equal(level, SLICE("write")) ||
             slice_equal(level, SLICE("admin")))) ||
           error_set(error, "expected NAME=read, NAME=write or NAME=admin, as in contents=read");
}

static bool check_options(const struct text_list *options, struct error *error)
{
    const char *text = NULL;
    for (size_t i = 0; (text = kind_option_at(options, "permission", i)); i++) {
        size_t length = strcspn(text, "=");
        for (size_t j = 0; j < i; j++) {
            if (strncmp(text, kind_option_at(options, "permission", j), length + 1) == 0)
                return error_set(error, "--permission gives %.*s two levels", (int)length, text);
        }
    }
    return true;
}

static bool make_placeholder(struct buffer *out)
{
    return token_make_prefixed_placeholder(out, SLICE("ghs_"));
}

/* GitHub takes a list that is left out to mean all that the installation has. */
static void append_limits(struct buffer *body, const struct text_list *options)
{
    struct json_writer json = {.out = body};
    const char *text = NULL;
    json_open(&json, NULL, '{');
    if (kind_option_at(options, "repository", 0)) {
        json_open(&json, "repositories", '[');
        for (size_t i = 0; (text = kind_option_at(options, "repository", i)); i++)
            json_string(&json, NULL, text);
        json_close(&json, ']');
    }
    if (kind_option_at(options, "permission", 0)) {
        json_open(&json, "permissions", '{');
        for (size_t i = 0; (text = kind_option_at(options, "permission", i)); i++) {
            char name[NAME_LENGTH_MAX + 1] = "";
            struct slice level = slice_of(text);
            body->failed |= !slice_to_string(slice_cut(&level, '='), name, sizeof name);
            json_slice(&json, name, level);
        }
        json_close(&json, '}');
    }
    json_close(&json, '}');
}

static bool request_token(const struct kind_key *key, const struct secret *refresh_token,
                          int64_t now_ms, struct token_request *request, struct error *error)
{
    (void)refresh_token;
    const struct text_list *options = key->options;
    const char *given = kind_option_at(options, "api-url", 0);
    struct slice api = slice_of(given ? given : API_URL);
    api.length -= slice_ends_with(api, SLICE("/"));
    buffer_printf(&request->url, "%.*s/app/installations/%s/access_tokens", SLICE_ARGS(api),
                  kind_option_at(options, "installation", 0));
    request->type = "application/json";
    append_limits(&request->body, options);
    buffer_append_text(&request->authorization, "Bearer ");
    return jwt_sign_github_app(&request->authorization, key->parts[0],
                               slice_of(kind_option_at(options, "app-id", 0)), now_ms / 1000,
                               error);
}

const struct kind github_app_kind = {
    .name = "github-app",
    .options =
        (const struct kind_option[]){
            {"app-id", .required = true, .check = check_app_id},
            {"installation", .required = true, .check = check_installation},
            {"repository", .check = check_repository},
            {"permission", .check = check_permission},
            {"api-url", .is_url = true},
            {0},
        },
    .preset = "github",
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1,
    .check_options = check_options,
    .make_placeholder = make_placeholder,
    .request_token = request_token,
    .token_member = "token",
};
