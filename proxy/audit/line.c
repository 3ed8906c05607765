#include "proxy/audit/line.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "proxy/audit/json.h"
#include "tokenizer/base/ascii.h"

enum {
    ID_TIME_LENGTH = 10,
    ID_DIGIT_BITS = 5,
    RANDOM_POOL_SIZE = 1024,
};

#define KIND_OPENING "{\"kind\":\""
#define ID_KEY ",\"id\":\""
#define TIME_KEY ",\"time\":\""
#define WRITTEN_KEY ",\"written\":\""
#define SEQ_KEY ",\"seq\":"
#define HASH_KEY ",\"hash\":\""
#define SIGNATURE_KEY ",\"signature\":\""

static const char *const KIND_NAMES[] = {
    [AUDIT_KIND_BEGIN] = "begin",     [AUDIT_KIND_END] = "end",
    [AUDIT_KIND_REQUEST] = "request", [AUDIT_KIND_CHANGE] = "change",
    [AUDIT_KIND_GAP] = "gap",         [AUDIT_KIND_FILE] = "file",
    [AUDIT_KIND_CLOSE] = "close",     [AUDIT_KIND_CHECKPOINT] = "checkpoint",
    [AUDIT_KIND_RUN] = "run",         [AUDIT_KIND_RELEASE] = "release",
};

static const char CROCKFORD[] = "0123456789abcdefghjkmnpqrstvwxyz";
static const int64_t TIME_MAX_MS = 253402300799999;

static int64_t clamp(int64_t time_ms)
{
    return MIN(MAX(time_ms, 0), TIME_MAX_MS);
}

static void put_digits(char *text, int count, int value)
{
    for (; count--; value /= 10)
        text[count] = (char)('0' + value % 10);
}

void audit_stamp_time(int64_t time_ms, char text[static AUDIT_TIME_SIZE])
{
    time_ms = clamp(time_ms);
    time_t seconds = time_ms / 1000;
    struct tm parts = {0};
    (void)gmtime_r(&seconds, &parts);
    memcpy(text, "YYYY-MM-DDThh:mm:ss.mmmZ", AUDIT_TIME_SIZE);
    put_digits(text, 4, parts.tm_year + 1900);
    put_digits(text + 5, 2, parts.tm_mon + 1);
    put_digits(text + 8, 2, parts.tm_mday);
    put_digits(text + 11, 2, parts.tm_hour);
    put_digits(text + 14, 2, parts.tm_min);
    put_digits(text + 17, 2, parts.tm_sec);
    put_digits(text + 20, 3, (int)(time_ms % 1000));
}

void audit_stamp_id(int64_t time_ms, char id[static AUDIT_ID_LENGTH + 1])
{
    /* A call to the generator costs more than the rest of a record, so each thread draws ahead. */
    static _Thread_local unsigned char pool[RANDOM_POOL_SIZE];
    static _Thread_local size_t left;
    if (left < AUDIT_ID_LENGTH - ID_TIME_LENGTH) {
        /* Should this fail, the time still tells ids apart; and no TLS would work either. */
        (void)RAND_bytes(pool, sizeof pool);
        left = sizeof pool;
    }
    const unsigned mask = (1U << ID_DIGIT_BITS) - 1;
    uint64_t time = (uint64_t)clamp(time_ms);
    for (size_t i = ID_TIME_LENGTH; i--; time >>= ID_DIGIT_BITS)
        id[i] = CROCKFORD[time & mask];
    for (size_t i = ID_TIME_LENGTH; i < AUDIT_ID_LENGTH; i++)
        id[i] = CROCKFORD[pool[--left] & mask];
    id[AUDIT_ID_LENGTH] = '\0';
}

static int get_digits(struct slice text, size_t start, size_t count)
{
    uint64_t value = 0;
    return slice_to_number(slice_take(slice_drop(text, start), count), INT16_MAX, &value)
               ? (int)value
               : -1;
}

bool audit_time_parse(struct slice text, int64_t *time_ms)
{
    struct tm parts = {
        .tm_year = get_digits(text, 0, 4) - 1900,
        .tm_mon = get_digits(text, 5, 2) - 1,
        .tm_mday = get_digits(text, 8, 2),
        .tm_hour = get_digits(text, 11, 2),
        .tm_min = get_digits(text, 14, 2),
        .tm_sec = get_digits(text, 17, 2),
    };
    *time_ms = timegm(&parts) * 1000 + get_digits(text, 20, 3);
    char again[AUDIT_TIME_SIZE];
    audit_stamp_time(*time_ms, again);
    return slice_equal(text, slice_of(again));
}

bool audit_id_time(struct slice id, int64_t *time_ms)
{
    *time_ms = 0;
    for (size_t i = 0; i < id.length; i++) {
        const char *digit = memchr(CROCKFORD, ascii_lower(id.data[i]), sizeof CROCKFORD - 1);
        if (!digit)
            return false;
        if (i < ID_TIME_LENGTH)
            *time_ms = *time_ms * (1 << ID_DIGIT_BITS) + (digit - CROCKFORD);
    }
    return id.length == AUDIT_ID_LENGTH;
}

/* The algorithm is looked up once, here, since that costs more than hashing a line. */
EVP_MD_CTX *audit_hasher_new(struct error *error)
{
    EVP_MD_CTX *hasher = EVP_MD_CTX_new();
    if (hasher && EVP_DigestInit_ex2(hasher, EVP_sha256(), NULL))
        return hasher;
    EVP_MD_CTX_free(hasher);
    error_set(error, "cannot set up SHA-256");
    return NULL;
}

struct audit_head audit_head_origin(void)
{
    struct audit_head head = {0};
    memset(head.hash, '0', AUDIT_HASH_DIGITS);
    return head;
}

bool audit_head_equal(const struct audit_head *a, const struct audit_head *b)
{
    return a->seq == b->seq && strcmp(a->hash, b->hash) == 0;
}

enum audit_kind audit_kind_of(struct slice body)
{
    if (!slice_starts_with(body, SLICE(KIND_OPENING)))
        return AUDIT_KIND_UNKNOWN;
    struct slice rest = slice_drop(body, strlen(KIND_OPENING));
    struct slice name = slice_cut(&rest, '"');
    for (size_t kind = AUDIT_KIND_BEGIN; kind < COUNT_OF(KIND_NAMES); kind++) {
        if (slice_equal(name, slice_of(KIND_NAMES[kind])))
            return (enum audit_kind)kind;
    }
    return AUDIT_KIND_UNKNOWN;
}

bool audit_kind_is_signed(enum audit_kind kind)
{
    return kind == AUDIT_KIND_FILE || kind == AUDIT_KIND_CHECKPOINT || kind == AUDIT_KIND_CLOSE;
}

bool audit_kind_is_sequel(enum audit_kind kind)
{
    return kind == AUDIT_KIND_END || kind == AUDIT_KIND_RELEASE;
}

struct json_writer audit_body_start(struct buffer *body, enum audit_kind kind)
{
    struct json_writer json = {.out = body};
    json_open(&json, NULL, '{');
    json_string(&json, "kind", KIND_NAMES[kind]);
    return json;
}

void audit_body_header(struct buffer *body, const char *chain, const char *public_key,
                       const struct audit_header *header)
{
    struct json_writer json = audit_body_start(body, AUDIT_KIND_FILE);
    json_number(&json, "version", AUDIT_FORMAT_VERSION);
    json_string(&json, "chain", chain);
    json_number(&json, "file", header->number);
    json_string(&json, "key", public_key);
    json_bool(&json, "after_crash", header->after_crash);
    json_string(&json, "previous", header->previous.hash);
}

static bool advance(EVP_MD_CTX *hasher, struct audit_head *head, struct slice hashed)
{
    static const char DIGITS[] = "0123456789abcdef";
    unsigned char hash[AUDIT_HASH_DIGITS / 2];
    if (!EVP_DigestInit_ex2(hasher, NULL, NULL) ||
        !EVP_DigestUpdate(hasher, head->hash, AUDIT_HASH_DIGITS) ||
        !EVP_DigestUpdate(hasher, hashed.data, hashed.length) ||
        !EVP_DigestFinal_ex(hasher, hash, NULL))
        return false;
    for (size_t i = 0; i < sizeof hash; i++) {
        head->hash[2 * i] = DIGITS[hash[i] >> 4];
        head->hash[2 * i + 1] = DIGITS[hash[i] & 15];
    }
    head->seq++;
    return true;
}

bool audit_line_chain(struct buffer *out, EVP_MD_CTX *hasher, struct slice body,
                      const char *written, struct audit_head *head)
{
    size_t start = buffer_length(out);
    buffer_append(out, body);
    buffer_append(out, SLICE(WRITTEN_KEY));
    buffer_append_text(out, written);
    buffer_append(out, SLICE("\"" SEQ_KEY));
    buffer_append_number(out, head->seq + 1);
    if (out->failed || !advance(hasher, head, slice_drop(buffer_view(out), start)))
        return false;
    buffer_append(out, SLICE(HASH_KEY));
    buffer_append(out, (struct slice){head->hash, AUDIT_HASH_DIGITS});
    return true;
}

void audit_line_end(struct buffer *out, const char *signature)
{
    if (*signature)
        buffer_printf(out, "\"" SIGNATURE_KEY "%s", signature);
    buffer_append(out, SLICE("\"}\n"));
}

/* Removes `key`, that many lower-case hex digits and a quote from the end of `text`. */
static bool cut_hex_member(struct slice *text, struct slice key, size_t digits, struct slice *value)
{
    size_t size = key.length + digits + 1;
    if (text->length < size || !slice_ends_with(*text, SLICE("\"")))
        return false;
    struct slice member = slice_drop(*text, text->length - size);
    if (!slice_starts_with(member, key))
        return false;
    const char *hex = member.data + key.length;
    if (strspn(hex, "0123456789abcdef") != digits) /* the quote stops it */
        return false;
    *value = (struct slice){hex, digits};
    text->length -= size;
    return true;
}

bool audit_line_parse(struct slice text, struct audit_line *line)
{
    if (!slice_starts_with(text, SLICE(KIND_OPENING)) || !slice_ends_with(text, SLICE("}")))
        return false;
    *line = (struct audit_line){.kind = audit_kind_of(text)};
    line->hashed = slice_take(text, text.length - 1);
    struct slice hash = {0};
    bool has_signature = cut_hex_member(&line->hashed, SLICE(SIGNATURE_KEY), AUDIT_SIGNATURE_DIGITS,
                                        &line->signature);
    if ((!has_signature && audit_kind_is_signed(line->kind)) ||
        !cut_hex_member(&line->hashed, SLICE(HASH_KEY), AUDIT_HASH_DIGITS, &hash))
        return false;
    slice_copy(line->head.hash, hash);
    size_t start = line->hashed.length; /* of the sequence number, which ends what is hashed */
    while (start && ascii_is_digit(text.data[start - 1]))
        start--;
    return slice_ends_with(slice_take(text, start), SLICE(SEQ_KEY)) &&
           slice_to_number(slice_drop(line->hashed, start), INT64_MAX, &line->head.seq) &&
           line->head.seq > 0;
}

/* The id and the time come right after the kind. */
static struct slice cut_next_member(struct slice *rest, struct slice key)
{
    *rest = slice_drop(*rest, slice_find_byte(*rest, ','));
    if (!slice_starts_with(*rest, key))
        return (struct slice){0};
    *rest = slice_drop(*rest, key.length);
    return slice_cut(rest, '"');
}

struct slice audit_line_id(struct slice text)
{
    return cut_next_member(&text, SLICE(ID_KEY));
}

struct slice audit_line_time(struct slice text)
{
    (void)cut_next_member(&text, SLICE(ID_KEY));
    return cut_next_member(&text, SLICE(TIME_KEY));
}

/* A quote inside a JSON string is escaped, so no text from an agent can pass for this key. */
struct slice audit_line_written(struct slice text)
{
    text = slice_drop(text, slice_find(text, SLICE(WRITTEN_KEY)));
    return cut_next_member(&text, SLICE(WRITTEN_KEY));
}

bool audit_header_parse(struct slice text, struct audit_header *header, struct error *error)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(text.data, text.length);
    uint64_t version = audit_json_number(json, "version");
    uint64_t seq = audit_json_number(json, "seq");
    *header = (struct audit_header){
        .number = (uint32_t)audit_json_number(json, "file"),
        .after_crash = audit_json_is_true(json, "after_crash"),
        .previous.seq = seq - 1,
        .is_newer = version > AUDIT_FORMAT_VERSION,
    };
    if (header->is_newer)
        return error_set(
            error, "an audit file has format %" PRIu64 ", which needs a newer coatcheck", version);
    struct slice previous = audit_json_text(json, "previous");
    if (!version || !seq || previous.length != AUDIT_HASH_DIGITS)
        return error_set(error, "the file's header is damaged");
    memcpy(header->previous.hash, previous.data, AUDIT_HASH_DIGITS);
    return true;
}

bool audit_line_parts_writers(struct slice text)
{
    enum audit_kind kind = audit_kind_of(text);
    struct audit_header header;
    return kind == AUDIT_KIND_CLOSE ||
           (kind == AUDIT_KIND_FILE && audit_header_parse(text, &header, ERROR_IGNORED) &&
            header.after_crash);
}

bool audit_line_follows(EVP_MD_CTX *hasher, const struct audit_head *previous,
                        const struct audit_line *line)
{
    struct audit_head expected = *previous;
    return advance(hasher, &expected, line->hashed) && audit_head_equal(&expected, &line->head);
}
