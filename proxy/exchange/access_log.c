/* The audit record of an exchange, made from the agent's copy with real secrets masked. */
#include <sys/param.h>

#include "proxy/audit/flood.h"
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/lookup.h"

/* A record, and what it points to. */
struct log_draft {
    struct audit_request record;
    struct audit_finding findings[FINDINGS_MAX];
    struct text_list actions;
};

static void draft_release(struct log_draft *draft)
{
    text_list_clear(&draft->actions);
}

static struct buffer copy_of(struct slice text)
{
    struct buffer copy = BUFFER_UP_TO(text.length);
    buffer_append(&copy, text);
    return copy;
}

/* A text that cannot be masked is left out. */
static void mask_or_clear(const struct scan_rules *rules, struct buffer *text)
{
    if (!mask_for_record(rules, text))
        buffer_clear(text);
}

void access_log_mask_line(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct tunnel *tunnel = exchange->client->tunnel;
    struct access_log *log = &exchange->log;
    /* A short value does not make a line unclean, since the agent can see the difference. */
    const struct scan_rules rules = exchange_record_rules(exchange);
    if (request->line_is_clean && !rules.own)
        return;
    if (!log->has_masked_line) {
        log->has_masked_line = true;
        log->destination = tunnel && !request->head ? tunnel->destination : request->destination;
        log->method = copy_of(request->head ? request->head->method : SLICE(""));
        log->path = copy_of(request->target);
    }
    lookup_mask_host(&rules, &log->destination.host);
    mask_or_clear(&rules, &log->method);
    mask_or_clear(&rules, &log->path);
}

static void describe_request(struct exchange *exchange, struct audit_request *record)
{
    const struct request *request = &exchange->request;
    const struct access_log *log = &exchange->log;
    access_log_mask_line(exchange);
    bool is_masked = log->has_masked_line;
    if (request->destination.port || exchange->client->tunnel)
        record->destination = is_masked ? &log->destination : &request->destination;
    if (request->head) {
        record->protocol = http_version_name(request->head->version);
        record->uninspected = request->question.kind == REQUEST_TUNNEL;
        record->method = is_masked ? buffer_view(&log->method) : request->head->method;
        record->path = is_masked ? buffer_view(&log->path) : request->target;
    }
}

/* The agent chose the names. False without memory, when some are left out. */
static bool describe_actions(const struct exchange *exchange, const struct actions *actions,
                             struct log_draft *draft)
{
    bool is_whole = true;
    draft->actions = (struct text_list){0};
    for (size_t i = 0; is_whole && i < actions->count; i++) {
        const struct scan_rules rules = exchange_record_rules(exchange);
        SCOPED(buffer_release) struct buffer text = copy_of(slice_of(actions->items[i].text));
        is_whole = mask_for_record(&rules, &text) && buffer_string(&text)[0] &&
                   text_list_add(&draft->actions, buffer_string(&text));
    }
    draft->record.actions = (const char *const *)draft->actions.items;
    draft->record.action_count = draft->actions.count;
    return is_whole;
}

/* Of the request, or else of one of its turns. False if some of its actions are left out. */
static bool draft_record(struct exchange *exchange, const struct turn_log *turn,
                         struct log_draft *draft)
{
    const struct access_log *log = &exchange->log;
    const struct decision *decision = &exchange->decision;
    draft->record = (struct audit_request){
        .id = turn ? turn->id : log->id,
        .turn_of = turn ? log->id : NULL,
        .time_ms = turn ? turn->time_ms : log->time_ms,
        .agent = exchange->request.agent_name,
        .subject = exchange->request.subject,
        .client = exchange->client->peer,
        .rule = decision->rule[0] ? decision->rule : NULL,
        .other_methods = decision->other_methods.text,
        .decided_by = log->decided_by,
        .hold = turn ? AUDIT_NEVER_HELD : log->hold,
        .secrets = decision->grant.secret_names,
        .secret_count = decision->grant.secret_count,
        .findings = draft->findings,
        .finding_count = turn ? 0 : findings_for_record(&log->findings, draft->findings),
    };
    describe_request(exchange, &draft->record);
    return describe_actions(exchange, turn ? turn->actions : &exchange->upload.inspection.actions,
                            draft);
}

static enum step begin(struct exchange *exchange, const struct turn_log *turn, bool *begun)
{
    SCOPED(draft_release) struct log_draft draft;
    if (!draft_record(exchange, turn, &draft))
        return stop_without_memory(exchange);
    if (!audit_begin(exchange->services->audit, &draft.record))
        return stop_because(
            exchange, REASON_AUDIT_UNAVAILABLE,
            "The audit log cannot be written, and nothing is sent without a record");
    *begun = true;
    return STEP_NEXT;
}

enum step access_log_hold(struct exchange *exchange)
{
    exchange->log.hold = AUDIT_HELD;
    return begin(exchange, NULL, &exchange->log.begun);
}

static enum step begin_record(struct exchange *exchange)
{
    if (exchange->log.hold == AUDIT_HELD)
        exchange->log.hold = AUDIT_RELEASED;
    return begin(exchange, NULL, &exchange->log.begun);
}

enum step access_log_begin_turn(struct exchange *exchange, struct turn_log *turn)
{
    return begin(exchange, turn, &turn->begun);
}

static void release_line(struct exchange *exchange)
{
    buffer_release(&exchange->log.method);
    buffer_release(&exchange->log.path);
}

const struct stage log_begin_stage = {begin_record, .release = release_line};

static enum verdict verdict_for(enum reason reason)
{
    unsigned status = reason_status(reason);
    if (!reason)
        return VERDICT_ALLOWED;
    return !status || status == 502 || status == 504 ? VERDICT_FAILED : VERDICT_REFUSED;
}

static void end(struct exchange *exchange, struct audit_request record, bool begun,
                const struct refusal *refusal)
{
    record.reason = refusal ? refusal->reason : REASON_NONE;
    record.verdict = verdict_for(record.reason);
    record.secret_count = record.has_left ? record.secret_count : 0;
    SCOPED(buffer_release) struct buffer detail = {0};
    if (refusal && refusal->reason) {
        /* It may quote the host, the path or an action. */
        const struct scan_rules rules = exchange_record_rules(exchange);
        detail = copy_of(slice_of(refusal->detail[0] ? refusal->detail : refusal->message));
        mask_or_clear(&rules, &detail);
        record.detail = buffer_length(&detail) ? buffer_string(&detail) : NULL;
    }
    struct account *account = exchange->client->account;
    if (!begun) {
        record.records_owed = account ? account_owe_records(account, 0) : 0;
        audit_unsent(exchange->services->audit, &record);
        return;
    }
    audit_end(exchange->services->audit, &record);
    /* With no person to set the pace, an agent could write these two lines as fast as it likes. */
    if (record.hold == AUDIT_HELD && !record.decided_by)
        account_owe_records(account, 2 * audit_flood_weight(&record));
}

/* It is not inlined, so that other requests do not pay for clearing its draft. */
__attribute__((noinline)) static void
end_call(struct exchange *exchange, struct audit_request record, const struct refusal *refusal,
         const struct model_call *call, struct call_outcome *outcome)
{
    const struct scan_rules rules = exchange_record_rules(exchange);
    struct call_draft draft;
    call_describe(call, outcome, &rules, exchange_records_steps(exchange), &draft);
    record.call = &draft.record;
    end(exchange, record, true, refusal);
}

static uint64_t subtract(uint64_t total, uint64_t part)
{
    return total - MIN(total, part);
}

static uint64_t count_sent(const struct relay *relay, struct channel *sink)
{
    return subtract(relay->bytes_sent, sink ? channel_lost_length(sink) : 0);
}

/* Each try sends the same body from its start, so no byte of it counts twice. */
void access_log_end_try(struct exchange *exchange)
{
    uint64_t sent = count_sent(&exchange->upload.relay, exchange->origin_channel);
    exchange->log.bytes_up = MAX(exchange->log.bytes_up, sent);
    exchange->upload.relay.bytes_sent = 0;
}

void access_log_end(struct exchange *exchange)
{
    const struct access_log *log = &exchange->log;
    if (!log->id[0])
        return;
    SCOPED(draft_release) struct log_draft draft;
    (void)draft_record(exchange, NULL, &draft);
    struct audit_request *record = &draft.record;
    record->status = log->status;
    record->has_left = log->has_sent_head;
    access_log_end_try(exchange);
    record->bytes_up = subtract(log->bytes_up, log->turn_bytes_up);
    record->bytes_down = subtract(count_sent(&exchange->download.relay, exchange->client_channel),
                                  log->turn_bytes_down);
    record->scans_for_short_value = log->scans_for_short_value;
    record->duration_ms = (uint64_t)(clock_steady_ms() - log->started_ms);
    if (exchange->download.call.end == CALL_UNSENT)
        end(exchange, *record, log->begun, &exchange->decision.refusal);
    else
        end_call(exchange, *record, &exchange->decision.refusal, &exchange->upload.inspection.call,
                 &exchange->download.call);
}

void access_log_end_turn(struct exchange *exchange, const struct turn_log *turn,
                         const struct refusal *refusal, const struct model_call *call,
                         struct call_outcome *outcome)
{
    SCOPED(draft_release) struct log_draft draft;
    (void)draft_record(exchange, turn, &draft);
    struct audit_request *record = &draft.record;
    record->status = turn->status ? turn->status : exchange->log.status;
    record->has_left = turn->begun;
    record->bytes_up = turn->begun ? turn->bytes_up : 0;
    record->bytes_down = turn->bytes_down;
    record->duration_ms = (uint64_t)(clock_steady_ms() - turn->started_ms);
    if (turn->begun) {
        end_call(exchange, *record, refusal, call, outcome);
    } else {
        record->status = refusal ? reason_status(refusal->reason) : 0;
        end(exchange, *record, false, refusal);
    }
}
