#include "tokenizer/unpack/relabel.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

static bool starts_event(struct slice start)
{
    static const char *const fields[] = {"", "data", "event", "id", "retry", NULL};
    return slice_is_among_nocase(slice_cut(&start, ':'), fields);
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
    if (starts_event(start) &&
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
