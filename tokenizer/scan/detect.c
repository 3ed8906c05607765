#include "tokenizer/scan/detect.h"

#include <string.h>

#include "tokenizer/scan/detect_shape.h"
#include "tokenizer/scan/simd.h"
#include "tokenizer/scan/walk.h"

enum {
    /* A word of bits covers this many bytes, and the run that must follow the last of them. */
    STEP = 64 - CREDENTIAL_RUN_MIN,
    /* How far a placeholder or a secret may stick out of the token that it holds. */
    MARGIN = 32,
};

_Static_assert(STEP == 3 * LANE, "a step classifies three vectors");

/* A bit for each byte. */
struct classes {
    uint64_t solid;  /* from `-` up, in ASCII: all that tokens use, and no space, quote or comma */
    uint64_t joints; /* `-`, `_` and `.` */
};

static inline void classify(struct classes *classes, const char *text, unsigned shift)
{
    lane bytes = lane_at(text);
    lane solid = bytes > ',';
    classes->solid |= lane_bits(solid) << shift;
    classes->joints |= lane_bits((solid & (bytes < '/')) | (bytes == '_')) << shift;
}

/* The joints that a long run follows, as in a token, or that begin five, as in `-----BEGIN`. */
static inline uint64_t anchors_in(struct classes classes)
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

struct search {
    const struct scan_rules *rules;
    struct credential_window window;
    char *canvas;         /* the text, if it is to be masked */
    const char *reported; /* the latest name, or NULL */
};

struct overlap {
    size_t start, end;
    bool found;
};

static void note_overlap(void *context, const struct hit *hit)
{
    struct overlap *overlap = context;
    overlap->found |= hit->place.start < overlap->end && hit->place.end > overlap->start;
}

/* `--placeholder` can give a placeholder any shape, and a registered secret has its own finding. */
static bool is_registered(const struct search *search, const struct credential *credential)
{
    size_t from = credential->start > MARGIN ? credential->start - MARGIN : 0;
    struct overlap overlap = {credential->tail - from, credential->end - from, false};
    const struct hit_search around = {
        .text = slice_drop(slice_take(search->window.text, credential->end + MARGIN), from),
        .nocase = search->window.is_lowered,
        .visit = note_overlap,
        .context = &overlap,
    };
    walk_matchers(search->rules, &around);
    return overlap.found;
}

__attribute__((noinline)) static void examine(struct search *search, size_t anchor)
{
    struct credential credential;
    if (!credential_at(&search->window, anchor, &credential) ||
        credential.name == search->reported || is_registered(search, &credential))
        return;
    if (search->canvas) {
        memset(search->canvas + credential.tail, 'X', credential.end - credential.tail);
        return;
    }
    search->reported = credential.name;
    const struct finding_sink *sink = &search->rules->sink;
    const struct finding finding = {
        .kind = FINDING_CREDENTIAL, .name = credential.name, .encoding = "plain"};
    if (sink->report)
        sink->report(sink->context, &finding);
}

LANE_LOOP static void search_window(struct search *search)
{
    struct slice text = search->window.text;
    if (text.length <= CREDENTIAL_RUN_MIN)
        return;
    struct classes classes = {0};
    classify(&classes, text.data, STEP);
    const struct credential_index *index = credential_index();
    char padded[STEP] = {0};
    for (size_t at = 0; at + LANE < text.length; at += STEP) {
        const char *fresh = text.data + at + LANE;
        size_t left = text.length - at - LANE;
        if (left < STEP)
            fresh = memcpy(padded, fresh, left);
        classes = (struct classes){classes.solid >> STEP, classes.joints >> STEP};
        classify(&classes, fresh, LANE);
        classify(&classes, fresh + LANE, 2 * LANE);
        classify(&classes, fresh + LANE + LANE, 3 * LANE);
        for (uint64_t anchors = anchors_in(classes); anchors; anchors &= anchors - 1) {
            size_t anchor = at + (size_t)__builtin_ctzll(anchors);
            /* Most are in identifiers and URLs. An anchor is never the text's last byte. */
            if (text.data[anchor + 1] == '-' ||
                (anchor >= 2 && credential_shapes(index, text.data + anchor)))
                examine(search, anchor);
        }
    }
    explicit_bzero(padded, sizeof padded);
}

bool credential_refuses(const struct scan_rules *rules, struct credential_window window)
{
    if (rules->credentials == CREDENTIALS_IGNORED)
        return false;
    struct search search = {.rules = rules, .window = window};
    search_window(&search);
    return search.reported && rules->credentials == CREDENTIALS_REFUSED;
}

void credential_mask(const struct scan_rules *rules, char *text, size_t length)
{
    struct search search = {.rules = rules, .window.text = {text, length}};
    search.canvas = text;
    search_window(&search);
}
