#include "proxy/sandbox/logins.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/base/encode.h"

enum {
    TEXT_MAX = 128 * 1024, /* Linux's limit on a variable */
    FILE_NAME_BYTES = 8,
    FILE_MODE = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH,
};

/* A destination with an exact host, as tools spell it. */
struct site {
    struct host name;
    char host[AUTHORITY_TEXT_SIZE];
    char origin[sizeof "https://" + AUTHORITY_TEXT_SIZE];
};

struct progress {
    struct buffer *listing; /* takes the files, or NULL if they are written */
    struct environment *environment;
    struct text_list git_origins; /* that have a helper */
    struct text_list file_variables;
    struct text_list file_lines; /* NAME=LINE */
    struct error *error;
};

static bool site_at(const struct secret_record *secret, size_t index, struct site *site)
{
    struct pattern pattern;
    struct error ignored;
    if (!pattern_parse(slice_of(secret->hosts.items[index]), PATTERN_SECRET, &pattern, &ignored) ||
        pattern.hosts != PATTERN_ONE_HOST)
        return false;
    enum scheme scheme = pattern.has_scheme ? pattern.scheme : SCHEME_HTTPS;
    site->name = pattern.host;
    authority_format(&pattern.host, pattern.port == scheme_default_port(scheme) ? 0 : pattern.port,
                     site->host);
    (void)snprintf(site->origin, sizeof site->origin, "%s://%s", scheme_name(scheme), site->host);
    return true;
}

static bool is_usual(const struct secret_record *secret, const struct site *site)
{
    return text_list_has(&secret->login.usual_hosts, site->host);
}

/* The first of the vendor's own among the destinations, else the first. False for only wildcards.
 */
static bool find_main_site(const struct secret_record *secret, struct site *main)
{
    bool found = false;
    for (size_t i = 0; i < secret->hosts.count && !(found && is_usual(secret, main)); i++) {
        struct site site;
        if (site_at(secret, i, &site) && (!found || is_usual(secret, &site))) {
            *main = site;
            found = true;
        }
    }
    return found;
}

static bool add_git_setting(struct progress *progress, struct buffer *setting)
{
    const char *text = buffer_string(setting);
    bool added = setting->failed
                     ? error_set(progress->error, "git's settings are too long")
                     : environment_add_git_setting(progress->environment, text, progress->error);
    buffer_clear(setting);
    return added;
}

/* The empty helper drops the computer's own, which might answer first or store the placeholder. */
static bool add_git_helper(struct progress *progress, const struct secret_record *secret,
                           const struct site *site)
{
    SCOPED(buffer_release) struct buffer setting = BUFFER_UP_TO(TEXT_MAX);
    buffer_printf(&setting, "credential.%s.helper=", site->origin);
    if (!add_git_setting(progress, &setting))
        return false;
    buffer_printf(&setting, "credential.%s.helper=!echo username=", site->origin);
    text_append_shell_word(&setting, slice_of(secret->login.git_user));
    buffer_append_text(&setting, "; echo password=");
    text_append_shell_word(&setting, slice_of(secret->placeholder));
    buffer_append_text(&setting, "; :"); /* This takes the argument that git adds. */
    return add_git_setting(progress, &setting);
}

static bool add_git_site(struct progress *progress, const struct secret_record *secret,
                         const struct site *site)
{
    if (text_list_has(&progress->git_origins, site->origin))
        return true;
    if (!text_list_append(&progress->git_origins, site->origin))
        return error_set(progress->error, "out of memory");
    char host[AUTHORITY_TEXT_SIZE];
    authority_format(&site->name, 0, host);
    SCOPED(buffer_release) struct buffer setting = BUFFER_UP_TO(TEXT_MAX);
    buffer_printf(&setting, "url.%s/.insteadOf=git@%s:", site->origin, host);
    if (!add_git_setting(progress, &setting))
        return false;
    buffer_printf(&setting, "url.%s/.insteadOf=ssh://git@%s/", site->origin, host);
    return add_git_setting(progress, &setting) && add_git_helper(progress, secret, site);
}

/* The vendor serves git at the first of its hosts. Any other destination may serve it too. */
static bool add_git(struct progress *progress, const struct secret_record *secret)
{
    for (size_t i = 0; i < secret->hosts.count; i++) {
        struct site site;
        if (!site_at(secret, i, &site) ||
            (is_usual(secret, &site) && strcmp(site.host, secret->login.usual_hosts.items[0]) != 0))
            continue;
        if (!add_git_site(progress, secret, &site))
            return false;
    }
    return true;
}

typedef bool assignment_taker(struct progress *progress, const char *name, const char *value);

static bool take_variable(struct progress *progress, const char *name, const char *value)
{
    return environment_offer(progress->environment, name, value, progress->error);
}

static bool take_file_line(struct progress *progress, const char *name, const char *value)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(TEXT_MAX);
    buffer_printf(&line, "%s=%s", name, value);
    const char *text = buffer_string(&line);
    return (!line.failed && text_list_add(&progress->file_variables, name) &&
            text_list_add(&progress->file_lines, text)) ||
           error_set(progress->error, "out of memory");
}

/* A placeholder has the public prefix of its value, which says more than a name does. */
bool logins_withhold(const struct secret_record *secret, struct slice variable)
{
    static const char *const tokens[] = {"ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", NULL};
    struct slice placeholder = slice_of(secret->placeholder);
    return slice_equal(variable, SLICE("ANTHROPIC_API_KEY")) &&
           !slice_starts_with(placeholder, SLICE("sk-ant-api")) &&
           (slice_starts_with(placeholder, SLICE("sk-ant-oat")) ||
            slice_is_among_nocase(slice_of(secret->env), tokens) ||
            slice_is_among_nocase(slice_of(secret->record.name), tokens));
}

static bool expand_each(struct progress *progress, const struct secret_record *secret,
                        const struct text_list *assignments, const struct login_words *words,
                        assignment_taker *take)
{
    for (size_t i = 0; i < assignments->count; i++) {
        struct slice template = slice_of(assignments->items[i]);
        char name[NAME_MAX + 1];
        SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(TEXT_MAX);
        bool named = slice_to_string(slice_cut(&template, '='), name, sizeof name);
        if (!login_expand(&value, template, words, progress->error))
            return false;
        const char *text = buffer_string(&value);
        if (!named || value.failed)
            return error_set(progress->error, "a variable of its preset is too long");
        if (logins_withhold(secret, slice_of(name)))
            continue;
        if (!variable_check_name(slice_of(name), progress->error) || !take(progress, name, text))
            return false;
    }
    return true;
}

static bool add_login(struct progress *progress, const struct secret_record *secret,
                      const struct site *site)
{
    const struct login *login = &secret->login;
    const struct login_words words = {secret->placeholder, site->host, site->origin};
    return expand_each(progress, secret, &login->env, &words, take_variable) &&
           (is_usual(secret, site) ||
            expand_each(progress, secret, &login->env_elsewhere, &words, take_variable)) &&
           expand_each(progress, secret, &login->files, &words, take_file_line) &&
           (!login->git_user || add_git(progress, secret));
}

static bool add_those(struct progress *progress, const struct secret_records *secrets, bool usual)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        struct site site;
        if (find_main_site(secret, &site) && is_usual(secret, &site) == usual &&
            !add_login(progress, secret, &site))
            return error_prefix(progress->error, "secret %s", secret->record.name);
    }
    return true;
}

/* Such a file has room for one secret, and the first has its way. */
static bool add_files_of_kinds(struct progress *progress, const struct secret_records *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        const struct kind *kind = kind_of(&secrets->items[i]);
        if (!kind->write_login || text_list_has(&progress->file_variables, kind->login_variable))
            continue;
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(TEXT_MAX);
        kind->write_login(&secrets->items[i], &line);
        const char *text = buffer_string(&line);
        if (line.failed || !take_file_line(progress, kind->login_variable, text))
            return error_set(progress->error, "out of memory");
    }
    return true;
}

static bool deliver_file(struct progress *progress, const char *path, struct slice text)
{
    if (!progress->listing)
        return file_publish(path, text, FILE_MODE, FILE_REPLACE, progress->error);
    while (text.length) {
        struct slice line = slice_cut(&text, '\n');
        buffer_printf(progress->listing, "%s %.*s\n", path, SLICE_ARGS(line));
    }
    return true;
}

/* Agents can share the folder, so a file is named after its content. */
static bool write_file(struct progress *progress, const char *variable, const char *folder)
{
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(TEXT_MAX);
    for (size_t i = 0; i < progress->file_lines.count; i++) {
        struct slice line = slice_of(progress->file_lines.items[i]);
        if (slice_equal(slice_cut(&line, '='), slice_of(variable)))
            buffer_printf(&content, "%.*s\n", SLICE_ARGS(line));
    }
    struct slice text = buffer_view(&content);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (content.failed || !SHA256((const unsigned char *)text.data, text.length, digest))
        return error_set(progress->error, "cannot make the file for %s", variable);
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(NAME_MAX);
    buffer_append_text(&name, "login-");
    hex_encode(&name, (struct slice){(const char *)digest, FILE_NAME_BYTES});
    char path[PATH_MAX];
    return path_join(path, folder, buffer_string(&name), progress->error) &&
           deliver_file(progress, path, text) && take_variable(progress, variable, path);
}

static void progress_release(struct progress *progress)
{
    text_list_clear(&progress->git_origins);
    text_list_clear(&progress->file_variables);
    text_list_clear(&progress->file_lines);
}

bool logins_add(struct environment *environment, const struct secret_records *secrets,
                const char *folder, struct error *error)
{
    return logins_add_listed(environment, secrets, folder, NULL, error);
}

bool logins_add_listed(struct environment *environment, const struct secret_records *secrets,
                       const char *folder, struct buffer *listing, struct error *error)
{
    SCOPED(progress_release)
    struct progress progress = {.listing = listing, .environment = environment, .error = error};
    if (!add_those(&progress, secrets, true) || !add_those(&progress, secrets, false) ||
        !add_files_of_kinds(&progress, secrets))
        return false;
    for (size_t i = 0; i < progress.file_variables.count; i++) {
        if (!write_file(&progress, progress.file_variables.items[i], folder))
            return false;
    }
    return true;
}
