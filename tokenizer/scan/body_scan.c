#include "tokenizer/scan/body_scan.h"

#include <string.h>
#include <sys/param.h>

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

static uint64_t end_of(const struct archive_layer *layer)
{
    return layer->start + buffer_length(&layer->window.bytes);
}

static struct slice bytes_from(const struct archive_layer *layer, uint64_t offset)
{
    return slice_drop(buffer_view(&layer->window.bytes), (size_t)(offset - layer->start));
}

static struct slice bytes_before(const struct archive_layer *layer)
{
    return slice_take(bytes_from(layer, layer->start), (size_t)(layer->read - layer->start));
}

/* The path runs from the inside out, as in "hex+tar+gzip+base64". */
static void report(const struct archive_scan *archive, const struct archive_layer *layer,
                   struct finding finding)
{
    SCOPED(buffer_release) struct buffer path = BUFFER_UP_TO(PATH_MAX_LENGTH);
    if (strcmp(finding.encoding, "plain") != 0)
        buffer_append_text(&path, finding.encoding);
    for (; layer->outer; layer = layer->outer)
        buffer_printf(&path, "%s%s", buffer_length(&path) ? "+" : "",
                      container_kind_name(layer->source));
    finding.encoding = buffer_string(&path);
    if (archive->sink.report)
        archive->sink.report(archive->sink.context, &finding);
}

static void report_from_member(void *context, const struct finding *finding)
{
    const struct archive_scan *archive = context;
    if (finding->kind != FINDING_PLACEHOLDER)
        report(archive, archive->scanning, *finding);
}

/* Once for each kind, since a damaged archive may have thousands of entries. */
static void report_unreadable(struct archive_scan *archive, const struct archive_layer *layer)
{
    unsigned bit = 1U << layer->kind;
    /* Two bytes make a zlib header, so one that fails was most likely none. */
    if (!(archive->kinds_reported & bit) && layer->kind != CONTAINER_ZLIB)
        report(archive, layer,
               (struct finding){.kind = FINDING_UNREADABLE_CONTAINER,
                                .encoding = container_kind_name(layer->kind)});
    archive->kinds_reported |= bit;
}

static void drop_inner_layers(struct archive_layer *layer)
{
    while (layer->inner) {
        struct archive_layer *inner = layer->inner;
        layer->inner = inner->inner;
        container_free(&inner->container);
        stream_scan_release(&inner->stream);
        held_release(&inner->window);
        unpack_free(layer->window.budget, inner);
    }
}

/* The container has given all that it can of what it has read. */
static void settle(struct archive_layer *layer)
{
    size_t lag = layer->container ? container_lag(layer->container) : 0;
    if (lag && layer->read < layer->mark_read + lag)
        return;
    layer->pending = lag ? layer->mark : layer->origin;
    layer->mark = layer->origin;
    layer->mark_read = layer->read;
}

/*
 * Every layer has done what it can. The stream is cleared up to the first byte from which some
 * decoder has yet to give output, since the receiver's decoder might find a secret in that output.
 */
static void clear(struct archive_scan *archive)
{
    uint64_t origin = end_of(&archive->top);
    for (struct archive_layer *layer = &archive->top; layer; layer = layer->inner) {
        layer->origin = origin;
        if (!layer->container ||
            (container_is_settled(layer->container) && layer->read == end_of(layer)))
            settle(layer);
        origin = layer->pending;
    }
    archive->cleared = archive->paused ? end_of(&archive->top) : MAX(archive->cleared, origin);
}

static void trim(struct archive_layer *layer)
{
    uint64_t needed = layer->read;
    if (layer->container && layer->retry < needed)
        needed = layer->retry = MAX(layer->retry, less_by(needed, REWIND_MAX));
    uint64_t start = MAX(layer->start, less_by(needed, CONTAINER_LOOK_BACK));
    buffer_drain(&layer->window.bytes, (size_t)(start - layer->start));
    layer->start = start;
}

static struct signature find_from_read(struct archive_scan *archive,
                                       const struct archive_layer *layer, struct slice text)
{
    const struct surroundings surroundings = {
        .before = bytes_before(layer),
        .is_start = layer->read == layer->message,
        .more_follows = !layer->ended,
    };
    struct signature found = signature_find(text, surroundings);
    if (layer == &archive->top && found.result == SIGNATURE_FOUND) {
        bool may_be_text = found.kind == CONTAINER_BASE64 || found.kind == CONTAINER_ZLIB;
        archive->is_archive |= found.kind == CONTAINER_SIDE_BAND ||
                               (surroundings.is_start && !found.offset && !may_be_text);
    }
    return found;
}

/* Most streams hold no container. They are searched where they lie, and only their tail is kept. */
static struct slice skip_ordinary(struct archive_scan *archive, struct slice piece)
{
    struct archive_layer *top = &archive->top;
    size_t ordinary = find_from_read(archive, top, piece).offset;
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

/* As body_scan_feed. False without memory. */
static bool archive_scan_feed(struct archive_scan *archive, struct slice piece,
                              enum guard_edge edge, uint64_t received)
{
    struct archive_layer *top = &archive->top;
    if (top->ended)
        return true;
    if (archive->paused && (!top->container || container_may_end(top->container))) {
        top->message = end_of(top);
        archive->is_archive = false;
    }
    archive->paused = edge == GUARD_SILENCE;
    if (!piece.length && edge != GUARD_END) {
        clear(archive);
        return true;
    }
    archive->received = received;
    top->ended = edge == GUARD_END;
    top->has_work = true;
    if (!top->container && top->read == end_of(top))
        piece = skip_ordinary(archive, piece);
    if (piece.length && !held_append(&top->window, piece))
        return false;
    if (!top->has_work) {
        trim(top);
        clear(archive);
    }
    return true;
}

/* A layer is scanned after its members, so that a finding has the longest path. */
static enum guard_status rest(struct archive_scan *archive, struct archive_layer *layer)
{
    layer->has_work = false;
    if (!layer->outer) {
        trim(layer);
        clear(archive);
        bool is_bloated = !layer->container && layer->window.charged > IDLE_CAPACITY_MAX;
        return !is_bloated || held_shrink(&layer->window) ? GUARD_BUSY : GUARD_OVERLOADED;
    }
    archive->scanning = layer;
    enum scan_result result = stream_scan_feed(&layer->stream, bytes_from(layer, layer->scanned),
                                               layer->ended ? GUARD_END : GUARD_SILENCE, NULL);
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
static bool repeats_false_start(const struct archive_layer *layer, struct signature signature)
{
    struct slice block = slice_drop(bytes_from(layer, layer->read), ZLIB_HEADER);
    return signature.kind == CONTAINER_ZLIB && !signature.is_certain && layer->outer &&
           layer->source == CONTAINER_ZLIB && !layer->outer->is_certain && block.length &&
           !(block.data[0] & DEFLATE_BLOCK_TYPE);
}

static enum guard_status search(struct archive_scan *archive, struct archive_layer *layer,
                                size_t *work)
{
    struct signature signature = find_from_read(archive, layer, bytes_from(layer, layer->read));
    layer->read += signature.offset;
    *work += signature.work;
    archive->expanded += signature.work;
    if (signature.result == SIGNATURE_TIRED)
        return GUARD_BUSY;
    if (signature.result == SIGNATURE_NONE)
        return rest(archive, layer);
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

static enum guard_status unscannable(struct archive_scan *archive, const char *problem)
{
    archive->problem = problem;
    return GUARD_UNSCANNABLE;
}

/* Only a container that gives output adds depth, so a chance magic number causes no refusal. */
static enum guard_status pass_inward(struct archive_scan *archive, struct archive_layer *layer,
                                     struct slice bytes)
{
    if (layer->depth == ARCHIVE_SCAN_DEPTH_MAX)
        return unscannable(archive, "its containers are nested more than 24 deep");

    if (!layer->inner) {
        layer->inner = unpack_allocate(layer->window.budget, sizeof *layer);
        if (!layer->inner)
            return GUARD_OVERLOADED;
        *layer->inner = (struct archive_layer){
            .outer = layer,
            .source = layer->kind,
            .depth = layer->depth + 1,
            .stream = stream_scan_make(&archive->rules, false),
            .window = held_make(layer->window.budget, WINDOW_MAX),
            .origin = layer->pending,
        };
    }
    layer->inner->has_work = true;
    return held_append(&layer->inner->window, bytes) ? GUARD_BUSY : GUARD_OVERLOADED;
}

static enum guard_status follow(struct archive_scan *archive, struct archive_layer *layer,
                                enum container_status status)
{
    if (status == CONTAINER_NO_MEMORY)
        return GUARD_OVERLOADED;
    if (status == CONTAINER_HUNGRY && !layer->ended)
        return layer->inner && layer->inner->has_work ? GUARD_BUSY : rest(archive, layer);
    if (status == CONTAINER_HUNGRY)
        status = container_may_end(layer->container) ? CONTAINER_END : CONTAINER_UNREADABLE;

    if (status == CONTAINER_UNSUPPORTED) {
        if (layer->is_certain)
            archive->problem = container_problem(layer->container);
        /* A scan that only reports goes on to the rest, and so does a public download. */
        if (layer->is_certain && !archive->passes_unopened)
            return GUARD_UNSCANNABLE;
        status = CONTAINER_UNREADABLE;
    }

    if (status != CONTAINER_MORE && layer->inner)
        layer->inner->ended = layer->inner->has_work = true;
    if (status == CONTAINER_UNREADABLE) {
        report_unreadable(archive, layer);
        /*
         * It may have read over the start of a real container, so its bytes are searched again.
         * What is found there may fail too; counting each return as expansion bounds that.
         */
        archive->expanded += less_by(layer->read, layer->retry) + container_waste(layer->container);
        layer->read = layer->retry;
    }
    if (status == CONTAINER_UNREADABLE || status == CONTAINER_END)
        container_free(&layer->container);
    return GUARD_BUSY;
}

static enum guard_status read_container(struct archive_scan *archive, struct archive_layer *layer,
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
    archive->expanded += container_cost(layer->container, &io);

    enum guard_status status = GUARD_BUSY;
    if (expansion_is_too_far(archive->received, archive->expanded))
        status = unscannable(archive, "its containers expand " EXPANSION_PROBLEM);
    else if (io.made)
        status = pass_inward(archive, layer, (struct slice){scratch, io.made});
    explicit_bzero(scratch, io.made);
    if ((taken || outcome != CONTAINER_HUNGRY) && container_is_settled(layer->container))
        settle(layer);
    return status == GUARD_BUSY ? follow(archive, layer, outcome) : status;
}

/* The stream's own bytes, and their wait for the containers that they belong to. */

_Static_assert(BODY_SCAN_STEP_WORK + GUARD_WHOLE_MAX + STREAM_SCAN_HOLD_MAX <= GUARD_OUTPUT_MAX,
               "a step's output is bounded");

bool body_scan_should_open(const struct guard_options *options)
{
    return options->mode != GUARD_MASK_INBOUND || options->answers_secret || options->may_be_packed;
}

void body_scan_init(struct body_scan *scan, const struct guard_options *options, bool masks,
                    bool opens_containers)
{
    *scan = (struct body_scan){
        .options = options,
        .rules = options->rules,
        .stream = stream_scan_make(&scan->rules, masks),
        .opens_containers = opens_containers,
        .archive =
            {
                .top.window = held_make(options->budget, WINDOW_MAX),
                .rules = options->rules,
                .sink = options->rules.sink,
                .passes_unopened =
                    options->rules.only_reports ||
                    (options->mode == GUARD_MASK_INBOUND && !options->answers_secret),
            },
        .waiting = held_make(options->budget,
                             ARCHIVE_SCAN_WAITING_MAX + GUARD_WHOLE_MAX + STREAM_SCAN_HOLD_MAX),
    };
    /* A repository holds its old keys for ever, and must be clonable once they are rotated. */
    scan->archive.rules.ignores_old |= options->answers_secret;
    scan->archive.rules.is_unpacked = true;
    scan->archive.rules.sink = (struct finding_sink){report_from_member, &scan->archive};
}

void body_scan_release(struct body_scan *scan)
{
    stream_scan_release(&scan->stream);
    drop_inner_layers(&scan->archive.top);
    container_free(&scan->archive.top.container);
    held_release(&scan->archive.top.window);
    held_release(&scan->waiting);
}

enum guard_status body_scan_feed(struct body_scan *scan, struct slice piece, enum guard_edge edge,
                                 uint64_t received, struct buffer *output)
{
    size_t waiting = buffer_length(&scan->waiting.bytes);
    if (waiting > ARCHIVE_SCAN_WAITING_MAX) {
        scan->problem = "too much of a container decodes to nothing";
        return GUARD_UNSCANNABLE;
    }
    if (scan->opens_containers && !archive_scan_feed(&scan->archive, piece, edge, received))
        return GUARD_OVERLOADED;

    /* An archive may hold an old value as it is, and a mask there would break its checksums. */
    if (scan->options->answers_secret)
        scan->rules.ignores_old = scan->options->rules.ignores_old || scan->archive.is_archive;

    uint64_t fed = scan->stream.released + scan->stream.held + piece.length;
    bool must_wait = output && scan->opens_containers && (waiting || scan->archive.cleared < fed);
    enum scan_result result =
        stream_scan_feed(&scan->stream, piece, edge, must_wait ? &scan->waiting.bytes : output);
    if (result == SCAN_FAILED || (must_wait && !held_charge(&scan->waiting)))
        return GUARD_OVERLOADED;
    return result == SCAN_SECRET && !scan->stream.masks ? GUARD_LEAK : GUARD_BUSY;
}

uint64_t body_scan_cleared(const struct body_scan *scan)
{
    uint64_t cleared = scan->archive.cleared;
    return scan->opens_containers && cleared < scan->stream.released ? cleared
                                                                     : scan->stream.released;
}

bool body_scan_holds_back(const struct body_scan *scan)
{
    const struct stream_scan *stream = &scan->stream;
    return stream->held &&
           (!scan->opens_containers || scan->archive.cleared == stream->released + stream->held);
}

static size_t passable(const struct body_scan *scan)
{
    uint64_t uncleared = scan->stream.released - body_scan_cleared(scan);
    size_t waiting = buffer_length(&scan->waiting.bytes);
    return waiting > uncleared ? waiting - (size_t)uncleared : 0;
}

bool body_scan_is_busy(const struct body_scan *scan)
{
    return scan->archive.top.has_work || passable(scan);
}

enum guard_status body_scan_turn(struct body_scan *scan, struct buffer *output, size_t *work)
{
    struct archive_scan *archive = &scan->archive;
    if (archive->top.has_work) {
        /* The innermost layer with work goes first, so that none holds more than one piece unread.
         */
        struct archive_layer *layer = &archive->top;
        while (layer->inner && layer->inner->has_work)
            layer = layer->inner;
        if (layer->inner && layer->inner->ended)
            drop_inner_layers(layer);
        enum guard_status status =
            layer->container ? read_container(archive, layer, work) : search(archive, layer, work);
        scan->problem = archive->problem;
        return status;
    }
    struct slice bytes =
        slice_take(slice_take(buffer_view(&scan->waiting.bytes), passable(scan)), GUARD_WHOLE_MAX);
    buffer_append(output, bytes);
    buffer_drain(&scan->waiting.bytes, bytes.length);
    *work += bytes.length;
    if (!buffer_length(&scan->waiting.bytes))
        held_release(&scan->waiting);
    return output->failed ? GUARD_OVERLOADED : GUARD_BUSY;
}
