/*
 * Keeps a placeholder or a mask from being written back over the secret that it stood in for. This
 * protects data from accidents only: an agent that may write there could destroy it anyway.
 */
#include <stdio.h>
#include <string.h>

#include "proxy/exchange/internal.h"
#include "proxy/policy/snapshot/returned_by.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/scan/form.h"

enum {
    /* A document that holds more secrets than this is still known by those that came first. */
    NOTES_PER_RESPONSE_MAX = 128,
    RETRY_MS = 250,
    BATCH_SIZE_MAX = 1024 * 1024 * 1024,
    LINE_SIZE = RECORD_NAME_LENGTH_MAX + 1 + RETURN_NOTE_SIZE,
};

/* Each line is a secret's name, a space, and a note of returned_by.h. */
struct write_back {
    struct text_list watched; /* their substitutes are in the exchange's watch */
    uint64_t generation;      /* of the policy that those were last read from */
    struct text_list unsaved;
    size_t note_count; /* that the response has given rise to */
    struct job *job;
};

static struct write_back *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_WRITE_BACK);
}

/*
 * Storing makes a new policy for all. A list that only grows is soon full, but an agent could
 * replace its notes without end, so that comes out of the same ration as a capture.
 */
static bool may_save(const struct exchange *exchange)
{
    const struct text_list *lines = &state_of(exchange)->unsaved;
    for (size_t i = 0; i < lines->count; i++) {
        struct slice line = slice_of(lines->items[i]);
        const struct secret_record *secret =
            snapshot_secret(exchange_policy(exchange), slice_cut(&line, ' '));
        if (secret && secret->returned_by.count >= RETURNS_PER_SECRET_MAX)
            return account_count_capture(exchange->client->account);
    }
    return true;
}

/* The lines stay unsaved if no job can be started now. */
static void start_saving(struct exchange *exchange)
{
    struct write_back *state = state_of(exchange);
    if (!state->unsaved.count || !may_save(exchange))
        return;
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_NOTE_RETURNS);
    if (!request || !text_list_add_all(&request->notes.lines, &state->unsaved))
        return;
    request->notes.agent = record_ref_of(&agent_record_of(exchange->request.agent)->record);
    state->job = exchange_ask(exchange, request);
    if (state->job)
        text_list_clear(&state->unsaved);
}

void write_back_save(struct exchange *exchange)
{
    struct write_back *state = state_of(exchange);
    if (state->job && job_result(state->job))
        job_free(&state->job);
    if (!state->job)
        start_saving(exchange);
    if (!state->job && state->unsaved.count)
        task_wake_after(&exchange->task, RETRY_MS);
    exchange->download.relay.is_paused = state->job || state->unsaved.count;
}

static void release(struct exchange *exchange)
{
    struct write_back *state = state_of(exchange);
    job_free(&state->job);
    start_saving(exchange);
    job_free(&state->job);
    text_list_clear(&state->unsaved);
    text_list_clear(&state->watched);
}

static void format_line(const struct secret_record *secret, const char *note,
                        char line[static LINE_SIZE])
{
    (void)snprintf(line, LINE_SIZE, "%s %s", secret->record.name, note);
}

/* Substitutes are indexed as if they were secrets, and so are found in every encoding of one. */
struct substitute_batch {
    struct exchange *exchange;
    struct buffer entries; /* of struct matcher_entry, each of which owns its value */
};

static bool add_text(struct substitute_batch *batch, const struct secret_record *secret,
                     struct slice text)
{
    struct matcher_entry *entry = (void *)buffer_reserve(&batch->entries, sizeof *entry);
    if (!entry)
        return false;
    *entry = (struct matcher_entry){
        .name = secret->record.name, .value = secret_new(text), .source = VALUE_SUBSTITUTE};
    buffer_commit(&batch->entries, sizeof *entry);
    return entry->value != NULL;
}

/* An agent decodes base64 to edit it, and the mask may then come back at another alignment. */
static bool add_decoded_mask(struct substitute_batch *batch, const struct secret_record *secret,
                             struct slice mask)
{
    if (mask.length != RETURN_MASK_MAX || mask.data[0] != FORMS[FORM_BASE64].fill)
        return true;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(2 * RETURN_MASK_MAX);
    /* The mask is longer than the start that was noted, and a block needs all of its 16 bytes. */
    char longer[2 * RETURN_MASK_MAX];
    memset(longer, mask.data[0], sizeof longer);
    return base64_decode(&decoded, (struct slice){longer, sizeof longer}) &&
           add_text(batch, secret, slice_take(buffer_view(&decoded), RETURN_MASK_MAX));
}

static bool batch_add(void *context, const struct secret_record *secret, const char *note)
{
    struct substitute_batch *batch = context;
    struct text_list *watched = &state_of(batch->exchange)->watched;
    char line[LINE_SIZE];
    format_line(secret, note, line);
    struct slice substitute = returns_stand_in(secret, note);
    return text_list_has(watched, line) ||
           (add_text(batch, secret, substitute) && add_decoded_mask(batch, secret, substitute) &&
            text_list_append(watched, line));
}

/* Adds the entries to the watch if all could be made, and frees them. */
static bool batch_finish(struct substitute_batch *batch, bool is_complete)
{
    struct matcher_entry *entries = (void *)buffer_bytes(&batch->entries);
    size_t count = buffer_length(&batch->entries) / sizeof *entries;
    bool added =
        is_complete && (!count || watch_add(&batch->exchange->watch, entries, count, MATCHER_OWN));
    for (size_t i = 0; i < count; i++)
        secret_free(&(struct secret *){(struct secret *)entries[i].value});
    buffer_release(&batch->entries);
    return added;
}

static bool only_reads(const struct exchange *exchange)
{
    return request_has_method(exchange, "GET") || request_has_method(exchange, "HEAD");
}

enum step write_back_watch(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct snapshot *policy = exchange_policy(exchange);
    bool may_write = request->question.kind != REQUEST_HTTP || http_has_content(request->head) ||
                     !only_reads(exchange);
    if (!may_write || exchange->decision.grant.mask_leaks ||
        state_of(exchange)->generation == snapshot_generation(policy))
        return STEP_NEXT;
    state_of(exchange)->generation = snapshot_generation(policy);
    struct substitute_batch batch = {exchange, BUFFER_UP_TO(BATCH_SIZE_MAX)};
    return batch_finish(&batch, returns_each(policy, &request->destination, batch_add, &batch))
               ? STEP_NEXT
               : stop_without_memory(exchange);
}

static void note_return(struct exchange *exchange, const struct secret_record *secret,
                        struct slice mask)
{
    struct write_back *state = state_of(exchange);
    char note[RETURN_NOTE_SIZE];
    char line[LINE_SIZE];
    returns_format(&exchange->request.destination, mask, note);
    format_line(secret, note, line);
    if (text_list_has(&secret->returned_by, note) || text_list_has(&state->watched, line) ||
        state->note_count == NOTES_PER_RESPONSE_MAX)
        return;
    state->note_count++;
    struct substitute_batch batch = {exchange, BUFFER_UP_TO(2 * sizeof(struct matcher_entry))};
    if (batch_finish(&batch, batch_add(&batch, secret, note)) &&
        text_list_append(&state->unsaved, line)) {
        exchange->download.relay.is_paused = true;
        task_wake(&exchange->task);
    }
}

/* Minted tokens and signatures are not kept in documents, and a sealed secret has no record. */
static void note_mask(void *context, const struct matcher_entry *entry, char fill, size_t length)
{
    struct exchange *exchange = context;
    const struct secret_record *secret =
        snapshot_secret(exchange_policy(exchange), slice_of(entry->name));
    if (!secret || (entry->source == VALUE_ISSUED && !secret->captured.agent))
        return;
    note_return(exchange, secret, SLICE(""));
    char mask[RETURN_MASK_MAX];
    memset(mask, fill, sizeof mask);
    if (length)
        note_return(exchange, secret, slice_take((struct slice){mask, sizeof mask}, length));
}

struct mask_sink write_back_sink(struct exchange *exchange)
{
    return (struct mask_sink){note_mask, exchange};
}

/* A placeholder in its slot is swapped, so it overwrites nothing. */
static bool blank_slots(const struct decision *decision, const struct swap_message *message,
                        struct swapped *out)
{
    SCOPED(secret_free) struct secret *blank = secret_new(SLICE("-"));
    struct swap_plan plan = decision->plan;
    for (size_t i = 0; i < decision->injection_count && plan.count < SWAPS_MAX; i++) {
        if (decision->injections[i].at.length)
            plan.swaps[plan.count++] = decision->injections[i].at;
    }
    for (size_t i = 0; i < plan.count; i++)
        plan.swaps[i].value = blank;
    return blank && swap_apply(&plan, message, out);
}

static enum scan_result scan_part(struct exchange *exchange, enum finding_place place,
                                  struct slice text)
{
    struct finder finder = {&exchange->log.findings, place, NULL};
    struct watch substitutes = exchange->watch;
    substitutes.shared = NULL;
    const struct scan_rules rules = {
        .watch = &substitutes, .guards_substitutes = true, .sink = finder_sink(&finder)};
    return scan_text(&rules, text);
}

static enum scan_result scan_head(struct exchange *exchange, const struct swap_message *message)
{
    if (only_reads(exchange))
        return SCAN_CLEAN;
    enum scan_result result = scan_part(exchange, PLACE_TARGET, message->target);
    for (size_t i = 0; result == SCAN_CLEAN && i < message->field_count; i++)
        result = scan_part(exchange, PLACE_REQUEST_HEADER, message->fields[i].value);
    return result;
}

enum step write_back_check(struct exchange *exchange, const struct decision *decision,
                           struct slice body)
{
    if (!state_of(exchange)->watched.count || decision->grant.mask_leaks ||
        decision->grant.token_reply_for)
        return STEP_NEXT;
    struct swap_message message = exchange->request.question.message;
    message.body = body;
    SCOPED(swap_release) struct swapped blanked = {0};
    if (!blank_slots(decision, &message, &blanked))
        return stop_without_memory(exchange);
    enum scan_result result = scan_head(exchange, &blanked.message);
    if (result == SCAN_CLEAN)
        result = scan_part(exchange, PLACE_REQUEST_BODY, blanked.message.body);
    return stop_if_leak(exchange, result);
}

/* The agent must not have a substitute before the next request would be refused for it. */
static enum step await_saving(struct exchange *exchange)
{
    return exchange->download.relay.is_paused ? STEP_WAIT : STEP_NEXT;
}

const struct stage write_back_stage = {await_saving, .state_size = sizeof(struct write_back),
                                       .review = write_back_watch, .release = release};
