/* The leak guard on heads and trailers: outbound a secret is refused, and inbound it is masked. */
#include "proxy/exchange/internal.h"
#include "proxy/policy/snapshot/guarded.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/swap/slot.h"

static enum credential_policy credential_policy(const struct exchange *exchange, enum place place)
{
    if (place >= PLACE_RESPONSE_STATUS)
        return CREDENTIALS_IGNORED;
    return agent_record_of(exchange->request.agent)->strict ? CREDENTIALS_REFUSED
                                                            : CREDENTIALS_REPORTED;
}

struct scan_rules screen_rules(struct exchange *exchange, struct finder *finder)
{
    finder->findings = &exchange->trail.findings;
    bool is_inbound = finder->place >= PLACE_RESPONSE_STATUS;
    return (struct scan_rules){
        .shared = snapshot_matcher(exchange->snapshot),
        .own = is_inbound ? exchange->download.short_secrets : NULL,
        .watch = &exchange->watch,
        .short_values = is_inbound ? NULL : snapshot_short_matcher(exchange->snapshot),
        .guards_issued = true,
        .guards_stand_ins =
            finder->place == PLACE_REQUEST_BODY && write_back_scans_stream(exchange),
        .sink = finder_sink(finder),
        .masks = is_inbound ? write_back_sink(exchange) : (struct mask_sink){0},
        .credentials = credential_policy(exchange, finder->place),
    };
}

struct scan_rules screen_rules_for_records(const struct exchange *exchange)
{
    struct scan_rules rules = guarded_in_records(exchange->snapshot);
    rules.watch = &exchange->watch;
    /* Details and approvals quote the host, which has been put in lower case. */
    rules.ignores_case = true;
    return rules;
}

static enum scan_result scan_outbound(const struct scan_rules *rules, struct slice text)
{
    enum scan_result result = scan_text(rules, text);
    bool refused =
        result == SCAN_CLEAN && credential_refuses(rules, (struct credential_window){.text = text});
    return refused ? SCAN_SECRET : result;
}

/* Git and the package managers send a token as the password of RFC 7617. */
static enum scan_result scan_basic(const struct scan_rules *rules, struct slice value)
{
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(value.length);
    if (!slot_decode_basic(value, &pair))
        return pair.failed ? SCAN_FAILED : SCAN_CLEAN;
    const struct credential_window window = {.text = buffer_view(&pair)};
    return credential_refuses(rules, window) ? SCAN_SECRET : SCAN_CLEAN;
}

static enum scan_result scan_fields(struct exchange *exchange, const struct http_head *head,
                                    enum place place)
{
    struct finder finder = {.place = place};
    struct scan_rules rules = screen_rules(exchange, &finder);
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

enum stage screen_request_head(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct finder finder = {.place = PLACE_HOST};
    const struct scan_rules rules = screen_rules(exchange, &finder);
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

enum stage screen_request_trailers(struct exchange *exchange, struct http_head *trailers)
{
    if (!trailers)
        return STAGE_DONE;
    http_remove_hop_fields(trailers);
    /* Nothing was decided on these, and a server may merge them into the head (RFC 9110 6.5.1). */
    http_remove(trailers, SLICE("Host"));
    http_remove(trailers, SLICE("Authorization"));
    http_remove(trailers, SLICE("Content-Encoding"));
    return stop_if_leak(exchange, scan_fields(exchange, trailers, PLACE_REQUEST_TRAILER));
}

/* A channel's head is the taker's to edit, text included. */
static bool mask(const struct scan_rules *rules, struct slice text)
{
    return !text.length || scan_mask(rules, (char *)text.data, text.length) != SCAN_FAILED;
}

/* Where we put a space for a fold or a control character, the agent could take it out again. */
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

enum stage screen_response_fields(struct exchange *exchange, struct http_head *head,
                                  enum place place)
{
    if (!head)
        return STAGE_DONE;
    http_remove_hop_fields(head);
    /* Only we may speak as coatcheck, and there is no other way to the origin to advertise. */
    http_remove(head, SLICE("Coatcheck-Reason"));
    http_remove(head, SLICE("Coatcheck-Id"));
    http_remove(head, SLICE("Alt-Svc"));
    if (exchange->decision.drop_cookies)
        http_remove(head, SLICE("Set-Cookie"));

    struct finder finder = {.place = PLACE_RESPONSE_STATUS};
    const struct scan_rules rules = screen_rules(exchange, &finder);
    bool masked = mask_value(&rules, head, head->phrase);
    finder.place = place;
    for (size_t i = 0; masked && i < head->field_count; i++)
        masked =
            mask(&rules, head->fields[i].name) && mask_value(&rules, head, head->fields[i].value);
    return masked ? STAGE_DONE : stop_without_memory(exchange);
}
