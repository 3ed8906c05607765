#include "proxy/environment/environment.h"

#include <limits.h>
#include <openssl/sha.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/base/encode.h"

enum {
    VALUE_MAX = 127 * 1024, /* Linux passes on no variable over 128 KiB. */
    FILE_NAME_BYTES = 8,
    FILE_MODE = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH,
};

struct proxy_variable {
    const char *name;
    enum environment_value form;
    const char *text;     /* the value, unless it depends on the plan */
    enum trust_file file; /* for the two forms that name a file */
};

#define GIT_FIRST_SETTING "http.version=HTTP/1.1"
#define JAVA_TRUST_OPTION "-Djavax.net.ssl.trustStore="
#define CURL_FOLDER "CURL_HOME"
#define LOOPBACK "localhost,127.0.0.1,::1"

/*
 * Clients disagree on the case of the proxy variables, and few share one for certificates. No
 * secret may have one of these names, so each must also be known to variable_is_reserved.
 */
static const struct proxy_variable settings[] = {
    {"http_proxy", .form = VALUE_IS_SINGLE},
    {"https_proxy", .form = VALUE_IS_SINGLE},
    {"HTTP_PROXY", .form = VALUE_IS_SINGLE},
    {"HTTPS_PROXY", .form = VALUE_IS_SINGLE},
    {"no_proxy", VALUE_IS_HOSTS, .text = LOOPBACK},
    {"NO_PROXY", VALUE_IS_HOSTS, .text = LOOPBACK},
    {"NODE_USE_ENV_PROXY", .text = "1"},
    /* Spares git a 407 on every connection. */
    {"GIT_HTTP_PROXY_AUTHMETHOD", .text = "basic"},
    /* git 2.39 can hang in a streamed push over HTTP/2. GIT_CONFIG_COUNT stays the agent's own. */
    {GIT_SETTINGS, VALUE_IS_OPTIONS, .text = "'" GIT_FIRST_SETTING "'"},
    {"SSL_CERT_FILE", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"CURL_CA_BUNDLE", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"REQUESTS_CA_BUNDLE", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"PIP_CERT", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"GIT_SSL_CAINFO", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"GIT_PROXY_SSL_CAINFO", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"AWS_CA_BUNDLE", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"CARGO_HTTP_CAINFO", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"HTTPLIB2_CA_CERTS", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"npm_config_cafile", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"NODE_EXTRA_CA_CERTS", VALUE_IS_CERTIFICATES, .file = TRUST_BUNDLE},
    {"WGETRC", VALUE_IS_SETTINGS_FILE, .file = TRUST_WGET},
    {"APT_CONFIG", VALUE_IS_SETTINGS_FILE, .file = TRUST_APT},
    {"JAVA_TOOL_OPTIONS", .form = VALUE_IS_OPTIONS},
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

static void append_java_trust(struct buffer *out, const char *folder)
{
    const char *quote = strpbrk(folder, " '") ? "\"" : "";
    buffer_printf(out, JAVA_TRUST_OPTION "%s%s/%s%s", quote, folder, trust_file_name(TRUST_JAVA),
                  quote);
}

/* Java reads no proxy variable, and sends no key without code of its own: see --keyless. */
static void append_java_options(struct buffer *out, const struct environment_plan *plan)
{
    static const char *const schemes[] = {"http", "https"};
    for (size_t i = 0; !plan->java_is_redirected && i < COUNT_OF(schemes); i++)
        buffer_printf(out, "-D%s.proxyHost=%s -D%s.proxyPort=%u ", schemes[i], plan->proxy.name,
                      schemes[i], plan->port);
    append_java_trust(out, plan->trust_folder);
}

static void append_value(struct buffer *out, const struct proxy_variable *setting,
                         const struct environment_plan *plan)
{
    if (setting->text)
        buffer_append_text(out, setting->text);
    else if (setting->form == VALUE_IS_SINGLE)
        append_proxy_url(out, plan);
    else if (setting->form == VALUE_IS_OPTIONS)
        append_java_options(out, plan);
    else
        buffer_printf(out, "%s/%s", plan->trust_folder, trust_file_name(setting->file));
}

struct variable *environment_find(const struct environment *environment, const char *name)
{
    for (size_t i = 0; i < environment->count; i++) {
        if (strcmp(environment->items[i].name, name) == 0)
            return &environment->items[i];
    }
    return NULL;
}

bool environment_add(struct environment *environment, const char *name, const char *value,
                     struct error *error)
{
    if (environment_find(environment, name))
        return error_set(error, "the variable %s is taken", name);
    struct variable *items =
        reallocarray(environment->items, environment->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(error);
    environment->items = items;
    struct variable *added = &items[environment->count++];
    *added = (struct variable){.name = strdup(name), .value = strdup(value)};
    return (added->name && added->value) || error_no_memory(error);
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
        if (!environment_add(environment, settings[i].name, text, error))
            return false;
    }
    /* curl verifies a proxy by none of the variables above, but reads .curlrc in this folder. */
    if (plan->tls && !plan->system_has_ca &&
        !environment_add(environment, CURL_FOLDER, plan->trust_folder, error))
        return false;
    return text_list_append(&environment->git_settings, GIT_FIRST_SETTING) ||
           error_no_memory(error);
}

bool environment_offer(struct environment *environment, const char *name, const char *value,
                       struct error *error)
{
    return environment_find(environment, name) || environment_add(environment, name, value, error);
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
bool environment_add_git_setting(struct environment *environment, struct error *error,
                                 const char *format, ...)
{
    struct variable *variable = environment_find(environment, GIT_SETTINGS);
    if (!variable)
        return error_set(error, "%s is not set", GIT_SETTINGS);
    char *setting = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&setting, format, arguments);
    va_end(arguments);
    if (length < 0)
        return error_set(error, "git's settings are too long");
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VALUE_MAX);
    buffer_printf(&value, "%s '", variable->value);
    for (const char *c = setting; *c; c++)
        buffer_append(&value, *c == '\'' ? SLICE("'\\''") : (struct slice){c, 1});
    buffer_append_byte(&value, '\'');
    const char *text = buffer_string(&value);
    bool fits = !value.failed && text_list_append(&environment->git_settings, setting);
    free(setting);
    return fits ? record_set_text(&variable->value, text, error)
                : error_set(error, "git's settings are too long");
}

/* Agents can share the folder, so a file is named after its content. */
static bool name_file(struct variable *variable, const char *folder, struct error *error)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const unsigned char *)variable->content, strlen(variable->content), digest))
        return error_set(error, "cannot make the file for %s", variable->name);
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(NAME_MAX);
    buffer_append_text(&name, "login-");
    hex_encode(&name, (struct slice){(const char *)digest, FILE_NAME_BYTES});
    char path[PATH_MAX];
    return path_join(path, folder, buffer_string(&name), error) &&
           record_set_text(&variable->value, path, error);
}

bool environment_offer_file(struct environment *environment, const char *name, const char *content,
                            const char *folder, struct error *error)
{
    if (environment_find(environment, name))
        return true;
    if (!environment_add(environment, name, "", error))
        return false;
    struct variable *added = &environment->items[environment->count - 1];
    return record_set_text(&added->content, content, error) && name_file(added, folder, error);
}

static bool move_setting(struct variable *variable, const struct proxy_variable *setting,
                         const char *folder, struct error *error)
{
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VALUE_MAX);
    struct slice old = slice_of(variable->value);
    if (setting->form == VALUE_IS_CERTIFICATES || setting->form == VALUE_IS_SETTINGS_FILE) {
        append_value(&value, setting, &(struct environment_plan){.trust_folder = folder});
    } else if (setting->form == VALUE_IS_OPTIONS && !setting->text) {
        buffer_append(&value, slice_take(old, slice_find(old, SLICE(JAVA_TRUST_OPTION))));
        append_java_trust(&value, folder);
    } else {
        return true;
    }
    const char *text = buffer_string(&value);
    return value.failed ? error_set(error, "cannot make the variable %s", setting->name)
                        : record_set_text(&variable->value, text, error);
}

/* A file's path is always made afresh here, so none that came from elsewhere is written to. */
bool environment_install(struct environment *environment, const char *folder, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct variable *variable = environment_find(environment, settings[i].name);
        if (variable && !move_setting(variable, &settings[i], folder, error))
            return false;
    }
    struct variable *curl = environment_find(environment, CURL_FOLDER);
    if (curl && !record_set_text(&curl->value, folder, error))
        return false;
    for (size_t i = 0; i < environment->count; i++) {
        struct variable *variable = &environment->items[i];
        if (variable->content && (!name_file(variable, folder, error) ||
                                  !file_publish(variable->value, slice_of(variable->content),
                                                FILE_MODE, FILE_REPLACE, error)))
            return false;
    }
    return true;
}

void environment_release(struct environment *environment)
{
    for (size_t i = 0; i < environment->count; i++) {
        char *value = environment->items[i].value;
        if (value) /* It may hold the agent's key. */
            explicit_bzero(value, strlen(value));
        free(value);
        free(environment->items[i].name);
        free(environment->items[i].content);
    }
    free(environment->items);
    text_list_clear(&environment->git_settings);
    *environment = (struct environment){0};
}

enum environment_value environment_value_form(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (strcmp(settings[i].name, name) == 0)
            return settings[i].form;
    }
    return VALUE_IS_SINGLE;
}
