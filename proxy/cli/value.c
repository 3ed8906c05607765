#include "proxy/cli/value.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/prompt.h"

enum {
    PROMPT_MAX = 1024,
    ASCII_MAX = 0x7f,
};

const struct cli_option from_env_option = {
    .name = "from-env",
    .value = "VAR",
    .help = "Take the value from this environment variable",
};
const struct cli_option from_file_option = {
    .name = "from-file",
    .value = "FILE",
    .help = "Take the value from this file",
};
const struct cli_option as_is_option = {
    .name = "as-is",
    .help = "Accept a value that looks like a slip, such as 'Bearer KEY'",
};

/* Neither the variable's name nor the file's is repeated: a slip can put the value there. */
static bool read_variable(const char *variable, struct buffer *input, struct error *error)
{
    const char *text = getenv(variable);
    if (!text)
        return error_set(error,
                         "--from-env: no such variable is exported; give its name, with no $");
    buffer_append_text(input, text);
    return true;
}

static bool read_file(const char *path, struct buffer *input, struct error *error)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(error, "--from-file: cannot open the file");
    return file_read(fd, path, input, error);
}

static bool read_stdin(const char *name, struct buffer *input, struct error *error)
{
    if (!isatty(STDIN_FILENO))
        return file_read(STDIN_FILENO, "stdin", input, error);
    SCOPED(buffer_release) struct buffer prompt = BUFFER_UP_TO(PROMPT_MAX);
    buffer_append_text(&prompt, "Value of ");
    text_append_printable(&prompt, slice_of(name));
    buffer_append_text(&prompt, " (hidden): ");
    return prompt_read_hidden(buffer_string(&prompt), input, error);
}

static bool read_input(struct call *call, const char *name, struct buffer *input)
{
    const char *variable = call_value(call, &from_env_option);
    const char *path = call_value(call, &from_file_option);
    if (variable && path)
        return call_misuse(call, "give --from-env or --from-file, not both");
    if (variable)
        return read_variable(variable, input, &call->error);
    if (path && strcmp(path, "-") != 0)
        return read_file(path, input, &call->error);
    return read_stdin(name, input, &call->error);
}

/* Windows PowerShell's `>` writes UTF-16. Beyond ASCII, which bytes are meant is a guess. */
static bool narrow_utf16(struct buffer *input, bool little_endian, struct error *error)
{
    char *bytes = buffer_bytes(input);
    size_t length = buffer_length(input);
    for (size_t i = 2; i < length; i += 2) {
        if (length % 2 || bytes[i + little_endian] || !bytes[i + !little_endian] ||
            (unsigned char)bytes[i + !little_endian] > ASCII_MAX)
            return error_set(error, "the value looks like UTF-16 or UTF-32; save it as UTF-8");
        bytes[i / 2 - 1] = bytes[i + !little_endian];
    }
    buffer_truncate(input, length / 2 - 1);
    return true;
}

/* An RSA key in DER states its length, so its last byte is its own, even if that is a line end. */
static bool is_whole_der(struct slice bytes)
{
    const unsigned char *head = (const unsigned char *)bytes.data;
    return bytes.length > 4 && slice_starts_with(bytes, SLICE("\x30\x82")) &&
           (size_t)(head[2] << CHAR_BIT | head[3]) == bytes.length - 4;
}

/* Removes what an editor or a shell puts around a value: a byte order mark, and one line end. */
static bool unwrap(struct buffer *input, struct error *error)
{
    struct slice text = buffer_view(input);
    if (is_whole_der(text))
        return true;
    bool little_endian = slice_starts_with(text, SLICE("\xff\xfe"));
    if (little_endian || slice_starts_with(text, SLICE("\xfe\xff"))) {
        if (!narrow_utf16(input, little_endian, error))
            return false;
    } else if (slice_starts_with(text, SLICE("\xef\xbb\xbf"))) {
        buffer_drain(input, 3);
    }
    text = buffer_view(input);
    if (slice_ends_with(text, SLICE("\r\n")))
        buffer_truncate(input, text.length - 2);
    else if (slice_ends_with(text, SLICE("\n")))
        buffer_truncate(input, text.length - 1);
    return true;
}

static bool check_length(const struct buffer *input, struct error *error)
{
    size_t length = buffer_length(input);
    if (input->failed || length > SECRET_LENGTH_MAX)
        return error_set(error, "the value is too long: the limit is 16 KiB");
    if (!length)
        return error_set(error, "the value is empty; give it on stdin, or with --from-env or "
                                "--from-file");
    return length >= SECRET_LENGTH_MIN ||
           error_set(error, "the value is too short: it needs at least %d bytes",
                     SECRET_LENGTH_MIN);
}

struct secret *value_from_input(struct buffer *input, struct error *error)
{
    if ((!input->failed && !unwrap(input, error)) || !check_length(input, error))
        return NULL;
    struct secret *value = secret_new(buffer_view(input));
    if (!value)
        error_set(error, "out of memory");
    return value;
}

struct secret *value_read(struct call *call, const char *name)
{
    SCOPED(buffer_release) struct buffer input = BUFFER_UP_TO(VALUE_INPUT_MAX);
    return read_input(call, name, &input) ? value_from_input(&input, &call->error) : NULL;
}

bool value_check(struct call *call, struct secret **value, const char *name,
                 const struct secret_record *secret, unsigned excused)
{
    return call_switch(call, &as_is_option, false) ||
           slip_check_secret(value, kind_slip_context(secret, name, excused), &call->error);
}

void value_warn(const struct secret *value, bool travels)
{
    struct error warning;
    if (!slip_check_guardable(value, travels, &warning))
        text_notice("warning: %s", warning.text);
}
