#include "tokenizer/scan/coded.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/body_scan.h"
#include "tokenizer/unpack/chain.h"
#include "tokenizer/unpack/expansion.h"
#include "tokenizer/unpack/relabel.h"

enum {
    /* An emptied queue keeps no more memory than this. */
    IDLE_CAPACITY_MAX = 2048,
    /* Each reading after the first costs as much again, so there are only so many. */
    RELABELS_MAX = 8,
    WORDS_SIZE = 64,
};

_Static_assert((int)CHAIN_PIECE_MAX <= STREAM_SCAN_PIECE_MAX, "a sieve takes what a chain gives");

enum phase {
    PHASE_JUDGING,  /* decoding in order to judge; any output is the coded bytes */
    PHASE_DECODING, /* the output is the decoded body, masked */
    PHASE_PASSING,  /* all was judged clean; the last coded bytes are going out */
    PHASE_GIVEN_UP, /* no coding is left to try */
};

struct coded {
    struct guard_options options;
    struct coding_list codings;

    enum phase phase;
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
    size_t sifted;   /* how many waiting bytes have been scanned as they are */
    size_t read;     /* how many of those the chain has taken */
    struct chain *chain;
    struct gate gate; /* for the decoded body */
    /*
     * One for the input of each decoder, for what it skips: gzip's names and comments, skippable
     * zstd frames, brotli's metadata.
     */
    struct stream_scan sieves[];
};

static void drop_decoders(struct coded *coded)
{
    chain_free(&coded->chain);
    gate_release(&coded->gate);
    for (size_t i = 0; i < coded->codings.count; i++)
        stream_scan_release(&coded->sieves[i]);
}

/* Starts at the body's first byte. */
static void begin(struct coded *coded, enum phase phase)
{
    drop_decoders(coded);
    coded->phase = phase;
    coded->sifted = coded->read = 0;
    coded->suspects = 0;
    coded->has_failed = false;
    bool was_judged = coded->options.whole && phase != PHASE_JUDGING;
    gate_init(&coded->gate, &coded->options, coded->decodes,
              gate_should_open(&coded->options) && !was_judged);
    for (size_t i = 0; i < coded->codings.count; i++)
        coded->sieves[i] = stream_scan_make(&coded->options.rules, coded->decodes);
}

struct coded *coded_new(const struct guard_options *options, const struct coding_list *codings,
                        bool may_be_wrong)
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

void coded_free(struct coded **coded)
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

void coded_report_unread(const struct guard_options *options, const char *label)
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
    const struct stream_scan *stream_scan = &coded->gate.stream_scan;
    return coded->may_be_wrong && piece.length && !stream_scan->released && !stream_scan->held &&
           (piece.data[0] == '\x1f' || coding_by_signature(piece));
}

/* Here and below, GUARD_BUSY means that the step may go on. */
static enum guard_status sift(struct coded *coded, size_t level, struct slice piece,
                              enum stream_scan_edge edge, struct buffer *output)
{
    if (level == coded->codings.count && !coded->decodes &&
        field_mask_finds(&coded->options.fields, piece))
        return GUARD_LEAK;
    if (level == coded->codings.count) {
        if (piece.length && coded->codings.is_too_long)
            return unscannable(coded, "the body has more than 16 content codings");
        coded->gate.opens_containers |= is_packed_again(coded, piece);
        return gate_feed(&coded->gate, piece, edge, coded->passed + coded->read,
                         coded->phase == PHASE_DECODING ? output : NULL);
    }
    /* What a decoder skips does not reach a decoded body. */
    if (coded->decodes || coded->suspects >> level & 1)
        return GUARD_BUSY;
    enum scan_result result = stream_scan_feed(&coded->sieves[level], piece, edge, NULL);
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
                               enum stream_scan_edge edge, struct buffer *output)
{
    enum guard_status status = sift(coded, level, piece, edge, output);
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
    return sift(coded, coded->codings.count, SLICE(""), STREAM_SCAN_END, NULL);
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
    /* Failed readings share one allowance, or each would buy a bomb as much time again. */
    coded->wasted +=
        coded->gate.archive_scan.expanded + (coded->chain ? chain_cost(coded->chain) : 0);
    if (expansion_is_too_far(coded->passed + coded->sifted, coded->wasted))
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

static enum guard_status doubt_label(struct coded *coded)
{
    if (!coded->may_be_wrong || coded->options.mode != GUARD_MASK_INBOUND || coded->decodes ||
        coded->relabel.changes || coded->passed || coded->read >= RELABEL_START_LENGTH)
        return GUARD_BUSY;
    struct coding_list codings = coded->codings;
    return relabel_by_start(&coded->relabel, &codings, buffer_view(&coded->waiting.bytes))
               ? begin_again(coded, &codings)
               : GUARD_BUSY;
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
    return doubt_label(coded);
}

/* The coded bytes themselves are scanned before a decoder sees them, and again in each reading. */
static enum guard_status judge_input(struct coded *coded, size_t *work)
{
    struct slice piece = slice_take(slice_drop(buffer_view(&coded->waiting.bytes), coded->sifted),
                                    STREAM_SCAN_PIECE_MAX);
    coded->sifted += piece.length;
    *work += piece.length;
    return judge(coded, 0, piece, STREAM_SCAN_SILENCE, NULL);
}

static void drop_waiting(struct coded *coded, size_t count)
{
    buffer_drain(&coded->waiting.bytes, count);
    coded->passed += count;
    coded->sifted -= count;
    coded->read -= count;
}

static void remember_gone(struct coded *coded, struct slice bytes)
{
    bytes = slice_drop(bytes,
                       bytes.length > STREAM_SCAN_CONTEXT ? bytes.length - STREAM_SCAN_CONTEXT : 0);
    size_t room = STREAM_SCAN_CONTEXT - bytes.length;
    size_t kept = coded->gone_length < room ? coded->gone_length : room;
    memmove(coded->gone, coded->gone + coded->gone_length - kept, kept);
    slice_copy(coded->gone + kept, bytes);
    coded->gone_length = kept + bytes.length;
}

static void pass_waiting(struct coded *coded, size_t count, struct buffer *output)
{
    count = count < GATE_STEP_WORK ? count : GATE_STEP_WORK;
    struct slice bytes = slice_take(buffer_view(&coded->waiting.bytes), count);
    buffer_append(output, bytes);
    remember_gone(coded, bytes);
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
        coded->sifted = coded->read = buffer_length(&coded->waiting.bytes);
    return GUARD_BUSY;
}

/* All the input is decoded. */
static enum guard_status reach_edge(struct coded *coded, enum guard_edge edge,
                                    struct buffer *output)
{
    /* A pause must not release the half of a block that a container is waiting to complete. */
    if (edge == GUARD_SILENCE && !gate_holds_back(&coded->gate))
        edge = GUARD_FLOWING;
    enum guard_status status =
        judge(coded, coded->codings.count, SLICE(""), stream_scan_edge_of(edge), output);
    if (status != GUARD_BUSY || gate_is_busy(&coded->gate))
        return status;
    return edge == GUARD_END ? finish(coded) : GUARD_HUNGRY;
}

static enum guard_status turn(struct coded *coded, struct slice *input, enum guard_edge edge,
                              struct buffer *output, size_t *work)
{
    if (gate_is_busy(&coded->gate))
        return gate_turn(&coded->gate, output, work);
    if (coded->has_failed)
        return revise(coded);
    if (coded->sifted < buffer_length(&coded->waiting.bytes))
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
        status = judge(coded, piece.level, piece.bytes, STREAM_SCAN_MORE, output);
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
        return waiting > GATE_STEP_WORK ? GUARD_BUSY : GUARD_DONE;
    }
    /* The first output gives up the chance to mask, so it waits for what has already arrived. */
    bool may_still_mask = !coded->committed && status == GUARD_BUSY && waiting <= GUARD_WHOLE_MAX;
    if (coded->options.whole || !coded->chain || may_still_mask || coded->suspects ||
        coded->has_failed)
        return status;
    size_t cleared = chain_cleared(coded->chain, gate_cleared(&coded->gate)) - coded->passed;
    pass_waiting(coded, cleared, output);
    return cleared > GATE_STEP_WORK ? GUARD_BUSY : status;
}

enum guard_status coded_step(struct coded *coded, struct slice *input, enum guard_edge edge,
                             struct buffer *output)
{
    size_t before = buffer_length(output);
    enum guard_status status = GUARD_BUSY;
    for (size_t work = 0;
         status == GUARD_BUSY && work < GATE_STEP_WORK && coded->phase < PHASE_PASSING;
         work += GATE_TURN_WORK)
        status = turn(coded, input, edge, output, &work);
    if (status == GUARD_BUSY || status == GUARD_HUNGRY)
        status = settle(coded, status, output);

    coded->committed |= buffer_length(output) > before;
    if (!buffer_length(&coded->waiting.bytes) && coded->waiting.charged > IDLE_CAPACITY_MAX)
        held_release(&coded->waiting);
    return output->failed ? GUARD_OVERLOADED : status;
}

bool coded_holds_back(const struct coded *coded)
{
    return !coded->options.whole && gate_holds_back(&coded->gate);
}

bool coded_is_committed(const struct coded *coded)
{
    return coded->committed;
}

bool coded_commit(struct coded *coded)
{
    coded->committed = true;
    return coded->decodes;
}

const char *coded_problem(const struct coded *coded)
{
    return coded->problem ? coded->problem : coded->gate.problem;
}

bool coded_has_given_up(const struct coded *coded)
{
    return coded->phase == PHASE_GIVEN_UP;
}

struct slice coded_hand_back(struct coded *coded, struct held *rest)
{
    *rest = coded->waiting;
    coded->waiting = held_make(rest->budget, 0);
    return (struct slice){coded->gone, coded->gone_length};
}
