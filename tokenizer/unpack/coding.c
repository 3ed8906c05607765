#include "tokenizer/unpack/coding.h"

#include <string.h>

#include "tokenizer/unpack/container.h"

enum {
    /* Enough for the check of any signature. */
    SIGNATURE_REACH = 64
};

static const struct coding {
    const char *name;
    const struct decoder *decoder;
} CODINGS[] = {
    {"gzip", &DECODER_GZIP},
    {"x-gzip", &DECODER_GZIP},
    {"deflate", &DECODER_DEFLATE},
    {"x-deflate", &DECODER_DEFLATE},
    {"zlib", &DECODER_DEFLATE},
    {"br", &DECODER_BROTLI},
    {"brotli", &DECODER_BROTLI},
    {"zstd", &DECODER_ZSTD},
    {"zstd1", &DECODER_ZSTD}, /* Datadog's */
    {"snappy", &DECODER_SNAPPY},
    {"x-snappy-framed", &DECODER_SNAPPY},
    {"lz4", &DECODER_LZ4},
    {"xz", &DECODER_XZ},
    {"bzip2", &DECODER_BZIP2},
    {"x-bzip2", &DECODER_BZIP2},
    {"bz2", &DECODER_BZIP2},
    {"aws-chunked", &DECODER_AWS_CHUNKED},
    {"identity", NULL},
    /* Senders put these here by mistake. Each says that the bytes stand for themselves. */
    {"none", NULL},
    {"utf-8", NULL},
    {"utf8", NULL},
    {"us-ascii", NULL},
    {"iso-8859-1", NULL},
    {"binary", NULL},
    {"text", NULL},
    {"7bit", NULL},
    {"8bit", NULL},
    {"amz-1.0", NULL}, /* some of Amazon's APIs require it of plain JSON */
};

static const struct coding *find(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(CODINGS); i++) {
        if (slice_equal_nocase(name, slice_of(CODINGS[i].name)))
            return &CODINGS[i];
    }
    return NULL;
}

bool coding_is_known(struct slice name)
{
    const struct coding *coding = find(name);
    return coding && coding->decoder != &DECODER_AWS_CHUNKED;
}

const char *coding_name(const struct decoder *decoder)
{
    const struct coding *coding = CODINGS;
    while (coding->decoder != decoder)
        coding++;
    return coding->name;
}

const struct decoder *coding_by_signature(struct slice start)
{
    struct signature found =
        signature_find(slice_take(start, SIGNATURE_REACH),
                       (struct surroundings){.is_start = true, .more_follows = true});
    if (found.result != SIGNATURE_FOUND || found.offset)
        return NULL;
    const struct coding *coding = find(slice_of(container_kind_name(found.kind)));
    return coding ? coding->decoder : NULL;
}

/* Without parameters and quotes, which the field does not allow and some senders add. */
static struct slice next_label(struct slice *value)
{
    struct slice item = slice_cut(value, ',');
    struct slice name = slice_trim(slice_cut(&item, ';'));
    name = slice_drop(name, slice_starts_with(name, SLICE("\"")));
    name.length -= slice_ends_with(name, SLICE("\""));
    return name;
}

static void push(struct coding_list *list, const struct decoder *decoder)
{
    if (list->count == CODING_STACK_MAX) {
        list->is_too_long = true;
        memmove(list->decoders, list->decoders + 1, --list->count * sizeof(const struct decoder *));
    }
    list->is_framed |= decoder == &DECODER_AWS_CHUNKED || decoder == &DECODER_SNAPPY;
    list->decoders[list->count++] = decoder;
}

const char *coding_list_parse(struct coding_list *list, struct slice value)
{
    *list = (struct coding_list){0};
    size_t chunkings = 0;
    while (value.length) {
        struct slice name = next_label(&value);
        const struct coding *coding = find(name);
        if (coding && coding->decoder == &DECODER_AWS_CHUNKED)
            chunkings++;
        else if (coding && coding->decoder)
            push(list, coding->decoder);
        else if (name.length && !slice_equal_nocase(name, SLICE("identity")))
            list->has_stray = true;
        if (!coding && name.length)
            list->unknown = name;
    }
    /* AWS's clients list it first or last, and always apply it last. */
    if (chunkings)
        push(list, &DECODER_AWS_CHUNKED);
    if (list->unknown.length)
        return "its content coding is none that can be read";
    if (chunkings > 1)
        return "it lists aws-chunked twice";
    return list->count > CODING_EXACT_MAX ? "the body has more than 5 content codings" : NULL;
}

bool coding_is_none(struct slice value)
{
    struct coding_list list;
    return !coding_list_parse(&list, value) && !list.count;
}
