/* Takes the place of the download's relay where a capture applies. It sends all or nothing. */
#include "proxy/exchange/capture_job.h"
#include "proxy/exchange/internal.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/unpack/whole.h"

enum {
    BODY_MAX = 1024 * 1024,
    REWRITTEN_MAX = BODY_MAX + 3 * ISSUED_PLACES_MAX * PLACEHOLDER_LENGTH_MAX,
};

void capturing_release(struct capturing *capturing)
{
    job_free(&capturing->job);
    buffer_release(&capturing->body);
    if (capturing->charged)
        budget_return(capturing->budget, capturing->charged);
    *capturing = (struct capturing){0};
}

enum stage capture_withhold(struct exchange *exchange, const char *problem)
{
    return stop_because(exchange, REASON_UNSCANNABLE,
                        "The response (status %u) is withheld: this endpoint issues tokens, and %s",
                        exchange->download.head->status, problem);
}

static enum stage stop_for_pace(struct exchange *exchange)
{
    return stop_because(exchange, REASON_OVERLOADED,
                        "This agent has been issued too many tokens lately; wait some seconds");
}

bool capture_applies(const struct exchange *exchange)
{
    return exchange->decision.capture_count || exchange->decision.realm.named.length;
}

enum stage capture_admit(struct exchange *exchange)
{
    return !exchange->decision.capture_count || account_may_capture(exchange->client->account)
               ? STAGE_DONE
               : stop_for_pace(exchange);
}

enum stage capture_start(struct exchange *exchange)
{
    exchange->download.capturing = (struct capturing){
        .body = BUFFER_UP_TO(BODY_MAX), .budget = account_memory(exchange->client->account)};
    unsigned status = exchange->download.head->status;
    if (status == 206 || status == 226)
        return capture_withhold(exchange, "it is only a part of the answer");
    /* The token could be in the Location, or be issued there. */
    if (status >= 300 && status < 400)
        return capture_withhold(exchange, "a redirect could lead past the capture");
    return STAGE_DONE;
}

static bool charge(struct capturing *capturing)
{
    size_t length = buffer_length(&capturing->body);
    return !capturing->body.failed &&
           budget_charge_up_to(capturing->budget, &capturing->charged, length);
}

static enum stage read_body(struct exchange *exchange)
{
    struct capturing *capturing = &exchange->download.capturing;
    while (http_has_content(exchange->download.head)) {
        struct channel_event event = channel_peek(exchange->origin_channel);
        if (event.kind == CHANNEL_NOTHING)
            return STAGE_WAITING;
        if (event.kind == CHANNEL_END)
            break;
        if (event.kind != CHANNEL_DATA)
            return stop_for_origin(exchange, event);
        if (event.data.length > BODY_MAX - buffer_length(&capturing->body))
            return capture_withhold(exchange, "it is longer than 1 MiB");
        buffer_append(&capturing->body, event.data);
        channel_take_data(exchange->origin_channel, event.data.length);
        exchange->download.relay.bytes_read += event.data.length;
        if (!charge(capturing))
            return stop_without_memory(exchange);
    }
    return STAGE_DONE;
}

static enum stage decode_body(struct exchange *exchange)
{
    struct capturing *capturing = &exchange->download.capturing;
    SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(exchange->download.head, SLICE("Content-Encoding"), &names);
    if (names.failed)
        return stop_without_memory(exchange);
    if (!buffer_length(&capturing->body))
        return STAGE_DONE;
    struct coding_list codings;
    if (coding_list_parse(&codings, buffer_view(&names)))
        return capture_withhold(exchange, "its content coding cannot be read");
    if (!codings.count)
        return STAGE_DONE;

    SCOPED(buffer_release) struct buffer coded = capturing->body;
    capturing->body = BUFFER_UP_TO(BODY_MAX);
    enum unpack_status status =
        unpack_whole(&codings, buffer_view(&coded), capturing->budget, &capturing->body);
    if (status == UNPACK_NO_MEMORY || !charge(capturing))
        return stop_without_memory(exchange);
    if (status == UNPACK_EXPANDS_TOO_FAR)
        return capture_withhold(exchange, "it is longer than 1 MiB");
    return status == UNPACK_OK ? STAGE_DONE
                               : capture_withhold(exchange, "it cannot be decompressed");
}

enum stage capture_read(struct exchange *exchange)
{
    enum stage stage = read_body(exchange);
    return stage == STAGE_DONE ? decode_body(exchange) : stage;
}

void capture_send(struct exchange *exchange, struct slice body)
{
    struct http_head *head = exchange->download.head;
    if (head->body != HTTP_BODY_NONE) {
        head->body = HTTP_BODY_SIZED;
        head->length = body.length;
    }
    channel_send_head(exchange->client_channel, head);
    channel_send_data(exchange->client_channel, body);
    channel_send_end(exchange->client_channel, NULL);
    exchange->trail.status = head->status;
    exchange->download.phase = DOWNLOAD_OVER;
}

enum stage capture_send_rewritten(struct exchange *exchange, const struct issued *issued)
{
    struct download *download = &exchange->download;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(REWRITTEN_MAX);
    issued_rewrite(issued, buffer_view(&download->capturing.body), &body);
    const struct scan_rules rules = download_guard_options(exchange).rules;
    if (body.failed || (buffer_length(&body) && scan_mask(&rules, buffer_bytes(&body),
                                                          buffer_length(&body)) == SCAN_FAILED))
        return stop_without_memory(exchange);
    if (screen_response_fields(exchange, download->head, PLACE_RESPONSE_HEADER) != STAGE_DONE)
        return STAGE_STOPPED;

    capture_narrow_response(download->head, issued->value_count > 0);
    capture_send(exchange, buffer_view(&body));
    return STAGE_DONE;
}

/* The new tokens are in no snapshot yet, and may be too short to be guarded there. */
static enum stage send_answer(struct exchange *exchange, const struct haul *haul)
{
    struct download *download = &exchange->download;
    matcher_free(&download->short_secrets);
    download->short_secrets = haul_matcher(haul, &exchange->decision);
    enum stage stage = download->short_secrets ? capture_send_rewritten(exchange, &haul->issued)
                                               : stop_without_memory(exchange);
    matcher_free(&download->short_secrets); /* It borrows from the haul. */
    return stage;
}

static enum stage take_tokens(struct exchange *exchange)
{
    struct capturing *capturing = &exchange->download.capturing;
    const struct http_head *head = exchange->download.head;
    SCOPED(haul_free)
    struct haul *haul = haul_new(exchange->services, exchange->snapshot, exchange->request.agent,
                                 &exchange->decision);
    if (!haul)
        return stop_without_memory(exchange);
    const struct issued_body body = {
        .text = buffer_view(&capturing->body),
        .claims_form = slice_starts_with_nocase(http_value(head, SLICE("Content-Type")),
                                                SLICE("application/x-www-form-urlencoded")),
        .is_error = head->status >= 400,
        .carried = exchange->decision.secrets,
        .carried_count = exchange->decision.secret_count,
    };
    const char *problem = issued_find(&haul->issued, body);
    problem = problem ? problem : haul_prepare(haul, &exchange->decision);
    if (problem)
        return capture_withhold(exchange, problem);
    if (!haul->deposit.count)
        return send_answer(exchange, haul);
    if (!account_count_capture(exchange->client->account))
        return stop_for_pace(exchange);

    capturing->job = job_start(exchange->services->jobs, &haul_job, haul, exchange->client->account,
                               &exchange->task);
    haul = NULL;
    return capturing->job ? STAGE_WAITING : stop_without_memory(exchange);
}

static enum stage stop_for_store(struct exchange *exchange, const struct haul *haul)
{
    stop_because(exchange, REASON_OVERLOADED,
                 "The response is withheld, since its tokens could not be stored");
    exchange->refusal.detail = haul->error.text;
    return STAGE_STOPPED;
}

enum stage capture_advance(struct exchange *exchange)
{
    const struct job *job = exchange->download.capturing.job;
    if (!job) {
        enum stage stage = capture_read(exchange);
        if (stage != STAGE_DONE)
            return stage;
        return exchange->decision.capture_count ? take_tokens(exchange) : registry_answer(exchange);
    }
    const struct haul *haul = job_result(job);
    if (!haul)
        return STAGE_WAITING;
    return haul->stored ? send_answer(exchange, haul) : stop_for_store(exchange, haul);
}
