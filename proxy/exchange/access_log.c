/* The audit record of an exchange, made from the agent's copy with real secrets masked. */
#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/lookup.h"
#include "tokenizer/scan/detect.h"

/* A record, and what it points to. */
struct draft {
    struct audit_request record;
    struct audit_finding findings[FINDINGS_MAX];
    struct destination destination;
    struct buffer method, path, detail;
};

static void draft_release(struct draft *draft)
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
    if (!buffer_length(copy) || scan_mask(rules, buffer_bytes(copy), text.length) == SCAN_FAILED)
        return SLICE("");
    credential_mask(rules, buffer_bytes(copy), text.length);
    return buffer_view(copy);
}

static void describe_request(struct exchange *exchange, struct draft *draft)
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
    const struct scan_rules rules = screen_rules_for_records(exchange);
    if (request->line_is_clean && !rules.own)
        return;
    lookup_mask_host(&rules, &draft->destination.host);
    record->method = masked_copy(&rules, record->method, &draft->method);
    record->path = masked_copy(&rules, record->path, &draft->path);
}

static void draft_record(struct exchange *exchange, struct draft *draft)
{
    const struct trail *trail = &exchange->trail;
    const struct decision *decision = &exchange->decision;
    draft->method = draft->path = draft->detail = BUFFER_UP_TO(0);
    draft->record = (struct audit_request){
        .id = trail->id,
        .time_ms = trail->time_ms,
        .agent = exchange->request.agent_name,
        .client = exchange->client->peer,
        .rule = decision->rule[0] ? decision->rule : NULL,
        .other_methods = decision->other_methods.text,
        .decided_by = trail->decided_by,
        .secrets = decision->secret_names,
        .secret_count = trail->begun ? decision->secret_count : 0,
        .findings = draft->findings,
        .finding_count = findings_for_record(&trail->findings, draft->findings),
    };
    describe_request(exchange, draft);
}

void trail_start(struct exchange *exchange)
{
    struct trail *trail = &exchange->trail;
    audit_new_id(trail->id);
    trail->time_ms = clock_wall_ms();
    trail->started_ms = clock_steady_ms();
}

bool trail_begin(struct exchange *exchange)
{
    SCOPED(draft_release) struct draft draft;
    draft_record(exchange, &draft);
    draft.record.secret_count = exchange->decision.secret_count;
    exchange->trail.begun = audit_begin(exchange->services->audit, &draft.record);
    return exchange->trail.begun;
}

static enum verdict verdict_for(enum reason reason)
{
    unsigned status = reason_status(reason);
    if (!reason)
        return VERDICT_ALLOWED;
    return !status || status == 502 || status == 504 ? VERDICT_FAILED : VERDICT_REFUSED;
}

void trail_end(struct exchange *exchange)
{
    const struct trail *trail = &exchange->trail;
    const struct refusal *refusal = &exchange->refusal;
    if (!trail->id[0])
        return;

    SCOPED(draft_release) struct draft draft;
    draft_record(exchange, &draft);
    struct audit_request *record = &draft.record;
    record->verdict = verdict_for(refusal->reason);
    record->reason = refusal->reason;
    record->detail = refusal->detail && refusal->detail[0] ? refusal->detail : refusal->message;
    if (record->detail) {
        /* It may quote the host or the path. */
        const struct scan_rules rules = screen_rules_for_records(exchange);
        bool is_masked = masked_copy(&rules, slice_of(record->detail), &draft.detail).length;
        record->detail = is_masked ? buffer_string(&draft.detail) : NULL;
    }
    record->status = trail->status;
    record->bytes_up = exchange->upload.relay.bytes_read;
    record->bytes_down = exchange->download.relay.bytes_read;
    record->duration_ms = (uint64_t)(clock_steady_ms() - trail->started_ms);
    if (trail->begun)
        audit_end(exchange->services->audit, record);
    else
        audit_unsent(exchange->services->audit, record);
}
