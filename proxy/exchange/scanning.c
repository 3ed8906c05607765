/*
 * The leak guard as an exchange uses it: what is looked for in each direction, and the scans of
 * heads and trailers. On the way out a secret is refused, and on the way in it is masked.
 */
#include "proxy/exchange/internal.h"
#include "proxy/policy/eval/override.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/swap/slot.h"

/*
 * A stream keeps its rules for as long as it lasts, so these do not name the policy's matchers, but
 * the places where the worker keeps the present ones.
 */
static struct scan_rules outbound_rules(struct exchange *exchange, struct finder *finder)
{
    finder->findings = &exchange->log.findings;
    bool is_strict = agent_record_of(exchange->request.agent)->strict;
    return (struct scan_rules){
        .watch = &exchange->watch,
        .present_short_values = &exchange->list->short_matcher,
        .guards_issued = true,
        .sink = finder_sink(finder),
        .credentials = is_strict ? CREDENTIALS_REFUSED : CREDENTIALS_REPORTED,
    };
}

static struct scan_rules inbound_rules(struct exchange *exchange, struct finder *finder)
{
    finder->findings = &exchange->log.findings;
    exchange->log.scans_for_short_value |= exchange->download.own_values != NULL;
    return (struct scan_rules){
        .own = exchange->download.own_values,
        .watch = &exchange->watch,
        .guards_issued = true,
        .sink = finder_sink(finder),
        .masks = write_back_sink(exchange),
    };
}

/* Loki's clients send protocol buffers in Snappy, and need not say so. */
static enum guard_labels labels_of(const struct http_head *head)
{
    bool may_be_snappy = http_lists(head, SLICE("Content-Type"), SLICE("application/x-protobuf")) ||
                         http_lists(head, SLICE("Content-Type"), SLICE("application/x-snappy"));
    return may_be_snappy && head->body == HTTP_BODY_SIZED ? GUARD_LABELS_OR_SNAPPY
                                                          : GUARD_LABELS_OF_REQUEST;
}

struct guard_options request_guard_options(struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    exchange->upload.finder.place = PLACE_REQUEST_BODY;
    struct guard_options options = {
        .rules = outbound_rules(exchange, &exchange->upload.finder),
        .mode = decision->grant.mask_leaks ? GUARD_MASK_OUTBOUND : GUARD_REFUSE_OUTBOUND,
        .labels = labels_of(exchange->request.head),
        .budget = account_memory(exchange->client->account),
    };
    /* The guard could not tell a message's slot from a write, so each message is checked apart. */
    options.rules.guards_substitutes =
        !decision->grant.mask_leaks && !decision->grant.reads_messages;
    return options;
}

struct guard_options response_guard_options(struct exchange *exchange)
{
    exchange->download.finder.place = PLACE_RESPONSE_BODY;
    return (struct guard_options){
        .rules = inbound_rules(exchange, &exchange->download.finder),
        .mode = GUARD_MASK_INBOUND,
        .answers_secret = exchange_carries_secret(exchange),
        .budget = account_memory(exchange->client->account),
        .fields = exchange->decision.grant.masked_fields,
    };
}

struct scan_rules exchange_record_rules(const struct exchange *exchange)
{
    struct scan_rules rules = guarded_in_records(exchange_policy(exchange));
    rules.watch = &exchange->watch;
    /* Details and approvals quote the host, which has been put in lower case. */
    rules.ignores_case = true;
    return rules;
}

bool mask_for_record(const struct scan_rules *rules, struct buffer *text)
{
    size_t length = buffer_length(text);
    if (text->failed || !length)
        return !text->failed;
    if (scan_mask(rules, buffer_bytes(text), length) == SCAN_FAILED)
        return false;
    detect_mask(rules, buffer_bytes(text), length);
    return true;
}

static enum scan_result scan_outbound(const struct scan_rules *rules, struct slice text)
{
    enum scan_result result = scan_text(rules, text);
    bool refused =
        result == SCAN_CLEAN && detect_refuses(rules, (struct detect_window){.text = text});
    return refused ? SCAN_SECRET : result;
}

/* Git and the package managers send a token as the password of RFC 7617. */
static enum scan_result scan_basic(const struct scan_rules *rules, struct slice value)
{
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(value.length);
    if (!slot_decode_basic(value, &pair))
        return pair.failed ? SCAN_FAILED : SCAN_CLEAN;
    const struct detect_window window = {.text = buffer_view(&pair)};
    return detect_refuses(rules, window) ? SCAN_SECRET : SCAN_CLEAN;
}

static enum scan_result scan_fields(struct exchange *exchange, const struct http_head *head,
                                    enum finding_place place)
{
    struct finder finder = {.place = place};
    struct scan_rules rules = outbound_rules(exchange, &finder);
    enum scan_result result = SCAN_CLEAN;
    for (size_t i = 0; result == SCAN_CLEAN && i < head->field_count; i++) {
        finder.field = head->fields[i].value.data;
        /* The agent's key belongs in this field, which goes no further than the proxy. */
        rules.guards_issued =
            !slice_equal_nocase(head->fields[i].name, SLICE("Proxy-Authorization"));
        result = scan_outbound(&rules, head->fields[i].name);
        if (result == SCAN_CLEAN)
            result = scan_outbound(&rules, head->fields[i].value);
        if (result == SCAN_CLEAN)
            result = scan_basic(&rules, head->fields[i].value);
    }
    return result;
}

enum step request_scan_head(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct finder finder = {.place = PLACE_HOST};
    const struct scan_rules rules = outbound_rules(exchange, &finder);
    enum scan_result result = scan_host(&rules, slice_of(request->destination.host.name));

    finder.place = PLACE_TARGET;
    if (result == SCAN_CLEAN)
        result = scan_outbound(&rules, request->head->method);
    if (result == SCAN_CLEAN)
        result = scan_outbound(&rules, request->target);
    request->line_is_clean =
        result == SCAN_CLEAN && !findings_last(finder.findings, FINDING_CREDENTIAL);

    if (result == SCAN_CLEAN)
        result = scan_fields(exchange, request->head, PLACE_REQUEST_HEADER);
    http_remove_hop_fields(request->head);
    return stop_if_leak(exchange, result);
}

void head_remove_fields(struct http_head *head, bool (*goes)(struct slice name))
{
    size_t kept = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        if (!goes(head->fields[i].name))
            head->fields[kept++] = head->fields[i];
    }
    head->field_count = kept;
}

/*
 * Nothing was decided on trailers, and a server may merge them into the head (RFC 9110 section
 * 6.5.1). So those that would undo the decision are dropped.
 */
static enum step scan_trailers(struct exchange *exchange, struct http_head *trailers)
{
    head_remove_fields(trailers, override_is_header);
    http_remove_hop_fields(trailers);
    http_remove(trailers, SLICE("Host"));
    http_remove(trailers, SLICE("Authorization"));
    http_remove(trailers, SLICE("Content-Encoding"));
    return stop_if_leak(exchange, scan_fields(exchange, trailers, PLACE_REQUEST_TRAILER));
}

enum step request_check_body(struct exchange *exchange, enum relay_status status)
{
    struct upload *upload = &exchange->upload;
    enum step step = stop_if_relay_failed(exchange, &upload->relay, status);
    /* The origin cannot ask for a body that we want to see before we tell it anything. */
    if (step == STEP_WAIT && !upload->has_connected && !upload->continued &&
        http_lists(exchange->request.head, SLICE("Expect"), SLICE("100-continue"))) {
        upload->continued = true;
        channel_send_head(exchange->client_channel,
                          &(struct http_head){.status = 100, .phrase = SLICE("Continue")});
    }
    if (step == STEP_NEXT && upload->relay.ended && upload->relay.trailers)
        step = scan_trailers(exchange, upload->relay.trailers);
    return step;
}

enum step request_hold_body(struct exchange *exchange, size_t limit)
{
    return request_check_body(exchange, relay_hold(&exchange->upload.relay, limit));
}

enum step request_check_cursor(struct exchange *exchange, enum cursor_status status)
{
    if (status != CURSOR_BUSY)
        return status == CURSOR_NO_MEMORY ? stop_without_memory(exchange) : STEP_NEXT;
    task_wake_after(&exchange->task, 0);
    return STEP_WAIT;
}

/* A channel's head is the taker's to edit, text included. */
static bool mask(const struct scan_rules *rules, struct slice text)
{
    return !text.length || scan_mask(rules, (char *)text.data, text.length) != SCAN_FAILED;
}

/*
 * Reading the head put a space for each fold or control character. The agent could take those out
 * again, so a secret that they split is masked too.
 */
static bool mask_across_spaces(const struct scan_rules *rules, struct slice text)
{
    SCOPED(buffer_release) struct buffer joined = BUFFER_UP_TO(text.length);
    for (struct slice rest = text; rest.length;)
        buffer_append(&joined, slice_cut_at_any(&rest, " \t"));
    if (joined.failed || !mask(rules, buffer_view(&joined)))
        return false;
    for (size_t i = 0, next = 0; i < text.length; i++) {
        if (text.data[i] != ' ' && text.data[i] != '\t')
            ((char *)text.data)[i] = buffer_bytes(&joined)[next++];
    }
    return true;
}

static bool mask_value(const struct scan_rules *rules, const struct http_head *head,
                       struct slice text)
{
    return (!head->has_added_spaces || mask_across_spaces(rules, text)) && mask(rules, text);
}

enum step response_mask_fields(struct exchange *exchange, struct http_head *head,
                               enum finding_place place)
{
    if (!head)
        return STEP_NEXT;
    http_remove_hop_fields(head);
    /* Only we may speak as coatcheck, and there is no other way to the origin to advertise. */
    http_remove(head, SLICE("Coatcheck-Reason"));
    http_remove(head, SLICE("Coatcheck-Id"));
    http_remove(head, SLICE("Alt-Svc"));
    if (exchange->decision.grant.drop_cookies)
        http_remove(head, SLICE("Set-Cookie"));

    struct finder finder = {.place = PLACE_RESPONSE_STATUS};
    const struct scan_rules rules = inbound_rules(exchange, &finder);
    bool masked = mask_value(&rules, head, head->phrase);
    finder.place = place;
    for (size_t i = 0; masked && i < head->field_count; i++)
        masked =
            mask(&rules, head->fields[i].name) && mask_value(&rules, head, head->fields[i].value);
    return masked ? STEP_NEXT : stop_without_memory(exchange);
}
