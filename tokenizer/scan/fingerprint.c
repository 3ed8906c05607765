#include "tokenizer/scan/fingerprint.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/form.h"
#include "tokenizer/scan/view.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

enum {
    /* The two sizes of the windows that are hashed. */
    LONG = 8,
    SHORT = SECRET_LENGTH_MIN,
    /* The least text that gives a long part away, or a placeholder, and how many windows it has. */
    STRETCH = SHAPE_PRIVATE_MIN,
    LONGS_IN_STRETCH = STRETCH - LONG + 1,
    SHORTS_IN_PLACEHOLDER = PLACEHOLDER_LENGTH_MIN - SHORT + 1,
};

_Static_assert(FINGERPRINT_SIZE == crypto_shorthash_BYTES &&
                   FINGERPRINT_KEY_SIZE == crypto_shorthash_KEYBYTES,
               "a fingerprint is a SipHash");
_Static_assert((int)LONG <= PLACEHOLDER_LENGTH_MIN, "every placeholder has a long window");

/* The first byte of what is hashed, which keeps the two kinds apart in one table. */
enum fingerprint_kind {
    OF_VALUE = 'v',
    OF_PLACEHOLDER = 'p',
};

struct window_hasher {
    const struct fingerprint_key *key;
    struct buffer *out;
    size_t start; /* of this call's fingerprints in `out` */
};

struct fingerprint {
    char bytes[FINGERPRINT_SIZE];
};

static struct slice last(struct slice text, size_t length)
{
    return slice_drop(text, text.length > length ? text.length - length : 0);
}

/* A scan may ignore a value's case, and reads a plus sign as a space, so those are folded. */
static struct fingerprint hash(const struct window_hasher *hasher, enum fingerprint_kind kind,
                               struct slice window)
{
    char input[1 + LONG] = {(char)kind};
    slice_copy(input + 1, window);
    for (size_t i = 1; kind == OF_VALUE && i <= window.length; i++)
        input[i] = (char)(input[i] == ' ' ? '+' : ascii_lower(input[i]));
    struct fingerprint result;
    crypto_shorthash((unsigned char *)result.bytes, (const unsigned char *)input, 1 + window.length,
                     hasher->key->bytes);
    explicit_bzero(input, sizeof input);
    return result;
}

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, FINGERPRINT_SIZE);
}

static void add(const struct window_hasher *hasher, struct fingerprint fingerprint)
{
    struct slice bytes = {fingerprint.bytes, FINGERPRINT_SIZE};
    if (!slice_ends_with(slice_drop(buffer_view(hasher->out), hasher->start), bytes))
        buffer_append(hasher->out, bytes);
}

static void drop_repeats(const struct window_hasher *hasher)
{
    size_t count = (buffer_length(hasher->out) - hasher->start) / FINGERPRINT_SIZE;
    if (!count)
        return;
    struct fingerprint *all = (void *)(buffer_bytes(hasher->out) + hasher->start);
    qsort(all, count, sizeof *all, compare);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (compare(&all[i], &all[kept - 1]) != 0)
            all[kept++] = all[i];
    }
    buffer_truncate(hasher->out, hasher->start + kept * FINGERPRINT_SIZE);
}

/*
 * Of each stretch, the long window with the lowest hash ("winnowing"). Two texts that share a
 * stretch choose the same window in it, and neighbouring stretches mostly choose the same one, so
 * both the store and a query get by with a fifth of the windows.
 */
static void add_stretches(const struct window_hasher *hasher, struct slice text)
{
    if (text.length < STRETCH)
        return;
    struct fingerprint recent[LONGS_IN_STRETCH];
    for (size_t at = 0; at + LONG <= text.length; at++) {
        recent[at % LONGS_IN_STRETCH] =
            hash(hasher, OF_VALUE, (struct slice){text.data + at, LONG});
        if (at + LONG < STRETCH)
            continue;
        const struct fingerprint *lowest = recent;
        for (size_t i = 1; i < LONGS_IN_STRETCH; i++)
            lowest = compare(&recent[i], lowest) < 0 ? &recent[i] : lowest;
        add(hasher, *lowest);
    }
}

/*
 * Each short window. Those that are not printable ASCII all share one fingerprint, since few short
 * values end so, and nearly all of what ordinary words decode to does.
 */
static void add_shorts(const struct window_hasher *hasher, struct slice text)
{
    size_t printable = 0;
    for (size_t end = 1; end <= text.length; end++) {
        char c = text.data[end - 1];
        printable = c >= ' ' && c <= '~' ? printable + 1 : 0;
        if (end >= SHORT)
            add(hasher, hash(hasher, OF_VALUE,
                             last(slice_take(text, end), printable >= SHORT ? SHORT : 0)));
    }
}

static void add_placeholder_windows(const struct window_hasher *hasher, struct slice text,
                                    size_t size, size_t stride)
{
    for (size_t at = 0; at + size <= text.length; at += stride)
        add(hasher, hash(hasher, OF_PLACEHOLDER, (struct slice){text.data + at, size}));
}

/* Every stretch that begins in a long block, which is what placeholder_reveals looks for. */
static struct slice stretches_of(const struct shape_block *block)
{
    return slice_take((struct slice){block->text.data, block->text.length + block->after},
                      block->text.length + STRETCH - 1);
}

/* For text that is only ever found whole. Its end is the least likely to be a public prefix. */
static void file_whole(const struct window_hasher *hasher, struct slice text)
{
    if (text.length >= STRETCH)
        add_stretches(hasher, last(text, STRETCH));
    else
        add_shorts(hasher, last(text, SHORT));
}

/* The spellings are those that a matcher indexes, since no decoding leads back from them. */
static void file_block(void *context, const struct shape_block *block)
{
    if (block->is_short)
        file_whole(context, block->text);
    else
        add_stretches(context, stretches_of(block));

    struct escaped spellings[ESCAPER_COUNT];
    size_t count = 1;
    if (block->is_number)
        escaper_spell_number(slice_take(block->text, SHAPE_PRIVATE_MIN), spellings);
    else
        count = escaper_spell(block->text, spellings);
    for (size_t i = 0; i < count; i++)
        file_whole(context, (struct slice){spellings[i].bytes, spellings[i].length});
    explicit_bzero(spellings, sizeof spellings);
}

void fingerprints_of_value(const struct fingerprint_key *key, const struct secret *value,
                           struct buffer *out)
{
    struct window_hasher hasher = {key, out, buffer_length(out)};
    bool failed = shape_read(secret_expose(value), file_block, &hasher).failed;
    out->failed |= failed;
    drop_repeats(&hasher);
}

static void query_text(void *context, struct slice text)
{
    add_stretches(context, text);
    add_shorts(context, text);
}

void fingerprints_for_text(const struct fingerprint_key *key, struct slice text, struct buffer *out)
{
    struct window_hasher hasher = {key, out, buffer_length(out)};
    SCOPED(view_release) struct view view = view_mapped(text);
    bool failed = false;
    for (bool more = !view.failed; more; more = view_peel(&view)) {
        query_text(&hasher, view.text);
        SCOPED(buffer_release) struct buffer reversed = BUFFER_UP_TO(text.length);
        for (size_t i = view.text.length; i > 0; i--)
            buffer_append_byte(&reversed, view.text.data[i - 1]);
        add_stretches(&hasher, buffer_view(&reversed));
        failed |= reversed.failed || !form_decode_all(view.text, query_text, &hasher);
    }
    out->failed |= failed || view.failed;
    drop_repeats(&hasher);
}

/*
 * The long window at its end serves a text that holds the placeholder. The short ones serve a text
 * that it holds: they lie so close that any piece as long as the shortest placeholder has one.
 */
void fingerprints_of_placeholder(const struct fingerprint_key *key, struct slice placeholder,
                                 struct buffer *out)
{
    struct window_hasher hasher = {key, out, buffer_length(out)};
    add_placeholder_windows(&hasher, last(placeholder, LONG), LONG, 1);
    add_placeholder_windows(&hasher, placeholder, SHORT, SHORTS_IN_PLACEHOLDER);
    drop_repeats(&hasher);
}

static void query_block(void *context, const struct shape_block *block)
{
    if (!block->is_short)
        add_placeholder_windows(context, stretches_of(block), SHORT, 1);
}

void fingerprints_for_value(const struct fingerprint_key *key, const struct secret *value,
                            struct buffer *out)
{
    struct window_hasher hasher = {key, out, buffer_length(out)};
    add_placeholder_windows(&hasher, last(secret_expose(value), LONG), LONG, 1);
    bool failed = shape_read(secret_expose(value), query_block, &hasher).failed;
    out->failed |= failed;
    drop_repeats(&hasher);
}

void fingerprints_for_placeholder(const struct fingerprint_key *key, struct slice placeholder,
                                  struct buffer *out)
{
    struct window_hasher hasher = {key, out, buffer_length(out)};
    add_placeholder_windows(&hasher, placeholder, LONG, 1);
    add_placeholder_windows(&hasher, last(placeholder, PLACEHOLDER_LENGTH_MIN), SHORT, 1);
    drop_repeats(&hasher);
}
