#include "proxy/policy/eval/injections.h"

#include "proxy/policy/eval/explain.h"

struct search {
    struct inquiry *inquiry;
    struct sightings *sightings;
};

static bool is_claimed(const struct sightings *sightings, struct slice header)
{
    for (size_t i = 0; i < sightings->count; i++) {
        const struct slot *slot = sightings->items[i].slot;
        if (slot && slot->kind == SLOT_HEADER && slice_equal_nocase(slot->name, header))
            return true;
    }
    return false;
}

static void add_if_unasked(void *context, const struct entry *entry)
{
    const struct search *search = context;
    const struct credential *credential = entry->credential;
    if (!credential || entry->is_companion || !credential->key.kind->joins_unasked ||
        is_claimed(search->sightings, credential->slots->name) ||
        match_ctx_goes_to(search->inquiry, credential) == MATCH_NO)
        return;
    /* What a client signed with the placeholder is replaced, so it is no foreign credential. */
    const struct swap_message *message = &search->inquiry->request->message;
    struct swap at = {.site = SWAP_FIELD};
    while (at.field < message->field_count &&
           !slice_equal_nocase(message->fields[at.field].name, credential->slots->name))
        at.field++;
    sightings_add(search->sightings, (struct sighting){credential, credential->slots, at, false});
}

void joins_add_unasked(struct inquiry *inquiry, struct sightings *sightings)
{
    if (snapshot_has(inquiry->snapshot, FEATURE_UNASKED_INJECTION))
        snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination,
                               add_if_unasked, &(struct search){inquiry, sightings});
}

bool joins_judge(const struct inquiry *inquiry, struct decision *decision)
{
    enum body_state body = inquiry->request->body;
    bool is_unread = body == BODY_UNREAD || body == BODY_OVERSIZE;
    struct kind_verdict all = {0};
    for (size_t i = 0; body != BODY_MESSAGE && i < decision->join_count; i++) {
        const struct kind_key *key = decision->joins[i].key;
        if (!key->kind->judge)
            continue;
        struct kind_verdict verdict = key->kind->judge(key, inquiry->request, inquiry->now_ms);
        bool is_captured = verdict.reason == REASON_MINTS_CREDENTIAL && decision->capture_count;
        if (verdict.reason && !is_captured)
            return explain_verdict(decision, key, verdict);
        decision->mask_leaks |= verdict.masks_leaks;
        all.signs_body |= verdict.signs_body;
        all.signs_masked_body |= verdict.signs_masked_body;
    }
    decision->signs_body =
        is_unread && (all.signs_body || (all.signs_masked_body && decision->mask_leaks));
    return true;
}
