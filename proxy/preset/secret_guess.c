#include "proxy/preset/secret_guess.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/credential/mistake.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/shape/shape.h"
#include <string.h>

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

static struct slice trim_start(struct slice word, const char *set)
{
    while (word.length && ascii_is_one_of(word.data[0], set))
        word = slice_drop(word, 1);
    return word;
}

static struct slice trim_end(struct slice word, const char *set)
{
    while (word.length && ascii_is_one_of(word.data[word.length - 1], set))
        word.length--;
    return word;
}

bool secret_guess_is_reference(struct slice value)
{
    struct slice rest = value;
    return slice_starts_with(value, SLICE("${")) && slice_ends_with(value, SLICE("}")) &&
           next_word(&rest, "_").length + 3 == value.length;
}

bool secret_guess_by_setting(struct slice name, struct slice value)
{
    if (!value.length || slice_is_among_nocase(value, switch_words) ||
        secret_guess_is_reference(value) ||
        (ends_in_one_of(name, place_words) && slice_contains(value, SLICE("/"))))
        return false;
    /* MAX_TOKENS and TOKEN_TTL are numbers, and so may DB_PASSWORD be. */
    if (!trim_end(value, "0123456789").length) {
        bool is_secret = ends_in_one_of(trim_end(name, "0123456789_"), secret_words);
        for (struct slice word; !is_secret && (word = next_word(&name, "")).length;)
            is_secret = value.length >= PIN_LENGTH_MIN && ends_in_one_of(word, pin_words);
        return is_secret;
    }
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
        struct slice rest = trim_start(text, " \t\\\"'");
        if (!rest.length || !ascii_is_one_of(rest.data[0], "=:"))
            continue;
        struct slice value = slice_trim(slice_take(slice_drop(rest, 1), VALUE_GLIMPSE));
        if (!begins_with_wildcard(value) && secret_guess_by_setting(name, value))
            return true;
    }
    return false;
}

bool secret_guess_by_text(struct slice text)
{
    for (struct slice rest = text, word; (word = next_word(&rest, "-")).length;) {
        if (shape_is_uuid(word))
            return true;
    }
    return slice_contains(text, SLICE("PRIVATE KEY")) || has_random_word(text) ||
           has_password(text) || has_setting(text);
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
    return secret_guess_by_setting(name, value);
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
    return text.length && (suspects->failed || secret_guess_by_text(text));
}

enum {
    COMMIT_LENGTH = 40,
    AWS_KEY_ID_LENGTH = 20,
    PORT_LENGTH_MAX = 5,
};

/* Wherever it stands in a name, such a word outweighs those that say that it is public. */
static const char *const private_words[] = {"secret",     "password", "passwd",
                                            "passphrase", "private",  NULL};
/* Frameworks put the variables that have the last four into the page that browsers load. */
static const char *const public_words[] = {"public", "publishable", "pubkey", "anon", "sitekey",
                                           "vite",   "gatsby",      "react",  "vue",  NULL};
/* Such a key is no secret, unless it looks like one. */
static const char *const data_key_words[] = {"partition", "routing", "sort", "primary",
                                             "cache",     "object",  NULL};
/* What a name ends in if its value names or describes something. */
static const char *const label_words[] = {
    "id",           "ids",          "uuid",      "guid",      "sid",      "arn",     "name",
    "sha",          "sha1",         "sha256",    "commit",    "rev",      "ref",     "revision",
    "version",      "release",      "tag",       "build",     "hash",     "digest",  "checksum",
    "fingerprint",  "thumbprint",   "image",     "tenant",    "account",  "project", "org",
    "organization", "subscription", "workspace", "namespace", "zone",     "region",  "bucket",
    "host",         "hostname",     "domain",    "address",   "audience", "issuer",  "model",
    "deployment",   "prefix",       "header",    "user",      "username", "email",   "file",
    "path",         "dir",          "algorithm", "type",      "scope",    "scopes",  "price",
    "contract",     NULL,
};
/* After a secret's word these may say whose it is or where it goes, as in API_TOKEN_ACCOUNT. */
static const char *const owner_words[] = {"user",   "account",   "project", "org", "organization",
                                          "tenant", "workspace", "header",  NULL};
static const char *const file_endings[] = {"json", "pem", "p8",  "p12",  "pfx", "jks",
                                           "crt",  "txt", "yml", "yaml", NULL};
static const char *const host_endings[] = {"com", "net", "org",   "io",   "co",
                                           "dev", "app", "cloud", "tech", NULL};
/* What may follow the word that says what a variable is, as in API_KEY_PROD. */
static const char *const stage_words[] = {"prod", "production", "dev",   "development", "staging",
                                          "test", "live",       "local", "old",         "new",
                                          "b64",  "base64",     "base",  NULL};
static const char *const public_starts[] = {
    "pk_live_",    "pk_test_", "pk.eyJ",  "sb_publishable_", "phc_", "ssh-rsa ", "ssh-ed25519 ",
    "ecdsa-sha2-", "sha256:",  "sha256-", "sha512-",         "arn:", "age1",     NULL};
/* A value made of words with one of these stands in a template, and so in the project's files. */
static const char *const sample_words[] = {
    "your",  "change", "changeme", "replace", "example", "sample", "placeholder",
    "dummy", "todo",   "here",     "insert",  "fake",    NULL};

/* The next run of letters and digits. One in camel case ends before a capital. */
static struct slice next_name_word(struct slice *rest)
{
    while (rest->length && !ascii_is_alnum(rest->data[0]))
        *rest = slice_drop(*rest, 1);
    size_t length = 0;
    while (length < rest->length && ascii_is_alnum(rest->data[length]) &&
           !(length && ascii_upper(rest->data[length - 1]) != rest->data[length - 1] &&
             ascii_lower(rest->data[length]) != rest->data[length]))
        length++;
    struct slice word = slice_take(*rest, length);
    *rest = slice_drop(*rest, length);
    return word;
}

static bool has_name_word(struct slice text, const char *const *words)
{
    for (struct slice word; (word = next_name_word(&text)).length;) {
        if (slice_is_among_nocase(word, words))
            return true;
    }
    return false;
}

static struct slice last_word(struct slice name)
{
    struct slice last = SLICE("");
    for (struct slice word; (word = next_name_word(&name)).length;) {
        if (!ascii_is_digit(word.data[0]) && !slice_is_among_nocase(word, stage_words))
            last = word;
    }
    return last;
}

static bool has_only(struct slice text, const char *set)
{
    return !trim_start(text, set).length;
}

static bool is_hex_id(struct slice word)
{
    return has_only(word, "0123456789abcdefABCDEF-");
}

static bool is_public_value(struct slice value)
{
    for (const char *const *start = public_starts; *start; start++) {
        if (slice_starts_with(value, slice_of(*start)))
            return true;
    }
    return value.length == AWS_KEY_ID_LENGTH &&
           (slice_starts_with(value, SLICE("AKIA")) || slice_starts_with(value, SLICE("ASIA")));
}

/* Whether it is the name of a file or a host, with a dot and one of these endings. */
static bool has_ending(struct slice value, const char *const *endings)
{
    size_t start = 0;
    for (size_t i = 0; i < value.length; i++) {
        if (!ascii_is_alnum(value.data[i]) && !ascii_is_one_of(value.data[i], "-_./"))
            return false;
        start = value.data[i] == '.' ? i + 1 : start;
    }
    return start && slice_is_among_nocase(slice_drop(value, start), endings);
}

/* A password may begin like one, and a secret may follow one. */
static bool is_expansion(struct slice value)
{
    if (slice_starts_with(value, SLICE("$(")))
        return slice_ends_with(value, SLICE(")"));
    struct slice rest = slice_drop(value, slice_find_byte(value, '}'));
    return slice_starts_with(value, SLICE("${")) && rest.length && !shape_is_random(rest) &&
           !slice_starts_with(rest, SLICE("}://"));
}

/* Of ${NAME:-text}, the text. Any other value is returned as it is. */
static struct slice default_of(struct slice value)
{
    size_t sign = slice_find_byte(value, '-');
    bool has_default = slice_starts_with(value, SLICE("${")) &&
                       slice_ends_with(value, SLICE("}")) && sign < slice_find_byte(value, '}');
    return has_default ? slice_drop(slice_take(value, value.length - 1), sign + 1) : value;
}

/* Where a secret is to be found: another variable, a command's output, a vault's item, a file. */
static bool is_reference(struct slice value)
{
    return (slice_starts_with(value, SLICE("$")) &&
            has_only(value, "${}_ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789")) ||
           is_expansion(value) || shape_is_path(value) || has_ending(value, file_endings) ||
           /* Some passwords are a dollar sign and a word. */
           (!has_only(value, "$abcdefghijklmnopqrstuvwxyz_") &&
            mistake_find(value, MISTAKE_ELSEWHERE));
}

static bool is_vendors_token(struct slice value)
{
    const struct scan_rules rules = {.credentials = CREDENTIALS_REFUSED};
    return detect_refuses(&rules, (struct detect_window){.text = value});
}

struct parts {
    struct slice value;
    bool has_real;
    bool ends_value;
};

/*
 * `run` replaces a variable or an argument that is all of a short secret, so a plain word such as
 * "postgres", or a number that could be a port, is none.
 */
static bool is_plain_word(struct slice text)
{
    return has_only(text, "abcdefghijklmnopqrstuvwxyz_-") ||
           (text.length <= PORT_LENGTH_MAX && has_only(text, "0123456789"));
}

static void judge_part(void *context, const struct shape_block *block)
{
    struct parts *parts = context;
    struct slice part = {block->text.data - block->before,
                         block->before + block->text.length + block->after};
    bool is_sample = has_only(slice_drop(part, 1), "xX0*.-_") ||
                     (!shape_is_random(part) && has_name_word(part, sample_words));
    parts->has_real |= block->is_number || !(is_sample || (block->is_short && is_plain_word(part)));
    parts->ends_value |= slice_ends_with(parts->value, part) && !shape_is_uuid(part) &&
                         shape_is_random(part) &&
                         !(part.length == COMMIT_LENGTH && is_hex_id(part));
}

static bool mentions_hook(struct slice text)
{
    return slice_contains(text, SLICE("hook")) || slice_contains(text, SLICE("HOOK"));
}

/* No name makes a password public: DATABASE_PUBLIC_URL only says where the server listens. */
static bool is_public_by_name(struct slice name, struct slice value, struct shape shape)
{
    bool shows_password = shape.is_evident && !shape.is_token && !shape.is_address &&
                          !slice_contains(value, SLICE("sentry"));
    if (shows_password || is_vendors_token(value) || slice_contains(name, SLICE("SERVICE_ROLE")))
        return false;
    struct slice last = last_word(name);
    return has_name_word(name, public_words) || slice_contains(name, SLICE("SITE_KEY")) ||
           slice_contains(name, SLICE("PUB_KEY")) || slice_equal_nocase(last, SLICE("pub")) ||
           (has_name_word(name, data_key_words) && slice_equal_nocase(last, SLICE("key")) &&
            !shape_is_random(value));
}

static bool names_secret(struct slice name, struct slice value)
{
    struct slice last = last_word(name);
    if (slice_is_among_nocase(last, owner_words) && shape_is_random(value) &&
        !shape_is_uuid(value) && !has_ending(value, host_endings) &&
        !slice_contains(value, SLICE("@")))
        last = last_word(slice_take(name, (size_t)(last.data - name.data)));
    /* As in OTEL_EXPORTER_OTLP_HEADERS, whose fields have a vendor's own names. */
    return secret_guess_by_setting(last, SLICE("x")) ||
           (slice_equal_nocase(last, SLICE("headers")) && slice_contains(value, SLICE("=")));
}

#define PUBLIC "it seems to be public, or to be an id"
#define NO_SECRET "no secret can be picked out of it"

/* Why a value is not to be guarded as a whole, or NULL. */
static const char *judge(struct slice name, struct slice value, bool has_preset)
{
    if (value.length < SECRET_LENGTH_MIN || value.length > SECRET_LENGTH_MAX)
        return "a secret has 4 bytes to 16 KiB";
    if (is_reference(value))
        return "it is encrypted, or only says where to find a secret";
    struct parts parts = {.value = value};
    struct shape shape = shape_read(value, judge_part, &parts);
    if (shape.is_public || is_public_value(value))
        return PUBLIC;
    if (!parts.has_real)
        return "it is an ordinary word or a sample";

    bool is_private = has_preset || has_name_word(name, private_words);
    bool is_named = has_preset || names_secret(name, value);
    bool is_label = !has_preset && (slice_is_among_nocase(last_word(name), label_words) ||
                                    has_ending(value, host_endings));
    if (!is_private && is_public_by_name(name, value, shape))
        return PUBLIC;
    /* Words with slashes between them name an object or a page, as in KMS_KEY=alias/database. */
    if (!is_private && slice_contains(value, SLICE("/")) &&
        has_only(value, "abcdefghijklmnopqrstuvwxyz/:._-") && !shape_is_random(value))
        return PUBLIC;
    /* Documents and repositories have random ids in their addresses too. */
    if (shape.is_address)
        return is_named || parts.ends_value || mentions_hook(name) || mentions_hook(value) ? NULL
                                                                                           : PUBLIC;
    bool is_random = shape_is_random(value) || shape_is_uuid(value);
    if (is_named || (shape.is_evident && (!is_label || !shape.is_token || is_vendors_token(value))))
        return NULL;
    if (is_label && !(is_private && is_random && slice_equal_nocase(last_word(name), SLICE("id"))))
        return PUBLIC;
    bool is_one_word = !slice_contains(value, SLICE(" ")) && !shape.is_compound;
    bool is_key = is_one_word && is_random && shape.has_long_part;
    return is_key || (is_private && is_random) ? NULL : NO_SECRET;
}

/* A hash or a UUID in a sentence is an id, unless the sentence speaks of a secret. */
static bool visit_words(struct slice text, guarding_visit *visit, void *context)
{
    bool speaks_of_secret = false;
    bool found = false;
    while (text.length) {
        size_t length = 0;
        while (length < text.length && !ascii_is_one_of(text.data[length], " \t\n\"'`"))
            length++;
        struct slice word = slice_take(text, length);
        text = slice_drop(text, length + 1);
        word = trim_end(trim_start(word, "#(<"), ".,;:)>");
        bool is_link = shape_read(word, NULL, NULL).is_address && !mentions_hook(word);
        if (!judge(SLICE(""), word, false) && !is_link && (speaks_of_secret || !is_hex_id(word))) {
            visit(context, word);
            found = true;
        }
        speaks_of_secret |= secret_guess_by_setting(word, SLICE("x"));
    }
    return found;
}

const char *guarding_of_setting(const struct dotenv_entry *entry, bool has_preset,
                                guarding_visit *visit, void *context)
{
    SCOPED(buffer_release) struct buffer other = BUFFER_UP_TO(entry->value.length);
    if (entry->written.length > entry->value.length)
        dotenv_unescape(&other, entry);
    else
        /* Some programs begin a comment at any hash sign. */
        buffer_append(&other, slice_take(entry->value, slice_find_byte(entry->value, '#')));
    struct slice reading = buffer_view(&other);

    struct slice value = default_of(entry->value);
    const char *reason = judge(entry->name, value, has_preset);
    if (!reason)
        visit(context, value);
    /* A key is known by its numbers, however its line breaks are written. */
    bool is_same = slice_equal(reading, entry->value) ||
                   (!reason && slice_starts_with(reading, SLICE("-----BEGIN ")));
    if (!is_same && shape_read(reading, NULL, NULL).has_long_part &&
        !judge(entry->name, reading, has_preset)) {
        visit(context, reading);
        return NULL;
    }
    bool has_words = reason && slice_equal(slice_of(reason), SLICE(NO_SECRET));
    return has_words && visit_words(entry->value, visit, context) ? NULL : reason;
}

const char *guarding_of_text(struct slice text, guarding_visit *visit, void *context)
{
    text = trim_start(text, "# \t");
    struct dotenv_reader reader = {text, 1};
    struct dotenv_entry entry;
    if (!text.length || !dotenv_read(&reader, &entry, ERROR_IGNORED) || !entry.value.length ||
        has_only(entry.value, "="))
        return visit_words(text, visit, context) ? NULL : NO_SECRET;
    const char *reason = guarding_of_setting(&entry, false, visit, context);
    return visit_words(entry.tail, visit, context) ? NULL : reason;
}
