#include "tokenizer/shape/shape.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/reader.h"

enum {
    /* No word is this long. */
    RANDOM_RUN_MIN = 20,
    /* Random text goes between letters and digits, or to upper case, at about every other byte. */
    RANDOM_BYTES_PER_CHANGE = 5,
    BASE64_LENGTH_MIN = 8,
};

bool shape_is_random(struct slice text)
{
    size_t changes = 0;
    size_t run = 0;
    bool has_letter = false;
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        run = ascii_is_alnum(c) ? run + 1 : 0;
        has_letter = run && (has_letter || ascii_is_letter(c));
        if (run >= RANDOM_RUN_MIN && has_letter)
            return true;
        if (run > 1) {
            char last = text.data[i - 1];
            changes += ascii_is_digit(last) != ascii_is_digit(c) ||
                       (ascii_lower(last) == last && ascii_lower(c) != c);
        }
    }
    return changes > 1 && changes * RANDOM_BYTES_PER_CHANGE >= text.length;
}

bool shape_is_uuid(struct slice text)
{
    const struct slice shape = SLICE("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
    bool fits = text.length == shape.length;
    for (size_t i = 0; fits && i < text.length; i++)
        fits = shape.data[i] == '-' ? text.data[i] == '-' : ascii_hex_value(text.data[i]) >= 0;
    return fits;
}

bool shape_is_path(struct slice text)
{
    size_t slash = find_any(text, "/\\");
    struct slice first = slice_take(text, slash);
    bool is_rooted = !first.length || slice_equal(first, SLICE("~")) ||
                     slice_equal(first, SLICE(".")) || slice_equal(first, SLICE("..")) ||
                     (first.length == 2 && first.data[1] == ':');
    /* Base64 may begin with a slash too, but then it has many capitals. */
    size_t capitals = 0;
    for (size_t i = 0; i < text.length; i++)
        capitals += ascii_lower(text.data[i]) != text.data[i];
    return slash < text.length && is_rooted && is_made_of(text, "/\\.~:_- ") &&
           capitals * RANDOM_BYTES_PER_CHANGE < text.length && !shape_is_random(text);
}

/* What an Authorization field has before its credentials. */
static bool read_scheme(struct reader *reader, struct slice text)
{
    static const char *const SCHEMES[] = {"Bearer",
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
                                          "Zoho-oauthtoken"};
    struct slice scheme = slice_cut(&text, ' ');
    text = slice_trim(text);
    /* A passphrase may begin with such a word, but it has further ones. */
    if (text.length < SECRET_LENGTH_MIN || slice_contains(text, SLICE(" ")))
        return false;
    for (size_t i = 0; i < COUNT_OF(SCHEMES); i++) {
        if (slice_equal_nocase(scheme, slice_of(SCHEMES[i]))) {
            report_secret(reader, text);
            return true;
        }
    }
    return false;
}

static bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_is_control(text.data[i]) && !ascii_is_one_of(text.data[i], "\t\r\n"))
            return false;
    }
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

bool read_base64(struct reader *reader, struct slice text)
{
    /* DER begins with 0x30, which gives an M. */
    if (text.length < BASE64_LENGTH_MIN || (text.data[0] != 'M' && !may_spell_text(text)) ||
        !is_made_of(text, "+/-_=\r\n"))
        return false;
    SCOPED(layer_close) struct layer layer;
    layer_open(&layer, reader, text, ESCAPING_BASE64);
    size_t before = reader->parts;
    if (!read_binary_key(reader, layer.text) && is_printable(layer.text) &&
        !read_evident(reader, layer.text))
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

bool read_evident(struct reader *reader, struct slice text)
{
    /* What lies deeper is taken whole, so that depth hides nothing. */
    if (reader->depth == READER_DEPTH_MAX) {
        report_text(reader, text);
        return true;
    }
    reader->depth++;
    text = unwrap(text);
    bool is_read = false;
    if (!is_made_of(text, "-_.+/"))
        is_read = read_json(reader, text) || read_key_file(reader, text) ||
                  read_lines(reader, text) || read_url(reader, text) || read_scheme(reader, text) ||
                  read_dsn(reader, text) || read_settings(reader, text, PICK_NAMED);
    bool is_token = !is_read && read_token(reader, text);
    reader->shape.is_token = is_token && reader->depth == 1;
    is_read = is_read || is_token || read_hex_key(reader, text) || read_base64(reader, text);
    reader->depth--;
    return is_read;
}

/* Several keys with commas between them, of which each may leave alone. */
static bool read_keys(struct reader *reader, struct slice text)
{
    if (!slice_contains(text, SLICE(",")))
        return false;
    for (struct slice rest = text; rest.length;) {
        struct slice key = slice_trim(slice_cut(&rest, ','));
        if (key.length < SHAPE_PRIVATE_MIN || !is_made_of(key, "-_.+/="))
            return false;
    }
    while (text.length)
        report_secret(reader, slice_trim(slice_cut(&text, ',')));
    return true;
}

/* ${NAME}, where a template or a .env file says what is to be put in later. */
static bool is_reference(struct slice text)
{
    return slice_starts_with(text, SLICE("${")) && slice_ends_with(text, SLICE("}")) &&
           is_made_of(text, "${}_") && !shape_is_random(text);
}

void report_secret(struct reader *reader, struct slice text)
{
    if (!is_reference(text) && !read_evident(reader, text) && !read_keys(reader, text))
        report_token(reader, text);
}

struct shape shape_read(struct slice value, shape_visit *visit, void *context)
{
    struct reader reader = {.visit = visit, .context = context};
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
