#include "tokenizer/scan/detect_key.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

#define DASHES SLICE("-----")
#define BEGIN SLICE("-----BEGIN")

enum {
    LABEL_MAX = 48,
    /* The shortest key, Ed25519 in PKCS #8, fills one line of 64. */
    LINE_MIN = 60,
};

/* Reads a block as JSON, a string literal or a form carries it, however many times quoted. */
static size_t unquote(struct slice text, char *out)
{
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        bool quoted = i > 0 && text.data[i - 1] == '\\';
        int high = c == '%' && text.length - i > 2 ? ascii_hex_value(text.data[i + 1]) : -1;
        int low = high >= 0 ? ascii_hex_value(text.data[i + 2]) : -1;
        if (low >= 0) {
            out[length++] = (char)(high << 4 | low);
            i += 2;
        } else if (quoted && ascii_is_one_of(c, "nrt")) {
            out[length++] = '\n';
        } else if (c != '\\') {
            out[length++] = c;
        }
    }
    return length;
}

static bool names_private_key(struct slice label)
{
    size_t at = slice_find(label, SLICE("PRIVATE"));
    return slice_starts_with(slice_drop(label, at + strlen("PRIVATE ")), SLICE("KEY"));
}

/* By the first bytes: a DER SEQUENCE, OpenSSH's magic, or an OpenPGP secret key packet. */
static bool opens_key(struct slice line, struct slice label)
{
    if (slice_contains(label, SLICE("PGP")))
        return line.data[0] == 'l' || line.data[0] == 'x';
    return (line.data[0] == 'M' && line.data[1] >= 'A' && line.data[1] <= 'I') ||
           slice_starts_with(line, SLICE("b3BlbnNzaC1rZXkt"));
}

/* Indentation, quotes, line numbers and armour headers may come before the key's first line. */
static bool holds_key(struct slice body, struct slice label)
{
    bool is_ciphertext = slice_contains(body, SLICE("DEK-Info"));
    size_t run = 0;
    for (size_t i = 0; i < body.length; i++) {
        char c = body.data[i];
        /* A diff puts a plus before each line. */
        run = ascii_is_alnum(c) || c == '/' || (c == '+' && run) ? run + 1 : 0;
        if (run == LINE_MIN && (is_ciphertext || opens_key(slice_drop(body, i + 1 - run), label)))
            return true;
    }
    return false;
}

bool credential_key_at(struct slice text, size_t start, struct credential *found)
{
    struct slice rest = slice_drop(text, start);
    if (!slice_starts_with(rest, BEGIN))
        return false;
    rest = slice_drop(rest, BEGIN.length);
    struct slice label = slice_take(rest, LABEL_MAX);
    label = slice_take(label, slice_find(label, DASHES));
    rest = slice_drop(rest, label.length);
    if (!slice_starts_with(rest, DASHES))
        return false;
    rest = slice_drop(rest, DASHES.length);

    char label_text[LABEL_MAX];
    struct slice plain_label = {label_text, unquote(label, label_text)};
    if (!names_private_key(plain_label))
        return false;

    size_t tail = text.length - rest.length;
    struct slice body = slice_take(rest, slice_find(rest, DASHES));
    *found = (struct credential){"private key", start, tail, tail + body.length};
    char body_text[CREDENTIAL_REACH];
    body = slice_take(body, CREDENTIAL_REACH - (tail - start));
    bool is_key = holds_key((struct slice){body_text, unquote(body, body_text)}, plain_label);
    explicit_bzero(body_text, sizeof body_text);
    return is_key;
}
