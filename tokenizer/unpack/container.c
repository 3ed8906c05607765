#include "tokenizer/unpack/container.h"

#include "tokenizer/unpack/reader.h"

enum {
    /* RFC 8878 section 3.1.2. The magic's lowest four bits are free. */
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

static enum container_status read_zstd(struct container *container, struct decoder_io *io)
{
    if (container->phase == READER_BETWEEN) {
        if (io->input.length < SKIPPABLE_HEADER)
            return CONTAINER_HUNGRY;
        if (reader_little_endian(io->input, 0, 4) >> 4 == SKIPPABLE_MAGIC >> 4) {
            container->skip = SKIPPABLE_HEADER + reader_little_endian(io->input, 4, 4);
            return CONTAINER_MORE;
        }
    }
    return read_members(container, io, &DECODER_ZSTD, SLICE("\x28\xb5\x2f\xfd"));
}

static const struct {
    const char *name;
    enum container_status (*read)(struct container *container, struct decoder_io *io);
} KINDS[] = {
    [CONTAINER_GZIP] = {"gzip", read_gzip}, [CONTAINER_ZSTD] = {"zstd", read_zstd},
    [CONTAINER_ZIP] = {"zip", zip_read},    [CONTAINER_TAR] = {"tar", tar_read},
    [CONTAINER_PACK] = {"git", pack_read},  [CONTAINER_BASE64] = {"base64", base64_read},
    [CONTAINER_XZ] = {"xz", NULL},          [CONTAINER_BZIP2] = {"bzip2", NULL},
    [CONTAINER_7Z] = {"7z", NULL},          [CONTAINER_RAR] = {"rar", NULL},
    [CONTAINER_LZ4] = {"lz4", NULL},
};

struct container *container_new(enum container_kind kind, struct slice before,
                                struct budget *budget)
{
    struct container *container = unpack_allocate(budget, sizeof *container);
    if (!container)
        return NULL;
    *container = (struct container){.kind = kind, .budget = budget};
    if (kind == CONTAINER_TAR)
        tar_start(container, before);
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
        return CONTAINER_UNREADABLE;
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

bool container_expands(const struct container *container)
{
    return container->decoder != NULL;
}

size_t container_closing_work(const struct container *container)
{
    /* A frame of ten bytes can ask for the largest window. */
    return container->decoder == &DECODER_ZSTD ? (size_t)1 << DECODER_ZSTD_WINDOW_LOG_MAX : 0;
}

const char *container_kind_name(enum container_kind kind)
{
    return KINDS[kind].name;
}
