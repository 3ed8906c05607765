#include "proxy/preset/preset.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/spelling.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/pattern.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* After its last refresh. A subscription's tokens outlast the 30 days of other captures. */
#define LOGIN_LIFETIME_MS (365 * 24 * 60 * 60 * 1000LL)

static bool copy_list(struct text_list *to, const struct text_list *from, struct error *error)
{
    return text_list_add_all(to, from) || error_no_memory(error);
}

static bool copy_host_names(struct text_list *to, const struct preset_secret *from,
                            struct error *error)
{
    for (size_t i = 0; i < from->hosts.count; i++) {
        struct pattern pattern;
        if (!pattern_parse(slice_of(from->hosts.items[i]), PATTERN_SECRET, &pattern, error))
            return false;
        if (!text_list_add(to, pattern.host.name))
            return error_no_memory(error);
    }
    return true;
}

bool preset_apply_capture(const struct preset_capture *from, struct capture_record *capture,
                          struct error *error)
{
    return copy_list(&capture->fields, &from->fields, error) &&
           copy_list(&capture->hosts, &from->hosts, error) &&
           copy_list(&capture->slots, &from->slots, error);
}

bool preset_make_login(const struct preset_capture *from, const char *agent,
                       struct capture_record *capture, struct error *error)
{
    if (!capture_record_init(capture, from->pattern, clock_wall_ms(), error))
        return false;
    capture->lifetime_ms = LOGIN_LIFETIME_MS;
    return record_set_text(&capture->agent, agent, error) &&
           preset_apply_capture(from, capture, error) && capture_record_check(capture, error);
}

bool preset_apply(const struct preset *preset, struct secret_record *secret, struct error *error)
{
    const struct preset_secret *from = &preset->secret;
    secret->mask_leaks = from->mask_leaks;
    return record_set_text(&secret->preset, preset->name, error) &&
           copy_list(&secret->kind_options, &from->kind_options, error) &&
           copy_list(&secret->hosts, &from->hosts, error) &&
           copy_list(&secret->companions, &from->companions, error) &&
           copy_list(&secret->slots, &from->slots, error) &&
           copy_list(&secret->methods, &from->methods, error) &&
           (!preset->file || copy_list(&secret->minting, &from->minting, error)) &&
           copy_host_names(&secret->login.usual_hosts, from, error) &&
           record_set_text(&secret->login.git_user, from->login.git_user, error) &&
           copy_list(&secret->login.env, &from->login.env, error) &&
           copy_list(&secret->login.env_elsewhere, &from->login.env_elsewhere, error) &&
           copy_list(&secret->login.files, &from->login.files, error);
}

static bool add_vendor(struct overlay *overlay, const char *name, struct preset *preset,
                       struct error *error)
{
    for (size_t i = 0; i < preset->secret.companions.count; i++) {
        const char *companion = preset->secret.companions.items[i];
        if (strchr(companion, '/') && !text_list_add(&overlay->uploads, companion))
            return error_no_memory(error);
    }
    /* Without its capture, a coding agent's login is one more call that mints. */
    for (size_t i = 0; i < preset->run.capture_count; i++) {
        const char *path = strchr(preset->run.captures[i].pattern, '/');
        if (path && !text_list_add(&preset->secret.minting, path))
            return error_no_memory(error);
    }
    if (!preset->secret.minting.count)
        return true;
    if (overlay->vendor_count == OVERLAY_VENDORS_MAX)
        return error_set(error, "too many presets list minting calls");
    struct vendor *vendor = &overlay->vendors[overlay->vendor_count++];
    vendor->domain = kind_of(&(struct secret_record){.kind = preset->secret.kind})->domain;
    vendor->is_coding_agent = preset->run.commands.count > 0;
    const char *endpoint = preset->capture.pattern;
    return record_set_text(&vendor->preset, name, error) &&
           copy_host_names(&vendor->hosts, &preset->secret, error) &&
           record_set_text(&vendor->login_path, endpoint ? strchr(endpoint, '/') : NULL, error) &&
           minting_list_parse(&vendor->minting, &preset->secret.minting, error);
}

/* A coding agent's rules bring its own list, and those of its keys' presets. */
static bool bind_rules(struct overlay *overlay, const char *name, struct preset *preset,
                       struct error *error)
{
    for (size_t i = 0; i < overlay->vendor_count; i++) {
        struct vendor *vendor = &overlay->vendors[i];
        bool binds = vendor->is_coding_agent && text_equal(vendor->preset, name);
        for (size_t k = 0; k < preset->run.key_count; k++)
            binds |= text_equal(vendor->preset, preset->run.keys[k].preset);
        for (size_t k = 0; binds && k < preset->rule_count; k++) {
            if (!text_list_add(&vendor->rules, preset->rules[k].pattern))
                return error_no_memory(error);
        }
    }
    return true;
}

static bool visit_builtins(struct overlay *overlay,
                           bool (*visit)(struct overlay *, const char *name, struct preset *,
                                         struct error *),
                           struct error *error)
{
    for (const struct builtin_preset *builtin = builtin_presets; builtin->name; builtin++) {
        SCOPED(preset_release) struct preset preset = {0};
        if (!preset_parse(slice_of(builtin->text), &preset, error) ||
            !visit(overlay, builtin->name, &preset, error))
            return error_prefix(error, "the built-in preset %s", builtin->name);
    }
    return true;
}

bool preset_add_vendors(struct overlay *overlay, struct error *error)
{
    return visit_builtins(overlay, add_vendor, error) && visit_builtins(overlay, bind_rules, error);
}

static bool check_typed(const struct text_list *patterns, enum pattern_use use, struct error *error)
{
    for (size_t i = 0; i < patterns->count; i++) {
        if (!pattern_check_typed(patterns->items[i], use, error))
            return false;
    }
    return true;
}

static bool check_capture(const struct preset_capture *capture, struct error *error)
{
    return (!capture->pattern || pattern_check_endpoint(capture->pattern, error)) &&
           check_typed(&capture->hosts, PATTERN_SECRET, error);
}

bool preset_check_patterns(const struct preset *preset, struct error *error)
{
    bool sound = check_typed(&preset->secret.hosts, PATTERN_SECRET, error) &&
                 check_typed(&preset->secret.companions, PATTERN_SECRET, error) &&
                 check_typed(&preset->run.deny, PATTERN_DENY, error) &&
                 check_capture(&preset->capture, error);
    for (size_t i = 0; sound && i < preset->rule_count; i++)
        sound = pattern_check_typed(preset->rules[i].pattern, PATTERN_ALLOW, error);
    for (size_t i = 0; sound && i < preset->run.capture_count; i++)
        sound = check_capture(&preset->run.captures[i], error);
    return sound || error_prefix(error, "the preset %s", preset->name);
}

#define EXTENSION ".json"

static struct preset *add_preset(struct preset_list *preset_list, const char *name,
                                 struct error *error)
{
    struct preset *items = reallocarray(preset_list->items, preset_list->count + 1, sizeof *items);
    if (!items) {
        error_no_memory(error);
        return NULL;
    }
    preset_list->items = items;
    struct preset *preset = &items[preset_list->count++];
    *preset = (struct preset){0};
    return record_set_text(&preset->name, name, error) ? preset : NULL;
}

static bool check_variables(const struct preset_list *preset_list, const struct preset *preset,
                            struct error *error)
{
    const struct text_list *variables = &preset->secret.variables;
    for (size_t i = 0; i < variables->count; i++) {
        const struct preset *first = preset_list_find_variable(preset_list, variables->items[i]);
        if (first != preset)
            return error_set(error, "the preset %s has the variable %s too", first->name,
                             variables->items[i]);
    }
    return true;
}

static bool load_file(struct preset_list *preset_list, const char *path, const char *name,
                      struct error *error)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return error_set_errno(error, "cannot open %s", path);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRESET_FILE_MAX);
    if (!text_file_read(fd, path, &text, error))
        return false;
    struct preset *preset = add_preset(preset_list, name, error);
    return (preset && record_check_name("preset", name, error) &&
            record_set_text(&preset->file, path, error) &&
            preset_parse(buffer_view(&text), preset, error) &&
            check_variables(preset_list, preset, error)) ||
           error_prefix(error, "%s", path);
}

/* Other files, such as an editor's backups, are passed over. */
static bool load_folder(struct preset_list *preset_list, const char *path, struct error *error)
{
    SCOPED(folder_close) DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || errno == ENOTDIR ||
               error_set_errno(error, "cannot open %s", path);
    for (const struct dirent *entry = NULL; (entry = folder_next(folder));) {
        struct slice stem = slice_of(entry->d_name);
        if (entry->d_name[0] == '.' || !slice_ends_with(stem, SLICE(EXTENSION)))
            continue;
        stem.length -= strlen(EXTENSION);
        char name[NAME_MAX + 1];
        char file[PATH_MAX];
        if (!slice_to_string(stem, name, sizeof name) ||
            !path_join(file, path, entry->d_name, error) ||
            !load_file(preset_list, file, name, error))
            return false;
    }
    return true;
}

_Static_assert(offsetof(struct preset, name) == 0, "text_order sorts presets by name");

bool preset_list_load(struct preset_list *preset_list, const char *home, struct error *error)
{
    char folder[PATH_MAX];
    if (home &&
        !(path_join(folder, home, "presets", error) && load_folder(preset_list, folder, error)))
        return false;
    for (const struct builtin_preset *builtin = builtin_presets; builtin->name; builtin++) {
        if (preset_list_find(preset_list, builtin->name))
            continue;
        struct preset *preset = add_preset(preset_list, builtin->name, error);
        if (!preset || !preset_parse(slice_of(builtin->text), preset, error))
            return error_prefix(error, "the built-in preset %s", builtin->name);
    }
    qsort(preset_list->items, preset_list->count, sizeof *preset_list->items, text_order);
    return true;
}

void preset_list_release(struct preset_list *preset_list)
{
    for (size_t i = 0; i < preset_list->count; i++)
        preset_release(&preset_list->items[i]);
    free(preset_list->items);
    *preset_list = (struct preset_list){0};
}

const struct preset *preset_list_find(const struct preset_list *preset_list, const char *name)
{
    for (size_t i = 0; i < preset_list->count; i++) {
        if (strcmp(preset_list->items[i].name, name) == 0)
            return &preset_list->items[i];
    }
    return NULL;
}

/* `offset` is that of a list within a preset. */
static const struct preset *find_listing(const struct preset_list *preset_list, size_t offset,
                                         const char *text)
{
    const struct preset *found = NULL;
    for (size_t i = 0; i < preset_list->count; i++) {
        const struct preset *preset = &preset_list->items[i];
        const struct text_list *list = (const void *)((const char *)preset + offset);
        if (text_list_has(list, text) && (!found || (preset->file && !found->file)))
            found = preset;
    }
    return found;
}

const struct preset *preset_list_require(const struct preset_list *preset_list, const char *name,
                                         struct error *error)
{
    const struct preset *preset = preset_list_find(preset_list, name);
    if (preset)
        return preset;
    struct spelling guess = {.typed = slice_of(name)};
    for (size_t i = 0; i < preset_list->count; i++)
        spelling_consider(&guess, preset_list->items[i].name);
    if (guess.best)
        error_set(error, "there is no such preset; did you mean %s?", guess.best);
    else
        error_set(error, "there is no such preset; 'coatcheck preset list' shows them all");
    return NULL;
}

const struct preset *preset_list_find_variable(const struct preset_list *preset_list,
                                               const char *variable)
{
    return find_listing(preset_list, offsetof(struct preset, secret.variables), variable);
}

const struct preset *preset_list_find_command(const struct preset_list *preset_list,
                                              const char *command)
{
    return find_listing(preset_list, offsetof(struct preset, run.commands), command);
}
