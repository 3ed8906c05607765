#include "proxy/audit/line.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "proxy/audit/json.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    PUBLIC_KEY_SIZE = 32,
    SIGNATURE_SIZE = 64,
    SIGNATURE_DIGITS = 2 * SIGNATURE_SIZE,
    STATEMENT_SIZE = 160,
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
    [AUDIT_KIND_RUN] = "run",
};

bool audit_signer_init(struct audit_signer *signer, EVP_PKEY *key, struct error *error)
{
    *signer = (struct audit_signer){key, EVP_MD_fetch(NULL, "SHA256", NULL), EVP_MD_CTX_new()};
    return (signer->sha256 && signer->digest) || error_set(error, "cannot set up SHA-256");
}

void audit_signer_release(struct audit_signer *signer)
{
    EVP_PKEY_free(signer->key);
    EVP_MD_free(signer->sha256);
    EVP_MD_CTX_free(signer->digest);
    *signer = (struct audit_signer){0};
}

EVP_PKEY *audit_public_key_parse(struct slice hex)
{
    unsigned char key[PUBLIC_KEY_SIZE];
    return hex_decode(key, sizeof key, hex)
               ? EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key, sizeof key)
               : NULL;
}

void audit_signer_append_key(const struct audit_signer *signer, struct buffer *out)
{
    unsigned char key[PUBLIC_KEY_SIZE] = {0};
    size_t size = sizeof key;
    if (!EVP_PKEY_get_raw_public_key(signer->key, key, &size))
        out->failed = true;
    hex_encode(out, (struct slice){(const char *)key, sizeof key});
}

void audit_signer_sign(const struct audit_signer *signer, struct slice statement,
                       struct buffer *out)
{
    unsigned char signature[SIGNATURE_SIZE] = {0};
    size_t size = sizeof signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || EVP_DigestSignInit(context, NULL, NULL, NULL, signer->key) != 1 ||
        !EVP_DigestSign(context, signature, &size, (const unsigned char *)statement.data,
                        statement.length))
        out->failed = true;
    EVP_MD_CTX_free(context);
    hex_encode(out, (struct slice){(const char *)signature, sizeof signature});
}

bool audit_signer_check(const struct audit_signer *signer, struct slice statement,
                        struct slice signature)
{
    unsigned char bytes[SIGNATURE_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool authentic = context && hex_decode(bytes, sizeof bytes, signature) &&
                     EVP_DigestVerifyInit(context, NULL, NULL, NULL, signer->key) == 1 &&
                     EVP_DigestVerify(context, bytes, sizeof bytes,
                                      (const unsigned char *)statement.data, statement.length) == 1;
    EVP_MD_CTX_free(context);
    ERR_clear_error();
    return authentic;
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

void audit_body_start(struct buffer *body, enum audit_kind kind)
{
    buffer_append(body, SLICE(KIND_OPENING));
    buffer_append_text(body, KIND_NAMES[kind]);
    buffer_append_byte(body, '"');
}

void audit_body_header(struct buffer *body, const struct audit_signer *signer, const char *chain,
                       const struct audit_header *header)
{
    audit_body_start(body, AUDIT_KIND_FILE);
    buffer_printf(body, ",\"version\":%d,\"chain\":\"%s\",\"file\":%" PRIu32 ",\"key\":\"",
                  AUDIT_FORMAT_VERSION, chain, header->number);
    audit_signer_append_key(signer, body);
    buffer_printf(body, "\",\"after_crash\":%s,\"previous\":\"%s\"",
                  header->after_crash ? "true" : "false", header->previous.hash);
}

static bool advance(struct audit_signer *signer, struct audit_head *head, struct slice hashed)
{
    static const char DIGITS[] = "0123456789abcdef";
    unsigned char hash[AUDIT_HASH_DIGITS / 2];
    if (!EVP_DigestInit_ex2(signer->digest, signer->sha256, NULL) ||
        !EVP_DigestUpdate(signer->digest, head->hash, AUDIT_HASH_DIGITS) ||
        !EVP_DigestUpdate(signer->digest, hashed.data, hashed.length) ||
        !EVP_DigestFinal_ex(signer->digest, hash, NULL))
        return false;
    for (size_t i = 0; i < sizeof hash; i++) {
        head->hash[2 * i] = DIGITS[hash[i] >> 4];
        head->hash[2 * i + 1] = DIGITS[hash[i] & 15];
    }
    head->seq++;
    return true;
}

/* What is signed. It stands without the file, so that a head can be kept elsewhere. */
static struct slice state_head(char statement[static STATEMENT_SIZE], const char *chain,
                               const struct audit_head *head)
{
    (void)snprintf(statement, STATEMENT_SIZE, "coatcheck-audit-%d %.*s %" PRIu64 " %s",
                   AUDIT_FORMAT_VERSION, AUDIT_CHAIN_DIGITS, chain, head->seq, head->hash);
    return slice_of(statement);
}

static void append_signature(struct buffer *out, const struct audit_signer *signer,
                             const char *chain, const struct audit_head *head)
{
    char statement[STATEMENT_SIZE];
    buffer_append(out, SLICE(SIGNATURE_KEY));
    audit_signer_sign(signer, state_head(statement, chain, head), out);
    buffer_append_byte(out, '"');
}

bool audit_line_seal(struct buffer *out, struct audit_signer *signer, const char *chain,
                     struct slice body, const char *written, struct audit_head *head)
{
    size_t start = buffer_length(out);
    buffer_append(out, body);
    buffer_append(out, SLICE(WRITTEN_KEY));
    buffer_append_text(out, written);
    buffer_append(out, SLICE("\"" SEQ_KEY));
    buffer_append_number(out, head->seq + 1);
    if (out->failed || !advance(signer, head, slice_drop(buffer_view(out), start)))
        return false;
    buffer_append(out, SLICE(HASH_KEY));
    buffer_append(out, (struct slice){head->hash, AUDIT_HASH_DIGITS});
    buffer_append_byte(out, '"');
    if (audit_kind_is_signed(audit_kind_of(body)))
        append_signature(out, signer, chain, head);
    buffer_append(out, SLICE("}\n"));
    return !out->failed;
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

static bool read_last_seq(struct slice text, uint64_t *seq)
{
    size_t start = text.length;
    while (start && ascii_is_digit(text.data[start - 1]))
        start--;
    return slice_ends_with(slice_take(text, start), SLICE(SEQ_KEY)) &&
           slice_to_number(slice_drop(text, start), INT64_MAX, seq) && *seq > 0;
}

bool audit_line_parse(struct slice text, struct audit_line *line)
{
    if (!slice_starts_with(text, SLICE(KIND_OPENING)) || !slice_ends_with(text, SLICE("}")))
        return false;
    *line = (struct audit_line){.kind = audit_kind_of(text)};
    line->hashed = slice_take(text, text.length - 1);
    struct slice hash = {0};
    bool has_signature =
        cut_hex_member(&line->hashed, SLICE(SIGNATURE_KEY), SIGNATURE_DIGITS, &line->signature);
    return (has_signature || !audit_kind_is_signed(line->kind)) &&
           cut_hex_member(&line->hashed, SLICE(HASH_KEY), AUDIT_HASH_DIGITS, &hash) &&
           slice_to_string(hash, line->head.hash, sizeof line->head.hash) &&
           read_last_seq(line->hashed, &line->head.seq);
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

/* Within a string a quote is escaped, so no agent's text can pass for this key. */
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

bool audit_line_follows(struct audit_signer *signer, const struct audit_head *previous,
                        const struct audit_line *line)
{
    struct audit_head expected = *previous;
    return advance(signer, &expected, line->hashed) && audit_head_equal(&expected, &line->head);
}

bool audit_line_is_authentic(const struct audit_signer *signer, const char *chain,
                             const struct audit_line *line)
{
    char statement[STATEMENT_SIZE];
    return audit_signer_check(signer, state_head(statement, chain, &line->head), line->signature);
}
