/* A remote command: the words and inputs that a server gets, and the answers that a client gets. */
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/frames.h"
#include "proxy/cli/input.h"
#include "proxy/environment/credentials.h"
#include "proxy/environment/formats.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    WORDS_MAX = 64,
    INPUT_LIMIT = 64,
};

static void frame(struct slice line)
{
    FUZZ_TEXT(content);
    enum frame_kind kind = FRAME_IDLE;
    int status = -1;
    if (!frame_parse(line, &kind, &content, &status))
        return;
    REQUIRE(kind <= FRAME_WANTS && buffer_length(&content) < line.length);
    REQUIRE(kind <= FRAME_STDERR || !buffer_length(&content));
    REQUIRE((kind == FRAME_EXIT) == (status >= EXIT_STATUS_OK && status <= EXIT_STATUS_USAGE));
}

static bool must_not_read(struct call *call, struct buffer *out)
{
    (void)call;
    (void)out;
    fuzz_fail(__FILE__, __LINE__, "a server reads an input by itself");
}

static void inputs(struct slice sent)
{
    static const struct input value = {"value", INPUT_LIMIT, .read_here = must_not_read};
    static const struct input other = {"other", .limit = INPUT_LIMIT};
    struct served_call served = {0};
    SCOPED(call_release) struct call call = {.served = &served, .inputs = BUFFER_UP_TO(OUTPUT_MAX)};
    buffer_append(&call.inputs, sent);
    SCOPED(buffer_release) struct buffer got = {0};
    bool is_read = input_get(&call, &value, &got);
    REQUIRE(input_is_given(&call, &value) == !served.wanted);
    REQUIRE(!is_read || (!served.wanted && buffer_length(&got) <= INPUT_LIMIT));

    /* Any bytes arrive as they were given, or are refused for their length. */
    buffer_clear(&call.inputs);
    input_give(&call, &other, sent);
    input_give(&call, &value, sent);
    SCOPED(buffer_release) struct buffer again = {0};
    REQUIRE(input_get(&call, &value, &again) ? slice_equal(buffer_view(&again), sent)
                                             : sent.length > INPUT_LIMIT);
}

static bool parse(struct call *call, const struct command *command, const struct text_list *words)
{
    char *ended[2 * WORDS_MAX] = {0};
    REQUIRE(words->count < COUNT_OF(ended));
    for (size_t i = 0; i < words->count; i++)
        ended[i] = words->items[i];
    return call_parse(call, command, ended);
}

/* The command's name, and then a word on each line. The server parses what the client meant. */
static void words(struct slice lines)
{
    const struct command *command = command_find(slice_cut(&lines, '\n'));
    if (!command || command->remote.place != PLACE_SERVER)
        return;
    SCOPED(text_list_clear) struct text_list typed = {0};
    while (lines.length && typed.count < WORDS_MAX) {
        FUZZ_TEXT(word);
        buffer_append(&word, slice_cut(&lines, '\n'));
        REQUIRE(text_list_append(&typed, buffer_string(&word)));
    }
    SCOPED(call_release) struct call client = {0};
    SCOPED(text_list_clear) struct text_list sent = {0};
    if (!parse(&client, command, &typed) || call_find_local_option(&client))
        return;
    REQUIRE(call_list_words(&client, &sent));
    SCOPED(call_release) struct call server = {0};
    SUCCEED(parse(&server, command, &sent), &server.error);
    REQUIRE(!call_find_local_option(&server) && server.operand_count == client.operand_count);
    for (size_t i = 0; i < client.operand_count; i++)
        REQUIRE(text_equal(client.operands[i], server.operands[i]));
    for (const struct cli_option *const *row = command->options; row && *row; row++) {
        REQUIRE(call_switch(&client, *row, false) == call_switch(&server, *row, false));
        for (size_t i = 0; i <= call_count(&client, *row); i++)
            REQUIRE(slice_equal(slice_of(call_value_at(&client, *row, i)),
                                slice_of(call_value_at(&server, *row, i))));
    }
}

/* Each variable stays on its own line. */
static void credentials(struct slice answer)
{
    struct error error;
    SCOPED(credentials_release) struct credentials all = {0};
    if (!credentials_read(&all, answer, &error))
        return;
    for (enum environment_format format = 0; format < ENVIRONMENT_JSON; format++) {
        FUZZ_TEXT(lines);
        if (!environment_append_lines(&lines, &all.environment, format, &error))
            continue;
        size_t count = 0;
        for (struct slice rest = buffer_view(&lines); rest.length; count++)
            REQUIRE(!slice_contains(slice_cut(&rest, '\n'), SLICE("\r")));
        REQUIRE(count == all.environment.count);
    }
}

const struct fuzz_parser fuzz_parsers[] = {
    {'f', frame}, {'i', inputs}, {'w', words}, {'c', credentials}, {0},
};
