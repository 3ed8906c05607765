/*
 * Lists of settings: queries, connection strings, files of lines, and JSON. The values of settings
 * with a secret's name are private. No list of such names is complete, so a random word beside them
 * is private too, unless its name says that it is an id. Where no setting has a secret's name, the
 * look of a value decides.
 */
#include "tokenizer/base/ascii.h"
#include "tokenizer/shape/internal.h"

enum {
    NAME_LENGTH_MAX = 64
};

static const char *const SECRET_ENDINGS[] = {
    "key",           "secret",          "token", "password", "passwd",    "pwd",
    "pass",          "passphrase",      "pw",    "sig",      "signature", "authorization",
    "secretkeybase", "secret_key_base", NULL,
};
/* These also name harmless things, as in `auth=SCRAM` and `sid=ORCL`, but never long ones. */
static const char *const LONG_SECRET_ENDINGS[] = {
    "auth", "credential", "cookie",  "session",     "sessionid",  "sessid",   "jwt", "hmac",
    "salt", "seed",       "webhook", "webhook_url", "webhookurl", "mnemonic", NULL,
};
static const char *const LONG_SECRET_NAMES[] = {"code", "sid", "connect.sid", NULL};
/* A signed URL's Credential is the id of a key, with the date and the region. */
static const char *const PUBLIC_WORDS[] = {"public", "publishable", "x-amz-credential",
                                           "x-goog-credential", NULL};
static const char *const KEY_IDS[] = {"keyid", "key_id", NULL};
/* What a name ends in if its value names or describes something, however random it looks. */
static const char *const LABEL_ENDINGS[] = {
    "id",       "name",         "file",     "path",        "uri",       "url",     "arn",
    "type",     "hash",         "version",  "fingerprint", "user",      "login",   "host",
    "server",   "source",       "database", "db",          "catalog",   "schema",  "project",
    "account",  "tenant",       "org",      "client",      "bucket",    "cluster", "set",
    "endpoint", "options",      "cert",     "certificate", "ca",        "sha",     "thumbprint",
    "digest",   "organization", "instance", "namespace",   "workspace", "policy",  "crt",
    "pub",      "commit",       "revision", "checksum",    "tag",       NULL,
};
static const char *const SWITCHES[] = {"true", "false", "none", "null", NULL};
/* RFC 7518 section 6. */
static const char *const JWK_NUMBERS[] = {"d", "p", "q", "dp", "dq", "qi", "r", "t", "k", NULL};
/* Tokens that are JSON in base64, as Cloudflare's for tunnels are, shorten "secret" and "key". */
static const char *const JSON_LETTERS[] = {"s", "k", NULL};

static bool ends_in(struct slice name, const char *const *endings)
{
    while (name.length && ascii_is_one_of(name.data[name.length - 1], "0123456789_"))
        name.length--;
    for (; name.length; name = slice_drop(name, 1)) {
        bool is_plural = ascii_lower(name.data[name.length - 1]) == 's';
        if (slice_is_among_nocase(name, endings) ||
            (is_plural && slice_is_among_nocase(slice_take(name, name.length - 1), endings)))
            return true;
    }
    return false;
}

static bool says_public(struct slice name)
{
    for (; name.length; name = slice_drop(name, 1)) {
        for (const char *const *word = PUBLIC_WORDS; *word; word++) {
            if (slice_starts_with_nocase(name, slice_of(*word)))
                return true;
        }
    }
    return false;
}

/* As in DB_PASSWORD_PROD, but not in PasswordFile or secret_id. */
static bool has_secret_word(struct slice name, struct slice value)
{
    static const char *const WORDS[] = {"password", "secret", "token", "key", NULL};
    static const char *const OTHER_ENDINGS[] = {"id",   "name",    "file",        "path",
                                                "uri",  "url",     "arn",         "type",
                                                "hash", "version", "fingerprint", NULL};
    if (ends_in(name, OTHER_ENDINGS) || !shape_is_random(value))
        return false;
    while (name.length) {
        if (slice_is_among_nocase(slice_cut(&name, '_'), WORDS))
            return true;
    }
    return false;
}

/* A short word under such a name selects data, as in sort_key=name, and is in much other text. */
static bool is_data_key(struct slice name, struct slice value)
{
    static const char *const KEY[] = {"key", NULL};
    size_t letters = 0;
    while (letters < value.length && value.data[letters] >= 'a' && value.data[letters] <= 'z')
        letters++;
    return letters == value.length && letters < SHAPE_PRIVATE_MIN && ends_in(name, KEY);
}

static bool names_secret(struct slice name, struct slice value)
{
    if (slice_is_among_nocase(value, SWITCHES) || shape_is_path(value) || is_data_key(name, value))
        return false;
    return ends_in(name, SECRET_ENDINGS) ||
           (value.length >= SHAPE_PRIVATE_MIN &&
            (ends_in(name, LONG_SECRET_ENDINGS) || slice_is_among_nocase(name, LONG_SECRET_NAMES) ||
             has_secret_word(name, value)));
}

static void report_value(struct shape_reader *reader, struct slice name, struct slice value,
                         enum settings_pick pick)
{
    name = slice_drop(name, name.length > NAME_LENGTH_MAX ? name.length - NAME_LENGTH_MAX : 0);
    /* A public address, as in DATABASE_PUBLIC_URL, may still hold a password. */
    if ((says_public(name) && !slice_contains(value, SLICE("://"))) || ends_in(name, KEY_IDS))
        return;
    bool was_in_public = reader->is_in_public;
    bool is_named = names_secret(name, value);
    if (pick == PICK_REST) {
        /* Ids are often UUIDs, and tokens that are JSON give them names of one letter. */
        if (!is_named && name.length > 1 && !ends_in(name, LABEL_ENDINGS) && is_opaque(value) &&
            !shape_is_uuid(value))
            report_secret(reader, value);
        return;
    }
    reader->is_in_public = !is_named && pick == PICK_NAMED;
    bool is_picked = value.length >= SHAPE_PRIVATE_MIN &&
                     (pick == PICK_LONG ||
                      (pick == PICK_RANDOM && (shape_is_random(value) || shape_is_uuid(value))));
    if (is_named || is_picked)
        report_secret(reader, value);
    /* A vendor's prefix alone is no evidence, since "re_" and "sk-" begin ordinary names too. */
    else if (!shape_is_made_of(value, "-_.") || shape_is_random(value))
        (void)reader->read_evident(reader, value);
    reader->is_in_public = was_in_public;
}

/* The offset of the sign that follows the name at the start of `text`, or 0 if there is no name. */
static size_t find_sign(struct slice text, char separator)
{
    const char *others = separator == '\n' ? "_-./:@\" \t" : separator == '&' ? "_-.[]%" : "_-. \t";
    bool has_letter = false;
    for (size_t at = 0; at < text.length && at < (size_t)2 * NAME_LENGTH_MAX; at++) {
        char c = text.data[at];
        bool is_colon = separator == '\n' && slice_starts_with(slice_drop(text, at), SLICE(": "));
        if (c == '=' || is_colon)
            return has_letter ? at : 0;
        /* libpq allows spaces before the sign, but no name of several words. */
        if (separator == ' ' && c != ' ' && has_letter && text.data[at - 1] == ' ')
            return 0;
        if (!ascii_is_alnum(c) && !ascii_is_one_of(c, others))
            return 0;
        has_letter |= ascii_is_letter(c);
    }
    return 0;
}

/* The offset of the quote that closes the one at the start of `text`, or 0. */
static size_t find_closing(struct slice text, char separator, enum escaping *escaping)
{
    if (!text.length || separator == '&' || !ascii_is_one_of(text.data[0], "\"'{"))
        return 0;
    char quote = (char)(text.data[0] == '{' ? '}' : text.data[0]);
    bool has_backslashes = separator == ' ' ? quote != '}' : separator == '\n' && quote == '"';
    *escaping = ESCAPING_DOUBLED;
    if (has_backslashes)
        *escaping = separator == ' ' ? ESCAPING_BACKSLASH : ESCAPING_JSON;
    for (size_t at = 1; at < text.length; at++) {
        bool is_doubled =
            text.data[at] == quote && at + 1 < text.length && text.data[at + 1] == quote;
        if (has_backslashes ? text.data[at] == '\\' : is_doubled) {
            at++;
        } else if (text.data[at] == quote) {
            struct slice after = slice_drop(text, at + 1);
            struct slice next = slice_trim(after);
            bool ends = !next.length || after.data[0] == separator || next.data[0] == separator ||
                        ascii_is_one_of(next.data[0], ";,#/>\r");
            return ends ? at : 0;
        }
    }
    return 0;
}

/*
 * The length of a value with no quotes. People leave a separator in a password unescaped, and to
 * cut it there could leave nothing to guard. So a short one runs on over what is no setting, switch
 * or host.
 */
static size_t bare_length(struct slice list, char separator, struct slice name)
{
    size_t length = find_any(list, separator == ' ' ? " \t" : (char[]){separator, 0});
    if (length >= SHAPE_PRIVATE_MIN || !ascii_is_one_of(separator, ";&,") ||
        !ends_in(name, SECRET_ENDINGS))
        return length;
    for (struct slice rest = slice_drop(list, length + 1); rest.length;) {
        struct slice item = slice_cut(&rest, separator);
        if (find_sign(item, separator))
            break;
        if (!shape_is_made_of(item, "-_.: ") || shape_is_random(item))
            length = (size_t)(item.data - list.data) + item.length;
    }
    return length;
}

/* Takes a value off the list, without its quotes. */
static struct slice take_value(struct slice *list, char separator, struct slice name,
                               enum escaping *escaping)
{
    while (list->length && ascii_is_one_of(list->data[0], " \t"))
        *list = slice_drop(*list, 1);
    size_t closing = find_closing(*list, separator, escaping);
    if (closing) {
        struct slice value = slice_drop(slice_take(*list, closing), 1);
        *list = slice_drop(*list, closing + 1);
        (void)slice_cut(list, separator);
        return value;
    }
    *escaping = ESCAPING_NONE;
    if (separator == '&' || separator == ' ')
        *escaping = separator == '&' ? ESCAPING_PERCENT : ESCAPING_BACKSLASH;
    struct slice value = slice_take(*list, bare_length(*list, separator, name));
    *list = slice_drop(*list, value.length + 1);
    if (separator != '\n')
        return slice_trim_space(value);
    value = slice_trim_space(slice_take(value, slice_find(value, SLICE(" #"))));
    return slice_take(value, value.length - slice_ends_with(value, SLICE(";")));
}

static void report_setting(struct shape_reader *reader, struct field setting,
                           enum escaping escaping, enum settings_pick pick)
{
    SCOPED(layer_close) struct shape_layer layer;
    layer_open(&layer, reader, setting.value, escaping);
    report_value(reader, setting.name, layer.text, pick);
}

/* A line of a .netrc, or one that holds a token or a URL and nothing else. */
static void report_bare_line(struct shape_reader *reader, struct slice line)
{
    const struct slice word = SLICE("password ");
    struct slice rest = slice_trim(slice_drop(line, slice_find(line, word) + word.length));
    if (slice_starts_with(line, SLICE("#")) || slice_starts_with(line, SLICE("[")))
        return;
    if (rest.length)
        report_secret(reader, slice_cut(&rest, ' '));
    else if (!slice_contains(line, SLICE(" ")))
        report_value(reader, SLICE(""), line, PICK_RANDOM);
}

/* The sign may be the padding of base64, or a part of the password in a .netrc. */
static bool is_bare_line(struct slice lines, size_t sign)
{
    struct slice name = slice_take(lines, sign);
    struct slice line = slice_take(lines, find_any(lines, "\n"));
    if (lines.data[sign] != '=')
        return false;
    return (!slice_trim_space(after_last(line, '=')).length && shape_is_random(name)) ||
           (slice_contains(name, SLICE("password ")) && !slice_ends_with(name, SLICE(" ")) &&
            !slice_is_among_nocase(after_last(name, ' '), SECRET_ENDINGS) &&
            !slice_is_among_nocase(after_last(name, ' '), LABEL_ENDINGS));
}

size_t report_settings(struct shape_reader *reader, struct slice list, char separator,
                       enum settings_pick pick)
{
    size_t count = 0;
    while (list.length) {
        size_t sign = list.data[0] == separator ? 0 : find_sign(list, separator);
        if (!sign || (separator == '\n' && is_bare_line(list, sign))) {
            struct slice item = slice_trim_space(slice_cut(&list, separator));
            if (pick == PICK_REST)
                continue;
            if (separator == '\n')
                report_bare_line(reader, item);
            else if (pick != PICK_NAMED)
                report_value(reader, SLICE(""), item, pick);
            continue;
        }
        struct field setting = {.name = slice_trim(slice_take(list, sign))};
        setting.name.length -= slice_ends_with(setting.name, SLICE("\""));
        list = slice_drop(list, sign + 1);
        enum escaping escaping = ESCAPING_NONE;
        setting.value = take_value(&list, separator, setting.name, &escaping);
        report_setting(reader, setting, escaping, pick);
        /* Some drivers read a plus sign in a password as a space, and some do not. */
        if (separator == '&' && slice_contains(setting.value, SLICE("+")) &&
            slice_equal_nocase(setting.name, SLICE("password")))
            report_setting(reader, setting, ESCAPING_FORM, pick);
        count++;
    }
    return count;
}

/* The one that most often comes before a name and its sign. Of equals, the first to do so. */
static char find_separator(struct slice text)
{
    static const char SEPARATORS[] = ";& ,";
    size_t counts[sizeof SEPARATORS] = {0};
    size_t most = 0;
    char best = ';';
    for (size_t at = 1; at < text.length; at++) {
        size_t which =
            slice_find_byte(slice_of(SEPARATORS), text.data[at] == '\t' ? ' ' : text.data[at]);
        if (!SEPARATORS[which] || !find_sign(slice_drop(text, at + 1), SEPARATORS[which]))
            continue;
        if (++counts[which] > most) {
            most = counts[which];
            best = SEPARATORS[which];
        }
        /* A space after a separator, or within a name such as "User ID", separates nothing. */
        at += find_sign(slice_drop(text, at + 1), SEPARATORS[which]);
    }
    /* A connection string may hold a query, such as a shared access signature. */
    return (char)(best == '&' && counts[0] ? ';' : best);
}

bool read_settings(struct shape_reader *reader, struct slice text, enum settings_pick most)
{
    size_t before = reader->parts;
    /* A header's line, as in `Authorization: Bearer x`. */
    size_t colon = slice_find(text, SLICE(": "));
    if (colon < text.length && shape_is_made_of(slice_take(text, colon), "-_"))
        (void)report_settings(reader, text, '\n', PICK_NAMED);
    if (reader->parts > before)
        return true;
    if (!slice_contains(text, SLICE("=")))
        return false;
    text = slice_drop(text, slice_starts_with(text, SLICE("?")));
    char separator = find_separator(text);
    struct slice name = slice_trim(slice_take(text, find_sign(text, separator)));
    /*
     * A random password may hold an equals sign, and taking it apart there could leave nothing to
     * guard. So unless the text begins with a plain name, it must show a long secret or more
     * settings.
     */
    struct shape_reader trial = {.depth = reader->depth,
                                 .layer = reader->layer,
                                 .read_evident = reader->read_evident,
                                 .read_base64 = reader->read_base64};
    size_t count = report_settings(&trial, text, separator, PICK_NAMED);
    bool is_plain = is_name(name) && find_any(name, "0123456789") == name.length;
    bool has_address =
        slice_starts_with_nocase(text, SLICE("jdbc:")) || slice_contains(text, SLICE(",password="));
    if (!is_plain && !has_address && !trial.shape.has_long_part && count <= 2)
        return false;
    /* What is known to be a password is not cut down to a short part at an equals sign. */
    if (count == 1 && !trial.shape.has_long_part && reader->depth > 1 && !reader->is_in_public)
        return false;
    (void)report_settings(reader, text, separator, is_plain ? most : PICK_NAMED);
    if (trial.parts && (!is_plain || most == PICK_NAMED))
        (void)report_settings(reader, text, separator, PICK_REST);
    reader->shape.has_doubtful_part |= count == 1 && !trial.parts && reader->parts > before;
    return reader->parts > before || (most != PICK_NAMED && is_plain && count > 2);
}

bool read_lines(struct shape_reader *reader, struct slice text)
{
    bool is_netrc =
        slice_starts_with(text, SLICE("machine ")) && slice_contains(text, SLICE(" login "));
    /* Base64 in lines is one text. */
    if (!(is_netrc || slice_contains(text, SLICE("\n"))) ||
        shape_is_made_of(slice_take(text, text.length - 2), "+/\r\n"))
        return false;
    size_t before = reader->parts;
    (void)report_settings(reader, text, '\n', PICK_NAMED);
    if (reader->parts > before)
        (void)report_settings(reader, text, '\n', PICK_REST);
    else if (!reader->is_in_public)
        (void)report_settings(reader, text, '\n', PICK_RANDOM);
    return reader->parts > before;
}

/* Takes the next JSON string, escapes and all. */
static struct slice take_string(struct slice *json, char quote)
{
    (void)slice_cut(json, quote);
    size_t length = 0;
    while (length < json->length && json->data[length] != quote)
        length += json->data[length] == '\\' ? 2 : 1;
    struct slice string = slice_take(*json, length);
    *json = slice_drop(*json, length + 1);
    return string;
}

static void report_member(struct shape_reader *reader, struct field member, bool is_jwk,
                          enum settings_pick pick)
{
    if (is_jwk && pick == PICK_REST)
        return;
    if (is_jwk && slice_is_among_nocase(member.name, JWK_NUMBERS)) {
        SCOPED(layer_close) struct shape_layer layer;
        layer_open(&layer, reader, member.value, ESCAPING_BASE64);
        report_number(reader, layer.text);
        return;
    }
    if (slice_is_among_nocase(member.name, JSON_LETTERS) &&
        member.value.length >= SHAPE_PRIVATE_MIN)
        member.name = SLICE("key");
    report_setting(reader, member, ESCAPING_JSON, pick);
}

/*
 * cJSON is passed over, since it leaves copies that nobody wipes, and would refuse a file with a
 * comment or a stray comma. A string's name is the latest one, so an array's items share theirs.
 */
static void report_members(struct shape_reader *reader, struct slice json, enum settings_pick pick)
{
    bool is_jwk = slice_contains(json, SLICE("\"kty\""));
    /* Python prints its dictionaries with single quotes. */
    char quote = slice_find_byte(json, '\'') < slice_find_byte(json, '"') ? '\'' : '"';
    for (struct slice name = SLICE(""); json.length;) {
        struct slice string = take_string(&json, quote);
        if (slice_starts_with(slice_trim_space(json), SLICE(":")))
            name = string;
        else
            report_member(reader, (struct field){name, string}, is_jwk, pick);
    }
}

bool read_json(struct shape_reader *reader, struct slice text)
{
    struct slice inner = slice_trim_space(slice_drop(text, 1));
    if (!inner.length || !ascii_is_one_of(text.data[0], "{[") ||
        !ascii_is_one_of(inner.data[0], "\"'{") ||
        !ascii_is_one_of(text.data[text.length - 1], "}]"))
        return false;
    size_t before = reader->parts;
    enum settings_pick most = reader->is_in_public ? PICK_NAMED : PICK_LONG;
    report_members(reader, text, PICK_NAMED);
    if (reader->parts > before)
        report_members(reader, text, PICK_REST);
    for (enum settings_pick pick = PICK_RANDOM; pick <= most && reader->parts == before; pick++)
        report_members(reader, text, pick);
    reader->shape.is_json |= reader->depth == 1 && !reader->layer && reader->parts > before;
    return reader->parts > before;
}
