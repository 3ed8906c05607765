#include "tokenizer/scan/body_scan.h"

enum {
    EXEMPTION_MAX = GUARD_WHOLE_MAX,
};

_Static_assert(GATE_STEP_WORK + EXEMPTION_MAX + STREAM_SCAN_HOLD_MAX <= GUARD_OUTPUT_MAX,
               "a step's output is bounded");

bool gate_should_open(const struct guard_options *options)
{
    return options->mode != GUARD_MASK_INBOUND || options->answers_secret || options->may_be_packed;
}

void gate_init(struct gate *gate, const struct guard_options *options, bool masks,
               bool opens_containers)
{
    gate->options = options;
    gate->rules = options->rules;
    gate->stream_scan = stream_scan_make(&gate->rules, masks);
    gate->opens_containers = opens_containers;
    archive_scan_init(&gate->archive_scan, options);
    gate->waiting =
        held_make(options->budget, ARCHIVE_SCAN_WAITING_MAX + EXEMPTION_MAX + STREAM_SCAN_HOLD_MAX);
    gate->problem = NULL;
}

void gate_release(struct gate *gate)
{
    stream_scan_release(&gate->stream_scan);
    archive_scan_release(&gate->archive_scan);
    held_release(&gate->waiting);
}

enum guard_status gate_feed(struct gate *gate, struct slice piece, enum stream_scan_edge edge,
                            uint64_t received, struct buffer *output)
{
    size_t waiting = buffer_length(&gate->waiting.bytes);
    if (waiting > ARCHIVE_SCAN_WAITING_MAX) {
        gate->problem = "too much of a container decodes to nothing";
        return GUARD_UNSCANNABLE;
    }
    if (gate->opens_containers && !archive_scan_feed(&gate->archive_scan, piece, edge, received))
        return GUARD_OVERLOADED;

    /* An archive may hold an old value as it is, and a mask there would break its checksums. */
    if (gate->options->answers_secret)
        gate->rules.ignores_old = gate->options->rules.ignores_old || gate->archive_scan.is_archive;

    uint64_t fed = gate->stream_scan.released + gate->stream_scan.held + piece.length;
    bool must_wait = output && gate->opens_containers &&
                     (waiting || archive_scan_cleared(&gate->archive_scan) < fed);
    enum scan_result result = stream_scan_feed(&gate->stream_scan, piece, edge,
                                               must_wait ? &gate->waiting.bytes : output);
    if (result == SCAN_FAILED || (must_wait && !held_charge(&gate->waiting)))
        return GUARD_OVERLOADED;
    return result == SCAN_SECRET && !gate->stream_scan.masks ? GUARD_LEAK : GUARD_BUSY;
}

uint64_t gate_cleared(const struct gate *gate)
{
    uint64_t cleared = archive_scan_cleared(&gate->archive_scan);
    return gate->opens_containers && cleared < gate->stream_scan.released
               ? cleared
               : gate->stream_scan.released;
}

bool gate_holds_back(const struct gate *gate)
{
    const struct stream_scan *stream_scan = &gate->stream_scan;
    return stream_scan->held &&
           (!gate->opens_containers ||
            archive_scan_cleared(&gate->archive_scan) == stream_scan->released + stream_scan->held);
}

static size_t passable(const struct gate *gate)
{
    uint64_t uncleared = gate->stream_scan.released - gate_cleared(gate);
    size_t waiting = buffer_length(&gate->waiting.bytes);
    return waiting > uncleared ? waiting - (size_t)uncleared : 0;
}

bool gate_is_busy(const struct gate *gate)
{
    return archive_scan_is_busy(&gate->archive_scan) || passable(gate);
}

enum guard_status gate_turn(struct gate *gate, struct buffer *output, size_t *work)
{
    if (archive_scan_is_busy(&gate->archive_scan)) {
        enum guard_status status = archive_scan_turn(&gate->archive_scan, work);
        gate->problem = gate->archive_scan.problem;
        return status;
    }
    struct slice bytes =
        slice_take(slice_take(buffer_view(&gate->waiting.bytes), passable(gate)), EXEMPTION_MAX);
    buffer_append(output, bytes);
    buffer_drain(&gate->waiting.bytes, bytes.length);
    *work += bytes.length;
    if (!buffer_length(&gate->waiting.bytes))
        held_release(&gate->waiting);
    return output->failed ? GUARD_OVERLOADED : GUARD_BUSY;
}
