#include "proxy/state/approval.h"

#include "proxy/base/clock.h"
#include "proxy/base/duration.h"
#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/exchange/approval_request.h"
#include "proxy/policy/model/exemption.h"
#include "proxy/state/lease_table.h"

/* The parts of a notice. An answer is "allow PERSON" or "deny PERSON". */
#define PETITION "petition"
#define BODY "body"
#define DESTINATION "destination"
#define ANSWER "answer"

enum {
    DETAIL_MAX = 1024
};

static const char *text_of(const cJSON *petition, const char *key)
{
    struct slice text = audit_json_text(petition, key);
    return text.length ? text.data : "";
}

static bool read_answer(struct lease_table *lease_table, const char *id,
                        struct approval_answer *answer, struct error *error)
{
    *answer = (struct approval_answer){0};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(DETAIL_MAX);
    if (!lease_table_get(lease_table, id, ANSWER, &text, error))
        return false;
    struct slice person = buffer_view(&text);
    struct slice word = slice_cut(&person, ' ');
    if (word.length)
        answer->outcome = slice_equal(word, SLICE("allow")) ? APPROVAL_GIVEN : APPROVAL_DENIED;
    return slice_to_string(person, answer->person, sizeof answer->person) ||
           error_set(error, "the answer to %s is damaged", id);
}

struct gathering {
    struct lease_table *lease_table;
    cJSON *petitions;
};

static bool gather(void *context, struct slice text, struct error *error)
{
    const struct gathering *gathering = context;
    SCOPED(json_free) cJSON *petition = cJSON_ParseWithLength(text.data, text.length);
    if (!petition)
        return error_set(error, "out of memory");
    struct approval_answer answer;
    if (!read_answer(gathering->lease_table, text_of(petition, "id"), &answer, error))
        return false;
    if (answer.outcome == APPROVAL_PENDING &&
        !approval_request_is_overdue(petition, clock_wall_ms()) &&
        cJSON_AddItemToArray(gathering->petitions, petition))
        petition = NULL;
    return true;
}

static cJSON *list_waiting(struct lease_table *lease_table, struct error *error)
{
    struct gathering gathering = {lease_table, cJSON_CreateArray()};
    if (!gathering.petitions)
        error_set(error, "out of memory");
    else if (!lease_table_each(lease_table, PETITION, gather, &gathering, error))
        json_free(&gathering.petitions);
    return gathering.petitions;
}

static cJSON *find_waiting(struct lease_table *lease_table, const char *id, struct error *error)
{
    SCOPED(json_free) cJSON *petitions = list_waiting(lease_table, error);
    cJSON *petition = NULL;
    cJSON_ArrayForEach (petition, petitions) {
        if (slice_equal_nocase(audit_json_text(petition, "id"), slice_of(id)))
            return cJSON_DetachItemViaPointer(petitions, petition);
    }
    if (petitions)
        error_set(error, "no request with that id is waiting: it may have been answered, have run "
                         "out of time, or have been given up");
    return NULL;
}

static bool check_room(struct lease_table *lease_table, struct slice agent, struct error *error)
{
    SCOPED(json_free) cJSON *petitions = list_waiting(lease_table, error);
    if (!petitions)
        return false;
    int of_agent = 0;
    const cJSON *petition = NULL;
    cJSON_ArrayForEach (petition, petitions)
        of_agent += slice_equal(audit_json_text(petition, "agent"), agent);
    if (of_agent >= APPROVALS_PER_AGENT_MAX)
        return error_set(error, "%d requests of this agent are waiting already", of_agent);
    return cJSON_GetArraySize(petitions) < APPROVALS_MAX ||
           error_set(error, "too many requests are waiting already");
}

bool approval_post(const struct home *home, const cJSON *petition, struct slice body,
                   const char *destination, int *pin, struct error *error)
{
    const char *id = text_of(petition, "id");
    char *text = cJSON_PrintUnformatted(petition);
    if (!text)
        return error_set(error, "out of memory");
    SCOPED(lease_table_close) struct lease_table lease_table = {0};
    bool posted = lease_table_open(&lease_table, home, STORE_WRITE, error) &&
                  check_room(&lease_table, audit_json_text(petition, "agent"), error) &&
                  lease_lock(home, id, pin, error) &&
                  lease_table_put(&lease_table, id, PETITION, slice_of(text), error) &&
                  lease_table_put(&lease_table, id, DESTINATION, slice_of(destination), error) &&
                  (!body.length || lease_table_put(&lease_table, id, BODY, body, error)) &&
                  lease_table_commit(&lease_table, error);
    cJSON_free(text);
    return posted;
}

bool approval_tidy(const struct home *home, struct error *error)
{
    SCOPED(lease_table_close) struct lease_table lease_table = {0};
    return lease_table_open(&lease_table, home, STORE_WRITE, error) &&
           lease_table_commit(&lease_table, error);
}

cJSON *approval_list(const struct home *home, struct error *error)
{
    SCOPED(lease_table_close) struct lease_table lease_table = {0};
    return lease_table_open(&lease_table, home, STORE_READ, error)
               ? list_waiting(&lease_table, error)
               : NULL;
}

cJSON *approval_find(const struct home *home, const char *id, struct error *error)
{
    SCOPED(lease_table_close) struct lease_table lease_table = {0};
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(APPROVAL_BODY_MAX);
    cJSON *petition = lease_table_open(&lease_table, home, STORE_READ, error)
                          ? find_waiting(&lease_table, id, error)
                          : NULL;
    if (petition && !(lease_table_get(&lease_table, text_of(petition, "id"), BODY, &body, error) &&
                      approval_request_add_body(petition, buffer_view(&body), error)))
        json_free(&petition);
    return petition;
}

static bool is_for_unlisted(const cJSON *petition)
{
    return text_equal(text_of(petition, "rule"), RULE_ASK_UNLISTED);
}

/* The stored agent need not have --ask-unlisted, which `run` can set for its own server alone. */
static bool issue_pass_to_host(struct store_txn *txn, const cJSON *petition,
                               const char *destination, const struct approval_answer *answer,
                               struct error *error)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_get(txn, text_of(petition, "agent"), &agent, error))
        return false;
    if (!text_equal(agent.record.uid, text_of(petition, "agent_uid")))
        return error_set(error, "the agent that made this request has been removed");
    const struct exemption_subject subject = {NULL, destination};
    return exemption_issue(&agent.passes, subject, answer->person, clock_wall_ms(), answer->pass_ms,
                           error) &&
           agent_record_put(txn, &agent, error);
}

static bool issue_pass(struct lease_table *lease_table, const cJSON *petition,
                       const struct approval_answer *answer, struct error *error)
{
    struct store_txn *txn = lease_table->txn;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(EXEMPTION_DESTINATION_SIZE);
    if (!lease_table_get(lease_table, text_of(petition, "id"), DESTINATION, &text, error))
        return false;
    const char *destination = buffer_string(&text);
    if (is_for_unlisted(petition))
        return issue_pass_to_host(txn, petition, destination, answer, error);
    SCOPED(rule_record_release) struct rule_record rule = {0};
    if (!rule_record_get(txn, text_of(petition, "rule"), &rule, error))
        return error_prefix(error, "a timed approval belongs to the rule that held the request, so "
                                   "this one can only be allowed once");
    const struct exemption_subject subject = {text_of(petition, "agent_uid"), destination};
    return exemption_issue(&rule.passes, subject, answer->person, clock_wall_ms(), answer->pass_ms,
                           error) &&
           rule_record_put(txn, &rule, error);
}

static const char *word_for(const struct approval_answer *answer)
{
    return answer->outcome == APPROVAL_GIVEN ? "allow" : "deny";
}

static bool store_answer(const struct home *home, const char *id,
                         const struct approval_answer *answer, struct error *error)
{
    SCOPED(lease_table_close) struct lease_table lease_table = {0};
    SCOPED(json_free)
    cJSON *petition = lease_table_open(&lease_table, home, STORE_WRITE, error)
                          ? find_waiting(&lease_table, id, error)
                          : NULL;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(DETAIL_MAX);
    buffer_printf(&text, "%s %s", word_for(answer), answer->person);
    return petition && (!text.failed || error_set(error, "out of memory")) &&
           (!answer->pass_ms || issue_pass(&lease_table, petition, answer, error)) &&
           lease_table_put(&lease_table, id, ANSWER, buffer_view(&text), error) &&
           lease_table_commit(&lease_table, error);
}

static bool record_answer(struct audit_writer *audit, const cJSON *petition,
                          const struct approval_answer *answer, struct error *error)
{
    SCOPED(buffer_release) struct buffer detail = BUFFER_UP_TO(DETAIL_MAX);
    buffer_printf(&detail, "by=%s agent=%s rule=%s host=%s", answer->person,
                  text_of(petition, "agent"), text_of(petition, "rule"), text_of(petition, "host"));
    if (answer->pass_ms) {
        char duration[DURATION_TEXT_SIZE];
        duration_format(answer->pass_ms, duration);
        buffer_printf(&detail, " for=%s", duration);
    }
    const struct audit_change change = {word_for(answer), "approval", text_of(petition, "id"),
                                        buffer_string(&detail)};
    return audit_change(audit, &change, error);
}

static bool give(const struct home *home, struct audit_writer *audit, const cJSON *petition,
                 const struct approval_answer *answer, struct error *error)
{
    const char *id = text_of(petition, "id");
    if (!record_answer(audit, petition, answer, error))
        return error_prefix(error, "nothing was approved, since the audit log cannot record it");
    if (store_answer(home, id, answer, error))
        return true;
    struct error later;
    if (!audit_change(audit, &(struct audit_change){"abandon", "approval", id, error->text},
                      &later))
        text_notice("warning: the audit log shows this approval, though it failed: %s", later.text);
    return false;
}

bool approval_decide(const struct home *home, struct audit_writer *audit, const char *id,
                     const struct approval_answer *answer, struct error *error)
{
    /* So that of two who answer at once, only one is recorded. */
    PUT_OFF_STOPS();
    SCOPED(file_close) int lock = folder_lock(home_path(home), error);
    SCOPED(json_free) cJSON *petition = lock < 0 ? NULL : approval_find(home, id, error);
    if (!petition)
        return false;
    if (answer->outcome == APPROVAL_GIVEN)
        return give(home, audit, petition, answer, error);
    if (!store_answer(home, text_of(petition, "id"), answer, error))
        return false;
    struct error later;
    if (!record_answer(audit, petition, answer, &later))
        text_notice("warning: the denial holds, but is not in the audit log: %s", later.text);
    return true;
}

bool approval_look(const struct home *home, const char *id, struct approval_answer *answer,
                   uint64_t *generation, struct error *error)
{
    SCOPED(lease_table_close) struct lease_table lease_table = {0};
    if (!lease_table_open(&lease_table, home, STORE_READ, error))
        return false;
    *generation = store_generation(lease_table.txn);
    return read_answer(&lease_table, id, answer, error);
}
