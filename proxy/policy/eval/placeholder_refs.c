#include "proxy/policy/eval/internal.h"
#include "proxy/policy/model/places.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/swap/placeholder.h"

enum {
    /* Of the secrets whose slots are looked for in one target. */
    TARGET_CANDIDATES_MAX = 64
};

static const struct slot *own_slot(const struct credential *credential, struct slot like)
{
    for (size_t i = 0; i < credential->slot_count; i++) {
        const struct slot *slot = &credential->slots[i];
        if (slot->kind == like.kind &&
            (like.kind == SLOT_HEADER ? slice_equal_nocase : slice_equal)(slot->name, like.name))
            return slot;
    }
    return NULL;
}

/* In a field, or in either half of Basic credentials, only a placeholder's first place counts. */
static bool repeats(const struct placeholder_ref *a, const struct placeholder_ref *b)
{
    if (a->credential != b->credential || a->at.site != b->at.site)
        return false;
    if (a->at.site == SWAP_FIELD || a->at.site == SWAP_BASIC)
        return a->at.field == b->at.field && a->in_password == b->in_password;
    return a->at.offset == b->at.offset;
}

void placeholder_refs_add(struct placeholder_refs *refs, struct placeholder_ref ref)
{
    for (size_t i = 0; i < refs->count; i++) {
        if (repeats(&refs->items[i], &ref))
            return;
    }
    ref.at.value = ref.credential->key.parts[0];
    if (refs->count < SWAPS_MAX)
        refs->items[refs->count++] = ref;
    else
        refs->overflowed = true;
}

struct ref_search {
    struct placeholder_refs *refs;
    const struct snapshot *snapshot;
    const struct swap_message *message;
    const struct slot *slot; /* whose places are being visited */
};

/* Returns whether `text`, which is the value of a field or its decoding, holds any placeholder. */
static bool search_text(const struct ref_search *search, struct slice text, struct swap at)
{
    struct slice name = search->message->fields[at.field].name;
    size_t colon = at.site == SWAP_BASIC ? slice_find_byte(text, ':') : text.length;
    struct slice rest = text;
    const struct credential *credential = NULL;
    while ((credential = snapshot_next_placeholder(search->snapshot, &rest))) {
        const struct slot *slot = own_slot(credential, (struct slot){SLOT_HEADER, name});
        at.length = placeholder_length_at_end(slice_take(text, text.length - rest.length),
                                              credential->placeholder);
        at.offset = text.length - rest.length - at.length;
        if (slot || slot_is_credential_header(name))
            placeholder_refs_add(search->refs,
                                 (struct placeholder_ref){credential, slot, at, at.offset > colon});
    }
    return rest.length < text.length;
}

static void search_place(void *context, const struct place *place)
{
    const struct ref_search *search = context;
    struct slice rest = place->content;
    const struct credential *credential = snapshot_next_placeholder(search->snapshot, &rest);
    struct slice found = slice_take(place->content, place->content.length - rest.length);
    if (!credential || placeholder_length_at_end(found, credential->placeholder) != found.length)
        return;
    if (rest.length && !(credential->key.kind->placeholder_has_scope && rest.data[0] == '/'))
        return;
    const struct slot *slot = own_slot(credential, *search->slot);
    if (slot)
        placeholder_refs_add(search->refs,
                             (struct placeholder_ref){credential, slot, place->at, false});
}

bool placeholder_refs_add_from_slot(struct placeholder_refs *refs, const struct snapshot *snapshot,
                                    const struct swap_message *message, const struct slot *slot)
{
    struct ref_search search = {refs, snapshot, message, slot};
    return places_visit(slot, message, search_place, &search);
}

/* The placeholders in the target say whose slots to look for. One that is missed is not swapped. */
static void search_target(const struct ref_search *search)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(search->message->target.length);
    percent_decode(&decoded, search->message->target);
    struct slice rest = buffer_view(&decoded);

    const struct credential *seen[TARGET_CANDIDATES_MAX];
    size_t count = 0;
    while (count < COUNT_OF(seen) &&
           (seen[count] = snapshot_next_placeholder(search->snapshot, &rest))) {
        size_t first = 0;
        while (seen[first] != seen[count])
            first++;
        if (first < count)
            continue;
        const struct credential *credential = seen[count++];
        for (size_t i = 0; i < credential->slot_count; i++) {
            const struct slot *slot = &credential->slots[i];
            if (slot->kind == SLOT_QUERY || slot->kind == SLOT_PATH)
                placeholder_refs_add_from_slot(search->refs, search->snapshot, search->message,
                                               slot);
        }
    }
}

void placeholder_refs_add_from_head(struct placeholder_refs *refs, const struct snapshot *snapshot,
                                    const struct swap_message *message)
{
    const struct ref_search search = {refs, snapshot, message, NULL};
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        if (!slot_is_credential_header(field->name) &&
            !snapshot_has_header_slot(snapshot, field->name))
            continue;
        /* As written first: a secret may be credentials that are encoded already. */
        if (search_text(&search, field->value, (struct swap){.site = SWAP_FIELD, .field = i}))
            continue;
        SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(field->value.length);
        if (slot_decode_basic(field->value, &decoded))
            search_text(&search, buffer_view(&decoded),
                        (struct swap){.site = SWAP_BASIC, .field = i});
    }
    if (snapshot_has(snapshot, FEATURE_TARGET_SLOT))
        search_target(&search);
}
