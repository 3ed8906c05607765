#include "proxy/audit/metrics.h"

#include <inttypes.h>

#include "proxy/base/text.h"
#include "tokenizer/scan/finding.h"

static const uint64_t bounds_ms[METRICS_BUCKETS] = {5,    25,   100,   250,   500,
                                                    1000, 2500, 10000, 60000, 300000};

static const char *const verdicts[] = {
    [VERDICT_ALLOWED] = "allowed", [VERDICT_REFUSED] = "refused", [VERDICT_FAILED] = "failed"};

/*
 * Only these are counted. A short secret is not, or whoever can read the counters could test a
 * guess of it.
 */
static const struct finding_series {
    enum finding_kind kind;
    bool is_in_response;
    const char *unless_blocked; /* what was done with it */
} finding_series[METRICS_FINDING_SERIES] = {
    {FINDING_SECRET, false, "masked"},
    {FINDING_SECRET, true, "masked"},
    {FINDING_CREDENTIAL, false, "passed"},
};

static void add(atomic_uint_least64_t *counter, uint64_t amount)
{
    if (amount)
        atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static uint64_t load(const atomic_uint_least64_t *counter)
{
    return atomic_load_explicit(counter, memory_order_relaxed);
}

static void note_call(struct metrics *metrics, const struct usage *usage)
{
    add(&metrics->model_calls, 1);
    if (!usage)
        return;
    add(&metrics->input_tokens, usage->input);
    add(&metrics->output_tokens, usage->output);
    add(&metrics->cache_read_tokens, usage->cache_read);
    add(&metrics->cache_write_tokens, usage->cache_write);
}

static bool has_finding(const struct audit_request *request, const struct finding_series *series)
{
    /* A guess could be planted where another agent, which holds the short value, will read it. */
    if (series->is_in_response && request->scans_for_short_value)
        return false;
    for (size_t i = 0; i < request->finding_count; i++) {
        const struct audit_finding *finding = &request->findings[i];
        if (text_equal(finding->kind, finding_kind_name(series->kind)) &&
            audit_finding_is_in_response(finding) == series->is_in_response)
            return true;
    }
    return false;
}

static void note_findings(struct metrics *metrics, const struct audit_request *request)
{
    for (size_t i = 0; i < METRICS_FINDING_SERIES; i++) {
        if (has_finding(request, &finding_series[i]))
            add(audit_request_kept_back(request, finding_series[i].kind)
                    ? &metrics->findings_blocked[i]
                    : &metrics->findings_let_through[i],
                1);
    }
}

void metrics_note(struct metrics *metrics, const struct audit_request *request)
{
    size_t bucket = 0;
    while (bucket < METRICS_BUCKETS && request->duration_ms > bounds_ms[bucket])
        bucket++;
    add(&metrics->requests[request->verdict][request->reason], 1);
    add(&metrics->durations[bucket], 1);
    add(&metrics->duration_ms, request->duration_ms);
    add(&metrics->bytes_up, request->bytes_up);
    add(&metrics->bytes_down, request->bytes_down);
    note_findings(metrics, request);
    if (request->call)
        note_call(metrics, request->call->usage);
}

uint64_t metrics_count_allowed(const struct metrics *metrics)
{
    return load(&metrics->requests[VERDICT_ALLOWED][REASON_NONE]);
}

static void write_header(struct buffer *page, const char *name, const char *type, const char *help)
{
    buffer_printf(page, "# HELP coatcheck_%s %s\n# TYPE coatcheck_%s %s\n", name, help, name, type);
}

/* Some reasons share a name. All are counted under the first. */
static uint64_t count_by_name(const atomic_uint_least64_t *counters, enum reason first)
{
    uint64_t count = 0;
    for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
        if (!slice_equal(slice_of(reason_name(reason)), slice_of(reason_name(first))))
            continue;
        if (reason < first)
            return 0;
        count += load(&counters[reason]);
    }
    return count;
}

static void write_requests(const struct metrics *metrics, struct buffer *page)
{
    write_header(page, "requests_total", "counter", "Requests that have ended.");
    for (enum verdict verdict = VERDICT_ALLOWED; verdict <= VERDICT_FAILED; verdict++) {
        for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
            uint64_t count = count_by_name(metrics->requests[verdict], reason);
            if (count || (verdict == VERDICT_ALLOWED && !reason))
                buffer_printf(
                    page, "coatcheck_requests_total{verdict=\"%s\",reason=\"%s\"} %" PRIu64 "\n",
                    verdicts[verdict], reason ? reason_name(reason) : "", count);
        }
    }
}

static void write_durations(const struct metrics *metrics, struct buffer *page)
{
    static const char name[] = "coatcheck_request_duration_seconds";
    write_header(page, "request_duration_seconds", "histogram",
                 "From a request's head to the end of its response.");
    uint64_t count = 0;
    for (size_t i = 0; i < METRICS_BUCKETS; i++) {
        count += load(&metrics->durations[i]);
        buffer_printf(page, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, (double)bounds_ms[i] / 1000,
                      count);
    }
    count += load(&metrics->durations[METRICS_BUCKETS]);
    buffer_printf(page, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(page, "%s_sum %.3f\n", name, (double)load(&metrics->duration_ms) / 1000);
    buffer_printf(page, "%s_count %" PRIu64 "\n", name, count);
}

static void write_tokens(struct buffer *page, const char *type,
                         const atomic_uint_least64_t *counter)
{
    buffer_printf(page, "coatcheck_model_tokens_total{type=\"%s\"} %" PRIu64 "\n", type,
                  load(counter));
}

static void write_calls(const struct metrics *metrics, struct buffer *page)
{
    write_header(page, "model_calls_total", "counter",
                 "Calls to models that were sent and have ended.");
    buffer_printf(page, "coatcheck_model_calls_total %" PRIu64 "\n", load(&metrics->model_calls));
    write_header(page, "model_tokens_total", "counter", "Tokens that providers reported.");
    write_tokens(page, "input", &metrics->input_tokens);
    write_tokens(page, "output", &metrics->output_tokens);
    write_tokens(page, "cache_read", &metrics->cache_read_tokens);
    write_tokens(page, "cache_write", &metrics->cache_write_tokens);
}

static void write_finding(struct buffer *page, const struct finding_series *series,
                          const char *outcome, uint64_t count)
{
    buffer_printf(
        page, "coatcheck_findings_total{kind=\"%s\",direction=\"%s\",outcome=\"%s\"} %" PRIu64 "\n",
        finding_kind_name(series->kind), series->is_in_response ? "down" : "up", outcome, count);
}

/* Each series is there from the start, since an alert sees no increase in a new one. */
static void write_findings(const struct metrics *metrics, struct buffer *page)
{
    write_header(page, "findings_total", "counter",
                 "Ended requests in which the leak guard found a secret or a credential.");
    for (size_t i = 0; i < METRICS_FINDING_SERIES; i++) {
        const struct finding_series *series = &finding_series[i];
        write_finding(page, series, "blocked", load(&metrics->findings_blocked[i]));
        write_finding(page, series, series->unless_blocked,
                      load(&metrics->findings_let_through[i]));
    }
}

static void write_gauge(struct buffer *page, const char *name, uint64_t value, const char *help)
{
    write_header(page, name, "gauge", help);
    buffer_printf(page, "coatcheck_%s %" PRIu64 "\n", name, value);
}

void metrics_write(const struct metrics *metrics, const size_t *approvals_waiting,
                   struct buffer *page)
{
    write_gauge(page, "healthy", health_judge(&metrics->health) == HEALTH_OK,
                "1 while /healthz answers 200, and else 0.");
    write_requests(metrics, page);
    write_durations(metrics, page);
    write_header(page, "body_bytes_total", "counter", "Bytes in the bodies of ended requests.");
    buffer_printf(page, "coatcheck_body_bytes_total{direction=\"up\"} %" PRIu64 "\n",
                  load(&metrics->bytes_up));
    buffer_printf(page, "coatcheck_body_bytes_total{direction=\"down\"} %" PRIu64 "\n",
                  load(&metrics->bytes_down));
    write_calls(metrics, page);
    write_findings(metrics, page);
    write_gauge(page, "secrets_stale", load(&metrics->stale_secrets),
                "Synced secrets of this home whose values may be out of date.");
    if (approvals_waiting)
        write_gauge(page, "approvals_waiting", *approvals_waiting,
                    "Requests of this home that wait for a person.");
}
