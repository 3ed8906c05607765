#include "proxy/admin/import.h"

#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/preset/gateway.h"
#include "proxy/preset/secret_guess.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/credential/mistake.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

enum {
    ENTRIES_MAX = 4096,
    GUARDED_MAX = 1024,
    TRIES_MAX = 16,
    /* Leaves room for a number that makes the name unique. */
    NAME_STEM_MAX = RECORD_NAME_LENGTH_MAX - sizeof "_1234567890",
};

/* For a secret that no variable names, as in a comment. */
#define NAMELESS "IMPORTED"

void import_release(struct import *import)
{
    for (size_t i = 0; i < import->count; i++) {
        secret_free(&import->items[i].value);
        secret_record_release(&import->items[i].record);
    }
    free(import->items);
    free(import->variables);
    for (size_t i = 0; i < import->guarded_count; i++) {
        buffer_release(&import->guarded[i].text);
        secret_free(&import->guarded[i].value);
        secret_record_release(&import->guarded[i].record);
    }
    free(import->guarded);
    suspects_release(&import->suspects);
    preset_list_release(&import->preset_list);
    buffer_release(&import->text);
    text_list_clear(&import->warnings);
}

/* Decides whether the item is to be registered. */
static bool classify(struct import *import, struct import_item *item, struct error *error)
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
    for (const struct import_item *other = import->items; other < item && !item->first; other++) {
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
    const char *doubt = dotenv_ambiguity(entry);
    const char *mistake = doubt ? mistake_find(entry->value, MISTAKE_ELSEWHERE) : NULL;
    if (mistake)
        return error_set(error, "the value of %s %s; write the key itself, or remove the line",
                         item->name, mistake);
    if (doubt)
        return error_set(error, "the value of %s is ambiguous: %s", item->name, doubt);
    item->value = secret_new(entry->value);
    return item->value || error_no_memory(error);
}

static bool read_items(struct import *import, struct error *error)
{
    import->items = calloc(ENTRIES_MAX, sizeof *import->items);
    import->guarded = calloc(GUARDED_MAX, sizeof *import->guarded);
    import->variables = calloc(ENTRIES_MAX, sizeof *import->variables);
    if (!import->items || !import->guarded || !import->variables)
        return error_no_memory(error);
    struct dotenv_reader reader = {buffer_view(&import->text), 1};
    while (reader.rest.length) {
        if (import->count == ENTRIES_MAX)
            return error_set(error, "the file has more than %d lines", ENTRIES_MAX);
        struct import_item *item = &import->items[import->count++];
        if (!dotenv_read(&reader, &item->entry, error))
            return false;
        import->variables[import->count - 1] = (struct field){item->entry.name, item->entry.value};
        if (!classify(import, item, error))
            return error_prefix(error, "line %zu", item->entry.line);
    }
    return true;
}

struct import_chooser {
    struct import *import;
    struct import_guarded next;
};

static void add_guarded(void *context, struct slice value)
{
    struct import_chooser *chooser = context;
    struct import *import = chooser->import;
    chooser->next.value = import->guarded_count < GUARDED_MAX ? secret_new(value) : NULL;
    if (!chooser->next.value) {
        import->failed = true;
        return;
    }
    struct import_guarded *guarded = &import->guarded[import->guarded_count++];
    *guarded = chooser->next;
    guarded->text = BUFFER_UP_TO(value.length + 1);
    buffer_append(&guarded->text, value);
    import->failed |= guarded->text.failed;
}

static void choose_in_item(struct import *import, struct import_item *item)
{
    const struct dotenv_entry *entry = &item->entry;
    struct import_chooser chooser = {import, {item, .stem = SLICE(NAMELESS)}};
    if (!item->value && suspects_text_is_secret(&import->suspects, entry->name)) {
        /* A token in base64 on a line of its own reads as a name and an equals sign. */
        (void)guarding_of_text(entry->name, add_guarded, &chooser);
    } else if (!slice_contains(entry->name, entry->value)) {
        chooser.next.stem = entry->name;
    }
    if (!item->value &&
        (item->is_suspect || suspects_text_is_secret(&import->suspects, entry->value)))
        item->unguarded = guarding_of_setting(entry, item->preset != NULL, add_guarded, &chooser);
    chooser.next = (struct import_guarded){item, .is_in_comment = true, .stem = SLICE(NAMELESS)};
    if (suspects_text_is_secret(&import->suspects, entry->tail))
        item->comment_unguarded = guarding_of_text(entry->tail, add_guarded, &chooser);
}

static bool choose_guarded(struct import *import, struct error *error)
{
    for (size_t i = 0; i < import->count; i++)
        choose_in_item(import, &import->items[i]);
    if (import->failed && import->guarded_count == GUARDED_MAX)
        return error_set(error, "the file has more than %d secrets; split it", GUARDED_MAX);
    return !import->failed || error_no_memory(error);
}

bool import_parse(struct import *import, struct error *error)
{
    import->suspects.preset_list = &import->preset_list;
    return read_items(import, error) && choose_guarded(import, error) &&
           (import->count || error_set(error, "the file is empty"));
}

/* So that a file can be imported twice, and so can what an import printed. */
static bool adopt(struct store_txn *txn, struct import_item *item, struct error *error)
{
    if (!secret_record_get(txn, item->name, &item->record, error))
        return false;
    const struct secret *stored = item->record.value;
    return secret_equal_bytes(stored, item->entry.value) ||
           secret_equal_bytes(stored, slice_trim_space(item->entry.value)) ||
           slice_equal(item->entry.value, slice_of(item->record.placeholder)) ||
           error_set(error,
                     "the secret %s exists with another value; 'coatcheck secret rotate %s' "
                     "replaces it",
                     item->name, item->name);
}

/* `*gateway` is NULL if the key goes to its vendor. */
static bool search_gateway(struct import *import, const struct import_item *item,
                           const struct field **gateway, struct error *error)
{
    const struct variables variables = {import->variables, import->count};
    if (!gateway_find(&import->preset_list, item->preset, variables, gateway, error))
        return false;
    if (!*gateway)
        return true;
    /* Destinations are stored and logged in the clear, and the agent's copy keeps this line. */
    struct import_item *named = &import->items[*gateway - import->variables];
    if (named->is_gateway)
        return true;
    const struct scan_rules rules = {.credentials = CREDENTIALS_REFUSED};
    bool is_secret = detect_refuses(&rules, (struct detect_window){.text = named->entry.value});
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

/* The keys of one preset have one gateway, so the file is searched once for each preset. */
static bool find_gateway(struct import *import, const struct import_item *item,
                         const struct field **gateway, struct error *error)
{
    struct import_item *first = import->items;
    while (first->preset != item->preset)
        first++;
    first->has_sought_gateway =
        first->has_sought_gateway || search_gateway(import, item, &first->gateway, error);
    *gateway = first->gateway;
    return first->has_sought_gateway;
}

static bool configure(struct import *import, const struct import_item *item,
                      struct secret_record *record, struct error *error)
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
static bool check_stored_gateway(struct import *import, const struct import_item *item,
                                 struct error *error)
{
    const struct field *gateway = NULL;
    SCOPED(secret_record_release) struct secret_record draft = {0};
    if (!find_gateway(import, item, &gateway, ERROR_IGNORED) || !gateway ||
        !gateway_bind(&draft, gateway, ERROR_IGNORED) || item->record.guard_only ||
        gateway_is_reached(&item->record, gateway))
        return true;
    return error_set(error,
                     "%.*s names a gateway, but the secret %s goes elsewhere; 'coatcheck secret "
                     "edit %s --host HOST' moves it",
                     SLICE_ARGS(gateway->name), item->name, item->name);
}

/* Gives the item its record: the stored one, that of an earlier line, or a new one. */
static bool plan_item(struct import *import, struct store_txn *txn, struct import_item *item,
                      struct error *error)
{
    secret_record_release(&item->record);
    if (item->first)
        return record_copy(&secret_record_type, &item->record.record,
                           &item->first->record.record) ||
               error_no_memory(error);
    bool is_stored = false;
    if (!store_has(txn, STORE_SECRETS, item->entry.name, &is_stored, error))
        return false;
    item->is_new = !is_stored;
    if (is_stored)
        return adopt(txn, item, error) && check_stored_gateway(import, item, error);
    const char *kind = item->preset->secret.kind;
    SCOPED(secret_record_release) struct secret_record draft = {0};
    if (!record_set_text(&draft.kind, kind, error) || !configure(import, item, &draft, error) ||
        !import->check_value(import->context, &item->value, item->name, &draft, error))
        return error_prefix(error, "%s", item->name);
    return secret_record_init(&item->record, item->name, kind, item->value, clock_wall_ms(),
                              error) &&
           configure(import, item, &item->record, error);
}

/* A value that is this secret's, or holds its placeholder, needs no other. */
static void match_guarded(struct import *import, const struct secret_record *record)
{
    /* A captured token goes when its session ends, and would then be unguarded. */
    for (size_t i = 0; !record->captured.agent && i < import->guarded_count; i++) {
        struct import_guarded *guarded = &import->guarded[i];
        if (secret_equal(guarded->value, record->value) ||
            slice_contains(buffer_view(&guarded->text), slice_of(record->placeholder)))
            (void)snprintf(guarded->name, sizeof guarded->name, "%s", record->record.name);
    }
}

static bool is_planned(const struct import *import, const struct import_guarded *guarded)
{
    bool is_taken = false;
    for (size_t i = 0; i < import->count; i++)
        is_taken |= import->items[i].is_new && text_equal(import->items[i].name, guarded->name);
    for (const struct import_guarded *other = import->guarded; other < guarded; other++)
        is_taken |= text_equal(other->name, guarded->name);
    return is_taken;
}

/* Many projects have a DATABASE_URL, and no secret is ever replaced, so a later one is numbered. */
static bool choose_name(const struct import *import, struct store_txn *txn,
                        struct import_guarded *guarded, struct error *error)
{
    struct slice stem = slice_take(guarded->stem, NAME_STEM_MAX);
    if (!stem.length || ascii_is_one_of(stem.data[0], "-."))
        stem = SLICE(NAMELESS);
    for (bool is_taken = true; is_taken;) {
        if (++guarded->number == 1)
            (void)snprintf(guarded->name, sizeof guarded->name, "%.*s", SLICE_ARGS(stem));
        else
            (void)snprintf(guarded->name, sizeof guarded->name, "%.*s_%u", SLICE_ARGS(stem),
                           guarded->number);
        if (!store_has(txn, STORE_SECRETS, slice_of(guarded->name), &is_taken, error))
            return false;
        is_taken = is_taken || is_planned(import, guarded);
    }
    return true;
}

static bool plan_guarded(const struct import *import, struct store_txn *txn,
                         struct import_guarded *guarded, struct error *error)
{
    secret_record_release(&guarded->record);
    guarded->number = 0;
    for (const struct import_guarded *other = import->guarded; other < guarded; other++) {
        if (secret_equal(other->value, guarded->value))
            (void)snprintf(guarded->name, sizeof guarded->name, "%s", other->name);
        if (slice_equal(other->stem, guarded->stem))
            guarded->number = other->number;
    }
    guarded->is_new = !guarded->name[0];
    if (!guarded->is_new)
        return true;
    if (!choose_name(import, txn, guarded, error) ||
        !secret_record_init(&guarded->record, guarded->name, NULL, guarded->value, clock_wall_ms(),
                            error))
        return false;
    guarded->record.guard_only = true;
    return true;
}

/* An operation for each new secret, and the line that it comes from. */
struct import_plan {
    struct admin_op ops[ENTRIES_MAX + GUARDED_MAX];
    size_t lines[ENTRIES_MAX + GUARDED_MAX];
    size_t count;
};

static void add_op(struct import_plan *plan, const struct secret_record *record, size_t line)
{
    plan->lines[plan->count] = line;
    plan->ops[plan->count++] =
        (struct admin_op){ADMIN_IMPORT, &secret_record_type, .record = &record->record};
}

static bool make_plan(const struct home *home, struct import *import, struct import_plan *plan,
                      struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    SCOPED(secret_records_release) struct secret_records stored = {0};
    if (!txn || (import->guarded_count && !secret_records_load(txn, &stored, error)))
        return false;
    plan->count = 0;
    for (size_t i = 0; i < import->guarded_count; i++)
        import->guarded[i].name[0] = '\0';
    for (size_t i = 0; i < stored.count; i++)
        match_guarded(import, &stored.items[i]);
    for (struct import_item *item = import->items; item < import->items + import->count; item++) {
        if (item->value && !plan_item(import, txn, item, error))
            return error_prefix(error, "line %zu", item->entry.line);
        if (item->is_new) {
            match_guarded(import, &item->record);
            add_op(plan, &item->record, item->entry.line);
        }
    }
    for (size_t i = 0; i < import->guarded_count; i++) {
        struct import_guarded *guarded = &import->guarded[i];
        if (!plan_guarded(import, txn, guarded, error))
            return error_prefix(error, "line %zu", guarded->item->entry.line);
        if (guarded->is_new)
            add_op(plan, &guarded->record, guarded->item->entry.line);
    }
    return true;
}

/* Another operator may take a name between the planning and the change, which is then planned anew.
 */
static bool plan_and_apply(const struct admin *admin, const struct actor *actor,
                           struct import *import, struct import_plan *plan, struct error *error)
{
    struct admin_error failure = {.code = ADMIN_CONFLICT};
    for (int tries = 0; failure.code == ADMIN_CONFLICT && tries < TRIES_MAX; tries++) {
        if (!make_plan(admin->home, import, plan, error))
            return false;
        SCOPED(admin_result_release) struct admin_result result = {0};
        bool is_applied =
            admin_apply(admin, actor, plan->ops, plan->count, false, &result, &failure);
        if (!text_list_add_all(&import->warnings, &result.warnings))
            return error_no_memory(error);
        if (is_applied)
            return true;
    }
    *error = failure.text;
    return failure.op < plan->count && error_prefix(error, "line %zu", plan->lines[failure.op]);
}

bool admin_import(const struct admin *admin, const struct actor *actor, struct import *import,
                  struct error *error)
{
    struct import_plan *plan = calloc(1, sizeof *plan);
    bool is_imported =
        plan ? plan_and_apply(admin, actor, import, plan, error) : error_no_memory(error);
    free(plan);
    return is_imported;
}
