#include "proxy/cli/frames.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/cli/command.h"
#include "tokenizer/base/encode.h"

static const struct {
    const char *start, *end;
} forms[] = {
    [FRAME_STDOUT] = {"{\"stdout\":\"", "\"}"},
    [FRAME_STDERR] = {"{\"stderr\":\"", "\"}"},
    [FRAME_IDLE] = {"{}", ""},
    [FRAME_EXIT] = {"{\"exit\":", "}"},
    [FRAME_WANTS] = {"{\"wants\":\"", "\"}"},
};

enum {
    WAIT_MS = 1000
};

static void (*waiter)(void);
static int64_t waited_ms;

static bool send_line(struct slice line)
{
    while (line.length) {
        ssize_t size = write(STDOUT_FILENO, line.data, line.length);
        if (size >= 0) {
            line = slice_drop(line, (size_t)size);
            continue;
        }
        if (errno != EAGAIN && errno != EINTR)
            return false;
        (void)poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, WAIT_MS);
        if (clock_steady_ms() - waited_ms >= WAIT_MS) {
            waited_ms = clock_steady_ms();
            waiter();
        }
    }
    return true;
}

static bool send_frame(enum frame_kind kind, struct slice content)
{
    if (kind != FRAME_STDOUT)
        (void)fflush(stdout);
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(FRAME_LINE_MAX);
    buffer_append_text(&line, forms[kind].start);
    (kind <= FRAME_STDERR ? base64_encode : buffer_append)(&line, content);
    buffer_printf(&line, "%s\n", forms[kind].end);
    return !line.failed && send_line(buffer_view(&line));
}

static ssize_t write_stream(void *cookie, const char *bytes, size_t length)
{
    const enum frame_kind *kind = cookie;
    for (struct slice rest = {bytes, length}; rest.length;
         rest = slice_drop(rest, FRAME_CONTENT_MAX)) {
        if (!send_frame(*kind, slice_take(rest, FRAME_CONTENT_MAX)))
            return 0;
    }
    return (ssize_t)length;
}

/* The C library lets these two variables be set. */
bool frames_begin(void (*on_wait)(void), struct error *error)
{
    if (fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK))
        return error_set_errno(error, "cannot prepare stdout");
    waiter = on_wait;
    waited_ms = clock_steady_ms();
    static enum frame_kind kinds[] = {FRAME_STDOUT, FRAME_STDERR};
    const cookie_io_functions_t functions = {.write = write_stream};
    FILE *out = fopencookie(&kinds[0], "w", functions);
    FILE *err = out ? fopencookie(&kinds[1], "w", functions) : NULL;
    if (!err || setvbuf(err, NULL, _IONBF, 0))
        return error_no_memory(error);
    stdout = out;
    stderr = err;
    return true;
}

void frames_send_idle(void)
{
    (void)send_frame(FRAME_IDLE, SLICE(""));
}

void frames_send_exit(int status)
{
    const char digit = (char)('0' + status);
    (void)send_frame(FRAME_EXIT, (struct slice){&digit, 1});
}

void frames_send_wants(const char *name)
{
    (void)send_frame(FRAME_WANTS, slice_of(name));
}

bool frame_parse(struct slice line, enum frame_kind *kind, struct buffer *content, int *status)
{
    for (*kind = 0; !slice_starts_with(line, slice_of(forms[*kind].start));) {
        if (++*kind == COUNT_OF(forms))
            return false;
    }
    const struct slice end = slice_of(forms[*kind].end);
    line = slice_drop(line, slice_of(forms[*kind].start).length);
    if (!slice_ends_with(line, end))
        return false;
    line.length -= end.length;
    if (*kind <= FRAME_STDERR)
        return base64_decode(content, line) && !content->failed;
    if (*kind != FRAME_EXIT)
        return *kind == FRAME_WANTS || !line.length;
    *status = line.length == 1 ? line.data[0] - '0' : -1;
    return *status >= EXIT_STATUS_OK && *status <= EXIT_STATUS_USAGE;
}
