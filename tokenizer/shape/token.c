/* Tokens: single words, in which a vendor's prefix, an account's id or JWT claims are public. */
#include "tokenizer/base/ascii.h"
#include "tokenizer/shape/internal.h"

enum {
    /* A version digit and the account's id, with which its publishable key begins too. */
    STRIPE_ACCOUNT = 17,
    NOTION_ACCOUNT = 11,
    /* The digits of base64 that spell nothing but a final signature of 32 bytes. */
    MACAROON_SIGNATURE = 42,
    /* Microsoft's annotated keys have their date, service and region after this many characters. */
    AZURE_RANDOM = 52,
    TELEGRAM_RANDOM_MIN = 34,
    /* So many equal bytes in a row are padding. */
    REPEATS_MIN = 8,
};

/* The longest prefix that fits decides. */
static const struct token_vendor {
    struct slice prefix;
    char separator;   /* the fields before the last are ids */
    uint8_t account;  /* in a long key, so many characters after the prefix are an id */
    bool is_macaroon; /* all but its signature may be the same in another token */
} VENDORS[] = {
#define P(text, ...)                                    \
    {                                                   \
        .prefix = {text, sizeof(text) - 1}, __VA_ARGS__ \
    }
    /* Model providers */
    P("sk-"),
    P("sk-proj-"),
    P("sk-svcacct-"),
    P("sk-admin-"),
    P("sk-ant-"),
    P("sk-ant-api03-"),
    P("sk-ant-admin01-"),
    P("sk-ant-oat01-"),
    P("sk-ant-ort01-"),
    P("sk-or-v1-"),
    P("gsk_"),
    P("xai-"),
    P("pplx-"),
    P("hf_"),
    P("r8_"),
    P("nvapi-"),
    P("csk-"),
    P("fw_"),
    P("tvly-"),
    P("pcsk_", .separator = '_'),
    P("lsv2_pt_"),
    P("lsv2_sk_"),
    /* Forges and registries */
    P("ghp_"),
    P("gho_"),
    P("ghu_"),
    P("ghs_"),
    P("ghr_"),
    P("github_pat_", .separator = '_'),
    P("glpat-"),
    P("gldt-"),
    P("glrt-"),
    P("glptt-"),
    P("npm_"),
    P("pypi-", .is_macaroon = true),
    P("pypi-AgEIcHlwaS5vcmc", .is_macaroon = true),
    P("rubygems_"),
    P("dckr_pat_"),
    P("ATATT3xFfGF0"),
    P("ATCTT3xFfGN0"),
    /* Clouds */
    P("AKIA"),
    P("ASIA"),
    P("AIza"),
    P("ya29."),
    P("GOCSPX-"),
    P("dop_v1_"),
    P("doo_v1_"),
    P("dapi"),
    P("cfat_"),
    P("cfut_"),
    P("cfk_"),
    P("ops_"),
    P("hvs."),
    P("fo1_"),
    P("fm2_", .is_macaroon = true),
    P("FlyV1 fm2_", .is_macaroon = true),
    P("nfp_"),
    P("sbp_"),
    P("sb_secret_"),
    P("tskey-api-", .separator = '-'),
    P("tskey-auth-", .separator = '-'),
    P("dp.st.", .separator = '.'),
    P("dp.pt."),
    P("pul-"),
    /* Services */
    P("xoxb-", .separator = '-'),
    P("xoxp-", .separator = '-'),
    P("xoxe-", .separator = '-'),
    P("xoxe.xoxb-", .separator = '-'),
    P("xoxe.xoxp-", .separator = '-'),
    P("xoxc-", .separator = '-'),
    P("xapp-", .separator = '-'),
    P("sk_live_", .account = STRIPE_ACCOUNT),
    P("sk_test_", .account = STRIPE_ACCOUNT),
    P("rk_live_", .account = STRIPE_ACCOUNT),
    P("rk_test_", .account = STRIPE_ACCOUNT),
    P("whsec_"),
    P("SG.", .separator = '.'),
    P("re_"),
    P("lin_api_"),
    P("ntn_", .account = NOTION_ACCOUNT),
    P("shpat_"),
    P("sntrys_", .separator = '_'),
    P("sntryu_"),
    P("glsa_"),
    P("glc_"),
    P("figd_"),
    P("PMAK-", .separator = '-'),
    P("AGE-SECRET-KEY-1"),
#undef P
};

static const struct token_vendor *find_vendor(struct slice text)
{
    const struct token_vendor *best = NULL;
    for (size_t i = 0; i < COUNT_OF(VENDORS); i++) {
        struct slice prefix = VENDORS[i].prefix;
        if (prefix.length < text.length && prefix.data[0] == text.data[0] &&
            (!best || prefix.length > best->prefix.length) && slice_starts_with(text, prefix))
            best = &VENDORS[i];
    }
    return best;
}

struct slice token_prefix(struct slice text)
{
    const struct token_vendor *vendor = find_vendor(text);
    return vendor ? vendor->prefix : SLICE("");
}

static size_t count_dots(struct slice text)
{
    size_t dots = 0;
    for (; slice_find_byte(text, '.') < text.length; dots++)
        (void)slice_cut(&text, '.');
    return dots;
}

/* RFC 7515 section 7.1. The header and the claims are shared with other tokens. */
struct slice shape_jwt_claims(struct slice text)
{
    bool is_jwt = slice_starts_with(text, SLICE("eyJ")) && shape_is_made_of(text, "-_=.") &&
                  count_dots(text) == 2;
    return slice_take(text, is_jwt ? text.length - after_last(text, '.').length : 0);
}

/* The length of the fixed text at the start of `rest`: OpenAI's name in base64, or padding. */
static size_t fixed_length(struct slice rest)
{
    const struct slice openai = SLICE("T3BlbkFJ");
    if (rest.data[0] == openai.data[0] && slice_starts_with(rest, openai))
        return openai.length;
    size_t run = 1;
    while (run < rest.length && rest.data[run] == rest.data[0])
        run++;
    return run >= REPEATS_MIN ? run : 0;
}

/*
 * Reports what lies between stretches of fixed text. A block with fixed text in it would match
 * other tokens, and would let an agent test a guess of its few other bytes.
 */
static void report_random(struct shape_reader *reader, struct slice text)
{
    size_t before = reader->parts;
    size_t start = 0;
    bool leaves_out = false;
    for (size_t at = 0; at <= text.length; at++) {
        size_t fixed =
            at < text.length ? fixed_length((struct slice){text.data + at, text.length - at}) : 1;
        if (!fixed)
            continue;
        if (at - start >= SHAPE_PRIVATE_MIN)
            report_text(reader, slice_drop(slice_take(text, at), start));
        else
            leaves_out |= at > start;
        start = at + fixed;
        at = start - 1;
    }
    if (reader->parts == before)
        report_text(reader, text);
    else
        reader->shape.has_doubtful_part |= leaves_out;
}

void report_token(struct shape_reader *reader, struct slice text)
{
    report_random(reader, slice_drop(text, token_prefix(text).length));
}

/* Fly.io joins several with commas. */
static void report_macaroons(struct shape_reader *reader, struct slice text)
{
    while (text.length) {
        struct slice token = slice_cut(&text, ',');
        while (slice_ends_with(token, SLICE("=")))
            token.length--;
        report_text(reader, slice_drop(token, token.length > MACAROON_SIGNATURE
                                                  ? token.length - MACAROON_SIGNATURE
                                                  : 0));
    }
}

static void report_vendor(struct shape_reader *reader, const struct token_vendor *vendor,
                          struct slice text)
{
    struct slice rest = slice_drop(text, vendor->prefix.length);
    if (vendor->is_macaroon) {
        report_macaroons(reader, rest);
        return;
    }
    if (vendor->separator && after_last(rest, vendor->separator).length >= SHAPE_PRIVATE_MIN)
        rest = after_last(rest, vendor->separator);
    if (rest.length >= vendor->account + (size_t)2 * SHAPE_PRIVATE_MIN)
        rest = slice_drop(rest, vendor->account);
    if (!slice_starts_with(rest, SLICE("eyJ")) || !reader->read_base64(reader, rest))
        report_random(reader, rest);
}

/* A JWT, also after a prefix, and tokens like it, such as Mapbox's. Empty for anything else. */
static struct slice after_claims(struct slice text)
{
    size_t start = slice_find(text, SLICE("eyJ"));
    if (start == text.length || (start && !ascii_is_one_of(text.data[start - 1], "._-")))
        return SLICE("");
    struct slice rest = slice_drop(text, start);
    size_t dots = count_dots(rest);
    if (!dots || start > (size_t)2 * SHAPE_PRIVATE_MIN)
        return SLICE("");
    /* Of an encrypted token (RFC 7516 section 7.1), only the header is public. */
    (void)slice_cut(&rest, '.');
    return dots == 2 ? after_last(rest, '.') : rest;
}

/* What follows the id in a token that has no prefix of its own. Empty if it is none of these. */
static struct slice after_id(struct slice text)
{
    /* Telegram: the bot's number, which a URL has after the word "bot". */
    struct slice rest = slice_drop(text, slice_starts_with(text, SLICE("bot")) ? 3 : 0);
    if (is_digits(slice_cut(&rest, ':')) && rest.length >= TELEGRAM_RANDOM_MIN)
        return rest;
    /* Discord: the bot's number in base64, and a time. Terraform: the token's id, and a version. */
    rest = text;
    struct slice id = slice_cut(&rest, '.');
    struct slice middle = slice_cut(&rest, '.');
    if (rest.length >= SHAPE_PRIVATE_MIN &&
        ((id.length > SHAPE_PRIVATE_MIN && ascii_is_one_of(id.data[0], "MNO") &&
          middle.length == sizeof "XXXXXX" - 1) ||
         slice_equal(middle, SLICE("atlasv1"))))
        return rest;
    /* Airtable: the token's id. */
    if (slice_starts_with(id, SLICE("pat")) && middle.length >= (size_t)4 * SHAPE_PRIVATE_MIN)
        return slice_drop(text, id.length + 1);
    return SLICE("");
}

bool read_token(struct shape_reader *reader, struct slice text)
{
    const struct token_vendor *vendor = find_vendor(text);
    if (!shape_is_made_of(slice_drop(text, vendor ? vendor->prefix.length : 0), "-_.~+/=:,"))
        return false;
    /* A key's id and its secret, or a list of keys, is more than one token. */
    if (vendor && !vendor->is_macaroon &&
        (slice_find_byte(text, ':') < text.length || slice_find_byte(text, ',') < text.length))
        return false;
    struct slice part = after_claims(text);
    if (part.length < SHAPE_PRIVATE_MIN && !shape_jwt_claims(text).length)
        part = after_id(text);
    if (slice_starts_with(slice_drop(text, AZURE_RANDOM), SLICE("JQQJ9")))
        part = slice_take(text, AZURE_RANDOM);
    /* A session token of AWS begins with its version, its region and its account. */
    if (text.length >= (size_t)4 * SHAPE_PRIVATE_MIN &&
        (slice_starts_with(slice_drop(text, 1), SLICE("QoJb3JpZ2luX2Vj")) ||
         slice_starts_with(slice_drop(text, 4), SLICE("ZXIvYXdz")) ||
         slice_starts_with(slice_drop(text, 4), SLICE("YXdz"))))
        part = slice_drop(text, text.length / 2);
    if (part.length)
        report_random(reader, part);
    else if (vendor)
        report_vendor(reader, vendor, text);
    return part.length || vendor;
}

/* Several keys with commas between them, of which each may leave alone. */
bool read_keys(struct shape_reader *reader, struct slice text)
{
    if (!slice_contains(text, SLICE(",")))
        return false;
    for (struct slice rest = text; rest.length;) {
        struct slice key = slice_trim(slice_cut(&rest, ','));
        if (key.length < SHAPE_PRIVATE_MIN || !shape_is_made_of(key, "-_.+/="))
            return false;
    }
    while (text.length)
        report_secret(reader, slice_trim(slice_cut(&text, ',')));
    return true;
}

void report_secret(struct shape_reader *reader, struct slice text)
{
    /* ${NAME} is where a template or a .env file says what is to be put in later. */
    bool is_reference = slice_starts_with(text, SLICE("${")) && slice_ends_with(text, SLICE("}")) &&
                        shape_is_made_of(text, "${}_") && !shape_is_random(text);
    if (!is_reference && !reader->read_evident(reader, text) && !read_keys(reader, text))
        report_token(reader, text);
}
