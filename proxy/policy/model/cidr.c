#include "proxy/policy/model/cidr.h"

enum {
    IPV4_BITS = 32,
    QUOTED_MAX = 64
};

static struct ip keep_prefix(struct ip ip, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof ip.bytes; i++)
        ip.bytes[i] &= (uint8_t)(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
    return ip;
}

bool cidr_parse(struct slice text, struct cidr *cidr, struct error *error)
{
    struct slice length = text;
    struct slice address = slice_cut(&length, '/');
    uint64_t width = slice_contains(address, SLICE(":")) ? CIDR_BITS : IPV4_BITS;
    uint64_t bits = width;
    struct ip ip;
    if (!ip_parse(address, &ip) ||
        (address.length < text.length && !slice_to_number(length, width, &bits)))
        return error_set(error, "bad range '%.*s': give an address, or a range like 192.0.2.0/24",
                         SLICE_ARGS(slice_take(text, QUOTED_MAX)));

    cidr->bits = (unsigned)(bits + CIDR_BITS - width);
    cidr->first = keep_prefix(ip, cidr->bits);
    if (ip_equal(&ip, &cidr->first))
        return true;
    char first[IP_TEXT_SIZE];
    ip_format(&cidr->first, first);
    return error_set(error, "bad range '%.*s': give the address alone, or the range %s/%u",
                     SLICE_ARGS(text), first, (unsigned)bits);
}

bool cidr_contains(const struct cidr *cidr, const struct ip *ip)
{
    struct ip prefix = keep_prefix(*ip, cidr->bits);
    return ip_equal(&prefix, &cidr->first);
}

bool cidr_overlaps(const struct cidr *a, const struct cidr *b)
{
    return cidr_contains(a, &b->first) || cidr_contains(b, &a->first);
}

struct cidr cidr_widen(const struct ip *ip, unsigned bits)
{
    return (struct cidr){keep_prefix(*ip, bits), bits};
}
