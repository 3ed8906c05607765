#include "tokenizer/unpack/coding.h"

static const struct coding {
    const char *name;
    const struct decoder *decoder;
} CODINGS[] = {
    {"gzip", &DECODER_GZIP},
    {"x-gzip", &DECODER_GZIP},
    {"deflate", &DECODER_DEFLATE},
    {"br", &DECODER_BROTLI},
    {"zstd", &DECODER_ZSTD},
    {"identity", NULL},
    {"aws-chunked", &DECODER_AWS_CHUNKED},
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

const char *coding_list_parse(struct coding_list *list, struct slice value)
{
    *list = (struct coding_list){0};
    while (value.length) {
        struct slice name = slice_trim(slice_cut(&value, ','));
        if (!name.length)
            continue;
        const struct coding *coding = find(name);
        if (!coding)
            return "the content coding is none of gzip, deflate, br, zstd and aws-chunked";
        if (!coding->decoder)
            continue;
        if (list->count == CODING_STACK_MAX)
            return "the body has more than 5 content codings";
        list->is_framed |= coding->decoder == &DECODER_AWS_CHUNKED;
        list->decoders[list->count++] = coding->decoder;
    }
    return NULL;
}
