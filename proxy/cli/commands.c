#include "proxy/cli/commands.h"
#include <string.h>

/* clang-format off */
const struct command *const commands[] = {
    &run_command,
    &serve_command,
    &secret_add_command,
    &secret_list_command,
    &secret_show_command,
    &secret_edit_command,
    &secret_rotate_command,
    &secret_sync_command,
    &secret_unsync_command,
    &secret_pause_command,
    &secret_resume_command,
    &secret_rm_command,
    &secret_import_command,
    &seal_command,
    &seal_key_command,
    &agent_add_command,
    &agent_list_command,
    &agent_show_command,
    &agent_edit_command,
    &agent_rotate_command,
    &agent_pause_command,
    &agent_resume_command,
    &agent_rm_command,
    &agent_setup_command,
    &allow_command,
    &deny_command,
    &ask_command,
    &rule_list_command,
    &rule_rm_command,
    &approval_list_command,
    &approval_show_command,
    &approval_allow_command,
    &approval_deny_command,
    &approval_grants_command,
    &approval_revoke_command,
    &capture_command,
    &capture_list_command,
    &capture_rm_command,
    &policy_export_command,
    &policy_apply_command,
    &preset_list_command,
    &preset_show_command,
    &check_command,
    &scan_command,
    &env_command,
    &enrol_command,
    &connect_command,
    &firewall_command,
    &log_command,
    &log_suggest_command,
    &log_show_command,
    &log_steps_command,
    &log_stats_command,
    &log_verify_command,
    &log_checkpoint_command,
    &log_compress_command,
    &log_prune_command,
    &operator_add_command,
    &operator_list_command,
    &operator_show_command,
    &operator_edit_command,
    &operator_rotate_command,
    &operator_rm_command,
    &identity_add_command,
    &identity_list_command,
    &identity_show_command,
    &identity_edit_command,
    &identity_rm_command,
    &console_url_command,
    &ca_export_command,
    &ca_show_command,
    &ca_import_command,
    &ca_rotate_command,
    &key_rotate_command,
    &backup_command,
    &restore_command,
    &doctor_command,
    &completion_command,
    &manual_command,
    NULL,
};
/* clang-format on */

enum {
    COMMAND_COLUMN = 19,
    OPTION_COLUMN = 28
};

const struct command *command_find(struct slice name)
{
    const struct command *const *row = commands;
    while (*row && !slice_equal(name, slice_of((*row)->name)))
        row++;
    return *row;
}

struct slice command_noun(const struct command *command)
{
    struct slice name = slice_of(command->name);
    return slice_cut(&name, ' ');
}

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
        if (noun && !slice_equal(command_noun(*row), slice_of(noun)))
            continue;
        size_t start = buffer_length(out);
        buffer_printf(out, "  %s", (*row)->name);
        advance(out, start, COMMAND_COLUMN);
        buffer_printf(out, "%s\n", (*row)->summary);
        example = example ? example : (*row)->example;
    }

    if (!noun)
        buffer_append_text(
            out,
            "\nWith $COATCHECK_SERVER and $COATCHECK_TOKEN, most work on a server elsewhere.\n");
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

bool call_run(struct call *call, bool (*run)(struct call *call))
{
    if (!call_switch(call, &help_option, false))
        return run(call);
    help_append_command(&call->text, call->command);
    return output_text(&call->text, &call->error);
}

/* The manual page, in man(7), from the table of commands. */

static const char MANUAL_OPENING[] =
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

static const char MANUAL_CLOSING[] =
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
static void append_man_text(struct buffer *out, const char *text)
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

static void append_man_option(struct buffer *out, const struct cli_option *option)
{
    buffer_append_text(out, ".TP\n\\fB\\-\\-");
    append_man_text(out, option->name);
    if (option->value) {
        buffer_append_text(out, " \\fI");
        append_man_text(out, option->value);
    }
    buffer_printf(out, "\\fR%s\n", option->repeats ? "..." : "");
    append_man_text(out, option->help);
    if (option->environment)
        buffer_printf(out, " [$%s]", option->environment);
    buffer_append_byte(out, '\n');
}

static void append_man_command(struct buffer *out, const struct command *command)
{
    buffer_printf(out, ".SS \"%s %s\"\n", command->name,
                  command->operands ? command->operands : "");
    append_man_text(out, command->summary);
    buffer_append_text(out, ".\n");
    if (command->details) {
        buffer_append_text(out, ".PP\n");
        append_man_text(out, command->details);
        buffer_append_byte(out, '\n');
    }
    for (size_t i = 0; command->options && command->options[i]; i++)
        append_man_option(out, command->options[i]);
    buffer_append_text(out, ".PP\n.RS\n.EX\n");
    append_man_text(out, command->example);
    buffer_append_text(out, "\n.EE\n.RE\n");
}

static bool run_manual(struct call *call)
{
    buffer_append_text(&call->text, MANUAL_OPENING);
    append_man_option(&call->text, &home_option);
    append_man_option(&call->text, &help_option);
    buffer_append_text(&call->text, ".SH COMMANDS\n");
    for (const struct command *const *row = commands; *row; row++)
        append_man_command(&call->text, *row);
    buffer_append_text(&call->text, MANUAL_CLOSING);
    return output_text(&call->text, &call->error);
}

const struct command manual_command = {
    .name = "manual",
    .summary = "Print the manual page",
    .example = "coatcheck manual | man -l -",
    .run = run_manual,
    .remote = {.place = PLACE_ANYWHERE},
};

/* Completion for shells. Both scripts ask one generated function what can follow a command. */

/* Finds the command among its arguments, which are the words before the cursor. */
static const char walk[] = "_coatcheck_walk() {\n"
                           "    local word name= verbs= switches= valued=\n"
                           "    offers= takes_value=\n"
                           "    _coatcheck_table ''\n"
                           "    for word; do\n"
                           "        if [[ -n $takes_value ]]; then\n"
                           "            [[ $word == '=' ]] || takes_value=\n"
                           "        elif [[ $word == -- ]]; then\n"
                           "            return\n"
                           "        elif [[ \" $valued --home \" == *\" $word \"* ]]; then\n"
                           "            takes_value=1\n"
                           "        elif [[ \" $verbs \" == *\" $word \"* ]]; then\n"
                           "            name=${name:+$name }$word verbs= switches= valued=\n"
                           "            _coatcheck_table \"$name\"\n"
                           "        fi\n"
                           "    done\n"
                           "    if [[ -n $takes_value ]]; then\n"
                           "        return\n"
                           "    elif [[ $current == -* ]]; then\n"
                           "        offers=\"$switches $valued --home --help\"\n"
                           "    else\n"
                           "        offers=$verbs\n"
                           "    fi\n"
                           "}\n\n";

static const struct {
    const char *name, *opening, *closing;
} shells[] = {
    {"bash", "# bash completion for coatcheck\n\n",
     "_coatcheck() {\n"
     "    local offers takes_value current=${COMP_WORDS[COMP_CWORD]}\n"
     "    _coatcheck_walk \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"\n"
     "    mapfile -t COMPREPLY < <(compgen -W \"$offers\" -- \"$current\")\n"
     "}\n\n"
     "complete -o default -F _coatcheck coatcheck\n"},
    {"zsh", "#compdef coatcheck\n\n",
     "_coatcheck() {\n"
     "    local offers takes_value current=${words[CURRENT]}\n"
     "    _coatcheck_walk \"${(@)words[2,CURRENT-1]}\"\n"
     "    if [[ -n $offers ]]; then compadd -- ${=offers}; else _files; fi\n"
     "}\n\n"
     "if [[ $funcstack[1] == _coatcheck ]]; then\n"
     "    _coatcheck \"$@\"\n"
     "else\n"
     "    compdef _coatcheck coatcheck\n"
     "fi\n"},
};

static bool is_first_of_noun(const struct command *const *row)
{
    const struct command *const *first = commands;
    while (!slice_equal(command_noun(*first), command_noun(*row)))
        first++;
    return first == row;
}

static void append_options(struct buffer *out, const struct command *command, bool with_value)
{
    buffer_append_text(out, with_value ? " valued='" : " switches='");
    for (size_t i = 0; command->options && command->options[i]; i++) {
        if ((command->options[i]->value != NULL) == with_value)
            buffer_printf(out, " --%s", command->options[i]->name);
    }
    buffer_append_byte(out, '\'');
}

static void append_verbs(struct buffer *out, struct slice noun)
{
    buffer_printf(out, "    '%.*s') verbs='", SLICE_ARGS(noun));
    for (const struct command *const *row = commands; *row; row++) {
        if (!noun.length && is_first_of_noun(row))
            buffer_printf(out, " %.*s", SLICE_ARGS(command_noun(*row)));
        else if (slice_equal(noun, command_noun(*row)))
            buffer_append_text(out, (*row)->name + noun.length);
    }
    buffer_append_text(out, "' ;;\n");
}

/* Names and options are letters and dashes, so they need no escaping. */
static void append_table(struct buffer *out)
{
    buffer_append_text(out, "_coatcheck_table() {\n    case $1 in\n");
    append_verbs(out, SLICE(""));
    for (const struct command *const *row = commands; *row; row++) {
        if (is_first_of_noun(row))
            append_verbs(out, command_noun(*row));
    }
    buffer_append_text(out, "    esac\n    case $1 in\n");
    for (const struct command *const *row = commands; *row; row++) {
        buffer_printf(out, "    '%s')", (*row)->name);
        append_options(out, *row, false);
        append_options(out, *row, true);
        buffer_append_text(out, " ;;\n");
    }
    buffer_append_text(out, "    esac\n}\n\n");
}

static bool run_completion(struct call *call)
{
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (strcmp(call->operands[0], shells[i].name) != 0)
            continue;
        buffer_append_text(&call->text, shells[i].opening);
        append_table(&call->text);
        buffer_append_text(&call->text, walk);
        buffer_append_text(&call->text, shells[i].closing);
        return output_text(&call->text, &call->error);
    }
    return call_misuse(call, "SHELL must be bash or zsh");
}

const struct command completion_command = {
    .name = "completion",
    .operands = "SHELL",
    .summary = "Print the completion script for bash or zsh",
    .example = "source <(coatcheck completion bash)",
    .run = run_completion,
    .remote = {.place = PLACE_ANYWHERE},
};
