#include "proxy/preset/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/preset/builtin.h"
#include "proxy/store/file.h"
#include "proxy/store/text_file.h"

#define EXTENSION ".json"

static struct preset *add_preset(struct shelf *shelf, const char *name, struct error *error)
{
    struct preset *items = reallocarray(shelf->items, shelf->count + 1, sizeof *items);
    if (!items) {
        error_set(error, "out of memory");
        return NULL;
    }
    shelf->items = items;
    struct preset *preset = &items[shelf->count++];
    *preset = (struct preset){0};
    return record_set_text(&preset->name, name, error) ? preset : NULL;
}

static bool check_variables(const struct shelf *shelf, const struct preset *preset,
                            struct error *error)
{
    const struct text_list *variables = &preset->secret.variables;
    for (size_t i = 0; i < variables->count; i++) {
        const struct preset *first = shelf_find_variable(shelf, variables->items[i]);
        if (first != preset)
            return error_set(error, "the preset %s has the variable %s too", first->name,
                             variables->items[i]);
    }
    return true;
}

static bool load_file(struct shelf *shelf, const char *path, const char *name, struct error *error)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return error_set_errno(error, "cannot open %s", path);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRESET_FILE_MAX);
    if (!text_file_read(fd, path, &text, error))
        return false;
    struct preset *preset = add_preset(shelf, name, error);
    return (preset && record_check_name("preset", name, error) &&
            record_set_text(&preset->file, path, error) &&
            preset_parse(buffer_view(&text), preset, error) &&
            check_variables(shelf, preset, error)) ||
           error_prefix(error, "%s", path);
}

/* Other files, such as an editor's backups, are passed over. */
static bool load_folder(struct shelf *shelf, const char *path, struct error *error)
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
            !path_join(file, path, entry->d_name, error) || !load_file(shelf, file, name, error))
            return false;
    }
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct preset *)a)->name, ((const struct preset *)b)->name);
}

bool shelf_load(struct shelf *shelf, const char *home, struct error *error)
{
    char folder[PATH_MAX];
    if (!path_join(folder, home, "presets", error) || !load_folder(shelf, folder, error))
        return false;
    for (const struct builtin_preset *builtin = builtin_presets; builtin->name; builtin++) {
        if (shelf_find(shelf, builtin->name))
            continue;
        struct preset *preset = add_preset(shelf, builtin->name, error);
        if (!preset || !preset_parse(slice_of(builtin->text), preset, error))
            return error_prefix(error, "the built-in preset %s", builtin->name);
    }
    qsort(shelf->items, shelf->count, sizeof *shelf->items, compare_names);
    return true;
}

void shelf_release(struct shelf *shelf)
{
    for (size_t i = 0; i < shelf->count; i++)
        preset_release(&shelf->items[i]);
    free(shelf->items);
    *shelf = (struct shelf){0};
}

const struct preset *shelf_find(const struct shelf *shelf, const char *name)
{
    for (size_t i = 0; i < shelf->count; i++) {
        if (strcmp(shelf->items[i].name, name) == 0)
            return &shelf->items[i];
    }
    return NULL;
}

/* `offset` is that of a list within a preset. */
static const struct preset *find_listing(const struct shelf *shelf, size_t offset, const char *text)
{
    const struct preset *found = NULL;
    for (size_t i = 0; i < shelf->count; i++) {
        const struct preset *preset = &shelf->items[i];
        const struct text_list *list = (const void *)((const char *)preset + offset);
        if (text_list_has(list, text) && (!found || (preset->file && !found->file)))
            found = preset;
    }
    return found;
}

const struct preset *shelf_find_variable(const struct shelf *shelf, const char *variable)
{
    return find_listing(shelf, offsetof(struct preset, secret.variables), variable);
}

const struct preset *shelf_find_command(const struct shelf *shelf, const char *command)
{
    return find_listing(shelf, offsetof(struct preset, run.commands), command);
}
