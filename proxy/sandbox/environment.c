#include "proxy/sandbox/environment.h"

#include <limits.h>
#include <openssl/sha.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/sandbox/trust.h"
#include "tokenizer/base/encode.h"

enum {
    VALUE_MAX = 127 * 1024 /* Linux passes on no variable over 128 KiB. */
};

struct proxy_variable {
    const char *name;
    enum environment_value form;
    const char *text;     /* the value, unless it depends on the plan */
    enum trust_file file; /* for the two forms that name a file */
};

#define GIT_FIRST_SETTING "http.version=HTTP/1.1"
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

static bool add_variable(struct environment *environment, const char *name, const char *value,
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
    *added = (struct variable){strdup(name), strdup(value)};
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
        if (!add_variable(environment, settings[i].name, text, error))
            return false;
    }
    return text_list_append(&environment->git_settings, GIT_FIRST_SETTING) ||
           error_no_memory(error);
}

/* Two secrets of one kind share the kind's variables, and the first secret sets them. */
static bool add_placeholder(struct environment *environment, const struct secret_record *secret,
                            struct error *error)
{
    SCOPED(text_list_clear) struct text_list lines = {0};
    return (add_variable(environment, secret->env, secret->placeholder, error) &&
            (kind_add_variables(secret, &lines) || error_no_memory(error)) &&
            environment_offer_all(environment, &lines, error)) ||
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

enum environment_value environment_value_form(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (strcmp(settings[i].name, name) == 0)
            return settings[i].form;
    }
    return VALUE_IS_SINGLE;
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

/* Logging an agent's tools in: the variables, files and git settings of its secrets' presets. */

enum {
    TEXT_MAX = 128 * 1024, /* Linux's limit on a variable */
    FILE_NAME_BYTES = 8,
    FILE_MODE = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH,
};

/* A destination with an exact host, as tools spell it. */
struct login_site {
    struct host name;
    char host[AUTHORITY_TEXT_SIZE];
    char origin[sizeof "https://" + AUTHORITY_TEXT_SIZE];
};

struct login_ctx {
    struct buffer *listing; /* takes the files, or NULL if they are written */
    struct environment *environment;
    struct text_list git_origins; /* that have a helper */
    struct text_list file_variables;
    struct text_list file_lines; /* NAME=LINE */
    struct error *error;
};

static bool site_at(const struct secret_record *secret, size_t index, struct login_site *site)
{
    struct pattern pattern;
    if (!pattern_parse(slice_of(secret->hosts.items[index]), PATTERN_SECRET, &pattern,
                       ERROR_IGNORED) ||
        pattern.hosts != PATTERN_ONE_HOST)
        return false;
    enum scheme scheme = pattern.has_scheme ? pattern.scheme : SCHEME_HTTPS;
    site->name = pattern.host;
    authority_format(&pattern.host, pattern.port == scheme_default_port(scheme) ? 0 : pattern.port,
                     site->host);
    (void)snprintf(site->origin, sizeof site->origin, "%s://%s", scheme_name(scheme), site->host);
    return true;
}

static bool is_usual(const struct secret_record *secret, const struct login_site *site)
{
    return text_list_has(&secret->login.usual_hosts, site->host);
}

/*
 * The first of the vendor's own among the destinations, else the first. False for only wildcards.
 */
static bool find_main_site(const struct secret_record *secret, struct login_site *main)
{
    bool found = false;
    for (size_t i = 0; i < secret->hosts.count && !(found && is_usual(secret, main)); i++) {
        struct login_site site;
        if (site_at(secret, i, &site) && (!found || is_usual(secret, &site))) {
            *main = site;
            found = true;
        }
    }
    return found;
}

static bool add_git_site(struct login_ctx *ctx, const struct secret_record *secret,
                         const struct login_site *site)
{
    if (text_list_has(&ctx->git_origins, site->origin))
        return true;
    if (!text_list_append(&ctx->git_origins, site->origin))
        return error_no_memory(ctx->error);
    char host[AUTHORITY_TEXT_SIZE];
    authority_format(&site->name, 0, host);
    SCOPED(buffer_release) struct buffer helper = BUFFER_UP_TO(TEXT_MAX);
    buffer_append_text(&helper, "!echo username=");
    text_append_shell_word(&helper, slice_of(secret->login.git_user));
    buffer_append_text(&helper, "; echo password=");
    text_append_shell_word(&helper, slice_of(secret->placeholder));
    buffer_append_text(&helper, "; :"); /* This takes the argument that git adds. */
    const char *command = buffer_string(&helper);
    if (helper.failed)
        return error_set(ctx->error, "git's settings are too long");
    struct environment *to = ctx->environment;
    const char *origin = site->origin;
    /* The empty helper drops the computer's own, which might answer first or store the placeholder.
     */
    return environment_add_git_setting(to, ctx->error, "url.%s/.insteadOf=git@%s:", origin, host) &&
           environment_add_git_setting(to, ctx->error, "url.%s/.insteadOf=ssh://git@%s/", origin,
                                       host) &&
           environment_add_git_setting(to, ctx->error, "credential.%s.helper=", origin) &&
           environment_add_git_setting(to, ctx->error, "credential.%s.helper=%s", origin, command);
}

/* The vendor serves git at the first of its hosts. Any other destination may serve it too. */
static bool add_git(struct login_ctx *ctx, const struct secret_record *secret)
{
    for (size_t i = 0; i < secret->hosts.count; i++) {
        struct login_site site;
        if (!site_at(secret, i, &site) ||
            (is_usual(secret, &site) && strcmp(site.host, secret->login.usual_hosts.items[0]) != 0))
            continue;
        if (!add_git_site(ctx, secret, &site))
            return false;
    }
    return true;
}

typedef bool assignment_taker(struct login_ctx *ctx, const char *name, const char *value);

static bool take_variable(struct login_ctx *ctx, const char *name, const char *value)
{
    return environment_offer(ctx->environment, name, value, ctx->error);
}

static bool take_file_line(struct login_ctx *ctx, const char *name, const char *value)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(TEXT_MAX);
    buffer_printf(&line, "%s=%s", name, value);
    const char *text = buffer_string(&line);
    return (!line.failed && text_list_add(&ctx->file_variables, name) &&
            text_list_add(&ctx->file_lines, text)) ||
           error_no_memory(ctx->error);
}

/* A placeholder has the public prefix of its value, which says more than a name does. */
bool environment_withholds(const struct secret_record *secret, struct slice variable)
{
    static const char *const tokens[] = {"ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", NULL};
    struct slice placeholder = slice_of(secret->placeholder);
    return slice_equal(variable, SLICE("ANTHROPIC_API_KEY")) &&
           !slice_starts_with(placeholder, SLICE("sk-ant-api")) &&
           (slice_starts_with(placeholder, SLICE("sk-ant-oat")) ||
            slice_is_among_nocase(slice_of(secret->env), tokens) ||
            slice_is_among_nocase(slice_of(secret->record.name), tokens));
}

static bool expand_each(struct login_ctx *ctx, const struct secret_record *secret,
                        const struct text_list *assignments, const struct login_words *words,
                        assignment_taker *take)
{
    for (size_t i = 0; i < assignments->count; i++) {
        struct slice template = slice_of(assignments->items[i]);
        char name[NAME_MAX + 1];
        SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(TEXT_MAX);
        bool named = slice_to_string(slice_cut(&template, '='), name, sizeof name);
        if (!login_expand(&value, template, words, ctx->error))
            return false;
        const char *text = buffer_string(&value);
        if (!named || value.failed)
            return error_set(ctx->error, "a variable of its preset is too long");
        if (environment_withholds(secret, slice_of(name)))
            continue;
        if (!variable_check_name(slice_of(name), ctx->error) || !take(ctx, name, text))
            return false;
    }
    return true;
}

static bool add_login(struct login_ctx *ctx, const struct secret_record *secret,
                      const struct login_site *site)
{
    const struct login *login = &secret->login;
    const struct login_words words = {secret->placeholder, site->host, site->origin};
    return expand_each(ctx, secret, &login->env, &words, take_variable) &&
           (is_usual(secret, site) ||
            expand_each(ctx, secret, &login->env_elsewhere, &words, take_variable)) &&
           expand_each(ctx, secret, &login->files, &words, take_file_line) &&
           (!login->git_user || add_git(ctx, secret));
}

static bool add_those(struct login_ctx *ctx, const struct secret_records *secrets, bool usual)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        struct login_site site;
        if (find_main_site(secret, &site) && is_usual(secret, &site) == usual &&
            !add_login(ctx, secret, &site))
            return error_prefix(ctx->error, "secret %s", secret->record.name);
    }
    return true;
}

/* Such a file has room for one secret, and the first gets it. */
static bool add_files_of_kinds(struct login_ctx *ctx, const struct secret_records *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct kind *kind = kind_of(&secrets->items[i]);
        if (!kind->append_login || text_list_has(&ctx->file_variables, kind->login_variable))
            continue;
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(TEXT_MAX);
        kind->append_login(secrets->items[i].placeholder, &line);
        const char *text = buffer_string(&line);
        if (line.failed || !take_file_line(ctx, kind->login_variable, text))
            return error_no_memory(ctx->error);
    }
    return true;
}

/* Agents can share the folder, so a file is named after its content. */
static bool write_file(struct login_ctx *ctx, const char *variable, const char *folder)
{
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(TEXT_MAX);
    for (size_t i = 0; i < ctx->file_lines.count; i++) {
        struct slice line = slice_of(ctx->file_lines.items[i]);
        if (slice_equal(slice_cut(&line, '='), slice_of(variable)))
            buffer_printf(&content, "%.*s\n", SLICE_ARGS(line));
    }
    struct slice text = buffer_view(&content);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (content.failed || !SHA256((const unsigned char *)text.data, text.length, digest))
        return error_set(ctx->error, "cannot make the file for %s", variable);
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(NAME_MAX);
    buffer_append_text(&name, "login-");
    hex_encode(&name, (struct slice){(const char *)digest, FILE_NAME_BYTES});
    char path[PATH_MAX];
    if (!path_join(path, folder, buffer_string(&name), ctx->error))
        return false;
    while (ctx->listing && text.length) {
        struct slice line = slice_cut(&text, '\n');
        buffer_printf(ctx->listing, "%s %.*s\n", path, SLICE_ARGS(line));
    }
    return (ctx->listing || file_publish(path, text, FILE_MODE, FILE_REPLACE, ctx->error)) &&
           take_variable(ctx, variable, path);
}

static void login_ctx_release(struct login_ctx *ctx)
{
    text_list_clear(&ctx->git_origins);
    text_list_clear(&ctx->file_variables);
    text_list_clear(&ctx->file_lines);
}

/* The placeholders come first, since a login replaces no variable. */
bool environment_add_secrets(struct environment *environment, const struct secret_records *secrets,
                             const char *folder, struct buffer *listing, struct error *error)
{
    for (size_t i = 0; i < secrets->count; i++) {
        if (!secrets->items[i].guard_only &&
            !add_placeholder(environment, &secrets->items[i], error))
            return false;
    }
    SCOPED(login_ctx_release)
    struct login_ctx ctx = {.listing = listing, .environment = environment, .error = error};
    if (!add_those(&ctx, secrets, true) || !add_those(&ctx, secrets, false) ||
        !add_files_of_kinds(&ctx, secrets))
        return false;
    for (size_t i = 0; i < ctx.file_variables.count; i++) {
        if (!write_file(&ctx, ctx.file_variables.items[i], folder))
            return false;
    }
    return true;
}

void environment_warn_of_expired(const struct secret_records *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        if (!secret->guard_only && record_is_expired(secret->expires_ms, clock_wall_ms()))
            text_notice("warning: the secret %s has expired", secret->record.name);
    }
}
