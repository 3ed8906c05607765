#include "proxy/environment/logins.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/pattern.h"

enum {
    TEXT_MAX = 128 * 1024, /* Linux's limit on a variable */
};

/* A destination with an exact host, as tools spell it. */
struct login_site {
    struct host name;
    char host[AUTHORITY_TEXT_SIZE];
    char origin[sizeof "https://" + AUTHORITY_TEXT_SIZE];
};

struct login_ctx {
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

static bool add_file(struct login_ctx *ctx, const char *variable, const char *folder)
{
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(TEXT_MAX);
    for (size_t i = 0; i < ctx->file_lines.count; i++) {
        struct slice line = slice_of(ctx->file_lines.items[i]);
        if (slice_equal(slice_cut(&line, '='), slice_of(variable)))
            buffer_printf(&content, "%.*s\n", SLICE_ARGS(line));
    }
    const char *text = buffer_string(&content);
    return content.failed
               ? error_set(ctx->error, "cannot make the file for %s", variable)
               : environment_offer_file(ctx->environment, variable, text, folder, ctx->error);
}

static void login_ctx_release(struct login_ctx *ctx)
{
    text_list_clear(&ctx->git_origins);
    text_list_clear(&ctx->file_variables);
    text_list_clear(&ctx->file_lines);
}

/* Two secrets of one kind share the kind's variables, and the first secret sets them. */
static bool add_placeholder(struct environment *environment, const struct secret_record *secret,
                            struct error *error)
{
    SCOPED(text_list_clear) struct text_list lines = {0};
    return (environment_add(environment, secret->env, secret->placeholder, error) &&
            (kind_add_variables(secret, &lines) || error_no_memory(error)) &&
            environment_offer_all(environment, &lines, error)) ||
           error_prefix(error, "secret %s", secret->record.name);
}

/* The placeholders come first, since a login replaces no variable. */
bool environment_add_secrets(struct environment *environment, const struct secret_records *secrets,
                             const char *folder, struct error *error)
{
    for (size_t i = 0; i < secrets->count; i++) {
        if (!secrets->items[i].guard_only &&
            !add_placeholder(environment, &secrets->items[i], error))
            return false;
    }
    SCOPED(login_ctx_release)
    struct login_ctx ctx = {.environment = environment, .error = error};
    if (!add_those(&ctx, secrets, true) || !add_those(&ctx, secrets, false) ||
        !add_files_of_kinds(&ctx, secrets))
        return false;
    for (size_t i = 0; i < ctx.file_variables.count; i++) {
        if (!add_file(&ctx, ctx.file_variables.items[i], folder))
            return false;
    }
    return true;
}

bool environment_note_expired(const struct secret_records *secrets, struct text_list *warnings,
                              struct error *error)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        if (secret->guard_only || !record_is_expired(secret->expires_ms, clock_wall_ms()))
            continue;
        struct error warning;
        error_set(&warning, "the secret %s has expired", secret->record.name);
        if (!text_list_append(warnings, warning.text))
            return error_no_memory(error);
    }
    return true;
}
