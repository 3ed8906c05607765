#include "tokenizer/crypto/sigv4.h"

#include <stdlib.h>
#include <time.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/secret.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/slot.h"

#define TERMINATOR "aws4_request"

enum {
    NAME_LENGTH_MAX = 64,
    DATE_LENGTH = 8,
    /* A head whose every byte is escaped, with room to spare. */
    CANONICAL_MAX = 1024 * 1024,
};

bool sigv4_is_name(struct slice text)
{
    return text.length && text.length <= NAME_LENGTH_MAX && shape_is_made_of(text, "-");
}

bool sigv4_is_time(struct slice text)
{
    static const char form[] = "00000000T000000Z";
    bool fits = text.length == SIGV4_TIME_LENGTH;
    for (size_t i = 0; fits && i < text.length; i++)
        fits = form[i] == '0' ? ascii_is_digit(text.data[i]) : text.data[i] == form[i];
    return fits;
}

bool sigv4_is_s3(struct slice service)
{
    return slice_equal(service, SLICE("s3")) || slice_equal(service, SLICE("s3express")) ||
           slice_starts_with(service, SLICE("s3-"));
}

bool sigv4_parse_credential(struct slice text, struct sigv4_credential *credential)
{
    credential->key_id = slice_cut(&text, '/');
    credential->date = slice_cut(&text, '/');
    credential->region = slice_cut(&text, '/');
    credential->service = slice_cut(&text, '/');
    return credential->date.length == DATE_LENGTH && sigv4_is_name(credential->region) &&
           sigv4_is_name(credential->service) && slice_equal(text, SLICE(TERMINATOR));
}

bool sigv4_parse_authorization(struct slice value, struct sigv4_credential *credential)
{
    if (!slice_equal(slice_cut(&value, ' '), SLICE(SIGV4_ALGORITHM)))
        return false;
    struct slice scope = {0};
    struct slice signed_headers = {0};
    while (value.length) {
        struct slice item = slice_trim(slice_cut(&value, ','));
        struct slice name = slice_cut(&item, '=');
        if (slice_equal(name, SLICE("Credential")) && !scope.length)
            scope = item;
        else if (slice_equal(name, SLICE("SignedHeaders")) && !signed_headers.length)
            signed_headers = item;
        else if (!slice_equal(name, SLICE("Signature")))
            return false;
    }
    return signed_headers.length && sigv4_parse_credential(scope, credential);
}

static int compare_lines(const void *left, const void *right)
{
    return slice_compare(*(const struct slice *)left, *(const struct slice *)right);
}

/* `text` has `count` lines. They are appended in order, with `separator` between. */
static void append_sorted(struct buffer *out, const struct buffer *text, size_t count,
                          char separator, bool drop_repeats)
{
    struct slice *lines = text->failed ? NULL : calloc(count + 1, sizeof *lines);
    if (!lines) {
        out->failed = true;
        return;
    }
    struct slice rest = buffer_view(text);
    for (size_t i = 0; i < count; i++)
        lines[i] = slice_cut(&rest, '\n');
    qsort(lines, count, sizeof *lines, compare_lines);
    for (size_t i = 0; i < count; i++) {
        if (i && drop_repeats && slice_equal(lines[i - 1], lines[i]))
            continue;
        if (i)
            buffer_append_byte(out, separator);
        buffer_append(out, lines[i]);
    }
    free(lines);
}

void sigv4_append_header_names(struct buffer *out, const struct field *fields, size_t count)
{
    SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(CANONICAL_MAX);
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        struct slice name = fields[i].name;
        if (!slice_starts_with_nocase(name, SLICE("X-Amz-")) &&
            !slice_equal_nocase(name, SLICE("Host")) &&
            !slice_equal_nocase(name, SLICE("Content-Type")) &&
            !slice_equal_nocase(name, SLICE("Content-MD5")))
            continue;
        for (size_t k = 0; k < name.length; k++)
            buffer_append_byte(&names, ascii_lower(name.data[k]));
        buffer_append_byte(&names, '\n');
        found++;
    }
    append_sorted(out, &names, found, ';', true);
}

void sigv4_append_time(struct buffer *out, int64_t wall_ms)
{
    time_t seconds = (time_t)(wall_ms / 1000);
    struct tm parts;
    char text[SIGV4_TIME_LENGTH + 1];
    if (gmtime_r(&seconds, &parts) && strftime(text, sizeof text, "%Y%m%dT%H%M%SZ", &parts))
        buffer_append_text(out, text);
    else
        out->failed = true;
}

void sigv4_append_payload_hash(struct buffer *out, struct slice body)
{
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    hash_append(&digest, HASH_SHA256, body);
    hex_encode(out, buffer_view(&digest));
    out->failed |= digest.failed;
}

static void append_scope(struct buffer *out, const struct sigv4_request *request)
{
    buffer_printf(out, "%.*s/%.*s/%.*s/" TERMINATOR,
                  SLICE_ARGS(slice_take(request->time, DATE_LENGTH)), SLICE_ARGS(request->region),
                  SLICE_ARGS(request->service));
}

void sigv4_append_credential(struct buffer *out, const struct sigv4_request *request,
                             struct slice key_id)
{
    buffer_printf(out, "%.*s/", SLICE_ARGS(key_id));
    append_scope(out, request);
}

/* Without dot segments and doubled slashes, and with what was escaped escaped again. */
static void append_tidy_path(struct buffer *out, struct slice path)
{
    size_t root = buffer_length(out);
    for (struct slice rest = path; rest.length;) {
        struct slice segment = slice_cut(&rest, '/');
        if (slice_equal(segment, SLICE(".."))) {
            struct slice text = buffer_view(out);
            while (text.length > root && text.data[--text.length] != '/')
                continue;
            buffer_truncate(out, text.length);
        } else if (segment.length && !slice_equal(segment, SLICE("."))) {
            buffer_append_byte(out, '/');
            percent_encode(out, segment, "");
        }
    }
    if (buffer_length(out) == root || slice_ends_with(path, SLICE("/")))
        buffer_append_byte(out, '/');
}

/* In the one spelling that is signed. A plus sign stands for a space. */
static void append_respelled(struct buffer *out, struct slice text)
{
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(text.length);
    slot_decode_parameter(&plain, text);
    percent_encode(out, buffer_view(&plain), "");
    out->failed |= plain.failed;
}

static void append_query(struct buffer *out, struct slice query)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(CANONICAL_MAX);
    size_t count = 0;
    struct field parameter;
    while (slot_next_parameter(&query, &parameter)) {
        if (!parameter.name.length && !parameter.value.length)
            continue;
        append_respelled(&lines, parameter.name);
        /* Unlike `=`, a space sorts before all that a name can hold. */
        buffer_append_byte(&lines, ' ');
        append_respelled(&lines, parameter.value);
        buffer_append_byte(&lines, '\n');
        count++;
    }
    size_t start = buffer_length(out);
    append_sorted(out, &lines, count, '&', false);
    char *bytes = buffer_bytes(out);
    for (size_t i = start; i < buffer_length(out); i++) {
        if (bytes[i] == ' ')
            bytes[i] = '=';
    }
}

/* Each run of white space becomes one space. */
static void append_squeezed(struct buffer *out, struct slice value)
{
    value = slice_trim(value);
    for (size_t i = 0; i < value.length; i++) {
        if (!ascii_is_one_of(value.data[i], " \t"))
            buffer_append_byte(out, value.data[i]);
        else if (!ascii_is_one_of(value.data[i + 1], " \t"))
            buffer_append_byte(out, ' ');
    }
}

static void append_headers(struct buffer *out, const struct sigv4_request *request)
{
    for (struct slice names = request->signed_headers; names.length && !out->failed;) {
        struct slice name = slice_cut(&names, ';');
        buffer_printf(out, "%.*s:", SLICE_ARGS(name));
        const char *separator = "";
        for (size_t i = 0; i < request->field_count; i++) {
            if (!slice_equal_nocase(request->fields[i].name, name))
                continue;
            buffer_append_text(out, separator);
            append_squeezed(out, request->fields[i].value);
            separator = ",";
        }
        buffer_append_byte(out, '\n');
    }
}

static void append_canonical_request(struct buffer *out, const struct sigv4_request *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    buffer_printf(out, "%.*s\n", SLICE_ARGS(request->method));
    if (sigv4_is_s3(request->service))
        buffer_append(out, path);
    else
        append_tidy_path(out, path);
    buffer_append_byte(out, '\n');
    append_query(out, query);
    buffer_append_byte(out, '\n');
    append_headers(out, request);
    buffer_printf(out, "\n%.*s\n%.*s", SLICE_ARGS(request->signed_headers),
                  SLICE_ARGS(request->payload_hash));
}

void sigv4_append_signature(struct buffer *out, const struct sigv4_request *request,
                            struct slice secret_key)
{
    SCOPED(buffer_release) struct buffer canonical = BUFFER_UP_TO(CANONICAL_MAX);
    SCOPED(buffer_release)
    struct buffer text = BUFFER_UP_TO(CANONICAL_MAX); /* the string to sign */
    append_canonical_request(&canonical, request);
    buffer_printf(&text, SIGV4_ALGORITHM "\n%.*s\n", SLICE_ARGS(request->time));
    append_scope(&text, request);
    buffer_append_byte(&text, '\n');
    sigv4_append_payload_hash(&text, buffer_view(&canonical));
    const struct slice messages[] = {slice_take(request->time, DATE_LENGTH), request->region,
                                     request->service, SLICE(TERMINATOR), buffer_view(&text)};

    /* Each HMAC is the key of the next, and the last is the signature. */
    SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(SECRET_LENGTH_MAX + 2 * HASH_SIZE_MAX);
    buffer_append_text(&key, "AWS4");
    buffer_append(&key, secret_key);
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        size_t spent = buffer_length(&key);
        hmac_append(&key, HASH_SHA256, buffer_view(&key), messages[i]);
        buffer_drain(&key, spent);
    }
    hex_encode(out, buffer_view(&key));
    out->failed |= canonical.failed || text.failed || key.failed;
}

void sigv4_append_authorization(struct buffer *out, const struct sigv4_request *request,
                                struct slice key_id, struct slice signature)
{
    buffer_append_text(out, SIGV4_ALGORITHM " Credential=");
    sigv4_append_credential(out, request, key_id);
    buffer_printf(out, ", SignedHeaders=%.*s, Signature=%.*s", SLICE_ARGS(request->signed_headers),
                  SLICE_ARGS(signature));
}
