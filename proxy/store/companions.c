#include "proxy/store/companions.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "tokenizer/base/encode.h"

#define LABEL "file "

enum {
    CONTENT_MAX = 1024 * 1024
};

struct companion {
    const char *folder;
    const char *names; /* a pattern of fnmatch(3) */
    enum file_clash clash;
    size_t start_only; /* how many bytes are kept; 0 for all */
};

static const struct companion companions[] = {
    {"presets", "*.json", FILE_REPLACE, 0},
    {"runs", "run-*", FILE_KEEP, 0}, /* one that is there may be locked by a live run */
    /* A meter starts with its count of uses. One that is there has counted on since. */
    {"meters", "*", FILE_KEEP, sizeof(uint64_t)},
};

static bool matches(const struct companion *companion, const char *name)
{
    return fnmatch(companion->names, name, FNM_PATHNAME | FNM_PERIOD) == 0;
}

static bool read_start(int fd, const char *path, size_t size, struct buffer *content,
                       struct error *error)
{
    char *room = buffer_reserve(content, size);
    ssize_t got = room ? read(fd, room, size) : -1;
    if (got < 0)
        return error_set_errno(error, "cannot read %s", path);
    buffer_commit(content, (size_t)got);
    return true;
}

static bool dump_file(const struct companion *companion, const char *folder, const char *name,
                      struct buffer *lines, struct error *error)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, error))
        return false;
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT || error_set_errno(error, "cannot read %s", path);
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(CONTENT_MAX);
    if (!(companion->start_only ? read_start(fd, path, companion->start_only, &content, error)
                                : file_read(fd, path, &content, error)))
        return false;
    buffer_printf(lines, LABEL "%s ", companion->folder);
    base64_encode(lines, slice_of(name));
    buffer_append_byte(lines, ' ');
    base64_encode(lines, buffer_view(&content));
    buffer_append_byte(lines, '\n');
    return !content.failed || error_set(error, "%s is too large for a backup", path);
}

static bool dump_folder(const struct home *home, const struct companion *companion,
                        struct buffer *lines, struct error *error)
{
    char folder[PATH_MAX];
    if (!path_join(folder, home_path(home), companion->folder, error))
        return false;
    DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || errno == ENOTDIR ||
               error_set_errno(error, "cannot read %s", folder);
    bool dumped = true;
    for (const struct dirent *entry = NULL; dumped && (entry = readdir(listing));) {
        if (matches(companion, entry->d_name))
            dumped = dump_file(companion, folder, entry->d_name, lines, error);
    }
    closedir(listing);
    return dumped;
}

bool companions_dump(const struct home *home, struct buffer *lines, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    for (size_t i = 0; i < COUNT_OF(companions); i++) {
        if (!dump_folder(home, &companions[i], lines, error))
            return false;
    }
    return true;
}

struct slice companions_cut(struct slice *lines)
{
    const struct slice all = *lines;
    while (slice_starts_with(*lines, SLICE(LABEL)))
        (void)slice_cut(lines, '\n');
    return slice_take(all, all.length - lines->length);
}

static const struct companion *find(struct slice folder, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(companions); i++) {
        if (slice_equal(folder, slice_of(companions[i].folder)) && matches(&companions[i], name))
            return &companions[i];
    }
    return NULL;
}

struct saved_file {
    const struct companion *companion;
    char folder[PATH_MAX], path[PATH_MAX];
    struct buffer content;
};

static void saved_file_release(struct saved_file *file)
{
    buffer_release(&file->content);
}

static bool read_line(const char *home, struct slice line, struct saved_file *file,
                      struct error *error)
{
    (void)slice_cut(&line, ' ');
    const struct slice folder_name = slice_cut(&line, ' ');
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(NAME_MAX);
    file->content = BUFFER_UP_TO(CONTENT_MAX);
    if (!base64_decode(&name, slice_cut(&line, ' ')) || !base64_decode(&file->content, line) ||
        name.failed || file->content.failed)
        return error_set(error, "cannot decode a file");
    file->companion = find(folder_name, buffer_string(&name));
    if (!file->companion)
        return error_set(error, "there are files of a newer coatcheck; upgrade coatcheck");
    return path_join(file->folder, home, file->companion->folder, error) &&
           path_join(file->path, file->folder, buffer_string(&name), error);
}

/* One that cannot be read may hold anything. */
static bool differs(const struct saved_file *file)
{
    SCOPED(file_close) int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno != ENOENT && errno != ENOTDIR;
    SCOPED(buffer_release) struct buffer present = BUFFER_UP_TO(CONTENT_MAX);
    struct error ignored;
    return !file_read(fd, file->path, &present, &ignored) || present.failed ||
           !slice_equal(buffer_view(&present), buffer_view(&file->content));
}

bool companions_compare(const char *home, struct slice lines, companions_visitor *note,
                        void *context, struct error *error)
{
    struct owner owner = {0};
    struct error none_yet;
    if (!owner_find(home, &owner, &none_yet))
        owner = (struct owner){0};
    ACT_AS_OWNER(owner);
    while (lines.length) {
        SCOPED(saved_file_release) struct saved_file file = {0};
        if (!read_line(home, slice_cut(&lines, '\n'), &file, error))
            return false;
        if (file.companion && file.companion->clash == FILE_REPLACE && differs(&file) &&
            !note(context, file.path, error))
            return false;
    }
    return true;
}

bool companions_load(const struct home *home, struct slice lines, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    while (lines.length) {
        SCOPED(saved_file_release) struct saved_file file = {0};
        if (!read_line(home_path(home), slice_cut(&lines, '\n'), &file, error) || !file.companion ||
            !folder_make(file.folder, S_IRWXU, error) ||
            !file_publish(file.path, buffer_view(&file.content), S_IRUSR | S_IWUSR,
                          file.companion->clash, error))
            return false;
    }
    return true;
}
