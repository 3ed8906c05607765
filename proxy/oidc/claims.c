#include "proxy/oidc/claims.h"

#include "proxy/base/text.h"
#include "proxy/policy/model/identity_record.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"
#include "tokenizer/base/json_locate.h"

enum {
    QUOTED_MAX = 200
};

static struct slice find_claim(struct slice claims, struct slice name)
{
    if (!slice_starts_with(name, SLICE("/")))
        return jose_member(claims, name);
    struct slice value = claims;
    for (struct slice rest = slice_drop(name, 1); rest.length;) {
        /* In this order, as in RFC 6901 section 4. */
        SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(name.length);
        buffer_append(&key, slice_cut(&rest, '/'));
        buffer_replace(&key, SLICE("~1"), SLICE("/"));
        buffer_replace(&key, SLICE("~0"), SLICE("~"));
        value = key.failed ? (struct slice){0} : jose_member(value, buffer_view(&key));
    }
    return value;
}

/* A number, true and false count as they are written. Null, a list and an object match nothing. */
static bool scalar_matches(struct slice value, struct slice glob)
{
    if (value.data[0] != '"')
        return !ascii_is_one_of(value.data[0], "n[{") && glob_matches_name(glob, value, false);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(value.length);
    return json_unquote_utf8(&text, value) && !text.failed &&
           glob_matches_name(glob, buffer_view(&text), false);
}

static bool any_matches(struct slice value, struct slice name, const struct text_list *wanted)
{
    for (size_t i = 0; i < wanted->count; i++) {
        struct wanted_claim claim = wanted_claim_of(wanted->items[i]);
        struct slice element;
        for (struct slice rest = value;
             slice_equal(claim.name, name) && jose_next(&rest, &element);) {
            if (scalar_matches(element, claim.glob))
                return true;
        }
    }
    return false;
}

bool claims_blame(struct slice name, struct slice value, struct error *error)
{
    if (!value.length)
        return error_set(error, "the token has no claim \"%.*s\"", SLICE_ARGS(name));
    SCOPED(buffer_release) struct buffer shown = BUFFER_UP_TO(4 * QUOTED_MAX + 1);
    text_append_printable(&shown, slice_take(value, QUOTED_MAX));
    return error_set(error, "the token's \"%.*s\" is %s%s", SLICE_ARGS(name), buffer_string(&shown),
                     value.length > QUOTED_MAX ? "..." : "");
}

bool claims_match(struct slice claims, const struct text_list *wanted, struct error *error)
{
    for (size_t i = 0; i < wanted->count; i++) {
        struct slice name = wanted_claim_of(wanted->items[i]).name;
        struct slice value = find_claim(claims, name);
        if (any_matches(value, name, wanted))
            continue;
        if (!value.length && slice_starts_with(name, SLICE("kubernetes.io")))
            return error_set(error,
                             "the token has no claim \"%.*s\"; a nested one is written as "
                             "/kubernetes.io/namespace",
                             SLICE_ARGS(name));
        return claims_blame(name, value, error);
    }
    /* A record that was damaged must not trust everybody. */
    return wanted->count || error_set(error, "it names no claim");
}
