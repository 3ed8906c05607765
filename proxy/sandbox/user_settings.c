#include "proxy/sandbox/user_settings.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/user_files.h"
#include "proxy/store/file.h"
#include "proxy/store/text_file.h"

enum {
    SETTINGS_MAX = 1024 * 1024,
    NAME_SIZE = 512,
};

/* Other settings, such as a proxy, a prefix or a helper program, are about the host. */
static const char *const npm_keys[] = {"registry", "@*:registry", NULL};
static const char *const pip_keys[] = {"*index[-_]url", "*.find[-_]links", "*.trusted[-_]host",
                                       "*.no[-_]index", NULL};
static const char *const cargo_keys[] = {"registries.*", "source.*", "registry.default", NULL};

/* One file on its way into the command's home. */
struct copy {
    struct judge judge;
    const char *const *keys; /* globs of SECTION.KEY; NULL: all */
    const char *defaults;    /* a JSON object, or NULL */
    struct buffer out;
    struct text_list left_out; /* the names of the settings that look secret */
};

static void copy_release(struct copy *copy)
{
    judge_release(&copy->judge);
    buffer_release(&copy->out);
    text_list_clear(&copy->left_out);
}

static bool is_left_out(struct copy *copy, struct slice name, struct slice value)
{
    bool name_is_secret = judge_is_secret(&copy->judge, SLICE(""), name);
    if (!name_is_secret && !judge_is_secret(&copy->judge, name, value))
        return false;
    char text[NAME_SIZE];
    bool is_named = !name_is_secret && name.length && slice_to_string(name, text, sizeof text);
    copy->out.failed |= !text_list_add(&copy->left_out, is_named ? text : "a value");
    return true;
}

/* A registry is still of use without the user and password in its URL. */
static void append_without_logins(struct buffer *out, struct slice text)
{
    while (slice_contains(text, SLICE("://"))) {
        size_t start = slice_find(text, SLICE("://")) + SLICE("://").length;
        buffer_append(out, slice_take(text, start));
        text = slice_drop(text, start);
        size_t end = 0;
        for (size_t i = 0; i < text.length && !strchr("/ \t\"'", text.data[i]); i++)
            end = text.data[i] == '@' ? i + 1 : end;
        text = slice_drop(text, end);
    }
    buffer_append(out, text);
}

static struct slice unquote(struct slice text)
{
    text = slice_trim(text);
    bool is_quoted = text.length > 1 && strchr("\"'", text.data[0]) &&
                     text.data[text.length - 1] == text.data[0];
    return is_quoted ? slice_drop(slice_take(text, text.length - 1), 1) : text;
}

static bool is_wanted(const struct copy *copy, struct slice section, struct slice key)
{
    char name[NAME_SIZE];
    (void)snprintf(name, sizeof name, "%.*s%s%.*s", SLICE_ARGS(section), section.length ? "." : "",
                   SLICE_ARGS(key));
    const char *const *glob = copy->keys;
    while (glob && *glob && fnmatch(*glob, name, FNM_CASEFOLD) != 0)
        glob++;
    return !glob || *glob;
}

/* Empty for a line that continues a value. pip takes a colon for an equals sign. */
static struct slice key_of(struct slice line)
{
    size_t end = slice_find_byte(line, '=');
    size_t colon = slice_find(line, SLICE(": "));
    struct slice key = slice_take(line, colon < end ? colon : end);
    bool is_key = key.length < line.length && !slice_contains(key, SLICE("://")) &&
                  !slice_contains(key, SLICE(",")) && !slice_contains(slice_trim(key), SLICE(" "));
    return is_key ? key : SLICE("");
}

struct place {
    struct slice header; /* the line that began the section, until it has been copied */
    struct slice section;
    bool keeps_value;
};

static void copy_line(struct copy *copy, struct place *place, struct slice line)
{
    struct slice key = key_of(line);
    if (key.length)
        place->keeps_value = is_wanted(copy, place->section, unquote(key));
    if (!place->keeps_value)
        return;
    SCOPED(buffer_release) struct buffer clean = BUFFER_UP_TO(line.length);
    append_without_logins(&clean, line);
    struct slice value = slice_drop(buffer_view(&clean), key.length ? key.length + 1 : 0);
    if (is_left_out(copy, unquote(key), unquote(value))) {
        place->keeps_value = !key.length;
        return;
    }
    if (place->header.length)
        buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(place->header));
    place->header = SLICE("");
    buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(buffer_view(&clean)));
}

/*
 * INI and TOML are read alike, by lines. That is enough to choose among them, and the lines that
 * stay are the user's own, so that no parser of ours can change what they mean.
 */
static void copy_lines(struct copy *copy, struct slice text)
{
    struct place place = {.keeps_value = !copy->keys};
    while (text.length) {
        struct slice line = slice_cut(&text, '\n');
        struct slice bare = slice_trim(line);
        if (!bare.length || strchr("#;", bare.data[0]))
            continue;
        struct slice header = slice_take(bare, slice_find(bare, SLICE(" #")));
        header = slice_trim(header);
        if (bare.data[0] != '[' || !slice_ends_with(header, SLICE("]"))) {
            copy_line(copy, &place, line);
            continue;
        }
        /* An empty table can mean something, unless only certain keys are wanted. */
        if (!copy->keys)
            buffer_printf(&copy->out, "%.*s\n", SLICE_ARGS(header));
        place = (struct place){copy->keys ? header : SLICE(""),
                               unquote(slice_drop(slice_take(header, header.length - 1), 1)),
                               !copy->keys};
    }
}

/* The depth is bounded by cJSON's own limit on nesting. */
static void prune(struct copy *copy, cJSON *parent, const char *parents_name)
{
    for (cJSON *item = parent->child, *next = NULL; item; item = next) {
        next = item->next;
        const char *name = item->string ? item->string : parents_name;
        if (!cJSON_IsString(item))
            prune(copy, item, name);
        else if (is_left_out(copy, slice_of(name), slice_of(item->valuestring)))
            cJSON_Delete(cJSON_DetachItemViaPointer(parent, item));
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

static void copy_json(struct copy *copy, const char *name, struct buffer *text)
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

static bool report(enum own_home_outcome outcome, const char *name)
{
    if (outcome == OWN_HOME_DIVERGED)
        text_notice("the command has changed its ~/%s, so it does not get your newer settings; "
                    "remove that file inside to get them",
                    name);
    return outcome != OWN_HOME_FAILED;
}

bool user_settings_give_text(const struct own_home *home, const char *name, struct slice text,
                             struct error *error)
{
    return report(own_home_give(home, name, text, error), name);
}

static bool give(const struct user_settings *settings, const char *name, const char *const *keys,
                 const char *defaults, struct error *error)
{
    SCOPED(copy_release)
    struct copy copy = {{settings->snapshot, {.shelf = settings->shelf}},
                        keys,
                        defaults,
                        .out = BUFFER_UP_TO(OWN_HOME_FILE_MAX)};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SETTINGS_MAX);
    char path[PATH_MAX];
    if (!user_file_path(path, name) || !user_settings_read(settings->home->mounts, path, &text))
        buffer_clear(&text);
    if (strstr(path_name(name), ".json"))
        copy_json(&copy, name, &text);
    else
        copy_lines(&copy, buffer_view(&text));
    if (redact_registered(settings->snapshot, &copy.out) == REDACTION_FAILED)
        return error_set(error, "cannot copy %s for the command", name);
    text_list_announce(&copy.left_out, "left out of the command's ~/%s, as they look secret", name);
    return user_settings_give_text(settings->home, name, buffer_view(&copy.out), error);
}

static const char *find_root_settings(const struct preset_run *preset, const char *name)
{
    for (size_t i = 0; geteuid() == 0 && i < preset->root_settings.count; i++) {
        struct slice json = slice_of(preset->root_settings.items[i]);
        if (slice_equal(slice_cut(&json, '='), slice_of(name)))
            return json.data;
    }
    return NULL;
}

bool user_settings_give_agents(const struct user_settings *settings,
                               const struct preset_run *preset, struct error *error)
{
    for (size_t i = 0; i < preset->settings.count; i++) {
        const char *name = preset->settings.items[i];
        if (!give(settings, name, NULL, find_root_settings(preset, name), error))
            return false;
    }
    return true;
}

bool user_settings_give_registries(const struct user_settings *settings, struct error *error)
{
    return give(settings, ".npmrc", npm_keys, NULL, error) &&
           give(settings, ".config/pip/pip.conf", pip_keys, NULL, error) &&
           give(settings, ".pip/pip.conf", pip_keys, NULL, error) &&
           give(settings, ".cargo/config.toml", cargo_keys, NULL, error) &&
           give(settings, ".cargo/config", cargo_keys, NULL, error);
}
