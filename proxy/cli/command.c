#include "proxy/cli/command.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/duration.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    ORDINARY_WORD_MAX = 20
};

/* Whether it looks like an option's name, and so not like a misplaced secret. */
static bool spelling_is_word(struct slice typed)
{
    for (size_t i = 0; i < typed.length; i++) {
        if (!ascii_is_one_of(typed.data[i], "abcdefghijklmnopqrstuvwxyz-"))
            return false;
    }
    return typed.length <= ORDINARY_WORD_MAX;
}

struct option_use {
    const struct cli_option *option;
    char *value; /* NULL for a switch */
    bool negated;
    bool is_from_environment;
};

const struct cli_option home_option = {
    "home", "DIR", .environment = "COATCHECK_HOME", .is_local = true,
    .help = "Where the state lives; by default $XDG_STATE_HOME/coatcheck"};
const struct cli_option help_option = {"help", .help = "Show this help"};
const struct cli_option json_option = {"json", .help = "Print JSON, for scripts"};

/* The command's own options, then the two that every command has; NULL past the last. */
static const struct cli_option *option_at(const struct command *command, size_t index)
{
    size_t own = 0;
    while (command->options && command->options[own])
        own++;
    if (index < own)
        return command->options[index];
    if (index == own)
        return &home_option;
    return index == own + 1 ? &help_option : NULL;
}

static const struct cli_option *find_option(const struct command *command, struct slice name)
{
    const struct cli_option *option = NULL;
    for (size_t i = 0; (option = option_at(command, i)); i++) {
        if (slice_equal(name, slice_of(option->name)))
            break;
    }
    return option;
}

static bool refuse_option(struct call *call, struct slice name)
{
    struct spelling guess = {.typed = name};
    const struct cli_option *option = NULL;
    for (size_t i = 0; (option = option_at(call->command, i)); i++)
        spelling_consider(&guess, option->name);
    if (guess.best)
        return call_misuse(call, "unknown option --%.*s; did you mean --%s?", SLICE_ARGS(name),
                           guess.best);
    if (!spelling_is_word(name))
        return call_misuse(call, "unknown option");
    return call_misuse(call, "unknown option --%.*s", SLICE_ARGS(name));
}

/* The `value` is empty for a switch. */
static bool add_use(struct call *call, const struct cli_option *option, struct slice value, bool on)
{
    struct option_use *uses = reallocarray(call->uses, call->use_count + 1, sizeof *uses);
    if (!uses)
        return error_no_memory(&call->error);
    call->uses = uses;
    char *copy = value.length ? strndup(value.data, value.length) : NULL;
    uses[call->use_count++] = (struct option_use){option, copy, .negated = !on};
    return copy || !value.length || error_no_memory(&call->error);
}

bool call_add_value(struct call *call, const struct cli_option *option, struct slice value)
{
    if (!value.length)
        return call_misuse(call, "--%s needs a value: %s", option->name, option->value);
    if (!option->repeats && call_has(call, option))
        return call_misuse(call, "--%s may be given only once", option->name);
    return add_use(call, option, value, true);
}

/* Reads the option at `**words`, and moves on to its value if that is a word of its own. */
static bool parse_option(struct call *call, char *const **words)
{
    struct slice rest = slice_drop(slice_of(**words), 2);
    bool has_value = slice_contains(rest, SLICE("="));
    struct slice name = slice_cut(&rest, '=');

    const struct cli_option *option = find_option(call->command, name);
    bool negated = !option && slice_starts_with(name, SLICE("no-"));
    if (negated)
        option = find_option(call->command, slice_drop(name, 3));
    if (!option || (negated && option->value))
        return refuse_option(call, name);

    if (!option->value && has_value)
        return call_misuse(call, "--%.*s takes no value", SLICE_ARGS(name));
    if (!option->value)
        return add_use(call, option, SLICE(""), !negated);
    if (!has_value && (*words)[1] && !slice_starts_with(slice_of((*words)[1]), SLICE("--")))
        rest = slice_of(*++*words);
    return call_add_value(call, option, rest);
}

static bool read_environment(struct call *call, const struct cli_option *option)
{
    struct slice text = slice_of(option->environment ? getenv(option->environment) : NULL);
    if (!text.length || call_has(call, option))
        return true;
    if (!option->value) {
        bool on = slice_equal(text, SLICE("1")) || slice_equal_nocase(text, SLICE("true"));
        bool off = slice_equal(text, SLICE("0")) || slice_equal_nocase(text, SLICE("false"));
        if (!on && !off)
            return call_misuse(call, "%s must be 1, 0, true or false", option->environment);
        return add_use(call, option, SLICE(""), on);
    }
    if (!option->repeats)
        return call_add_value(call, option, text);
    while (text.length) {
        struct slice value = slice_trim(slice_cut(&text, ','));
        if (value.length && !call_add_value(call, option, value))
            return false;
    }
    return true;
}

/* The options that follow another program's name are that program's. */
static bool has_reached_command(const struct call *call)
{
    struct slice names = slice_of(call->command->operands);
    for (size_t i = 1; i < call->operand_count; i++)
        slice_cut(&names, ' ');
    return slice_equal(names, SLICE("COMMAND..."));
}

/* A surplus word is never repeated: it may be a secret's value, put where it does not belong. */
static bool check_operands(struct call *call)
{
    struct slice names = slice_of(call->command->operands);
    size_t wanted = 0;
    for (; names.length; wanted++) {
        struct slice name = slice_cut(&names, ' ');
        if (wanted == call->operand_count && name.data[0] != '[')
            return call_misuse(call, "missing %.*s", SLICE_ARGS(name));
    }
    if (call->operand_count > wanted &&
        !slice_ends_with(slice_of(call->command->operands), SLICE("...")))
        return call_misuse(call, "too many arguments: '%s' takes %s%s", call->command->name,
                           wanted ? call->command->operands : "only options",
                           slice_contains(slice_of(call->command->operands), SLICE("PATTERN"))
                               ? "; give one, in quotes if it has a *, and a method with --method"
                               : "");
    return true;
}

static bool parse_words(struct call *call, char *const *words)
{
    bool options_ended = false;
    for (; *words; words++) {
        const char *word = *words;
        if (options_ended || word[0] != '-' || !word[1]) {
            call->operands[call->operand_count++] = word;
            options_ended = options_ended || has_reached_command(call);
        } else if (strcmp(word, "--") == 0) {
            options_ended = true;
        } else if (strcmp(word, "-h") == 0) {
            if (!add_use(call, &help_option, SLICE(""), true))
                return false;
        } else if (word[1] != '-') {
            return call_misuse(call, "options start with two dashes");
        } else if (!parse_option(call, &words)) {
            return false;
        }
    }
    return true;
}

bool call_parse(struct call *call, const struct command *command, char *const *words)
{
    size_t count = 0;
    while (words[count])
        count++;
    *call = (struct call){.command = command,
                          .failure_status = EXIT_STATUS_FAILED,
                          .inputs = BUFFER_UP_TO(OUTPUT_MAX),
                          .text = BUFFER_UP_TO(OUTPUT_MAX),
                          .json_text = BUFFER_UP_TO(OUTPUT_MAX),
                          .json = {&call->json_text, .is_indented = true}};
    call->operands = (const char **)calloc(count + 1, sizeof *call->operands);
    if (!call->operands)
        return error_no_memory(&call->error);
    if (!parse_words(call, words))
        return false;
    if (call_switch(call, &help_option, false))
        return true;

    const struct cli_option *option = NULL;
    size_t typed = call->use_count;
    for (size_t i = 0; (option = option_at(command, i)); i++) {
        if (!read_environment(call, option))
            return false;
    }
    for (size_t i = typed; i < call->use_count; i++)
        call->uses[i].is_from_environment = true;
    call->as_json = call_switch(call, &json_option, false);
    return check_operands(call);
}

void call_release(struct call *call)
{
    for (size_t i = 0; i < call->use_count; i++)
        free(call->uses[i].value);
    free(call->uses);
    buffer_release(&call->inputs);
    buffer_release(&call->text);
    buffer_release(&call->json_text);
    free((void *)call->operands);
    *call = (struct call){0};
}

int call_conclude(struct call *call, bool has_succeeded)
{
    if (has_succeeded && output_flush(&call->error))
        return EXIT_STATUS_OK;
    (void)fflush(stdout);
    call_censor_error(call);
    if (call->error.text[0])
        text_notice("%s", call->error.text);
    if (call->error.text[0] && call->failure_status == EXIT_STATUS_USAGE)
        (void)fprintf(stderr, "See 'coatcheck %s --help'.\n", call->command->name);
    return call->failure_status;
}

bool call_list_words(struct call *call, struct text_list *words)
{
    bool is_listed = true;
    for (const struct option_use *use = call->uses; use && use < call->uses + call->use_count;
         use++) {
        SCOPED(buffer_release) struct buffer word = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&word, "--%s%s%s%s", use->negated ? "no-" : "", use->option->name,
                      use->value ? "=" : "", use->value ? use->value : "");
        if (!use->option->is_local)
            is_listed &= text_list_append(words, buffer_string(&word)) && !word.failed;
    }
    is_listed &= text_list_append(words, "--");
    struct slice names = slice_of(call->command->operands);
    for (size_t i = 0; i < call->operand_count; i++) {
        bool is_command = slice_equal(slice_cut(&names, ' '), SLICE("COMMAND..."));
        is_listed &= text_list_append(words, is_command ? "COMMAND" : call->operands[i]);
        if (is_command)
            break;
    }
    return is_listed || error_no_memory(&call->error);
}

const struct cli_option *call_find_local_option(const struct call *call)
{
    for (size_t i = 0; i < call->use_count; i++) {
        if (call->uses[i].option->is_local && !call->uses[i].is_from_environment)
            return call->uses[i].option;
    }
    return NULL;
}

size_t call_count(const struct call *call, const struct cli_option *option)
{
    size_t count = 0;
    for (size_t i = 0; i < call->use_count; i++)
        count += call->uses[i].option == option;
    return count;
}

bool call_has(const struct call *call, const struct cli_option *option)
{
    return call_count(call, option) > 0;
}

bool call_switch(const struct call *call, const struct cli_option *option, bool otherwise)
{
    for (size_t i = call->use_count; i > 0; i--) {
        if (call->uses[i - 1].option == option)
            return !call->uses[i - 1].negated;
    }
    return otherwise;
}

const char *call_value_at(const struct call *call, const struct cli_option *option, size_t index)
{
    for (size_t i = 0; i < call->use_count; i++) {
        if (call->uses[i].option == option && index-- == 0)
            return call->uses[i].value;
    }
    return NULL;
}

const char *call_value(const struct call *call, const struct cli_option *option)
{
    return call_value_at(call, option, 0);
}

bool call_values(struct call *call, const struct cli_option *option, struct text_list *list)
{
    for (size_t i = 0; i < call_count(call, option); i++) {
        if (!text_list_add(list, call_value_at(call, option, i)))
            return error_no_memory(&call->error);
    }
    return true;
}

bool call_duration(struct call *call, const struct cli_option *option, const char *otherwise,
                   int64_t *ms)
{
    const char *text = call_has(call, option) ? call_value(call, option) : otherwise;
    return !text || duration_parse(slice_of(text), ms, &call->error) || call_blame(call, option);
}

bool call_print(struct call *call)
{
    return call->as_json ? output_json(&call->json, &call->error)
                         : output_text(&call->text, &call->error);
}

bool call_print_table(struct call *call, const struct table *table)
{
    return call->as_json ? call_print(call) : table_print(table, &call->error);
}

bool call_misuse(struct call *call, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(call->error.text, sizeof call->error.text, format, arguments);
    va_end(arguments);
    return call_blame(call, NULL);
}

bool call_blame(struct call *call, const struct cli_option *option)
{
    call->failure_status = EXIT_STATUS_USAGE;
    return option && error_prefix(&call->error, "--%s", option->name);
}

struct actor call_actor(const struct call *call)
{
    return call->served ? call->served->actor : actor_of_process();
}

static struct home *open_home(const struct call *call, struct error *error)
{
    if (call->served)
        return home_retain(call->served->home);
    if (!call->is_client)
        return home_open(call_value(call, &home_option), error);
    error_set(error, "that needs a home, and $COATCHECK_SERVER is set");
    return NULL;
}

struct home *call_open_home(struct call *call)
{
    struct home *home = open_home(call, &call->error);
    if (home && home_is_new(home)) {
        const struct actor actor = call_actor(call);
        struct error error;
        if (!admin_record_new_home(&(struct admin){.home = home}, &actor, &error))
            text_notice("warning: the new CA is not in the audit log: %s", error.text);
    }
    call->opened_home = home != NULL;
    return home;
}

void call_censor_error(struct call *call)
{
    if (!call->opened_home || !call->error.text[0])
        return;
    SCOPED(home_close) struct home *home = open_home(call, ERROR_IGNORED);
    if (home)
        error_keep_secrets_out(home, &call->error);
}

struct store_txn *call_begin_reading(struct call *call, const struct home *home)
{
    return home ? store_begin(home_store(home), STORE_READ, &call->error) : NULL;
}

void warnings_print(struct text_list *warnings)
{
    for (size_t i = 0; i < warnings->count; i++)
        text_notice("warning: %s", warnings->items[i]);
    text_list_clear(warnings);
}

bool call_apply(struct call *call, const struct home *home, const struct admin_op *ops,
                size_t count, struct admin_result *result)
{
    if (!home)
        return false;
    const struct actor actor = call_actor(call);
    SCOPED(admin_result_release) struct admin_result unwanted = {0};
    result = result ? result : &unwanted;
    struct admin_error error;
    bool is_applied =
        admin_apply(&(struct admin){.home = home}, &actor, ops, count, false, result, &error);
    warnings_print(&result->warnings);
    return is_applied || error_set(&call->error, "%s", error.text.text);
}

bool call_apply_one(struct call *call, struct admin_op op, struct admin_result *result)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    return call_apply(call, home, &op, 1, result);
}

bool call_apply_verb(struct call *call)
{
    const struct admin_op op = {call->command->verb, call->command->type,
                                .name = call->operands[0]};
    return call_apply_one(call, op, NULL);
}
