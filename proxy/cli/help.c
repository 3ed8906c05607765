#include "proxy/cli/help.h"

#include "proxy/cli/commands.h"

enum {
    COMMAND_COLUMN = 18,
    OPTION_COLUMN = 28
};

/* Goes on to `column` of the line that began at `start`, or of the next line if that is passed. */
static void advance(struct buffer *out, size_t start, size_t column)
{
    size_t used = buffer_length(out) - start;
    if (used + 2 > column) {
        buffer_append_byte(out, '\n');
        used = 0;
    }
    buffer_printf(out, "%*s", (int)(column - used), "");
}

static void append_option(struct buffer *out, const struct cli_option *option)
{
    size_t start = buffer_length(out);
    buffer_printf(out, "  --%s", option->name);
    if (option->value)
        buffer_printf(out, " %s%s", option->value, option->repeats ? "..." : "");
    advance(out, start, OPTION_COLUMN);
    buffer_printf(out, "%s\n", option->help);
    if (option->environment)
        buffer_printf(out, "%*s[$%s]\n", OPTION_COLUMN, "", option->environment);
}

static void append_example(struct buffer *out, const char *example)
{
    buffer_append_text(out, "\nExample:\n");
    for (struct slice rest = slice_of(example); rest.length;) {
        struct slice line = slice_cut(&rest, '\n');
        buffer_printf(out, "  %.*s\n", SLICE_ARGS(line));
    }
}

void help_append_overview(struct buffer *out, const char *noun)
{
    if (noun)
        buffer_printf(out, "Usage: coatcheck %s COMMAND [OPTIONS]\n", noun);
    else
        buffer_append_text(out, "Usage: coatcheck COMMAND [OPTIONS]\n\n"
                                "A proxy that lets agents call APIs without holding the keys.\n");

    buffer_append_text(out, "\nCommands:\n");
    const char *example = NULL;
    for (const struct command *const *row = commands; *row; row++) {
        struct slice name = slice_of((*row)->name);
        if (noun && !slice_equal(slice_cut(&name, ' '), slice_of(noun)))
            continue;
        size_t start = buffer_length(out);
        buffer_printf(out, "  %s", (*row)->name);
        advance(out, start, COMMAND_COLUMN);
        buffer_printf(out, "%s\n", (*row)->summary);
        example = example ? example : (*row)->example;
    }

    buffer_append_text(out, "\nOptions:\n");
    append_option(out, &home_option);
    append_option(out, &(struct cli_option){.name = "help", .help = "Explain any command"});
    if (!noun)
        append_option(out, &(struct cli_option){.name = "version", .help = "Print the version"});
    append_example(out, example);
}

void help_append_command(struct buffer *out, const struct command *command)
{
    buffer_printf(out, "Usage: coatcheck %s [OPTIONS]", command->name);
    for (struct slice rest = slice_of(command->operands); rest.length;) {
        struct slice name = slice_cut(&rest, ' ');
        buffer_printf(out, slice_ends_with(name, SLICE("...")) ? " -- %.*s" : " %.*s",
                      SLICE_ARGS(name));
    }
    buffer_printf(out, "\n\n%s.\n", command->summary);
    if (command->details)
        buffer_printf(out, "\n%s\n", command->details);

    buffer_append_text(out, "\nOptions:\n");
    for (size_t i = 0; command->options && command->options[i]; i++)
        append_option(out, command->options[i]);
    append_option(out, &home_option);
    append_option(out, &help_option);
    append_example(out, command->example);
}
