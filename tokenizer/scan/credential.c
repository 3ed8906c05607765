#include "tokenizer/scan/credential.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "tokenizer/scan/credential_shape.h"
#include "tokenizer/scan/hit.h"

enum {
    LANES = 16,
    /* A word of bits covers this many bytes, and the run that must follow the last of them. */
    STRIDE = 64 - CREDENTIAL_RUN_MIN,
    /* How far a placeholder or a secret may stick out of the token that it holds. */
    MARGIN = 32,
};

_Static_assert(STRIDE == 3 * LANES, "a step classifies three vectors");

typedef int8_t lanes __attribute__((vector_size(LANES)));

/* A bit for each byte. */
struct classes {
    uint64_t solid;  /* from `-` up, in ASCII: all that tokens use, and no space, quote or comma */
    uint64_t joints; /* `-`, `_` and `.` */
};

static inline uint64_t bits_of(lanes truths)
{
#ifdef __SSE2__
    return (uint32_t)_mm_movemask_epi8((__m128i)truths);
#else
    uint64_t halves[2];
    truths &= (lanes){1, 2, 4, 8, 16, 32, 64, -128, 1, 2, 4, 8, 16, 32, 64, -128};
    memcpy(halves, &truths, sizeof halves);
    const uint64_t sum = UINT64_C(0x0101010101010101);
    return (halves[0] * sum >> 56) | (halves[1] * sum >> 56 << 8);
#endif
}

static inline void classify(struct classes *classes, const char *text, unsigned shift)
{
    lanes bytes;
    memcpy(&bytes, text, sizeof bytes);
    lanes solid = bytes > ',';
    classes->solid |= bits_of(solid) << shift;
    classes->joints |= bits_of((solid & (bytes < '/')) | (bytes == '_')) << shift;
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
    return classes.joints & (run | (four & letter)) & ((UINT64_C(1) << STRIDE) - 1);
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
        .visit = note_overlap,
        .context = &overlap,
    };
    matcher_search(search->rules->shared, &around);
    matcher_search(search->rules->own, &around);
    return overlap.found;
}

static void examine(struct search *search, size_t anchor)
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

static void search_window(struct search *search)
{
    struct slice text = search->window.text;
    if (text.length <= CREDENTIAL_RUN_MIN)
        return;
    struct classes classes = {0};
    classify(&classes, text.data, STRIDE);
    char padded[STRIDE] = {0};
    for (size_t at = 0; at + LANES < text.length; at += STRIDE) {
        const char *fresh = text.data + at + LANES;
        size_t left = text.length - at - LANES;
        if (left < STRIDE)
            fresh = memcpy(padded, fresh, left);
        classes = (struct classes){classes.solid >> STRIDE, classes.joints >> STRIDE};
        classify(&classes, fresh, LANES);
        classify(&classes, fresh + LANES, 2 * LANES);
        classify(&classes, fresh + LANES + LANES, 3 * LANES);
        for (uint64_t anchors = anchors_in(classes); anchors; anchors &= anchors - 1)
            examine(search, at + (size_t)__builtin_ctzll(anchors));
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
