/* The kind `github-app`: an app's private key, traded for a token of one installation. */
#include <string.h>

#include "proxy/policy/kind/minter.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/crypto/jwt.h"

#define API_URL "https://api.github.com"

enum {
    NAME_LENGTH_MAX = 100
};

static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    if (kind_find_member(given, "/client_email").length)
        return error_set(error, "expected the app's private key in PEM; for a service account's "
                                "key, use --kind google");
    return kind_accept_private_key(given, value, error) ||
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
    return key->parts[0] || error_set(error, "out of memory");
}

static bool is_name(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_alnum(text.data[i]) && !ascii_is_one_of(text.data[i], "._-"))
            return false;
    }
    return text.length > 0 && text.length <= NAME_LENGTH_MAX;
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

static bool check(const struct secret_record *secret, struct error *error)
{
    const char *text = NULL;
    for (size_t i = 0; (text = kind_option_at(secret, "permission", i)); i++) {
        size_t length = strcspn(text, "=");
        for (size_t j = 0; j < i; j++) {
            if (strncmp(text, kind_option_at(secret, "permission", j), length + 1) == 0)
                return error_set(error, "--permission gives %.*s two levels", (int)length, text);
        }
    }
    return minter_check_slots(secret, error);
}

static bool make_placeholder(struct buffer *out)
{
    return minter_make_placeholder(out, "ghs_");
}

/* What is left out is not limited. */
static void append_limits(struct buffer *body, const struct secret_record *secret)
{
    const char *text = NULL;
    size_t repositories = 0;
    buffer_append_byte(body, '{');
    for (; (text = kind_option_at(secret, "repository", repositories)); repositories++) {
        buffer_append_text(body, repositories ? "," : "\"repositories\":[");
        json_append_string(body, slice_of(text));
    }
    if (repositories)
        buffer_append_text(body, kind_option_at(secret, "permission", 0) ? "]," : "]");

    size_t permissions = 0;
    for (; (text = kind_option_at(secret, "permission", permissions)); permissions++) {
        struct slice level = slice_of(text);
        buffer_append_text(body, permissions ? "," : "\"permissions\":{");
        json_append_string(body, slice_cut(&level, '='));
        buffer_append_byte(body, ':');
        json_append_string(body, level);
    }
    buffer_append_text(body, permissions ? "}}" : "}");
}

static bool ask(const struct kind_key *key, const struct secret *refresh_token, int64_t now_ms,
                struct token_request *request, struct error *error)
{
    (void)refresh_token;
    const struct secret_record *secret = key->record;
    const char *given = kind_option_at(secret, "api-url", 0);
    struct slice api = slice_of(given ? given : API_URL);
    api.length -= slice_ends_with(api, SLICE("/"));
    buffer_printf(&request->url, "%.*s/app/installations/%s/access_tokens", SLICE_ARGS(api),
                  kind_option_at(secret, "installation", 0));
    request->type = "application/json";
    append_limits(&request->body, secret);
    buffer_append_text(&request->authorization, "Bearer ");
    return jwt_sign_github_app(&request->authorization, key->parts[0],
                               slice_of(kind_option_at(secret, "app-id", 0)), now_ms / 1000, error);
}

const struct kind github_app_kind = {
    .name = "github-app",
    .options =
        (const struct kind_option[]){
            {"app-id", .required = true, .check = check_app_id},
            {"installation", .required = true, .check = check_installation},
            {"repository", .check = check_repository},
            {"permission", .check = check_permission},
            {"api-url", .check = minter_check_url},
            {0},
        },
    .preset = "github",
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1,
    .check = check,
    .make_placeholder = make_placeholder,
    .minter = &(const struct minter){.ask = ask, .token_member = "token"},
};
