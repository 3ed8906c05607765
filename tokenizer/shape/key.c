/*
 * Private keys. What is private in one is its private numbers, which every serialisation holds as
 * the same bytes. OpenSSL's decoders are passed over, since they do not say where in the text a
 * number was written, and do not read the formats of OpenSSH, PuTTY or OpenPGP.
 */
#include <openssl/asn1.h>
#include <openssl/err.h>

#include "tokenizer/shape/internal.h"

enum {
    /* A key of an unknown kind is taken to begin with this many bytes of structure. */
    UNKNOWN_HEAD = 48,
    DER_FIELDS_MAX = 10,
    ED25519_SEED = 32,
};

#define BEGIN SLICE("-----BEGIN ")
#define END SLICE("-----END ")
#define PKCS12_VERSION SLICE("\x02\x01\x03")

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

/* RFC 8017 appendix A.1.2: what follows the version, the modulus and the public exponent. */
static void report_rsa(struct shape_reader *reader, const struct der_sequence *key)
{
    struct slice last = key->fields[key->count - 1];
    struct slice numbers = {key->fields[3].data,
                            (size_t)(last.data - key->fields[3].data) + last.length};
    for (size_t i = 3; i < 9; i++)
        report_number_among(reader, key->fields[i], numbers);
    /* Each prime after the second comes in a sequence, with two numbers that follow from it. */
    struct slice other, number;
    for (struct slice rest = key->fields[9]; rest.length && der_take(&rest, &other) >= 0;) {
        while (other.length && der_take(&other, &number) >= 0)
            report_number_among(reader, number, numbers);
    }
}

static void report_der(struct shape_reader *reader, struct slice der)
{
    struct der_sequence key = der_sequence(der);
    /* PKCS #8 (RFC 5958) wraps one of the structures below, or a bare number (RFC 8410). */
    if (key.count >= 3 && key.tags[1] == V_ASN1_SEQUENCE && key.tags[2] == V_ASN1_OCTET_STRING) {
        struct slice inner = key.fields[2];
        struct slice number = {0};
        key = der_sequence(inner);
        if (!key.count && der_take(&inner, &number) >= 0)
            report_number(reader, number);
    }
    if (key.count >= 2 && key.tags[1] == V_ASN1_OCTET_STRING) {
        /* An elliptic-curve key (RFC 5915), or any encrypted one. */
        report_number(reader, key.fields[1]);
    } else if (key.count >= 9) {
        report_rsa(reader, &key);
    } else if (key.count == 6) {
        /* DSA */
        report_number(reader, key.fields[5]);
    }
}

/* RFC 7292 section 4.2: each bag of a key, plain or encrypted, follows the id of its type. */
static void report_pkcs12(struct shape_reader *reader, struct slice rest)
{
    const struct slice bag = SLICE("\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01");
    while ((rest = slice_drop(rest, slice_find(rest, bag) + bag.length)).length) {
        bool is_key = rest.data[0] == 1 || rest.data[0] == 2;
        struct slice key;
        rest = slice_drop(rest, 1);
        if (is_key && der_take(&rest, &key) >= 0)
            report_der(reader, key);
    }
}

static size_t take_number(struct slice *rest, size_t size)
{
    size_t number = 0;
    for (size_t i = 0; i < size && i < rest->length; i++)
        number = number << 8 | (uint8_t)rest->data[i];
    *rest = slice_drop(*rest, size);
    return number;
}

static struct slice take_bytes(struct slice *rest, size_t length)
{
    struct slice bytes = slice_take(*rest, length);
    *rest = slice_drop(*rest, length);
    return bytes;
}

/* RFC 4251 section 5. Empty past the end. */
static struct slice ssh_take(struct slice *rest)
{
    return take_bytes(rest, take_number(rest, 4));
}

static void ssh_skip(struct slice *rest, size_t count)
{
    while (count--)
        (void)ssh_take(rest);
}

/* OpenSSH's PROTOCOL.key, after its magic. */
static void report_ssh(struct shape_reader *reader, struct slice rest)
{
    struct slice cipher = ssh_take(&rest);
    ssh_skip(&rest, 2);
    rest = slice_drop(rest, 4);
    ssh_skip(&rest, 1);
    rest = ssh_take(&rest);
    if (!slice_equal(cipher, SLICE("none"))) {
        report_number(reader, rest);
        return;
    }

    rest = slice_drop(rest, 8);
    struct slice type = ssh_take(&rest);
    if (slice_equal(type, SLICE("ssh-ed25519"))) {
        ssh_skip(&rest, 1);
        report_number(reader, slice_take(ssh_take(&rest), ED25519_SEED));
        return;
    }
    /* The public fields come first. A key on a security key has two more than its kin. */
    size_t publics = 2;
    if (slice_equal(type, SLICE("ssh-dss")))
        publics = 4;
    if (slice_starts_with(type, SLICE("sk-"))) {
        ssh_skip(&rest, slice_starts_with(type, SLICE("sk-ecdsa")) ? 3 : 2);
        rest = slice_drop(rest, 1);
        publics = 0;
    }
    ssh_skip(&rest, publics);
    size_t count = slice_equal(type, SLICE("ssh-rsa")) ? 4 : 1;
    struct slice after = rest;
    ssh_skip(&after, count);
    struct slice numbers = slice_drop(slice_take(rest, rest.length - after.length), 4);
    while (count--)
        report_number_among(reader, ssh_take(&rest), numbers);
}

bool read_binary_key(struct shape_reader *reader, struct slice bytes)
{
    const struct slice magic = SLICE("openssh-key-v1\0");
    size_t before = reader->parts;
    struct slice rest = bytes;
    struct slice content;
    /* A random token may begin like DER, but it does not end where that DER does. */
    bool is_der =
        slice_starts_with(bytes, SLICE("\x30")) && der_take(&rest, &content) >= 0 && !rest.length;
    if (slice_starts_with(bytes, magic))
        report_ssh(reader, slice_drop(bytes, magic.length));
    else if (is_der && slice_starts_with(content, PKCS12_VERSION))
        report_pkcs12(reader, content);
    else if (is_der)
        report_der(reader, bytes);
    return reader->parts > before;
}

bool read_hex_key(struct shape_reader *reader, struct slice text)
{
    if (!slice_starts_with(text, SLICE("30")))
        return false;
    SCOPED(layer_close) struct shape_layer layer;
    layer_open(&layer, reader, text, ESCAPING_HEX);
    return layer.text.length * 2 == text.length && read_binary_key(reader, layer.text);
}

/* RFC 9580 section 4.2. Returns the packet's body. */
static struct slice pgp_take_packet(struct slice *rest, size_t *type)
{
    size_t head = take_number(rest, 1);
    bool is_legacy = !(head & 0x40);
    *type = is_legacy ? head >> 2 & 0xf : head & 0x3f;
    size_t length = take_number(rest, is_legacy ? (size_t)1 << (head & 3) : 1);
    if (!is_legacy && length == 0xff)
        length = take_number(rest, 4);
    else if (!is_legacy && length >= 192)
        length = ((length - 192) << 8) + take_number(rest, 1) + 192;
    return take_bytes(rest, length);
}

/* What follows the public key in a secret key's packet (RFC 9580 sections 5.5.2 to 5.5.5). */
static struct slice pgp_after_public(struct slice body)
{
    /* By algorithm: a number with its length in bits (n), or a field with its length (f). */
    static const char *const FIELDS[] = {
        [1] = "nn",    [2] = "nn",   [3] = "nn",  [16] = "nnn",
        [17] = "nnnn", [18] = "fnf", [19] = "fn", [22] = "fn",
    };
    size_t version = take_number(&body, 1);
    body = slice_drop(body, 4);
    size_t algorithm = take_number(&body, 1);
    if (version > 4) {
        size_t length = take_number(&body, 4);
        return slice_drop(body, length);
    }
    if (algorithm >= COUNT_OF(FIELDS) || !FIELDS[algorithm])
        return slice_drop(body, ED25519_SEED);
    for (const char *field = FIELDS[algorithm]; *field; field++) {
        size_t length = *field == 'n' ? (take_number(&body, 2) + 7) / 8 : take_number(&body, 1);
        body = slice_drop(body, length);
    }
    return body;
}

static void report_pgp(struct shape_reader *reader, struct slice rest)
{
    while (rest.length) {
        size_t type = 0;
        struct slice body = pgp_take_packet(&rest, &type);
        /* A secret key or subkey. Its next three bytes say how it is protected, or how long. */
        if (type == 5 || type == 7)
            report_number(reader, slice_drop(pgp_after_public(body), 3));
    }
}

static struct slice take_through(struct slice *text, struct slice mark)
{
    struct slice before = slice_take(*text, slice_find(*text, mark));
    *text = slice_drop(*text, before.length + mark.length);
    return before;
}

/* Headers such as "Proc-Type: 4,ENCRYPTED" come first. A line break may be escaped. */
static struct slice skip_headers(struct slice body)
{
    struct slice rest = after_last(body, ':');
    if (rest.length == body.length)
        return body;
    size_t bare = slice_find_byte(rest, '\n');
    size_t escaped = slice_find(rest, SLICE("\\n"));
    size_t end = bare < escaped ? bare : escaped;
    return end < rest.length ? slice_drop(rest, end) : rest;
}

static void report_pem_body(struct shape_reader *reader, struct slice label, struct slice body)
{
    SCOPED(layer_close) struct shape_layer layer;
    layer_open(&layer, reader, skip_headers(body), ESCAPING_BASE64);
    size_t before = reader->parts;
    if (slice_starts_with(label, SLICE("PGP PRIVATE")))
        report_pgp(reader, layer.text);
    else if (!read_binary_key(reader, layer.text))
        report_der(reader, layer.text);
    if (reader->parts == before)
        report_number(reader,
                      slice_drop(layer.text,
                                 layer.text.length > (size_t)2 * UNKNOWN_HEAD ? UNKNOWN_HEAD : 0));
}

static bool read_putty(struct shape_reader *reader, struct slice text)
{
    if (!slice_starts_with(text, SLICE("PuTTY-User-Key-File-")))
        return false;
    bool is_plain = slice_contains(text, SLICE("Encryption: none"));
    (void)take_through(&text, SLICE("Private-Lines:"));
    (void)slice_cut(&text, '\n');
    SCOPED(layer_close) struct shape_layer layer;
    layer_open(&layer, reader, take_through(&text, SLICE("Private-MAC:")), ESCAPING_BASE64);
    if (!is_plain)
        report_number(reader, layer.text);
    for (struct slice rest = layer.text; is_plain && rest.length;)
        report_number_among(reader, ssh_take(&rest), slice_drop(layer.text, 4));
    return true;
}

/* RFC 7468. The text around the blocks may hold settings, such as the key's passphrase. */
bool read_key_file(struct shape_reader *reader, struct slice text)
{
    bool is_in_form = slice_starts_with(text, SLICE("-----BEGIN+"));
    if (is_in_form || slice_starts_with(text, SLICE("-----BEGIN%20"))) {
        SCOPED(layer_close) struct shape_layer layer;
        layer_open(&layer, reader, text, is_in_form ? ESCAPING_FORM : ESCAPING_PERCENT);
        return reader->read_evident(reader, layer.text);
    }
    if (!slice_contains(text, BEGIN))
        return read_putty(reader, text);
    while (text.length) {
        (void)report_settings(reader, take_through(&text, BEGIN), '\n', PICK_NAMED);
        struct slice label = take_through(&text, SLICE("-----"));
        struct slice body = take_through(&text, END);
        (void)take_through(&text, SLICE("-----"));
        if (!slice_contains(label, SLICE("CERTIFICATE")) &&
            !slice_contains(label, SLICE("PUBLIC")) && !slice_contains(label, SLICE("PARAMETERS")))
            report_pem_body(reader, label, body);
    }
    return true;
}
