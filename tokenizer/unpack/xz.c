/* The LZMA family, by liblzma: .xz, the older .lzma, and the latter as a zip entry holds it. */
#include "tokenizer/unpack/window.h"

#include <lzma.h>
#include <string.h>

/* The library's own tables come on top of the window. */
#define MEMORY_MAX ((UINT64_C(1) << WINDOW_DECLARED_LOG_MAX) + (1 << 20))

enum {
    /* APPNOTE 5.8.8: a version and a length, and then the properties that also open a .lzma. */
    ZIP_PREFIX = 4,
    PROPERTIES = 5,
    /* The range decoder reads a few bytes ahead of the symbol that it gives. */
    LAG = 32,
};

enum format {
    FORMAT_XZ,
    FORMAT_LZMA,
    FORMAT_ZIP,
};

struct xz {
    lzma_stream stream;
    lzma_allocator allocator;
    struct window window;
    enum format format;
    bool started;
    size_t header_length;
    uint8_t header[ZIP_PREFIX + PROPERTIES + sizeof(uint64_t)];
};

static void *allocate(void *window, size_t count, size_t size)
{
    return window_allocate(window, count * size);
}

static void *open_format(struct budget *budget, enum format format)
{
    struct xz *xz = unpack_allocate(budget, sizeof *xz);
    if (xz)
        *xz = (struct xz){
            .stream = {.allocator = &xz->allocator},
            .allocator = {allocate, window_free, &xz->window},
            .window = {budget, .ahead = 0},
            .format = format,
        };
    return xz;
}

static void *open_xz(struct budget *budget)
{
    return open_format(budget, FORMAT_XZ);
}

static void *open_lzma(struct budget *budget)
{
    return open_format(budget, FORMAT_LZMA);
}

static void *open_zip_lzma(struct budget *budget)
{
    return open_format(budget, FORMAT_ZIP);
}

static void close_xz(void *state)
{
    struct xz *xz = state;
    lzma_end(&xz->stream);
    unpack_free(xz->window.budget, xz);
}

static enum unpack_status status_of(lzma_ret result)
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

static enum unpack_status decompress(struct xz *xz, struct slice *input, struct decoder_io *io)
{
    xz->stream.next_in = (const uint8_t *)input->data;
    xz->stream.avail_in = input->length;
    xz->stream.next_out = (uint8_t *)io->output;
    xz->stream.avail_out = io->capacity;
    lzma_ret result = lzma_code(&xz->stream, LZMA_RUN);
    size_t taken = input->length - xz->stream.avail_in;
    *input = slice_drop(*input, taken);
    io->made = io->capacity - xz->stream.avail_out;
    io->at_end = result == LZMA_STREAM_END;
    xz->started = !io->at_end;
    enum unpack_status status = status_of(result);
    return status == UNPACK_OK ? window_fill(&xz->window, taken, io) : status;
}

/* The library is given the header of a .lzma whose size is unknown. */
static enum unpack_status read_zip_header(struct xz *xz, struct decoder_io *io)
{
    struct slice more = slice_take(io->input, ZIP_PREFIX + PROPERTIES - xz->header_length);
    slice_copy((char *)xz->header + xz->header_length, more);
    xz->header_length += more.length;
    io->input = slice_drop(io->input, more.length);
    if (xz->header_length < ZIP_PREFIX + PROPERTIES)
        return UNPACK_OK;
    memset(xz->header + xz->header_length, UINT8_MAX, sizeof(uint64_t));
    struct slice header = {(char *)xz->header + ZIP_PREFIX, sizeof xz->header - ZIP_PREFIX};
    return decompress(xz, &header, io);
}

static enum unpack_status step(void *state, struct decoder_io *io)
{
    struct xz *xz = state;
    if (!xz->started) {
        lzma_ret result = xz->format == FORMAT_XZ ? lzma_stream_decoder(&xz->stream, MEMORY_MAX, 0)
                                                  : lzma_alone_decoder(&xz->stream, MEMORY_MAX);
        if (result != LZMA_OK)
            return status_of(result);
        xz->started = true;
    }
    if (xz->format == FORMAT_ZIP && xz->header_length < ZIP_PREFIX + PROPERTIES)
        return read_zip_header(xz, io);
    return decompress(xz, &io->input, io);
}

const struct decoder DECODER_XZ = {open_xz, step, close_xz, .lag = LAG};
const struct decoder DECODER_LZMA = {open_lzma, step, close_xz, .lag = LAG};
const struct decoder DECODER_ZIP_LZMA = {open_zip_lzma, step, close_xz, .lag = LAG};
