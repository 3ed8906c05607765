#include "proxy/policy/snapshot/returns.h"

#include <stdio.h>

#include "proxy/policy/model/record_codec.h"
#include "proxy/policy/snapshot/tables.h"

#define SEPARATOR " as "

/* A site is the same over HTTP and HTTPS, so the usual ports are left out. */
static void format_host(const struct destination *destination,
                        char text[static AUTHORITY_TEXT_SIZE])
{
    bool is_usual = destination->port == 80 || destination->port == 443;
    authority_format(&destination->host, is_usual ? 0 : destination->port, text);
}

void returns_format(const struct destination *destination, struct slice mask,
                    char note[static RETURN_NOTE_SIZE])
{
    char host[AUTHORITY_TEXT_SIZE];
    format_host(destination, host);
    mask = slice_take(mask, RETURN_MASK_MAX);
    (void)snprintf(note, RETURN_NOTE_SIZE, "%s%s%.*s", host, mask.length ? SEPARATOR : "",
                   SLICE_ARGS(mask));
}

struct slice returns_stand_in(const struct secret_record *secret, const char *note)
{
    struct slice text = slice_of(note);
    struct slice mask = slice_drop(text, slice_find_byte(text, ' ') + SLICE(SEPARATOR).length);
    return mask.length ? mask : slice_of(secret->placeholder);
}

bool returns_each(const struct snapshot *snapshot, const struct destination *destination,
                  returns_visitor *visit, void *context)
{
    const struct index *index = &snapshot->returns_by_host;
    if (!index->count)
        return true;
    char host[AUTHORITY_TEXT_SIZE];
    format_host(destination, host);
    for (const struct index_node *node = index_first(index, NULL, slice_of(host)); node;
         node = index_next(index, node)) {
        /* The key is the start of its note. */
        if (!visit(context, node->value, node->key.data))
            return false;
    }
    return true;
}

bool returns_build(struct snapshot *snapshot, struct error *error)
{
    for (size_t i = 0; i < snapshot->secret_records.count; i++) {
        const struct secret_record *secret = &snapshot->secret_records.items[i];
        for (size_t k = 0; k < secret->returned_by.count; k++) {
            struct slice note = slice_of(secret->returned_by.items[k]);
            if (!index_add(&snapshot->returns_by_host, NULL, slice_cut(&note, ' '), secret))
                return error_set(error, "out of memory");
        }
    }
    return true;
}

static bool add_note(struct text_list *notes, const char *note, bool *has_changed,
                     struct error *error)
{
    *has_changed |= !text_list_has(notes, note);
    if (!text_list_add(notes, note))
        return error_set(error, "out of memory");
    if (notes->count > RETURNS_PER_SECRET_MAX)
        text_list_remove(notes, notes->items[0]);
    return true;
}

bool returns_store(struct store_txn *txn, const char *secret, const char *agent, const char *note,
                   bool *has_changed, struct error *error)
{
    struct error ignored;
    SCOPED(secret_record_release) struct secret_record stored = {0};
    if (secret_record_get(txn, secret, &stored, &ignored))
        return add_note(&stored.returned_by, note, has_changed, error) &&
               record_write(&secret_record_type, txn, &stored.record, error);
    SCOPED(agent_record_release) struct agent_record holder = {0};
    return agent_record_get(txn, agent, &holder, error) &&
           add_note(&holder.returned_by, note, has_changed, error) &&
           record_write(&agent_record_type, txn, &holder.record, error);
}
