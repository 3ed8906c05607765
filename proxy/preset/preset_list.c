#include "proxy/preset/preset_list.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/file.h"
#include "proxy/base/text_file.h"
#include "proxy/preset/builtin.h"

#define EXTENSION ".json"

static struct preset *add_preset(struct preset_list *preset_list, const char *name,
                                 struct error *error)
{
    struct preset *items = reallocarray(preset_list->items, preset_list->count + 1, sizeof *items);
    if (!items) {
        error_set(error, "out of memory");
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
    for (const struct dirent *entry = NULL; (entry = readdir(folder));) {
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

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct preset *)a)->name, ((const struct preset *)b)->name);
}

bool preset_list_load(struct preset_list *preset_list, const char *home, struct error *error)
{
    char folder[PATH_MAX];
    if (!path_join(folder, home, "presets", error) || !load_folder(preset_list, folder, error))
        return false;
    for (const struct builtin_preset *builtin = builtin_presets; builtin->name; builtin++) {
        if (preset_list_find(preset_list, builtin->name))
            continue;
        struct preset *preset = add_preset(preset_list, builtin->name, error);
        if (!preset || !preset_parse(slice_of(builtin->text), preset, error))
            return error_prefix(error, "the built-in preset %s", builtin->name);
    }
    qsort(preset_list->items, preset_list->count, sizeof *preset_list->items, compare_names);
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
