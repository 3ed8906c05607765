#include "tokenizer/scan/archive_scan.h"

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
    PATH_MAX_LENGTH = 64 + ARCHIVE_SCAN_DEPTH_MAX * sizeof "side-band",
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
static void report(const struct archive_scan *archive_scan, const struct layer *layer,
                   struct finding finding)
{
    SCOPED(buffer_release) struct buffer path = BUFFER_UP_TO(PATH_MAX_LENGTH);
    if (strcmp(finding.encoding, "plain") != 0)
        buffer_append_text(&path, finding.encoding);
    for (; layer->outer; layer = layer->outer)
        buffer_printf(&path, "%s%s", buffer_length(&path) ? "+" : "",
                      container_kind_name(layer->source));
    finding.encoding = buffer_string(&path);
    if (archive_scan->sink.report)
        archive_scan->sink.report(archive_scan->sink.context, &finding);
}

static void report_from_member(void *context, const struct finding *finding)
{
    const struct archive_scan *archive_scan = context;
    if (finding->kind != FINDING_PLACEHOLDER)
        report(archive_scan, archive_scan->scanning, *finding);
}

/* Once for each kind, since a damaged archive may have thousands of entries. */
static void report_unreadable(struct archive_scan *archive_scan, const struct layer *layer)
{
    unsigned bit = 1U << layer->kind;
    /* Two bytes make a zlib header, so one that fails was most likely none. */
    if (!(archive_scan->kinds_reported & bit) && layer->kind != CONTAINER_ZLIB)
        report(archive_scan, layer,
               (struct finding){.kind = FINDING_UNREADABLE_CONTAINER,
                                .encoding = container_kind_name(layer->kind)});
    archive_scan->kinds_reported |= bit;
}

void archive_scan_init(struct archive_scan *archive_scan, const struct guard_options *options)
{
    *archive_scan = (struct archive_scan){
        .top.window = held_make(options->budget, WINDOW_MAX),
        .rules = options->rules,
        .sink = options->rules.sink,
        .passes_unopened = options->rules.surveys ||
                           (options->mode == GUARD_MASK_INBOUND && !options->answers_secret),
    };
    /* A repository holds its old keys for ever, and must be clonable once they are rotated. */
    archive_scan->rules.ignores_old |= options->answers_secret;
    archive_scan->rules.is_unpacked = true;
    archive_scan->rules.sink = (struct finding_sink){report_from_member, archive_scan};
}

static void drop_inner_layers(struct layer *layer)
{
    while (layer->inner) {
        struct layer *inner = layer->inner;
        layer->inner = inner->inner;
        container_free(&inner->container);
        stream_scan_release(&inner->stream_scan);
        held_release(&inner->window);
        unpack_free(layer->window.budget, inner);
    }
}

void archive_scan_release(struct archive_scan *archive_scan)
{
    drop_inner_layers(&archive_scan->top);
    container_free(&archive_scan->top.container);
    held_release(&archive_scan->top.window);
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
static void clear(struct archive_scan *archive_scan)
{
    uint64_t origin = end_of(&archive_scan->top);
    for (struct layer *layer = &archive_scan->top; layer; layer = layer->inner) {
        layer->origin = origin;
        if (!layer->container ||
            (container_is_settled(layer->container) && layer->read == end_of(layer)))
            settle(layer);
        origin = layer->pending;
    }
    archive_scan->cleared =
        archive_scan->paused ? end_of(&archive_scan->top) : later(archive_scan->cleared, origin);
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

static struct signature find_from_read(struct archive_scan *archive_scan, const struct layer *layer,
                                       struct slice text)
{
    const struct surroundings surroundings = {
        .before = bytes_before(layer),
        .is_start = layer->read == layer->message,
        .more_follows = !layer->ended,
    };
    struct signature found = signature_find(text, surroundings);
    if (layer == &archive_scan->top && found.result == SIGNATURE_FOUND) {
        bool may_be_text = found.kind == CONTAINER_BASE64 || found.kind == CONTAINER_ZLIB;
        archive_scan->is_archive |= found.kind == CONTAINER_SIDE_BAND ||
                                    (surroundings.is_start && !found.offset && !may_be_text);
    }
    return found;
}

/* Most streams hold no container. They are searched where they lie, and only their tail is kept. */
static struct slice skip_ordinary(struct archive_scan *archive_scan, struct slice piece)
{
    struct layer *top = &archive_scan->top;
    size_t ordinary = find_from_read(archive_scan, top, piece).offset;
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

bool archive_scan_feed(struct archive_scan *archive_scan, struct slice piece,
                       enum stream_scan_edge edge, uint64_t received)
{
    struct layer *top = &archive_scan->top;
    if (top->ended)
        return true;
    if (archive_scan->paused && (!top->container || container_may_end(top->container))) {
        top->message = end_of(top);
        archive_scan->is_archive = false;
    }
    archive_scan->paused = edge == STREAM_SCAN_SILENCE;
    if (!piece.length && edge != STREAM_SCAN_END) {
        clear(archive_scan);
        return true;
    }
    archive_scan->received = received;
    top->ended = edge == STREAM_SCAN_END;
    top->has_work = true;
    if (!top->container && top->read == end_of(top))
        piece = skip_ordinary(archive_scan, piece);
    if (piece.length && !held_append(&top->window, piece))
        return false;
    if (!top->has_work) {
        trim(top);
        clear(archive_scan);
    }
    return true;
}

bool archive_scan_is_busy(const struct archive_scan *archive_scan)
{
    return archive_scan->top.has_work;
}

/* A layer is scanned after its members, so that a finding has the longest path. */
static enum guard_status rest(struct archive_scan *archive_scan, struct layer *layer)
{
    layer->has_work = false;
    if (!layer->outer) {
        trim(layer);
        clear(archive_scan);
        bool is_bloated = !layer->container && layer->window.charged > IDLE_CAPACITY_MAX;
        return !is_bloated || held_shrink(&layer->window) ? GUARD_BUSY : GUARD_OVERLOADED;
    }
    archive_scan->scanning = layer;
    enum scan_result result =
        stream_scan_feed(&layer->stream_scan, bytes_from(layer, layer->scanned),
                         layer->ended ? STREAM_SCAN_END : STREAM_SCAN_SILENCE, NULL);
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

static enum guard_status search(struct archive_scan *archive_scan, struct layer *layer,
                                size_t *work)
{
    struct signature signature =
        find_from_read(archive_scan, layer, bytes_from(layer, layer->read));
    layer->read += signature.offset;
    *work += signature.work;
    archive_scan->expanded += signature.work;
    if (signature.result == SIGNATURE_TIRED)
        return GUARD_BUSY;
    if (signature.result == SIGNATURE_NONE)
        return rest(archive_scan, layer);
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

static enum guard_status unscannable(struct archive_scan *archive_scan, const char *problem)
{
    archive_scan->problem = problem;
    return GUARD_UNSCANNABLE;
}

/* Depth is judged by output, so that a mere magic number is never a reason to refuse. */
static enum guard_status pass_inward(struct archive_scan *archive_scan, struct layer *layer,
                                     struct slice bytes)
{
    if (layer->depth == ARCHIVE_SCAN_DEPTH_MAX)
        return unscannable(archive_scan, "its containers are nested more than 24 deep");

    if (!layer->inner) {
        layer->inner = unpack_allocate(layer->window.budget, sizeof *layer);
        if (!layer->inner)
            return GUARD_OVERLOADED;
        *layer->inner = (struct layer){
            .outer = layer,
            .source = layer->kind,
            .depth = layer->depth + 1,
            .stream_scan = stream_scan_make(&archive_scan->rules, false),
            .window = held_make(layer->window.budget, WINDOW_MAX),
            .origin = layer->pending,
        };
    }
    layer->inner->has_work = true;
    return held_append(&layer->inner->window, bytes) ? GUARD_BUSY : GUARD_OVERLOADED;
}

/* What is found on the way back may fail too. Going back counts as expansion, which bounds it. */
static void rewind_layer(struct archive_scan *archive_scan, struct layer *layer)
{
    archive_scan->expanded +=
        less_by(layer->read, layer->retry) + container_waste(layer->container);
    layer->read = layer->retry;
}

static enum guard_status follow(struct archive_scan *archive_scan, struct layer *layer,
                                enum container_status status)
{
    if (status == CONTAINER_NO_MEMORY)
        return GUARD_OVERLOADED;
    if (status == CONTAINER_HUNGRY && !layer->ended)
        return layer->inner && layer->inner->has_work ? GUARD_BUSY : rest(archive_scan, layer);
    if (status == CONTAINER_HUNGRY)
        status = container_may_end(layer->container) ? CONTAINER_END : CONTAINER_UNREADABLE;

    if (status == CONTAINER_UNSUPPORTED) {
        if (layer->is_certain)
            archive_scan->problem = container_problem(layer->container);
        /* A survey goes on, to name the secrets in the rest, and so does a public download. */
        if (layer->is_certain && !archive_scan->passes_unopened)
            return GUARD_UNSCANNABLE;
        status = CONTAINER_UNREADABLE;
    }

    if (status != CONTAINER_MORE && layer->inner)
        layer->inner->ended = layer->inner->has_work = true;
    if (status == CONTAINER_UNREADABLE) {
        report_unreadable(archive_scan, layer);
        rewind_layer(archive_scan, layer);
    }
    if (status == CONTAINER_UNREADABLE || status == CONTAINER_END)
        container_free(&layer->container);
    return GUARD_BUSY;
}

static enum guard_status read_container(struct archive_scan *archive_scan, struct layer *layer,
                                        size_t *work)
{
    char scratch[STREAM_SCAN_PIECE_MAX] UNINITIALIZED;
    struct decoder_io io = {bytes_from(layer, layer->read), scratch, .capacity = sizeof scratch};
    size_t offered = io.input.length;
    enum container_status outcome = container_step(layer->container, &io);
    size_t taken = offered - io.input.length;
    layer->read += taken;
    /* Members that have ended are sound: if the next one fails, only its bytes are in doubt. */
    if (outcome == CONTAINER_MORE && container_may_end(layer->container))
        layer->retry = layer->read + 1;
    *work += taken + io.made + io.discarded;
    archive_scan->expanded += container_cost(layer->container, &io);

    enum guard_status status = GUARD_BUSY;
    if (expansion_is_too_far(archive_scan->received, archive_scan->expanded))
        status = unscannable(archive_scan, "its containers expand " EXPANSION_PROBLEM);
    else if (io.made)
        status = pass_inward(archive_scan, layer, (struct slice){scratch, io.made});
    explicit_bzero(scratch, io.made);
    if ((taken || outcome != CONTAINER_HUNGRY) && container_is_settled(layer->container))
        settle(layer);
    return status == GUARD_BUSY ? follow(archive_scan, layer, outcome) : status;
}

/* The innermost layer with work goes first, so that none holds more than one piece unread. */
enum guard_status archive_scan_turn(struct archive_scan *archive_scan, size_t *work)
{
    struct layer *layer = &archive_scan->top;
    while (layer->inner && layer->inner->has_work)
        layer = layer->inner;
    if (layer->inner && layer->inner->ended)
        drop_inner_layers(layer);
    return layer->container ? read_container(archive_scan, layer, work)
                            : search(archive_scan, layer, work);
}

uint64_t archive_scan_cleared(const struct archive_scan *archive_scan)
{
    return archive_scan->cleared;
}
