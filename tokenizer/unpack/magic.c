#include "tokenizer/unpack/magic.h"

#include <string.h>
#include <zlib.h>

#include "tokenizer/unpack/reader.h"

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

/* Random bytes hold a zlib header every 16 KiB, and this is cheaper than opening each. */
bool magic_may_inflate(struct slice head)
{
    void *state = DECODER_DEFLATE.open(NULL);
    if (!state)
        return true;
    char output[TRIAL_OUTPUT] UNINITIALIZED;
    struct decoder_io io = {slice_take(head, TRIAL_INPUT), output, .capacity = sizeof output};
    enum unpack_status status = DECODER_DEFLATE.step(state, &io);
    DECODER_DEFLATE.close(state);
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

/* It has no magic: a window of 2 or 3 times a power of two, a likely size, and a first byte of 0.
 */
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
const struct magic *const MAGICS[MAGIC_LISTS] = {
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
