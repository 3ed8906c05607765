#include "proxy/state/console_link.h"

#include <openssl/crypto.h>

#include "proxy/base/file.h"
#include "proxy/policy/model/record.h"
#include "proxy/state/lease_table.h"

#define LINK_PART "console"

enum {
    URL_MAX = 1024
};

bool link_publish(struct console_link *link, const struct home *home,
                  const struct endpoint *address, struct error *error)
{
    char name[RECORD_UID_SIZE];
    if (!record_random_text(name, sizeof name, error) ||
        !record_random_text(link->token, sizeof link->token, error))
        return false;
    struct endpoint reachable = *address;
    if (ip_is_unspecified(&address->ip) &&
        !ip_parse(ip_is_v4(&address->ip) ? SLICE("127.0.0.1") : SLICE("::1"), &reachable.ip))
        return error_set(error, "cannot name the console's address");
    char authority[AUTHORITY_TEXT_SIZE];
    endpoint_format(&reachable, authority);
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(URL_MAX);
    buffer_printf(&url, "http://%s/?token=%s\n", authority, link->token);

    return (!url.failed || error_no_memory(error)) &&
           lease_publish(home, name, LINK_PART, buffer_view(&url), &link->lock_fd, error);
}

void link_withdraw(struct console_link *link)
{
    file_close(&link->lock_fd);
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
