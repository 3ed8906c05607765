#include "tokenizer/scan/guard.h"

#include <stdio.h>
#include <stdlib.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/body_scan.h"
#include "tokenizer/scan/coded.h"
#include "tokenizer/unpack/coding.h"

enum {
    QUOTED_LABEL_MAX = 24,
    WORDS_SIZE = 80,
};

struct guard {
    struct guard_options options;
    enum guard_status status;
    const char *unreadable; /* why the codings cannot be read, or NULL */
    const char *problem;
    bool has_stray_label; /* a finding, once the body has a byte */
    char words[WORDS_SIZE];

    /*
     * A body with content codings is in the hands of `coded` for as long as it decodes. The rest
     * serves one without, and first what `coded` has handed back.
     */
    struct coded *coded;
    struct held handed_back;
    struct gate gate;
    uint64_t received;
    struct held body; /* until it is whole */
};

/* Only a request's label is quoted, since its head has been searched for secrets by now. */
static const char *name_unknown(struct guard *guard, struct slice label, const char *problem)
{
    if (!label.length || label.length > QUOTED_LABEL_MAX ||
        guard->options.mode == GUARD_MASK_INBOUND)
        return problem;
    for (size_t i = 0; i < label.length; i++) {
        if (!ascii_is_alnum(label.data[i]) && !ascii_is_one_of(label.data[i], "-_./+"))
            return problem;
    }
    (void)snprintf(guard->words, sizeof guard->words,
                   "its content coding, %.*s, is none that can be read", SLICE_ARGS(label));
    return guard->words;
}

/* Leaves in `codings` those that are to be decoded, and tells whether they may be wrong. */
static bool read_labels(struct guard *guard, struct coding_list *codings)
{
    struct guard_options *options = &guard->options;
    const char *problem = coding_list_parse(codings, options->codings);
    if (options->labels < GUARD_LABELS_HINT) {
        guard->unreadable = name_unknown(guard, codings->unknown, problem);
        return options->labels == GUARD_LABELS_OR_SNAPPY && !problem && !codings->count &&
               !coding_list_parse(codings, SLICE("snappy"));
    }

    guard->has_stray_label = options->may_be_packed = codings->has_stray;
    if (!options->fields.keys[0])
        return true;
    /* New tokens are known only by their keys, so no scan would find them in undecoded bytes. */
    if (codings->has_stray || (codings->count && options->labels == GUARD_LABELS_MIDWAY))
        problem = "it may hold a new token, and cannot be decoded";
    guard->unreadable = problem;
    return false;
}

static void open_gate(struct guard *guard)
{
    gate_init(&guard->gate, &guard->options, guard->options.mode != GUARD_REFUSE_OUTBOUND,
              gate_should_open(&guard->options));
}

struct guard *guard_new(const struct guard_options *options)
{
    struct guard *guard = malloc(sizeof *guard);
    if (!guard)
        return NULL;
    *guard = (struct guard){
        .options = *options,
        .status = GUARD_HUNGRY,
        .body = held_make(options->budget, GUARD_WHOLE_MAX),
    };
    struct coding_list codings;
    bool may_be_wrong = read_labels(guard, &codings);
    open_gate(guard);
    if (!guard->unreadable && codings.count) {
        /* A mask would go on decoded, without the form or the checksum that is expected. */
        struct guard_options adjusted = guard->options;
        if (codings.is_framed && options->mode == GUARD_MASK_OUTBOUND &&
            options->labels != GUARD_LABELS_EXACT)
            adjusted.mode = GUARD_REFUSE_OUTBOUND;
        guard->coded = coded_new(&adjusted, &codings, may_be_wrong);
        if (!guard->coded)
            guard_free(&guard);
    }
    return guard;
}

void guard_free(struct guard **guard)
{
    if (!*guard)
        return;
    coded_free(&(*guard)->coded);
    gate_release(&(*guard)->gate);
    held_release(&(*guard)->handed_back);
    held_release(&(*guard)->body);
    free(*guard);
    *guard = NULL;
}

static enum guard_status feed(struct guard *guard, struct slice piece, enum stream_scan_edge edge,
                              struct buffer *output)
{
    guard->received += piece.length;
    return gate_feed(&guard->gate, piece, edge, guard->received, output);
}

static enum guard_status feed_whole(struct guard *guard, struct slice *input, enum guard_edge edge,
                                    struct buffer *output)
{
    struct slice piece = *input;
    size_t earlier = buffer_length(&guard->body.bytes);
    if (piece.length > GUARD_WHOLE_MAX - earlier) {
        guard->problem = "the body is too long to be judged whole";
        return GUARD_UNSCANNABLE;
    }
    *input = slice_drop(*input, piece.length);
    if (edge == GUARD_END && !earlier)
        return feed(guard, piece, STREAM_SCAN_END, output);
    if (!held_append(&guard->body, piece))
        return GUARD_OVERLOADED;
    if (edge != GUARD_END)
        return GUARD_HUNGRY;
    enum guard_status status =
        feed(guard, buffer_view(&guard->body.bytes), STREAM_SCAN_END, output);
    held_release(&guard->body);
    return status;
}

static enum guard_status feed_stream(struct guard *guard, struct slice *input, enum guard_edge edge,
                                     struct buffer *output)
{
    struct slice piece = slice_take(*input, STREAM_SCAN_PIECE_MAX);
    *input = slice_drop(*input, piece.length);
    return feed(guard, piece, input->length ? STREAM_SCAN_MORE : stream_scan_edge_of(edge), output);
}

static enum guard_status step_plain(struct guard *guard, struct slice *input, enum guard_edge edge,
                                    struct buffer *output)
{
    enum guard_status status = GUARD_BUSY;
    bool at_edge = false;
    for (size_t work = 0; status == GUARD_BUSY && work < GATE_STEP_WORK; work += GATE_TURN_WORK) {
        if (gate_is_busy(&guard->gate)) {
            status = gate_turn(&guard->gate, output, &work);
        } else {
            work += input->length;
            status = (guard->options.whole ? feed_whole : feed_stream)(guard, input, edge, output);
            work -= input->length;
            at_edge = !input->length;
        }
        if (status == GUARD_BUSY && at_edge && !gate_is_busy(&guard->gate))
            return edge == GUARD_END ? GUARD_DONE : GUARD_HUNGRY;
    }
    return status;
}

/*
 * The rest of the body is in no coding that its labels name. It may be in another, so containers
 * are opened. The bytes that went last are scanned again, since a secret may have begun in them.
 */
static enum guard_status take_back(struct guard *guard)
{
    guard->options.may_be_packed = true;
    gate_release(&guard->gate);
    open_gate(guard);
    struct slice gone = coded_hand_back(guard->coded, &guard->handed_back);
    enum guard_status status =
        gone.length ? feed(guard, gone, STREAM_SCAN_SILENCE, NULL) : GUARD_BUSY;
    coded_free(&guard->coded);
    return status;
}

static enum guard_status step_handed_back(struct guard *guard, struct buffer *output)
{
    struct buffer *bytes = &guard->handed_back.bytes;
    struct slice rest = buffer_view(bytes);
    enum guard_status status = step_plain(guard, &rest, GUARD_MORE, output);
    buffer_drain(bytes, buffer_length(bytes) - rest.length);
    if (!rest.length)
        held_release(&guard->handed_back);
    return status == GUARD_HUNGRY ? GUARD_BUSY : status;
}

enum guard_status guard_step(struct guard *guard, struct slice *input, enum guard_edge edge,
                             struct buffer *output)
{
    if (guard->status != GUARD_HUNGRY && guard->status != GUARD_BUSY)
        return guard->status;
    bool masks_fields = output && guard->options.fields.keys[0];
    size_t before = masks_fields ? buffer_length(output) : 0;
    if (guard->has_stray_label && input->length) {
        coded_report_unread(&guard->options, "unknown");
        guard->has_stray_label = false;
    }
    if (guard->unreadable && input->length) {
        guard->problem = guard->unreadable;
        guard->status = GUARD_UNSCANNABLE;
    } else if (guard->coded) {
        guard->status = coded_step(guard->coded, input, edge, output);
        guard->problem = coded_problem(guard->coded);
        if (coded_has_given_up(guard->coded)) {
            guard->problem = NULL;
            guard->status = take_back(guard);
        }
    } else if (buffer_length(&guard->handed_back.bytes)) {
        guard->status = step_handed_back(guard, output);
    } else {
        guard->status = step_plain(guard, input, edge, output);
    }
    if (masks_fields && buffer_length(output) > before &&
        (!guard->coded || coded_commit(guard->coded)))
        field_mask_apply(&guard->options.fields, buffer_bytes(output) + before,
                         buffer_length(output) - before);
    return guard->status;
}

bool guard_holds_back(const struct guard *guard)
{
    return guard->coded ? coded_holds_back(guard->coded) : gate_holds_back(&guard->gate);
}

bool guard_may_decode(const struct guard *guard)
{
    return guard->coded && !coded_is_committed(guard->coded);
}

bool guard_commit(struct guard *guard)
{
    return guard->coded && coded_commit(guard->coded);
}

const char *guard_problem(const struct guard *guard)
{
    const char *problem = guard->problem ? guard->problem : guard->gate.problem;
    return problem ? problem : "";
}

bool guard_reads_coding(struct slice name)
{
    return coding_is_known(name);
}
