/* Reads a model's answer for its usage and its steps, from the bytes that the client is sent. */
#include "proxy/exchange/internal.h"
#include "proxy/inspect/decoding.h"

struct answer_reading {
    struct model_reader *reader;
    struct decoding decoding;
    struct relay *relay;
    uint64_t sent;
};

static struct answer_reading *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_READ_ANSWER);
}

/* Nothing is held back for this. What cannot be read leaves the call with its estimate. */
static void read_piece(void *context, struct slice piece)
{
    struct answer_reading *self = context;
    self->sent += piece.length;
    for (struct slice decoded; decoding_has_work(&self->decoding, piece) &&
                               decoding_turn(&self->decoding, &piece, &decoded);)
        model_reader_feed(self->reader, decoded);
    /* Bedrock's events end in a checksum, which the guard would hold as the start of a secret. */
    uint32_t due = model_reader_event_due(self->reader);
    if (due && !decoding_is_needed(&self->decoding))
        self->relay->event_end = self->sent + due;
}

static enum step read_answer(struct exchange *exchange)
{
    struct answer_reading *self = state_of(exchange);
    struct download *download = &exchange->download;
    if (!exchange->upload.inspection.call.is_call)
        return STEP_NEXT;
    struct budget *budget = account_memory(exchange->client->account);
    self->reader =
        model_reader_new(http_value(download->head, SLICE("Content-Type")),
                         exchange_records_steps(exchange), budget, &download->call.answer);
    if (!self->reader || !decoding_start(&self->decoding, download->head, budget))
        return stop_without_memory(exchange);
    self->relay = &download->relay;
    download->git.is_followed = false;
    download->relay.observer = (struct relay_observer){read_piece, self};
    return STEP_NEXT;
}

void answer_conclude(struct exchange *exchange)
{
    struct answer_reading *self = state_of(exchange);
    struct download *download = &exchange->download;
    bool is_whole = exchange->response_at == STAGES_END;
    if (self->reader && is_whole)
        model_reader_finish(self->reader);
    bool was_sent = exchange->request_at > STAGE_SEND_HEAD && metering_has_counted_call(exchange);
    if (!exchange->upload.inspection.call.is_call || !exchange->upload.has_connected)
        download->call.end = CALL_UNSENT;
    else if (!download->head)
        download->call.end = was_sent ? CALL_CUT : CALL_UNSENT;
    else if (download->head->status >= 300)
        download->call.end = CALL_REJECTED;
    else
        download->call.end = is_whole ? CALL_ANSWERED : CALL_CUT;
}

static void release(struct exchange *exchange)
{
    model_reader_free(&state_of(exchange)->reader);
    decoding_release(&state_of(exchange)->decoding);
}

const struct stage read_answer_stage = {read_answer, .state_size = sizeof(struct answer_reading),
                                        .release = release};
