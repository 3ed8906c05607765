/* Prepares the process, finds the command that its arguments name, and runs it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/remote_command.h"
#include "proxy/cli/served.h"
#include "proxy/net/tls.h"
#include "proxy/node/child_main.h"
#include "proxy/node/control.h"
#include "proxy/sandbox/init.h"

#define VERSION "0.1.0"

static bool prepare_process(struct error *error)
{
    /*
     * If a standard stream were closed, the store could get its number, and our output would be
     * written into the store. /dev/null takes its place, opened in the wrong direction so that
     * using the stream still fails.
     */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int mode = fd == STDIN_FILENO ? O_WRONLY : O_RDONLY;
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", mode) != fd)
            return error_set_errno(error, "cannot open /dev/null");
    }
    /* The limit alone does not stop a dump that the kernel pipes to a collector: core(5). */
    if (setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
        return error_set_errno(error, "cannot forbid core dumps");
    if (!tls_wipe_on_free())
        return error_set(error, "cannot have OpenSSL wipe its memory");
    /* A file that may grow no more is an error to report, like a full disk. */
    return signal(SIGXFSZ, SIG_IGN) != SIG_ERR || error_set_errno(error, "cannot ignore SIGXFSZ");
}

/* Where the next word of a command's name would be: only --home and --help may come before it. */
static char **next_name(char **words)
{
    for (; *words; words++) {
        if (strcmp(*words, "--home") == 0 && words[1])
            words++;
        else if (!slice_starts_with(slice_of(*words), SLICE("--home=")) &&
                 strcmp(*words, "--help") != 0 && strcmp(*words, "-h") != 0)
            break;
    }
    return words;
}

static void remove_word(char **word)
{
    for (; *word; word++)
        word[0] = word[1];
}

/* `verb` is NULL for a command of one word. */
static const struct command *find_command(const char *noun, const char *verb)
{
    for (const struct command *const *row = commands; *row; row++) {
        struct slice rest = slice_of((*row)->name);
        if (slice_equal(slice_cut(&rest, ' '), slice_of(noun)) && slice_equal(rest, slice_of(verb)))
            return *row;
    }
    return NULL;
}

static bool is_noun(const char *word)
{
    for (const struct command *const *row = commands; *row; row++) {
        if (slice_equal(command_noun(*row), slice_of(word)))
            return true;
    }
    return false;
}

static int refuse_command(const char *first, const char *second)
{
    SCOPED(buffer_release) struct buffer both = BUFFER_UP_TO(ERROR_TEXT_MAX);
    buffer_printf(&both, "%s %s", first, second ? second : "");
    struct spelling of_both = {.typed = buffer_view(&both)};
    struct spelling of_first = {.typed = slice_of(first)};
    for (const struct command *const *row = commands; *row; row++) {
        spelling_consider(&of_both, (*row)->name);
        spelling_consider(&of_first, (*row)->name);
    }
    const char *guess = of_both.best ? of_both.best : of_first.best;
    if (guess)
        text_notice("unknown command; did you mean '%s'?", guess);
    else if (is_noun(first))
        text_notice("unknown command; see 'coatcheck %s --help'", first);
    else
        text_notice("unknown command; see 'coatcheck --help'");
    return EXIT_STATUS_USAGE;
}

static int print_help(const struct buffer *help)
{
    struct error error;
    if (output_text(help, &error) && output_flush(&error))
        return EXIT_STATUS_OK;
    text_notice("%s", error.text);
    return EXIT_STATUS_FAILED;
}

/* Help that was asked for is a result. Help in place of a missing command is a complaint. */
static int show_overview(const char *noun, bool asked)
{
    SCOPED(buffer_release) struct buffer help = BUFFER_UP_TO(OUTPUT_MAX);
    help_append_overview(&help, noun);
    if (asked)
        return print_help(&help);
    (void)fputs(buffer_string(&help), stderr);
    return EXIT_STATUS_USAGE;
}

static int show_command(const struct command *command)
{
    SCOPED(buffer_release) struct buffer help = BUFFER_UP_TO(OUTPUT_MAX);
    help_append_command(&help, command);
    return print_help(&help);
}

static int show_version(void)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_append_text(&line, "coatcheck " VERSION "\n");
    return print_help(&line);
}

static int perform(const struct command *command, char **words)
{
    SCOPED(call_release) struct call call = {0};
    bool parsed = call_parse(&call, command, words);
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0)
        call.columns = size.ws_col;
    return call_conclude(&call, parsed && call_run(&call, remote_dispatch));
}

static bool asks_for_help(char **words)
{
    for (; *words; words++) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            return true;
    }
    return false;
}

static int dispatch(char **words)
{
    char **first = next_name(words);
    bool help_first = *first && strcmp(*first, "help") == 0;
    if (help_first)
        first = next_name(first + 1);
    if (!*first)
        return show_overview(NULL, help_first || asks_for_help(words));
    if (strcmp(*first, "--version") == 0)
        return show_version();

    char **second = next_name(first + 1);
    const struct command *command = *second && **second ? find_command(*first, *second) : NULL;
    if (command)
        remove_word(second);
    else
        command = find_command(*first, NULL);
    if (!command && !*second && is_noun(*first))
        return show_overview(*first, help_first || asks_for_help(words));
    if (!command)
        return refuse_command(*first, *second);
    remove_word(first);
    return help_first ? show_command(command) : perform(command, words);
}

int main(int argc, char **argv)
{
    struct error error;
    if (!prepare_process(&error)) {
        text_notice("%s", error.text);
        return EXIT_STATUS_FAILED;
    }
    if (argc == 3 && strcmp(argv[1], INIT_WORD) == 0)
        init_main(argv[2]);
    if (argc >= 3 && strcmp(argv[1], PROCESS_WORD) == 0)
        return child_main(argv + 2, served_look_up, served_main);
    return dispatch(argc ? argv + 1 : argv);
}
