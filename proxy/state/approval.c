#include "proxy/state/approval.h"

#include <string.h>

#include "proxy/audit/line.h"
#include "proxy/base/clock.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/state/lease_table.h"
#include "proxy/state/tokens.h"
#include "tokenizer/base/ascii.h"

/* The parts of a lease. An answer is "allow PERSON" or "deny PERSON". */
#define SHOWN "shown"
#define BODY "body"
#define DESTINATION "destination"
#define ANSWER "answer"
#define STATE "state"

/* A lease with no state is open: during an upgrade, the older server writes none. */
#define STATE_OPEN SLICE("open")
#define STATE_CLOSED SLICE("closed")

enum {
    ANSWER_MAX = 1024,
    ESCAPE_LENGTH = 4,
    MEMBERS_MAX = 64,
    /* With those that are answered or overdue, which a worker could keep until the store is full.
     */
    LEASES_MAX = 2 * APPROVALS_MAX,
};

const char *approval_text(const cJSON *shown, const char *key)
{
    struct slice text = audit_json_text(shown, key);
    return text.length ? text.data : "";
}

static bool is_overdue(const cJSON *shown)
{
    int64_t expires_ms = 0;
    return !audit_time_parse(audit_json_text(shown, "expires"), &expires_ms) ||
           clock_wall_ms() >= expires_ms;
}

static bool add_body(cJSON *shown, struct slice body, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ESCAPE_LENGTH * body.length + 1);
    text_append_printable_lines(&text, body);
    return (cJSON_AddStringToObject(shown, "body", buffer_string(&text)) && !text.failed) ||
           error_no_memory(error);
}

static bool read_answer(struct store_txn *txn, const char *id, struct approval_answer *answer,
                        struct error *error)
{
    *answer = (struct approval_answer){0};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ANSWER_MAX);
    if (!lease_get(txn, id, ANSWER, &text, error))
        return false;
    struct slice person = buffer_view(&text);
    struct slice word = slice_cut(&person, ' ');
    if (word.length)
        answer->outcome = slice_equal(word, SLICE("allow")) ? APPROVAL_GIVEN : APPROVAL_DENIED;
    return slice_to_string(person, answer->person, sizeof answer->person) ||
           error_set(error, "the answer to %s is damaged", id);
}

struct approval_listing {
    struct store_txn *txn;
    bool takes_closed;
    cJSON *waiting;
};

static bool gather(void *context, struct slice text, struct error *error)
{
    const struct approval_listing *listing = context;
    SCOPED(json_free) cJSON *shown = cJSON_ParseWithLength(text.data, text.length);
    if (!shown)
        return error_no_memory(error);
    struct approval_answer answer;
    SCOPED(buffer_release) struct buffer state = BUFFER_UP_TO(ANSWER_MAX);
    const char *id = approval_text(shown, "id");
    if (!read_answer(listing->txn, id, &answer, error) ||
        !lease_get(listing->txn, id, STATE, &state, error))
        return false;
    bool is_wanted = listing->takes_closed || !slice_equal(buffer_view(&state), STATE_CLOSED);
    if (is_wanted && answer.outcome == APPROVAL_PENDING && !is_overdue(shown) &&
        cJSON_AddItemToArray(listing->waiting, shown))
        shown = NULL;
    return true;
}

static cJSON *list_unanswered(const struct home *home, struct store_txn *txn, bool takes_closed,
                              struct error *error)
{
    struct approval_listing listing = {txn, takes_closed, cJSON_CreateArray()};
    if (!listing.waiting)
        error_no_memory(error);
    else if (!lease_each(home, txn, SHOWN, gather, &listing, error))
        json_free(&listing.waiting);
    return listing.waiting;
}

cJSON *approval_find_waiting(const struct home *home, struct store_txn *txn, const char *id,
                             bool *is_gone, struct error *error)
{
    *is_gone = false;
    SCOPED(json_free) cJSON *waiting = list_unanswered(home, txn, false, error);
    cJSON *shown = NULL;
    cJSON_ArrayForEach (shown, waiting) {
        if (slice_equal_nocase(audit_json_text(shown, "id"), slice_of(id)))
            return cJSON_DetachItemViaPointer(waiting, shown);
    }
    *is_gone = waiting != NULL;
    if (*is_gone)
        error_set(error, "no request with that id is waiting: it may have been answered, have run "
                         "out of time, or have been given up");
    return NULL;
}

static bool count_lease(void *count, struct slice text, struct error *error)
{
    (void)text;
    return ++*(size_t *)count < LEASES_MAX ||
           error_set(error, "too many requests are held already");
}

static bool check_room(const struct home *home, struct store_txn *txn, struct slice agent,
                       struct error *error)
{
    SCOPED(json_free) cJSON *waiting = list_unanswered(home, txn, true, error);
    if (!waiting || !lease_each(home, txn, DESTINATION, count_lease, &(size_t){0}, error))
        return false;
    int of_agent = 0;
    const cJSON *shown = NULL;
    cJSON_ArrayForEach (shown, waiting)
        of_agent += slice_equal(audit_json_text(shown, "agent"), agent);
    if (of_agent >= APPROVALS_PER_AGENT_MAX)
        return error_set(error, "%d requests of this agent are waiting already", of_agent);
    return cJSON_GetArraySize(waiting) < APPROVALS_MAX ||
           error_set(error, "too many requests are waiting already");
}

/* A command prints these on an operator's terminal as they are. */
static bool is_plain_value(const cJSON *value)
{
    return !value->child && text_is_printable(slice_of(value->valuestring));
}

/* Readers differ on which of two members with one name counts, and the body is added later. */
static bool is_fit_to_show(const cJSON *shown)
{
    bool is_fit = cJSON_IsObject(shown) && cJSON_GetArraySize(shown) <= MEMBERS_MAX &&
                  !cJSON_GetObjectItemCaseSensitive(shown, "body");
    for (const cJSON *member = shown->child; is_fit && member; member = member->next) {
        is_fit = text_is_printable(slice_of(member->string)) &&
                 cJSON_GetObjectItemCaseSensitive(shown, member->string) == member &&
                 (cJSON_IsArray(member) || is_plain_value(member));
        for (const cJSON *item = member->child; is_fit && item; item = item->next)
            is_fit = is_plain_value(item);
    }
    return is_fit;
}

/* A mask keeps a text's length, and fills it with one of these. */
#define MASK_FILLS "XQ7"

static bool is_shown_as(struct slice text, struct slice shown)
{
    bool is_same = text.length == shown.length;
    for (size_t i = 0; is_same && i < text.length; i++)
        is_same = text.data[i] == shown.data[i] || ascii_is_one_of(shown.data[i], MASK_FILLS);
    return is_same;
}

/* A URL may leave out the port. */
static bool leads_to(struct slice url, const char *destination)
{
    const char *colon = strrchr(destination, ':');
    const struct slice origin = {destination, colon ? (size_t)(colon - destination) : 0};
    struct slice rest = slice_drop(url, origin.length);
    return is_shown_as(origin, slice_take(url, origin.length)) &&
           (!rest.length || ascii_is_one_of(rest.data[0], ":/*" MASK_FILLS));
}

/* Whether the first action, which every list shows, is a fetch from the destination's host. */
static bool fetches_from(const cJSON *shown, const char *destination)
{
    const cJSON *actions = cJSON_GetObjectItemCaseSensitive(shown, "actions");
    struct slice first = slice_of(cJSON_GetStringValue(cJSON_GetArrayItem(actions, 0)));
    struct destination fetched;
    struct slice authority;
    struct slice target;
    return slice_equal(slice_cut(&first, ':'), SLICE("fetch")) &&
           url_parse(slice_of(destination), &fetched, &authority, &target) &&
           is_shown_as(slice_of(fetched.host.name), first);
}

/* A timed approval outlasts the worker, so it must cover the agent and the host that were shown. */
static bool check_parties(struct store_txn *txn, const cJSON *shown, const char *destination,
                          struct error *error)
{
    struct record_ref named;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!slice_to_string(audit_json_text(shown, "agent"), named.name, sizeof named.name) ||
        !slice_to_string(audit_json_text(shown, "agent_uid"), named.uid, sizeof named.uid) ||
        !is_shown_as(slice_of(destination), audit_json_text(shown, "host")) ||
        !(leads_to(audit_json_text(shown, "url"), destination) || fetches_from(shown, destination)))
        return error_set(error, "its description names another agent or host");
    bool is_bearer =
        text_equal(named.name, SEALED_AGENT_NAME) && text_equal(named.uid, SEALED_AGENT_UID);
    return (is_bearer || state_get(&agent_record_type, txn, &named, &agent.record, error)) &&
           (slice_equal(audit_json_text(shown, "subject"), slice_of(agent.subject)) ||
            error_set(error, "its description names another subject"));
}

bool approval_post(const struct home *home, struct ipc_approval *approval, int *lock,
                   struct error *error)
{
    const cJSON *shown = approval->shown;
    const char *id = approval->id, *destination = approval->destination;
    struct slice body = buffer_view(&approval->body);
    int64_t arrival_ms = 0;
    if (!is_fit_to_show(shown) || !text_is_visible(slice_of(destination)) ||
        !audit_id_time(audit_json_text(shown, "id"), &arrival_ms))
        return error_set(error, "its description is not fit to be shown");
    /* With an id of its own choice, a worker could swap a request that a person has looked at. */
    audit_stamp_id(arrival_ms, approval->id);
    cJSON_SetValuestring(cJSON_GetObjectItemCaseSensitive(shown, "id"), id);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    json_tree(&(struct json_writer){.out = &text}, NULL, shown);
    if (text.failed)
        return error_no_memory(error);
    SCOPED(store_abort) struct store_txn *txn = lease_table_begin(home, error);
    return txn && check_parties(txn, shown, destination, error) &&
           check_room(home, txn, audit_json_text(shown, "agent"), error) &&
           lease_lock(home, id, lock, error) &&
           lease_put(txn, id, SHOWN, buffer_view(&text), error) &&
           lease_put(txn, id, STATE, STATE_CLOSED, error) &&
           lease_put(txn, id, DESTINATION, slice_of(destination), error) &&
           (!body.length || lease_put(txn, id, BODY, body, error)) && store_commit(&txn, error);
}

cJSON *approval_get_posted(const struct home *home, const char *id, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (!txn || !lease_get(txn, id, SHOWN, &text, error))
        return NULL;
    cJSON *shown = cJSON_Parse(buffer_string(&text));
    if (!shown)
        error_set(error, "no request was posted with that id");
    return shown;
}

bool approval_set_open(const struct home *home, const char *id, bool is_open, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = lease_table_begin(home, error);
    return txn && lease_put(txn, id, STATE, is_open ? STATE_OPEN : STATE_CLOSED, error) &&
           store_commit(&txn, error);
}

bool approval_tidy(const struct home *home, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = lease_table_begin(home, error);
    return txn && store_commit(&txn, error);
}

cJSON *approval_list(const struct home *home, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn ? list_unanswered(home, txn, false, error) : NULL;
}

cJSON *approval_find(const struct home *home, const char *id, bool *is_gone, struct error *error)
{
    *is_gone = false;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(APPROVAL_BODY_MAX);
    cJSON *shown = txn ? approval_find_waiting(home, txn, id, is_gone, error) : NULL;
    if (shown && !(lease_get(txn, approval_text(shown, "id"), BODY, &body, error) &&
                   add_body(shown, buffer_view(&body), error)))
        json_free(&shown);
    return shown;
}

bool approval_get_destination(struct store_txn *txn, const char *id, struct buffer *destination,
                              struct error *error)
{
    return lease_get(txn, id, DESTINATION, destination, error);
}

bool approval_put_answer(struct store_txn *txn, const char *id, bool allows, const char *person,
                         struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ANSWER_MAX);
    buffer_printf(&text, "%s %s", allows ? "allow" : "deny", person);
    return (!text.failed || error_no_memory(error)) &&
           lease_put(txn, id, ANSWER, buffer_view(&text), error);
}

bool approval_look(const struct home *home, const char *id, struct approval_answer *answer,
                   uint64_t *generation, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    if (!txn)
        return false;
    *generation = store_generation(txn);
    return read_answer(txn, id, answer, error);
}
