#include "proxy/policy/eval/placeholder_refs.h"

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
static bool repeats(const struct sighting *a, const struct sighting *b)
{
    if (a->credential != b->credential || a->at.site != b->at.site)
        return false;
    if (a->at.site == SWAP_FIELD || a->at.site == SWAP_BASIC)
        return a->at.field == b->at.field && a->in_password == b->in_password;
    return a->at.offset == b->at.offset;
}

void sightings_add(struct sightings *sightings, struct sighting sighting)
{
    for (size_t i = 0; i < sightings->count; i++) {
        if (repeats(&sightings->items[i], &sighting))
            return;
    }
    sighting.at.value = sighting.credential->key.parts[0];
    if (sightings->count < SWAPS_MAX)
        sightings->items[sightings->count++] = sighting;
    else
        sightings->overflowed = true;
}

struct lookout {
    struct sightings *sightings;
    const struct snapshot *snapshot;
    const struct swap_message *message;
    const struct slot *slot; /* whose places are being visited */
};

/* Returns whether `text`, which is the value of a field or its decoding, holds any placeholder. */
static bool search_text(const struct lookout *lookout, struct slice text, struct swap at)
{
    struct slice name = lookout->message->fields[at.field].name;
    size_t colon = at.site == SWAP_BASIC ? slice_find_byte(text, ':') : text.length;
    struct slice rest = text;
    const struct credential *credential = NULL;
    while ((credential = snapshot_next_placeholder(lookout->snapshot, &rest))) {
        const struct slot *slot = own_slot(credential, (struct slot){SLOT_HEADER, name});
        at.length = placeholder_length_at_end(slice_take(text, text.length - rest.length),
                                              credential->placeholder);
        at.offset = text.length - rest.length - at.length;
        if (slot || slot_is_credential_header(name))
            sightings_add(lookout->sightings,
                          (struct sighting){credential, slot, at, at.offset > colon});
    }
    return rest.length < text.length;
}

static void search_field(const struct lookout *lookout, size_t index)
{
    const struct field *field = &lookout->message->fields[index];
    if (!slot_is_credential_header(field->name) &&
        !snapshot_has_header_slot(lookout->snapshot, field->name))
        return;
    /* As written first: a secret may be credentials that are encoded already. */
    if (search_text(lookout, field->value, (struct swap){.site = SWAP_FIELD, .field = index}))
        return;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(field->value.length);
    if (slot_decode_basic(field->value, &decoded))
        search_text(lookout, buffer_view(&decoded),
                    (struct swap){.site = SWAP_BASIC, .field = index});
}

static void search_place(void *context, const struct place *place)
{
    const struct lookout *lookout = context;
    struct slice rest = place->content;
    const struct credential *credential = snapshot_next_placeholder(lookout->snapshot, &rest);
    struct slice found = slice_take(place->content, place->content.length - rest.length);
    if (!credential || placeholder_length_at_end(found, credential->placeholder) != found.length)
        return;
    if (rest.length && !(credential->key.kind->placeholder_has_scope && rest.data[0] == '/'))
        return;
    const struct slot *slot = own_slot(credential, *lookout->slot);
    if (slot)
        sightings_add(lookout->sightings, (struct sighting){credential, slot, place->at, false});
}

bool sightings_add_from_slot(struct sightings *sightings, const struct snapshot *snapshot,
                             const struct swap_message *message, const struct slot *slot)
{
    struct lookout lookout = {sightings, snapshot, message, slot};
    return places_visit(slot, message, search_place, &lookout);
}

static void search_target_slots(const struct lookout *lookout, const struct credential *credential)
{
    for (size_t i = 0; i < credential->slot_count; i++) {
        const struct slot *slot = &credential->slots[i];
        if (slot->kind == SLOT_QUERY || slot->kind == SLOT_PATH)
            sightings_add_from_slot(lookout->sightings, lookout->snapshot, lookout->message, slot);
    }
}

/* The placeholders in the target say whose slots to look for. One that is missed is not swapped. */
static void search_target(const struct lookout *lookout)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(lookout->message->target.length);
    percent_decode(&decoded, lookout->message->target);
    struct slice rest = buffer_view(&decoded);

    const struct credential *seen[TARGET_CANDIDATES_MAX];
    size_t count = 0;
    while (count < COUNT_OF(seen) &&
           (seen[count] = snapshot_next_placeholder(lookout->snapshot, &rest))) {
        size_t first = 0;
        while (seen[first] != seen[count])
            first++;
        if (first == count)
            search_target_slots(lookout, seen[count++]);
    }
}

void sightings_add_from_head(struct sightings *sightings, const struct snapshot *snapshot,
                             const struct swap_message *message)
{
    const struct lookout lookout = {sightings, snapshot, message, NULL};
    for (size_t i = 0; i < message->field_count; i++)
        search_field(&lookout, i);
    if (snapshot_has(snapshot, FEATURE_TARGET_SLOT))
        search_target(&lookout);
}
