#include "tokenizer/scan/nest.h"

#include <string.h>

#include "tokenizer/unpack/expansion.h"

enum {
    /*
     * A container that is cut short, or was none, reads on into what follows it until that makes
     * no sense. So this much is kept, to be searched again.
     */
    REWIND_MAX = 128 * 1024,
    WINDOW_MAX = CONTAINER_LOOK_BACK + REWIND_MAX + CONTAINER_LOOK_AHEAD + GUARD_WHOLE_MAX,
    /* A stream with no open container keeps no more memory than this. */
    IDLE_CAPACITY_MAX = 2048,
    PATH_MAX_LENGTH = 64 + NEST_DEPTH_MAX * sizeof "side-band",
    ZLIB_HEADER = 2,
    DEFLATE_BLOCK_TYPE = 6,
};

static uint64_t less_by(uint64_t number, uint64_t amount)
{
    return number > amount ? number - amount : 0;
}

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static uint64_t end_of(const struct layer *layer)
{
    return layer->start + buffer_length(&layer->window.bytes);
}

static struct slice bytes_from(const struct layer *layer, uint64_t offset)
{
    return slice_drop(buffer_view(&layer->window.bytes), (size_t)(offset - layer->start));
}

static struct slice bytes_before(const struct layer *layer)
{
    return slice_take(bytes_from(layer, layer->start), (size_t)(layer->read - layer->start));
}

/* The path runs from the inside out, as in "hex+tar+gzip+base64". */
static void report(const struct nest *nest, const struct layer *layer, struct finding finding)
{
    SCOPED(buffer_release) struct buffer path = BUFFER_UP_TO(PATH_MAX_LENGTH);
    if (strcmp(finding.encoding, "plain") != 0)
        buffer_append_text(&path, finding.encoding);
    for (; layer->outer; layer = layer->outer)
        buffer_printf(&path, "%s%s", buffer_length(&path) ? "+" : "",
                      container_kind_name(layer->source));
    finding.encoding = buffer_string(&path);
    if (nest->sink.report)
        nest->sink.report(nest->sink.context, &finding);
}

static void report_from_member(void *context, const struct finding *finding)
{
    const struct nest *nest = context;
    if (finding->kind != FINDING_PLACEHOLDER)
        report(nest, nest->scanning, *finding);
}

/* Once for each kind, since a damaged archive may have thousands of entries. */
static void report_unreadable(struct nest *nest, const struct layer *layer)
{
    unsigned bit = 1U << layer->kind;
    /* Two bytes make a zlib header, so one that fails was most likely none. */
    if (!(nest->kinds_reported & bit) && layer->kind != CONTAINER_ZLIB)
        report(nest, layer,
               (struct finding){.kind = FINDING_UNREADABLE_CONTAINER,
                                .encoding = container_kind_name(layer->kind)});
    nest->kinds_reported |= bit;
}

void nest_init(struct nest *nest, const struct guard_options *options)
{
    *nest = (struct nest){
        .top.window = held_make(options->budget, WINDOW_MAX),
        .rules = options->rules,
        .sink = options->rules.sink,
        .passes_unopened = options->rules.surveys ||
                           (options->mode == GUARD_MASK_INBOUND && !options->answers_secret),
    };
    /* A repository holds its old keys for ever, and must be clonable once they are rotated. */
    nest->rules.ignores_old |= options->answers_secret;
    nest->rules.is_unpacked = true;
    nest->rules.sink = (struct finding_sink){report_from_member, nest};
}

static void drop_inner_layers(struct layer *layer)
{
    while (layer->inner) {
        struct layer *inner = layer->inner;
        layer->inner = inner->inner;
        container_free(&inner->container);
        sieve_release(&inner->sieve);
        held_release(&inner->window);
        unpack_free(layer->window.budget, inner);
    }
}

void nest_release(struct nest *nest)
{
    drop_inner_layers(&nest->top);
    container_free(&nest->top.container);
    held_release(&nest->top.window);
}

/* The container has given all that it can of what it has read. */
static void settle(struct layer *layer)
{
    size_t lag = layer->container ? container_lag(layer->container) : 0;
    if (lag && layer->read < layer->mark_read + lag)
        return;
    layer->pending = lag ? layer->mark : layer->origin;
    layer->mark = layer->origin;
    layer->mark_read = layer->read;
}

/* Every layer has done what it can, so the stream is cleared up to what some reader still owes. */
static void clear(struct nest *nest)
{
    uint64_t origin = end_of(&nest->top);
    for (struct layer *layer = &nest->top; layer; layer = layer->inner) {
        layer->origin = origin;
        if (!layer->container ||
            (container_is_settled(layer->container) && layer->read == end_of(layer)))
            settle(layer);
        origin = layer->pending;
    }
    nest->cleared = nest->paused ? end_of(&nest->top) : later(nest->cleared, origin);
}

static void trim(struct layer *layer)
{
    uint64_t needed = layer->read;
    if (layer->container && layer->retry < needed)
        needed = layer->retry = later(layer->retry, less_by(needed, REWIND_MAX));
    uint64_t start = later(layer->start, less_by(needed, CONTAINER_LOOK_BACK));
    buffer_drain(&layer->window.bytes, (size_t)(start - layer->start));
    layer->start = start;
}

static struct signature find_from_read(struct nest *nest, const struct layer *layer,
                                       struct slice text)
{
    const struct surroundings surroundings = {
        .before = bytes_before(layer),
        .is_start = layer->read == layer->message,
        .more_follows = !layer->ended,
    };
    struct signature found = signature_find(text, surroundings);
    if (layer == &nest->top && found.result == SIGNATURE_FOUND) {
        bool may_be_text = found.kind == CONTAINER_BASE64 || found.kind == CONTAINER_ZLIB;
        nest->is_archive |= found.kind == CONTAINER_SIDE_BAND ||
                            (surroundings.is_start && !found.offset && !may_be_text);
    }
    return found;
}

/* Most streams hold no container. They are searched where they lie, and only their tail is kept. */
static struct slice skip_ordinary(struct nest *nest, struct slice piece)
{
    struct layer *top = &nest->top;
    size_t ordinary = find_from_read(nest, top, piece).offset;
    bool is_finished = top->ended && ordinary == piece.length;
    size_t skipped = is_finished ? ordinary : (size_t)less_by(ordinary, CONTAINER_LOOK_BACK);
    if (skipped) {
        top->start = top->read + skipped;
        buffer_clear(&top->window.bytes);
    }
    top->read += ordinary;
    top->has_work = ordinary < piece.length;
    return slice_drop(piece, skipped);
}

bool nest_feed(struct nest *nest, struct slice piece, enum sieve_edge edge, uint64_t received)
{
    struct layer *top = &nest->top;
    if (top->ended)
        return true;
    if (nest->paused && (!top->container || container_may_end(top->container))) {
        top->message = end_of(top);
        nest->is_archive = false;
    }
    nest->paused = edge == SIEVE_SILENCE;
    if (!piece.length && edge != SIEVE_END) {
        clear(nest);
        return true;
    }
    nest->received = received;
    top->ended = edge == SIEVE_END;
    top->has_work = true;
    if (!top->container && top->read == end_of(top))
        piece = skip_ordinary(nest, piece);
    if (piece.length && !held_append(&top->window, piece))
        return false;
    if (!top->has_work) {
        trim(top);
        clear(nest);
    }
    return true;
}

bool nest_is_busy(const struct nest *nest)
{
    return nest->top.has_work;
}

/* A layer is scanned after its members, so that a finding has the longest path. */
static enum guard_status rest(struct nest *nest, struct layer *layer)
{
    layer->has_work = false;
    if (!layer->outer) {
        trim(layer);
        clear(nest);
        bool is_bloated = !layer->container && layer->window.charged > IDLE_CAPACITY_MAX;
        return !is_bloated || held_shrink(&layer->window) ? GUARD_BUSY : GUARD_OVERLOADED;
    }
    nest->scanning = layer;
    enum scan_result result = sieve_feed(&layer->sieve, bytes_from(layer, layer->scanned),
                                         layer->ended ? SIEVE_END : SIEVE_SILENCE, NULL);
    layer->scanned = end_of(layer);
    trim(layer);
    if (result == SCAN_CLEAN)
        return GUARD_BUSY;
    return result == SCAN_SECRET ? GUARD_LEAK : GUARD_OVERLOADED;
}

/*
 * Machine code can spell the start of a stored zlib block again and again. Each such false start
 * gives the next as its content, which would look like nesting without end.
 */
static bool repeats_false_start(const struct layer *layer, struct signature signature)
{
    struct slice block = slice_drop(bytes_from(layer, layer->read), ZLIB_HEADER);
    return signature.kind == CONTAINER_ZLIB && !signature.is_certain && layer->outer &&
           layer->source == CONTAINER_ZLIB && !layer->outer->is_certain && block.length &&
           !(block.data[0] & DEFLATE_BLOCK_TYPE);
}

static enum guard_status search(struct nest *nest, struct layer *layer, size_t *work)
{
    struct signature signature = find_from_read(nest, layer, bytes_from(layer, layer->read));
    layer->read += signature.offset;
    *work += signature.work;
    nest->expanded += signature.work;
    if (signature.result == SIGNATURE_TIRED)
        return GUARD_BUSY;
    if (signature.result == SIGNATURE_NONE)
        return rest(nest, layer);
    if (repeats_false_start(layer, signature)) {
        layer->read++;
        return GUARD_BUSY;
    }

    settle(layer);
    layer->container = container_new(signature.kind, bytes_before(layer), layer->window.budget);
    layer->kind = signature.kind;
    layer->is_certain = signature.is_certain;
    layer->retry = layer->read + 1;
    return layer->container ? GUARD_BUSY : GUARD_OVERLOADED;
}

static enum guard_status unscannable(struct nest *nest, const char *problem)
{
    nest->problem = problem;
    return GUARD_UNSCANNABLE;
}

/* Depth is judged by output, so that a mere magic number is never a reason to refuse. */
static enum guard_status pass_inward(struct nest *nest, struct layer *layer, struct slice bytes)
{
    if (layer->depth == NEST_DEPTH_MAX)
        return unscannable(nest, "its containers are nested more than 24 deep");

    if (!layer->inner) {
        layer->inner = unpack_allocate(layer->window.budget, sizeof *layer);
        if (!layer->inner)
            return GUARD_OVERLOADED;
        *layer->inner = (struct layer){
            .outer = layer,
            .source = layer->kind,
            .depth = layer->depth + 1,
            .sieve = sieve_make(&nest->rules, false),
            .window = held_make(layer->window.budget, WINDOW_MAX),
            .origin = layer->pending,
        };
    }
    layer->inner->has_work = true;
    return held_append(&layer->inner->window, bytes) ? GUARD_BUSY : GUARD_OVERLOADED;
}

/* What is found on the way back may fail too. Going back counts as expansion, which bounds it. */
static void rewind_layer(struct nest *nest, struct layer *layer)
{
    nest->expanded += less_by(layer->read, layer->retry) + container_waste(layer->container);
    layer->read = layer->retry;
}

static enum guard_status follow(struct nest *nest, struct layer *layer,
                                enum container_status status)
{
    if (status == CONTAINER_NO_MEMORY)
        return GUARD_OVERLOADED;
    if (status == CONTAINER_HUNGRY && !layer->ended)
        return layer->inner && layer->inner->has_work ? GUARD_BUSY : rest(nest, layer);
    if (status == CONTAINER_HUNGRY)
        status = container_may_end(layer->container) ? CONTAINER_END : CONTAINER_UNREADABLE;

    if (status == CONTAINER_UNSUPPORTED) {
        if (layer->is_certain)
            nest->problem = container_problem(layer->container);
        /* A survey goes on, to name the secrets in the rest, and so does a public download. */
        if (layer->is_certain && !nest->passes_unopened)
            return GUARD_UNSCANNABLE;
        status = CONTAINER_UNREADABLE;
    }

    if (status != CONTAINER_MORE && layer->inner)
        layer->inner->ended = layer->inner->has_work = true;
    if (status == CONTAINER_UNREADABLE) {
        report_unreadable(nest, layer);
        rewind_layer(nest, layer);
    }
    if (status == CONTAINER_UNREADABLE || status == CONTAINER_END)
        container_free(&layer->container);
    return GUARD_BUSY;
}

static enum guard_status read_container(struct nest *nest, struct layer *layer, size_t *work)
{
    char scratch[SIEVE_PIECE_MAX] UNINITIALIZED;
    struct decoder_io io = {bytes_from(layer, layer->read), scratch, .capacity = sizeof scratch};
    size_t offered = io.input.length;
    enum container_status outcome = container_step(layer->container, &io);
    size_t taken = offered - io.input.length;
    layer->read += taken;
    /* Members that have ended are sound: if the next one fails, only its bytes are in doubt. */
    if (outcome == CONTAINER_MORE && container_may_end(layer->container))
        layer->retry = layer->read + 1;
    *work += taken + io.made + io.discarded;
    nest->expanded += container_cost(layer->container, &io);

    enum guard_status status = GUARD_BUSY;
    if (expansion_is_too_far(nest->received, nest->expanded))
        status = unscannable(nest, "its containers expand " EXPANSION_PROBLEM);
    else if (io.made)
        status = pass_inward(nest, layer, (struct slice){scratch, io.made});
    explicit_bzero(scratch, io.made);
    if ((taken || outcome != CONTAINER_HUNGRY) && container_is_settled(layer->container))
        settle(layer);
    return status == GUARD_BUSY ? follow(nest, layer, outcome) : status;
}

/* The innermost layer with work goes first, so that none holds more than one piece unread. */
enum guard_status nest_turn(struct nest *nest, size_t *work)
{
    struct layer *layer = &nest->top;
    while (layer->inner && layer->inner->has_work)
        layer = layer->inner;
    if (layer->inner && layer->inner->ended)
        drop_inner_layers(layer);
    return layer->container ? read_container(nest, layer, work) : search(nest, layer, work);
}

uint64_t nest_cleared(const struct nest *nest)
{
    return nest->cleared;
}
