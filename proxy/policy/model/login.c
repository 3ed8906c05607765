#include "proxy/policy/model/login.h"

#include "tokenizer/base/ascii.h"
#include <string.h>

enum {
    VARIABLE_LENGTH_MAX = 255
};

static const char *meaning_of(struct slice rest, const struct login_words *words)
{
    if (slice_starts_with(rest, SLICE("{placeholder}")))
        return words->placeholder;
    if (slice_starts_with(rest, SLICE("{host}")))
        return words->host;
    return slice_starts_with(rest, SLICE("{origin}")) ? words->origin : NULL;
}

bool login_expand(struct buffer *out, struct slice template, const struct login_words *words,
                  struct error *error)
{
    for (;;) {
        size_t plain = slice_find_byte(template, '{');
        buffer_append(out, slice_take(template, plain));
        template = slice_drop(template, plain);
        if (!template.length)
            return true;
        const char *meaning = meaning_of(template, words);
        if (!meaning)
            return error_set(error, "braces may only hold placeholder, host or origin");
        buffer_append_text(out, meaning);
        (void)slice_cut(&template, '}');
    }
}

bool login_check_template(const char *template, struct error *error)
{
    SCOPED(buffer_release) struct buffer nowhere = BUFFER_UP_TO(0);
    return login_expand(&nowhere, slice_of(template), &(struct login_words){"", "", ""}, error);
}

bool variable_check_name(struct slice name, struct error *error)
{
    bool valid = name.length && name.length <= VARIABLE_LENGTH_MAX && !ascii_is_digit(name.data[0]);
    for (size_t i = 0; i < name.length; i++)
        valid = valid && (ascii_is_alnum(name.data[i]) || name.data[i] == '_');
    return valid || error_set(error, "bad variable name: use letters, digits and '_', "
                                     "and do not start with a digit");
}

bool variable_is_reserved(const char *name)
{
    static const char *const reserved[] = {
        "http_proxy",
        "https_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "no_proxy",
        "NO_PROXY",
        "NODE_USE_ENV_PROXY",
        "GIT_HTTP_PROXY_AUTHMETHOD",
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "CURL_HOME",
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        "GIT_SSL_CAINFO",
        "GIT_PROXY_SSL_CAINFO",
        "AWS_CA_BUNDLE",
        "CARGO_HTTP_CAINFO",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "HTTPLIB2_CA_CERTS",
        "npm_config_cafile",
        "NODE_EXTRA_CA_CERTS",
        "WGETRC",
        "APT_CONFIG",
        "JAVA_TOOL_OPTIONS",
        "GIT_CONFIG_PARAMETERS",
    };
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (strcmp(reserved[i], name) == 0)
            return true;
    }
    return false;
}

bool variable_check_free(const char *name, struct error *error)
{
    return !variable_is_reserved(name) ||
           error_set(error, "coatcheck sets %s itself; choose another variable with --env", name);
}

static bool check_templates(const struct text_list *lines, struct error *error)
{
    for (size_t i = 0; i < lines->count; i++) {
        struct slice rest = slice_of(lines->items[i]);
        if (!strchr(rest.data, '='))
            return error_set(error, "each line of a login is NAME=TEMPLATE");
        if (!variable_check_name(slice_cut(&rest, '='), error) ||
            !login_check_template(rest.data, error))
            return false;
    }
    return true;
}

bool login_check(const struct login *login, struct error *error)
{
    return check_templates(&login->env, error) && check_templates(&login->env_elsewhere, error) &&
           check_templates(&login->files, error);
}
