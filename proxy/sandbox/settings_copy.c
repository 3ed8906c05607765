#include "proxy/sandbox/settings_copy.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/inherit.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/shape/shape.h"

enum {
    NAME_SIZE = 512,
    UUID_LENGTH = 36,
    CAMEL_CASE_MAX = 31,
};

void settings_copy_release(struct settings_copy *copy)
{
    judge_release(&copy->judge);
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
    return rest.failed || judge_is_secret(&copy->judge, name, buffer_view(&rest));
}

/* The last part of @SCOPE:registry or registries.NAME.index. What leads up to it names a place. */
static struct slice last_part(struct slice key)
{
    size_t start = key.length;
    while (start && !ascii_is_one_of(key.data[start - 1], ":."))
        start--;
    return slice_drop(key, start);
}

/* A name such as disableBypassPermissionsMode changes case as often as a random word does. */
static bool is_camel_case(struct slice key)
{
    size_t length = 0;
    while (length < key.length && ascii_is_letter(key.data[length]))
        length++;
    return length == key.length && length <= CAMEL_CASE_MAX;
}

static bool holds_secret(const struct settings_copy *copy, struct slice key)
{
    if (is_camel_case(key))
        return false;
    size_t length = key.length - (copy->format ? last_part(key).length : 0);
    return looks_secret(copy, SLICE(""), slice_take(key, length)) ||
           looks_secret(copy, SLICE(""), slice_drop(key, length));
}

static void announce(struct settings_copy *copy, const char *lead, struct slice key)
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

/* The value inside of the variable that ${NAME} names; NULL if it is not set there. */
static const char *look_up(const struct settings_copy *copy, struct slice reference)
{
    char name[NAME_SIZE];
    const struct variable *variable =
        slice_to_string(slice_drop(slice_take(reference, reference.length - 1), 2), name,
                        sizeof name)
            ? environment_find(copy->environment, name)
            : NULL;
    return variable ? variable->value : NULL;
}

/*
 * Nothing is guessed here. Empty, unless all of the value is a granted secret, or names a variable
 * that the command has. The placeholder of another secret would be refused, even for a public
 * package.
 */
static struct slice stand_in(const struct settings_copy *copy, struct slice value)
{
    const char *named = suspicion_is_reference(value) ? look_up(copy, value) : NULL;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(value.length);
    percent_decode(&decoded, value);
    const struct snapshot *snapshot = copy->judge.snapshot;
    const struct secret_record *secret =
        inherit_find_secret(snapshot, named ? slice_of(named) : value);
    secret = secret ? secret : inherit_find_secret(snapshot, buffer_view(&decoded));
    if (secret && !text_list_has(copy->granted, secret->record.name))
        return SLICE("");
    return named ? value : slice_of(secret ? secret->placeholder : "");
}

/* A user's name with no password may be a token, though not for ssh. */
static bool append_login(const struct settings_copy *copy, struct buffer *out, struct slice login)
{
    bool is_ssh = slice_ends_with(buffer_view(out), SLICE("ssh://"));
    struct slice given = slice_cut(&login, ':');
    struct slice user = stand_in(copy, given);
    struct slice password = stand_in(copy, login);
    if (login.length ? !password.length : !user.length && !is_ssh)
        return false;
    if (!user.length && looks_secret(copy, SLICE(""), given))
        return false;
    buffer_append(out, user.length ? user : given);
    buffer_printf(out, "%s%.*s@", password.length ? ":" : "", SLICE_ARGS(password));
    return true;
}

/* A line, apart from the logins in its URLs: a registry is still of use without one. */
struct urls {
    struct buffer bare; /* with no login, to be judged */
    struct buffer kept; /* with those that may stay */
    bool lost_login;
    bool is_unclear; /* a login seems to go on past a blank or a quote */
};

static void urls_release(struct urls *urls)
{
    buffer_release(&urls->bare);
    buffer_release(&urls->kept);
}

static void sort_logins(const struct settings_copy *copy, struct slice text, struct urls *urls)
{
    while (text.length) {
        struct slice lead = slice_take(text, slice_find(text, SLICE("://")) + SLICE("://").length);
        buffer_append(&urls->bare, lead);
        buffer_append(&urls->kept, lead);
        text = slice_drop(text, lead.length);
        size_t end = 0;
        for (size_t i = 0; i < text.length && !strchr("/ \t\"'", text.data[i]); i++)
            end = text.data[i] == '@' ? i + 1 : end;
        urls->lost_login |= end && !append_login(copy, &urls->kept, slice_take(text, end - 1));
        text = slice_drop(text, end);
        urls->is_unclear |= slice_find_byte(text, '@') < slice_find_byte(text, '/');
    }
}

static struct slice unquote(struct slice text)
{
    text = slice_trim(text);
    bool is_quoted = text.length > 1 && strchr("\"'", text.data[0]) &&
                     text.data[text.length - 1] == text.data[0];
    return is_quoted ? slice_drop(slice_take(text, text.length - 1), 1) : text;
}

struct place {
    struct slice header; /* the line that began the section, until it has been copied */
    struct slice section;
    struct slice key; /* the latest, without quotes */
    size_t indent;    /* of its line */
    bool keeps_value;
};

static bool is_among(const struct place *place, const char *const *globs)
{
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s%s%.*s", SLICE_ARGS(place->section),
                   place->section.length ? "." : "", SLICE_ARGS(place->key));
    while (globs && *globs && fnmatch(*globs, name, FNM_CASEFOLD) != 0)
        globs++;
    return globs && *globs;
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
static struct slice key_of(const struct settings_copy *copy, const struct place *place,
                           struct slice line)
{
    bool is_pythons = copy->format && copy->format->is_pythons;
    if (is_pythons && place->key.length && indent_of(line) > place->indent)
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
static void put_line(struct settings_copy *copy, struct place *place, struct slice line,
                     struct slice part, struct slice instead)
{
    if (place->header.length)
        buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(place->header));
    place->header = SLICE("");
    size_t start = (size_t)(part.data - line.data);
    buffer_append(&copy->out, slice_take(line, start));
    buffer_append(&copy->out, instead);
    buffer_append(&copy->out, slice_drop(line, start + part.length));
    buffer_append_byte(&copy->out, '\n');
}

static void copy_plain_line(struct settings_copy *copy, struct place *place, struct slice line,
                            struct slice key)
{
    SCOPED(urls_release)
    struct urls urls = {BUFFER_UP_TO(line.length), .kept = BUFFER_UP_TO(copy->out.limit)};
    sort_logins(copy, line, &urls);
    copy->out.failed |= urls.bare.failed || urls.kept.failed;
    struct slice value = slice_drop(buffer_view(&urls.bare), key.length ? key.length + 1 : 0);
    if ((copy->format && urls.is_unclear) || is_secret(copy, unquote(key), unquote(value))) {
        announce(copy, "", place->key);
        place->keeps_value = !key.length;
        return;
    }
    if (urls.lost_login)
        announce(copy, "the login in ", place->key);
    put_line(copy, place, line, line, buffer_view(&urls.kept));
}

static void copy_line(struct settings_copy *copy, struct place *place, struct slice line)
{
    const struct registry_format *format = copy->format;
    struct slice key = key_of(copy, place, line);
    if (key.length)
        *place =
            (struct place){place->header, place->section, unquote(key), indent_of(line), !format};
    struct slice value = slice_drop(line, key.length + 1);
    if (!key.length || !format) {
        if (place->keeps_value)
            copy_plain_line(copy, place, line, key);
    } else if (is_among(place, format->providers)) {
        put_line(copy, place, line, value, SLICE(" [\"cargo:token\"]"));
    } else if (is_among(place, format->credentials)) {
        struct slice instead = stand_in(copy, unquote(value));
        if (instead.length && !holds_secret(copy, place->key))
            put_line(copy, place, line, unquote(value), instead);
        else
            announce(copy, "", place->key);
    } else if (is_among(place, format->keys)) {
        place->keeps_value = true;
        copy_plain_line(copy, place, line, key);
    }
}

/* How many arrays are open after this line. Too many only makes a header count as a value. */
static size_t count_open(size_t open, struct slice line)
{
    for (size_t i = 0; i < line.length; i++)
        open = line.data[i] == '[' ? open + 1 : open - (open && line.data[i] == ']');
    return open;
}

/*
 * INI and TOML are read alike, by lines. That is enough to choose among them, and the lines that
 * stay are the user's own, so that no parser of ours can change what they mean.
 */
void settings_copy_lines(struct settings_copy *copy, struct slice text)
{
    struct place place = {.keeps_value = !copy->format};
    size_t open = 0;
    while (text.length) {
        struct slice line = slice_cut(&text, '\n');
        struct slice bare = slice_trim(line);
        if (!bare.length || strchr("#;", bare.data[0]))
            continue;
        struct slice header = slice_take(bare, slice_find(bare, SLICE(" #")));
        header = slice_trim(header);
        if (open || bare.data[0] != '[' || !slice_ends_with(header, SLICE("]")) ||
            slice_contains(header, SLICE(","))) {
            open = count_open(open, header);
            copy_line(copy, &place, line);
            continue;
        }
        /* An empty table can mean something, unless only certain keys are wanted. */
        if (!copy->format)
            buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(header));
        place = (struct place){copy->format ? header : SLICE(""),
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
            announce(copy, "", slice_of(name));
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

void settings_copy_json(struct settings_copy *copy, const char *name, struct buffer *text)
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
    char *printed = defaults && add_defaults(json, defaults) ? cJSON_Print(json) : NULL;
    buffer_printf(&copy->out, "%s\n", printed ? printed : "");
    copy->out.failed |= !printed;
    cJSON_free(printed);
}
