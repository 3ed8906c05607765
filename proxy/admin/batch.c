#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proxy/admin/internal.h"
#include "proxy/base/text.h"

static void free_record(const struct record_type *type, struct record *record)
{
    if (record)
        record_release(type, record);
    free(record);
}

static void set_after(struct batch_entry *entry, struct record *after)
{
    if (entry->after != entry->before)
        free_record(entry->type, entry->after);
    entry->after = after;
    entry->is_removed = !after;
}

static void free_entry(void *item)
{
    struct batch_entry *entry = item;
    set_after(entry, NULL);
    free_record(entry->type, entry->before);
    free(entry->name);
    free(entry->place);
    free(entry);
}

void batch_clear(struct batch *batch)
{
    for (size_t i = 0; i < RECORD_TYPE_COUNT; i++) {
        tdestroy(batch->trees[i], free_entry);
        batch->trees[i] = NULL;
    }
    batch->first = batch->last = NULL;
    batch->issuer = NULL;
    batch->widens = false;
    text_list_clear(&batch->names);
    text_list_clear(&batch->summaries);
    text_list_clear(&batch->side_effects);
}

bool batch_fail(struct batch *batch, enum admin_code code)
{
    batch->error->code = code;
    return false;
}

bool batch_lacks_memory(struct batch *batch)
{
    error_no_memory(&batch->error->text);
    return batch_fail(batch, ADMIN_UNAVAILABLE);
}

bool batch_warn(struct batch *batch, const char *format, ...)
{
    char text[2 * ERROR_TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text_list_append(&batch->result->warnings, text) || batch_lacks_memory(batch);
}

bool batch_log(struct batch *batch, const char *name, struct buffer *summary)
{
    return (text_list_append(&batch->names, name) &&
            text_list_append(&batch->summaries, summary ? buffer_string(summary) : "") &&
            !(summary && summary->failed)) ||
           batch_lacks_memory(batch);
}

bool batch_note_side_effect(struct batch *batch, const char *what, const struct batch_entry *entry)
{
    char text[2 * RECORD_NAME_LENGTH_MAX];
    (void)snprintf(text, sizeof text, "%s_%s=%s", what, entry->type->noun, entry->name);
    return text_list_append(&batch->side_effects, text) || batch_lacks_memory(batch);
}

bool batch_log_side_effects(struct batch *batch, const char *name)
{
    SCOPED(buffer_release) struct buffer summary = BUFFER_UP_TO(STORE_SIZE_MAX);
    for (size_t i = 0; i < batch->side_effects.count; i++)
        buffer_printf(&summary, "%s%s", i ? " " : "", batch->side_effects.items[i]);
    text_list_clear(&batch->side_effects);
    return (!buffer_length(&summary) && !summary.failed) || batch_log(batch, name, &summary);
}

struct batch_entry *batch_peek(const struct batch *batch, const struct record_type *type,
                               const char *name)
{
    struct batch_entry *const *node = tfind(&name, &batch->trees[type->id], text_order);
    return node ? *node : NULL;
}

/* A damaged record is no failure here, since it must be possible to remove it. */
static bool read_entry(struct batch *batch, struct batch_entry *entry, const char *name)
{
    const struct record_type *type = entry->type;
    struct error *error = &batch->error->text;
    if (!record_set_text(&entry->name, name, error) ||
        !store_has(batch->txn, record_table(type), slice_of(name), &entry->is_stored, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    struct record *stored = entry->is_stored ? calloc(1, type->size) : NULL;
    struct error damage;
    if (stored && record_get(type, batch->txn, name, stored, &damage))
        entry->before = entry->after = stored;
    else
        free_record(type, stored);
    return tsearch(entry, &batch->trees[type->id], text_order) || batch_lacks_memory(batch);
}

struct batch_entry *batch_find(struct batch *batch, const struct record_type *type,
                               const char *name)
{
    struct batch_entry *entry = batch_peek(batch, type, name);
    if (entry || !record_check_name(type->noun, name, &batch->error->text))
        return entry;
    entry = calloc(1, sizeof *entry);
    if (!entry) {
        batch_lacks_memory(batch);
        return NULL;
    }
    entry->type = type;
    if (!read_entry(batch, entry, name)) {
        free_entry(entry);
        return NULL;
    }
    *(batch->last ? &batch->last->next : &batch->first) = entry;
    batch->last = entry;
    return entry;
}

static bool exists(const struct batch_entry *entry)
{
    return entry->after || (entry->is_stored && !entry->is_removed);
}

struct batch_entry *batch_require(struct batch *batch, const struct record_type *type,
                                  const char *name)
{
    struct batch_entry *entry = batch_find(batch, type, name);
    if (!entry || exists(entry))
        return entry;
    error_set(&batch->error->text, "there is no %s %s", type->noun, name);
    batch_fail(batch, ADMIN_NOT_FOUND);
    return NULL;
}

struct batch_entry *batch_get(struct batch *batch, const struct record_type *type, const char *name)
{
    struct batch_entry *entry = batch_require(batch, type, name);
    if (!entry || entry->after)
        return entry;
    /* Reading it again says what is wrong with it. */
    struct record *damaged = calloc(1, type->size);
    if (!damaged || record_get(type, batch->txn, name, damaged, &batch->error->text))
        batch_lacks_memory(batch);
    free_record(type, damaged);
    batch_fail(batch, ADMIN_UNAVAILABLE);
    return NULL;
}

static bool set_copy(struct batch *batch, struct batch_entry *entry, const struct record *record)
{
    struct record *copy = calloc(1, entry->type->size);
    if (!copy || !record_copy(entry->type, copy, record)) {
        free_record(entry->type, copy);
        return batch_lacks_memory(batch);
    }
    set_after(entry, copy);
    return true;
}

struct batch_entry *batch_edit(struct batch *batch, const struct record_type *type,
                               const char *name)
{
    struct batch_entry *entry = batch_get(batch, type, name);
    if (!entry || (entry->after == entry->before && !set_copy(batch, entry, entry->before)))
        return NULL;
    entry->op = batch->op;
    return entry;
}

struct batch_entry *batch_put(struct batch *batch, const struct record_type *type,
                              const struct record *record)
{
    struct batch_entry *entry = batch_find(batch, type, record->name);
    if (!entry || (exists(entry) && !batch_get(batch, type, record->name)))
        return NULL;
    if (entry->after && !text_equal(entry->after->uid, record->uid)) {
        error_set(&batch->error->text, "the %s %s already exists", type->noun, record->name);
        batch_fail(batch, ADMIN_CONFLICT);
        return NULL;
    }
    entry->is_checked = true;
    entry->op = batch->op;
    return set_copy(batch, entry, record) ? entry : NULL;
}

bool batch_load_linked(struct batch *batch, const struct record_type *type, enum record_link link,
                       const char *name, struct record_array *array)
{
    return record_load_linked(type, batch->txn, link, name, array, &batch->error->text) ||
           batch_fail(batch, ADMIN_UNAVAILABLE);
}

static bool unlink_entry(struct batch *batch, struct batch_entry *entry, enum record_link link,
                         const char *name)
{
    if (entry->is_removed)
        return true;
    if (link != LINK_SECRET) {
        set_after(entry, NULL);
        return batch_note_side_effect(batch, "removed", entry);
    }
    if (!batch_edit(batch, entry->type, entry->name))
        return false;
    text_list_remove(record_secrets(entry->type, entry->after), name);
    /* The summary of the secret's removal lists the agents. */
    return entry->type == &agent_record_type ||
           batch_note_side_effect(batch, "withdrawn_from", entry);
}

/* Nothing may be left that a later record of the same name would inherit. */
static bool unlink_all(struct batch *batch, const struct record_type *type, enum record_link link,
                       const char *name)
{
    struct record_array linked = {0};
    bool is_done = batch_load_linked(batch, type, link, name, &linked);
    for (size_t i = 0; is_done && i < linked.count; i++) {
        struct batch_entry *entry = batch_find(batch, type, record_at(type, linked, i)->name);
        is_done = entry && unlink_entry(batch, entry, link, name);
    }
    record_release_all(type, &linked);
    return is_done;
}

static bool unlink_agent(struct batch *batch, const char *name)
{
    return unlink_all(batch, &capture_record_type, LINK_AGENT, name) &&
           unlink_all(batch, &secret_record_type, LINK_AGENT, name) &&
           unlink_all(batch, &rule_record_type, LINK_AGENT, name);
}

bool batch_remove_captured(struct batch *batch, const char *capture)
{
    return unlink_all(batch, &secret_record_type, LINK_CAPTURE, capture);
}

bool batch_remove(struct batch *batch, const struct record_type *type, const char *name)
{
    struct batch_entry *entry = batch_require(batch, type, name);
    if (!entry)
        return false;
    set_after(entry, NULL);
    switch (type->id) {
    case RECORD_SECRET:
        return unlink_all(batch, &agent_record_type, LINK_SECRET, name) &&
               unlink_all(batch, &operator_record_type, LINK_SECRET, name) &&
               unlink_all(batch, &identity_record_type, LINK_SECRET, name);
    case RECORD_AGENT:
        return unlink_agent(batch, name);
    case RECORD_CAPTURE:
        return batch_remove_captured(batch, name);
    default:
        return true;
    }
}

static bool is_edit(const struct batch_entry *entry)
{
    return entry->before && entry->after && text_equal(entry->before->uid, entry->after->uid);
}

bool batch_entry_is_changed(const struct batch_entry *entry)
{
    if (!is_edit(entry))
        return entry->after || (entry->is_removed && entry->is_stored);
    return entry->after != entry->before && !record_same(entry->type, entry->before, entry->after);
}

static bool is_guard_only(const struct record_type *type, const struct record *record)
{
    return record && type == &secret_record_type &&
           ((const struct secret_record *)record)->guard_only;
}

/*
 * Removing a secret that is only guarded revokes nothing, and lets its value leave. A deny, an ask,
 * a capture and some allows restrict, unless their agent goes too; and nobody can say
 * what a damaged one did.
 */
static bool removal_narrows(const struct batch *batch, const struct batch_entry *entry)
{
    if (entry->type != &rule_record_type && entry->type != &capture_record_type)
        return !is_guard_only(entry->type, entry->before);
    if (!entry->before)
        return false;
    const char *name = record_agent(entry->type, entry->before);
    const struct batch_entry *agent = name ? batch_peek(batch, &agent_record_type, name) : NULL;
    const struct rule_record *rule = (const struct rule_record *)entry->before;
    return (agent && agent->is_removed) ||
           (entry->type == &rule_record_type && rule->action == RULE_ALLOW &&
            !rule_record_restricts(rule));
}

static bool narrows(const struct batch *batch, const struct batch_entry *entry)
{
    if (is_edit(entry))
        return is_guard_only(entry->type, entry->after) ||
               record_narrows(entry->type, entry->before, entry->after);
    if (entry->is_stored && !removal_narrows(batch, entry))
        return false;
    return !entry->after || is_guard_only(entry->type, entry->after) ||
           (entry->type == &rule_record_type &&
            ((const struct rule_record *)entry->after)->action == RULE_DENY);
}

bool batch_widens(const struct batch *batch)
{
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        if (batch_entry_is_changed(entry) && !narrows(batch, entry))
            return true;
    }
    return batch->widens;
}

bool batch_write(struct batch *batch)
{
    struct error *error = &batch->error->text;
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        if (batch_entry_is_changed(entry) &&
            !(entry->after ? record_write(entry->type, batch->txn, entry->after, error)
                           : record_delete(entry->type, batch->txn, entry->name, error)))
            return batch_fail(batch, ADMIN_UNAVAILABLE);
    }
    return true;
}
