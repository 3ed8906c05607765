#include "proxy/action/model_url.h"

#include "proxy/base/address.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/buffer.h"

/* The id of a file that was uploaded to Gemini has the form of a URL. */
#define GEMINI_FILES SLICE("https://generativelanguage.googleapis.com/v1beta/files/")

static const struct {
    const char *scheme, *domain;
} stores[] = {
    {"gs://", "storage.googleapis.com"},
    {"s3://", "s3.amazonaws.com"},
};

static struct slice start_of(const struct model_url *url)
{
    return slice_take((struct slice){url->start, sizeof url->start}, url->length);
}

void model_url_append(struct model_url *url, struct slice piece)
{
    size_t kept = start_of(url).length;
    slice_copy(url->start + kept, slice_take(piece, sizeof url->start - kept));
    url->length += piece.length;
}

static bool is_alnum_or(struct slice text, const char *others)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_alnum(text.data[i]) && !ascii_is_one_of(text.data[i], others))
            return false;
    }
    return true;
}

bool model_url_is_inline(const struct model_url *url)
{
    /* With neither a colon nor a dot, a text has no scheme and names no host. */
    const struct slice text = start_of(url);
    return slice_starts_with_nocase(text, SLICE("data:")) || is_alnum_or(text, "+/=-_\r\n");
}

static void add_object(struct actions *actions, struct slice path, const char *domain)
{
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(path.length + AUTHORITY_TEXT_SIZE);
    struct slice bucket = slice_cut(&path, '/');
    buffer_printf(&url, "https://%.*s.%s/", SLICE_ARGS(bucket), domain);
    buffer_append(&url, path);
    if (url.failed || !is_alnum_or(bucket, "-_."))
        actions_add_unknown(actions, ACTION_FETCH);
    else
        actions_add_fetch(actions, buffer_view(&url), FETCH_READS);
}

/* In a URL that is cut short of that, what looks like the host may be a user's name. */
static bool has_end_of_host(struct slice text)
{
    text = slice_drop(text, slice_find(text, SLICE("://")) + strlen("://"));
    return slice_contains(text, SLICE("/")) || slice_contains(text, SLICE("?"));
}

void model_url_add_fetch(const struct model_url *url, enum fetch_use use, struct actions *actions)
{
    const struct slice text = start_of(url);
    const bool is_cut = text.length < url->length;
    const bool is_file_id = !is_cut && slice_starts_with(text, GEMINI_FILES) &&
                            is_alnum_or(slice_drop(text, GEMINI_FILES.length), "-");
    if (use == FETCH_READS && (is_file_id || model_url_is_inline(url)))
        return;
    if (is_cut && !has_end_of_host(text)) {
        actions_add_unknown(actions, ACTION_FETCH);
        return;
    }
    for (size_t i = 0; use == FETCH_READS && i < COUNT_OF(stores); i++) {
        const struct slice scheme = slice_of(stores[i].scheme);
        if (slice_starts_with_nocase(text, scheme)) {
            add_object(actions, slice_drop(text, scheme.length), stores[i].domain);
            return;
        }
    }
    actions_add_fetch(actions, text, use);
}
