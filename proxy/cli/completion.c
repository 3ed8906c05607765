/* Completion for shells. Both scripts ask one generated function what can follow a command. */
#include <string.h>

#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"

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

static struct slice noun_of(const struct command *command)
{
    struct slice name = slice_of(command->name);
    return slice_cut(&name, ' ');
}

static bool is_first_of_noun(const struct command *const *row)
{
    const struct command *const *first = commands;
    while (!slice_equal(noun_of(*first), noun_of(*row)))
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
            buffer_printf(out, " %.*s", SLICE_ARGS(noun_of(*row)));
        else if (slice_equal(noun, noun_of(*row)))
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
            append_verbs(out, noun_of(*row));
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
        SCOPED(buffer_release) struct buffer script = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_append_text(&script, shells[i].opening);
        append_table(&script);
        buffer_append_text(&script, walk);
        buffer_append_text(&script, shells[i].closing);
        return output_text(&script, &call->error);
    }
    return call_misuse(call, "SHELL must be bash or zsh");
}

const struct command completion_command = {
    .name = "completion",
    .operands = "SHELL",
    .summary = "Print the completion script for bash or zsh",
    .example = "source <(coatcheck completion bash)",
    .run = run_completion,
};
