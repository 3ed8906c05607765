/* The audit record of an exchange, made from the agent's copy with real secrets masked. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/lookup.h"

/* A record, and what it points to. */
struct log_draft {
    struct audit_request record;
    struct audit_finding findings[FINDINGS_MAX];
};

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

static void draft_record(struct exchange *exchange, struct log_draft *draft)
{
    const struct access_log *log = &exchange->log;
    const struct decision *decision = &exchange->decision;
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
    describe_request(exchange, &draft->record);
}

static enum step begin_record(struct exchange *exchange)
{
    struct log_draft draft;
    draft_record(exchange, &draft);
    draft.record.secret_count = exchange->decision.grant.secret_count;
    exchange->log.begun = audit_begin(exchange->services->audit, &draft.record);
    if (exchange->log.begun)
        return STEP_NEXT;
    return stop_because(exchange, REASON_AUDIT_UNAVAILABLE,
                        "The audit log cannot be written, and nothing is sent without a record");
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

void access_log_end(struct exchange *exchange)
{
    const struct access_log *log = &exchange->log;
    const struct refusal *refusal = &exchange->decision.refusal;
    if (!log->id[0])
        return;

    struct log_draft draft;
    draft_record(exchange, &draft);
    struct audit_request *record = &draft.record;
    record->verdict = verdict_for(refusal->reason);
    record->reason = refusal->reason;
    SCOPED(buffer_release) struct buffer detail = {0};
    if (refusal->reason) {
        /* It may quote the host or the path. */
        const struct scan_rules rules = exchange_record_rules(exchange);
        detail = copy_of(slice_of(refusal->detail[0] ? refusal->detail : refusal->message));
        mask_or_clear(&rules, &detail);
        record->detail = buffer_length(&detail) ? buffer_string(&detail) : NULL;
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
