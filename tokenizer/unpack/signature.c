#include "tokenizer/unpack/signature.h"

#include <pthread.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "tokenizer/unpack/reader.h"

enum {
    /* The filter looks at this many bytes of each magic, and sorts the magics into buckets. */
    ANCHOR_LENGTH = 4,
    BUCKETS = 8,
    /* Enough for the longest check, and for that in base64 with escapes. */
    HEAD_MAX = 30,
    ENCODED_HEAD_MAX = 4 * HEAD_MAX,

    /* What a closer look costs, in bytes that could be scanned in the time. */
    CANDIDATE_WORK = 16,
    DECODING_WORK = 128,
    SEARCH_WORK_MAX = 32 * 1024,
};

enum verdict {
    VERDICT_NO,
    VERDICT_MAYBE, /* the text ends too soon */
    VERDICT_YES,
};

/* RFC 1952 section 2.3.1: reserved flags, the compressor's hint and the operating system. */
static bool is_gzip(const uint8_t *head)
{
    return head[3] < 0x20 && head[8] <= 4 && (head[9] <= 20 || head[9] == 0xff);
}

/* RFC 8878 section 3.1.1.1.1: two bits of the descriptor are zero. */
static bool is_zstd(const uint8_t *head)
{
    return !(head[4] & 0x18);
}

/* APPNOTE 4.3.7: a version, a method and a name's length that could be real. */
static bool is_zip(const uint8_t *head)
{
    return head[4] < 100 && head[8] < 100 && head[9] == 0 && head[27] < 0x10;
}

static bool is_pack(const uint8_t *head)
{
    return head[7] == 2 || head[7] == 3;
}

static bool is_bzip2(const uint8_t *head)
{
    return memcmp(head + 4, "1AY&SY", 6) == 0;
}

static bool is_lz4(const uint8_t *head)
{
    return (head[4] & 0xc2) == 0x40 && (head[5] & 0xcf) == 0x40;
}

#define MAGIC(literal)               \
    {                                \
        literal, sizeof(literal) - 1 \
    }

static const struct magic {
    struct slice bytes;
    enum container_kind kind;
    bool is_encoded_start;              /* it must decode to another of these */
    bool (*check)(const uint8_t *head); /* of the first `checked` bytes */
    size_t checked;
} MAGICS[] = {
    {MAGIC("\x1f\x8b\x08"), CONTAINER_GZIP, .check = is_gzip, 10},
    {MAGIC("\x28\xb5\x2f\xfd"), CONTAINER_ZSTD, .check = is_zstd, 5},
    {MAGIC("PK\3\4"), CONTAINER_ZIP, .check = is_zip, HEAD_MAX},
    {MAGIC("PACK\0\0\0"), CONTAINER_PACK, .check = is_pack, 8},
    {MAGIC("ustar\00000"), .kind = CONTAINER_TAR},
    {MAGIC("ustar  \0"), .kind = CONTAINER_TAR},
    {MAGIC("\3757zXZ\0"), .kind = CONTAINER_XZ},
    {MAGIC("BZh"), CONTAINER_BZIP2, .check = is_bzip2, 10},
    {MAGIC("7z\xbc\xaf\x27\x1c"), .kind = CONTAINER_7Z},
    {MAGIC("Rar!\x1a\x07"), .kind = CONTAINER_RAR},
    {MAGIC("\x04\x22\x4d\x18"), CONTAINER_LZ4, .check = is_lz4, 6},
    {MAGIC("H4sI"), CONTAINER_BASE64, .is_encoded_start = true},
    {MAGIC("KLUv"), CONTAINER_BASE64, .is_encoded_start = true},
    {MAGIC("UEsD"), CONTAINER_BASE64, .is_encoded_start = true},
    {MAGIC("UEFD"), CONTAINER_BASE64, .is_encoded_start = true},
    {MAGIC("/Td6"), CONTAINER_BASE64, .is_encoded_start = true},
    {MAGIC("Qlpo"), CONTAINER_BASE64, .is_encoded_start = true},
    {MAGIC("N3q8"), CONTAINER_BASE64, .is_encoded_start = true},
    /* Tar's two magics, from the first of their bytes that starts a group of three. */
    {MAGIC("c3RhcgAwM"), .kind = CONTAINER_BASE64},
    {MAGIC("c3RhciAgA"), .kind = CONTAINER_BASE64},
};

/* For each byte of an anchor and each value of its two halves: the buckets that allow it. */
static struct {
    uint8_t low[16], high[16];
} filter[ANCHOR_LENGTH];

static void build_filter(void)
{
    for (size_t i = 0; i < COUNT_OF(MAGICS); i++) {
        struct slice bytes = MAGICS[i].bytes;
        uint8_t bucket = (uint8_t)(1U << i % BUCKETS);
        for (size_t at = 0; at < ANCHOR_LENGTH; at++) {
            for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
                if (at < bytes.length && byte != (uint8_t)bytes.data[at])
                    continue;
                filter[at].low[byte & 15] |= bucket;
                filter[at].high[byte >> 4] |= bucket;
            }
        }
    }
}

static unsigned buckets_at(struct slice text, size_t offset)
{
    unsigned buckets = UINT8_MAX;
    for (size_t at = 0; at < ANCHOR_LENGTH && offset + at < text.length && buckets; at++) {
        uint8_t byte = (uint8_t)text.data[offset + at];
        buckets &= filter[at].low[byte & 15] & filter[at].high[byte >> 4];
    }
    return buckets;
}

#ifdef __x86_64__
/* buckets_at for 32 offsets at once. Stops at the first that has any, or near the end. */
__attribute__((target("avx2"))) static size_t skip_wide(struct slice text, size_t offset)
{
    const __m256i half = _mm256_set1_epi8(15);
    for (; text.length - offset >= sizeof(__m256i) + ANCHOR_LENGTH; offset += sizeof(__m256i)) {
        __m256i buckets = _mm256_set1_epi8(-1);
#pragma GCC unroll 4
        for (size_t at = 0; at < ANCHOR_LENGTH; at++) {
            __m256i bytes = _mm256_loadu_si256((const void *)(text.data + offset + at));
            __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((void *)filter[at].low));
            __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((void *)filter[at].high));
            buckets &= _mm256_shuffle_epi8(low, bytes & half) &
                       _mm256_shuffle_epi8(high, _mm256_srli_epi16(bytes, 4) & half);
        }
        unsigned hits =
            ~(unsigned)_mm256_movemask_epi8(_mm256_cmpeq_epi8(buckets, _mm256_setzero_si256()));
        if (hits)
            return offset + (size_t)__builtin_ctz(hits);
    }
    return offset;
}
#endif

static size_t next_candidate(struct slice text, size_t offset)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        offset = skip_wide(text, offset);
#endif
    while (offset < text.length && !buckets_at(text, offset))
        offset++;
    return offset;
}

static enum verdict judge(const struct magic *magic, struct slice head)
{
    for (size_t at = 0; at < head.length && at < magic->bytes.length; at++) {
        if (head.data[at] != magic->bytes.data[at])
            return VERDICT_NO;
    }
    if (head.length < magic->bytes.length || head.length < magic->checked)
        return VERDICT_MAYBE;
    return !magic->check || magic->check((const uint8_t *)head.data) ? VERDICT_YES : VERDICT_NO;
}

static enum verdict judge_encoded(struct slice text)
{
    char head[HEAD_MAX];
    struct container container = {0};
    struct decoder_io io = {slice_take(text, ENCODED_HEAD_MAX), head, .capacity = sizeof head};
    bool may_grow = base64_read(&container, &io) != CONTAINER_END && text.length < ENCODED_HEAD_MAX;
    enum verdict verdict = VERDICT_NO;
    for (size_t i = 0; i < COUNT_OF(MAGICS) && verdict == VERDICT_NO; i++)
        verdict = judge(&MAGICS[i], (struct slice){head, io.made});
    explicit_bzero(head, sizeof head);
    return verdict == VERDICT_MAYBE && !may_grow ? VERDICT_NO : verdict;
}

struct signature signature_find(struct slice text, bool more_follows)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, build_filter);

    size_t work = 0;
    for (size_t at = 0; (at = next_candidate(text, at)) < text.length; at++) {
        if (work >= SEARCH_WORK_MAX)
            return (struct signature){SIGNATURE_TIRED, at, .work = work};
        work += CANDIDATE_WORK;
        struct slice head = slice_drop(text, at);
        unsigned buckets = buckets_at(text, at);
        for (size_t i = 0; i < COUNT_OF(MAGICS); i++) {
            enum verdict verdict =
                buckets >> i % BUCKETS & 1 ? judge(&MAGICS[i], head) : VERDICT_NO;
            if (verdict == VERDICT_YES && MAGICS[i].is_encoded_start) {
                verdict = judge_encoded(head);
                work += DECODING_WORK;
            }
            if (verdict == VERDICT_YES)
                return (struct signature){SIGNATURE_FOUND, at, MAGICS[i].kind, work};
            if (verdict == VERDICT_MAYBE && more_follows)
                return (struct signature){SIGNATURE_NONE, at, .work = work};
        }
    }
    return (struct signature){SIGNATURE_NONE, text.length, .work = work};
}
