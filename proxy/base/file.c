#include "proxy/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <libgen.h>
#include <poll.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    READ_SIZE = 16 * 1024,

    UTF8_CHARACTER_MAX = 4,
};

PRINTF_LIKE(3, 4)
static bool path_format(char path[static PATH_MAX], struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return (length >= 0 && length < PATH_MAX) || error_set(error, "a path is too long");
}

bool path_join(char path[static PATH_MAX], const char *folder, const char *name,
               struct error *error)
{
    return path_format(path, error, "%s/%s", folder, name);
}

bool path_of_xdg(char path[static PATH_MAX], const char *variable, const char *fallback,
                 struct error *error)
{
    /* The XDG Base Directory Specification has a relative path ignored. */
    const char *base = getenv(variable);
    if (base && base[0] == '/')
        return path_join(path, base, "coatcheck", error);

    const char *user_home = getenv("HOME");
    if (!user_home || !user_home[0]) {
        const struct passwd *user = getpwuid(geteuid());
        user_home = user ? user->pw_dir : NULL;
    }
    if (!user_home)
        return error_set(error, "neither %s nor HOME is set", variable);
    return path_format(path, error, "%s/%s/coatcheck", user_home, fallback);
}

static bool make_one_folder(const char *path, mode_t mode, struct error *error)
{
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) || error_set(error, "%s is not a folder", path);
    return mkdir(path, mode) == 0 || errno == EEXIST ||
           error_set_errno(error, "cannot create %s", path);
}

bool folder_make(const char *path, mode_t mode, struct error *error)
{
    char partial[PATH_MAX];
    if (!path_join(partial, path, "", error))
        return false;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!make_one_folder(partial, mode, error))
            return false;
        *slash = '/';
    }
    return true;
}

int folder_lock(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX))) {
        error_set_errno(error, "cannot lock %s", path);
        file_close(&fd);
    }
    return fd;
}

sigset_t stop_signals_block(void)
{
    sigset_t stops;
    sigset_t before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTSTP);
    sigaddset(&stops, SIGTTIN);
    sigaddset(&stops, SIGTTOU);
    pthread_sigmask(SIG_BLOCK, &stops, &before);
    return before;
}

void stop_signals_restore(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

bool folder_sync(const char *path, struct error *error)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some file systems cannot sync a folder, and say so with EINVAL. */
    return (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) ||
           error_set_errno(error, "cannot sync %s", path);
}

const struct dirent *folder_next(DIR *folder)
{
    const struct dirent *entry = readdir(folder);
    while (entry && slice_starts_with(SLICE(".."), slice_of(entry->d_name)))
        entry = readdir(folder);
    return entry;
}

void folder_close(DIR **folder)
{
    if (*folder)
        closedir(*folder);
    *folder = NULL;
}

void file_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

bool file_read(int fd, const char *name, struct buffer *out, struct error *error)
{
    char block[READ_SIZE];
    ssize_t size = 0;
    while (!out->failed && (size = TEMP_FAILURE_RETRY(read(fd, block, sizeof block))) > 0)
        buffer_append(out, (struct slice){block, (size_t)size});
    explicit_bzero(block, sizeof block);
    return size >= 0 || error_set_errno(error, "cannot read %s", name);
}

bool file_write(int fd, struct slice content)
{
    while (content.length) {
        ssize_t size = TEMP_FAILURE_RETRY(write(fd, content.data, content.length));
        if (size < 0)
            return false;
        content = slice_drop(content, (size_t)size);
    }
    return true;
}

static bool move_into_place(const char *draft, const char *path, enum file_clash clash)
{
    if (clash == FILE_REPLACE)
        return rename(draft, path) == 0;
    /* A file system may have either of these and lack the other. */
    return renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0 ||
           link(draft, path) == 0 || errno == EEXIST;
}

bool file_publish(const char *path, struct slice content, mode_t mode, enum file_clash clash,
                  struct error *error)
{
    char draft[PATH_MAX];
    if (!path_format(draft, error, "%s.XXXXXX", path))
        return false;
    SCOPED(file_close) int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot create %s", path);

    bool published = file_write(fd, content) && fchmod(fd, mode) == 0 && fsync(fd) == 0 &&
                     move_into_place(draft, path, clash);
    if (!published)
        error_set_errno(error, "cannot write %s", path);
    unlink(draft);
    return published && folder_sync(dirname(draft), error);
}

/* Windows PowerShell's `>` writes UTF-16. The byte order mark tells iconv which kind. */
static bool convert_utf16(struct buffer *in, struct buffer *out)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    char *rest = buffer_bytes(in);
    size_t left = buffer_length(in);
    for (size_t before = 0; left && left != before;) {
        char character[UTF8_CHARACTER_MAX];
        char *end = character;
        size_t room = sizeof character;
        before = left;
        (void)iconv(converter, &rest, &left, &end, &room);
        buffer_append(out, (struct slice){character, sizeof character - room});
    }
    iconv_close(converter);
    return !left;
}

static void unify_line_ends(struct buffer *text)
{
    char *bytes = buffer_bytes(text);
    size_t length = buffer_length(text);
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] != '\r')
            bytes[kept++] = bytes[i];
        else if (i + 1 == length || bytes[i + 1] != '\n')
            bytes[kept++] = '\n';
    }
    buffer_truncate(text, kept);
}

bool text_file_read(int fd, const char *name, struct buffer *out, struct error *error)
{
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(out->limit);
    if (!file_read(fd, name, &raw, error))
        return false;
    struct slice bytes = buffer_view(&raw);
    bool decoded = true;
    if (slice_starts_with(bytes, SLICE("\xff\xfe")) || slice_starts_with(bytes, SLICE("\xfe\xff")))
        decoded = convert_utf16(&raw, out);
    else
        buffer_append(out, bytes);
    if (raw.failed || out->failed)
        return error_set(error, "%s is too long: the limit is %zu KiB", name, out->limit / 1024);

    const struct slice mark = SLICE("\xef\xbb\xbf");
    while (slice_starts_with(buffer_view(out), mark))
        buffer_drain(out, mark.length);
    if (!decoded || slice_contains(buffer_view(out), SLICE("\0")))
        return error_set(error, "%s is not text; save it as UTF-8", name);
    unify_line_ends(out);
    return true;
}

size_t text_file_line(struct slice text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset && i < text.length; i++)
        line += text.data[i] == '\n';
    return line;
}

bool stderr_has_room(void)
{
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

static bool lock_byte(int fd, off_t byte, short type)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return fd >= 0 && fcntl(fd, F_OFD_SETLK, &range) == 0;
}

/* Only a write lock shows that nobody else has one. A read lock then keeps out the next. */
bool file_try_lock(const char *path, off_t byte, int *lock)
{
    int writable = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    bool is_won = lock_byte(writable, byte, F_WRLCK) && lock_byte(writable, byte, F_RDLCK);
    *lock = is_won ? open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW) : -1;
    bool is_held = is_won && lock_byte(*lock, byte, F_RDLCK);
    int cause = errno;
    if (!is_held)
        file_close(lock);
    file_close(&writable);
    errno = cause;
    return is_held || cause == EAGAIN;
}

bool file_test_lock(const char *path, off_t byte, bool *is_locked)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    bool is_tested = fd >= 0 && fcntl(fd, F_OFD_GETLK, &range) == 0;
    int cause = errno;
    file_close(&fd);
    errno = cause;
    *is_locked = range.l_type != F_UNLCK;
    return is_tested;
}
