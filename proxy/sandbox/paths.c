#include "proxy/sandbox/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "tokenizer/base/encode.h"

enum {
    LINKS_MAX = 40 /* as in the kernel: path_resolution(7) */
};

bool path_is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 &&
           (length == 1 || !path[length] || path[length] == '/');
}

bool path_holds(const char *folder, const char *path)
{
    char real[PATH_MAX];
    return path && realpath(path, real) && path_is_within(real, folder);
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

void path_parent(char parent[static PATH_MAX], const char *path)
{
    size_t length = (size_t)(path_name(path) - path);
    length -= length > 1;
    memmove(parent, path, length);
    parent[length] = '\0';
}

bool name_fits_any(const char *name, const char *const *globs, int flags)
{
    while (*globs && fnmatch(*globs, name, flags) != 0)
        globs++;
    return *globs != NULL;
}

bool path_from(char path[static PATH_MAX], const char *folder, struct slice name)
{
    size_t start =
        slice_starts_with(name, SLICE("/")) ? 0 : strlen(folder) + (strcmp(folder, "/") != 0);
    if (start + name.length >= PATH_MAX || slice_find_byte(name, '\0') < name.length)
        return false;
    /* Either may lie in `path` itself. */
    if (name.length)
        memmove(path + start, name.data, name.length);
    if (start) {
        memmove(path, folder, start - 1);
        path[start - 1] = '/';
    }
    path[start + name.length] = '\0';
    return true;
}

/* Replaces the link `real` by its target, at the front of what is left of the path. */
static bool follow_link(char real[static PATH_MAX], char pending[static PATH_MAX],
                        struct slice rest, path_link_visitor *visit, void *context)
{
    char target[PATH_MAX];
    ssize_t length = readlink(real, target, sizeof target - 1);
    if (length <= 0)
        return false;
    target[length] = '\0';
    if (visit && !visit(context, real, target))
        return false;
    path_parent(real, target[0] == '/' ? "/" : real);
    while (slice_starts_with(rest, SLICE("/")))
        rest = slice_drop(rest, 1);
    return path_from(pending, target, rest);
}

enum path_outcome path_resolve(const char *path, char real[static PATH_MAX],
                               path_link_visitor *visit, void *context)
{
    char pending[PATH_MAX];
    if (path[0] != '/' || !slice_to_string(slice_of(path), pending, sizeof pending))
        return PATH_FAILED;
    path_parent(real, "/");
    unsigned links = 0;
    for (struct slice rest = slice_of(pending); rest.length;) {
        struct slice name = slice_cut(&rest, '/');
        if (slice_equal(name, SLICE("..")))
            path_parent(real, real);
        if (slice_starts_with(SLICE(".."), name))
            continue;
        struct stat status;
        if (!path_from(real, real, name))
            return PATH_FAILED;
        if (lstat(real, &status))
            return errno != ENOENT ? PATH_FAILED
                   : rest.length   ? PATH_FOLDER_MISSING
                                   : PATH_LAST_MISSING;
        if (!S_ISLNK(status.st_mode))
            continue;
        if (++links > LINKS_MAX || !follow_link(real, pending, rest, visit, context))
            return PATH_FAILED;
        rest = slice_of(pending);
    }
    return PATH_FOUND;
}

static bool refuse_link(void *context, const char *link, const char *target)
{
    (void)context, (void)link, (void)target;
    return false;
}

bool path_resolve_plain(const char *folder, struct slice name, char real[static PATH_MAX])
{
    bool has_name = false;
    for (struct slice rest = name; rest.length;) {
        struct slice step = slice_cut(&rest, '/');
        if (has_name && slice_equal(step, SLICE("..")))
            return false;
        has_name |= !slice_starts_with(SLICE(".."), step);
    }
    char path[PATH_MAX];
    return path_from(path, folder, name) &&
           path_resolve(path, real, refuse_link, NULL) == PATH_FOUND;
}

int path_open(int root, const char *path, int flags)
{
    /* Opening a FIFO or a terminal must neither wait nor take it over. */
    int harmless = flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY;
    struct open_how how = {
        .flags = (unsigned)(flags | harmless | O_NOFOLLOW | O_CLOEXEC),
        .resolve = RESOLVE_NO_SYMLINKS,
    };
    if (root != AT_FDCWD)
        path = path[1] ? path + 1 : ".";
    return (int)syscall(SYS_openat2, root, path, &how, sizeof how);
}

bool path_read_file(const char *path, struct buffer *out)
{
    SCOPED(file_close) int fd = path_open(AT_FDCWD, path, O_RDONLY);
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           file_read(fd, path, out, ERROR_IGNORED) && !out->failed;
}

/* With the time of its birth, since the number of a deleted file's inode is soon used again. */
struct file_identity path_identity(int folder, const char *name)
{
    struct file_identity identity = {""};
    struct statx status = {0};
    if (statx(folder, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH, STATX_INO | STATX_BTIME,
              &status) == 0)
        (void)snprintf(identity.text, sizeof identity.text, "%020llu:%lld.%u", status.stx_ino,
                       status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    return identity;
}

bool path_digest(const char *path, char digest[static PATH_DIGEST_SIZE])
{
    unsigned char hash[SHA256_DIGEST_LENGTH];
    if (!SHA256((const unsigned char *)path, strlen(path), hash))
        return false;
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(PATH_DIGEST_SIZE);
    hex_encode(&hex, (struct slice){(const char *)hash, PATH_DIGEST_SIZE / 2});
    return !hex.failed && slice_to_string(buffer_view(&hex), digest, PATH_DIGEST_SIZE);
}

struct descriptor_path path_of_descriptor(int fd, const char *name)
{
    struct descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d%s%.*s", fd, name[0] ? "/" : "",
                   NAME_MAX, name);
    return path;
}

/* The name is random, so that a command cannot take it first. */
bool path_move_aside(int folder, const char *name, const char *suffix,
                     char moved[static NAME_MAX + 1])
{
    uint32_t number = 0;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return false;
    (void)snprintf(moved, NAME_MAX + 1, "%.200s.%.20s-%08x", name, suffix, number);
    return renameat(folder, name, folder, moved) == 0;
}
