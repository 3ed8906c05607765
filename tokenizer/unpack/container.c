#include "tokenizer/unpack/container.h"

#include "tokenizer/unpack/internal.h"

enum {
    /* RFC 8878 section 3.1.2, and the same in LZ4. The magic's lowest four bits are free. */
    SKIPPABLE_MAGIC = 0x184d2a50,
    SKIPPABLE_HEADER = 8,
};

struct container_format {
    const char *name;
    enum container_status (*read)(struct container *container, struct decoder_io *io);
    const struct decoder *decoder; /* of a compressed file */
    struct slice magic;            /* with which a further member of that file begins */
    const char *problem;           /* of a kind that is not read */
};

static enum container_status read_one(struct container *container, struct decoder_io *io)
{
    return container->decoder ? reader_decode(container, io)
                              : reader_start(container, container->format->decoder);
}

/* Members that follow one another are one file, so a secret may lie across two. */
static enum container_status read_members(struct container *container, struct decoder_io *io)
{
    struct slice magic = container->format->magic;
    if (container->phase == READER_BETWEEN) {
        if (!slice_starts_with(io->input, slice_take(magic, io->input.length)))
            return CONTAINER_END;
        if (io->input.length < magic.length)
            return CONTAINER_HUNGRY;
    }
    enum container_status status = read_one(container, io);
    container->may_end = status == CONTAINER_END;
    container->phase = container->may_end ? READER_BETWEEN : READER_DECODING;
    return container->may_end ? CONTAINER_MORE : status;
}

static bool may_be_skippable(struct slice text)
{
    return (!text.length || (text.data[0] & 0xf0) == (SKIPPABLE_MAGIC & 0xf0)) &&
           slice_starts_with(SLICE("\x2a\x4d\x18"), slice_drop(slice_take(text, 4), 1));
}

static enum container_status read_frames(struct container *container, struct decoder_io *io)
{
    if (container->phase != READER_BETWEEN || !may_be_skippable(io->input))
        return read_members(container, io);
    if (io->input.length < SKIPPABLE_HEADER)
        return CONTAINER_HUNGRY;
    container->skip = SKIPPABLE_HEADER + reader_little_endian(io->input, 4, 4);
    return CONTAINER_MORE;
}

/* A stream has no end mark. It ends before a chunk of a type that is reserved, as text is. */
static enum container_status read_snappy(struct container *container, struct decoder_io *io)
{
    bool is_reserved = io->input.length && (int8_t)io->input.data[0] > 1;
    if (container->phase == READER_BETWEEN && (is_reserved || !io->input.length))
        return is_reserved ? CONTAINER_END : CONTAINER_HUNGRY;
    return read_members(container, io);
}

#define MAGIC(literal) .magic = {literal, sizeof(literal) - 1}
#define NOT_OPENED(what) .problem = "it holds " what ", which cannot be opened"

static const struct container_format KINDS[] = {
    [CONTAINER_GZIP] = {"gzip", read_members, &DECODER_GZIP, MAGIC("\x1f\x8b\x08")},
    [CONTAINER_ZLIB] = {"zlib", read_one, .decoder = &DECODER_DEFLATE},
    [CONTAINER_ZSTD] = {"zstd", read_frames, &DECODER_ZSTD, MAGIC("\x28\xb5\x2f\xfd")},
    [CONTAINER_XZ] = {"xz", read_members, &DECODER_XZ, MAGIC("\3757zXZ\0")},
    [CONTAINER_LZMA] = {"lzma", read_one, .decoder = &DECODER_LZMA},
    [CONTAINER_BZIP2] = {"bzip2", read_members, &DECODER_BZIP2, MAGIC("BZh")},
    [CONTAINER_LZ4] = {"lz4", read_frames, &DECODER_LZ4, MAGIC("\x04\x22\x4d\x18")},
    [CONTAINER_SNAPPY] = {"snappy", read_snappy, &DECODER_SNAPPY, MAGIC("")},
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
        .format = &KINDS[kind],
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
    decoder_close((*container)->decoder, (*container)->budget, (*container)->decoder_state);
    unpack_free((*container)->budget, *container);
    *container = NULL;
}

enum container_status container_step(struct container *container, struct decoder_io *io)
{
    if (!container->format->read)
        return CONTAINER_UNSUPPORTED;
    size_t skipped =
        container->skip < io->input.length ? (size_t)container->skip : io->input.length;
    io->input = slice_drop(io->input, skipped);
    container->skip -= skipped;
    return container->skip ? CONTAINER_HUNGRY : container->format->read(container, io);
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
