#include "proxy/state/console_link.h"

#include <openssl/crypto.h>
#include <stdio.h>

#include "proxy/base/file.h"
#include "proxy/policy/model/record.h"
#include "proxy/state/lease_table.h"

#define LINK_PART "console"
#define PLACE_PART "place"

enum {
    URL_MAX = 1024,
    PLACE_MAX = 1024 * 1024,
};

void console_place_wire(struct wire *wire, struct console_place *place)
{
    wire_trusted(wire, &place->address.ip, sizeof place->address.ip);
    WIRE_NUMBER(wire, place->address.port, UINT16_MAX);
    wire_flag(wire, &place->has_tls);
    wire_list(wire, &place->hosts, CONSOLE_HOSTS_MAX, HOST_NAME_LENGTH_MAX);
    wire_list(wire, &place->certified, CONSOLE_NAMES_MAX, HOST_NAME_LENGTH_MAX);
}

void console_place_release(struct console_place *place)
{
    text_list_clear(&place->hosts);
    text_list_clear(&place->certified);
}

/* An operator's certificate is seldom for an address, so the link then has the first name. */
static void write_url(struct buffer *url, const struct console_place *place, const char *token)
{
    const struct ip *ip = &place->address.ip;
    struct host host;
    ip_format(ip, host.name);
    if (place->has_tls && !place->certified.count && place->hosts.count)
        (void)snprintf(host.name, sizeof host.name, "%s", place->hosts.items[0]);
    else if (ip_is_unspecified(ip))
        (void)snprintf(host.name, sizeof host.name, "%s", ip_is_v4(ip) ? "127.0.0.1" : "::1");
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&host, place->address.port, authority);
    buffer_printf(url, "%s://%s/?token=%s\n", place->has_tls ? "https" : "http", authority, token);
}

bool link_publish(struct console_link *link, const struct home *home,
                  const struct console_place *place, struct error *error)
{
    char name[RECORD_UID_SIZE];
    char place_name[RECORD_UID_SIZE];
    if (!record_random_text(name, sizeof name, error) ||
        !record_random_text(place_name, sizeof place_name, error) ||
        !record_random_text(link->token, sizeof link->token, error))
        return false;
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(URL_MAX);
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(PLACE_MAX);
    struct wire wire = {.out = &bytes};
    struct console_place borrowed = *place;
    write_url(&url, place, link->token);
    console_place_wire(&wire, &borrowed);
    if (url.failed || !wire_is_sound(&wire))
        return error_no_memory(error);

    SCOPED(store_abort) struct store_txn *txn = lease_table_begin(home, error);
    return txn && lease_lock(home, name, &link->lock_fd, error) &&
           lease_put(txn, name, LINK_PART, buffer_view(&url), error) &&
           lease_lock(home, place_name, &link->place_lock_fd, error) &&
           lease_put(txn, place_name, PLACE_PART, buffer_view(&bytes), error) &&
           store_commit(&txn, error);
}

void link_withdraw(struct console_link *link)
{
    file_close(&link->lock_fd);
    file_close(&link->place_lock_fd);
}

bool link_has_token(const struct console_link *link, struct slice text)
{
    return link->token[0] && text.length == sizeof link->token - 1 &&
           CRYPTO_memcmp(text.data, link->token, text.length) == 0;
}

bool console_token_digest(struct slice token, unsigned char digest[static SECRET_DIGEST_SIZE])
{
    SCOPED(secret_free) struct secret *held = secret_new(token);
    if (held)
        secret_digest(held, digest);
    return held != NULL;
}

static bool append_line(void *context, struct slice line, struct error *error)
{
    struct buffer *lines = context;
    buffer_append(lines, line);
    return !lines->failed || error_no_memory(error);
}

bool link_list(const struct home *home, struct buffer *lines, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && lease_each(home, txn, LINK_PART, append_line, lines, error);
}

struct place_visit {
    place_visitor *visit;
    void *context;
};

static bool visit_place(void *context, struct slice bytes, struct error *error)
{
    const struct place_visit *visit = context;
    SCOPED(console_place_release) struct console_place place = {0};
    struct wire wire = {.in = bytes};
    console_place_wire(&wire, &place);
    return wire.has_failed ? error_set(error, "cannot read where a console is running")
                           : visit->visit(visit->context, &place, error);
}

bool link_each_place(const struct home *home, place_visitor *visit, void *context,
                     struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && lease_each(home, txn, PLACE_PART, visit_place,
                             &(struct place_visit){visit, context}, error);
}
