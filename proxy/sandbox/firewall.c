#include "proxy/sandbox/firewall.h"

#include <stdio.h>
#include <string.h>

#include "tokenizer/base/ascii.h"

/* A bit of the packet's mark, by which the bridge's table vouches for a source address. */
#define VOUCHED "0x00200000"
/* A bit of the connection's mark, for a redirect that may leave it as it was. */
#define REDIRECTED "0x00400000"
#define LOOKUP "meta l4proto { tcp, udp } th dport 53"
/* Global and unique local addresses, as in is_routable(). */
#define ROUTABLE_IPV6 "{ 2000::/3, fc00::/7 }"

static bool is_plain_name(struct slice name)
{
    for (size_t i = 0; i < name.length; i++) {
        char c = name.data[i];
        if (!ascii_is_alnum(c) && c != '_' && c != '-' && c != '.')
            return false;
    }
    return name.length > 0;
}

static bool bad_name(struct slice name, struct error *error)
{
    return error_set(error, "'%.*s' is not an interface's name: up to %d letters, digits and _-.",
                     SLICE_ARGS(name), IF_NAMESIZE - 1);
}

bool firewall_set_interface(struct firewall *firewall, struct slice name, struct error *error)
{
    struct slice stem = slice_take(name, name.length - slice_ends_with(name, SLICE("*")));
    if (slice_equal(name, SLICE("lo")))
        return error_set(error, "rules for lo would cut this machine off from itself");
    return (is_plain_name(stem) &&
            slice_to_string(name, firewall->interface, sizeof firewall->interface)) ||
           bad_name(name, error);
}

static bool is_routable(const struct ip *ip)
{
    if (!ip_is_v4(ip))
        return (ip->bytes[0] & 0xe0) == 0x20 || (ip->bytes[0] & 0xfe) == 0xfc;
    uint8_t first = ip->bytes[12];
    return first != 0 && first != 127 && first < 224;
}

bool firewall_add_address(struct firewall *firewall, struct slice text, struct error *error)
{
    struct ip ip;
    if (!ip_parse(text, &ip) || !is_routable(&ip))
        return error_set(error, "'%.*s' is not a routable address, as 192.0.2.1 and fd00::1 are",
                         SLICE_ARGS(text));
    char *address = ip_is_v4(&ip) ? firewall->address4 : firewall->address6;
    if (*address)
        return error_set(error, "give at most one for IPv4 and one for IPv6");
    ip_format(&ip, address);
    return true;
}

bool firewall_add_pin(struct firewall *firewall, struct slice text, struct error *error)
{
    struct firewall_pin pin;
    struct slice address = text;
    struct slice port = slice_cut(&address, '=');
    if (!ip_parse(address, &pin.address) || !ip_is_v4(&pin.address))
        return error_set(error, "'%.*s' is not PORT=IPV4, as in vnet0=192.0.2.10",
                         SLICE_ARGS(text));
    if (!is_plain_name(port) || !slice_to_string(port, pin.port, sizeof pin.port))
        return bad_name(port, error);
    for (size_t i = 0; i < firewall->pin_count; i++) {
        if (ip_equal(&firewall->pins[i].address, &pin.address))
            return error_set(error, "%.*s is pinned twice", SLICE_ARGS(address));
    }
    if (firewall->pin_count == FIREWALL_PINS_MAX)
        return error_set(error, "there may be at most %d", FIREWALL_PINS_MAX);
    firewall->pins[firewall->pin_count++] = pin;
    return true;
}

/* Each interface has tables of its own, so that fencing a second one never opens the first. */
static void append_table(struct buffer *out, const char *family, const struct firewall *firewall)
{
    int length = (int)strcspn(firewall->interface, "*");
    buffer_printf(out, "table %s coatcheck_%.*s%s", family, length, firewall->interface,
                  firewall->interface[length] ? "/any" : "");
}

/* Only a table that exists can be deleted, so each is declared first. */
void firewall_append_removal(struct buffer *out, const struct firewall *firewall)
{
    static const char *const families[] = {"inet", "bridge"};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        append_table(out, families[i], firewall);
        buffer_append_text(out, "\ndelete ");
        append_table(out, families[i], firewall);
        buffer_append_byte(out, '\n');
    }
}

static void begin_chain(struct buffer *out, const char *name, const char *hook,
                        const struct firewall *firewall)
{
    buffer_printf(out, "    chain %s {\n        type %s;\n        iifname != \"%s\" accept\n", name,
                  hook, firewall->interface);
}

/* Without it no IPv6 packet can be addressed. Routers' advertisements are not among it. */
static void append_neighbour_discovery(struct buffer *out)
{
    buffer_append_text(out, "        icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert }"
                            " ip6 hoplimit 255 accept\n");
}

static void append_source_checks(struct buffer *out, const struct firewall *firewall)
{
    begin_chain(out, "sources", "filter hook prerouting priority raw", firewall);
    if (!*firewall->address6)
        buffer_append_text(out, "        meta nfproto != ipv4 counter drop\n");
    if (firewall->dhcp)
        buffer_append_text(out, "        ip saddr 0.0.0.0 udp dport 67 accept\n");
    if (!firewall->shared)
        buffer_append_text(out, "        meta iifkind \"bridge\" meta mark & " VOUCHED
                                " == 0 counter drop comment \"a bridge port with no --pin\"\n");
    if (*firewall->address6) {
        append_neighbour_discovery(out);
        /* Every link has a route to every link-local address, so any agent could use any. */
        buffer_append_text(out, "        ip6 saddr != " ROUTABLE_IPV6 " counter drop\n");
    }
    buffer_append_text(out, "        fib saddr . iif oif missing counter drop"
                            " comment \"an address from elsewhere\"\n"
                            "    }\n");
}

/*
 * Where interfaces share an address, `fib daddr . iif` calls it local only on the first of them.
 * A redirect does read the interface's own first address, so it serves as the test: the kernel
 * sets the status `dnat` only if that differs from the address that was dialled.
 */
static void append_address_test(struct buffer *out, uint16_t port)
{
    buffer_printf(out,
                  "        meta nfproto ipv4 tcp dport %u fib daddr . iif type != local"
                  " ct mark set ct mark | " REDIRECTED " redirect\n",
                  port);
}

/* `action` is a statement that lacks only its port. */
static void append_redirects_to(struct buffer *out, const char *family, const char *action,
                                const struct firewall *firewall)
{
    buffer_printf(out,
                  "        meta nfproto %s tcp dport { 80, 443 } %s:%u\n"
                  "        meta nfproto %s " LOOKUP " %s:%u\n",
                  family, action, firewall->transparent_port, family, action, firewall->dns_port);
}

/* It comes before the usual priority, at which Docker and libvirt have their own. */
static void append_redirects(struct buffer *out, const struct firewall *firewall)
{
    char action[sizeof "dnat ip6 to []" + IP_TEXT_SIZE];
    begin_chain(out, "redirects", "nat hook prerouting priority dstnat - 10", firewall);
    /* A lookup that is already aimed at coatcheck's address and port gets no status `dnat`. */
    if (firewall->dns_port == 53)
        buffer_append_text(out, "        " LOOKUP " ct mark set ct mark | " REDIRECTED "\n");
    if (*firewall->address4) {
        snprintf(action, sizeof action, "dnat ip to %s", firewall->address4);
        append_redirects_to(out, "ipv4", action, firewall);
    } else {
        append_redirects_to(out, "ipv4", "redirect to ", firewall);
        for (size_t i = 0; i < firewall->proxy_port_count; i++)
            append_address_test(out, firewall->proxy_ports[i]);
    }
    if (*firewall->address6) {
        snprintf(action, sizeof action, "dnat ip6 to [%s]", firewall->address6);
        append_redirects_to(out, "ipv6", action, firewall);
    }
    buffer_append_text(out, "    }\n");
}

static void append_proxy_port(struct buffer *out, uint16_t port, const struct firewall *firewall)
{
    if (*firewall->address4) {
        buffer_printf(out, "        ip daddr %s tcp dport %u accept\n", firewall->address4, port);
    } else {
        /* A connection that is older than the rules was never tested, and so has no mark. */
        buffer_printf(out,
                      "        meta nfproto ipv4 fib daddr . iif type local tcp dport %u accept\n"
                      "        ct mark & " REDIRECTED " != 0 tcp dport %u accept\n",
                      port, port);
    }
    if (*firewall->address6)
        buffer_printf(out, "        ip6 daddr %s tcp dport %u accept\n", firewall->address6, port);
}

static void append_input(struct buffer *out, const struct firewall *firewall)
{
    begin_chain(out, "to_host", "filter hook input priority filter", firewall);
    buffer_printf(out,
                  "        ct direction reply ct state established accept"
                  " comment \"what the host began, such as ssh\"\n"
                  "        ct status dnat tcp dport %u accept\n"
                  "        ct status dnat meta l4proto { tcp, udp } th dport %u accept\n"
                  "        ct status dnat counter drop comment \"meant for another address\"\n",
                  firewall->transparent_port, firewall->dns_port);
    if (firewall->dns_port == 53)
        buffer_append_text(out, "        ct mark & " REDIRECTED " != 0 " LOOKUP " accept\n");
    for (size_t i = 0; i < firewall->proxy_port_count; i++)
        append_proxy_port(out, firewall->proxy_ports[i], firewall);
    if (firewall->dhcp)
        buffer_append_text(out, "        meta nfproto ipv4 udp sport 68 udp dport 67 accept\n");
    if (*firewall->address6)
        append_neighbour_discovery(out);
    buffer_append_text(out, "        counter drop\n    }\n");
}

static void append_forward(struct buffer *out, const struct firewall *firewall)
{
    buffer_printf(out,
                  "    chain through_host {\n"
                  "        type filter hook forward priority filter;\n"
                  "        iifname \"%s\" counter drop\n"
                  "        oifname \"%s\" counter drop\n"
                  "    }\n",
                  firewall->interface, firewall->interface);
}

static void append_pin_sets(struct buffer *out, const struct firewall *firewall)
{
    buffer_append_text(out, "    set ports {\n        type ifname\n        elements = {\n");
    for (size_t i = 0; i < firewall->pin_count; i++)
        buffer_printf(out, "            \"%s\",\n", firewall->pins[i].port);
    buffer_append_text(out, "        }\n    }\n"
                            "    set pins {\n        type ifname . ipv4_addr\n"
                            "        elements = {\n");
    for (size_t i = 0; i < firewall->pin_count; i++) {
        char address[IP_TEXT_SIZE];
        ip_format(&firewall->pins[i].address, address);
        buffer_printf(out, "            \"%s\" . %s,\n", firewall->pins[i].port, address);
    }
    buffer_append_text(out, "        }\n    }\n");
}

/* The last chain keeps an agent that copies another's MAC address from reading its answers. */
static void append_bridge_chains(struct buffer *out, const struct firewall *firewall)
{
    buffer_append_text(out, "    chain sources {\n"
                            "        type filter hook prerouting priority dstnat;\n"
                            "        iifname != @ports accept\n"
                            "        iifname . arp saddr ip @pins accept\n"
                            "        iifname . ip saddr @pins meta mark set meta mark | " VOUCHED
                            " accept\n");
    if (firewall->dhcp)
        buffer_append_text(out, "        ip saddr 0.0.0.0 udp dport 67 accept\n");
    buffer_append_text(out, "        counter drop\n"
                            "    }\n"
                            "    chain between_ports {\n"
                            "        type filter hook forward priority filter;\n"
                            "        iifname @ports counter drop\n"
                            "        oifname @ports counter drop\n"
                            "    }\n"
                            "    chain from_host {\n"
                            "        type filter hook output priority filter;\n");
    if (firewall->dhcp)
        buffer_append_text(out, "        udp sport 67 udp dport 68 accept\n");
    buffer_append_text(out, "        oifname @ports oifname . ip daddr != @pins counter drop\n"
                            "    }\n");
}

void firewall_append_rules(struct buffer *out, const struct firewall *firewall)
{
    buffer_printf(out,
                  "# Made by 'coatcheck firewall'; load it with 'nft -f'. It goes with:\n"
                  "#   coatcheck serve --listen ADDR:%u --transparent ADDR:%u --dns ADDR:%u\n",
                  firewall->proxy_ports[0], firewall->transparent_port, firewall->dns_port);
    firewall_append_removal(out, firewall);
    append_table(out, "inet", firewall);
    buffer_append_text(out, " {\n");
    append_source_checks(out, firewall);
    append_redirects(out, firewall);
    append_input(out, firewall);
    append_forward(out, firewall);
    buffer_append_text(out, "}\n");
    if (!firewall->pin_count)
        return;
    append_table(out, "bridge", firewall);
    buffer_append_text(out, " {\n");
    append_pin_sets(out, firewall);
    append_bridge_chains(out, firewall);
    buffer_append_text(out, "}\n");
}
