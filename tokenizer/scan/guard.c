#include "tokenizer/scan/guard.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/body_scan.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/unpack/chain.h"

/*
 * The guard of a body that has content codings.
 *
 * The body is decoded to be judged, and the coded bytes wait until all that they decode to has been
 * released. If it must go on decoded after all, none has left yet, and they are read a second time.
 *
 * Where the labels may be wrong, a decoder that fails is no refusal. What it gave is judged, and
 * the body is read again with the codings in another order, or without those that do not fit. Once
 * none is left, the bytes that still wait are handed back, to be scanned as they are.
 */

enum {
    /* An emptied queue keeps no more memory than this. */
    IDLE_CAPACITY_MAX = 2048,
    /* Each reading after the first costs as much again, so there are only so many. */
    RELABELS_MAX = 8,
    WORDS_SIZE = 80,
};

_Static_assert((int)CHAIN_PIECE_MAX <= STREAM_SCAN_PIECE_MAX, "a scan takes what a chain gives");

enum coded_phase {
    PHASE_JUDGING,  /* decoding in order to judge; any output is the coded bytes */
    PHASE_DECODING, /* the output is the decoded body, masked */
    PHASE_PASSING,  /* all was judged clean; the last coded bytes are going out */
    PHASE_GIVEN_UP, /* no coding is left to try */
};

struct coded {
    struct guard_options options;
    struct coding_list codings;

    enum coded_phase phase;
    bool decodes;   /* the output is, or will be, the decoded body */
    bool committed; /* `decodes` can change no more */
    const char *problem;
    char words[WORDS_SIZE];

    /* These serve where the labels may be wrong. */
    bool may_be_wrong;
    bool has_failed;     /* the decoder at `failed_level`; what it gave is still being judged */
    size_t failed_level; /* 0 is the outermost */
    struct relabel relabel;
    uint64_t wasted;   /* the expansion of the readings that failed */
    unsigned suspects; /* a bit for each decoder in whose input lies a secret */
    size_t gone_length;
    char gone[STREAM_SCAN_CONTEXT]; /* the last coded bytes that went on */

    struct held waiting;
    uint64_t passed; /* the offset in the body of the first waiting byte */
    size_t scanned;  /* how many waiting bytes have been scanned as they are */
    size_t read;     /* how many of those the chain has taken */
    struct chain *chain;
    struct body_scan scan; /* for the decoded body */
    /*
     * One for the input of each decoder, for what it skips: gzip's names and comments, skippable
     * zstd frames, brotli's metadata.
     */
    struct stream_scan inputs[];
};

static void drop_decoders(struct coded *coded)
{
    chain_free(&coded->chain);
    body_scan_release(&coded->scan);
    for (size_t i = 0; i < coded->codings.count; i++)
        stream_scan_release(&coded->inputs[i]);
}

/* Starts at the body's first byte. */
static void begin(struct coded *coded, enum coded_phase phase)
{
    drop_decoders(coded);
    coded->phase = phase;
    coded->scanned = coded->read = 0;
    coded->suspects = 0;
    coded->has_failed = false;
    bool was_judged = coded->options.whole && phase != PHASE_JUDGING;
    body_scan_init(&coded->scan, &coded->options, coded->decodes,
                   body_scan_should_open(&coded->options) && !was_judged);
    for (size_t i = 0; i < coded->codings.count; i++)
        coded->inputs[i] = stream_scan_make(&coded->options.rules, coded->decodes);
}

static struct coded *coded_new(const struct guard_options *options,
                               const struct coding_list *codings, bool may_be_wrong)
{
    struct coded *coded = calloc(1, sizeof *coded + codings->count * sizeof(struct stream_scan));
    if (!coded)
        return NULL;
    coded->options = *options;
    coded->codings = *codings;
    coded->may_be_wrong = may_be_wrong;
    /* In a stream, a named field may come when it is too late to start decoding. */
    coded->decodes =
        options->mode == GUARD_MASK_OUTBOUND || (options->fields.keys[0] && !options->whole);
    coded->waiting = held_make(options->budget, ARCHIVE_SCAN_WAITING_MAX);
    begin(coded, coded->decodes && !coded->options.whole ? PHASE_DECODING : PHASE_JUDGING);
    return coded;
}

static void coded_free(struct coded **coded)
{
    if (!*coded)
        return;
    drop_decoders(*coded);
    held_release(&(*coded)->waiting);
    free(*coded);
    *coded = NULL;
}

static enum guard_status unscannable(struct coded *coded, const char *problem)
{
    coded->problem = problem;
    return GUARD_UNSCANNABLE;
}

/* The finding of a response that does not decode as labelled. */
static void coded_report_unread(const struct guard_options *options, const char *label)
{
    const struct finding_sink *sink = &options->rules.sink;
    if (sink->report && options->mode == GUARD_MASK_INBOUND)
        sink->report(sink->context,
                     &(struct finding){.kind = FINDING_UNREADABLE_CODING, .encoding = label});
}

static const char *name_at(const struct coded *coded, size_t level)
{
    return coding_name(coded->codings.decoders[coded->codings.count - 1 - level]);
}

/*
 * An origin that compresses twice says so once, and some clients undo both. gzip is known by one
 * byte, since it flushes its header early.
 */
static bool is_packed_again(const struct coded *coded, struct slice piece)
{
    const struct stream_scan *stream = &coded->scan.stream;
    return coded->may_be_wrong && piece.length && !stream->released && !stream->held &&
           (piece.data[0] == '\x1f' || coding_by_signature(piece));
}

/* Here and below, GUARD_BUSY means that the step may go on. */
static enum guard_status scan_piece(struct coded *coded, size_t level, struct slice piece,
                                    enum guard_edge edge, struct buffer *output)
{
    if (level == coded->codings.count && !coded->decodes &&
        field_mask_finds(&coded->options.fields, piece))
        return GUARD_LEAK;
    if (level == coded->codings.count) {
        if (piece.length && coded->codings.is_too_long)
            return unscannable(coded, "the body has more than 16 content codings");
        coded->scan.opens_containers |= is_packed_again(coded, piece);
        return body_scan_feed(&coded->scan, piece, edge, coded->passed + coded->read,
                              coded->phase == PHASE_DECODING ? output : NULL);
    }
    /* What a decoder skips does not reach a decoded body. */
    if (coded->decodes || coded->suspects >> level & 1)
        return GUARD_BUSY;
    enum scan_result result = stream_scan_feed(&coded->inputs[level], piece, edge, NULL);
    if (result == SCAN_FAILED)
        return GUARD_OVERLOADED;
    /* If these bytes prove to be in no coding, the secret can be masked where it lies. */
    if (result == SCAN_SECRET && coded->may_be_wrong)
        coded->suspects |= 1U << level;
    return result == SCAN_SECRET && !coded->may_be_wrong ? GUARD_LEAK : GUARD_BUSY;
}

static enum guard_status meet_secret(struct coded *coded)
{
    if (coded->options.mode != GUARD_MASK_INBOUND || coded->committed)
        return GUARD_LEAK;
    coded->decodes = true;
    begin(coded, coded->options.whole ? PHASE_JUDGING : PHASE_DECODING);
    return GUARD_BUSY;
}

static enum guard_status judge(struct coded *coded, size_t level, struct slice piece,
                               enum guard_edge edge, struct buffer *output)
{
    enum guard_status status = scan_piece(coded, level, piece, edge, output);
    return status == GUARD_LEAK ? meet_secret(coded) : status;
}

static enum guard_status name_failure(struct coded *coded, size_t level, const char *what)
{
    (void)snprintf(coded->words, sizeof coded->words, "it is %s in its content coding, %s", what,
                   name_at(coded, level));
    return unscannable(coded, coded->words);
}

/* The decoder at this level cannot go on. `what` says what that makes of the body. */
static enum guard_status fail(struct coded *coded, size_t level, const char *what)
{
    if (!coded->may_be_wrong)
        return name_failure(coded, level, what);
    /* Another reading might miss the secret that this one has found. */
    if (coded->decodes || coded->suspects >> (level + 1))
        return GUARD_LEAK;
    /* The outer decoders would have to start again, and the body's first bytes are gone. */
    if (coded->passed && level)
        return name_failure(coded, level, what);
    coded->has_failed = true;
    coded->failed_level = level;
    return scan_piece(coded, coded->codings.count, SLICE(""), GUARD_END, NULL);
}

/*
 * Output that a decoder lost was not judged, so that is a refusal whatever the labels are worth.
 * But the middle of a coded file is not expected to decode, and fails in any way.
 */
static enum guard_status meet_fault(struct coded *coded, size_t level, enum unpack_status fault)
{
    if (fault == UNPACK_DAMAGED_UNSEEN && coded->options.labels != GUARD_LABELS_MIDWAY)
        return name_failure(coded, level, "not valid");
    if (fault == UNPACK_DAMAGED || fault == UNPACK_DAMAGED_UNSEEN || fault == UNPACK_UNSUPPORTED)
        return fail(coded, level, "not valid");
    return unscannable(coded, unpack_problem(fault));
}

/* Reads the waiting bytes again, by a list that has changed. */
static enum guard_status begin_again(struct coded *coded, const struct coding_list *codings)
{
    if (codings->count && coded->relabel.changes > RELABELS_MAX)
        return unscannable(coded, "its content codings fit in no order that was tried");
    /* Failed readings share one allowance, or a decompression bomb would get it once for each. */
    coded->wasted += coded->scan.archive.expanded + (coded->chain ? chain_cost(coded->chain) : 0);
    if (expansion_is_too_far(coded->passed + coded->scanned, coded->wasted))
        return unscannable(coded, unpack_problem(UNPACK_EXPANDS_TOO_FAR));
    coded_report_unread(&coded->options, name_at(coded, coded->failed_level));
    drop_decoders(coded);
    coded->codings = *codings;
    coded->options.may_be_packed = true;
    begin(coded, codings->count ? PHASE_JUDGING : PHASE_GIVEN_UP);
    return GUARD_BUSY;
}

/* All that the failed reading gave is clean. Once bytes have gone on, no other can start. */
static enum guard_status revise(struct coded *coded)
{
    struct coding_list codings = coded->passed ? (struct coding_list){0} : coded->codings;
    if (codings.count)
        relabel_after_failure(&coded->relabel, &codings, coded->failed_level);
    return begin_again(coded, &codings);
}

static enum guard_status take_input(struct coded *coded, struct slice *input, size_t *work)
{
    struct slice piece = slice_take(*input, STREAM_SCAN_PIECE_MAX);
    if (piece.length > ARCHIVE_SCAN_WAITING_MAX - buffer_length(&coded->waiting.bytes))
        return unscannable(coded, "too much of the coded body decodes to nothing");
    if (!held_append(&coded->waiting, piece))
        return GUARD_OVERLOADED;
    *input = slice_drop(*input, piece.length);
    *work += piece.length;
    /* The first bytes of a response may show that its outermost label is wrong. */
    if (!coded->may_be_wrong || coded->options.mode != GUARD_MASK_INBOUND || coded->decodes ||
        coded->relabel.changes || coded->passed || coded->read >= RELABEL_START_LENGTH)
        return GUARD_BUSY;
    struct coding_list codings = coded->codings;
    return relabel_by_start(&coded->relabel, &codings, buffer_view(&coded->waiting.bytes))
               ? begin_again(coded, &codings)
               : GUARD_BUSY;
}

/* The coded bytes themselves are scanned before a decoder sees them, and again in each reading. */
static enum guard_status judge_input(struct coded *coded, size_t *work)
{
    struct slice piece = slice_take(slice_drop(buffer_view(&coded->waiting.bytes), coded->scanned),
                                    STREAM_SCAN_PIECE_MAX);
    coded->scanned += piece.length;
    *work += piece.length;
    return judge(coded, 0, piece, GUARD_SILENCE, NULL);
}

static void drop_waiting(struct coded *coded, size_t count)
{
    buffer_drain(&coded->waiting.bytes, count);
    coded->passed += count;
    coded->scanned -= count;
    coded->read -= count;
}

static void pass_waiting(struct coded *coded, size_t count, struct buffer *output)
{
    count = count < BODY_SCAN_STEP_WORK ? count : BODY_SCAN_STEP_WORK;
    struct slice bytes = slice_take(buffer_view(&coded->waiting.bytes), count);
    buffer_append(output, bytes);

    /* The last bytes that went on are kept for take_back, since a secret may have begun in them. */
    bytes = slice_drop(bytes,
                       bytes.length > STREAM_SCAN_CONTEXT ? bytes.length - STREAM_SCAN_CONTEXT : 0);
    size_t room = STREAM_SCAN_CONTEXT - bytes.length;
    size_t kept = coded->gone_length < room ? coded->gone_length : room;
    memmove(coded->gone, coded->gone + coded->gone_length - kept, kept);
    slice_copy(coded->gone + kept, bytes);
    coded->gone_length = kept + bytes.length;
    drop_waiting(coded, count);
}

static enum guard_status finish(struct coded *coded)
{
    if (coded->passed + coded->read == 0) {
        /* No body, as after HEAD: nothing is cut short, and nothing needs decoding. */
        coded->decodes &= coded->committed;
        return GUARD_DONE;
    }
    /* Once bytes have gone on, an inner coding that ends early has given all that it holds. */
    bool is_late = coded->may_be_wrong && coded->passed;
    if (!chain_is_complete(coded->chain))
        return fail(coded, is_late ? 0 : chain_complete_levels(coded->chain), "cut short");
    if (coded->suspects)
        return meet_secret(coded);
    if (coded->phase == PHASE_DECODING)
        return GUARD_DONE;
    begin(coded, coded->decodes ? PHASE_DECODING : PHASE_PASSING);
    if (coded->phase == PHASE_PASSING)
        coded->scanned = coded->read = buffer_length(&coded->waiting.bytes);
    return GUARD_BUSY;
}

/* All the input is decoded. */
static enum guard_status reach_edge(struct coded *coded, enum guard_edge edge,
                                    struct buffer *output)
{
    /* A pause must not release the half of a block that a container is waiting to complete. */
    if (edge == GUARD_SILENCE && !body_scan_holds_back(&coded->scan))
        edge = GUARD_FLOWING;
    enum guard_status status = judge(coded, coded->codings.count, SLICE(""), edge, output);
    if (status != GUARD_BUSY || body_scan_is_busy(&coded->scan))
        return status;
    return edge == GUARD_END ? finish(coded) : GUARD_HUNGRY;
}

static enum guard_status turn(struct coded *coded, struct slice *input, enum guard_edge edge,
                              struct buffer *output, size_t *work)
{
    if (body_scan_is_busy(&coded->scan))
        return body_scan_turn(&coded->scan, output, work);
    if (coded->has_failed)
        return revise(coded);
    if (coded->scanned < buffer_length(&coded->waiting.bytes))
        return judge_input(coded, work);
    if (!coded->chain)
        coded->chain = chain_new(&coded->codings, coded->waiting.budget);
    if (!coded->chain)
        return GUARD_OVERLOADED;
    struct slice unread = slice_drop(buffer_view(&coded->waiting.bytes), coded->read);
    if (!unread.length && chain_is_idle(coded->chain)) {
        /* A stream cannot wait for its end to show whether it decodes. */
        if (coded->suspects && !coded->options.whole)
            return meet_secret(coded);
        return input->length ? take_input(coded, input, work) : reach_edge(coded, edge, output);
    }

    char scratch[CHAIN_PIECE_MAX] UNINITIALIZED;
    struct chain_piece piece;
    enum unpack_status unpacked = chain_turn(coded->chain, &unread, scratch, &piece);
    coded->read = buffer_length(&coded->waiting.bytes) - unread.length;
    *work += piece.bytes.length;

    enum guard_status status = GUARD_OVERLOADED;
    if (unpacked == UNPACK_OK)
        status = judge(coded, piece.level, piece.bytes, GUARD_MORE, output);
    else if (unpacked != UNPACK_NO_MEMORY)
        status = meet_fault(coded, piece.level - 1, unpacked);
    explicit_bzero(scratch, piece.bytes.length);
    return status;
}

/* Lets go of the waiting bytes that need wait no longer. */
static enum guard_status settle(struct coded *coded, enum guard_status status,
                                struct buffer *output)
{
    size_t waiting = buffer_length(&coded->waiting.bytes);
    if (coded->phase == PHASE_DECODING) {
        drop_waiting(coded, coded->read);
        return status;
    }
    if (coded->phase == PHASE_PASSING) {
        pass_waiting(coded, waiting, output);
        return waiting > BODY_SCAN_STEP_WORK ? GUARD_BUSY : GUARD_DONE;
    }
    /* The first output gives up the chance to mask, so it waits for what has already arrived. */
    bool may_still_mask = !coded->committed && status == GUARD_BUSY && waiting <= GUARD_WHOLE_MAX;
    if (coded->options.whole || !coded->chain || may_still_mask || coded->suspects ||
        coded->has_failed)
        return status;
    size_t cleared = chain_cleared(coded->chain, body_scan_cleared(&coded->scan)) - coded->passed;
    pass_waiting(coded, cleared, output);
    return cleared > BODY_SCAN_STEP_WORK ? GUARD_BUSY : status;
}

static enum guard_status coded_step(struct coded *coded, struct slice *input, enum guard_edge edge,
                                    struct buffer *output)
{
    size_t before = buffer_length(output);
    enum guard_status status = GUARD_BUSY;
    for (size_t work = 0;
         status == GUARD_BUSY && work < BODY_SCAN_STEP_WORK && coded->phase < PHASE_PASSING;
         work += BODY_SCAN_TURN_WORK)
        status = turn(coded, input, edge, output, &work);
    if (status == GUARD_BUSY || status == GUARD_HUNGRY)
        status = settle(coded, status, output);

    coded->committed |= buffer_length(output) > before;
    if (!buffer_length(&coded->waiting.bytes) && coded->waiting.charged > IDLE_CAPACITY_MAX)
        held_release(&coded->waiting);
    return output->failed ? GUARD_OVERLOADED : status;
}

/* The guard itself, which scans a body with no coding and hands any other to the code above. */

enum {
    QUOTED_LABEL_MAX = 24,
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
    struct body_scan scan;
    uint64_t received;
    struct held body; /* until it is whole */
};

/*
 * The problem goes into the log and to the agent. A request's head has been searched for secrets by
 * now, so its label may be quoted; an origin could echo a secret in its own.
 */
static const char *name_unknown(struct guard *guard, struct slice label, const char *problem)
{
    if (!label.length || label.length > QUOTED_LABEL_MAX ||
        guard->options.mode == GUARD_MASK_INBOUND || !shape_is_made_of(label, "-_./+"))
        return problem;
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

static void open_scan(struct guard *guard)
{
    body_scan_init(&guard->scan, &guard->options, guard->options.mode != GUARD_REFUSE_OUTBOUND,
                   body_scan_should_open(&guard->options));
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
    open_scan(guard);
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
    body_scan_release(&(*guard)->scan);
    held_release(&(*guard)->handed_back);
    held_release(&(*guard)->body);
    free(*guard);
    *guard = NULL;
}

static enum guard_status feed(struct guard *guard, struct slice piece, enum guard_edge edge,
                              struct buffer *output)
{
    guard->received += piece.length;
    return body_scan_feed(&guard->scan, piece, edge, guard->received, output);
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
        return feed(guard, piece, GUARD_END, output);
    if (!held_append(&guard->body, piece))
        return GUARD_OVERLOADED;
    if (edge != GUARD_END)
        return GUARD_HUNGRY;
    enum guard_status status = feed(guard, buffer_view(&guard->body.bytes), GUARD_END, output);
    held_release(&guard->body);
    return status;
}

static enum guard_status feed_stream(struct guard *guard, struct slice *input, enum guard_edge edge,
                                     struct buffer *output)
{
    struct slice piece = slice_take(*input, STREAM_SCAN_PIECE_MAX);
    *input = slice_drop(*input, piece.length);
    return feed(guard, piece, input->length ? GUARD_MORE : edge, output);
}

static enum guard_status step_plain(struct guard *guard, struct slice *input, enum guard_edge edge,
                                    struct buffer *output)
{
    enum guard_status status = GUARD_BUSY;
    bool at_edge = false;
    for (size_t work = 0; status == GUARD_BUSY && work < BODY_SCAN_STEP_WORK;
         work += BODY_SCAN_TURN_WORK) {
        if (body_scan_is_busy(&guard->scan)) {
            status = body_scan_turn(&guard->scan, output, &work);
        } else {
            work += input->length;
            status = (guard->options.whole ? feed_whole : feed_stream)(guard, input, edge, output);
            work -= input->length;
            at_edge = !input->length;
        }
        if (status == GUARD_BUSY && at_edge && !body_scan_is_busy(&guard->scan))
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
    body_scan_release(&guard->scan);
    open_scan(guard);
    guard->handed_back = guard->coded->waiting;
    guard->coded->waiting = held_make(guard->options.budget, 0);
    struct slice gone = {guard->coded->gone, guard->coded->gone_length};
    enum guard_status status = gone.length ? feed(guard, gone, GUARD_SILENCE, NULL) : GUARD_BUSY;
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
    bool masks_fields = guard->options.fields.keys[0];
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
        guard->problem = guard->coded->problem ? guard->coded->problem : guard->coded->scan.problem;
        if (guard->coded->phase == PHASE_GIVEN_UP) {
            guard->problem = NULL;
            guard->status = take_back(guard);
        }
    } else if (buffer_length(&guard->handed_back.bytes)) {
        guard->status = step_handed_back(guard, output);
    } else {
        guard->status = step_plain(guard, input, edge, output);
    }
    if (masks_fields && buffer_length(output) > before && (!guard->coded || guard_commit(guard)))
        field_mask_apply(&guard->options.fields, buffer_bytes(output) + before,
                         buffer_length(output) - before);
    return guard->status;
}

bool guard_holds_back(const struct guard *guard)
{
    if (guard->coded)
        return !guard->options.whole && body_scan_holds_back(&guard->coded->scan);
    return body_scan_holds_back(&guard->scan);
}

bool guard_may_decode(const struct guard *guard)
{
    return guard->coded && !guard->coded->committed;
}

bool guard_commit(struct guard *guard)
{
    if (!guard->coded)
        return false;
    guard->coded->committed = true;
    return guard->coded->decodes;
}

const char *guard_problem(const struct guard *guard)
{
    const char *problem = guard->problem ? guard->problem : guard->scan.problem;
    return problem ? problem : "";
}

bool guard_reads_coding(struct slice name)
{
    return coding_is_known(name);
}
