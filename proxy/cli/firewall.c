/* `firewall`: prints rules, and changes nothing. */
#include "proxy/sandbox/firewall.h"

#include "proxy/base/text.h"
#include "proxy/cli/commands.h"

#define DEFAULT_PROXY_PORT "8877"
#define DEFAULT_TRANSPARENT_PORT "8878"
#define DEFAULT_DNS_PORT "8853"

static const struct cli_option interface_option = {
    "interface", "IF", .help = "Where agents' packets arrive; 'tap*' covers several"};
static const struct cli_option address_option = {
    "address", "ADDR", .repeats = true,
    .help = "The gateway's, if IF does not have it; or one for IPv6"};
static const struct cli_option proxy_port_option = {
    "proxy-port", "PORT", .repeats = true,
    .help = "That of serve --listen; by default " DEFAULT_PROXY_PORT};
static const struct cli_option transparent_port_option = {
    "transparent-port", "PORT",
    .help = "That of serve --transparent; by default " DEFAULT_TRANSPARENT_PORT};
static const struct cli_option dns_port_option = {
    "dns-port", "PORT", .help = "That of serve --dns; by default " DEFAULT_DNS_PORT};
static const struct cli_option pin_option = {
    "pin", "PORT=ADDR", .repeats = true, .help = "On a bridge: tie an agent's port to its address"};
static const struct cli_option shared_option = {
    "shared", .help = "On a bridge: need no pins; agents can pose as each other"};
static const struct cli_option dhcp_option = {
    "dhcp", .help = "Let agents reach a DHCP server on this host"};
static const struct cli_option undo_option = {"undo", .help = "Print what removes the rules"};

static bool read_port(struct call *call, const struct cli_option *option, size_t index,
                      const char *otherwise, uint16_t *port)
{
    const char *given = call_value_at(call, option, index);
    const char *text = given ? given : otherwise;
    uint64_t number = 0;
    if (!slice_to_number(slice_of(text), UINT16_MAX, &number) || !number)
        return call_misuse(call, "--%s: '%s' is not a port from 1 to 65535", option->name, text);
    *port = (uint16_t)number;
    return true;
}

static bool read_ports(struct call *call, struct firewall *firewall)
{
    if (!read_port(call, &transparent_port_option, 0, DEFAULT_TRANSPARENT_PORT,
                   &firewall->transparent_port) ||
        !read_port(call, &dns_port_option, 0, DEFAULT_DNS_PORT, &firewall->dns_port))
        return false;
    if (firewall->dns_port == firewall->transparent_port)
        return call_misuse(call, "--dns-port and --transparent-port must differ");
    size_t count = call_count(call, &proxy_port_option);
    if (count > FIREWALL_PROXY_PORTS_MAX)
        return call_misuse(call, "--proxy-port may be given at most %d times",
                           FIREWALL_PROXY_PORTS_MAX);
    firewall->proxy_port_count = count ? count : 1;
    for (size_t i = 0; i < firewall->proxy_port_count; i++) {
        uint16_t port = 0;
        if (!read_port(call, &proxy_port_option, i, DEFAULT_PROXY_PORT, &port))
            return false;
        if (port == 53 || port == 80 || port == 443 || port == firewall->dns_port ||
            port == firewall->transparent_port)
            return call_misuse(call, "--proxy-port: %u is taken by the redirect", port);
        firewall->proxy_ports[i] = port;
    }
    return true;
}

static bool read_links(struct call *call, struct firewall *firewall)
{
    const char *interface = call_value(call, &interface_option);
    if (!interface)
        return call_misuse(call, "give --interface, where the agents' packets arrive");
    if (!firewall_set_interface(firewall, slice_of(interface), &call->error))
        return call_blame(call, &interface_option);
    for (size_t i = 0; i < call_count(call, &address_option); i++) {
        if (!firewall_add_address(firewall, slice_of(call_value_at(call, &address_option, i)),
                                  &call->error))
            return call_blame(call, &address_option);
    }
    for (size_t i = 0; i < call_count(call, &pin_option); i++) {
        if (!firewall_add_pin(firewall, slice_of(call_value_at(call, &pin_option, i)),
                              &call->error))
            return call_blame(call, &pin_option);
    }
    if (*firewall->address6 && firewall->pin_count)
        return call_misuse(call, "a port with a --pin passes only IPv4, so give no IPv6 --address");
    return !firewall->shared || !firewall->pin_count ||
           call_misuse(call, "give --pin or --shared, not both");
}

static bool run_firewall(struct call *call)
{
    struct firewall firewall = {
        .shared = call_switch(call, &shared_option, false),
        .dhcp = call_switch(call, &dhcp_option, false),
    };
    if (!read_links(call, &firewall) || !read_ports(call, &firewall))
        return false;
    if (call_switch(call, &undo_option, false)) {
        firewall_append_removal(&call->text, &firewall);
        return output_text(&call->text, &call->error);
    }
    if (!firewall.shared && !firewall.pin_count)
        text_notice("if %s is a bridge, these rules pass nothing without --pin or --shared",
                    firewall.interface);
    firewall_append_rules(&call->text, &firewall);
    return output_text(&call->text, &call->error);
}

const struct command firewall_command = {
    .name = "firewall",
    .summary = "Print nftables rules that leave agents no other way out",
    .details = "For the host or gateway, never the agent's own computer. Ports 80, 443 and 53\n"
               "are redirected to coatcheck, its own port is open, and all else is dropped.",
    .example = "coatcheck firewall --interface tap0 | sudo nft -f -",
    .options =
        OPTIONS(&interface_option, &address_option, &proxy_port_option, &transparent_port_option,
                &dns_port_option, &pin_option, &shared_option, &dhcp_option, &undo_option),
    .run = run_firewall,
    .remote = {.place = PLACE_ANYWHERE},
};
