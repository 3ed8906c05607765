/* The nftables rules that leave the agents behind one interface no way out but coatcheck. */
#pragma once

#include <net/if.h>

#include "proxy/base/address.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    FIREWALL_PROXY_PORTS_MAX = 16,
    FIREWALL_PINS_MAX = 1024,
};

/* A port of a bridge, and an address that the agent behind it may use. */
struct firewall_pin {
    char port[IF_NAMESIZE];
    struct ip address;
};

struct firewall {
    char interface[IF_NAMESIZE]; /* a final `*` matches any ending */
    /* Where coatcheck listens. If empty, IPv4 goes to the interface's own, and IPv6 is dropped. */
    char address4[IP_TEXT_SIZE], address6[IP_TEXT_SIZE];
    uint16_t proxy_ports[FIREWALL_PROXY_PORTS_MAX];
    size_t proxy_port_count;
    uint16_t transparent_port, dns_port;
    struct firewall_pin pins[FIREWALL_PINS_MAX];
    size_t pin_count;
    bool shared; /* agents on a bridge need no pin */
    bool dhcp;
};

/* Each refuses a name that could mean anything else in the rules. */
MUST_CHECK bool firewall_set_interface(struct firewall *firewall, struct slice name,
                                       struct error *error);
/* Takes one address of each family. */
MUST_CHECK bool firewall_add_address(struct firewall *firewall, struct slice text,
                                     struct error *error);
/* `text` is PORT=ADDRESS. */
MUST_CHECK bool firewall_add_pin(struct firewall *firewall, struct slice text, struct error *error);

/* Input for `nft -f`, which replaces earlier rules for that interface in one step. */
void firewall_append_rules(struct buffer *out, const struct firewall *firewall);
void firewall_append_removal(struct buffer *out, const struct firewall *firewall);
