#include "tokenizer/unpack/signature.h"

#include <pthread.h>
#include <string.h>
#include <zlib.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/unpack/internal.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* The bytes by which each format is known, and how far each can be trusted. */

enum {
    /* The most that any check reads. */
    MAGIC_HEAD_MAX = 32,

    /* The first lists are the buckets of a filter, which looks for them at every offset. */
    MAGIC_BUCKETS = 8,
    MAGIC_BUCKET_AFTER_GAP = 0,
    MAGIC_BUCKET_BLANK_LINE = 3,
    /* The last is for magics that count only at the start of a body, a part or a member. */
    MAGIC_LIST_AT_START = MAGIC_BUCKETS,
    MAGIC_LISTS,
};

struct magic {
    struct slice bytes; /* NULL ends a list */
    enum container_kind kind;
    bool (*check)(const uint8_t *head); /* of the first `checked` bytes */
    size_t checked;
    bool (*check_before)(struct slice before);
    bool is_certain;       /* wherever it is found; at a start, all are */
    bool is_encoded_start; /* it must decode to another of these */
    bool starts_run;       /* it does not count inside other base64 */
};

enum {
    TRIAL_INPUT = 256,
    TRIAL_OUTPUT = 1024,
    /* So much output could be a block of a secret, even if damage follows it. */
    TRIAL_ENOUGH = 16,
    COMPRESS_CODES = 16,
    COMPRESS_CHECKED = 3 + COMPRESS_CODES * 9 / 8,
};

static uint64_t number_at(const uint8_t *head, size_t offset, size_t size)
{
    return reader_little_endian((struct slice){(const char *)head, offset + size}, offset, size);
}

/* RFC 1952 section 2.3.1: reserved flags, the compressor's hint and the operating system. */
static bool is_gzip(const uint8_t *head)
{
    return head[3] < 0x20 && head[8] <= 4 && (head[9] <= 20 || head[9] == 0xff);
}

/* RFC 1950 section 2.2, with any window and no preset dictionary. */
static bool is_zlib(const uint8_t *head)
{
    return (head[0] & 0x8f) == Z_DEFLATED && !(head[1] & 0x20) &&
           (head[0] << 8 | head[1]) % 31 == 0;
}

/* A PNG's pixels are no text, and chunks cut their stream into pieces. Its text is still opened. */
static bool is_not_pixels(struct slice before)
{
    return !slice_ends_with(before, SLICE("IDAT"));
}

/*
 * False if the first bytes of a zlib stream are wrong before they have given anything of use.
 * Random bytes hold a zlib header every 16 KiB, and this is cheaper than opening each.
 */
static bool magic_may_inflate(struct slice head)
{
    void *state = decoder_open(&DECODER_DEFLATE, NULL);
    if (!state)
        return true;
    char output[TRIAL_OUTPUT] UNINITIALIZED;
    struct decoder_io io = {slice_take(head, TRIAL_INPUT), output, .capacity = sizeof output};
    enum unpack_status status = DECODER_DEFLATE.step(state, &io);
    decoder_close(&DECODER_DEFLATE, NULL, state);
    explicit_bzero(output, io.made);
    return status != UNPACK_DAMAGED || io.made >= TRIAL_ENOUGH;
}

/* RFC 8878 section 3.1.1.1.1: two bits of the descriptor are zero. */
static bool is_zstd(const uint8_t *head)
{
    return !(head[4] & 0x18);
}

static bool is_legacy_zstd(const uint8_t *head)
{
    return head[0] >= 0x22 && head[0] <= 0x27 && memcmp(head + 1, "\xb5\x2f\xfd", 3) == 0;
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

static bool is_packet_length(struct slice before)
{
    return side_band_size_in(before) != 0;
}

static bool is_short_length(struct slice before)
{
    return slice_ends_with(before, SLICE("000"));
}

/* The magic is all ASCII. A block's origin must lie within the block, which rules out text. */
static bool is_bzip2(const uint8_t *head)
{
    unsigned origin = (head[14] & 0x7fU) << 17 | (unsigned)head[15] << 9;
    return memcmp(head + 4, "1AY&SY", 6) == 0 && origin <= DECODER_BZIP2_BLOCK_MAX;
}

static bool is_lz4(const uint8_t *head)
{
    return (head[4] & 0xc2) == 0x40 && (head[5] & 0xcf) == 0x40;
}

/* It has no magic: a window of 2 or 3 times a power of two, a likely size, and then a zero. */
static bool is_lzma(const uint8_t *head)
{
    uint32_t window = (uint32_t)number_at(head, 1, 4);
    uint64_t size = number_at(head, 5, 8);
    return window && window >> __builtin_ctz(window) <= 3 && head[13] == 0 &&
           (size == UINT64_MAX || (size && size >> 38 == 0));
}

/* The first header has a checksum, of the 20 bytes after it. */
static bool is_7z(const uint8_t *head)
{
    return crc32(0, head + 12, 20) == number_at(head, 8, 4);
}

/* The archive's own header follows: its type and size in version 4, its size and type in 5. */
static bool is_rar(const uint8_t *head)
{
    if (head[6] == 0)
        return head[9] == 0x73 && number_at(head, 12, 2) == 13;
    return head[6] == 1 && head[7] == 0 && number_at(head, 8, 4) && head[12] >= 3 &&
           head[12] <= 64 && (head[13] == 1 || head[13] == 4) && head[14] < 8;
}

/* The widest code's size, and then codes of 9 bits, none of which is yet to be defined. */
static bool is_compress(const uint8_t *head)
{
    for (size_t i = 0; i < COMPRESS_CODES; i++) {
        if ((number_at(head, 3 + i * 9 / 8, 2) >> i % 8 & 0x1ff) > 256 + i)
            return false;
    }
    return (head[2] & 0x7f) >= 9 && (head[2] & 0x7f) <= 16;
}

/* Its major version. */
static bool is_squashfs(const uint8_t *head)
{
    return head[28] >= 1 && head[28] <= 4 && head[29] == 0;
}

#define MAGIC(literal) .bytes = {literal, sizeof(literal) - 1}
#define ZLIB(literal) MAGIC(literal), CONTAINER_ZLIB, .check_before = is_not_pixels
#define BASE64(literal) MAGIC(literal), CONTAINER_BASE64, .is_encoded_start = true
#define LIST(...) ((const struct magic[]){__VA_ARGS__, {.bytes = {0}}})

/*
 * A bucket lets through any mix of the half bytes of its magics. Which bucket a magic is in changes
 * only the speed: these were grouped so that random bytes and base64 seldom get through.
 */
static const struct magic *const MAGICS[MAGIC_LISTS] = {
    /* These are zlib's four usual headers. */
    [MAGIC_BUCKET_AFTER_GAP] =
        LIST({BASE64("eA"), .starts_run = true}, {BASE64("eF"), .starts_run = true},
             {BASE64("eJ"), .starts_run = true}, {BASE64("eN"), .starts_run = true}),
    LIST({ZLIB("\x78\x01")}, {ZLIB("\x78\x5e")}, {ZLIB("\x78\x9c")}, {ZLIB("\x78\xda")}),
    LIST({MAGIC("\x28\xb5\x2f\xfd"), CONTAINER_ZSTD, is_zstd, .checked = 5},
         {MAGIC("\3757zXZ\0"), CONTAINER_XZ, .is_certain = true}, {BASE64("H4sI")},
         {BASE64("N3q8")}, {BASE64("H52Q"), .starts_run = true}),
    [MAGIC_BUCKET_BLANK_LINE] = LIST(
        {MAGIC("ustar\00000"), .kind = CONTAINER_TAR}, {MAGIC("ustar  \0"), .kind = CONTAINER_TAR},
        {MAGIC("7z\xbc\xaf\x27\x1c"), CONTAINER_7Z, is_7z, 32, .is_certain = true},
        {MAGIC("Rar!\x1a\x07"), CONTAINER_RAR, is_rar, 15, .is_certain = true}, {BASE64("Qlpo")}),
    LIST({MAGIC("PK\3\4"), CONTAINER_ZIP, is_zip, 30, .is_certain = true},
         {MAGIC("PACK\0\0\0"), CONTAINER_PACK, is_pack, .checked = 8},
         {MAGIC("\1PAC"), CONTAINER_SIDE_BAND, .check_before = is_packet_length}, {BASE64("UEsD")},
         {BASE64("UEFD")}, {BASE64("XQAA"), .starts_run = true},
         {BASE64("TFpJ"), .starts_run = true}),
    LIST({BASE64("KLUv")}, {BASE64("/Td6")}, {BASE64("_Td6")}, {BASE64("BCJN")}),
    LIST({MAGIC("\x04\x22\x4d\x18"), CONTAINER_LZ4, is_lz4, .checked = 6},
         {BASE64("UmFy"), .starts_run = true}, {BASE64("%2FTd6")}, {BASE64("%2fTd6")},
         /* Tar's two magics, from the first of their bytes that starts a group of three. */
         {MAGIC("c3RhcgAwM"), .kind = CONTAINER_BASE64},
         {MAGIC("c3RhciAgA"), .kind = CONTAINER_BASE64}),
    LIST({MAGIC("\x1f\x8b\x08"), CONTAINER_GZIP, is_gzip, .checked = 10},
         {MAGIC("BZh"), CONTAINER_BZIP2, is_bzip2, .checked = 16},
         {MAGIC("6\1P"), CONTAINER_SIDE_BAND, .check_before = is_short_length},
         {MAGIC("7\1PA"), CONTAINER_SIDE_BAND, .check_before = is_short_length}),
    [MAGIC_LIST_AT_START] = LIST(
        {MAGIC(""), CONTAINER_ZLIB, is_zlib, .checked = 2},
        {MAGIC("\x5d\0"), CONTAINER_LZMA, is_lzma, .checked = 14},
        {MAGIC("7z\xbc\xaf\x27\x1c"), .kind = CONTAINER_7Z},
        {MAGIC("Rar!\x1a\x07"), .kind = CONTAINER_RAR},
        {MAGIC("MSCF\0\0\0\0"), .kind = CONTAINER_CAB}, {MAGIC("LZIP\1"), .kind = CONTAINER_LZIP},
        {MAGIC("\x89LZO\0\r\n\x1a\n"), .kind = CONTAINER_LZOP},
        {MAGIC("\x1f\x9d"), CONTAINER_COMPRESS, is_compress, .checked = COMPRESS_CHECKED},
        {MAGIC("\xff\6\0\0sNaPpY"), .kind = CONTAINER_SNAPPY},
        {MAGIC("\377DCB"), .kind = CONTAINER_DICTIONARY},
        {MAGIC("\x5e\x2a\x4d\x18\x20\0\0\0"), .kind = CONTAINER_DICTIONARY},
        {MAGIC("hsqs"), CONTAINER_SQUASHFS, is_squashfs, .checked = 30},
        {MAGIC("\x02\x21\x4c\x18"), .kind = CONTAINER_LEGACY},
        {MAGIC(""), CONTAINER_LEGACY, is_legacy_zstd, .checked = 4}),
};

enum {
    /* The filter looks at this many bytes of each magic. */
    ANCHOR_LENGTH = 4,
    /* Enough for the longest check in base64, with escapes. */
    ENCODED_HEAD_MAX = 4 * MAGIC_HEAD_MAX,
    /* So much of what precedes a place is looked at, and so much base64 there makes a line. */
    BEHIND_MAX = 64,
    LINE_MIN = 16,

    /* What a closer look costs, in bytes that could be scanned in the time. */
    CANDIDATE_WORK = 16,
    DECODING_WORK = 128,
    TRIAL_WORK = 512,
    SEARCH_WORK_MAX = 32 * 1024,
};

/* What ends the heading of a part, and what can stand just before a run of base64. */
#define BLANK_LINE "\r\n\r\n"
#define GAPS "\n \"',:=>"

enum signature_verdict {
    VERDICT_NO,
    VERDICT_MAYBE, /* the text ends too soon */
    VERDICT_YES,
};

struct signature_search {
    struct slice text;
    struct surroundings surroundings;
    struct signature found;
};

/* For each byte of an anchor and each value of its two halves: the buckets that allow it. */
static struct {
    uint8_t low[16], high[16];
} filter[ANCHOR_LENGTH];

static void allow(unsigned bucket, size_t at, char byte)
{
    filter[at].low[byte & 15] |= (uint8_t)(1U << bucket);
    filter[at].high[(uint8_t)byte >> 4] |= (uint8_t)(1U << bucket);
}

static void add_anchor(unsigned bucket, size_t at, struct slice bytes)
{
    for (; at < ANCHOR_LENGTH; at++, bytes = slice_drop(bytes, 1)) {
        for (unsigned half = 0; half < 16; half++)
            allow(bucket, at, (char)(bytes.length ? bytes.data[0] : (int)half * 0x11));
    }
}

static void build_filter(void)
{
    for (unsigned bucket = 0; bucket < MAGIC_BUCKETS; bucket++) {
        for (const struct magic *magic = MAGICS[bucket]; magic->bytes.data; magic++)
            add_anchor(bucket, bucket == MAGIC_BUCKET_AFTER_GAP, magic->bytes);
    }
    for (const char *gap = GAPS; *gap; gap++)
        allow(MAGIC_BUCKET_AFTER_GAP, 0, *gap);
    add_anchor(MAGIC_BUCKET_BLANK_LINE, 0, SLICE(BLANK_LINE));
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

/* The last bytes before `at`, copied to `memory` if some precede the text. */
static struct slice behind(const struct signature_search *search, size_t at,
                           char memory[BEHIND_MAX])
{
    if (at >= BEHIND_MAX)
        return (struct slice){search->text.data + at - BEHIND_MAX, BEHIND_MAX};
    struct slice before = search->surroundings.before;
    if (before.length > BEHIND_MAX - at)
        before = slice_drop(before, before.length - (BEHIND_MAX - at));
    slice_copy(memory, before);
    slice_copy(memory + before.length, slice_take(search->text, at));
    return (struct slice){memory, before.length + at};
}

static bool is_start(const struct signature_search *search, size_t at, struct slice before)
{
    return (at == 0 && search->surroundings.is_start) || slice_ends_with(before, SLICE(BLANK_LINE));
}

/* Whether base64 that follows `before` is neither inside a line of it nor its next line. */
static bool starts_run(struct slice before)
{
    if (!before.length || !ascii_is_one_of(before.data[before.length - 1], GAPS))
        return false;
    size_t end = before.length;
    while (end && ascii_is_one_of(before.data[end - 1], " \r\n"))
        end--;
    size_t start = end;
    while (start && (ascii_is_alnum(before.data[start - 1]) ||
                     ascii_is_one_of(before.data[start - 1], "+/-_")))
        start--;
    return end - start < LINE_MIN ||
           slice_find_byte(slice_drop(before, end), '\n') == before.length - end;
}

static bool is_in_place(const struct signature_search *search, size_t at, const struct magic *magic)
{
    char memory[BEHIND_MAX] UNINITIALIZED;
    struct slice before = behind(search, at, memory);
    bool fits = magic->starts_run ? is_start(search, at, before) || starts_run(before)
                                  : magic->check_before(before);
    explicit_bzero(memory, sizeof memory);
    return fits;
}

static enum signature_verdict judge_head(const struct magic *magic, struct slice head, size_t *work)
{
    for (size_t at = 0; at < head.length && at < magic->bytes.length; at++) {
        if (head.data[at] != magic->bytes.data[at])
            return VERDICT_NO;
    }
    if (head.length < magic->bytes.length || head.length < magic->checked)
        return VERDICT_MAYBE;
    if (magic->check && !magic->check((const uint8_t *)head.data))
        return VERDICT_NO;
    if (magic->kind != CONTAINER_ZLIB)
        return VERDICT_YES;
    *work += TRIAL_WORK;
    return magic_may_inflate(head) ? VERDICT_YES : VERDICT_NO;
}

static enum signature_verdict judge_encoded(struct slice text, size_t *work)
{
    char head[MAGIC_HEAD_MAX];
    struct container container = {0};
    struct decoder_io io = {slice_take(text, ENCODED_HEAD_MAX), head, .capacity = sizeof head};
    bool may_grow = base64_read(&container, &io) != CONTAINER_END && text.length < ENCODED_HEAD_MAX;
    *work += DECODING_WORK;
    enum signature_verdict verdict = VERDICT_NO;
    for (size_t list = 0; list < MAGIC_LISTS; list++) {
        for (const struct magic *magic = MAGICS[list]; magic->bytes.data; magic++) {
            enum signature_verdict own = judge_head(magic, (struct slice){head, io.made}, work);
            verdict = own > verdict ? own : verdict;
        }
    }
    explicit_bzero(head, sizeof head);
    return verdict == VERDICT_MAYBE && !may_grow ? VERDICT_NO : verdict;
}

/* The best verdict of some lists of magics, a bit for each, on the text from `at` on. */
static enum signature_verdict judge(struct signature_search *search, size_t at, unsigned lists,
                                    bool is_at_start)
{
    struct slice head = slice_drop(search->text, at);
    enum signature_verdict best = VERDICT_NO;
    for (; lists && head.length; lists &= lists - 1) {
        for (const struct magic *magic = MAGICS[__builtin_ctz(lists)]; magic->bytes.data; magic++) {
            if (magic->bytes.length && magic->bytes.data[0] != head.data[0])
                continue;
            enum signature_verdict verdict = judge_head(magic, head, &search->found.work);
            if (verdict != VERDICT_NO && (magic->starts_run || magic->check_before) &&
                !is_in_place(search, at, magic))
                continue;
            if (verdict == VERDICT_YES && magic->is_encoded_start)
                verdict = judge_encoded(head, &search->found.work);
            if (verdict == VERDICT_YES) {
                search->found.kind = magic->kind;
                search->found.is_certain = is_at_start || magic->is_certain;
                return verdict;
            }
            best = verdict > best ? verdict : best;
        }
    }
    return best;
}

/* Whether the search ends at `at`, by the verdict of those lists. */
static bool stops_at(struct signature_search *search, size_t at, unsigned lists, bool is_at_start)
{
    enum signature_verdict verdict = judge(search, at, lists, is_at_start);
    search->found.result = verdict == VERDICT_YES ? SIGNATURE_FOUND : SIGNATURE_NONE;
    search->found.offset = at;
    return verdict == VERDICT_YES ||
           (verdict == VERDICT_MAYBE && search->surroundings.more_follows);
}

/* The same for a place where something may begin, which the filter does not lead to itself. */
static bool stops_at_beginning(struct signature_search *search, size_t at)
{
    if (at >= search->text.length)
        return false;
    char memory[BEHIND_MAX] UNINITIALIZED;
    bool is_at_start = is_start(search, at, behind(search, at, memory));
    explicit_bzero(memory, sizeof memory);
    unsigned lists = is_at_start ? (1U << MAGIC_LISTS) - 1 : 1U << MAGIC_BUCKET_AFTER_GAP;
    return stops_at(search, at, lists, is_at_start);
}

struct signature signature_find(struct slice text, struct surroundings surroundings)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, build_filter);

    struct signature_search search = {text, surroundings, .found = {0}};
    /* The text may open with the end of a blank line. */
    size_t first = 0;
    while (first < text.length && first < ANCHOR_LENGTH - 1 &&
           ascii_is_one_of(text.data[first], "\r\n"))
        first++;
    if (stops_at_beginning(&search, first))
        return search.found;

    const unsigned after_gap = 1U << MAGIC_BUCKET_AFTER_GAP;
    for (size_t at = 0; (at = next_candidate(text, at)) < text.length; at++) {
        if (search.found.work >= SEARCH_WORK_MAX)
            return (struct signature){SIGNATURE_TIRED, at, .work = search.found.work};
        search.found.work += CANDIDATE_WORK;
        unsigned buckets = buckets_at(text, at);
        if (stops_at(&search, at, buckets & ~after_gap, false) ||
            (buckets & after_gap && stops_at(&search, at + 1, after_gap, false)) ||
            (slice_starts_with(slice_drop(text, at), SLICE(BLANK_LINE)) &&
             stops_at_beginning(&search, at + ANCHOR_LENGTH)))
            return search.found;
    }
    return (struct signature){SIGNATURE_NONE, text.length, .work = search.found.work};
}
