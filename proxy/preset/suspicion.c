#include "proxy/preset/suspicion.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/shape/shape.h"

enum {
    RANDOM_LENGTH_MIN = 16,
    /* Changes among digits, lower and upper case. Names of models and hosts have few in a word. */
    RANDOM_CHANGES_MIN = 5,
    OPAQUE_LENGTH_MIN = 32,
    VALUE_GLIMPSE = 64,
    PIN_LENGTH_MIN = 4,
    /* A shorter secret turns up in other settings by chance. */
    ECHO_LENGTH_MIN = 6,
};

static const char *const secret_words[] = {
    "key",     "token",      "secret", "password", "passwd",        "pass",     "passphrase",
    "pwd",     "pw",         "auth",   "pat",      "pin",           "dsn",      "salt",
    "webhook", "credential", "cred",   "cookie",   "authorization", "mnemonic", NULL,
};
static const char *const pin_words[] = {"password", "passwd", "pass", "pwd", "pin", NULL};
/* A name that ends so says where a secret is kept or used. */
static const char *const place_words[] = {"path", "file", "dir", "url", "uri", "host", NULL};
/* Values that choose among a few known things. */
static const char *const switch_words[] = {
    "true", "false", "yes",   "no",     "on",    "off", "0",    "1",  "null",
    "none", "oauth", "basic", "bearer", "allow", "ask", "deny", NULL,
};

static bool ends_in_one_of(struct slice word, const char *const *words)
{
    for (; word.length; word = slice_drop(word, 1)) {
        if (slice_is_among_nocase(word, words))
            return true;
    }
    return false;
}

static bool is_word_byte(char c, const char *others)
{
    return ascii_is_alnum(c) || ascii_is_one_of(c, others);
}

/* The next run of letters, digits and `others`; empty at the end. */
static struct slice next_word(struct slice *rest, const char *others)
{
    while (rest->length && !is_word_byte(rest->data[0], others))
        *rest = slice_drop(*rest, 1);
    size_t length = 0;
    while (length < rest->length && is_word_byte(rest->data[length], others))
        length++;
    struct slice word = slice_take(*rest, length);
    *rest = slice_drop(*rest, length);
    return word;
}

static struct slice trim_end(struct slice word, const char *set)
{
    while (word.length && ascii_is_one_of(word.data[word.length - 1], set))
        word.length--;
    return word;
}

bool suspicion_is_reference(struct slice value)
{
    struct slice rest = value;
    return slice_starts_with(value, SLICE("${")) && slice_ends_with(value, SLICE("}")) &&
           next_word(&rest, "_").length + 3 == value.length;
}

static bool has_word(struct slice text, const char *others, bool (*test)(struct slice word))
{
    for (struct slice word; (word = next_word(&text, others)).length;) {
        if (test(word))
            return true;
    }
    return false;
}

static bool names_a_pin(struct slice word)
{
    return ends_in_one_of(word, pin_words);
}

bool suspicion_of_setting(struct slice name, struct slice value)
{
    if (!value.length || slice_is_among_nocase(value, switch_words) ||
        suspicion_is_reference(value) ||
        (ends_in_one_of(name, place_words) && slice_contains(value, SLICE("/"))))
        return false;
    /* MAX_TOKENS and TOKEN_TTL are numbers, and so may DB_PASSWORD be. */
    if (!trim_end(value, "0123456789").length)
        return ends_in_one_of(trim_end(name, "0123456789_"), secret_words) ||
               (value.length >= PIN_LENGTH_MIN && has_word(name, "", names_a_pin));
    for (struct slice word; (word = next_word(&name, "")).length;) {
        word = trim_end(word, "0123456789");
        if (ends_in_one_of(word, secret_words) ||
            ends_in_one_of(trim_end(word, "sS"), secret_words))
            return true;
    }
    return false;
}

static int class_of(char c)
{
    return ascii_is_letter(c) + (ascii_lower(c) != c);
}

static bool is_random(struct slice word)
{
    size_t changes = 0;
    for (size_t i = 1; i < word.length; i++)
        changes += class_of(word.data[i]) != class_of(word.data[i - 1]);
    return word.length >= OPAQUE_LENGTH_MIN ||
           (word.length >= RANDOM_LENGTH_MIN && changes >= RANDOM_CHANGES_MIN);
}

/* The hash that names a package of Nix does not count. */
static bool has_random_word(struct slice text)
{
    struct slice rest = text;
    for (struct slice word; (word = next_word(&rest, "+")).length;) {
        struct slice before = slice_take(text, (size_t)(word.data - text.data));
        if (is_random(word) && !slice_ends_with(before, SLICE("/nix/store/")))
            return true;
    }
    return false;
}

/* `user:password@`, with or without a scheme. Either part may hold an @, or anything but a space.
 */
static bool has_password(struct slice text)
{
    bool after_colon = false;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '@' && after_colon)
            return true;
        if (ascii_is_one_of(text.data[i], " \t\n"))
            after_colon = false;
        else if (text.data[i] == ':' && !slice_starts_with(slice_drop(text, i), SLICE("://")))
            after_colon = true;
    }
    return false;
}

/* As in a coding agent's rule: `Bash(gh auth token:*)`. */
static bool begins_with_wildcard(struct slice value)
{
    return slice_equal(trim_end(slice_cut(&value, ' '), ")\"',"), SLICE("*"));
}

/* `password=x` in a connection string, a query or a comment, or `"password": x` in JSON. */
static bool has_setting(struct slice text)
{
    for (struct slice name; (name = next_word(&text, "_-")).length;) {
        struct slice rest = text;
        while (rest.length && ascii_is_one_of(rest.data[0], " \t\\\"'"))
            rest = slice_drop(rest, 1);
        if (!rest.length || !ascii_is_one_of(rest.data[0], "=:"))
            continue;
        struct slice value = slice_trim(slice_take(slice_drop(rest, 1), VALUE_GLIMPSE));
        if (!begins_with_wildcard(value) && suspicion_of_setting(name, value))
            return true;
    }
    return false;
}

bool suspicion_of_text(struct slice text)
{
    return slice_contains(text, SLICE("PRIVATE KEY")) || has_random_word(text) ||
           has_word(text, "-", shape_is_uuid) || has_password(text) || has_setting(text);
}

void suspects_release(struct suspects *suspects)
{
    for (size_t i = 0; i < suspects->values.count; i++)
        explicit_bzero(suspects->values.items[i], strlen(suspects->values.items[i]));
    text_list_clear(&suspects->values);
}

bool suspects_name_is_secret(const struct suspects *suspects, struct slice name, struct slice value)
{
    char variable[RECORD_NAME_LENGTH_MAX + 1];
    if (slice_to_string(name, variable, sizeof variable) &&
        preset_list_find_variable(suspects->preset_list, variable))
        return value.length;
    return suspicion_of_setting(name, value);
}

void suspects_add(struct suspects *suspects, struct slice value)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(value.length);
    buffer_append(&text, value);
    if (value.length >= ECHO_LENGTH_MIN)
        suspects->failed |=
            !text_list_append(&suspects->values, buffer_string(&text)) || text.failed;
}

bool suspects_text_is_secret(const struct suspects *suspects, struct slice text)
{
    for (size_t i = 0; i < suspects->values.count; i++) {
        if (slice_contains(text, slice_of(suspects->values.items[i])))
            return true;
    }
    return text.length && (suspects->failed || suspicion_of_text(text));
}
