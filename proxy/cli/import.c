/* `secret import`: the secrets of a .env file go into the store, and placeholders into its copy. */
#include "proxy/admin/import.h"

#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/value.h"
#include "tokenizer/shape/shape.h"

enum {
    FILE_MAX = 256 * 1024
};

struct import_copier {
    const struct import *import;
    struct scan_rules rules;
    struct buffer *out;
};

static bool looks_secret(const struct import_copier *copier, struct slice text)
{
    return suspects_text_is_secret(&copier->import->suspects, text) ||
           (text.length && scan_text(&copier->rules, text) != SCAN_CLEAN);
}

static void report_registered(const struct import_item *item)
{
    if (item->is_new) {
        preset_announce(&item->record);
        setting_warn_of_host(item->record.hosts.items[0]);
        value_warn(item->value, !item->record.kind);
    } else if (!item->first) {
        text_notice("%s is registered already", item->name);
    }
}

/* Says that a value or a comment is left out, and what guards it. */
static void report_left_out(const struct import *import, const struct import_item *item,
                            struct slice what, bool is_comment)
{
    size_t line = item->entry.line;
    const char *reason = is_comment ? item->comment_unguarded : item->unguarded;
    bool is_guarded = false;
    for (size_t i = 0; i < import->guarded_count; i++) {
        const struct import_guarded *guarded = &import->guarded[i];
        if (guarded->item != item || guarded->is_in_comment != is_comment)
            continue;
        is_guarded = true;
        text_notice("line %zu: left out %.*s: it looks secret, and is %s %s", line,
                    SLICE_ARGS(what),
                    guarded->is_new ? "now guarded as the guard-only secret" : "guarded already as",
                    guarded->name);
        if (guarded->is_new && !shape_is_guardable(guarded->value))
            text_notice("warning: %s is too short to be told from ordinary text (under %d private "
                        "bytes), so it is not refused in traffic",
                        guarded->name, SHAPE_PRIVATE_MIN);
    }
    if (!is_guarded)
        text_notice("line %zu: left out %.*s, and stored nothing of it: %s", line, SLICE_ARGS(what),
                    reason ? reason : "it holds a secret that is guarded already");
}

/* Says what becomes of an assignment that has no destination. False if it is left out. */
static bool judge_other(const struct import_copier *copier, const struct import_item *item)
{
    const struct dotenv_entry *entry = &item->entry;
    if (item->is_gateway && scan_text(&copier->rules, entry->value) == SCAN_CLEAN) {
        text_notice("line %zu: kept %.*s as it is: it names a key's gateway", entry->line,
                    SLICE_ARGS(entry->name));
        return true;
    }
    if (looks_secret(copier, entry->name)) {
        report_left_out(copier->import, item, SLICE("a variable, name and all"), false);
    } else if (item->is_suspect || looks_secret(copier, entry->value)) {
        report_left_out(copier->import, item, entry->name, false);
    } else {
        text_notice("line %zu: kept %.*s as it is: %s", entry->line, SLICE_ARGS(entry->name),
                    entry->value.length ? "it has no preset, and does not look secret"
                                        : "it is empty");
        return true;
    }
    return false;
}

static void copy_item(const struct import_copier *copier, const struct import_item *item)
{
    const struct dotenv_entry *entry = &item->entry;
    bool is_kept = item->value || !entry->name.length || judge_other(copier, item);
    bool hides_comment = looks_secret(copier, entry->tail);
    if (hides_comment)
        report_left_out(copier->import, item, SLICE("a comment"), true);
    if (!is_kept)
        return;
    buffer_append(copier->out, entry->lead);
    if (item->value) {
        report_registered(item);
        text_append_shell_word(copier->out, slice_of(item->record.placeholder));
    } else {
        buffer_append(copier->out, entry->written);
    }
    if (!hides_comment)
        buffer_append(copier->out, entry->tail);
    buffer_append_byte(copier->out, '\n');
}

static bool print_copy(struct home *home, const struct import *import, struct error *error)
{
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_load(home, NULL, error);
    if (!snapshot)
        return false;
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(OUTPUT_MAX);
    const struct import_copier copier = {
        import, {.shared = snapshot_matcher(snapshot), .credentials = CREDENTIALS_REFUSED}, &out};
    for (size_t i = 0; i < import->count; i++)
        copy_item(&copier, &import->items[i]);
    bool guards_new = false;
    for (size_t i = 0; i < import->guarded_count; i++)
        guards_new |= import->guarded[i].is_new;
    if (guards_new)
        text_notice("a guard-only secret is never sent; to let agents use one, run 'coatcheck "
                    "secret edit NAME --no-guard-only --host HOST'");
    return output_text(&out, error);
}

static const struct input file_input = {"file", FILE_MAX, .is_text_file = true, .hides_path = true};

static bool check_value(void *context, struct secret **value, const char *name,
                        const struct secret_record *draft, struct error *error)
{
    struct call *call = context;
    if (value_check(call, value, name, draft, 0))
        return true;
    *error = call->error;
    return false;
}

static bool run_import(struct call *call)
{
    SCOPED(import_release)
    struct import import = {.check_value = check_value, .context = call};
    if (!input_get(call, &file_input, &import.text) ||
        !preset_load_list(call, &import.preset_list) || !import_parse(&import, &call->error))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    const struct actor actor = call_actor(call);
    bool is_imported =
        home && admin_import(&(struct admin){.home = home}, &actor, &import, &call->error);
    warnings_print(&import.warnings);
    return is_imported && print_copy(home, &import, &call->error);
}

const struct command secret_import_command = {
    .name = "secret import",
    .operands = "FILE",
    .summary = "Store a .env file's secrets, and print it with placeholders",
    .details = "Each variable that has a preset is stored under its name, for its vendor or for\n"
               "the gateway that the file names. Other values that look secret are stored as\n"
               "guard-only, and left out of the output. If a line is ambiguous, or a key is a\n"
               "reference or encrypted, nothing is stored. The FILE - is stdin. Never redirect\n"
               "the output onto FILE itself.",
    .example = "coatcheck secret import .env > agent.env",
    .options = OPTIONS(&as_is_option),
    .run = run_import,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN, .inputs = INPUTS(&file_input)},
};
