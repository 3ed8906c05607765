#include "proxy/base/pem.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"

const char *pem_file_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "stdin" : path;
}

bool pem_file_load(struct buffer *raw, const char *path, struct error *error)
{
    /*
     * `--key "$(cat FILE)"` is a likely mistake. The "path" is then a private key, which an error
     * must not repeat.
     */
    SCOPED(pem_release) struct pem pasted = {0};
    if (strstr(path, "-----") || strchr(path, '\n') ||
        pem_read(&pasted, slice_of(path), ERROR_IGNORED))
        return error_set(error, "give the name of a file, not its content");

    const char *name = pem_file_name(path);
    SCOPED(file_close) int fd = name != path ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot read %s", name);
    if (!file_read(fd, name, raw, error))
        return false;
    if (raw->failed)
        return error_set(error, "%s is over %zu MiB, which is too much for a CA", name,
                         raw->limit >> 20);
    return buffer_length(raw) || error_set(error, "%s is empty", name);
}

bool pem_file_read(struct pem *pem, const char *path, size_t limit_mib, struct error *error)
{
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(limit_mib << 20);
    return pem_file_load(&raw, path, error) && (pem_read(pem, buffer_view(&raw), error) ||
                                                error_prefix(error, "%s", pem_file_name(path)));
}
