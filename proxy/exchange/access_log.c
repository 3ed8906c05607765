/* The audit record of an exchange, made from the agent's copy with real secrets masked. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/lookup.h"

/* A record, and what it points to. */
struct log_draft {
    struct audit_request record;
    struct audit_finding findings[FINDINGS_MAX];
    struct destination destination;
    struct buffer method, path, detail;
};

static void draft_release(struct log_draft *draft)
{
    buffer_release(&draft->method);
    buffer_release(&draft->path);
    buffer_release(&draft->detail);
}

static struct slice masked_copy(const struct scan_rules *rules, struct slice text,
                                struct buffer *copy)
{
    *copy = BUFFER_UP_TO(text.length);
    buffer_append(copy, text);
    return mask_for_record(rules, copy) ? buffer_view(copy) : SLICE("");
}

static void describe_request(struct exchange *exchange, struct log_draft *draft)
{
    const struct request *request = &exchange->request;
    const struct tunnel *tunnel = exchange->client->tunnel;
    struct audit_request *record = &draft->record;
    draft->destination = tunnel && !request->head ? tunnel->destination : request->destination;
    record->destination = draft->destination.port || tunnel ? &draft->destination : NULL;
    if (request->head) {
        record->protocol = http_version_name(request->head->version);
        record->uninspected = request->question.kind == REQUEST_TUNNEL;
        record->method = request->head->method;
        record->path = request->target;
    }
    /* A short value does not make a line unclean, since the agent can see the difference. */
    const struct scan_rules rules = exchange_record_rules(exchange);
    if (request->line_is_clean && !rules.own)
        return;
    lookup_mask_host(&rules, &draft->destination.host);
    record->method = masked_copy(&rules, record->method, &draft->method);
    record->path = masked_copy(&rules, record->path, &draft->path);
}

static void draft_record(struct exchange *exchange, struct log_draft *draft)
{
    const struct access_log *log = &exchange->log;
    const struct decision *decision = &exchange->decision;
    draft->method = draft->path = draft->detail = BUFFER_UP_TO(0);
    draft->record = (struct audit_request){
        .id = log->id,
        .time_ms = log->time_ms,
        .agent = exchange->request.agent_name,
        .client = exchange->client->peer,
        .rule = decision->rule[0] ? decision->rule : NULL,
        .other_methods = decision->other_methods.text,
        .decided_by = log->decided_by,
        .secrets = decision->grant.secret_names,
        .secret_count = log->begun ? decision->grant.secret_count : 0,
        .findings = draft->findings,
        .finding_count = findings_for_record(&log->findings, draft->findings),
    };
    describe_request(exchange, draft);
}

static enum step begin_record(struct exchange *exchange)
{
    SCOPED(draft_release) struct log_draft draft;
    draft_record(exchange, &draft);
    draft.record.secret_count = exchange->decision.grant.secret_count;
    exchange->log.begun = audit_begin(exchange->services->audit, &draft.record);
    if (exchange->log.begun)
        return STEP_NEXT;
    return stop_because(exchange, REASON_AUDIT_UNAVAILABLE,
                        "The audit log cannot be written, and nothing is sent without a record");
}

const struct stage log_begin_stage = {.run = begin_record};

static enum verdict verdict_for(enum reason reason)
{
    unsigned status = reason_status(reason);
    if (!reason)
        return VERDICT_ALLOWED;
    return !status || status == 502 || status == 504 ? VERDICT_FAILED : VERDICT_REFUSED;
}

void access_log_end(struct exchange *exchange)
{
    const struct access_log *log = &exchange->log;
    const struct refusal *refusal = &exchange->decision.refusal;
    if (!log->id[0])
        return;

    SCOPED(draft_release) struct log_draft draft;
    draft_record(exchange, &draft);
    struct audit_request *record = &draft.record;
    record->verdict = verdict_for(refusal->reason);
    record->reason = refusal->reason;
    if (refusal->reason) {
        /* It may quote the host or the path. */
        const char *detail = refusal->detail[0] ? refusal->detail : refusal->message;
        const struct scan_rules rules = exchange_record_rules(exchange);
        bool is_masked = masked_copy(&rules, slice_of(detail), &draft.detail).length;
        record->detail = is_masked ? buffer_string(&draft.detail) : NULL;
    }
    record->status = log->status;
    record->bytes_up = exchange->upload.relay.bytes_read;
    record->bytes_down = exchange->download.relay.bytes_read;
    record->duration_ms = (uint64_t)(clock_steady_ms() - log->started_ms);
    if (log->begun)
        audit_end(exchange->services->audit, record);
    else
        audit_unsent(exchange->services->audit, record);
}
