/* The processors that put a token, or a message's HMAC, into a header or the body. */
#include "proxy/policy/eval/override.h"
#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/swap/slot.h"

#define DEFAULT_HEADER SLICE("Authorization")

/* How names begin. These route or frame a request, or change how it is read. */
static const char *const structural_headers[] = {
    "Host",   "Content-", "Transfer-Encoding", "Trailer", "Connection",     "Keep-Alive",
    "Proxy-", "Upgrade",  "HTTP2-Settings",    "Expect",  "Sec-WebSocket-", "Accept-Encoding",
    NULL,
};

/* Servers keep these, or send them back, so a client may not choose them. */
static const char *const public_headers[] = {
    "Accept",        "Access-Control-",
    "Cache-Control", "Forwarded",
    "From",          "Idempotency-",
    "If-",           "Origin",
    "Range",         "Referer",
    "User-Agent",    "Via",
    "X-Amz-Meta-",   "X-Goog-Meta-",
    "X-Ms-Meta-",    "X-Forwarded-",
    "X-Request-Id",  NULL,
};

static bool is_among(struct slice name, const char *const *starts)
{
    for (; *starts; starts++) {
        struct slice start = slice_of(*starts);
        if (slot_names_alike(slice_take(name, start.length), start))
            return true;
    }
    return false;
}

static bool has_control(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_is_control(text.data[i]))
            return true;
    }
    return false;
}

/* `fmt` or `dst`. */
struct setting {
    const char *name, *list_name;
    bool (*equal)(struct slice a, struct slice b);
    struct slice otherwise;
};

/* The client's choice, else the sealed one, else the first that is allowed, else the default. */
static struct slice resolve(struct reading *reading, struct slice settings, struct setting setting,
                            bool *is_free)
{
    struct slice pinned = reading_text(reading, settings, setting.name);
    struct slice list = reading_container(reading, settings, setting.list_name, '[');
    struct slice chosen = reading_parameter(reading, setting.name);
    if (!chosen.data && pinned.length)
        chosen = pinned;
    *is_free = !pinned.length && !list.length;
    bool listed = !list.length;
    for (struct slice item; json_next_element(&list, &item);) {
        struct slice allowed = reading_unquote(reading, item, setting.list_name);
        chosen = chosen.data ? chosen : allowed;
        listed |= setting.equal(chosen, allowed);
    }
    if (!listed || (pinned.length && !setting.equal(chosen, pinned)))
        reading_fail(reading, REASON_BAD_REQUEST, "it does not allow this %s", setting.name);
    return chosen.data ? chosen : setting.otherwise;
}

static void read_destination(struct reading *reading, struct slice settings, struct step *step)
{
    bool is_free = false;
    const struct setting setting = {"dst", "allowed_dst", slice_equal_nocase, DEFAULT_HEADER};
    struct slice name = step->header.name = resolve(reading, settings, setting, &is_free);
    if (!http_is_token(name) || slice_equal_nocase(name, SLICE("TE")) ||
        is_among(name, structural_headers) || override_is_header(name) ||
        (is_free && is_among(name, public_headers)))
        reading_fail(reading, REASON_BAD_REQUEST, "dst is not a header that can carry a secret");
}

/* `verbs` are those that may follow the one percent sign. */
static void read_format(struct reading *reading, struct slice settings, struct step *step,
                        const char *verbs)
{
    bool is_free = false;
    const struct setting setting = {"fmt", "allowed_fmt", slice_equal,
                                    verbs[0] == 's' ? SLICE("Bearer %s") : SLICE("Bearer %x")};
    struct slice rest = step->header.format = resolve(reading, settings, setting, &is_free);
    slice_cut(&rest, '%');
    if (!rest.length || !ascii_is_one_of(rest.data[0], verbs) || slice_contains(rest, SLICE("%")) ||
        has_control(step->header.format))
        reading_fail(reading, REASON_BAD_REQUEST,
                     "fmt must be one line with %%%c, and no other percent sign", verbs[0]);
}

static bool set_header(const struct step *step, struct signing *signing, struct slice content)
{
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(SEALED_TEXT_MAX);
    struct slice rest = slice_trim(step->header.format);
    buffer_append(&value, slice_cut(&rest, '%'));
    buffer_append(&value, content);
    buffer_append(&value, slice_drop(rest, 1));
    return signing_set_field(signing, step->header.name, &value);
}

static bool put_in_header(const struct step *step, struct signing *signing, struct buffer *new_body)
{
    (void)new_body;
    return set_header(step, signing, secret_expose(step->value));
}

static void plan_header(struct reading *reading, struct step *step)
{
    step->apply = put_in_header;
    if (step->value && has_control(secret_expose(step->value)))
        reading_fail(reading, REASON_SEALED_INVALID,
                     "the token has a control character, and cannot go into a header");
}

static void read_inject(struct reading *reading, struct slice settings, struct step *step)
{
    step->value = reading_secret(reading, settings, "token");
    read_destination(reading, settings, step);
    read_format(reading, settings, step, "s");
    plan_header(reading, step);
}

static bool put_hmac(const struct step *step, struct signing *signing, struct buffer *new_body)
{
    (void)new_body;
    SCOPED(buffer_release) struct buffer mac = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(2 * (size_t)HASH_SIZE_MAX);
    hmac_append(&mac, HASH_SHA256, secret_expose(step->value),
                step->header.message.data ? step->header.message : signing->body);
    bool is_upper = slice_contains(step->header.format, SLICE("%X"));
    for (size_t i = 0; i < buffer_length(&mac); i++)
        buffer_printf(&hex, is_upper ? "%02X" : "%02x", (unsigned char)buffer_bytes(&mac)[i]);
    return !mac.failed && signing_note_signature(signing, &hex) &&
           set_header(step, signing, buffer_view(&hex));
}

static void read_hmac(struct reading *reading, struct slice settings, struct step *step)
{
    step->value = reading_bytes(reading, settings, "key");
    struct slice hash = reading_text(reading, settings, "hash");
    if (hash.length && !slice_equal(hash, SLICE("sha256")))
        reading_fail(reading, REASON_SEALED_INVALID, "hash must be sha256");
    read_destination(reading, settings, step);
    read_format(reading, settings, step, "xX");
    step->header.message = reading_parameter(reading, "msg");
    step->body_use = step->header.message.data ? BODY_IS_IGNORED : BODY_IS_SIGNED;
    step->apply = put_hmac;
}

void inject_fill(const struct step *steps, size_t count, struct slice text, struct buffer *out)
{
    size_t next[STEPS_MAX]; /* where each step's placeholder comes next */
    for (size_t done = 0; done < text.length && !out->failed;) {
        const struct step *first = NULL;
        size_t at = text.length;
        for (size_t i = 0; i < count; i++) {
            if (steps[i].body_use != BODY_IS_FILLED)
                continue;
            if (!done || next[i] < done)
                next[i] = done + slice_find(slice_drop(text, done), steps[i].placeholder);
            if (next[i] < at) {
                at = next[i];
                first = &steps[i];
            }
        }
        buffer_append(out, slice_drop(slice_take(text, at), done));
        if (!first)
            return;
        buffer_append(out, secret_expose(first->value));
        done = at + first->placeholder.length;
    }
}

static void plan_body(struct step *step, struct slice placeholder)
{
    step->placeholder = placeholder.length ? placeholder : SLICE("{{ACCESS_TOKEN}}");
    step->body_use = BODY_IS_FILLED;
}

static void read_body(struct reading *reading, struct slice settings, struct step *step)
{
    step->value = reading_secret(reading, settings, "token");
    plan_body(step, reading_choice(reading, settings, "placeholder"));
}

static void choose_token(struct reading *reading, struct slice settings, struct step *step)
{
    struct slice tokens = reading_container(reading, settings, "token", '{');
    bool refreshes = slice_equal(reading_parameter(reading, "st"), SLICE("refresh"));
    const char *other = refreshes ? "access_token" : "refresh_token";
    step->value = reading_secret(reading, tokens, refreshes ? "refresh_token" : "access_token");
    if (reading_text(reading, tokens, other).length)
        step->spare = reading_secret(reading, tokens, other);
    if (refreshes)
        reading_set_mint(reading, (struct mint){MINT_PERHAPS, .refresh_token = step->value,
                                                .access_token = step->spare});
}

static void read_oauth2(struct reading *reading, struct slice settings, struct step *step)
{
    choose_token(reading, settings, step);
    struct slice placeholder = reading_parameter(reading, "placeholder");
    if (placeholder.length) {
        plan_body(step, placeholder);
        return;
    }
    step->header.name = DEFAULT_HEADER;
    step->header.format = SLICE("Bearer %s");
    plan_header(reading, step);
}

static void read_oauth2_body(struct reading *reading, struct slice settings, struct step *step)
{
    choose_token(reading, settings, step);
    plan_body(step, reading_choice(reading, settings, "placeholder"));
}

const struct processor inject_processor = {"inject_processor", read_inject};
const struct processor hmac_processor = {"inject_hmac_processor", read_hmac};
const struct processor body_processor = {"inject_body_processor", read_body};
const struct processor oauth2_processor = {"oauth2_processor", read_oauth2};
const struct processor oauth2_body_processor = {"oauth2_body_processor", read_oauth2_body};
