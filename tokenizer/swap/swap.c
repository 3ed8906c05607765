#include "tokenizer/swap/swap.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/swap/slot.h"

enum {
    /* Far above the longest head and held body, with every secret at its most escaped. */
    SWAPPED_LENGTH_MAX = 8 * 1024 * 1024
};

/* The swaps that fall in one text, in rising order. */
struct swap_run {
    const struct swap *swaps;
    size_t count;
    struct slice *text;
    size_t start, end; /* of the result, in the output */
};

static int order_of(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int compare_swaps(const void *left, const void *right)
{
    const struct swap *a = left;
    const struct swap *b = right;
    if (a->site != b->site)
        return order_of(a->site, b->site);
    return a->field != b->field ? order_of(a->field, b->field) : order_of(a->offset, b->offset);
}

static void append_secret(struct buffer *out, const struct swap *swap)
{
    struct slice value = secret_expose(swap->value);
    if (swap->site == SWAP_JSON)
        json_append_string(out, value);
    else if (swap->site == SWAP_FORM)
        percent_encode(out, value, "");
    /* A colon is plain in a path and a query (RFC 3986 section 3.3), and routers expect it. */
    else if (swap->site == SWAP_TARGET)
        percent_encode(out, value, ":");
    else
        buffer_append(out, value);
}

static bool splice(struct buffer *out, struct slice text, const struct swap_run *run)
{
    size_t done = 0;
    for (const struct swap *swap = run->swaps; swap < run->swaps + run->count; swap++) {
        if (swap->offset < done || swap->offset > text.length ||
            swap->length > text.length - swap->offset)
            return false;
        buffer_append(out, slice_drop(slice_take(text, swap->offset), done));
        append_secret(out, swap);
        done = swap->offset + swap->length;
    }
    buffer_append(out, slice_drop(text, done));
    return !out->failed;
}

static bool splice_basic(struct buffer *out, struct slice value, const struct swap_run *run)
{
    SCOPED(buffer_release) struct buffer sent = BUFFER_UP_TO(value.length);
    SCOPED(buffer_release) struct buffer credentials = BUFFER_UP_TO(SWAPPED_LENGTH_MAX);
    if (!slot_decode_basic(value, &sent) || !splice(&credentials, buffer_view(&sent), run))
        return false;
    buffer_append(out, slice_take(value, (size_t)(slot_basic_token(value).data - value.data)));
    base64_encode(out, buffer_view(&credentials));
    return !out->failed;
}

static struct slice *text_of(struct swapped *out, const struct swap *swap)
{
    if (swap->site == SWAP_TARGET)
        return &out->message.target;
    if (swap->site == SWAP_FORM || swap->site == SWAP_JSON)
        return &out->message.body;
    size_t count = out->message.field_count;
    if (swap->field >= count)
        return NULL;
    /* The agent's fields are only read, so the first swap in one of them copies them all. */
    if (!out->fields) {
        out->fields = calloc(count, sizeof *out->fields);
        if (!out->fields)
            return NULL;
        out->message.fields = memcpy(out->fields, out->message.fields, count * sizeof *out->fields);
    }
    return &out->fields[swap->field].value;
}

bool swap_apply(const struct swap_plan *plan, const struct swap_message *sent, struct swapped *out)
{
    swap_release(out);
    out->message = *sent;
    out->text = BUFFER_UP_TO(SWAPPED_LENGTH_MAX);

    struct swap_plan sorted = *plan;
    qsort(sorted.swaps, sorted.count, sizeof *sorted.swaps, compare_swaps);
    struct swap_run runs[SWAPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < sorted.count; i++) {
        const struct swap *swap = &sorted.swaps[i];
        if (!i || swap->site != swap[-1].site || swap->field != swap[-1].field)
            runs[count++] = (struct swap_run){.swaps = swap, .text = text_of(out, swap)};
        runs[count - 1].count++;
    }
    for (struct swap_run *run = runs; run < runs + count; run++) {
        run->start = buffer_length(&out->text);
        if (!run->text ||
            !(run->swaps->site == SWAP_BASIC ? splice_basic(&out->text, *run->text, run)
                                             : splice(&out->text, *run->text, run)))
            return false;
        run->end = buffer_length(&out->text);
    }
    /* Only now has the output stopped moving. */
    for (size_t i = 0; i < count; i++)
        *runs[i].text = slice_drop(slice_take(buffer_view(&out->text), runs[i].end), runs[i].start);
    return true;
}

void swap_release(struct swapped *swapped)
{
    buffer_release(&swapped->text);
    free(swapped->fields);
    *swapped = (struct swapped){0};
}
