#include "proxy/policy/eval/address_guard.h"

#include "proxy/policy/model/cidr.h"

#define V4(a, b, c, d, bits)                           \
    {                                                  \
        {{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (bits) \
    }
#define V6(bits, ...)         \
    {                         \
        {{__VA_ARGS__}}, bits \
    }

enum {
    V4_OFFSET = 12,
    V4_SIZE = 4
};

/* From the IANA special-purpose address registries. The first row that holds an address counts. */
static const struct {
    struct cidr range;
    enum address_class class;
} ranges[] = {
    {V4(169, 254, 0, 0, 16), ADDRESS_LINK_LOCAL},
    {V4(100, 100, 100, 200, 32), ADDRESS_LINK_LOCAL}, /* Alibaba Cloud's metadata */
    {V4(168, 63, 129, 16, 32), ADDRESS_LINK_LOCAL},   /* Azure's WireServer */
    {V4(192, 0, 0, 192, 32), ADDRESS_LINK_LOCAL},     /* Oracle Cloud's older metadata */
    {V4(0, 0, 0, 0, 8), ADDRESS_PRIVATE},             /* this network */
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE}, /* carrier-grade NAT */
    {V4(127, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {V4(192, 0, 0, 0, 24), ADDRESS_PRIVATE},   /* protocol assignments */
    {V4(192, 0, 2, 0, 24), ADDRESS_PRIVATE},   /* documentation */
    {V4(192, 88, 99, 0, 24), ADDRESS_PRIVATE}, /* 6to4 relays */
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {V4(198, 18, 0, 0, 15), ADDRESS_PRIVATE},   /* benchmarking */
    {V4(198, 51, 100, 0, 24), ADDRESS_PRIVATE}, /* documentation */
    {V4(203, 0, 113, 0, 24), ADDRESS_PRIVATE},  /* documentation */
    {V4(224, 0, 0, 0, 3), ADDRESS_PRIVATE},     /* multicast, reserved, broadcast */
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},

    {V6(10, 0xfe, 0x80), ADDRESS_LINK_LOCAL},
    {V6(32, 0xfd, 0x00, 0x0e, 0xc2), ADDRESS_LINK_LOCAL}, /* AWS's instance services */
    {V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), ADDRESS_LINK_LOCAL}, /* Google Cloud's */
    /* The metadata of Oracle Cloud, Scaleway, Akamai and Alibaba Cloud. */
    {V6(128, 0xfd, 0x00, 0x00, 0xc1, [12] = 0xa9, 0xfe, 0xa9, 0xfe), ADDRESS_LINK_LOCAL},
    {V6(128, 0xfd, 0x00, 0x00, 0x42, [15] = 0x42), ADDRESS_LINK_LOCAL},
    {V6(128, 0xfd, 0x00, 0xa9, 0xfe, 0xa9, 0xfe, [15] = 0x01), ADDRESS_LINK_LOCAL},
    {V6(128, 0xfd, 0x00, 0x01, 0x00, [12] = 0x01, 0x00, 0x02, 0x00), ADDRESS_LINK_LOCAL},

    {V6(96, 0x00, 0x64, 0xff, 0x9b), ADDRESS_PUBLIC},  /* NAT64: as the address that it carries */
    {V6(23, 0x20, 0x01), ADDRESS_PRIVATE},             /* protocol assignments, with Teredo */
    {V6(32, 0x20, 0x01, 0x0d, 0xb8), ADDRESS_PRIVATE}, /* documentation */
    {V6(20, 0x3f, 0xff), ADDRESS_PRIVATE},             /* documentation */
    {V6(3, 0x20), ADDRESS_PUBLIC},                     /* the only global unicast range */
};

/* IPv6 forms that carry an IPv4 address. The mapped form is how every IPv4 address is held. */
static const struct {
    struct cidr range;
    size_t offset;
    uint8_t flip;
} carriers[] = {
    {V6(96, 0), V4_OFFSET, 0},                            /* compatible, RFC 4291 */
    {V6(96, [8] = 0xff, 0xff), V4_OFFSET, 0},             /* translated, RFC 2765 */
    {V6(96, 0x00, 0x64, 0xff, 0x9b), V4_OFFSET, 0},       /* NAT64, RFC 6052 */
    {V6(48, 0x00, 0x64, 0xff, 0x9b, 0, 1), V4_OFFSET, 0}, /* local NAT64, RFC 8215 */
    {V6(16, 0x20, 0x02), 2, 0},                           /* 6to4, RFC 3056 */
    {V6(32, 0x20, 0x01), 4, 0},                           /* Teredo's server, RFC 4380 */
    {V6(32, 0x20, 0x01), V4_OFFSET, 0xff},                /* Teredo's client */
};

static enum address_class class_of_range(const struct ip *ip)
{
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (cidr_contains(&ranges[i].range, ip))
            return ranges[i].class;
    }
    return ADDRESS_PRIVATE;
}

static enum address_class with_carried(enum address_class class, const uint8_t *bytes, uint8_t flip)
{
    struct ip carried = {{[10] = 0xff, 0xff}};
    for (size_t i = 0; i < V4_SIZE; i++)
        carried.bytes[V4_OFFSET + i] = bytes[i] ^ flip;
    enum address_class inner = class_of_range(&carried);
    return inner > class ? inner : class;
}

/* RFC 5214 section 6.1: under any prefix, the interface identifier tells. */
static bool is_isatap(const struct ip *ip)
{
    const uint8_t *id = ip->bytes + 8;
    return (id[0] & 0xfc) == 0 && id[1] == 0 && id[2] == 0x5e && id[3] == 0xfe;
}

enum address_class address_classify(const struct ip *ip)
{
    enum address_class class = class_of_range(ip);
    for (size_t i = 0; i < COUNT_OF(carriers); i++) {
        if (cidr_contains(&carriers[i].range, ip))
            class = with_carried(class, ip->bytes + carriers[i].offset, carriers[i].flip);
    }
    return is_isatap(ip) ? with_carried(class, ip->bytes + V4_OFFSET, 0) : class;
}

bool address_is_permitted(const struct address_permit *permit, const struct ip *ip)
{
    enum address_class class = address_classify(ip);
    if (class == ADDRESS_LINK_LOCAL)
        return permit->allow_private && permit->has_literal && ip_equal(ip, &permit->literal);
    return class == ADDRESS_PUBLIC || permit->allow_private;
}
