#include "tokenizer/scan/detect.h"

#include <pthread.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/internal.h"
#include "tokenizer/scan/simd.h"

enum {
    /* Every token has one of `-_.` in its prefix, and at least this many characters after that. */
    DETECT_RUN_MIN = 16
};

struct detected {
    const char *name;        /* static; it has a space, which no secret's name has */
    size_t start, tail, end; /* the tail follows the public prefix */
};

/* Private key blocks: PEM (RFC 7468), OpenSSH and OpenPGP armour (RFC 9580 section 6.2). */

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

/* Whether a private key's first line is at `start`, and a key follows it. A mention has none. */
static bool credential_key_at(struct slice text, size_t start, struct detected *found)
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
    struct slice from_private = slice_drop(plain_label, slice_find(plain_label, SLICE("PRIVATE")));
    if (!slice_starts_with(slice_drop(from_private, strlen("PRIVATE ")), SLICE("KEY")))
        return false;

    size_t tail = text.length - rest.length;
    struct slice body = slice_take(rest, slice_find(rest, DASHES));
    *found = (struct detected){"private key", start, tail, tail + body.length};
    char body_text[DETECT_REACH];
    body = slice_take(body, DETECT_REACH - (tail - start));
    bool is_key = holds_key((struct slice){body_text, unquote(body, body_text)}, plain_label);
    explicit_bzero(body_text, sizeof body_text);
    return is_key;
}

/* Vendors' tokens. */

enum {
    TAIL_MAX = 256, /* as a shape's `most`: no limit */
    BLANK_RUN = 8,
    LOOK_BEHIND = sizeof "\\u0000" - 1,
};

enum token_alphabet {
    HEX,
    UPPER,    /* and digits */
    ALNUM,    /* with letters of both cases, as are the next three */
    URL_SAFE, /* and `-_` */
    DOTTED,   /* and `-_.` */
    PATH,     /* and `/` */
    FIELDS,   /* letters, digits and `-`, with a digit first */
};

struct token_shape {
    const char *name;
    const char *prefix;
    enum token_alphabet alphabet;
    size_t least, most; /* of the tail */
    const char *mark;   /* what the tail must hold, or NULL */
};

/* Absent on purpose: AWS key ids, and Google API keys and Stripe test keys, which get published. */
static const struct token_shape SHAPES[] = {
    {"Anthropic key", "sk-ant-", URL_SAFE, 90, TAIL_MAX, NULL},
    {"OpenAI key", "sk-", URL_SAFE, 48, TAIL_MAX, "T3BlbkFJ"},
    {"OpenRouter key", "sk-or-v1-", HEX, 64, 64, NULL},
    {"Groq key", "gsk_", ALNUM, 52, 52, NULL},
    {"xAI key", "xai-", ALNUM, 80, 80, NULL},
    {"Perplexity key", "pplx-", ALNUM, 48, 48, NULL},
    {"Hugging Face token", "hf_", ALNUM, 34, 34, NULL},
    {"GitHub token", "ghp_", ALNUM, 36, 36, NULL},
    {"GitHub token", "gho_", ALNUM, 36, 36, NULL},
    {"GitHub token", "ghu_", ALNUM, 36, 36, NULL},
    {"GitHub token", "ghs_", ALNUM, 36, 36, NULL},
    {"GitHub token", "ghr_", ALNUM, 36, 76, NULL},
    {"GitHub token", "github_pat_", URL_SAFE, 82, 82, NULL},
    {"GitLab token", "glpat-", URL_SAFE, 20, TAIL_MAX, NULL},
    {"GitLab token", "gldt-", URL_SAFE, 20, 20, NULL},
    {"GitLab token", "glrt-", URL_SAFE, 20, TAIL_MAX, NULL},
    {"GitLab token", "glptt-", HEX, 40, 40, NULL},
    {"npm token", "npm_", ALNUM, 36, 36, NULL},
    {"PyPI token", "pypi-AgEIcHlwaS5vcmc", URL_SAFE, 50, TAIL_MAX, NULL},
    {"RubyGems key", "rubygems_", HEX, 48, 48, NULL},
    {"Docker token", "dckr_pat_", URL_SAFE, 27, 27, NULL},
    {"Google client secret", "GOCSPX-", URL_SAFE, 28, 28, NULL},
    {"DigitalOcean token", "dop_v1_", HEX, 64, 64, NULL},
    {"DigitalOcean token", "doo_v1_", HEX, 64, 64, NULL},
    {"DigitalOcean token", "dor_v1_", HEX, 64, 64, NULL},
    {"Vault token", "hvs.", URL_SAFE, 90, TAIL_MAX, NULL},
    {"Doppler token", "dp.pt.", ALNUM, 40, 44, NULL},
    {"Pulumi token", "pul-", HEX, 40, 40, NULL},
    {"age key", "AGE-SECRET-KEY-1", UPPER, 58, 58, NULL},
    {"Slack token", "xoxb-", FIELDS, 45, TAIL_MAX, "-"},
    {"Slack token", "xoxp-", FIELDS, 60, TAIL_MAX, "-"},
    {"Slack token", "xapp-", FIELDS, 80, TAIL_MAX, "-"},
    {"Slack webhook", "hooks.slack.com/services/", PATH, 43, 56, "/B"},
    {"Stripe key", "sk_live_", ALNUM, 24, TAIL_MAX, NULL},
    {"Stripe key", "rk_live_", ALNUM, 24, TAIL_MAX, NULL},
    {"SendGrid key", "SG.", DOTTED, 66, 67, "."},
    {"Shopify token", "shpat_", HEX, 32, 32, NULL},
    {"Linear key", "lin_api_", ALNUM, 40, 40, NULL},
    {"Notion token", "ntn_", ALNUM, 46, 46, NULL},
    {"Sentry token", "sntryu_", HEX, 64, 64, NULL},
    {"Grafana token", "glsa_", URL_SAFE, 41, 41, "_"},
    {"coatcheck token", "coatcheck_op_", HEX, 64, 64, NULL},
};

_Static_assert(COUNT_OF(SHAPES) <= 64, "a set of shapes is one word");

/* [n][c]: a bit for each shape of token that has the byte c, n places before its anchor. */
static uint64_t shape_index[3][UINT8_MAX + 1];

static size_t anchor_of(const struct token_shape *shape)
{
    return strcspn(shape->prefix, "-_.");
}

static void index_shapes(void)
{
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        size_t anchor = anchor_of(&SHAPES[i]);
        for (size_t back = 0; back < COUNT_OF(shape_index); back++) {
            char c = SHAPES[i].prefix[anchor - back];
            shape_index[back][(uint8_t)c] |= UINT64_C(1) << i;
            shape_index[back][(uint8_t)ascii_lower(c)] |= UINT64_C(1) << i;
        }
    }
}

/* The shapes that may have their anchor here. Two bytes before it must be readable. */
static inline uint64_t shapes_at(const char *anchor)
{
    const uint8_t *at = (const uint8_t *)anchor;
    return shape_index[0][at[0]] & shape_index[1][at[-1]] & shape_index[2][at[-2]];
}

static bool is_in(enum token_alphabet alphabet, char c)
{
    static const char *const SIGNS[] = {
        [ALNUM] = "", [URL_SAFE] = "-_", [DOTTED] = "-_.", [PATH] = "/", [FIELDS] = "-"};
    if (alphabet == HEX)
        return ascii_hex_value(c) >= 0;
    if (alphabet == UPPER)
        return ascii_is_digit(c) || ascii_lower(c) != c;
    return ascii_is_alnum(c) || ascii_is_one_of(c, SIGNS[alphabet]);
}

/* Whether a word may begin after this text. Inside base64url, short prefixes occur by chance. */
static bool ends_at_boundary(struct slice text)
{
    const char *end = text.data + text.length;
    size_t length = text.length;
    if (!length || !is_in(URL_SAFE, end[-1]))
        return true;
    /* A line that a diff removes, or the end of an escape: \n, %3D, \u003d. */
    if (end[-1] == '-')
        return length == 1 || end[-2] == '\n' || (length >= 3 && end[-3] == '\\');
    return (length >= 2 && end[-2] == '\\') || (length >= 3 && end[-3] == '%') ||
           (length >= LOOK_BEHIND && end[-LOOK_BEHIND] == '\\' && end[1 - LOOK_BEHIND] == 'u');
}

/* As documentation leaves one: ghp_xxxxxxxx. */
static bool has_blank(struct slice tail)
{
    size_t run = 1;
    for (size_t i = 1; i < tail.length && run < BLANK_RUN; i++)
        run = tail.data[i] == tail.data[i - 1] ? run + 1 : 1;
    return run == BLANK_RUN;
}

static bool has_both_cases(struct slice tail)
{
    bool upper = false;
    bool lower = false;
    for (size_t i = 0; i < tail.length; i++) {
        upper |= tail.data[i] >= 'A' && tail.data[i] <= 'Z';
        lower |= tail.data[i] >= 'a' && tail.data[i] <= 'z';
    }
    return upper && lower;
}

static bool has_mark(struct slice tail, struct slice mark, bool is_lowered)
{
    if (!is_lowered)
        return slice_contains(tail, mark);
    while (tail.length && !slice_starts_with_nocase(tail, mark))
        tail = slice_drop(tail, 1);
    return tail.length > 0;
}

static bool tail_fits(const struct token_shape *shape, struct slice tail, bool is_lowered)
{
    if (tail.length < shape->least || tail.length > shape->most ||
        (shape->mark && !has_mark(tail, slice_of(shape->mark), is_lowered)) ||
        has_blank(slice_take(tail, shape->least)) || slice_contains(tail, SLICE("coatcheck")))
        return false;
    if (shape->alphabet == FIELDS)
        return ascii_is_digit(tail.data[0]);
    return is_lowered || shape->alphabet == HEX || shape->alphabet == UPPER || has_both_cases(tail);
}

static bool token_at(const struct detect_window *window, const struct token_shape *shape,
                     size_t anchor, struct detected *found)
{
    struct slice text = window->text;
    struct slice prefix = slice_of(shape->prefix);
    size_t before = anchor_of(shape);
    if (anchor < before + (window->open_start ? LOOK_BEHIND : 0))
        return false;
    size_t start = anchor - before;
    struct slice word = slice_take(slice_drop(text, start), prefix.length);
    if (!(window->is_lowered ? slice_equal_nocase(word, prefix) : slice_equal(word, prefix)) ||
        !ends_at_boundary(slice_take(text, start)))
        return false;

    /* No tail holds the start of another, so each byte is measured once. */
    if (shape->alphabet == DOTTED && start > 0 && text.data[start - 1] == '.')
        return false;

    size_t tail = start + prefix.length;
    struct slice rest = slice_take(slice_drop(text, tail), TAIL_MAX);
    size_t length = 0;
    while (length < rest.length && is_in(shape->alphabet, rest.data[length]))
        length++;
    bool ends = length < rest.length
                    ? !ascii_is_alnum(rest.data[length]) && rest.data[length] != '_'
                    : length == TAIL_MAX || !window->open_end;
    *found = (struct detected){shape->name, start, tail, tail + length};
    return ends && tail_fits(shape, slice_take(rest, length), window->is_lowered);
}

/* Whether the first `-`, `_` or `.` of a credential is at `anchor`. */
static bool credential_at(const struct detect_window *window, size_t anchor, struct detected *found)
{
    const char *at = window->text.data + anchor;
    if (window->text.length - anchor > 1 && at[0] == '-' && at[1] == '-' &&
        credential_key_at(window->text, anchor, found))
        return true;
    if (anchor < 2)
        return false;

    uint64_t shapes = shapes_at(at);
    for (; shapes; shapes &= shapes - 1) {
        if (token_at(window, &SHAPES[__builtin_ctzll(shapes)], anchor, found))
            return true;
    }
    return false;
}

/* Finding the places that are worth a look. */

enum {
    /* A word of bits covers this many bytes, and the run that must follow the last of them. */
    STEP = 64 - DETECT_RUN_MIN,
    /* How far a placeholder or a secret may stick out of the token that it holds. */
    MARGIN = 32,
};

_Static_assert(STEP == 3 * SIMD_WIDTH, "a step classifies three vectors");

/* A bit for each byte. */
struct detect_classes {
    uint64_t solid;  /* from `-` up, in ASCII: all that tokens use, and no space, quote or comma */
    uint64_t joints; /* `-`, `_` and `.` */
};

static inline void classify(struct detect_classes *classes, const char *text, unsigned shift)
{
    simd bytes = simd_at(text);
    simd solid = bytes > ',';
    classes->solid |= simd_bits(solid) << shift;
    classes->joints |= simd_bits((solid & (bytes < '/')) | (bytes == '_')) << shift;
}

/* The joints that a long run follows, as in a token, or that begin five, as in `-----BEGIN`. */
static inline uint64_t anchors_in(struct detect_classes classes)
{
    uint64_t run = classes.solid >> 1;
    run &= run >> 1;
    run &= run >> 2;
    run &= run >> 4;
    run &= run >> 8;
    uint64_t four = classes.joints >> 1;
    four &= four >> 1;
    four &= four >> 2;
    uint64_t letter = (classes.solid ^ classes.joints) >> 5;
    return classes.joints & ((run & ~(classes.joints << 1)) | (four & letter)) &
           ((UINT64_C(1) << STEP) - 1);
}

struct detect_search {
    const struct scan_rules *rules;
    struct detect_window window;
    char *masked;         /* the text, if it is to be masked */
    const char *reported; /* the latest name, or NULL */
};

struct detect_overlap {
    size_t start, end;
    bool found;
};

static void note_overlap(void *context, const struct hit *hit)
{
    struct detect_overlap *overlap = context;
    overlap->found |= hit->place.start < overlap->end && hit->place.end > overlap->start;
}

/* `--placeholder` can give a placeholder any shape, and a registered secret has its own finding. */
static bool is_registered(const struct detect_search *search, const struct detected *credential)
{
    size_t from = credential->start > MARGIN ? credential->start - MARGIN : 0;
    struct detect_overlap overlap = {credential->tail - from, credential->end - from, false};
    const struct hit_search around = {
        .text = slice_drop(slice_take(search->window.text, credential->end + MARGIN), from),
        .nocase = search->window.is_lowered,
        .visit = note_overlap,
        .context = &overlap,
    };
    walk_matchers(search->rules, &around);
    return overlap.found;
}

__attribute__((noinline)) static void examine(struct detect_search *search, size_t anchor)
{
    struct detected credential;
    if (!credential_at(&search->window, anchor, &credential) ||
        credential.name == search->reported || is_registered(search, &credential))
        return;
    if (search->masked) {
        memset(search->masked + credential.tail, 'X', credential.end - credential.tail);
        return;
    }
    search->reported = credential.name;
    const struct finding_sink *sink = &search->rules->sink;
    const struct finding finding = {
        .kind = FINDING_CREDENTIAL, .name = credential.name, .encoding = "plain"};
    if (sink->report)
        sink->report(sink->context, &finding);
}

SIMD_LOOP static void search_window(struct detect_search *search)
{
    struct slice text = search->window.text;
    if (text.length <= DETECT_RUN_MIN)
        return;
    struct detect_classes classes = {0};
    classify(&classes, text.data, STEP);
    static pthread_once_t indexed = PTHREAD_ONCE_INIT;
    pthread_once(&indexed, index_shapes);
    char padded[STEP] = {0};
    for (size_t at = 0; at + SIMD_WIDTH < text.length; at += STEP) {
        const char *fresh = text.data + at + SIMD_WIDTH;
        size_t left = text.length - at - SIMD_WIDTH;
        if (left < STEP)
            fresh = memcpy(padded, fresh, left);
        classes = (struct detect_classes){classes.solid >> STEP, classes.joints >> STEP};
        classify(&classes, fresh, SIMD_WIDTH);
        classify(&classes, fresh + SIMD_WIDTH, 2 * SIMD_WIDTH);
        classify(&classes, fresh + SIMD_WIDTH + SIMD_WIDTH, 3 * SIMD_WIDTH);
        for (uint64_t anchors = anchors_in(classes); anchors; anchors &= anchors - 1) {
            size_t anchor = at + (size_t)__builtin_ctzll(anchors);
            /* Most are in identifiers and URLs. An anchor is never the text's last byte. */
            if (text.data[anchor + 1] == '-' || (anchor >= 2 && shapes_at(text.data + anchor)))
                examine(search, anchor);
        }
    }
    explicit_bzero(padded, sizeof padded);
}

bool detect_refuses(const struct scan_rules *rules, struct detect_window window)
{
    if (rules->credentials == CREDENTIALS_IGNORED)
        return false;
    struct detect_search search = {.rules = rules, .window = window};
    search_window(&search);
    return search.reported && rules->credentials == CREDENTIALS_REFUSED;
}

void detect_mask(const struct scan_rules *rules, char *text, size_t length)
{
    struct detect_search search = {.rules = rules, .window.text = {text, length}};
    search.masked = text;
    search_window(&search);
}
