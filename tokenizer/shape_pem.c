#include "tokenizer/shape_pem.h"

#include <openssl/asn1.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <string.h>

#include "tokenizer/base/ascii.h"

enum {
    /* A key of an unknown kind is taken to begin with this many bytes of structure. */
    UNKNOWN_HEAD = 48,
    DER_FIELDS_MAX = 10,
    ED25519_SEED = 32,
};

#define BEGIN SLICE("-----BEGIN ")

bool shape_pem_is_in(struct slice text)
{
    return slice_contains(text, BEGIN) && slice_contains(text, SLICE("-----END "));
}

/* Takes one DER value off the front, and gives its content. -1 if there is none. */
static int der_take(struct slice *der, struct slice *content)
{
    const unsigned char *at = (const unsigned char *)der->data;
    long length = 0;
    int tag = 0;
    int tag_class = 0;
    ERR_set_mark();
    bool failed = ASN1_get_object(&at, &length, &tag, &tag_class, (long)der->length) & 0x80;
    ERR_pop_to_mark();
    if (failed)
        return -1;
    *content = (struct slice){(const char *)at, (size_t)length};
    *der = slice_drop(*der, (size_t)(content->data - der->data) + content->length);
    return tag_class == V_ASN1_UNIVERSAL ? tag : V_ASN1_EOC;
}

struct der_sequence {
    size_t count;
    int tags[DER_FIELDS_MAX];
    struct slice fields[DER_FIELDS_MAX];
};

static struct der_sequence der_sequence(struct slice der)
{
    struct der_sequence sequence = {0};
    struct slice rest;
    if (der_take(&der, &rest) != V_ASN1_SEQUENCE)
        return sequence;
    for (; rest.length && sequence.count < DER_FIELDS_MAX; sequence.count++) {
        sequence.tags[sequence.count] = der_take(&rest, &sequence.fields[sequence.count]);
        if (sequence.tags[sequence.count] < 0)
            return (struct der_sequence){0};
    }
    return sequence;
}

/* Empty if the structure is unknown. */
static struct slice der_private(struct slice der)
{
    struct der_sequence key = der_sequence(der);
    /* PKCS #8 (RFC 5958) wraps one of the structures below, or a bare number (RFC 8410). */
    if (key.count >= 3 && key.tags[1] == V_ASN1_SEQUENCE && key.tags[2] == V_ASN1_OCTET_STRING) {
        struct slice inner = key.fields[2];
        struct slice number = {0};
        key = der_sequence(inner);
        if (!key.count)
            return der_take(&inner, &number) < 0 ? SLICE("") : number;
    }
    /* An elliptic-curve key (RFC 5915), or any encrypted one. */
    if (key.count >= 2 && key.tags[1] == V_ASN1_OCTET_STRING)
        return key.fields[1];
    /* RSA (RFC 8017 appendix A.1.2): all that follows the version, modulus and public exponent. */
    if (key.count >= 9)
        return (struct slice){key.fields[3].data,
                              (size_t)(key.fields[8].data - key.fields[3].data) +
                                  key.fields[8].length};
    /* DSA */
    return key.count == 6 ? key.fields[5] : SLICE("");
}

/* RFC 4251 section 5. Empty past the end. */
static struct slice ssh_take(struct slice *rest)
{
    size_t length = 0;
    for (size_t i = 0; i < 4 && i < rest->length; i++)
        length = length << 8 | (uint8_t)rest->data[i];
    struct slice string = slice_take(slice_drop(*rest, 4), length);
    *rest = slice_drop(*rest, 4 + string.length);
    return string;
}

static void ssh_skip(struct slice *rest, size_t count)
{
    while (count--)
        (void)ssh_take(rest);
}

/* OpenSSH's PROTOCOL.key, after its magic. */
static struct slice ssh_private(struct slice rest)
{
    struct slice cipher = ssh_take(&rest);
    ssh_skip(&rest, 2);
    rest = slice_drop(rest, 4);
    ssh_skip(&rest, 1);
    rest = ssh_take(&rest);
    if (!slice_equal(cipher, SLICE("none")))
        return rest;

    rest = slice_drop(rest, 8);
    struct slice type = ssh_take(&rest);
    if (slice_equal(type, SLICE("ssh-ed25519"))) {
        ssh_skip(&rest, 1);
        return slice_take(ssh_take(&rest), ED25519_SEED);
    }
    /* Two public fields come first: RSA's n and e, or ECDSA's curve and point. */
    ssh_skip(&rest, 2);
    if (!slice_equal(type, SLICE("ssh-rsa")))
        return slice_starts_with(type, SLICE("ecdsa-")) ? ssh_take(&rest) : SLICE("");
    struct slice numbers = slice_drop(rest, 4);
    ssh_skip(&rest, 4);
    return slice_take(numbers, numbers.length - rest.length);
}

static bool is_base64(char c)
{
    return ascii_is_alnum(c) || c == '+' || c == '/';
}

/* Takes the next run of base64 digits. A backslash hides the letter of an escaped line break. */
static struct slice take_run(struct slice *body)
{
    while (body->length && !is_base64(body->data[0])) {
        bool is_break =
            slice_starts_with(*body, SLICE("\\n")) || slice_starts_with(*body, SLICE("\\r"));
        *body = slice_drop(*body, is_break ? 2 : 1);
    }
    size_t length = 0;
    while (length < body->length && is_base64(body->data[length]))
        length++;
    struct slice run = slice_take(*body, length);
    *body = slice_drop(*body, length);
    return run;
}

struct digit_range {
    size_t first, end;
};

/* Which of the body's digits are private. */
static struct digit_range private_digits(struct slice body)
{
    unsigned char digits[SECRET_LENGTH_MAX + 4];
    unsigned char bytes[sizeof digits / 4 * 3];
    size_t count = 0;
    for (body = slice_take(body, SECRET_LENGTH_MAX); body.length;) {
        struct slice run = take_run(&body);
        memcpy(digits + count, run.data, run.length);
        count += run.length;
    }
    memset(digits + count, 'A', 4);
    (void)EVP_DecodeBlock(bytes, digits, (int)((count + 3) / 4 * 4));

    const struct slice magic = SLICE("openssh-key-v1\0");
    struct slice key = {(const char *)bytes, count * 3 / 4};
    struct slice numbers = slice_starts_with(key, magic)
                               ? ssh_private(slice_drop(key, magic.length))
                               : der_private(key);
    if (!numbers.length)
        numbers = slice_drop(key, key.length > (size_t)2 * UNKNOWN_HEAD ? UNKNOWN_HEAD : 0);
    size_t start = numbers.length ? (size_t)(numbers.data - key.data) : 0;
    explicit_bzero(digits, sizeof digits);
    explicit_bzero(bytes, sizeof bytes);
    return (struct digit_range){(start * 4 + 2) / 3, (start + numbers.length) * 4 / 3};
}

static void visit_body(struct slice body, shape_visit *visit, void *context)
{
    struct digit_range range = private_digits(body);
    for (size_t seen = 0; body.length && seen < range.end;) {
        struct slice run = take_run(&body);
        visit(context, slice_drop(slice_take(run, range.end - seen),
                                  range.first > seen ? range.first - seen : 0));
        seen += run.length;
    }
}

static struct slice take_through(struct slice *text, struct slice mark)
{
    struct slice before = slice_take(*text, slice_find(*text, mark));
    *text = slice_drop(*text, before.length + mark.length);
    return before;
}

/* Headers such as "Proc-Type: 4,ENCRYPTED" end at a blank line. */
static struct slice skip_headers(struct slice body)
{
    while (slice_find_byte(body, ':') < body.length && slice_find_byte(body, '\n') < body.length)
        (void)slice_cut(&body, '\n');
    return body;
}

void shape_pem_each_private(struct slice text, shape_visit *visit, void *context)
{
    for ((void)take_through(&text, BEGIN); text.length; (void)take_through(&text, BEGIN)) {
        struct slice label = take_through(&text, SLICE("-----"));
        struct slice body = skip_headers(take_through(&text, SLICE("-----END ")));
        if (!slice_contains(label, SLICE("CERTIFICATE")) &&
            !slice_contains(label, SLICE("PUBLIC")) && !slice_contains(label, SLICE("PARAMETERS")))
            visit_body(body, visit, context);
    }
}
