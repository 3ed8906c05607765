#include "tokenizer/unpack/container.h"

#include "tokenizer/unpack/expansion.h"
#include "tokenizer/unpack/reader.h"

enum {
    /* RFC 8878 section 3.1.2, and the same in LZ4. The magic's lowest four bits are free. */
    SKIPPABLE_MAGIC = 0x184d2a50,
    SKIPPABLE_HEADER = 8,
};

/* Members that follow one another are one file, so a secret may lie across two. */
static enum container_status read_members(struct container *container, struct decoder_io *io,
                                          const struct decoder *decoder, struct slice magic)
{
    if (container->phase == READER_HEADER)
        return reader_start(container, decoder);
    if (container->phase == READER_BETWEEN) {
        if (!slice_starts_with(io->input, slice_take(magic, io->input.length)))
            return CONTAINER_END;
        if (io->input.length < magic.length)
            return CONTAINER_HUNGRY;
    }
    enum container_status status = reader_decode(container, io);
    container->may_end = status == CONTAINER_END;
    container->phase = container->may_end ? READER_BETWEEN : READER_DECODING;
    return container->may_end ? CONTAINER_MORE : status;
}

static enum container_status read_gzip(struct container *container, struct decoder_io *io)
{
    return read_members(container, io, &DECODER_GZIP, SLICE("\x1f\x8b\x08"));
}

static bool may_be_skippable(struct slice text)
{
    return (!text.length || (text.data[0] & 0xf0) == (SKIPPABLE_MAGIC & 0xf0)) &&
           slice_starts_with(SLICE("\x2a\x4d\x18"), slice_drop(slice_take(text, 4), 1));
}

static enum container_status read_frames(struct container *container, struct decoder_io *io,
                                         const struct decoder *decoder, struct slice magic)
{
    if (container->phase != READER_BETWEEN || !may_be_skippable(io->input))
        return read_members(container, io, decoder, magic);
    if (io->input.length < SKIPPABLE_HEADER)
        return CONTAINER_HUNGRY;
    container->skip = SKIPPABLE_HEADER + reader_little_endian(io->input, 4, 4);
    return CONTAINER_MORE;
}

static enum container_status read_zstd(struct container *container, struct decoder_io *io)
{
    return read_frames(container, io, &DECODER_ZSTD, SLICE("\x28\xb5\x2f\xfd"));
}

static enum container_status read_lz4(struct container *container, struct decoder_io *io)
{
    return read_frames(container, io, &DECODER_LZ4, SLICE("\x04\x22\x4d\x18"));
}

static enum container_status read_xz(struct container *container, struct decoder_io *io)
{
    return read_members(container, io, &DECODER_XZ, SLICE("\3757zXZ\0"));
}

static enum container_status read_bzip2(struct container *container, struct decoder_io *io)
{
    return read_members(container, io, &DECODER_BZIP2, SLICE("BZh"));
}

/* A stream has no end mark. It ends before a chunk of a type that is reserved, as text is. */
static enum container_status read_snappy(struct container *container, struct decoder_io *io)
{
    bool is_reserved = io->input.length && (int8_t)io->input.data[0] > 1;
    if (container->phase == READER_BETWEEN && (is_reserved || !io->input.length))
        return is_reserved ? CONTAINER_END : CONTAINER_HUNGRY;
    return read_members(container, io, &DECODER_SNAPPY, SLICE(""));
}

static enum container_status read_zlib(struct container *container, struct decoder_io *io)
{
    return container->decoder ? reader_decode(container, io)
                              : reader_start(container, &DECODER_DEFLATE);
}

static enum container_status read_lzma(struct container *container, struct decoder_io *io)
{
    return container->decoder ? reader_decode(container, io)
                              : reader_start(container, &DECODER_LZMA);
}

#define NOT_OPENED(what) .problem = "it holds " what ", which cannot be opened"

static const struct {
    const char *name;
    enum container_status (*read)(struct container *container, struct decoder_io *io);
    const char *problem;
} KINDS[] = {
    [CONTAINER_GZIP] = {"gzip", .read = read_gzip},
    [CONTAINER_ZLIB] = {"zlib", .read = read_zlib},
    [CONTAINER_ZSTD] = {"zstd", .read = read_zstd},
    [CONTAINER_XZ] = {"xz", .read = read_xz},
    [CONTAINER_LZMA] = {"lzma", .read = read_lzma},
    [CONTAINER_BZIP2] = {"bzip2", .read = read_bzip2},
    [CONTAINER_LZ4] = {"lz4", .read = read_lz4},
    [CONTAINER_SNAPPY] = {"snappy", .read = read_snappy},
    [CONTAINER_ZIP] = {"zip", .read = zip_read},
    [CONTAINER_TAR] = {"tar", .read = tar_read},
    [CONTAINER_PACK] = {"git", .read = pack_read},
    [CONTAINER_SIDE_BAND] = {"side-band", .read = side_band_read},
    [CONTAINER_BASE64] = {"base64", .read = base64_read},
    [CONTAINER_7Z] = {"7z", NOT_OPENED("a 7z archive")},
    [CONTAINER_RAR] = {"rar", NOT_OPENED("a RAR archive")},
    [CONTAINER_CAB] = {"cab", NOT_OPENED("a cabinet (.cab)")},
    [CONTAINER_LZIP] = {"lzip", NOT_OPENED("lzip data")},
    [CONTAINER_LZOP] = {"lzop", NOT_OPENED("lzop data")},
    [CONTAINER_COMPRESS] = {"compress", NOT_OPENED("data from compress (.Z)")},
    [CONTAINER_DICTIONARY] = {"dictionary", NOT_OPENED("data in the coding dcb or dcz")},
    [CONTAINER_SQUASHFS] = {"squashfs", NOT_OPENED("a SquashFS image")},
    [CONTAINER_LEGACY] = {"legacy", NOT_OPENED("a legacy frame of LZ4 or zstd")},
};

struct container *container_new(enum container_kind kind, struct slice before,
                                struct budget *budget)
{
    struct container *container = unpack_allocate(budget, sizeof *container);
    if (!container)
        return NULL;
    *container = (struct container){
        .kind = kind,
        .budget = budget,
        .problem = KINDS[kind].problem,
    };
    if (kind == CONTAINER_TAR)
        tar_start(container, before);
    if (kind == CONTAINER_SIDE_BAND)
        container->left = side_band_size_in(before);
    return container;
}

void container_free(struct container **container)
{
    if (!*container)
        return;
    if ((*container)->decoder_state)
        (*container)->decoder->close((*container)->decoder_state);
    unpack_free((*container)->budget, *container);
    *container = NULL;
}

enum container_status container_step(struct container *container, struct decoder_io *io)
{
    if (!KINDS[container->kind].read)
        return CONTAINER_UNSUPPORTED;
    size_t skipped =
        container->skip < io->input.length ? (size_t)container->skip : io->input.length;
    io->input = slice_drop(io->input, skipped);
    container->skip -= skipped;
    return container->skip ? CONTAINER_HUNGRY : KINDS[container->kind].read(container, io);
}

bool container_is_settled(const struct container *container)
{
    return !container->unsettled;
}

bool container_may_end(const struct container *container)
{
    return container->may_end && !container->skip;
}

uint64_t container_cost(const struct container *container, const struct decoder_io *io)
{
    return expansion_cost(container->decoder, (struct slice){io->output, io->made}) + io->discarded;
}

size_t container_lag(const struct container *container)
{
    return container->decoder && container->phase != READER_BETWEEN ? container->decoder->lag : 0;
}

size_t container_waste(const struct container *container)
{
    return container->decoder ? container->decoder->unseen : 0;
}

const char *container_problem(const struct container *container)
{
    return container->problem;
}

const char *container_kind_name(enum container_kind kind)
{
    return KINDS[kind].name;
}
