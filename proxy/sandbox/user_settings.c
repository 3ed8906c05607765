#include "proxy/sandbox/user_settings.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/user_files.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/shape/shape.h"

/* The text of a file of settings, without its unregistered credentials. */

/* What is taken of a package manager's file. Each list has globs of SECTION.KEY, or is NULL. */
struct registry_format {
    const char *const *keys;
    const char *const *credentials; /* these stay only as a granted secret or as ${NAME} */
    const char *const *providers;   /* cargo's sources of tokens, of which one works inside */
    bool is_pythons;                /* a colon may end a key, and indenting continues a value */
};

struct settings_copy {
    struct setting_filter filter;
    const struct text_list *granted; /* the names of the command's secrets */
    const struct environment *environment;
    const struct registry_format *format; /* NULL: every key is taken */
    const char *defaults;                 /* a JSON object, or NULL */
    struct buffer out;                    /* it may still hold registered secrets */
    struct text_list left_out;            /* the names of the settings that look secret */
};

enum {
    NAME_SIZE = 512,
    UUID_LENGTH = 36,
    CAMEL_CASE_MAX = 31,
};

static void settings_copy_release(struct settings_copy *copy)
{
    setting_filter_release(&copy->filter);
    buffer_release(&copy->out);
    text_list_clear(&copy->left_out);
}

/* Some tokens are UUIDs, in a URL's path too. These name an organisation, or a feed of Azure's. */
static bool is_identifier(struct slice name, struct slice text, size_t at)
{
    return shape_is_uuid(slice_take(slice_drop(text, at), UUID_LENGTH)) &&
           (slice_ends_with(name, SLICE("OrgUUID")) ||
            slice_ends_with(slice_take(text, at), SLICE("/_packaging/")) ||
            slice_starts_with(slice_drop(text, at + UUID_LENGTH), SLICE("/_packaging/")));
}

static bool looks_secret(const struct settings_copy *copy, struct slice name, struct slice value)
{
    SCOPED(buffer_release) struct buffer rest = BUFFER_UP_TO(value.length);
    for (size_t at = 0; at < value.length; at++) {
        bool is_public = is_identifier(name, value, at);
        buffer_append(&rest, is_public ? SLICE("id") : slice_take(slice_drop(value, at), 1));
        at += is_public ? UUID_LENGTH - 1 : 0;
    }
    return rest.failed || setting_filter_is_secret(&copy->filter, name, buffer_view(&rest));
}

/* The last part of @SCOPE:registry or registries.NAME.index. What leads up to it names a place. */
static struct slice last_part(struct slice key)
{
    size_t start = key.length;
    while (start && !ascii_is_one_of(key.data[start - 1], ":."))
        start--;
    return slice_drop(key, start);
}

static bool holds_secret(const struct settings_copy *copy, struct slice key)
{
    /* A name such as disableBypassPermissionsMode changes case as often as a random word does. */
    size_t letters = 0;
    while (letters < key.length && ascii_is_letter(key.data[letters]))
        letters++;
    if (letters == key.length && letters <= CAMEL_CASE_MAX)
        return false;
    size_t length = key.length - (copy->format ? last_part(key).length : 0);
    return looks_secret(copy, SLICE(""), slice_take(key, length)) ||
           looks_secret(copy, SLICE(""), slice_drop(key, length));
}

static void note_left_out(struct settings_copy *copy, const char *lead, struct slice key)
{
    char text[NAME_SIZE];
    struct slice name = key.length && !holds_secret(copy, key) ? key : SLICE("a value");
    (void)snprintf(text, sizeof text, "%s%.*s", lead, SLICE_ARGS(name));
    copy->out.failed |= !text_list_add(&copy->left_out, text);
}

static bool is_secret(const struct settings_copy *copy, struct slice key, struct slice value)
{
    return holds_secret(copy, key) ||
           looks_secret(copy, copy->format ? last_part(key) : key, value);
}

/*
 * Nothing is guessed here. Empty, unless all of the value is a granted secret, or names a variable
 * that the command has. The placeholder of another secret would be refused, even for a public
 * package.
 */
static struct slice substitute_for(const struct settings_copy *copy, struct slice value)
{
    char name[NAME_SIZE];
    const struct variable *named = NULL; /* by ${NAME}, if that is set inside */
    if (secret_guess_is_reference(value) &&
        slice_to_string(slice_drop(slice_take(value, value.length - 1), 2), name, sizeof name))
        named = environment_find(copy->environment, name);
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(value.length);
    percent_decode(&decoded, value);
    const struct snapshot *snapshot = copy->filter.snapshot;
    const struct secret_record *secret =
        redact_find_secret(snapshot, named ? slice_of(named->value) : value);
    secret = secret ? secret : redact_find_secret(snapshot, buffer_view(&decoded));
    if (secret && !text_list_has(copy->granted, secret->record.name))
        return SLICE("");
    return named ? value : slice_of(secret ? secret->placeholder : "");
}

/* A user's name with no password may be a token, though not for ssh. */
static bool append_login(const struct settings_copy *copy, struct buffer *out, struct slice login)
{
    bool is_ssh = slice_ends_with(buffer_view(out), SLICE("ssh://"));
    struct slice given = slice_cut(&login, ':');
    struct slice user = substitute_for(copy, given);
    struct slice password = substitute_for(copy, login);
    if (login.length ? !password.length : !user.length && !is_ssh)
        return false;
    if (!user.length && looks_secret(copy, SLICE(""), given))
        return false;
    buffer_append(out, user.length ? user : given);
    buffer_printf(out, "%s%.*s@", password.length ? ":" : "", SLICE_ARGS(password));
    return true;
}

static struct slice unquote(struct slice text)
{
    text = slice_trim(text);
    bool is_quoted = text.length > 1 && strchr("\"'", text.data[0]) &&
                     text.data[text.length - 1] == text.data[0];
    return is_quoted ? slice_drop(slice_take(text, text.length - 1), 1) : text;
}

struct settings_cursor {
    struct slice header; /* the line that began the section, until it has been copied */
    struct slice section;
    struct slice key; /* the latest, without quotes */
    size_t indent;    /* of its line */
    bool keeps_value;
};

static bool is_among(const struct settings_cursor *cursor, const char *const *globs)
{
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s%s%.*s", SLICE_ARGS(cursor->section),
                   cursor->section.length ? "." : "", SLICE_ARGS(cursor->key));
    return globs && name_fits_any(name, globs, FNM_CASEFOLD);
}

static size_t indent_of(struct slice line)
{
    return (size_t)(slice_trim(line).data - line.data);
}

static bool has_open_quote(struct slice text)
{
    bool is_open = false;
    for (size_t i = 0; i < text.length; i++)
        is_open ^= ascii_is_one_of(text.data[i], "\"'");
    return is_open;
}

/* Empty for a line that continues a value. */
static struct slice key_of(const struct settings_copy *copy, const struct settings_cursor *cursor,
                           struct slice line)
{
    bool is_pythons = copy->format && copy->format->is_pythons;
    if (is_pythons && cursor->key.length && indent_of(line) > cursor->indent)
        return SLICE("");
    size_t end = slice_find_byte(line, '=');
    size_t colon = slice_find(line, is_pythons ? SLICE(":") : SLICE(": "));
    struct slice key = slice_take(line, colon < end ? colon : end);
    bool is_key = key.length < line.length && !slice_contains(key, SLICE("://")) &&
                  !slice_contains(key, SLICE(",")) &&
                  !slice_contains(slice_trim(key), SLICE(" ")) && !has_open_quote(key);
    return is_key ? key : SLICE("");
}

/* Appends the line with `instead` for `part`, which lies in it. */
static void put_line(struct settings_copy *copy, struct settings_cursor *cursor, struct slice line,
                     struct slice part, struct slice instead)
{
    if (cursor->header.length)
        buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(cursor->header));
    cursor->header = SLICE("");
    size_t start = (size_t)(part.data - line.data);
    buffer_append(&copy->out, slice_take(line, start));
    buffer_append(&copy->out, instead);
    buffer_append(&copy->out, slice_drop(line, start + part.length));
    buffer_append_byte(&copy->out, '\n');
}

static void copy_plain_line(struct settings_copy *copy, struct settings_cursor *cursor,
                            struct slice line, struct slice key)
{
    /*
     * The logins in the line's URLs are judged apart, since a registry is still of use without one.
     * `bare` is the line with no login, and `kept` has those that may stay.
     */
    SCOPED(buffer_release) struct buffer bare = BUFFER_UP_TO(line.length);
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(copy->out.limit);
    bool lost_login = false;
    bool is_unclear = false; /* a login seems to go on past a blank or a quote */
    for (struct slice text = line; text.length;) {
        struct slice lead = slice_take(text, slice_find(text, SLICE("://")) + SLICE("://").length);
        buffer_append(&bare, lead);
        buffer_append(&kept, lead);
        text = slice_drop(text, lead.length);
        size_t end = 0;
        for (size_t i = 0; i < text.length && !strchr("/ \t\"'", text.data[i]); i++)
            end = text.data[i] == '@' ? i + 1 : end;
        lost_login |= end && !append_login(copy, &kept, slice_take(text, end - 1));
        text = slice_drop(text, end);
        is_unclear |= slice_find_byte(text, '@') < slice_find_byte(text, '/');
    }
    copy->out.failed |= bare.failed || kept.failed;
    struct slice value = slice_drop(buffer_view(&bare), key.length ? key.length + 1 : 0);
    if ((copy->format && is_unclear) || is_secret(copy, unquote(key), unquote(value))) {
        note_left_out(copy, "", cursor->key);
        cursor->keeps_value = !key.length;
        return;
    }
    if (lost_login)
        note_left_out(copy, "the login in ", cursor->key);
    put_line(copy, cursor, line, line, buffer_view(&kept));
}

static void copy_line(struct settings_copy *copy, struct settings_cursor *cursor, struct slice line)
{
    const struct registry_format *format = copy->format;
    struct slice key = key_of(copy, cursor, line);
    if (key.length)
        *cursor = (struct settings_cursor){cursor->header, cursor->section, unquote(key),
                                           indent_of(line), !format};
    struct slice value = slice_drop(line, key.length + 1);
    if (!key.length || !format) {
        if (cursor->keeps_value)
            copy_plain_line(copy, cursor, line, key);
    } else if (is_among(cursor, format->providers)) {
        put_line(copy, cursor, line, value, SLICE(" [\"cargo:token\"]"));
    } else if (is_among(cursor, format->credentials)) {
        struct slice instead = substitute_for(copy, unquote(value));
        if (instead.length && !holds_secret(copy, cursor->key))
            put_line(copy, cursor, line, unquote(value), instead);
        else
            note_left_out(copy, "", cursor->key);
    } else if (is_among(cursor, format->keys)) {
        cursor->keeps_value = true;
        copy_plain_line(copy, cursor, line, key);
    }
}

/*
 * Of INI or TOML. INI and TOML are read alike, by lines. That is enough to choose among them, and
 * the lines that stay are the user's own, so that no parser of ours can change what they mean.
 */
static void settings_copy_lines(struct settings_copy *copy, struct slice text)
{
    struct settings_cursor cursor = {.keeps_value = !copy->format};
    size_t open = 0; /* Of arrays. Too many only makes a header count as a value. */
    while (text.length) {
        struct slice line = slice_cut(&text, '\n');
        struct slice bare = slice_trim(line);
        if (!bare.length || strchr("#;", bare.data[0]))
            continue;
        struct slice header = slice_trim(slice_take(bare, slice_find(bare, SLICE(" #"))));
        if (open || bare.data[0] != '[' || !slice_ends_with(header, SLICE("]")) ||
            slice_contains(header, SLICE(","))) {
            for (size_t i = 0; i < header.length; i++)
                open = header.data[i] == '[' ? open + 1 : open - (open && header.data[i] == ']');
            copy_line(copy, &cursor, line);
            continue;
        }
        /* An empty table can mean something, unless only certain keys are wanted. */
        if (!copy->format)
            buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(header));
        cursor =
            (struct settings_cursor){copy->format ? header : SLICE(""),
                                     unquote(slice_drop(slice_take(header, header.length - 1), 1)),
                                     .keeps_value = !copy->format};
    }
}

/* The depth is bounded by cJSON's own limit on nesting. */
static void prune(struct settings_copy *copy, cJSON *parent, const char *parents_name)
{
    for (cJSON *item = parent->child, *next = NULL; item; item = next) {
        next = item->next;
        const char *name = item->string ? item->string : parents_name;
        if (!cJSON_IsString(item)) {
            prune(copy, item, name);
        } else if (is_secret(copy, slice_of(name), slice_of(item->valuestring))) {
            note_left_out(copy, "", slice_of(name));
            cJSON_Delete(cJSON_DetachItemViaPointer(parent, item));
        }
    }
}

/* What the user has set stays. */
static bool add_defaults(cJSON *object, const cJSON *defaults)
{
    bool added = true;
    for (const cJSON *item = defaults->child; cJSON_IsObject(object) && added && item;
         item = item->next) {
        cJSON *present = cJSON_GetObjectItemCaseSensitive(object, item->string);
        added = present ? !cJSON_IsObject(item) || add_defaults(present, item)
                        : cJSON_AddItemToObject(object, item->string, cJSON_Duplicate(item, true));
    }
    return added;
}

/* It changes `text`. `name` is the file's, for a warning. */
static void settings_copy_json(struct settings_copy *copy, const char *name, struct buffer *text)
{
    bool is_empty = !buffer_string(text)[0];
    if (is_empty && !copy->defaults)
        return;
    cJSON_Minify(buffer_bytes(text)); /* for the comments that some agents allow */
    SCOPED(json_free)
    cJSON *json = cJSON_ParseWithOpts(is_empty ? "{}" : buffer_bytes(text), NULL, true);
    SCOPED(json_free) cJSON *defaults = cJSON_Parse(copy->defaults ? copy->defaults : "{}");
    if (!json) {
        text_notice("warning: ~/%s is left out, since it is not valid JSON", name);
        return;
    }
    prune(copy, json, "");
    copy->out.failed |= !defaults || !add_defaults(json, defaults);
    json_tree(&(struct json_writer){&copy->out, .is_indented = true, .keeps_bytes = true}, NULL,
              json);
    buffer_append_byte(&copy->out, '\n');
}

enum {
    SETTINGS_MAX = 1024 * 1024
};

/* Other settings, such as a proxy, a prefix or a helper program, are about the host. */
static const struct registry_format npm = {
    .keys =
        (const char *const[]){"registry", "@*:registry", "//*:username", "ignore-scripts", NULL},
    .credentials = (const char *const[]){"*_authToken", "*_auth", "*_password", NULL},
};
static const struct registry_format pip = {
    .keys = (const char *const[]){"*index[-_]url", "*.find[-_]links", "*.trusted[-_]host",
                                  "*.no[-_]index", NULL},
    .is_pythons = true,
};
static const struct registry_format cargo = {
    .keys = (const char *const[]){"registries.*", "source.*", "registry.default", NULL},
    .credentials = (const char *const[]){"registr*.token", "registr*.secret-key", NULL},
    .providers = (const char *const[]){"registr*credential-provider*", NULL},
};

bool user_settings_read(const struct mounts *mounts, const char *path, struct buffer *text)
{
    char real[PATH_MAX];
    if (!mounts_resolve(mounts, path, real) || mounts_hides(mounts, real))
        return false;
    SCOPED(file_close) int fd = path_open(AT_FDCWD, real, O_RDONLY);
    struct error error;
    if (fd < 0 ? error_set_errno(&error, "cannot open %s", path)
               : text_file_read(fd, path, text, &error))
        return true;
    text_notice("warning: a file of settings is left out: %s", error.text);
    return false;
}

static bool give(const struct user_settings *settings, const char *name,
                 const struct registry_format *format, const char *defaults, struct error *error)
{
    SCOPED(settings_copy_release)
    struct settings_copy copy = {{settings->snapshot, {.preset_list = settings->preset_list}},
                                 settings->granted,
                                 settings->environment,
                                 format,
                                 defaults,
                                 .out = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX)};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SETTINGS_MAX);
    char path[PATH_MAX];
    if (!user_file_path(path, name) || !user_settings_read(settings->home->mounts, path, &text))
        buffer_clear(&text);
    if (strstr(path_name(name), ".json"))
        settings_copy_json(&copy, name, &text);
    else
        settings_copy_lines(&copy, buffer_view(&text));
    if (redact_registered(settings->snapshot, &copy.out) == REDACTION_FAILED)
        return error_set(error, "cannot copy %s for the command", name);
    text_notice_list(&copy.left_out, "left out of the command's ~/%s, as they look secret", name);
    return private_home_give(settings->home, name, buffer_view(&copy.out), true, error);
}

bool user_settings_give_agents(const struct user_settings *settings,
                               const struct preset_run *preset, struct error *error)
{
    for (size_t i = 0; i < preset->settings.count; i++) {
        const char *name = preset->settings.items[i];
        const char *defaults = NULL;
        for (size_t k = 0; !defaults && geteuid() == 0 && k < preset->root_settings.count; k++) {
            struct slice json = slice_of(preset->root_settings.items[k]);
            if (slice_equal(slice_cut(&json, '='), slice_of(name)))
                defaults = json.data;
        }
        if (!give(settings, name, NULL, defaults, error))
            return false;
    }
    return true;
}

bool user_settings_give_registries(const struct user_settings *settings, struct error *error)
{
    return give(settings, ".npmrc", &npm, NULL, error) &&
           give(settings, ".config/pip/pip.conf", &pip, NULL, error) &&
           give(settings, ".pip/pip.conf", &pip, NULL, error) &&
           give(settings, ".cargo/config.toml", &cargo, NULL, error) &&
           give(settings, ".cargo/config", &cargo, NULL, error);
}
