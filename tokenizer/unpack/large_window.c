/* Zstandard, LZ4 and LZMA: the formats in which the data says how much memory a decoder takes. */
#define ZSTD_STATIC_LINKING_ONLY /* for the allocator, and for reading a frame's header */
#include <lz4frame.h>
#include <lzma.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "tokenizer/unpack/decoder.h"

/*
 * A decoder's window: the earlier output that later input may refer to. Encoders declare far more
 * than most data fills, such as 2 MiB for an answer of 2 KiB, or 1 GiB under `zstd --long=30`. So a
 * window is a mapping whose pages exist only once written, and is charged and limited as it fills.
 */

enum {
    WINDOW_DECLARED_LOG_MAX = 31,
    /* `xz -9` fills 64 MiB, and `zstd --long` or `--ultra -22` 128. */
    WINDOW_FILLED_MAX = 128 * 1024 * 1024,
};

struct decoder_window {
    struct budget *budget;
    /* The most that the library writes beyond the output that it has given: its blocks. */
    size_t ahead;

    void *memory;
    size_t size, charged;
    uint64_t taken, made; /* of the present frame */
};

enum {
    /* More than the tables of any library. */
    WINDOW_MIN = 192 * 1024,
    /* A library adds its buffers to the window that the data declares. */
    BUFFERS_MAX = 1024 * 1024,
    /* A few bytes in each of those buffers take a page. */
    PAGES = 16 * 1024,
    /* So that no agent can use up the address space, a mapping costs at least this part of it. */
    ADDRESSES_PER_BYTE = 256,
};

/* For a library that takes no allocator: returns the charge for the `size` that it was given. */
static void window_release(struct decoder_window *window)
{
    if (window->memory)
        munmap(window->memory, window->size);
    budget_return(window->budget, window->charged);
    *window = (struct decoder_window){.budget = window->budget, .ahead = window->ahead};
}

/* A library's allocator. Its one large allocation is the window, and others are charged whole. */
static void *window_allocate(void *window, size_t size)
{
    struct decoder_window *self = window;
    if (size < WINDOW_MIN || self->memory)
        return unpack_allocate(self->budget, size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    /* With huge pages, the first byte would take 2 MiB. A kernel without them refuses this. */
    (void)madvise(memory, size, MADV_NOHUGEPAGE);
    self->memory = memory;
    self->size = size;
    return memory;
}

static void window_free(void *window, void *memory)
{
    struct decoder_window *self = window;
    if (memory && memory == self->memory)
        window_release(self);
    else
        unpack_free(self->budget, memory);
}

/* Charges for the step that took so many bytes and left `io` so. */
static enum unpack_status window_fill(struct decoder_window *window, size_t taken,
                                      const struct decoder_io *io)
{
    window->taken += taken;
    window->made += io->made;
    if (window->size > WINDOW_FILLED_MAX + BUFFERS_MAX && window->made > WINDOW_FILLED_MAX)
        return UNPACK_WINDOW_TOO_LARGE;

    /*
     * A step that had room to spare has given all that was decoded. The library's buffers then hold
     * no more than a copy of the input and one of the output.
     */
    uint64_t copies = io->made < io->capacity ? window->taken + window->made : UINT64_MAX;
    uint64_t touched = window->made + MIN(copies, window->ahead);
    size_t due = MIN(window->size, touched + PAGES + window->size / ADDRESSES_PER_BYTE);
    if (!budget_charge_up_to(window->budget, &window->charged, due))
        return UNPACK_NO_MEMORY;
    if (io->at_end)
        window->taken = window->made = 0;
    return UNPACK_OK;
}

/*
 * The libraries of zstd and LZ4 ask for a block together with the header of the next, and lose the
 * block's output if that header is damaged. This is how much to give them so that they do not.
 */
static size_t short_of_header(size_t wanted, size_t header_size)
{
    return wanted > header_size ? wanted - header_size : wanted;
}

/* Zstandard (RFC 8878), by libzstd. */

struct zstd {
    struct decoder_window window;
    ZSTD_DCtx *context;
    /* What the library asks for next: the rest of one block. 0 between frames. */
    size_t wanted;
    size_t header_length;
    char header[ZSTD_FRAMEHEADERSIZE_MAX];
};

static bool open_zstd(void *state, struct budget *budget)
{
    struct zstd *zstd = state;
    /* A block as it came, its literals, and the block decoded. */
    zstd->window = (struct decoder_window){budget, .ahead = (size_t)3 * ZSTD_BLOCKSIZE_MAX};
    zstd->context =
        ZSTD_createDCtx_advanced((ZSTD_customMem){window_allocate, window_free, &zstd->window});
    return zstd->context && !ZSTD_isError(ZSTD_DCtx_setParameter(zstd->context, ZSTD_d_windowLogMax,
                                                                 WINDOW_DECLARED_LOG_MAX));
}

static void close_zstd(void *state)
{
    ZSTD_freeDCtx(((struct zstd *)state)->context);
}

static enum unpack_status status_of_zstd(size_t result)
{
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_memory_allocation:
        return UNPACK_NO_MEMORY;
    case ZSTD_error_frameParameter_windowTooLarge:
        return UNPACK_WINDOW_TOO_LARGE;
    case ZSTD_error_dictionary_wrong:
        return UNPACK_UNSUPPORTED;
    default:
        return UNPACK_DAMAGED;
    }
}

static enum unpack_status decompress_zstd(struct zstd *zstd, struct slice *input,
                                          struct decoder_io *io)
{
    ZSTD_inBuffer in = {input->data, input->length, 0};
    ZSTD_outBuffer out = {io->output, io->capacity, 0};
    zstd->wanted = ZSTD_decompressStream(zstd->context, &out, &in);
    *input = slice_drop(*input, in.pos);
    io->made = out.pos;
    io->at_end = zstd->wanted == 0;
    return ZSTD_isError(zstd->wanted) ? status_of_zstd(zstd->wanted)
                                      : window_fill(&zstd->window, in.pos, io);
}

/*
 * The stream decoder sees only headers that are whole and valid. It would hand any other to the
 * decoders of legacy frames, which heed neither the window limit nor the allocator.
 */
static enum unpack_status read_header_zstd(struct zstd *zstd, struct decoder_io *io)
{
    for (;;) {
        ZSTD_frameHeader parsed;
        size_t needed = ZSTD_getFrameHeader(&parsed, zstd->header, zstd->header_length);
        if (ZSTD_isError(needed))
            return status_of_zstd(needed);
        if (needed == 0)
            break;
        struct slice more = slice_take(io->input, needed - zstd->header_length);
        if (!more.length)
            return UNPACK_OK;
        memcpy(zstd->header + zstd->header_length, more.data, more.length);
        zstd->header_length += more.length;
        io->input = slice_drop(io->input, more.length);
    }
    struct slice header = {zstd->header, zstd->header_length};
    zstd->header_length = 0;
    return decompress_zstd(zstd, &header, io);
}

static enum unpack_status step_zstd(void *state, struct decoder_io *io)
{
    struct zstd *zstd = state;
    if (!zstd->wanted)
        return read_header_zstd(zstd, io);
    /* A block is decoded only once it is whole, so a step that gives output stops at its end. */
    struct slice block = slice_take(io->input, short_of_header(zstd->wanted, 3));
    size_t offered = block.length;
    enum unpack_status status = decompress_zstd(zstd, &block, io);
    io->input = slice_drop(io->input, offered - block.length);
    return status;
}

const struct decoder DECODER_ZSTD = {sizeof(struct zstd), step_zstd,          open_zstd,
                                     close_zstd,          .has_blocks = true, .repeats_fast = true};

/* LZ4 frames, by liblz4. A block is at most 4 MiB. */

enum {
    /*
     * The library's stable interface takes no allocator. This is the most that it uses: a block as
     * it came, the same decoded, and the window.
     */
    LZ4_MEMORY_MAX = 2 * 4 * 1024 * 1024 + 256 * 1024
};

struct lz4 {
    struct decoder_window window;
    LZ4F_dctx *context;
    /* What the library asks for next: the rest of one block. 0 between frames. */
    size_t wanted;
};

static void close_lz4(void *state)
{
    struct lz4 *lz4 = state;
    (void)LZ4F_freeDecompressionContext(lz4->context);
    window_release(&lz4->window);
}

static bool open_lz4(void *state, struct budget *budget)
{
    struct lz4 *lz4 = state;
    lz4->window = (struct decoder_window){budget, .ahead = LZ4_MEMORY_MAX, .size = LZ4_MEMORY_MAX};
    return !LZ4F_isError(LZ4F_createDecompressionContext(&lz4->context, LZ4F_VERSION));
}

static enum unpack_status step_lz4(void *state, struct decoder_io *io)
{
    struct lz4 *lz4 = state;
    /* A block is decoded only once it is whole, so a step that gives output stops at its end. */
    size_t taken = slice_take(io->input, lz4->wanted ? short_of_header(lz4->wanted, 4) : 1).length;
    size_t made = io->capacity;
    lz4->wanted = LZ4F_decompress(lz4->context, io->output, &made, io->input.data, &taken, NULL);
    if (LZ4F_isError(lz4->wanted)) {
        explicit_bzero(io->output, io->capacity);
        return strstr(LZ4F_getErrorName(lz4->wanted), "allocation") ? UNPACK_NO_MEMORY
                                                                    : UNPACK_DAMAGED;
    }
    io->input = slice_drop(io->input, taken);
    io->made = made;
    io->at_end = lz4->wanted == 0;
    return window_fill(&lz4->window, taken, io);
}

const struct decoder DECODER_LZ4 = {sizeof(struct lz4), step_lz4, open_lz4, close_lz4,
                                    .has_blocks = true};

/* The LZMA family, by liblzma: .xz, the older .lzma, and the latter as a zip entry holds it. */

/* The library's own tables come on top of the window. */
#define XZ_MEMORY_MAX ((UINT64_C(1) << WINDOW_DECLARED_LOG_MAX) + (1 << 20))

enum {
    /* APPNOTE 5.8.8: a version and a length, and then the properties that also open a .lzma. */
    ZIP_PREFIX = 4,
    PROPERTIES = 5,
    /* The range decoder reads a few bytes ahead of the symbol that it gives. */
    LAG = 32,
};

struct xz {
    lzma_stream stream;
    lzma_allocator allocator;
    struct decoder_window window;
    bool started;
    size_t header_length;
    uint8_t header[ZIP_PREFIX + PROPERTIES + sizeof(uint64_t)];
};

static void *allocate_for_xz(void *window, size_t count, size_t size)
{
    return window_allocate(window, count * size);
}

static bool open_xz(void *state, struct budget *budget)
{
    struct xz *xz = state;
    xz->stream.allocator = &xz->allocator;
    xz->allocator = (lzma_allocator){allocate_for_xz, window_free, &xz->window};
    xz->window.budget = budget;
    return true;
}

static void close_xz(void *state)
{
    lzma_end(&((struct xz *)state)->stream);
}

static enum unpack_status status_of_xz(lzma_ret result)
{
    switch (result) {
    case LZMA_OK:
    case LZMA_STREAM_END:
    case LZMA_BUF_ERROR:
        return UNPACK_OK;
    case LZMA_MEM_ERROR:
        return UNPACK_NO_MEMORY;
    case LZMA_MEMLIMIT_ERROR:
        return UNPACK_WINDOW_TOO_LARGE;
    case LZMA_FORMAT_ERROR:
    case LZMA_OPTIONS_ERROR:
        return UNPACK_UNSUPPORTED;
    default:
        return UNPACK_DAMAGED;
    }
}

static enum unpack_status decompress_xz(struct xz *xz, struct decoder_io *io)
{
    xz->stream.next_in = (const uint8_t *)io->input.data;
    xz->stream.avail_in = io->input.length;
    xz->stream.next_out = (uint8_t *)io->output;
    xz->stream.avail_out = io->capacity;
    lzma_ret result = lzma_code(&xz->stream, LZMA_RUN);
    size_t taken = io->input.length - xz->stream.avail_in;
    io->input = slice_drop(io->input, taken);
    io->made = io->capacity - xz->stream.avail_out;
    io->at_end = result == LZMA_STREAM_END;
    xz->started = !io->at_end;
    enum unpack_status status = status_of_xz(result);
    return status == UNPACK_OK ? window_fill(&xz->window, taken, io) : status;
}

static enum unpack_status step_xz(void *state, struct decoder_io *io)
{
    struct xz *xz = state;
    lzma_ret result = xz->started ? LZMA_OK : lzma_stream_decoder(&xz->stream, XZ_MEMORY_MAX, 0);
    return result == LZMA_OK ? decompress_xz(xz, io) : status_of_xz(result);
}

static enum unpack_status step_lzma(void *state, struct decoder_io *io)
{
    struct xz *xz = state;
    lzma_ret result = xz->started ? LZMA_OK : lzma_alone_decoder(&xz->stream, XZ_MEMORY_MAX);
    return result == LZMA_OK ? decompress_xz(xz, io) : status_of_xz(result);
}

/* The library is given the header of a .lzma whose size is unknown. */
static enum unpack_status step_zip_lzma(void *state, struct decoder_io *io)
{
    struct xz *xz = state;
    if (xz->header_length == ZIP_PREFIX + PROPERTIES)
        return step_lzma(xz, io);
    struct slice more = slice_take(io->input, ZIP_PREFIX + PROPERTIES - xz->header_length);
    slice_copy((char *)xz->header + xz->header_length, more);
    xz->header_length += more.length;
    io->input = slice_drop(io->input, more.length);
    if (xz->header_length < ZIP_PREFIX + PROPERTIES)
        return UNPACK_OK;
    memset(xz->header + xz->header_length, UINT8_MAX, sizeof(uint64_t));
    struct slice rest = io->input;
    io->input = (struct slice){(char *)xz->header + ZIP_PREFIX, sizeof xz->header - ZIP_PREFIX};
    enum unpack_status status = step_lzma(xz, io);
    io->input = rest;
    return status;
}

const struct decoder DECODER_XZ = {sizeof(struct xz), step_xz, open_xz, close_xz, .lag = LAG};
const struct decoder DECODER_LZMA = {sizeof(struct xz), step_lzma, open_xz, close_xz, .lag = LAG};
const struct decoder DECODER_ZIP_LZMA = {sizeof(struct xz), step_zip_lzma, open_xz, close_xz,
                                         .lag = LAG};
