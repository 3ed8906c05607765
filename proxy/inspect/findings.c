#include "proxy/inspect/findings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"

/*
 * A finding is kept while there are fewer than this in all. So no heap of encodings or places of
 * one thing hides another, no placeholders hide a credential, and nothing hides a real secret.
 */
enum {
    ROOM_FOR_REPEATS = 32,
    ROOM_FOR_LESSER = 64,
    ROOM_FOR_CREDENTIALS = 96,
    /*
     * These are counted apart. A refusal quotes a finding, so if a short secret could crowd one
     * out, the agent would learn from the refusal's words that it had guessed that secret.
     */
    ROOM_FOR_SHORT_SECRETS = 16,
};

const char *place_name(enum finding_place place)
{
    static const char *const names[] = {
        [PLACE_HOST] = "host name",
        [PLACE_TARGET] = "request target",
        [PLACE_REQUEST_HEADER] = "request header",
        [PLACE_REQUEST_BODY] = "request body",
        [PLACE_REQUEST_TRAILER] = "request trailer",
        [PLACE_RESPONSE_STATUS] = "response status",
        [PLACE_RESPONSE_HEADER] = "response header",
        [PLACE_RESPONSE_BODY] = "response body",
        [PLACE_RESPONSE_TRAILER] = "response trailer",
    };
    return names[place];
}

static bool reads_the_same(const struct placed_finding *a, const struct placed_finding *b)
{
    return a->kind == b->kind && a->place == b->place && text_equal(a->name, b->name) &&
           strcmp(a->encoding, b->encoding) == 0;
}

static bool is_inbound(enum finding_place place)
{
    return place >= PLACE_RESPONSE_STATUS;
}

static size_t room_for(enum finding_kind kind)
{
    if (kind == FINDING_SHORT_SECRET)
        return ROOM_FOR_SHORT_SECRETS;
    if (kind == FINDING_CREDENTIAL)
        return ROOM_FOR_CREDENTIALS;
    bool is_lesser = kind == FINDING_PLACEHOLDER || kind == FINDING_UNREADABLE_CONTAINER;
    return is_lesser ? ROOM_FOR_LESSER : FINDINGS_MAX - ROOM_FOR_SHORT_SECRETS;
}

/* A secret that left and one that came back are two events. */
static bool repeats(const struct placed_finding *a, const struct placed_finding *b)
{
    return a->kind == b->kind && is_inbound(a->place) == is_inbound(b->place) &&
           text_equal(a->name, b->name);
}

static void note(void *context, const struct finding *finding)
{
    const struct finder *finder = context;
    struct findings *findings = finder->findings;
    bool secret = finding->kind == FINDING_SECRET;
    bool is_short = finding->kind == FINDING_SHORT_SECRET;
    size_t count = is_short ? findings->short_count : findings->count - findings->short_count;
    bool counts_inbound = secret || finding->kind == FINDING_UNREADABLE_CODING;
    if (count >= room_for(finding->kind) || (!counts_inbound && is_inbound(finder->place)))
        return;

    struct placed_finding noted = {finding->kind, "", finder->place, finder->field, ""};
    (void)snprintf(noted.name, sizeof noted.name, "%s", finding->name ? finding->name : "");
    (void)snprintf(noted.encoding, sizeof noted.encoding, "%s", finding->encoding);
    for (size_t i = 0; i < findings->count; i++) {
        const struct placed_finding *earlier = &findings->items[i];
        if ((reads_the_same(earlier, &noted) && earlier->field == noted.field) ||
            ((is_short || count >= ROOM_FOR_REPEATS) && repeats(earlier, &noted)))
            return;
    }
    struct placed_finding *items =
        reallocarray(findings->items, findings->count + 1, sizeof *items);
    if (!items)
        return;
    items[findings->count++] = noted;
    findings->short_count += is_short;
    findings->items = items;
}

struct finding_sink finder_sink(struct finder *finder)
{
    return (struct finding_sink){note, finder};
}

void findings_forget_placeholder(struct findings *findings, const char *name,
                                 enum finding_place place, const char *field)
{
    size_t kept = 0;
    for (size_t i = 0; i < findings->count; i++) {
        const struct placed_finding *noted = &findings->items[i];
        if (noted->kind != FINDING_PLACEHOLDER || noted->place != place || noted->field != field ||
            !text_equal(noted->name, name))
            findings->items[kept++] = *noted;
    }
    findings->count = kept;
}

const struct placed_finding *findings_last(const struct findings *findings, enum finding_kind kind)
{
    for (size_t i = findings->count; i > 0; i--) {
        if (findings->items[i - 1].kind == kind)
            return &findings->items[i - 1];
    }
    return NULL;
}

size_t findings_for_record(const struct findings *findings,
                           struct audit_finding out[static FINDINGS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < findings->count; i++) {
        const struct placed_finding *noted = &findings->items[i];
        size_t first = 0;
        while (!reads_the_same(&findings->items[first], noted))
            first++;
        if (first == i)
            out[count++] = (struct audit_finding){finding_kind_name(noted->kind),
                                                  noted->name[0] ? noted->name : NULL,
                                                  place_name(noted->place), noted->encoding};
    }
    return count;
}

void findings_release(struct findings *findings)
{
    free(findings->items);
    *findings = (struct findings){0};
}
