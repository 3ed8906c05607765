#include "proxy/http/http1_inflater.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    OUTPUT_SIZE = 16 * 1024,
    GZIP_OR_ZLIB = 32,
};

struct http1_inflater {
    z_stream stream;
    char output[OUTPUT_SIZE];
};

/* zlib's window holds decoded text, which may be a secret. */
static void wipe_and_free(void *context, void *memory)
{
    (void)context;
    explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

struct http1_inflater *http1_inflater_new(void)
{
    struct http1_inflater *inflater = calloc(1, sizeof *inflater);
    if (!inflater)
        return NULL;
    inflater->stream.zfree = wipe_and_free;
    if (inflateInit2(&inflater->stream, MAX_WBITS + GZIP_OR_ZLIB) != Z_OK)
        http1_inflater_free(&inflater);
    return inflater;
}

void http1_inflater_free(struct http1_inflater **inflater)
{
    if (!*inflater)
        return;
    (void)inflateEnd(&(*inflater)->stream);
    wipe_and_free(NULL, *inflater);
    *inflater = NULL;
}

bool http1_inflater_step(struct http1_inflater *inflater, struct slice *input, struct slice *output)
{
    z_stream *stream = &inflater->stream;
    stream->next_in = (Bytef *)input->data;
    stream->avail_in = (uInt)input->length;
    stream->next_out = (Bytef *)inflater->output;
    stream->avail_out = OUTPUT_SIZE;
    int code = inflate(stream, Z_NO_FLUSH);
    *input = slice_drop(*input, input->length - stream->avail_in);
    *output = (struct slice){inflater->output, OUTPUT_SIZE - stream->avail_out};
    if (code == Z_STREAM_END)
        code = inflateReset(stream); /* Another member of gzip may follow. */
    return code == Z_OK || code == Z_BUF_ERROR;
}

bool http1_inflater_is_done(const struct http1_inflater *inflater)
{
    return inflater->stream.total_in == 0;
}
