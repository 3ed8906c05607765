#include "proxy/run/record.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/audit/files/open.h"
#include "proxy/base/text.h"
#include "proxy/preset/secret_guess.h"
#include "proxy/store/load.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"

enum {
    QUOTED_COMMAND_MAX = 16 * 1024 * 1024,
    LOOKED_UP_MAX = 64 * 1024,
    STATUS_SIGNAL_BASE = 128, /* as a shell reports a death by signal */
};

#define MASK "***"

/* The next run of bytes between white space; empty at the end. */
static struct slice next_word(struct slice *rest)
{
    while (rest->length && ascii_is_one_of(rest->data[0], " \t\n"))
        *rest = slice_drop(*rest, 1);
    size_t length = 0;
    while (length < rest->length && !ascii_is_one_of(rest->data[length], " \t\n"))
        length++;
    struct slice word = slice_take(*rest, length);
    *rest = slice_drop(*rest, length);
    return word;
}

/*
 * Whether an option takes NAME:PASSWORD, as curl's -u, -U and -E do, also at the end of several
 * letters, and HTTPie's -a.
 */
static bool takes_login(struct slice option)
{
    static const char *const words[] = {"user", "login", "auth", "cert"};
    if (!slice_starts_with(option, SLICE("-")))
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (slice_contains(option, slice_of(words[i])))
            return true;
    }
    return !slice_starts_with(option, SLICE("--")) &&
           ascii_is_one_of(option.data[option.length - 1], "uUEa");
}

/* An option with its login in the same word: --user=me:word, or -ume:word. */
static bool is_joined_login(struct slice word)
{
    struct slice head = slice_cut(&word, ':');
    if (!word.length)
        return false;
    if (slice_starts_with(head, SLICE("--")))
        return takes_login(slice_cut(&head, '='));
    for (size_t length = 2; length <= head.length && ascii_is_letter(head.data[length - 1]);
         length++) {
        if (takes_login(slice_take(head, length)))
            return true;
    }
    return false;
}

/* A name may have a space in it, and then the login ends with its quotes or with the argument. */
static bool starts_with_login(struct slice text, bool is_whole_argument)
{
    if (ascii_is_one_of(text.data[0], "'\"")) {
        char quote = text.data[0];
        text = slice_drop(text, 1);
        text = slice_take(text, slice_find_byte(text, quote) + 2);
    } else if (!is_whole_argument) {
        text = next_word(&text);
    }
    (void)slice_cut(&text, ':');
    return text.length && !slice_starts_with(text, SLICE("//"));
}

/*
 * Whether a word of the argument follows an option such as --password. That option may be in the
 * argument before, or in the same one if it is a script, so `previous` carries the last word over.
 */
static bool has_secret_option_value(struct slice argument, struct slice *previous)
{
    bool found = false;
    const char *start = argument.data;
    for (struct slice word; (word = next_word(&argument)).length; *previous = word) {
        const struct slice onward = {word.data, word.length + argument.length};
        bool is_option =
            slice_starts_with(*previous, SLICE("-")) && !slice_contains(*previous, SLICE("="));
        found =
            found || is_joined_login(word) ||
            (is_option && secret_guess_by_setting(*previous, word)) ||
            (is_option && takes_login(*previous) && starts_with_login(onward, word.data == start));
    }
    return found;
}

/*
 * The run's own policy has every secret, but no other agent's key. Those that the record's texts
 * hold are in a second snapshot, and a text must pass both.
 */
struct record_rules {
    struct scan_rules own, mentioned;
};

/* A guess cannot tell where a secret ends, so the whole argument that may hold one is left out. */
static bool describe_command(struct run_record *record, const struct text_list *arguments,
                             const struct record_rules *rules)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(QUOTED_COMMAND_MAX);
    struct slice previous = {0};
    for (size_t i = 0; i < arguments->count && buffer_length(&line) <= RUN_COMMAND_LENGTH_MAX;
         i++) {
        struct slice argument = slice_of(arguments->items[i]);
        buffer_append_text(&line, i ? " " : "");
        if (has_secret_option_value(argument, &previous) || secret_guess_by_text(argument) ||
            detect_refuses(&rules->own, (struct detect_window){.text = argument}) ||
            scan_text(&rules->own, argument) != SCAN_CLEAN ||
            scan_text(&rules->mentioned, argument) != SCAN_CLEAN)
            buffer_append_text(&line, MASK);
        else
            text_append_shell_word(&line, argument);
    }
    if (buffer_length(&line) > RUN_COMMAND_LENGTH_MAX) {
        buffer_truncate(&line, RUN_COMMAND_LENGTH_MAX);
        buffer_append_text(&line, RUN_CUT_MARK);
    }
    return !line.failed &&
           slice_to_string(buffer_view(&line), record->command, sizeof record->command);
}

/* `text` may be NULL. Only what is surely a secret is masked: many a path would look like one. */
static bool mask(char *text, const struct record_rules *rules)
{
    if (!text)
        return true;
    size_t length = strlen(text);
    if (scan_mask(&rules->own, text, length) == SCAN_FAILED ||
        scan_mask(&rules->mentioned, text, length) == SCAN_FAILED)
        return false;
    detect_mask(&rules->own, text, length);
    return true;
}

/* The index is asked about each position of a text, so for a long one it is cheaper to load all. */
static struct snapshot *load_mentioned(const struct run_record *record,
                                       const struct run_facts *facts, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(LOOKED_UP_MAX);
    buffer_printf(&text, "%s %s", record->folder ? record->folder : "",
                  record->detail ? record->detail : "");
    for (size_t i = 0; i < facts->arguments->count; i++)
        buffer_printf(&text, " %s", facts->arguments->items[i]);
    if (text.failed)
        return snapshot_load(facts->home, NULL, error);
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(facts->home), STORE_READ, error);
    return txn ? snapshot_load_for_text(txn, buffer_view(&text), error) : NULL;
}

/* A folder that has no name any more is recorded as unknown. */
bool run_record_start(struct run_record *record, const struct run_facts *facts, struct error *error)
{
    record->actor = actor_of_process();
    record->folder = getcwd(NULL, 0);
    record->detail = strdup(facts->detail ? facts->detail : "");
    record->run = (struct audit_run){
        .agent = facts->agent,
        .actor = record->actor.name,
        .command = record->command,
        .folder = record->folder,
        .preset = facts->preset,
        .detail = record->detail,
    };
    memcpy(record->run.id, facts->id, sizeof record->run.id);
    SCOPED(snapshot_release)
    struct snapshot *mentioned = load_mentioned(record, facts, error);
    if (!mentioned)
        return false;
    const struct record_rules rules = {guarded_in_records(facts->snapshot),
                                       guarded_in_records(mentioned)};
    if (!record->detail || !mask(record->detail, &rules) || !mask(record->folder, &rules) ||
        !describe_command(record, facts->arguments, &rules))
        return error_no_memory(error);
    SCOPED(audit_close) struct audit_writer *audit = audit_open(facts->home, error);
    if (!audit || !audit_run_start(audit, &record->run, error))
        return error_prefix(error, "nothing was started, since the audit log cannot record it");
    record->home = facts->home;
    return true;
}

int run_exit_status(int wait_status)
{
    if (wait_status == RUN_STATUS_UNKNOWN)
        return -1;
    return WIFSIGNALED(wait_status) ? STATUS_SIGNAL_BASE + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

void run_record_end(struct run_record *record, int wait_status)
{
    record->run.exit_status = run_exit_status(wait_status);
    struct error error;
    SCOPED(audit_close)
    struct audit_writer *writer = record->home ? audit_open(record->home, &error) : NULL;
    if (record->home && (!writer || !audit_run_end(writer, &record->run, &error)))
        text_notice("warning: the end of the run is not in the audit log: %s", error.text);
    free(record->folder);
    free(record->detail);
}
