#include "proxy/server/dns_message.h"

enum {
    HEADER_SIZE = 12,
    LABEL_MAX = 63,
    OPT_SIZE = 11,
    IPV4_SIZE = 4,
    TTL_SECONDS = 60,

    FLAG_REPLY = 0x8000,
    FLAGS_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
    POINTER = 0xc000,

    TYPE_A = 1,
    TYPE_OPT = 41,
    CLASS_INTERNET = 1,
};

static uint16_t word_at(struct slice bytes, size_t offset)
{
    return (uint16_t)((uint8_t)bytes.data[offset] << 8 | (uint8_t)bytes.data[offset + 1]);
}

/* A query's only name has nothing before it to point to, so compression is refused. */
static bool take_name(struct slice *rest, char name[static HOST_NAME_LENGTH_MAX + 1])
{
    size_t length = 0;
    while (rest->length) {
        size_t size = (uint8_t)rest->data[0];
        *rest = slice_drop(*rest, 1);
        if (!size)
            return true;
        if (size > LABEL_MAX || size > rest->length ||
            length + (length > 0) + size > HOST_NAME_LENGTH_MAX)
            return false;
        if (length)
            name[length++] = '.';
        for (size_t i = 0; i < size; i++)
            name[length++] = (char)(rest->data[i] ? rest->data[i] : '?');
        *rest = slice_drop(*rest, size);
    }
    return false;
}

/* RFC 6891 section 6.1.2. Its options mean nothing to us. */
static enum dns_code read_extension(struct slice record, struct dns_query *query)
{
    if (record.length < OPT_SIZE || record.data[0] || word_at(record, 1) != TYPE_OPT ||
        word_at(record, 9) != record.length - OPT_SIZE)
        return DNS_MALFORMED;
    query->extended = true;
    return record.data[6] ? DNS_BAD_VERSION : DNS_OK;
}

static enum dns_code read_sections(struct slice message, struct dns_query *query)
{
    if (word_at(message, 2) & FLAGS_OPCODE)
        return DNS_NOT_IMPLEMENTED;
    const struct slice sections = slice_drop(message, HEADER_SIZE);
    struct slice rest = sections;
    uint16_t additional = word_at(message, 10);
    if (message.length > DNS_MESSAGE_MAX || word_at(message, 4) != 1 || word_at(message, 6) ||
        word_at(message, 8) || additional > 1 || !take_name(&rest, query->name) || rest.length < 4)
        return DNS_MALFORMED;
    query->type = word_at(rest, 0);
    bool internet = word_at(rest, 2) == CLASS_INTERNET;
    rest = slice_drop(rest, 4);
    query->question = slice_take(sections, sections.length - rest.length);

    enum dns_code code = rest.length ? DNS_MALFORMED : DNS_OK;
    if (additional)
        code = read_extension(rest, query);
    return code == DNS_OK && !internet ? DNS_NOT_IMPLEMENTED : code;
}

bool dns_query_read(struct slice message, struct dns_query *query)
{
    if (message.length < HEADER_SIZE || word_at(message, 2) & FLAG_REPLY)
        return false;
    *query = (struct dns_query){.header = slice_take(message, HEADER_SIZE)};
    query->code = read_sections(message, query);
    return true;
}

const char *dns_query_type_name(const struct dns_query *query)
{
    static const char *const names[] = {
        [1] = "A",    [2] = "NS",    [5] = "CNAME", [6] = "SOA",   [12] = "PTR",   [15] = "MX",
        [16] = "TXT", [28] = "AAAA", [33] = "SRV",  [64] = "SVCB", [65] = "HTTPS",
    };
    return query->type < COUNT_OF(names) && names[query->type] ? names[query->type] : "OTHER";
}

static void append_word(struct buffer *out, unsigned word)
{
    buffer_append_byte(out, (char)(word >> 8));
    buffer_append_byte(out, (char)word);
}

static void append_address(struct buffer *out, const struct ip *address)
{
    append_word(out, POINTER | HEADER_SIZE);
    append_word(out, TYPE_A);
    append_word(out, CLASS_INTERNET);
    append_word(out, 0);
    append_word(out, TTL_SECONDS);
    append_word(out, IPV4_SIZE);
    const struct slice mapped = {(const char *)address->bytes, sizeof address->bytes};
    buffer_append(out, slice_drop(mapped, mapped.length - IPV4_SIZE));
}

static void append_extension(struct buffer *out, enum dns_code code)
{
    buffer_append_byte(out, '\0');
    append_word(out, TYPE_OPT);
    append_word(out, DNS_MESSAGE_MAX);
    append_word(out, (unsigned)code >> 4 << 8);
    append_word(out, 0);
    append_word(out, 0);
}

void dns_reply_write(struct buffer *out, const struct dns_query *query, enum dns_code code,
                     const struct ip *address)
{
    bool answered = code == DNS_OK && query->type == TYPE_A;
    unsigned echoed = word_at(query->header, 2) & (FLAGS_OPCODE | FLAG_RECURSION_DESIRED);
    buffer_append(out, slice_take(query->header, 2));
    append_word(out, FLAG_REPLY | FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE | echoed |
                         ((unsigned)code & 0xf));
    append_word(out, query->question.length > 0);
    append_word(out, answered);
    append_word(out, 0);
    append_word(out, query->extended);
    buffer_append(out, query->question);
    if (answered)
        append_address(out, address);
    if (query->extended)
        append_extension(out, code);
}
