#include "proxy/base/pem.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"

bool pem_file_read(struct pem *pem, const char *path, size_t limit_mib, struct error *error)
{
    /*
     * `--key "$(cat FILE)"` is a likely mistake. The "path" is then a private key, which an error
     * must not repeat.
     */
    SCOPED(pem_release) struct pem pasted = {0};
    if (strstr(path, "-----") || strchr(path, '\n') ||
        pem_read(&pasted, slice_of(path), ERROR_IGNORED))
        return error_set(error, "give the name of a file, not its content");

    bool piped = strcmp(path, "-") == 0;
    const char *name = piped ? "stdin" : path;
    SCOPED(file_close) int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot read %s", name);
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(limit_mib * 1024 * 1024);
    if (!file_read(fd, name, &raw, error))
        return false;
    if (raw.failed)
        return error_set(error, "%s is over %zu MiB, which is too much for a CA", name, limit_mib);
    if (!buffer_length(&raw))
        return error_set(error, "%s is empty", name);
    return pem_read(pem, buffer_view(&raw), error) || error_prefix(error, "%s", name);
}
