#include "proxy/keyd/consoles.h"

#include <string.h>
#include <time.h>

#include "proxy/base/text.h"

static bool add_claims(void *context, const struct console_place *place, struct error *error)
{
    struct console_claims *claims = context;
    char address[AUTHORITY_TEXT_SIZE];
    endpoint_format(&place->address, address);
    return (text_list_add_all(&claims->reserved, &place->certified) &&
            text_list_add(&claims->closed, address) &&
            text_list_add_all(&claims->closed, &place->hosts)) ||
           error_no_memory(error);
}

bool console_claims_read(struct console_claims *claims, const struct keyd *keyd,
                         struct error *error)
{
    return (!keyd->setup.console || add_claims(claims, keyd->setup.console, error)) &&
           link_each_place(keyd->setup.home, add_claims, claims, error);
}

void console_claims_release(struct console_claims *claims)
{
    text_list_clear(&claims->closed);
    text_list_clear(&claims->reserved);
}

static bool has_tls_listener_at(const struct keyd_setup *setup, const char *host)
{
    struct ip ip = {0};
    bool is_localhost = text_equal(host, "localhost");
    if (!is_localhost && !ip_parse(slice_of(host), &ip))
        return false;
    for (size_t i = 0; i < setup->tls_address_count; i++) {
        const struct ip *listener = &setup->tls_addresses[i];
        if (ip_is_unspecified(listener) ||
            (is_localhost ? ip_is_loopback(listener) : ip_equal(listener, &ip)))
            return true;
    }
    return false;
}

bool worker_may_have_leaf(const struct keyd *keyd, const char *host, bool is_for_listener)
{
    /* An address has many spellings, and the claims have one. */
    struct ip ip;
    char address[IP_TEXT_SIZE];
    if (ip_parse(slice_of(host), &ip)) {
        ip_format(&ip, address);
        host = address;
    }
    const struct console_place *own = keyd->setup.console;
    SCOPED(console_claims_release) struct console_claims claims = {0};
    /* While the store cannot be read, every request is refused, and that too needs a leaf. */
    (void)!console_claims_read(&claims, keyd, ERROR_IGNORED);
    bool is_reserved =
        (own && text_list_has(&own->certified, host)) || text_list_has(&claims.reserved, host);
    return !is_reserved || (is_for_listener && has_tls_listener_at(&keyd->setup, host));
}

/* The signer's CA follows the worker's policy, which may lag, so this loads the stored one. */
bool console_certify(const struct keyd *keyd, struct ipc_certificate *wanted, struct error *error)
{
    const struct console_place *place = keyd->setup.console;
    if (!place || !place->certified.count)
        return error_set(error, "this console has no certificate from the CA");
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(keyd->setup.home, error);
    const struct ca_edition held = wanted->edition;
    if (!root || !(ca_edition_of(root, &wanted->edition) || error_no_memory(error)))
        return false;
    if (memcmp(&held, &wanted->edition, sizeof held) == 0)
        return true;

    const struct ca_names names = {(const char *const *)place->certified.items,
                                   place->certified.count};
    SCOPED(ca_bytes_release) struct ca_bytes pem = {0};
    time_t renew_at = 0;
    if (!ca_issue_with_key(root, names, time(NULL), &pem, &renew_at))
        return error_set(error, "the CA has expired, or cannot sign");
    wanted->renew_at = renew_at;
    buffer_append(&wanted->bytes, (struct slice){(const char *)pem.data, pem.length});
    return !wanted->bytes.failed || error_no_memory(error);
}
