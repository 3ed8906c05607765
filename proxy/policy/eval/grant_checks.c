#include "proxy/policy/eval/grant_checks.h"

#include "proxy/policy/eval/captures.h"
#include "proxy/policy/eval/foreign.h"
#include "proxy/policy/model/places.h"
#include "proxy/policy/snapshot/overlay.h"

struct survey {
    struct inquiry *inquiry;
    /* Returns the slot of this secret that objects, or NULL. */
    const struct slot *(*examine)(struct survey *survey, const struct credential *credential);
    struct sightings *found;       /* to add to */
    const struct sightings *known; /* to judge by */
    bool foreign;                  /* a place was visited that holds no granted placeholder */
    credential_visitor *visit;
    void *context;
    struct objection objection;
};

/* Whatever the method, and in any reading of the path: what follows from holding only closes. */
static void examine_entry(void *context, const struct entry *entry)
{
    struct survey *survey = context;
    if (!entry->credential || entry->is_companion || survey->objection.slot ||
        path_match_endpoint(&survey->inquiry->path, entry->pattern.path) == MATCH_NO)
        return;
    const struct slot *slot = survey->examine(survey, entry->credential);
    if (slot)
        survey->objection = (struct objection){entry->credential, slot};
}

static struct objection conduct(struct survey survey)
{
    const struct inquiry *inquiry = survey.inquiry;
    snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination,
                           examine_entry, &survey);
    captures_visit_entries(inquiry, examine_entry, &survey);
    return survey.objection;
}

static bool type_suits(struct slice content_type, enum slot_kind kind)
{
    struct slice type = slice_cut(&content_type, ';');
    type = slice_trim(slice_cut(&type, ','));
    if (kind == SLOT_FORM)
        return slice_equal_nocase(type, SLICE("application/x-www-form-urlencoded"));
    /* application/json, anything +json (RFC 6839), and vendors' forms like x-amz-json-1.1. */
    for (; type.length; type = slice_drop(type, 1)) {
        if (slice_starts_with_nocase(type, SLICE("json")))
            return true;
    }
    return false;
}

static bool applies_to_body(const struct policy_request *request, const struct slot *slot)
{
    if (slot->kind == SLOT_WEBSOCKET || request->body == BODY_MESSAGE)
        return slot->kind == SLOT_WEBSOCKET && request->body == BODY_MESSAGE;
    if (!slot_is_in_content(slot) || request->body == BODY_ABSENT ||
        (request->body == BODY_WHOLE && !request->message.body.length))
        return false;
    for (size_t i = 0; i < request->message.field_count; i++) {
        const struct field *field = &request->message.fields[i];
        if (slice_equal_nocase(field->name, SLICE("Content-Type")) &&
            type_suits(field->value, slot->kind))
            return true;
    }
    return false;
}

/*
 * A body for a vendor's upload path is a file, which a client may label as anything. Swapped into
 * it, a secret would be stored where others can read it. So it has no slots, whichever secret names
 * them. Where that closes something, any reading of the path counts; else all must agree.
 */
static bool is_upload(struct inquiry *inquiry, bool closes)
{
    const struct overlay *overlay = snapshot_overlay(inquiry->snapshot);
    for (size_t i = 0; overlay && i < overlay->uploads.count; i++) {
        struct pattern pattern;
        struct error ignored;
        if (!pattern_parse(slice_of(overlay->uploads.items[i]), PATTERN_SECRET, &pattern,
                           &ignored) ||
            !pattern_covers(&pattern, inquiry->request->destination))
            continue;
        enum match match = path_match(&inquiry->path, pattern.path, closes);
        if (closes ? match != MATCH_NO : match == MATCH_YES)
            return true;
    }
    return false;
}

static bool needs_reading(struct inquiry *inquiry, const struct credential *credential,
                          const struct slot *slot)
{
    return applies_to_body(inquiry->request, slot) &&
           captures_open_slot(inquiry, credential, slot) && !is_upload(inquiry, false);
}

static const struct slot *find_body_slot(struct survey *survey, const struct credential *credential)
{
    for (size_t i = 0; i < credential->slot_count; i++) {
        if (needs_reading(survey->inquiry, credential, &credential->slots[i]))
            return &credential->slots[i];
    }
    return NULL;
}

bool holdings_body_is_long(const struct policy_request *request)
{
    return request->body == BODY_OVERSIZE || request->message.body.length > DECIDE_BODY_MAX;
}

struct objection holdings_need_body(struct inquiry *inquiry)
{
    return conduct((struct survey){.inquiry = inquiry, .examine = find_body_slot});
}

static bool add_watched(struct watched_slots *slots, const struct slot *slot)
{
    for (size_t i = 0; i < slots->count; i++) {
        if (slots->items[i]->kind == slot->kind && slice_equal(slots->items[i]->name, slot->name))
            return true;
    }
    if (slots->count == SLOT_WATCH_SLOTS_MAX)
        return false;
    slots->items[slots->count++] = slot;
    return true;
}

static const struct slot *list_body_slots(struct survey *survey,
                                          const struct credential *credential)
{
    for (size_t i = 0; i < credential->slot_count; i++) {
        const struct slot *slot = &credential->slots[i];
        if (needs_reading(survey->inquiry, credential, slot) && !add_watched(survey->context, slot))
            return slot;
    }
    return NULL;
}

bool holdings_list_body_slots(struct inquiry *inquiry, struct watched_slots *slots)
{
    struct survey survey = {.inquiry = inquiry, .examine = list_body_slots, .context = slots};
    return !conduct(survey).slot;
}

static const struct slot *note_message_slot(struct survey *survey,
                                            const struct credential *credential)
{
    for (size_t i = 0; i < credential->slot_count; i++) {
        if (credential->slots[i].kind == SLOT_WEBSOCKET)
            survey->visit(survey->context, credential);
    }
    return NULL;
}

void holdings_visit_for_messages(struct inquiry *inquiry, credential_visitor *visit, void *context)
{
    conduct((struct survey){
        .inquiry = inquiry, .examine = note_message_slot, .visit = visit, .context = context});
}

/* A laxer parser than ours might find a foreign credential in a body that is not quite JSON. */
static const struct slot *read_body_slots(struct survey *survey,
                                          const struct credential *credential)
{
    const struct inquiry *inquiry = survey->inquiry;
    for (size_t i = 0; i < credential->slot_count; i++) {
        const struct slot *slot = &credential->slots[i];
        if (applies_to_body(inquiry->request, slot) &&
            captures_open_slot(survey->inquiry, credential, slot) &&
            !is_upload(survey->inquiry, true) &&
            !sightings_add_from_slot(survey->found, inquiry->snapshot, &inquiry->request->message,
                                     slot))
            return slot;
    }
    return NULL;
}

struct objection holdings_read_body(struct inquiry *inquiry, struct sightings *sightings)
{
    return conduct(
        (struct survey){.inquiry = inquiry, .examine = read_body_slots, .found = sightings});
}

static const struct sighting *find_granted(const struct survey *survey, const struct swap *place)
{
    for (size_t i = 0; i < survey->known->count; i++) {
        const struct sighting *sighting = &survey->known->items[i];
        const struct swap *at = &sighting->at;
        bool is_here =
            place->site == SWAP_FIELD
                ? (at->site == SWAP_FIELD || at->site == SWAP_BASIC) && at->field == place->field
                : at->site == place->site && at->offset == place->offset &&
                      at->length == place->length;
        if (is_here && match_ctx_is_granted(survey->inquiry, sighting->credential))
            return sighting;
    }
    return NULL;
}

static bool header_is_foreign(const struct survey *survey, const struct credential *held,
                              struct slice name)
{
    const struct swap_message *message = &survey->inquiry->request->message;
    for (size_t i = 0; i < message->field_count; i++) {
        if (!slot_names_alike(message->fields[i].name, name) ||
            foreign_is_blank(message->fields[i].value))
            continue;
        const struct sighting *own =
            find_granted(survey, &(struct swap){.site = SWAP_FIELD, .field = i});
        if (own ? foreign_is_beside(survey->inquiry->snapshot, held, &message->fields[i], own)
                : !foreign_only_names_protocols(held, &message->fields[i], survey->known))
            return true;
    }
    return false;
}

/* Whether the path takes the slot's shape only once a server has tidied or decoded it. */
static bool path_hides_slot(struct path *path, const struct slot *slot)
{
    struct slice found;
    if (path_is_ambiguous(path))
        return true;
    if (slot_locate_in_path(slot, path->sent, &found))
        return false;
    for (enum path_reading reading = PATH_AS_SENT; reading < PATH_READINGS; reading++) {
        if (slot_locate_in_path(slot, path_read(path, reading), &found))
            return true;
    }
    return false;
}

static void judge_place(void *context, const struct place *place)
{
    struct survey *survey = context;
    const struct swap_message *message = &survey->inquiry->request->message;
    struct slice whole = place->at.site == SWAP_TARGET ? message->target : message->body;
    struct slice written = slice_take(slice_drop(whole, place->at.offset), place->at.length);
    bool is_blank = foreign_is_blank(place->content.length ? place->content : written);
    survey->foreign = survey->foreign || (!is_blank && !find_granted(survey, &place->at));
}

static bool slot_is_foreign(struct survey *survey, const struct credential *held,
                            const struct slot *slot)
{
    const struct policy_request *request = survey->inquiry->request;
    if (slot->kind == SLOT_HEADER)
        return header_is_foreign(survey, held, slot->name);
    if (!captures_open_slot(survey->inquiry, held, slot))
        return false;
    if (slot->kind == SLOT_PATH && path_hides_slot(&survey->inquiry->path, slot))
        return true;
    bool has_content = request->body == BODY_MESSAGE ||
                       (request->body == BODY_WHOLE && !holdings_body_is_long(request));
    if (slot_is_in_content(slot) && (!has_content || !needs_reading(survey->inquiry, held, slot)))
        return false;
    /* A message, unlike a body, never claimed to be JSON. */
    bool readable = places_visit(slot, &request->message, judge_place, survey);
    return survey->foreign || (!readable && slot->kind != SLOT_WEBSOCKET);
}

static const struct slot *first_foreign(struct survey *survey, const struct credential *held,
                                        const struct slot *slots, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (slot_is_foreign(survey, held, &slots[i]))
            return &slots[i];
    }
    return NULL;
}

static bool goes_to_companion(struct inquiry *inquiry, const struct credential *credential)
{
    for (size_t i = 0; i < credential->entry_count; i++) {
        const struct entry *entry = &credential->entries[i];
        if (entry->is_companion && pattern_covers(&entry->pattern, inquiry->request->destination) &&
            path_match(&inquiry->path, entry->pattern.path, false) == MATCH_YES)
            return true;
    }
    return false;
}

/*
 * A login presents credentials of its own to its endpoint, such as a client's secret. A captured
 * secret may have been stored with `allow_foreign`, but no operator can have asked for that.
 */
static bool admits_foreign(struct inquiry *inquiry, const struct credential *credential)
{
    if (credential->record->captured.agent)
        return captures_take_request(inquiry);
    return credential->record->allow_foreign || goes_to_companion(inquiry, credential);
}

static const struct slot *find_foreign_slot(struct survey *survey,
                                            const struct credential *credential)
{
    if (admits_foreign(survey->inquiry, credential))
        return NULL;
    size_t count = 0;
    const struct slot *headers = slot_defaults(&count);
    const struct slot *slot = first_foreign(survey, credential, headers, count);
    if (!slot && credential->named_slots)
        slot = first_foreign(survey, credential, credential->slots, credential->slot_count);
    const struct inquiry *inquiry = survey->inquiry;
    return slot ? slot
                : foreign_find_parameter(inquiry->snapshot, credential,
                                         inquiry->request->message.target);
}

struct objection holdings_find_foreign(struct inquiry *inquiry, const struct sightings *sightings)
{
    return conduct(
        (struct survey){.inquiry = inquiry, .examine = find_foreign_slot, .known = sightings});
}
