#include "tokenizer/scan/detect_shape.h"

#include <pthread.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect_key.h"

enum {
    TAIL_MAX = 256, /* as a shape's `most`: no limit */
    BLANK_RUN = 8,
    LOOK_BEHIND = sizeof "\\u0000" - 1,
};

enum alphabet {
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
    enum alphabet alphabet;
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
};

_Static_assert(COUNT_OF(SHAPES) <= 64, "a set of shapes is one word");

static struct credential_index shape_index;

static size_t anchor_of(const struct token_shape *shape)
{
    return strcspn(shape->prefix, "-_.");
}

static void index_shapes(void)
{
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        size_t anchor = anchor_of(&SHAPES[i]);
        for (size_t back = 0; back < COUNT_OF(shape_index.shapes); back++) {
            char c = SHAPES[i].prefix[anchor - back];
            shape_index.shapes[back][(uint8_t)c] |= UINT64_C(1) << i;
            shape_index.shapes[back][(uint8_t)ascii_lower(c)] |= UINT64_C(1) << i;
        }
    }
}

const struct credential_index *credential_index(void)
{
    static pthread_once_t indexed = PTHREAD_ONCE_INIT;
    pthread_once(&indexed, index_shapes);
    return &shape_index;
}

static bool is_word(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '_';
}

static bool is_in(enum alphabet alphabet, char c)
{
    switch (alphabet) {
    case HEX:
        return ascii_hex_value(c) >= 0;
    case UPPER:
        return ascii_is_digit(c) || ascii_lower(c) != c;
    case ALNUM:
        return ascii_is_alnum(c);
    case URL_SAFE:
        return is_word(c);
    case DOTTED:
        return is_word(c) || c == '.';
    case PATH:
        return ascii_is_alnum(c) || c == '/';
    case FIELDS:
        break;
    }
    return ascii_is_alnum(c) || c == '-';
}

/* Whether a word may begin after this text. Inside base64url, short prefixes occur by chance. */
static bool ends_at_boundary(struct slice text)
{
    const char *end = text.data + text.length;
    size_t length = text.length;
    if (!length || !is_word(end[-1]))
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

static bool starts_with(struct slice text, struct slice start, bool is_lowered)
{
    return is_lowered ? slice_starts_with_nocase(text, start) : slice_starts_with(text, start);
}

static bool has_mark(struct slice tail, struct slice mark, bool is_lowered)
{
    if (!is_lowered)
        return slice_contains(tail, mark);
    while (tail.length && !starts_with(tail, mark, true))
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

static bool token_at(const struct credential_window *window, const struct token_shape *shape,
                     size_t anchor, struct credential *found)
{
    struct slice text = window->text;
    struct slice prefix = slice_of(shape->prefix);
    size_t before = anchor_of(shape);
    if (anchor < before + (window->open_start ? LOOK_BEHIND : 0))
        return false;
    size_t start = anchor - before;
    if (!starts_with(slice_drop(text, start), prefix, window->is_lowered) ||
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
    *found = (struct credential){shape->name, start, tail, tail + length};
    return ends && tail_fits(shape, slice_take(rest, length), window->is_lowered);
}

bool credential_at(const struct credential_window *window, size_t anchor, struct credential *found)
{
    const char *at = window->text.data + anchor;
    if (window->text.length - anchor > 1 && at[0] == '-' && at[1] == '-' &&
        credential_key_at(window->text, anchor, found))
        return true;
    if (anchor < 2)
        return false;

    uint64_t shapes = credential_shapes(credential_index(), at);
    for (; shapes; shapes &= shapes - 1) {
        if (token_at(window, &SHAPES[__builtin_ctzll(shapes)], anchor, found))
            return true;
    }
    return false;
}
