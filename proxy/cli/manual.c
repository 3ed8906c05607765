/* The manual page, in man(7), from the table of commands. */
#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"

static const char opening[] =
    ".TH COATCHECK 1 \"\" coatcheck \"User Commands\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "coatcheck \\- a proxy that lets agents call APIs without holding the keys\n"
    ".SH SYNOPSIS\n"
    ".B coatcheck\n.I COMMAND\n.RI [ OPTIONS ]\n"
    ".SH DESCRIPTION\n"
    "An agent holds placeholders and uses coatcheck as its HTTP(S) proxy.\n"
    "coatcheck swaps in each real secret only toward the hosts that it belongs to,\n"
    "logs every request, and stops a secret that tries to leave by another route.\n"
    ".SH OPTIONS\n"
    "Every command takes these.\n";

static const char closing[] =
    ".SH FILES\n"
    ".TP\n.I ~/.local/state/coatcheck\n"
    "The home: the master key, the store and the audit log.\n"
    ".TP\n.I " HOME_OF_SERVICE "\n"
    "The home of the system's service, and of root unless it has its own.\n"
    ".TP\n.I /etc/default/coatcheck\n"
    "The service's options.\n"
    ".SH \"EXIT STATUS\"\n"
    "0 for success, 1 for a failure or a negative answer, and 2 for wrong usage.\n";

/* So that it prints as it would be typed, and no line is taken for a request. */
static void append_text(struct buffer *out, const char *text)
{
    buffer_append_text(out, "\\&");
    for (; *text; text++) {
        if (*text == '\n')
            buffer_append_text(out, "\n\\&");
        else if (*text == '\\')
            buffer_append_text(out, "\\e");
        else if (*text == '-')
            buffer_append_text(out, "\\-");
        else if (*text == '\'')
            buffer_append_text(out, "\\(aq");
        else
            buffer_append_byte(out, *text);
    }
}

static void append_option(struct buffer *out, const struct cli_option *option)
{
    buffer_append_text(out, ".TP\n\\fB\\-\\-");
    append_text(out, option->name);
    if (option->value) {
        buffer_append_text(out, " \\fI");
        append_text(out, option->value);
    }
    buffer_printf(out, "\\fR%s\n", option->repeats ? "..." : "");
    append_text(out, option->help);
    if (option->environment)
        buffer_printf(out, " [$%s]", option->environment);
    buffer_append_byte(out, '\n');
}

static void append_command(struct buffer *out, const struct command *command)
{
    buffer_printf(out, ".SS \"%s %s\"\n", command->name,
                  command->operands ? command->operands : "");
    append_text(out, command->summary);
    buffer_append_text(out, ".\n");
    if (command->details) {
        buffer_append_text(out, ".PP\n");
        append_text(out, command->details);
        buffer_append_byte(out, '\n');
    }
    for (size_t i = 0; command->options && command->options[i]; i++)
        append_option(out, command->options[i]);
    buffer_append_text(out, ".PP\n.RS\n.EX\n");
    append_text(out, command->example);
    buffer_append_text(out, "\n.EE\n.RE\n");
}

static bool run_manual(struct call *call)
{
    SCOPED(buffer_release) struct buffer page = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_append_text(&page, opening);
    append_option(&page, &home_option);
    append_option(&page, &help_option);
    buffer_append_text(&page, ".SH COMMANDS\n");
    for (const struct command *const *row = commands; *row; row++)
        append_command(&page, *row);
    buffer_append_text(&page, closing);
    return output_text(&page, &call->error);
}

const struct command manual_command = {
    .name = "manual",
    .summary = "Print the manual page",
    .example = "coatcheck manual | man -l -",
    .run = run_manual,
};
