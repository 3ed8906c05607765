#include "proxy/cli/remote_command.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "proxy/api/command_order.h"
#include "proxy/base/text.h"
#include "proxy/cli/frames.h"
#include "proxy/cli/input.h"
#include "proxy/cli/remote.h"
#include "tokenizer/base/encode.h"

/* The request. */

static bool write_body(struct call *call, const char *unread, struct buffer *body)
{
    SCOPED(text_list_clear) struct text_list words = {0};
    if (!call_list_words(call, &words))
        return false;
    struct json_writer json = {.out = body};
    json_open(&json, NULL, '{');
    json_string(&json, "command", call->command->name);
    json_open(&json, "arguments", '[');
    for (size_t i = 0; i < words.count; i++) {
        if (!utf8_is_valid(slice_of(words.items[i])))
            return call_misuse(call, "an argument that goes to a server must be UTF-8");
        json_string(&json, NULL, words.items[i]);
    }
    json_close(&json, ']');
    json_number(&json, "columns", call->columns);
    json_slice(&json, "inputs", buffer_view(&call->inputs));
    if (unread)
        json_string(&json, "unread", unread);
    json_close(&json, '}');
    return (!body->failed && !call->inputs.failed) ||
           error_set(&call->error, "the command and its input are too long to send");
}

/* The answer. */

struct command_answer {
    struct buffer *captured; /* may be NULL */
    bool is_terminal;        /* stdout is */
    /* Nothing is shown before the end, since a command that wants an input is run again. */
    bool is_held;
    struct buffer lines;
    struct buffer unshown[FRAME_STDERR + 1]; /* a character that a frame has cut in two */
    bool has_ended, wants_input;
    int status;
};

static void answer_release(struct command_answer *answer)
{
    buffer_release(&answer->lines);
    buffer_release(&answer->unshown[FRAME_STDOUT]);
    buffer_release(&answer->unshown[FRAME_STDERR]);
}

/* How much of its end may be the start of a character. */
static size_t unfinished_length(struct slice text)
{
    if (slice_ends_with(text, SLICE("\r")))
        return 1;
    for (size_t length = 1; length < UTF8_SIZE_MAX && length <= text.length; length++) {
        struct slice tail = slice_drop(text, text.length - length);
        uint32_t code = 0;
        if ((unsigned char)tail.data[0] >= 0xc0)
            return utf8_decode(tail, &code) ? 0 : length;
    }
    return 0;
}

/* Tabs and the ends of lines stay, and a command prints no other control character. */
static void append_harmless(struct buffer *out, struct buffer *unshown, bool is_last)
{
    buffer_replace(unshown, SLICE("\r\n"), SLICE("\n"));
    struct slice text = buffer_view(unshown);
    size_t length = text.length - (is_last ? 0 : unfinished_length(text));
    for (text.length = length; text.length;) {
        size_t tab = slice_find_byte(text, '\t');
        text_append_printable_lines(out, slice_take(text, tab));
        buffer_append(out, slice_take(slice_drop(text, tab), 1));
        text = slice_drop(text, tab + 1);
    }
    buffer_drain(unshown, length);
}

/* A file or a pipe gets stdout byte for byte. What a person reads cannot steer the terminal. */
static bool show(struct command_answer *answer, enum frame_kind stream, struct slice bytes,
                 struct error *error)
{
    if (stream == FRAME_STDOUT && answer->captured) {
        buffer_append(answer->captured, bytes);
        return !answer->captured->failed || error_set(error, "the server's answer is too long");
    }
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    bool is_raw = stream == FRAME_STDOUT && !answer->is_terminal;
    buffer_append(is_raw ? &text : &answer->unshown[stream], bytes);
    append_harmless(&text, &answer->unshown[stream], answer->has_ended);
    if (stream == FRAME_STDOUT)
        return output_text(&text, error) && output_flush(error);
    (void)fputs(buffer_string(&text), stderr);
    return true;
}

static bool take_frame(struct command_answer *answer, struct slice line, struct error *error)
{
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(FRAME_LINE_MAX);
    enum frame_kind kind = FRAME_IDLE;
    if (answer->has_ended || !frame_parse(line, &kind, &content, &answer->status))
        return error_set(error, "the server's answer is not that of a command");
    /* Whoever read our output may have gone, as after `| head`. A write would end us likewise. */
    if (kind == FRAME_IDLE && poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, 0) > 0)
        (void)raise(SIGPIPE);
    answer->has_ended = kind >= FRAME_EXIT;
    answer->wants_input = kind == FRAME_WANTS;
    if (answer->has_ended)
        return show(answer, FRAME_STDOUT, SLICE(""), error) &&
               show(answer, FRAME_STDERR, SLICE(""), error);
    return kind == FRAME_IDLE || show(answer, kind, buffer_view(&content), error);
}

static bool take_lines(struct command_answer *answer, struct error *error)
{
    for (;;) {
        struct slice text = buffer_view(&answer->lines);
        size_t length = slice_find_byte(text, '\n');
        if (length == text.length)
            return length < FRAME_LINE_MAX ||
                   error_set(error, "the server's answer is not that of a command");
        if (!take_frame(answer, slice_take(text, length), error))
            return false;
        buffer_drain(&answer->lines, length + 1);
    }
}

static bool take_piece(void *context, struct slice piece, struct error *error)
{
    struct command_answer *answer = context;
    buffer_append(&answer->lines, piece);
    if (answer->lines.failed)
        return error_set(error, "the server's answer is too long");
    /* What precedes the wish for an input is a few warnings at most. */
    answer->is_held &= buffer_length(&answer->lines) < FRAME_LINE_MAX;
    return answer->is_held || take_lines(answer, error);
}

/* Of a held answer that ends by wanting an input, only that frame stays. */
static void drop_if_wanting(struct buffer *lines)
{
    struct slice last = {0};
    for (struct slice rest = buffer_view(lines); rest.length;)
        last = slice_cut(&rest, '\n');
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(FRAME_LINE_MAX);
    enum frame_kind kind = FRAME_IDLE;
    int status = 0;
    if (frame_parse(last, &kind, &content, &status) && kind == FRAME_WANTS)
        buffer_drain(lines, (size_t)(last.data - buffer_view(lines).data));
}

static bool send_call(struct call *call, struct remote_run *run, const char *unread,
                      struct command_answer *answer)
{
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(COMMAND_BODY_MAX);
    if (!write_body(call, unread, &body))
        return false;
    answer->captured = run->output;
    answer->is_terminal = isatty(STDOUT_FILENO);
    answer->lines = answer->unshown[FRAME_STDOUT] = answer->unshown[FRAME_STDERR] =
        BUFFER_UP_TO(OUTPUT_MAX);
    struct remote_request request = {"POST",     "/v1/commands", buffer_view(&body),
                                     take_piece, answer,         .may_be_silent = !run->output};
    bool is_answered = remote_ask(call, &request, NULL);
    run->may_pass = request.may_pass || (is_answered && !answer->has_ended);
    if (!is_answered)
        return false;
    drop_if_wanting(&answer->lines);
    if (!take_lines(answer, &call->error))
        return false;
    run->may_pass = !answer->has_ended;
    return answer->has_ended ||
           error_set(&call->error, "the server broke the command off, as it does when it stops or "
                                   "is upgraded");
}

/* The server has worded any failure, so the call has no error of its own. */
static bool take_status(struct call *call, const struct command_answer *answer)
{
    if (answer->wants_input)
        return error_set(&call->error, "the server wants an input that this command does not have");
    call->error.text[0] = '\0';
    if (answer->status)
        call->failure_status = answer->status;
    return !answer->status;
}

bool remote_run(struct call *call, struct remote_run *run)
{
    SCOPED(answer_release) struct command_answer answer = {0};
    return send_call(call, run, NULL, &answer) && take_status(call, &answer);
}

/*
 * Inputs are read only once the command has come as far as needing one. So nobody types a value
 * for a command that is bound to fail, and an input's own error comes at its usual place.
 */
static bool run_on_server(struct call *call)
{
    struct remote_run run = {0};
    SCOPED(answer_release)
    struct command_answer first = {.is_held = call->command->remote.inputs != NULL};
    if (!send_call(call, &run, NULL, &first))
        return false;
    if (!first.wants_input)
        return take_status(call, &first);
    bool is_gathered = input_gather(call);
    const struct error unread = call->error;
    SCOPED(answer_release) struct command_answer second = {0};
    return send_call(call, &run, is_gathered ? NULL : unread.text, &second) &&
           take_status(call, &second);
}

bool remote_dispatch(struct call *call)
{
    const struct command *command = call->command;
    enum command_place place = command->remote.place;
    if (place == PLACE_ANYWHERE || !remote_is_named(call))
        return command->run(call);
    if (place == PLACE_HOME)
        return error_set(&call->error,
                         "'%s' works only beside the home, and $" REMOTE_VARIABLE
                         " is set; run it on the server, or unset that",
                         command->name);
    call->is_client = true;
    /* Either choice could change a proxy that was not meant. */
    const struct cli_option *option = call_find_local_option(call);
    if (option == &home_option)
        return call_misuse(call, "--home and $" REMOTE_VARIABLE " both name a proxy; drop one");
    return place == PLACE_SERVER && !option ? run_on_server(call) : command->run(call);
}
