#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/mentions.h"
#include "proxy/policy/model/places.h"

struct grant_search {
    struct match_ctx *ctx;
    /* Whether this slot of a held secret objects to the request, which ends the search. */
    bool (*objects)(struct grant_search *search, const struct credential *held,
                    const struct slot *slot);
    struct placeholder_refs *found;       /* to add to */
    const struct placeholder_refs *known; /* to judge by */
    bool foreign; /* a place was visited that holds no granted placeholder */
    credential_visitor *visit;
    void *context;
    struct held_slot held;
};

/*
 * These checks can only refuse. So a secret counts as held for the request whatever the method, and
 * if any reading of the path leads to its destination: no spelling gets a request around them.
 */
static bool is_held(struct grant_search *search, const struct entry *entry)
{
    return entry->credential && !entry->is_companion &&
           path_match_endpoint(&search->ctx->path, entry->pattern.path) != MATCH_NO;
}

static void try_slots(struct grant_search *search, const struct credential *held,
                      const struct slot *slots, size_t count)
{
    for (size_t i = 0; i < count && !search->held.slot; i++) {
        if (search->objects(search, held, &slots[i]))
            search->held = (struct held_slot){held, &slots[i]};
    }
}

static void try_own_slots(void *context, const struct entry *entry)
{
    struct grant_search *search = context;
    if (!search->held.slot && is_held(search, entry))
        try_slots(search, entry->credential, entry->credential->slots,
                  entry->credential->slot_count);
}

static struct held_slot search_grants(struct grant_search search)
{
    match_ctx_visit_with_captured(search.ctx, try_own_slots, &search);
    return search.held;
}

static bool type_suits(struct slice content_type, enum slot_kind kind)
{
    struct slice type = slice_cut(&content_type, ';');
    type = slice_trim(slice_cut(&type, ','));
    if (kind == SLOT_FORM)
        return slice_equal_nocase(type, SLICE("application/x-www-form-urlencoded"));
    /* application/json, anything +json (RFC 6839), and vendors' forms like x-amz-json-1.1. */
    return mentions_after(type, SLICE("json")).data != NULL;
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
static bool is_upload(struct match_ctx *ctx, bool closes)
{
    const struct overlay *overlay = snapshot_overlay(ctx->snapshot);
    for (size_t i = 0; overlay && i < overlay->uploads.count; i++) {
        struct pattern pattern;
        if (!pattern_parse(slice_of(overlay->uploads.items[i]), PATTERN_SECRET, &pattern,
                           ERROR_IGNORED) ||
            !pattern_covers(&pattern, ctx->request->destination))
            continue;
        enum match match = path_match(&ctx->path, pattern.path, closes);
        if (closes ? match != MATCH_NO : match == MATCH_YES)
            return true;
    }
    return false;
}

/* `closes` is as for is_upload: true where reading the slot could swap a secret into it. */
static bool is_body_slot(struct match_ctx *ctx, const struct credential *credential,
                         const struct slot *slot, bool closes)
{
    return applies_to_body(ctx->request, slot) && captures_open_slot(ctx, credential, slot) &&
           !is_upload(ctx, closes);
}

static bool needs_body(struct grant_search *search, const struct credential *held,
                       const struct slot *slot)
{
    return is_body_slot(search->ctx, held, slot, false);
}

bool grants_body_is_long(const struct policy_request *request)
{
    return request->body == BODY_OVERSIZE || request->message.body.length > DECIDE_BODY_MAX;
}

struct held_slot grants_need_body(struct match_ctx *ctx)
{
    return search_grants((struct grant_search){ctx, .objects = needs_body});
}

static bool note_awaited(struct grant_search *search, const struct credential *held,
                         const struct slot *slot)
{
    struct grant *grant = search->context;
    size_t i = 0;
    while (i < COUNT_OF(grant->awaited) && grant->awaited[i] && grant->awaited[i] != held)
        i++;
    if (i < COUNT_OF(grant->awaited) && needs_body(search, held, slot))
        grant->awaited[i] = held;
    return false;
}

void grants_list_awaited(struct match_ctx *ctx, struct grant *grant)
{
    search_grants((struct grant_search){ctx, .objects = note_awaited, .context = grant});
}

/* Lists a body slot, and objects only if there is no room for it. */
static bool overflows_list(struct grant_search *search, const struct credential *held,
                           const struct slot *slot)
{
    struct watched_slots *slots = search->context;
    if (!needs_body(search, held, slot))
        return false;
    for (size_t i = 0; i < slots->count; i++) {
        if (slots->items[i]->kind == slot->kind && slice_equal(slots->items[i]->name, slot->name))
            return false;
    }
    if (slots->count == SLOT_WATCH_SLOTS_MAX)
        return true;
    slots->items[slots->count++] = slot;
    return false;
}

bool grants_list_body_slots(struct match_ctx *ctx, struct watched_slots *slots)
{
    return !search_grants((struct grant_search){ctx, .objects = overflows_list, .context = slots})
                .slot;
}

static bool note_message_slot(struct grant_search *search, const struct credential *held,
                              const struct slot *slot)
{
    if (slot->kind == SLOT_WEBSOCKET)
        search->visit(search->context, held);
    return false;
}

void grants_visit_for_messages(struct match_ctx *ctx, credential_visitor *visit, void *context)
{
    search_grants((struct grant_search){ctx, .objects = note_message_slot, .visit = visit,
                                        .context = context});
}

/* A laxer parser than ours might find a foreign credential in a body that is not quite JSON. */
static bool fails_to_read(struct grant_search *search, const struct credential *held,
                          const struct slot *slot)
{
    struct match_ctx *ctx = search->ctx;
    return is_body_slot(ctx, held, slot, true) &&
           !placeholder_refs_add_from_slot(search->found, ctx->snapshot, &ctx->request->message,
                                           slot);
}

struct held_slot grants_read_body(struct match_ctx *ctx, struct placeholder_refs *refs)
{
    return search_grants((struct grant_search){ctx, .objects = fails_to_read, .found = refs});
}

static const struct placeholder_ref *find_granted(const struct grant_search *search,
                                                  const struct swap *place)
{
    for (size_t i = 0; i < search->known->count; i++) {
        const struct placeholder_ref *ref = &search->known->items[i];
        const struct swap *at = &ref->at;
        bool is_here =
            place->site == SWAP_FIELD
                ? (at->site == SWAP_FIELD || at->site == SWAP_BASIC) && at->field == place->field
                : at->site == place->site && at->offset == place->offset &&
                      at->length == place->length;
        if (is_here && match_ctx_is_granted(search->ctx, ref->credential))
            return ref;
    }
    return NULL;
}

static bool header_is_foreign(const struct grant_search *search, const struct credential *held,
                              struct slice name)
{
    const struct swap_message *message = &search->ctx->request->message;
    for (size_t i = 0; i < message->field_count; i++) {
        if (!slot_names_alike(message->fields[i].name, name) ||
            foreign_is_blank(message->fields[i].value))
            continue;
        const struct placeholder_ref *own =
            find_granted(search, &(struct swap){.site = SWAP_FIELD, .field = i});
        if (own ? foreign_is_beside(search->ctx->snapshot, held, &message->fields[i], own)
                : !foreign_only_names_protocols(held, &message->fields[i], search->known))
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
    struct grant_search *search = context;
    const struct swap_message *message = &search->ctx->request->message;
    struct slice whole = place->at.site == SWAP_TARGET ? message->target : message->body;
    struct slice written = slice_take(slice_drop(whole, place->at.offset), place->at.length);
    bool is_blank = foreign_is_blank(place->content.length ? place->content : written);
    search->foreign = search->foreign || (!is_blank && !find_granted(search, &place->at));
}

static bool slot_is_foreign(struct grant_search *search, const struct credential *held,
                            const struct slot *slot)
{
    const struct policy_request *request = search->ctx->request;
    if (slot->kind == SLOT_HEADER)
        return header_is_foreign(search, held, slot->name);
    if (!captures_open_slot(search->ctx, held, slot))
        return false;
    if (slot->kind == SLOT_PATH && path_hides_slot(&search->ctx->path, slot))
        return true;
    bool has_content = request->body == BODY_MESSAGE ||
                       (request->body == BODY_WHOLE && !grants_body_is_long(request));
    if (slot_is_in_content(slot) && (!has_content || !is_body_slot(search->ctx, held, slot, false)))
        return false;
    /* A message, unlike a body, never claimed to be JSON. */
    bool readable = places_visit(slot, &request->message, judge_place, search);
    return search->foreign || (!readable && slot->kind != SLOT_WEBSOCKET);
}

static bool goes_to_companion(struct match_ctx *ctx, const struct credential *credential)
{
    for (size_t i = 0; i < credential->entry_count; i++) {
        const struct entry *entry = &credential->entries[i];
        if (entry->is_companion && pattern_covers(&entry->pattern, ctx->request->destination) &&
            path_match(&ctx->path, entry->pattern.path, false) == MATCH_YES)
            return true;
    }
    return false;
}

/*
 * A login presents credentials of its own to its endpoint, such as a client's secret. A captured
 * secret may have been stored with `allow_foreign`, but no operator can have asked for that.
 */
static bool admits_foreign(struct match_ctx *ctx, const struct credential *credential)
{
    if (credential->record->captured.agent)
        return captures_take_request(ctx);
    return credential->record->allow_foreign || goes_to_companion(ctx, credential);
}

static void find_foreign(void *context, const struct entry *entry)
{
    struct grant_search *search = context;
    const struct match_ctx *ctx = search->ctx;
    const struct credential *held = entry->credential;
    if (search->held.slot || !is_held(search, entry) || admits_foreign(search->ctx, held))
        return;
    size_t count = 0;
    const struct slot *headers = slot_defaults(&count);
    try_slots(search, held, headers, count);
    if (held->named_slots)
        try_slots(search, held, held->slots, held->slot_count);
    if (!search->held.slot)
        search->held = (struct held_slot){
            held, foreign_find_parameter(ctx->snapshot, held, ctx->request->message.target)};
}

struct held_slot grants_find_foreign(struct match_ctx *ctx, const struct placeholder_refs *refs)
{
    struct grant_search search = {ctx, .objects = slot_is_foreign, .known = refs};
    match_ctx_visit_with_captured(ctx, find_foreign, &search);
    return search.held;
}
