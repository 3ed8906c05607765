#include "proxy/audit/files/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WINDOW_MIN = 32 * 1024
};

void audit_source_release(struct audit_source *source)
{
    audit_archive_close(&source->archive);
    if (source->is_open)
        (void)close(source->fd);
    free(source->window);
    source->is_open = false;
    source->window = NULL;
    source->length = source->capacity = 0;
}

static enum audit_read open_form(struct audit_source *source, enum audit_form form,
                                 struct error *error)
{
    char path[PATH_MAX];
    if (!audit_path(source->folder, &source->name, form, path, error))
        return AUDIT_READ_ERROR;
    /* Without O_NONBLOCK, a pipe put in the file's place would hang us. */
    source->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (source->fd < 0) {
        bool missing = errno == ENOENT || errno == ENOTDIR;
        error_set_errno(error, "cannot read %s", path);
        return missing ? AUDIT_READ_MISSING : AUDIT_READ_ERROR;
    }
    source->is_open = true;
    if (form == AUDIT_FORM_PLAIN)
        return AUDIT_READ_LINE;
    source->archive = audit_archive_open(source->fd, form, error);
    if (source->archive)
        return AUDIT_READ_LINE;
    audit_source_release(source);
    return AUDIT_READ_SPOILED;
}

static enum audit_read turn_to(struct audit_source *source, const struct audit_name *name,
                               struct error *error)
{
    if (source->is_open && source->name.number == name->number &&
        audit_same_chain(&source->name, name))
        return AUDIT_READ_LINE;
    audit_source_release(source);
    source->name = *name;
    enum audit_read opened = AUDIT_READ_MISSING;
    for (enum audit_form form = 0; form < AUDIT_FORM_COUNT && opened == AUDIT_READ_MISSING; form++)
        opened = open_form(source, form, error);
    return opened;
}

uint64_t audit_source_size(struct audit_source *source, const struct audit_name *name)
{
    struct error ignored;
    struct stat status;
    if (turn_to(source, name, &ignored) != AUDIT_READ_LINE)
        return 0;
    if (source->archive)
        return audit_archive_size(source->archive);
    return fstat(source->fd, &status) == 0 ? (uint64_t)status.st_size : 0;
}

static bool read_plain(struct audit_source *source, uint64_t offset, size_t *size,
                       struct error *error)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(source->fd, source->window, *size, (off_t)offset));
    if (got < 0) {
        char name[AUDIT_FILE_NAME_SIZE];
        audit_name_format(&source->name, name);
        return error_set_errno(error, "cannot read audit/%s", name);
    }
    *size = (size_t)got;
    return true;
}

/* Always from the start of a line: a writer takes back a torn one, and puts another there. */
static bool fill(struct audit_source *source, uint64_t offset, size_t size, struct error *error)
{
    source->length = 0;
    if (size > source->capacity) {
        free(source->window);
        source->window = malloc(size);
        source->capacity = source->window ? size : 0;
    }
    if (!source->window)
        return error_set(error, "out of memory");
    if (source->archive ? !audit_archive_read(source->archive, offset, source->window, &size, error)
                        : !read_plain(source, offset, &size, error))
        return false;
    source->window_offset = offset;
    source->length = size;
    return true;
}

static bool take_line(const struct audit_source *source, uint64_t *offset, struct slice *text)
{
    if (*offset < source->window_offset)
        return false;
    struct slice rest =
        slice_drop((struct slice){source->window, source->length}, *offset - source->window_offset);
    *text = slice_take(rest, slice_find_byte(rest, '\n'));
    if (text->length == rest.length && rest.length < AUDIT_LINE_MAX)
        return false;
    *offset += text->length + (text->length < rest.length);
    return true;
}

enum audit_read audit_source_read(struct audit_source *source, const struct audit_name *name,
                                  uint64_t *offset, struct slice *text, struct error *error)
{
    enum audit_read opened = turn_to(source, name, error);
    if (opened != AUDIT_READ_LINE || take_line(source, offset, text))
        return opened;
    for (size_t size = WINDOW_MIN;; size *= 2) {
        if (!fill(source, *offset, size, error))
            return source->archive ? AUDIT_READ_SPOILED : AUDIT_READ_ERROR;
        if (take_line(source, offset, text))
            return AUDIT_READ_LINE;
        if (source->length < size)
            return source->length ? AUDIT_READ_TORN : AUDIT_READ_END;
    }
}
