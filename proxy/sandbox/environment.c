#include "proxy/sandbox/environment.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/kind/kind.h"
#include "proxy/sandbox/trust.h"
#include "tokenizer/base/encode.h"

enum {
    VALUE_MAX = 127 * 1024 /* Linux passes on no variable over 128 KiB. */
};

enum source {
    SOURCE_TEXT,
    SOURCE_PROXY_URL,
    SOURCE_FILE,
    SOURCE_JAVA_OPTIONS,
};

struct setting {
    const char *name;
    const char *text;
    enum source source;
    enum trust_file file;
};

#define GIT_FIRST_SETTING "http.version=HTTP/1.1"
#define LOOPBACK "localhost,127.0.0.1,::1"

/* Clients disagree on the case of the proxy variables, and few share one for certificates. */
static const struct setting settings[] = {
    {"http_proxy", .source = SOURCE_PROXY_URL},
    {"https_proxy", .source = SOURCE_PROXY_URL},
    {"HTTP_PROXY", .source = SOURCE_PROXY_URL},
    {"HTTPS_PROXY", .source = SOURCE_PROXY_URL},
    {"no_proxy", .text = LOOPBACK},
    {"NO_PROXY", .text = LOOPBACK},
    {"NODE_USE_ENV_PROXY", .text = "1"},
    /* Spares git a 407 on every connection. */
    {"GIT_HTTP_PROXY_AUTHMETHOD", .text = "basic"},
    /* git 2.39 can hang in a streamed push over HTTP/2. GIT_CONFIG_COUNT stays the agent's own. */
    {GIT_SETTINGS, .text = "'" GIT_FIRST_SETTING "'"},
    {"SSL_CERT_FILE", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"CURL_CA_BUNDLE", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"REQUESTS_CA_BUNDLE", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"PIP_CERT", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"GIT_SSL_CAINFO", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"GIT_PROXY_SSL_CAINFO", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"AWS_CA_BUNDLE", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"CARGO_HTTP_CAINFO", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"HTTPLIB2_CA_CERTS", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"npm_config_cafile", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"NODE_EXTRA_CA_CERTS", .source = SOURCE_FILE, .file = TRUST_BUNDLE},
    {"WGETRC", .source = SOURCE_FILE, .file = TRUST_WGET},
    {"APT_CONFIG", .source = SOURCE_FILE, .file = TRUST_APT},
    {"JAVA_TOOL_OPTIONS", .source = SOURCE_JAVA_OPTIONS},
};

static void append_proxy_url(struct buffer *out, const struct environment_plan *plan)
{
    buffer_append_text(out, plan->tls ? "https://" : "http://");
    if (plan->key) {
        percent_encode(out, slice_of(plan->agent), "");
        buffer_append_byte(out, ':');
        secret_append(out, plan->key, SECRET_AS_PERCENT);
        buffer_append_byte(out, '@');
    }
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&plan->proxy, plan->port, authority);
    buffer_append_text(out, authority);
}

/* Java reads no proxy variable, and sends no key without code of its own: see --keyless. */
static void append_java_options(struct buffer *out, const struct environment_plan *plan)
{
    static const char *const schemes[] = {"http", "https"};
    for (size_t i = 0; !plan->java_is_redirected && i < COUNT_OF(schemes); i++)
        buffer_printf(out, "-D%s.proxyHost=%s -D%s.proxyPort=%u ", schemes[i], plan->proxy.name,
                      schemes[i], plan->port);
    const char *quote = strpbrk(plan->trust_folder, " '") ? "\"" : "";
    buffer_printf(out, "-Djavax.net.ssl.trustStore=%s%s/%s%s", quote, plan->trust_folder,
                  trust_file_name(TRUST_JAVA), quote);
}

static void append_value(struct buffer *out, const struct setting *setting,
                         const struct environment_plan *plan)
{
    switch (setting->source) {
    case SOURCE_TEXT:
        buffer_append_text(out, setting->text);
        break;
    case SOURCE_PROXY_URL:
        append_proxy_url(out, plan);
        break;
    case SOURCE_FILE:
        buffer_printf(out, "%s/%s", plan->trust_folder, trust_file_name(setting->file));
        break;
    case SOURCE_JAVA_OPTIONS:
        append_java_options(out, plan);
        break;
    }
}

struct variable *environment_find(const struct environment *environment, const char *name)
{
    for (size_t i = 0; i < environment->count; i++) {
        if (strcmp(environment->items[i].name, name) == 0)
            return &environment->items[i];
    }
    return NULL;
}

static bool add_variable(struct environment *environment, const char *name, const char *value,
                         struct error *error)
{
    if (environment_find(environment, name))
        return error_set(error, "the variable %s is taken", name);
    struct variable *items =
        reallocarray(environment->items, environment->count + 1, sizeof *items);
    if (!items)
        return error_set(error, "out of memory");
    environment->items = items;
    struct variable *added = &items[environment->count++];
    *added = (struct variable){strdup(name), strdup(value)};
    return (added->name && added->value) || error_set(error, "out of memory");
}

bool environment_add_proxy(struct environment *environment, const struct environment_plan *plan,
                           struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VALUE_MAX);
        append_value(&value, &settings[i], plan);
        const char *text = buffer_string(&value);
        if (value.failed)
            return error_set(error, "cannot make the variable %s", settings[i].name);
        if (!add_variable(environment, settings[i].name, text, error))
            return false;
    }
    return text_list_append(&environment->git_settings, GIT_FIRST_SETTING) ||
           error_set(error, "out of memory");
}

/* Two secrets of one kind share these, and the first has its way. */
static bool add_kind_variables(struct environment *environment, const struct secret_record *secret,
                               struct error *error)
{
    const struct kind *kind = kind_of(secret);
    SCOPED(text_list_clear) struct text_list lines = {0};
    if (kind->add_variables && !kind->add_variables(secret, &lines))
        return error_set(error, "out of memory");
    return environment_offer_all(environment, &lines, error);
}

bool environment_add_secret(struct environment *environment, const struct secret_record *secret,
                            struct error *error)
{
    return (add_variable(environment, secret->env, secret->placeholder, error) &&
            add_kind_variables(environment, secret, error)) ||
           error_prefix(error, "secret %s", secret->record.name);
}

bool environment_offer(struct environment *environment, const char *name, const char *value,
                       struct error *error)
{
    return environment_find(environment, name) || add_variable(environment, name, value, error);
}

bool environment_offer_all(struct environment *environment, const struct text_list *assignments,
                           struct error *error)
{
    for (size_t i = 0; i < assignments->count; i++) {
        const char *text = assignments->items[i];
        size_t length = strcspn(text, "=");
        char name[NAME_MAX + 1];
        if (!text[length] || !slice_to_string((struct slice){text, length}, name, sizeof name))
            return error_set(error, "a variable's name is too long");
        if (!environment_offer(environment, name, text + length + 1, error))
            return false;
    }
    return true;
}

/* git wants each setting in single quotes, whether or not a shell would need them. */
bool environment_add_git_setting(struct environment *environment, const char *setting,
                                 struct error *error)
{
    struct variable *variable = environment_find(environment, GIT_SETTINGS);
    if (!variable)
        return error_set(error, "%s is not set", GIT_SETTINGS);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VALUE_MAX);
    buffer_printf(&value, "%s '", variable->value);
    const char *whole = setting;
    for (; *setting; setting++)
        buffer_append(&value, *setting == '\'' ? SLICE("'\\''") : (struct slice){setting, 1});
    buffer_append_byte(&value, '\'');
    const char *text = buffer_string(&value);
    if (value.failed || !text_list_append(&environment->git_settings, whole))
        return error_set(error, "git's settings are too long");
    return record_set_text(&variable->value, text, error);
}

void environment_release(struct environment *environment)
{
    for (size_t i = 0; i < environment->count; i++) {
        char *value = environment->items[i].value;
        if (value) /* It may hold the agent's key. */
            explicit_bzero(value, strlen(value));
        free(value);
        free(environment->items[i].name);
    }
    free(environment->items);
    text_list_clear(&environment->git_settings);
    *environment = (struct environment){0};
}

static const struct setting *find_setting(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (strcmp(settings[i].name, name) == 0)
            return &settings[i];
    }
    return NULL;
}

bool environment_is_reserved(const char *name)
{
    return find_setting(name) != NULL;
}

enum environment_value environment_value_form(const char *name)
{
    const struct setting *setting = find_setting(name);
    if (!setting)
        return VALUE_IS_SINGLE;
    if (setting->source == SOURCE_FILE)
        return setting->file == TRUST_BUNDLE ? VALUE_IS_CERTIFICATES : VALUE_IS_SETTINGS_FILE;
    if (setting->source == SOURCE_JAVA_OPTIONS || strcmp(name, GIT_SETTINGS) == 0)
        return VALUE_IS_OPTIONS;
    return strcasecmp(name, "no_proxy") == 0 ? VALUE_IS_HOSTS : VALUE_IS_SINGLE;
}

bool environment_append_dotenv(struct buffer *out, const struct environment *environment,
                               struct error *error)
{
    for (size_t i = 0; i < environment->count; i++) {
        const struct variable *variable = &environment->items[i];
        buffer_printf(out, "%s=", variable->name);
        if (!strchr(variable->value, '\''))
            text_append_shell_word(out, slice_of(variable->value));
        else if (!strpbrk(variable->value, "\"$`\\"))
            buffer_printf(out, "\"%s\"", variable->value);
        else
            return error_set(error,
                             "the value of %s has no quoting that all readers of .env files "
                             "agree on; use a plainer --dir or placeholder, or another --format",
                             variable->name);
        buffer_append_byte(out, '\n');
    }
    return true;
}

void environment_append_bare(struct buffer *out, const struct environment *environment)
{
    for (size_t i = 0; i < environment->count; i++)
        buffer_printf(out, "%s=%s\n", environment->items[i].name, environment->items[i].value);
}

void environment_append_exports(struct buffer *out, const struct environment *environment)
{
    for (size_t i = 0; i < environment->count; i++) {
        buffer_printf(out, "export %s=", environment->items[i].name);
        text_append_shell_word(out, slice_of(environment->items[i].value));
        buffer_append_byte(out, '\n');
    }
}
