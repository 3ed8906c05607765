/* `secret import`: the secrets of a .env file go into the store, and placeholders into its copy. */
#include "proxy/cli/import.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/admin/change.h"
#include "proxy/base/file.h"
#include "proxy/base/text_file.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/secret_settings.h"
#include "proxy/cli/value.h"
#include "proxy/preset/gateway.h"
#include "proxy/preset/guarding.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

enum {
    FILE_MAX = 256 * 1024,
    ENTRIES_MAX = 4096,
    /* Each new secret is checked against all the others. */
    GUARDED_MAX = 1024,
    /* Leaves room for a number that makes the name unique. */
    NAME_STEM_MAX = RECORD_NAME_LENGTH_MAX - sizeof "_1234567890",
};

/* For a secret that no variable names, as in a comment. */
#define NAMELESS "IMPORTED"

static void import_release(struct import *import)
{
    for (size_t i = 0; i < import->count; i++) {
        secret_free(&import->items[i].value);
        secret_record_release(&import->items[i].record);
    }
    free(import->items);
    free(import->variables);
    for (size_t i = 0; i < import->guarded_count; i++)
        secret_free(&import->guarded[i].value);
    free(import->guarded);
    suspects_release(&import->suspects);
    preset_list_release(&import->preset_list);
    buffer_release(&import->text);
    buffer_release(&import->names);
}

static bool read_text(const char *path, struct buffer *text, struct error *error)
{
    if (strcmp(path, "-") == 0)
        return text_file_read(STDIN_FILENO, "stdin", text, error);
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(error, "cannot open the file");
    return text_file_read(fd, path, text, error);
}

/* Decides whether the item is to be registered. */
static bool classify(struct import *import, struct item *item, struct error *error)
{
    const struct dotenv_entry *entry = &item->entry;
    item->is_suspect = suspects_name_is_secret(&import->suspects, entry->name, entry->value);
    if (item->is_suspect)
        suspects_add(&import->suspects, entry->value);
    if (!slice_to_string(entry->name, item->name, sizeof item->name))
        return true;
    item->preset = preset_list_find_variable(&import->preset_list, item->name);
    if (!item->preset || !item->preset->secret.hosts.count)
        return true;
    for (const struct item *other = import->items; other < item && !item->first; other++) {
        if (!slice_equal(other->entry.name, entry->name))
            continue;
        if (!slice_equal(other->entry.value, entry->value))
            return error_set(error, "%s has another value on line %zu; keep one", item->name,
                             other->entry.line);
        item->first = other;
    }
    if (!entry->value.length)
        return true;
    /* Said first, since the advice for a doubt would be to put it in quotes. */
    const char *doubt = dotenv_doubt(entry);
    const char *slip = doubt ? slip_find(entry->value, SLIP_ELSEWHERE) : NULL;
    if (slip)
        return error_set(error, "the value of %s %s; write the key itself, or remove the line",
                         item->name, slip);
    if (doubt)
        return error_set(error, "the value of %s is ambiguous: %s", item->name, doubt);
    item->value = secret_new(entry->value);
    return item->value || error_set(error, "out of memory");
}

static bool read_items(struct import *import, struct error *error)
{
    import->items = calloc(ENTRIES_MAX, sizeof *import->items);
    import->guarded = calloc(GUARDED_MAX, sizeof *import->guarded);
    import->variables = calloc(ENTRIES_MAX, sizeof *import->variables);
    if (!import->items || !import->guarded || !import->variables)
        return error_set(error, "out of memory");
    struct dotenv_reader reader = {buffer_view(&import->text), 1};
    while (reader.rest.length) {
        if (import->count == ENTRIES_MAX)
            return error_set(error, "the file has more than %d lines", ENTRIES_MAX);
        struct item *item = &import->items[import->count++];
        if (!dotenv_read(&reader, &item->entry, error))
            return false;
        import->variables[import->count - 1] = (struct field){item->entry.name, item->entry.value};
        if (!classify(import, item, error))
            return error_prefix(error, "line %zu", item->entry.line);
    }
    return true;
}

struct chooser {
    struct import *import;
    struct guarded next;
};

static void add_guarded(void *context, struct slice value)
{
    struct chooser *chooser = context;
    struct import *import = chooser->import;
    chooser->next.value = import->guarded_count < GUARDED_MAX ? secret_new(value) : NULL;
    if (chooser->next.value)
        import->guarded[import->guarded_count++] = chooser->next;
    else
        import->failed = true;
}

static void choose_in_item(struct import *import, struct item *item)
{
    const struct dotenv_entry *entry = &item->entry;
    struct chooser chooser = {import, {item, .stem = SLICE(NAMELESS)}};
    if (!item->value && suspects_text_is_secret(&import->suspects, entry->name)) {
        /* A token in base64 on a line of its own reads as a name and an equals sign. */
        (void)guarding_of_text(entry->name, add_guarded, &chooser);
    } else if (!slice_contains(entry->name, entry->value)) {
        chooser.next.stem = entry->name;
    }
    if (!item->value &&
        (item->is_suspect || suspects_text_is_secret(&import->suspects, entry->value)))
        item->unguarded = guarding_of_setting(entry, item->preset != NULL, add_guarded, &chooser);
    chooser.next = (struct guarded){item, .is_in_comment = true, .stem = SLICE(NAMELESS)};
    if (suspects_text_is_secret(&import->suspects, entry->tail))
        item->comment_unguarded = guarding_of_text(entry->tail, add_guarded, &chooser);
}

static bool choose_guarded(struct import *import, struct error *error)
{
    for (size_t i = 0; i < import->count; i++)
        choose_in_item(import, &import->items[i]);
    if (import->failed && import->guarded_count == GUARDED_MAX)
        return error_set(error, "the file has more than %d secrets; split it", GUARDED_MAX);
    return !import->failed || error_set(error, "out of memory");
}

/* So that a file can be imported twice, and so can what an import printed. */
static bool adopt(struct store_txn *txn, struct item *item, struct error *error)
{
    if (!secret_record_get(txn, item->name, &item->record, error))
        return false;
    const struct secret *stored = item->record.value;
    return slice_equal(item->entry.value, secret_expose(stored)) ||
           slice_equal(slice_trim_space(item->entry.value), secret_expose(stored)) ||
           slice_equal(item->entry.value, slice_of(item->record.placeholder)) ||
           error_set(error,
                     "the secret %s exists with another value; 'coatcheck secret rotate %s' "
                     "replaces it",
                     item->name, item->name);
}

static bool put_new(struct store_txn *txn, struct change *change,
                    const struct secret_record *record, struct error *error)
{
    struct import *import = change->context;
    const char *name = record->record.name;
    const struct properties properties = secret_describe(record, change->now_ms);
    buffer_printf(&change->detail, "%s%s:", buffer_length(&change->detail) ? "; " : "", name);
    properties_append_summary(&change->detail, &properties);
    buffer_printf(&import->names, "%s%s", buffer_length(&import->names) ? "," : "", name);
    change->name = buffer_string(&import->names);
    change->needless = false;
    return secret_record_put(txn, record, error);
}

/* `*gateway` is NULL if the key goes to its vendor. */
static bool find_gateway(struct import *import, const struct item *item,
                         const struct field **gateway, struct error *error)
{
    const struct variables variables = {import->variables, import->count};
    if (!gateway_find(&import->preset_list, item->preset, variables, gateway, error))
        return false;
    if (!*gateway)
        return true;
    /* Destinations are stored and logged in the clear, and the agent's copy keeps this line. */
    struct item *named = &import->items[*gateway - import->variables];
    const struct scan_rules rules = {.credentials = CREDENTIALS_REFUSED};
    bool is_secret =
        credential_refuses(&rules, (struct credential_window){.text = named->entry.value});
    for (size_t i = 0; i < import->count; i++) {
        const struct secret *key = import->items[i].value;
        is_secret |= key && shape_is_guardable(key) && placeholder_reveals(named->entry.value, key);
    }
    for (size_t i = 0; i < import->guarded_count; i++) {
        const struct secret *value = import->guarded[i].value;
        is_secret |= shape_is_guardable(value) && placeholder_reveals(named->entry.value, value);
    }
    if (is_secret)
        return error_set(error, "%s seems to hold a secret itself", named->name);
    named->is_gateway = true;
    return true;
}

static bool configure(struct import *import, const struct item *item, struct secret_record *record,
                      struct error *error)
{
    const struct field *gateway = NULL;
    struct error cause;
    if (!preset_apply(item->preset, record, error))
        return false;
    return (find_gateway(import, item, &gateway, &cause) &&
            (!gateway || gateway_bind(record, gateway, &cause))) ||
           error_set(error,
                     "%s; first store the key with 'coatcheck secret add %s --host HOST', or with "
                     "--preset %s if it is the vendor's",
                     cause.text, item->name, item->preset->name);
}

/* Where the gateway is in doubt, what the operator has stored settles it. */
static bool check_stored_gateway(struct import *import, const struct item *item,
                                 struct error *error)
{
    const struct field *gateway = NULL;
    struct error ignored;
    SCOPED(secret_record_release) struct secret_record trial = {0};
    if (!find_gateway(import, item, &gateway, &ignored) || !gateway ||
        !gateway_bind(&trial, gateway, &ignored) || item->record.guard_only ||
        gateway_is_reached(&item->record, gateway))
        return true;
    return error_set(error,
                     "%.*s names a gateway, but the secret %s goes elsewhere; 'coatcheck secret "
                     "edit %s --host HOST' moves it",
                     SLICE_ARGS(gateway->name), item->name, item->name);
}

static bool register_item(struct call *call, struct store_txn *txn, struct change *change,
                          struct item *item)
{
    struct import *import = change->context;
    struct error *error = &call->error;
    struct slice found = {0};
    secret_record_release(&item->record);
    if (!store_get(txn, STORE_SECRETS, item->entry.name, &found, error))
        return false;
    item->is_new = !found.data;
    if (!item->is_new)
        return adopt(txn, item, error) &&
               (item->first || check_stored_gateway(import, item, error));
    const char *kind = item->preset->secret.kind;
    SCOPED(secret_record_release) struct secret_record trial = {0};
    if (!record_set_text(&trial.kind, kind, error) || !configure(import, item, &trial, error) ||
        !value_check(call, &item->value, item->name, &trial, 0))
        return error_prefix(error, "%s", item->name);
    return secret_record_init(&item->record, item->name, kind, item->value, change->now_ms,
                              error) &&
           configure(import, item, &item->record, error) &&
           put_new(txn, change, &item->record, error);
}

/* Gives each value that is stored already, or is a placeholder, the name of that secret. */
static bool find_stored(struct store_txn *txn, struct import *import, struct error *error)
{
    SCOPED(secret_records_release) struct secret_records all = {0};
    if (!secret_records_load(txn, &all, error))
        return false;
    for (size_t i = 0; i < all.count; i++) {
        const struct secret_record *record = &all.items[i];
        /* A captured token goes when its session ends, and would then be unguarded. */
        if (record->captured.agent)
            continue;
        const struct secret *stored = record->value;
        for (size_t k = 0; k < import->guarded_count; k++) {
            struct guarded *guarded = &import->guarded[k];
            struct slice value = secret_expose(guarded->value);
            if (slice_equal(value, secret_expose(stored)) ||
                slice_contains(value, slice_of(record->placeholder)))
                (void)snprintf(guarded->name, sizeof guarded->name, "%s", record->record.name);
        }
    }
    return true;
}

/* Many projects have a DATABASE_URL, and no secret is ever replaced, so a later one is numbered. */
static bool choose_name(struct store_txn *txn, struct guarded *guarded, struct error *error)
{
    struct slice stem = slice_take(guarded->stem, NAME_STEM_MAX);
    if (!stem.length || ascii_is_one_of(stem.data[0], "-."))
        stem = SLICE(NAMELESS);
    (void)snprintf(guarded->name, sizeof guarded->name, "%.*s", SLICE_ARGS(stem));
    for (unsigned number = 2;; number++) {
        struct slice found = {0};
        if (!store_get(txn, STORE_SECRETS, slice_of(guarded->name), &found, error))
            return false;
        if (!found.data)
            return true;
        (void)snprintf(guarded->name, sizeof guarded->name, "%.*s_%u", SLICE_ARGS(stem), number);
    }
}

static bool register_guarded(struct store_txn *txn, struct change *change, struct guarded *guarded,
                             struct error *error)
{
    const struct import *import = change->context;
    for (const struct guarded *other = import->guarded; other < guarded; other++) {
        if (secret_equal(other->value, guarded->value))
            (void)snprintf(guarded->name, sizeof guarded->name, "%s", other->name);
    }
    guarded->is_new = !guarded->name[0];
    if (!guarded->is_new)
        return true;
    SCOPED(secret_record_release) struct secret_record record = {0};
    if (!choose_name(txn, guarded, error) ||
        !secret_record_init(&record, guarded->name, NULL, guarded->value, change->now_ms, error))
        return false;
    record.guard_only = true;
    return put_new(txn, change, &record, error);
}

static bool apply_import(struct call *call, struct store_txn *txn, struct change *change)
{
    struct import *import = change->context;
    change->needless = true;
    buffer_clear(&import->names);
    for (size_t i = 0; i < import->count; i++) {
        struct item *item = &import->items[i];
        if (item->value && !register_item(call, txn, change, item))
            return error_prefix(&call->error, "line %zu", item->entry.line);
    }
    for (size_t i = 0; i < import->guarded_count; i++)
        import->guarded[i].name[0] = '\0';
    if (import->guarded_count && !find_stored(txn, import, &call->error))
        return false;
    for (size_t i = 0; i < import->guarded_count; i++) {
        if (!register_guarded(txn, change, &import->guarded[i], &call->error))
            return error_prefix(&call->error, "line %zu", import->guarded[i].item->entry.line);
    }
    return true;
}

/* One change, so that all is registered or nothing. */
static bool register_all(struct call *call, struct home *home, struct import *import)
{
    struct change change = {"import", "secret", "", .apply = apply_import, .context = import};
    return change_make(call, home, &change);
}

static bool import_file(struct call *call, struct import *import)
{
    if (!read_text(call->operands[0], &import->text, &call->error) ||
        !preset_load_list(call, &import->preset_list) || !read_items(import, &call->error) ||
        !choose_guarded(import, &call->error))
        return false;
    if (!import->count)
        return error_set(&call->error, "the file is empty");
    SCOPED(home_close) struct home *home = call_open_home(call);
    return home && register_all(call, home, import) &&
           import_print_copy(home, import, &call->error);
}

static bool run_import(struct call *call)
{
    struct import import = {.text = BUFFER_UP_TO(FILE_MAX), .names = BUFFER_UP_TO(OUTPUT_MAX)};
    import.suspects.preset_list = &import.preset_list;
    bool done = import_file(call, &import);
    import_release(&import);
    return done;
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
};
