#include "tokenizer/unpack/coding.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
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
        /* Parameters and quotes are dropped: the field does not allow them, but some add them. */
        struct slice item = slice_cut(&value, ',');
        struct slice name = slice_trim(slice_cut(&item, ';'));
        name = slice_drop(name, slice_starts_with(name, SLICE("\"")));
        name.length -= slice_ends_with(name, SLICE("\""));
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

/*
 * No decoder reads a body that this takes for text, so it must hold of nothing that an encoder
 * writes. Encoders copy short text as it is, after a header that may have no control character. An
 * event therefore counts only from its first byte. Snappy and raw deflate can spell a line of
 * ASCII.
 */
static bool is_text(const struct decoder *labelled, struct slice start)
{
    bool is_ascii = true;
    for (size_t i = 0; i < start.length; i++) {
        uint8_t byte = (uint8_t)start.data[i];
        if (byte < ' ' && !ascii_is_one_of(start.data[i], "\t\r\n"))
            return false;
        is_ascii &= byte <= '~';
    }
    static const char *const event_fields[] = {"", "data", "event", "id", "retry", NULL};
    if (slice_is_among_nocase(slice_take(start, slice_find_byte(start, ':')), event_fields) &&
        (slice_ends_with(start, SLICE("\n\n")) || slice_ends_with(start, SLICE("\r\n\r\n"))))
        return true;
    return labelled == &DECODER_BROTLI && is_ascii && start.length >= RELABEL_START_LENGTH;
}

/*
 * Brotli and raw deflate have no signature, and may take any bytes for their own for a long while.
 * They would keep events waiting, and pass another coding unread. So the first bytes count for more
 * than the label, which is tried second.
 */
bool relabel_by_start(struct relabel *relabel, struct coding_list *list, struct slice start)
{
    const struct decoder **outermost = &list->decoders[list->count - 1];
    const struct decoder *shown = coding_by_signature(start);
    if (is_text(*outermost, start)) {
        list->count = 0;
    } else if (shown && shown != *outermost) {
        const struct decoder **place = list->decoders;
        while (place < outermost && *place != shown)
            place++;
        relabel->displaced = place == outermost ? *outermost : NULL;
        *place = *outermost;
        *outermost = shown;
    } else {
        return false;
    }
    relabel->changes++;
    return true;
}

void relabel_after_failure(struct relabel *relabel, struct coding_list *list, size_t level)
{
    const struct decoder **decoders = list->decoders;
    size_t inner = list->count - 1 - level;
    const struct decoder *failed = decoders[inner];
    relabel->changes++;
    relabel->tries = level == relabel->level ? relabel->tries : 0;
    relabel->level = level;
    if (relabel->displaced && !level) {
        decoders[inner] = relabel->displaced;
        relabel->displaced = NULL;
    }
    while (decoders[inner] == failed && relabel->tries++ < inner) {
        memmove(decoders + 1, decoders, inner * sizeof(const struct decoder *));
        decoders[0] = failed;
    }
    if (decoders[inner] != failed)
        return;
    memmove(decoders, decoders + inner + 1, level * sizeof(const struct decoder *));
    list->count = level;
    list->is_too_long = false;
}
