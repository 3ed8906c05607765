#include "proxy/sandbox/inherit.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/user_files.h"
#include "proxy/sandbox/user_settings.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/scan.h"

enum {
    VARIABLE_MAX = 1024 * 1024,
    LOOPBACK_NAMES_MAX = 32, /* since some people block thousands of sites in that way */
    JOINED_FILE_MAX = 16 * 1024 * 1024,
};

/* More ways to spell the address of a server inside. Only some clients know ranges. */
#define OWN_ADDRESSES ".localhost,127.0.0.0/8,127.0.0.2,127.0.1.1,0.0.0.0,[::1],::,[::]"

/* One setting of git's is in two variables, whose names end in the same number. */
#define GIT_KEY "GIT_CONFIG_KEY_"
#define GIT_VALUE "GIT_CONFIG_VALUE_"

/* Each leads to a service of the host's, and would make its clients fail or wait. */
static const char *const service_variables[] = {
    "SSH_AUTH_SOCK",   "SSH_AGENT_PID",
    "GPG_AGENT_INFO",  "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",         "WAYLAND_DISPLAY",
    "XAUTHORITY",      "TMUX",
    "TMUX_PANE",       "STY",
    "SESSION_MANAGER", NULL,
};

/* Common ones that only look random. No rule tells them from BW_SESSION or HMAC_SHA256. */
static const char *const public_variables[] = {
    "INVOCATION_ID", "TERM_SESSION_ID", "WT_SESSION", "KITTY_PUBLIC_KEY",
    "PYTHON_SHA256", "GITHUB_SHA",      NULL,
};

struct inherit_ctx {
    struct environment *environment;
    const struct inheritance *from;
    struct setting_filter filter;
    struct text_list withheld;
};

/*
 * A value that is too short to search for is still replaced if it is the whole text. The user chose
 * that text, and the command cannot, so this gives it no way to test a guess.
 */
static bool copy_redacted(struct buffer *out, struct slice text, const struct snapshot *snapshot)
{
    const struct secret_record *secret = redact_find_secret(snapshot, text);
    buffer_append(out, secret ? slice_of(secret->placeholder) : text);
    return redact_registered(snapshot, out) != REDACTION_FAILED;
}

static bool is_in_sight(const struct mounts *mounts, const char *path, bool writable)
{
    char real[PATH_MAX];
    if (path[0] != '/' || !realpath(path, real))
        return false;
    return writable ? mounts_is(mounts, real, MOUNT_SHOW) || mounts_is(mounts, real, MOUNT_WRITE)
                    : mounts_shows(mounts, real);
}

static bool is_dropped(const struct inheritance *from, const char *name, const char *value)
{
    /* Our own settings, and a proxy that some clients would prefer to ours. */
    if (slice_starts_with(slice_of(name), SLICE("COATCHECK_")) ||
        strcasecmp(name, "all_proxy") == 0)
        return true;
    if (!from->mounts || text_list_has(from->kept, name))
        return false;
    if (name_fits_any(name, service_variables, 0))
        return !is_in_sight(from->mounts, value, false);
    return (text_list_has(from->moved, name) || user_variable_moves_files(slice_of(name), value)) &&
           !is_in_sight(from->mounts, value, true);
}

/* The name of a file is no secret, though PWD or a folder's hash would pass for one. */
static bool names_files(const char *name, const char *value)
{
    bool has_file = strcmp(name, "PATH") == 0;
    for (struct slice rest = slice_of(value); rest.length && strcmp(name, "PATH") != 0;) {
        char path[PATH_MAX];
        if (!slice_to_string(slice_cut(&rest, ':'), path, sizeof path) ||
            (path[0] && !ascii_is_one_of(path[0], "/.")))
            return false;
        has_file |= path[0] == '/' && access(path, F_OK) == 0;
    }
    return has_file;
}

static bool is_judged(const struct inheritance *from, const char *name, const char *value)
{
    return !name_fits_any(name, public_variables, 0) && !text_list_has(from->kept, name) &&
           !names_files(name, value);
}

/* If `name` is `prefix` and a number, writes `other` and that number. */
static bool name_partner(const char *name, const char *prefix, const char *other,
                         char partner[static PATH_MAX])
{
    return slice_starts_with(slice_of(name), slice_of(prefix)) &&
           snprintf(partner, PATH_MAX, "%s%s", other, name + strlen(prefix)) > 0;
}

/* The name that a value is judged by. A key of git's has none, and is that of its value. */
static struct slice setting_of(const char *name)
{
    char key[PATH_MAX];
    if (name_partner(name, GIT_VALUE, GIT_KEY, key))
        return slice_of(getenv(key));
    return slice_starts_with(slice_of(name), SLICE(GIT_KEY)) ? SLICE("") : slice_of(name);
}

static bool looks_secret(const struct inherit_ctx *ctx, const char *name, const char *value)
{
    return value && is_judged(ctx->from, name, value) &&
           !redact_find_secret(ctx->from->snapshot, slice_of(value)) &&
           setting_filter_is_secret(&ctx->filter, setting_of(name), slice_of(value));
}

/* A client that goes round the proxy finds it again by a name, but has no route to an address. */
static void append_names(struct buffer *out, struct slice hosts)
{
    while (hosts.length) {
        struct slice item = slice_trim(slice_cut(&hosts, ','));
        struct slice name = slice_drop(item, slice_starts_with(item, SLICE("*")));
        struct host host;
        uint16_t port = 0;
        if (authority_parse(slice_drop(name, slice_starts_with(name, SLICE("."))), &host, &port) &&
            !host.is_ip)
            buffer_printf(out, ",%.*s", SLICE_ARGS(item));
    }
}

/* Only what clients read in such a file is taken: it may hold a private key or a password too. */
static void append_public_lines(const struct inherit_ctx *ctx, struct buffer *out,
                                struct slice text, bool certificates)
{
    bool is_in_certificate = false;
    while (text.length) {
        struct slice line = slice_cut(&text, '\n');
        is_in_certificate |= slice_equal(slice_trim(line), SLICE("-----BEGIN CERTIFICATE-----"));
        if (certificates ? is_in_certificate
                         : !setting_filter_is_secret(&ctx->filter, SLICE(""), line))
            buffer_printf(out, "%.*s\n", SLICE_ARGS(line));
        is_in_certificate &= !slice_starts_with(line, SLICE("-----END"));
    }
}

static bool join_files(const struct inherit_ctx *ctx, struct variable *ours, const char *theirs,
                       bool certificates, struct error *error)
{
    SCOPED(buffer_release) struct buffer given = BUFFER_UP_TO(JOINED_FILE_MAX);
    SCOPED(buffer_release) struct buffer joined = BUFFER_UP_TO(JOINED_FILE_MAX);
    char path[PATH_MAX];
    if (!ctx->from->overmounts || !getcwd(path, sizeof path) ||
        !path_from(path, path, slice_of(theirs)) || strcmp(path, ours->value) == 0 ||
        !user_settings_read(ctx->from->mounts, path, &given))
        return true;
    append_public_lines(ctx, &joined, buffer_view(&given), certificates);
    if (redact_registered(ctx->from->snapshot, &joined) == REDACTION_FAILED ||
        !path_read_file(ours->value, &joined))
        return error_set(error, "cannot add to the file that %s names", ours->name);
    return overmounts_publish(ctx->from->overmounts, ours->name, buffer_view(&joined), path,
                              error) &&
           record_set_text(&ours->value, path, error);
}

static bool join(const struct inherit_ctx *ctx, struct variable *ours, const char *theirs,
                 struct error *error)
{
    SCOPED(buffer_release) struct buffer joined = BUFFER_UP_TO(VARIABLE_MAX);
    enum environment_value form = environment_value_form(ours->name);
    if (form == VALUE_IS_CERTIFICATES || form == VALUE_IS_SETTINGS_FILE)
        return join_files(ctx, ours, theirs, form == VALUE_IS_CERTIFICATES, error);
    if (form == VALUE_IS_OPTIONS)
        buffer_printf(&joined, "%s ", theirs);
    buffer_append_text(&joined, ours->value);
    if (form == VALUE_IS_HOSTS && ctx->from->mounts)
        append_names(&joined, slice_of(theirs));
    const char *text = buffer_string(&joined);
    return joined.failed ? error_set(error, "the variable %s is too long", ours->name)
                         : record_set_text(&ours->value, text, error);
}

/*
 * A preset names a secret's gateway by its origin, and the user's own URL there has the path too.
 */
static bool is_same_origin(const char *a, const char *b)
{
    struct destination first;
    struct destination second;
    struct slice authority;
    struct slice target;
    return url_parse(slice_of(a), &first, &authority, &target) &&
           url_parse(slice_of(b), &second, &authority, &target) &&
           destination_equal(&first, &second);
}

static bool inherit(struct inherit_ctx *ctx, const char *name, const char *given,
                    struct error *error)
{
    struct variable *ours = environment_find(ctx->environment, name);
    const struct scan_rules rules = {.shared = snapshot_matcher(ctx->from->snapshot)};
    bool replaces = ours && is_same_origin(ours->value, given);
    if ((ours && !replaces && (!given[0] || environment_value_form(name) == VALUE_IS_SINGLE)) ||
        is_dropped(ctx->from, name, given) || scan_text(&rules, slice_of(name)) != SCAN_CLEAN)
        return true;
    char partner[PATH_MAX];
    bool is_gits = name_partner(name, GIT_KEY, GIT_VALUE, partner) ||
                   name_partner(name, GIT_VALUE, GIT_KEY, partner);
    /* git dies if either of the two is missing, so both become a setting that means nothing. */
    if (looks_secret(ctx, name, given) || (is_gits && looks_secret(ctx, partner, getenv(partner))))
        return (text_list_add(&ctx->withheld, name) || error_no_memory(error)) &&
               (!is_gits || environment_offer(ctx->environment, name, "coatcheck.withheld", error));
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VARIABLE_MAX);
    if (!copy_redacted(&value, slice_of(given), ctx->from->snapshot))
        return error_set(error, "cannot search the environment for secrets");
    if (replaces)
        return record_set_text(&ours->value, buffer_string(&value), error);
    return ours ? join(ctx, ours, buffer_string(&value), error)
                : environment_offer(ctx->environment, name, buffer_string(&value), error);
}

/*
 * Appends the names that /etc/hosts has for loopback. One that a rule covers is left out, since it
 * stands for the host's server, which is reached by the proxy.
 */
static void append_loopback_names(const struct inheritance *from, struct buffer *out)
{
    SCOPED(file_close) int fd = open("/etc/hosts", O_RDONLY | O_CLOEXEC);
    SCOPED(buffer_release) struct buffer file = BUFFER_UP_TO(JOINED_FILE_MAX);
    if (fd < 0 || !file_read(fd, "/etc/hosts", &file, ERROR_IGNORED))
        return;
    buffer_replace(&file, SLICE("\t"), SLICE(" "));
    size_t count = 0;
    for (struct slice rest = buffer_view(&file); rest.length && count < LOOPBACK_NAMES_MAX;) {
        struct slice line = slice_cut(&rest, '\n');
        line = slice_trim(slice_cut(&line, '#'));
        struct ip ip;
        bool is_loopback = ip_parse(slice_cut(&line, ' '), &ip) && ip_is_loopback(&ip);
        for (struct host host; is_loopback && line.length;) {
            if (host_parse(slice_cut(&line, ' '), &host) && !host_is_localhost(&host) && ++count &&
                decide_name(from->snapshot, from->agent, &host) == REASON_HOST_NOT_ALLOWED)
                append_names(out, slice_of(host.name));
        }
    }
}

static bool add_own_addresses(const struct inherit_ctx *ctx, const char *name, struct error *error)
{
    struct variable *variable = environment_find(ctx->environment, name);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(VARIABLE_MAX);
    char computer[HOST_NAME_MAX + 1] = "";
    (void)gethostname(computer, HOST_NAME_MAX);
    buffer_printf(&value, "%s," OWN_ADDRESSES, variable->value);
    append_names(&value, slice_of(computer));
    append_loopback_names(ctx->from, &value);
    return record_set_text(&variable->value, buffer_string(&value), error);
}

/* NULL for an entry with no equals sign, or whose name is too long. */
static const char *split(const char *variable, char name[static PATH_MAX])
{
    const char *equals = strchr(variable, '=');
    return equals && slice_to_string((struct slice){variable, (size_t)(equals - variable)}, name,
                                     PATH_MAX)
               ? equals + 1
               : NULL;
}

bool inherit_variables(struct environment *environment, const struct inheritance *from,
                       struct error *error)
{
    struct inherit_ctx ctx = {
        environment, from, {from->snapshot, {.preset_list = from->preset_list}}, {0}};
    char name[PATH_MAX];
    const char *value = NULL;
    for (char **variable = environ; *variable; variable++) {
        if ((value = split(*variable, name)) && is_judged(from, name, value))
            setting_filter_note(&ctx.filter, setting_of(name), slice_of(value));
    }
    bool done = !from->mounts || (add_own_addresses(&ctx, "no_proxy", error) &&
                                  add_own_addresses(&ctx, "NO_PROXY", error));
    for (char **variable = environ; done && *variable; variable++)
        done = !(value = split(*variable, name)) || inherit(&ctx, name, value, error);
    text_notice_list(&ctx.withheld, "withheld, as they look secret (see --keep-env)");
    text_list_clear(&ctx.withheld);
    setting_filter_release(&ctx.filter);
    return done;
}

bool inherit_arguments(struct text_list *arguments, const char *const *given,
                       const struct snapshot *snapshot, struct error *error)
{
    for (; *given; given++) {
        SCOPED(buffer_release) struct buffer word = BUFFER_UP_TO(VARIABLE_MAX);
        if (!copy_redacted(&word, slice_of(*given), snapshot) ||
            !text_list_append(arguments, buffer_string(&word)))
            return error_set(error, "cannot search the arguments for secrets");
    }
    return true;
}
