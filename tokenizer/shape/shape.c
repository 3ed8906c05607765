#include "tokenizer/shape/shape.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/internal.h"

enum {
    BASE64_LENGTH_MIN = 8,
};

/* What an Authorization field has before its credentials. */
static bool read_scheme(struct shape_reader *reader, struct slice text)
{
    static const char *const SCHEMES[] = {
        "Bearer",
        "Basic",
        "Token",
        "Bot",
        "ApiKey",
        "Api-Key",
        "Key",
        "OAuth",
        "SSWS",
        "DPoP",
        "JWT",
        "FlyV1",
        "Splunk",
        "GenieKey",
        "Klaviyo-API-Key",
        "DeepL-Auth-Key",
        "Zoho-oauthtoken",
        NULL,
    };
    struct slice scheme = slice_cut(&text, ' ');
    text = slice_trim(text);
    /* A passphrase may begin with such a word, but it has further ones. */
    if (text.length < SECRET_LENGTH_MIN || slice_contains(text, SLICE(" ")) ||
        !slice_is_among_nocase(scheme, SCHEMES))
        return false;
    report_secret(reader, text);
    return true;
}

/* Whether the first digit of each group is one that ASCII gives. This spares decoding most keys. */
static bool may_spell_text(struct slice text)
{
    for (size_t i = 0; i < text.length && i < (size_t)2 * SHAPE_PRIVATE_MIN; i += 4) {
        if (!ascii_is_letter(text.data[i]) || text.data[i] > 'f')
            return slice_starts_with(text, SLICE("77u/")); /* a byte order mark */
    }
    return true;
}

/* Base64 of a file or of a login. */
static bool read_base64(struct shape_reader *reader, struct slice text)
{
    /* DER begins with 0x30, which gives an M. */
    if (text.length < BASE64_LENGTH_MIN || (text.data[0] != 'M' && !may_spell_text(text)) ||
        !shape_is_made_of(text, "+/-_=\r\n"))
        return false;
    SCOPED(layer_close) struct shape_layer layer;
    layer_open(&layer, reader, text, ESCAPING_BASE64);
    size_t before = reader->parts;
    if (!read_binary_key(reader, layer.text) && shape_is_text(layer.text) &&
        !reader->read_evident(reader, layer.text))
        (void)read_login(reader, slice_trim_space(layer.text));
    return reader->parts > before || slice_starts_with(layer.text, SLICE("-----BEGIN "));
}

static struct slice unwrap(struct slice text)
{
    const struct slice mark = SLICE("\xef\xbb\xbf");
    text = slice_trim_space(slice_drop(text, slice_starts_with(text, mark) ? mark.length : 0));
    bool is_quoted = text.length >= SHAPE_PRIVATE_MIN + 2 && ascii_is_one_of(text.data[0], "\"'") &&
                     text.data[text.length - 1] == text.data[0];
    return is_quoted ? slice_drop(slice_take(text, text.length - 1), 1) : text;
}

/* Text that shows by itself what is private in it, such as a URL or a vendor's token. */
static bool read_evident(struct shape_reader *reader, struct slice text)
{
    /* What lies deeper is taken whole, so that depth hides nothing. */
    if (reader->depth == READER_DEPTH_MAX) {
        report_text(reader, text);
        return true;
    }
    reader->depth++;
    text = unwrap(text);
    bool is_read = false;
    if (!shape_is_made_of(text, "-_.+/"))
        is_read = read_json(reader, text) || read_key_file(reader, text) ||
                  read_lines(reader, text) || read_url(reader, text) || read_scheme(reader, text) ||
                  read_dsn(reader, text) || read_settings(reader, text, PICK_NAMED);
    bool is_token = !is_read && read_token(reader, text);
    reader->shape.is_token = is_token && reader->depth == 1;
    is_read = is_read || is_token || read_hex_key(reader, text) || read_base64(reader, text);
    reader->depth--;
    return is_read;
}

struct shape shape_read(struct slice value, shape_visit *visit, void *context)
{
    struct shape_reader reader = {.visit = visit,
                                  .context = context,
                                  .read_evident = read_evident,
                                  .read_base64 = read_base64};
    struct slice text = unwrap(value);
    reader.shape.is_evident = read_binary_key(&reader, value) || read_evident(&reader, value);
    reader.shape.is_compound = reader.shape.is_evident ||
                               read_settings(&reader, text, PICK_RANDOM) ||
                               read_login(&reader, text);
    if (!reader.shape.is_compound && !read_keys(&reader, text))
        report_token(&reader, text);
    if (!reader.parts)
        report_whole(&reader, value);
    report_unspelled(&reader);
    return reader.shape;
}

struct shape shape_of(const struct secret *secret)
{
    return shape_read(secret_expose(secret), NULL, NULL);
}

struct slice shape_prefix(const struct secret *secret)
{
    return token_prefix(secret_expose(secret));
}

bool shape_is_guardable(const struct secret *secret)
{
    return shape_of(secret).has_long_part;
}

bool shape_has_short_part(const struct secret *secret)
{
    struct shape shape = shape_of(secret);
    return shape.has_short_part || shape.failed;
}
