#include "proxy/cli/value.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"

enum {
    PROMPT_MAX = 1024,
    /* What follows a line this closely was pasted with it. */
    PASTE_GAP_MS = 50,
    UTF8_TAIL_MASK = 0xc0,
    UTF8_TAIL = 0x80,
};

const struct cli_option from_env_option = {"from-env", "VAR",
                                           .help = "Take the value from this environment variable"};
const struct cli_option from_file_option = {"from-file", "FILE",
                                            .help = "Take the value from this file"};
const struct cli_option as_is_option = {
    "as-is", .help = "Accept a value that looks like a mistake, such as 'Bearer KEY'"};

/* A terminal puts these around a paste if an earlier program has left that mode on. */
#define PASTE_START SLICE("\x1b[200~")
#define PASTE_END SLICE("\x1b[201~")

enum prompt_outcome {
    OUTCOME_LINE,
    OUTCOME_SEVERAL_LINES,
    OUTCOME_SIGNAL,
    OUTCOME_FAILED,
};

static void erase_character(struct buffer *line)
{
    struct slice text = buffer_view(line);
    while (text.length && ((unsigned char)text.data[--text.length] & UTF8_TAIL_MASK) == UTF8_TAIL)
        continue;
    buffer_truncate(line, text.length);
}

/* Whatever stayed unread would go to the shell, to be shown, run and kept in its history. */
static enum prompt_outcome drain_paste(struct buffer *line)
{
    SCOPED(buffer_release) struct buffer more = BUFFER_UP_TO(PASTE_END.length);
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    char byte = 0;
    while (poll(&input, 1, PASTE_GAP_MS) > 0 && read(STDIN_FILENO, &byte, 1) == 1) {
        if (!ascii_is_one_of(byte, "\r\n"))
            buffer_append_byte(&more, byte);
    }
    buffer_replace(line, PASTE_START, SLICE(""));
    buffer_replace(line, PASTE_END, SLICE(""));
    bool is_alone = !buffer_length(&more) || slice_equal(buffer_view(&more), PASTE_END);
    return is_alone && !more.failed ? OUTCOME_LINE : OUTCOME_SEVERAL_LINES;
}

static bool is_key(char byte, const struct termios *keys, size_t key)
{
    return keys->c_cc[key] != _POSIX_VDISABLE && (cc_t)byte == keys->c_cc[key];
}

static enum prompt_outcome edit_line(int signals, const struct termios *keys, struct buffer *line)
{
    struct pollfd ready[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                             {.fd = signals, .events = POLLIN}};
    for (;;) {
        if (TEMP_FAILURE_RETRY(poll(ready, COUNT_OF(ready), -1)) < 0)
            return OUTCOME_FAILED;
        if (ready[1].revents)
            return OUTCOME_SIGNAL;
        char byte = 0;
        errno = EIO; /* for a terminal that has hung up in the middle of the value */
        if (read(STDIN_FILENO, &byte, 1) != 1)
            return OUTCOME_FAILED;

        if (byte == '\n' || byte == '\r' || is_key(byte, keys, VEOF))
            return drain_paste(line);
        if (byte == '\b' || is_key(byte, keys, VERASE))
            erase_character(line);
        else if (is_key(byte, keys, VKILL))
            buffer_clear(line);
        else
            buffer_append_byte(line, byte);
    }
}

/* The line is edited here because the terminal's own editor drops all past 4,095 bytes. */
static enum prompt_outcome ask(const char *prompt, int signals, struct buffer *line,
                               struct error *error)
{
    struct termios normal;
    enum prompt_outcome outcome = OUTCOME_FAILED;
    if (tcgetattr(STDIN_FILENO, &normal)) {
        error_set_errno(error, "cannot use the terminal");
        return outcome;
    }
    struct termios hidden = normal;
    hidden.c_lflag &= ~(tcflag_t)(ECHO | ECHONL | ICANON);
    hidden.c_cc[VMIN] = 1;
    hidden.c_cc[VTIME] = 0;
    if (tcsetattr(STDIN_FILENO, TCSANOW, &hidden) == 0) {
        (void)fputs(prompt, stderr);
        outcome = edit_line(signals, &normal, line);
    }
    if (outcome == OUTCOME_FAILED)
        error_set_errno(error, "cannot read from the terminal");
    (void)tcsetattr(STDIN_FILENO, TCSAFLUSH, &normal);
    (void)fputc('\n', stderr);
    return outcome;
}

/*
 * Prompts on stderr and appends one line from stdin, which must be a terminal, without showing it.
 * The terminal is restored before any signal takes effect.
 */
static bool prompt_read_hidden(const char *prompt, struct buffer *line, struct error *error)
{
    static const int numbers[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGALRM, SIGPIPE};
    sigset_t held;
    sigemptyset(&held);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&held, numbers[i]);
    SCOPED(file_close) int signals = signalfd(-1, &held, SFD_CLOEXEC);
    if (signals < 0)
        return error_set_errno(error, "cannot watch for signals");

    /* A signal stays pending until it is unblocked. If the process outlives it, ask afresh. */
    enum prompt_outcome outcome = OUTCOME_SIGNAL;
    while (outcome == OUTCOME_SIGNAL) {
        sigset_t before;
        buffer_clear(line);
        sigprocmask(SIG_BLOCK, &held, &before);
        outcome = ask(prompt, signals, line, error);
        sigprocmask(SIG_UNBLOCK, &held, NULL);
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    if (outcome == OUTCOME_SEVERAL_LINES)
        return error_set(error, "the prompt takes one line; give a longer value with --from-file");
    return outcome == OUTCOME_LINE;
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

/* Neither the variable's name nor the file's is repeated: a mistake can put the value there. */
static bool read_source(struct call *call, struct buffer *input)
{
    const char *variable = call_value(call, &from_env_option);
    const char *path = call_value(call, &from_file_option);
    if (variable) {
        const char *text = getenv(variable);
        buffer_append(input, slice_of(text));
        return text ||
               error_set(&call->error,
                         "--from-env: no such variable is exported; give its name, with no $");
    }
    if (!path || strcmp(path, "-") == 0)
        return read_stdin(call->operand_count ? call->operands[0] : "the secret", input,
                          &call->error);
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(&call->error, "--from-file: cannot open the file");
    return file_read(fd, path, input, &call->error);
}

static bool read_value(struct call *call, struct buffer *out)
{
    if (!read_source(call, out))
        return false;
    if (!out->failed)
        return true;
    /* It could not be sent whole, so it is refused here, in the usual words. */
    SCOPED(secret_free) struct secret *refused = value_from_input(out, &call->error);
    return refused != NULL;
}

const struct input value_input = {"value", VALUE_INPUT_MAX, .read_here = read_value};

struct secret *value_read(struct call *call)
{
    SCOPED(buffer_release) struct buffer input = {0};
    bool is_read = call_has(call, &from_env_option) && call_has(call, &from_file_option)
                       ? call_misuse(call, "give --from-env or --from-file, not both")
                       : input_get(call, &value_input, &input);
    struct secret *value = is_read ? value_from_input(&input, &call->error) : NULL;
    if (is_read && !value && !buffer_length(&input))
        error_set(&call->error,
                  "the value is empty; give it on stdin, or with --from-env or --from-file");
    return value;
}

bool value_check(struct call *call, struct secret **value, const char *name,
                 const struct secret_record *secret, unsigned excused)
{
    return call_switch(call, &as_is_option, false) ||
           mistake_check_secret(value, kind_mistake_context(secret, name, excused), &call->error);
}

void value_warn(const struct secret *value, bool travels)
{
    struct error warning;
    if (!mistake_check_guardable(value, travels, &warning))
        text_notice("warning: %s", warning.text);
}
