#include "proxy/cli/ca_files.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proxy/store/file.h"

/*
 * PEM is ASCII (RFC 7468), so dropping all else undoes byte order marks, UTF-16 and no-break
 * spaces. Blank lines, indents and each kind of line ending go too, which OpenSSL would trip on.
 */
static void append_clean(struct buffer *pem, struct slice text)
{
    bool in_line = false;
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte == '\r' || byte == '\n') {
            buffer_append_text(pem, in_line ? "\n" : "");
            in_line = false;
        } else if (byte <= '~' && (byte > ' ' || (byte == ' ' && in_line))) {
            /* Files that lack a final newline run together when they are joined. */
            if (byte == '-' && slice_ends_with(buffer_view(pem), SLICE("-----")))
                buffer_append_byte(pem, '\n');
            buffer_append_byte(pem, (char)byte);
            in_line = true;
        }
    }
    buffer_append_text(pem, in_line ? "\n" : "");
}

bool ca_files_read(const char *path, struct buffer *pem, struct error *error)
{
    bool piped = strcmp(path, "-") == 0;
    const char *name = piped ? "stdin" : path;
    /* `--key "$(cat FILE)"` is a likely slip, and an error must not repeat it. */
    if (strstr(path, "-----") || strchr(path, '\n'))
        return error_set(error, "give the name of a file, not its content");
    SCOPED(file_close) int fd = piped ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot read %s", name);
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(PEM_FILE_MAX);
    if (!file_read(fd, name, &raw, error))
        return false;

    if (!buffer_length(&raw) && !raw.failed)
        return error_set(error, "%s is empty", name);
    size_t start = buffer_length(pem);
    append_clean(pem, buffer_view(&raw));
    if (raw.failed || pem->failed)
        return error_set(error, "%s is over 1 MiB, which is too much for a CA", name);
    return slice_contains(slice_drop(buffer_view(pem), start), SLICE("-----BEGIN ")) ||
           error_set(error,
                     "%s is not PEM: it has no -----BEGIN line; openssl converts DER and PKCS #12",
                     name);
}
